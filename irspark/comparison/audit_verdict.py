"""Estimating a change over all queries from an audit: a sample that people judged in full."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.delta import Basis, MeasureDelta, SensitivityBounds
from irspark.comparison.operands import ComparedRun
from irspark.comparison.paired_scores import IS_UNCOMPARED, PairedScores
from irspark.dataframe_utils import collect_checked, select_queries
from irspark.engine import Engine
from irspark.measures.depth import get_judged_depth, get_required_depth
from irspark.retrieval import audit
from irspark.retrieval.query_counts import format_count_name
from irspark.stats.prediction_powered import Estimate

_MIN_AUDITED_QUERIES = 10


def add_audit_estimates(
    engine: Engine,
    baseline: ComparedRun,
    candidate: ComparedRun,
    paired: PairedScores,
    model: DataFrame | None,
    deltas: Sequence[MeasureDelta],
    needs_audit: Callable[[MeasureDelta, int], bool],
) -> list[MeasureDelta]:
    """Add the audit's estimate to each overall delta whose audited queries are fully judged.

    `model` is the paired frame on a model's labels, if any. The estimate replaces a delta's test
    if `needs_audit(delta, audited query count)` is true.
    """
    result = candidate.result
    audited_ids = engine.create_dataframe(
        pa.table({"query_id": result.tables["audit"]["query_id"].unique()})
    )
    paired_rows = collect_checked(select_queries(paired.frame, audited_ids))
    sampled_ids = sorted(row.query_id for row in paired_rows)
    estimated_names = {row["measure"] for row in result.estimates}

    resolved, complete_indices = list(deltas), []
    for index, delta in enumerate(deltas):
        if delta.measure.name in estimated_names:
            depth = get_judged_depth(delta.measure)
            baseline_column = format_count_name("old_unjudged", depth)
            unjudged_count = math.ceil(sum(row[baseline_column] or 0 for row in paired_rows))
            unjudged_count += sum(audit.get_unjudged_counts(result, candidate.run, depth).values())
            resolved[index] = replace(delta, audit_unjudged_count=unjudged_count)
            if not unjudged_count:
                complete_indices.append(index)
    has_uncompared = any(row.asDict().get(IS_UNCOMPARED) for row in paired_rows)
    if not complete_indices or len(sampled_ids) < 2 or has_uncompared:
        return resolved

    @cache
    def get_changed_fraction(depth: int) -> float:
        return _compute_changed_fraction(baseline, candidate, depth)

    fields = [f"{prefix}_{index}" for index in complete_indices for prefix in ("old", "change")]
    alpha = paired.significance.alpha
    estimates = audit.estimate_means(engine, sampled_ids, paired.frame, model, fields, alpha)
    for index in complete_indices:
        estimate = estimates[f"change_{index}"]
        delta = replace(resolved[index], audit_estimate=estimate)
        if len(sampled_ids) >= _MIN_AUDITED_QUERIES and needs_audit(delta, len(sampled_ids)):
            delta = _build_audit_delta(delta, estimates[f"old_{index}"].value, estimate)
            if not any(estimate.human_scores):
                # No audited query changed. A query with the same ranking cannot have changed.
                scale = max(1.0, *(abs(row[f"old_{index}"]) for row in paired_rows))
                limit = scale * get_changed_fraction(get_required_depth(delta.measure))
                delta = replace(
                    delta, estimated_range=(max(estimate.low, -limit), min(estimate.high, limit))
                )
        resolved[index] = delta
    return resolved


def _compute_changed_fraction(baseline: ComparedRun, candidate: ComparedRun, depth: int) -> float:
    """Return the fraction of the shared queries whose first `depth` documents differ."""
    digests = []
    for operand, name in ((baseline, "old_digest"), (candidate, "new_digest")):
        rankings = operand.load_rankings(None, depth)
        if rankings is None:
            return 1.0
        row_hash = F.shiftright(F.xxhash64("doc_id", "rank"), 24)
        documents = rankings.documents.where(F.col("rank") <= depth)
        digests.append(documents.groupBy("query_id").agg(F.sum(row_hash).alias(name)))
    skips_missing = candidate.result.get_scoring_settings(candidate.run)["missing"] == "skip"
    joined = digests[0].join(digests[1], "query_id", "inner" if skips_missing else "left")
    is_changed = F.coalesce(F.col("old_digest") != F.col("new_digest"), F.lit(True))
    fraction = joined.agg(F.avg(is_changed.cast("double"))).collect()[0][0]
    return 1.0 if fraction is None else float(fraction)


def _build_audit_delta(
    delta: MeasureDelta, baseline_mean: float, estimate: Estimate
) -> MeasureDelta:
    """Return `delta` with its paired test replaced by the audit's `estimate` of the change."""
    differences = estimate.human_scores
    sign = -1 if delta.measure.family.lower_is_better else 1
    wins = sum(sign * difference > 0 for difference in differences)
    losses = sum(sign * difference < 0 for difference in differences)
    return replace(
        delta,
        query_count=len(differences),
        baseline_value=baseline_mean,
        change=estimate.value,
        low=estimate.low,
        high=estimate.high,
        p_value=estimate.p_value,
        wins=wins,
        losses=losses,
        changed_count=wins + losses,
        null_std=estimate.standard_error,
        mean_abs_delta=max(abs(estimate.value), sum(map(abs, differences)) / len(differences)),
        aggregates={},
        basis=Basis.AUDIT,
        bounds=SensitivityBounds(),
        estimated_range=(estimate.low, estimate.high),
    )
