"""Comparing one run with its previous and anchor baselines."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.attribution import attribute_changes
from irspark.comparison.delta import MeasureDelta
from irspark.comparison.operands import ComparedRun
from irspark.comparison.paired_scores import PairedScores
from irspark.comparison.pipeline import describe_setting_differences
from irspark.comparison.verdict import VerdictResolver
from irspark.dataframe_utils import alias_columns, select_queries, union_aligned
from irspark.errors import InputError
from irspark.measures import Measure
from irspark.measures.parser import parse_measure
from irspark.measures.scorer import sort_by_prominence
from irspark.nightly.baselines.loader import BaselineLoader
from irspark.nightly.baselines.noise import add_noise_p_values
from irspark.nightly.baselines.query_history import Role, map_attribute_columns
from irspark.nightly.baselines.scores import BaselineMethod, BaselineScorer, BaselineScores
from irspark.nightly.check_config import Check
from irspark.results import migrations
from irspark.results.gate_records import (
    BaselineDiagnostics,
    BaselineRecord,
    NightSummary,
    OverlapCounts,
)
from irspark.results.rankings import Rankings

log = logging.getLogger("irspark")

_MAX_ATTRIBUTIONS = 6


@dataclass(frozen=True)
class Baseline:
    """The comparison of one run with one baseline, which is named by its main night."""

    run: str
    role: str  # "previous", "anchor" or "previous and anchor".
    date: str
    attempt: str
    previous_attempt: str | None
    method: BaselineMethod = BaselineMethod.NOT_COMPARABLE
    note: str = ""
    counts: OverlapCounts = field(default_factory=OverlapCounts)
    deltas: Sequence[MeasureDelta] = ()
    resolver: VerdictResolver | None = None
    kept_weight: float = 1.0  # The fraction of its weight whose queries tonight scores.

    @property
    def label(self) -> str:
        return f"{self.date} ({self.role})"

    def to_record(self, checks: Sequence[Check], with_causes: bool) -> BaselineRecord:
        """Return the form that the manifest stores. Finding the causes reads the rankings."""
        diagnostics = BaselineDiagnostics()
        if self.resolver and self.deltas:
            diagnostics = _compute_diagnostics(self.resolver, checks, with_causes)
        return {
            "run": self.run,
            "label": self.label,
            "role": self.role,
            "date": self.date,
            "attempt": self.attempt,
            "method": self.method.value,
            "note": self.note,
            **self.counts,
            **diagnostics,
            "previous_attempt": self.previous_attempt,
        }


@dataclass(frozen=True, kw_only=True)
class _ComparableRun(ComparedRun):
    """A run whose scores were made comparable with those of the other night."""

    comparable_scores: DataFrame

    @cached_property
    def scores(self) -> DataFrame:
        return self.comparable_scores


@dataclass(frozen=True, kw_only=True)
class _BaselineRun(_ComparableRun):
    """A baseline, whose rankings are those of its history."""

    scorer: BaselineScorer
    measures: Sequence[Measure]

    @cached_property
    def model_scores(self) -> DataFrame:
        return self.scorer.score_on_model_labels(self.measures)

    @property
    def model_fingerprint(self) -> str | None:
        return self.scorer.loader.candidate.model_fingerprint

    def load_rankings(self, queries: DataFrame | None, depth: int) -> Rankings | None:
        rankings = self.rankings if self.scorer.is_unchanged else None
        rankings = rankings or self.scorer.history.rankings
        return rankings.select_queries(queries) if rankings and queries is not None else rankings


def describe_baseline(record: BaselineRecord) -> str:
    """Return a sentence on a baseline's `record`, or "" if it has neither counts nor a note."""
    clauses = []
    if migrations.has_overlap_counts(record):
        verb = "shared" if record["method"] == BaselineMethod.NOT_COMPARABLE else "compared"
        counts = (
            f"{record['compared']:,} queries {verb}, {record['added']:,} added, "
            f"{record['lost']:,} lost"
        )
        if record["rejudged"]:
            counts += f", {record['rejudged']:,} rejudged"
        clauses.append(counts)
    if record["note"]:
        clauses.append(record["note"])
    return f"{record['run']} against {record['label']}: {'; '.join(clauses)}." if clauses else ""


def compare_with_baselines(
    loader: BaselineLoader, recent: Sequence[NightSummary]
) -> list[Baseline]:
    """Compare the loader's run with each baseline that exists."""
    run, baselines = loader.candidate.run, []
    previous_attempt = loader.previous.attempt if loader.previous else None
    for displayed_role, role, commit in loader.list_baselines():
        log.info("Comparing %s with %s", run, commit.date)
        baseline = Baseline(run, displayed_role, commit.date, commit.attempt, previous_attempt)
        try:
            stored_run = ComparedRun(baseline.label, loader.store.open_result(commit.attempt), run)
        except InputError:
            baselines.append(
                replace(baseline, note="its tables are missing from the store, or corrupt")
            )
        else:
            baselines.append(_compare_with_baseline(loader, role, stored_run, baseline, recent))
    return baselines


def _compare_with_baseline(
    loader: BaselineLoader,
    role: Role,
    stored_run: ComparedRun,
    baseline: Baseline,
    recent: Sequence[NightSummary],
) -> Baseline:
    config, candidate, run = loader.config, loader.candidate, baseline.run
    if reason := describe_setting_differences(
        stored_run.result, run, candidate.result, run, order=True
    ):
        return replace(baseline, note=f"the settings differ: {reason}")

    checks = config.get_checks(run)
    limits = _collect_drop_limits(checks)
    shared_names = sort_by_prominence(
        name for name in candidate.result.means if name in stored_run.result.means
    )
    required_names = list(limits) or shared_names[:1]
    scorer = BaselineScorer(
        loader,
        role,
        stored_run,
        required_measures=list(map(parse_measure, required_names)),
        optional_measures=[
            parse_measure(name) for name in shared_names if name not in required_names
        ],
    )
    scores = scorer.resolve_scores()
    if scores.method is BaselineMethod.NOT_COMPARABLE:
        return replace(baseline, note=scores.note)

    significance = config.significance
    if scores.has_nightly_labels:
        significance = replace(significance, unjudged_as="irrelevant")
    resolver = VerdictResolver(
        loader.evaluator.engine,
        _BaselineRun(
            stored_run.name,
            stored_run.result,
            run,
            comparable_scores=scores.baseline,
            scorer=scorer,
            measures=scores.measures,
        ),
        _ComparableRun(
            run,
            candidate.result,
            run,
            evaluator=candidate.evaluator,
            comparable_scores=scores.candidate,
        ),
        scores.measures,
        _read_query_attributes(candidate, scorer, scores),
        significance,
        limits,
        candidate.result.manifest["weighs_requests"],
    )
    deltas: list[MeasureDelta] = []
    for average, by in _list_groupings(checks):
        column = (config.settings.by.index(by), by) if by else None
        group = resolver.compute_deltas(average, column)
        deltas += add_noise_p_values(resolver, group, column, recent)

    if role == "previous" and any(delta.average == "weighted" for delta in deltas):
        baseline = replace(baseline, kept_weight=_compute_kept_weight(stored_run, resolver.paired))
    shared_count, uncompared_count = resolver.paired.count_queries()
    counts = OverlapCounts(
        compared=shared_count - uncompared_count,
        rejudged=uncompared_count,
        added=max(candidate.result.get_query_count(run) - shared_count, 0),
        lost=max(scores.query_count - shared_count, 0),
    )
    return replace(
        baseline,
        method=scores.method,
        note=scores.note,
        counts=counts,
        deltas=deltas,
        resolver=resolver,
    )


def _read_query_attributes(
    candidate: ComparedRun, scorer: BaselineScorer, scores: BaselineScores
) -> DataFrame | None:
    """Return tonight's attributes, and the baseline's for queries that lost their labels."""
    attributes = candidate.result.frames.get("queries")
    if attributes is None or scores.candidate is candidate.scores:
        return attributes
    stored = scorer.history.queries
    columns = {
        name: F.col(stored_name)
        for name, stored_name in map_attribute_columns(candidate.result).items()
        if stored_name in stored.columns
    }
    stored = stored.select("query_id", *alias_columns(columns))
    return union_aligned([attributes, stored.join(attributes, "query_id", "left_anti")])


def _compute_kept_weight(stored_run: ComparedRun, paired: PairedScores) -> float:
    """Return the fraction of a night's weight that belongs to queries which tonight scores."""
    attributes = stored_run.result.frames.get("queries")
    if attributes is None or "weight" not in attributes.columns:
        return 1.0
    scored = select_queries(attributes.select("query_id", "weight"), stored_run.scores)
    total, kept = (
        frame.agg(F.sum("weight")).collect()[0][0] or 0.0
        for frame in (scored, select_queries(scored, paired.frame))
    )
    return kept / total if total else 1.0


def _collect_drop_limits(checks: Sequence[Check]) -> dict[str, list[float]]:
    """Return the `max_drop` limits by measure name, in the order of `checks`."""
    drop_limits: dict[str, list[float]] = {}
    for check in checks:
        if check.check_type == "max_drop" and check.measure:
            drop_limits.setdefault(check.measure.name, []).append(check.limit)
    return drop_limits


def _list_groupings(checks: Sequence[Check]) -> list[tuple[str, str | None]]:
    """Return the distinct (average, slice column) pairs to compute deltas for."""
    groupings: list[tuple[str, str | None]] = [("macro", None)]
    for check in checks:
        if check.check_type == "max_drop":
            groupings += [(check.average, None), (check.average, check.by)]
    return list(dict.fromkeys(groupings))


def _compute_diagnostics(
    resolver: VerdictResolver, checks: Sequence[Check], with_causes: bool
) -> BaselineDiagnostics:
    """Return the primary `measure`, its `worst` and `best` queries, and the `causes`."""
    paired, primary_measure = resolver.paired, resolver.measures[0]
    measures = {measure.name: measure for measure in resolver.measures}
    checked_averages = [
        (check.measure.name, "weighted" if check.average == "weighted" else "macro")
        for check in checks
        if check.measure and check.measure.name in measures
    ]
    averages = list(dict.fromkeys([*checked_averages, (primary_measure.name, "macro")]))
    averages.sort(key=lambda pair: pair[0] != primary_measure.name)
    is_weighted = averages[0][1] == "weighted"
    return {
        "measure": primary_measure.name,
        "worst": paired.find_most_changed_queries(primary_measure, is_weighted),
        "best": paired.find_most_changed_queries(primary_measure, is_weighted, best=True),
        "weighted": is_weighted,
        "causes": attribute_changes(
            paired,
            [(measures[name], average) for name, average in averages[:_MAX_ATTRIBUTIONS]],
            resolver.candidate.result.manifest["settings"]["by"],
            resolver.sample if with_causes else None,
        ),
    }
