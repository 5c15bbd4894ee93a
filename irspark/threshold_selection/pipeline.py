"""The `thresholds` pipeline: compute each precision-recall curve and select its best point."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.classification.counts import count_groups
from irspark.config.options import (
    ClassificationSettings,
    Settings,
)
from irspark.dataframe_utils import union_all
from irspark.datasets.run_names import name_runs
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.ranking import threshold_curve
from irspark.retrieval import preconditions
from irspark.retrieval.evaluator import create_evaluator
from irspark.sources.resolver import is_path
from irspark.sources.snapshot import guard_source_read
from irspark.threshold_selection.events import (
    CurveEvents,
    build_classifier_events,
    build_run_events,
)
from irspark.threshold_selection.objective import Objective
from irspark.threshold_selection.points import CurvePoint
from irspark.threshold_selection.result import METRICS, RATIOS, Tradeoff, build_best_row

log = logging.getLogger("irspark")


def select_classifier_threshold(
    engine: Engine, source: Any, settings: ClassificationSettings, objective: Objective
) -> Tradeoff:
    """Return the curve and the best threshold of the classifier's table in `source`."""
    if objective.by_rank:
        raise InputError(
            ErrorCode.UNUSED_OPTION,
            "{option:by_rank} would have no effect on a classifier's table. Remove it.",
        )
    with engine.open_scoped_engine() as scoped_engine:
        log.info("Counting the thresholds")
        counts = count_groups(scoped_engine, source, settings, needs_scores=True)
        with guard_source_read([counts.dataset.snapshot]):
            run_name = next(iter(name_runs(source))) if is_path(source) else "table"
            events = build_classifier_events(
                scoped_engine, run_name, counts, is_weighted=bool(settings.weight)
            )
            return _compute_tradeoff(engine, events, objective)


def select_run_thresholds(
    engine: Engine,
    qrels: Any,
    run_sources: Mapping[str, Any],
    settings: Settings,
    objective: Objective,
) -> Tradeoff:
    """Return the curve and the best threshold or rank cutoff of each run."""
    evaluator = create_evaluator(engine, qrels, replace(settings, measures=("tp",)))
    by_rank = objective.by_rank
    tradeoffs = []
    for run_name, run in evaluator.load_runs(
        run_sources, will_reread=True, allows_classifier=True
    ).items():
        log.info("Counting the thresholds of %s", run_name)
        if not by_rank:
            preconditions.require_scores(run, "a score threshold", "by_rank")
        elif not run.order:
            raise InputError(
                ErrorCode.UNRANKED_RUN,
                "{source}: is an unranked set, so it has no cutoffs. Add a score or rank column.",
                source=run.source_name,
            )
        with evaluator.engine.open_scoped_engine() as scoped_engine, evaluator.guard_read(run):
            events = build_run_events(evaluator, scoped_engine, run_name, run, by_rank)
            tradeoffs.append(_compute_tradeoff(evaluator.engine, events, objective))
    return Tradeoff(
        curve=union_all([tradeoff.curve for tradeoff in tradeoffs]),
        best=[point for tradeoff in tradeoffs for point in tradeoff.best],
        notices=[warning for tradeoff in tradeoffs for warning in tradeoff.notices],
        by_rank=by_rank,
    )


def _compute_tradeoff(engine: Engine, events: CurveEvents, objective: Objective) -> Tradeoff:
    """Return the result for one run. `engine` caches its curve, which outlives `events`."""
    scored_events = events.frame.where(F.col("score").isNotNull()).select("score", "hit", "miss")
    count_type = "double" if "squared_weight" in events.frame.columns else "long"
    metric_columns = threshold_curve.build_metric_columns(events.relevant_total, count_type)
    cumulative_counts = threshold_curve.accumulate_thresholds(
        events.scoped_engine, scored_events, events.unmerged_row_count
    )
    points = engine.cache_scope.cache(
        cumulative_counts.select("score", events.threshold.alias("threshold"), *metric_columns)
    )
    best_point, warnings = _select_best_point(events, points, objective)
    return Tradeoff(
        curve=points.select(F.lit(events.run_name).alias("run"), "threshold", *METRICS),
        best=[build_best_row(events.run_name, best_point)],
        notices=[*events.warnings, *warnings],
    )


def _select_best_point(
    events: CurveEvents, points: DataFrame, objective: Objective
) -> tuple[CurvePoint | None, list[str]]:
    """Return the best point with its confidence limits, if there is one, and the warnings."""
    best_point = objective.find_best_point(points)
    if not best_point:
        return None, [objective.format_infeasible_warning(events.run_name, points)]
    if not find_spec("scipy"):
        return best_point, ["The intervals are omitted, because they require SciPy."]
    from irspark.stats.multiple_testing import compute_min_sample_size
    from irspark.threshold_selection import threshold_counts

    if objective.confidence:
        candidates = threshold_counts.select_candidate_thresholds(points)
    else:
        candidates = [best_point.score]
    counts = threshold_counts.count_at_thresholds(events.scoped_engine, events.frame, candidates)
    if objective.confidence:
        alpha = 1 - objective.confidence
        constraints = objective.constraints
        valid_scores = threshold_counts.filter_valid_thresholds(
            candidates, counts, constraints, alpha
        )
        best_point = None
        if valid_scores:
            best_point = objective.find_best_point(points.where(F.col("score").isin(valid_scores)))
        if not best_point:
            min_size = compute_min_sample_size(max(constraints.values()), alpha / len(constraints))
            unit_name = "queries" if "query" in events.frame.columns else "positives"
            return None, [
                objective.format_sample_size_warning(events.run_name, min_size, unit_name)
            ]
    best_index = candidates.index(best_point.score)
    limits = {}
    for ratio in RATIOS:
        low, high = counts.compute_limits(ratio)
        limits[ratio] = float(low[best_index]), float(high[best_index])
    return replace(best_point, limits=limits), []
