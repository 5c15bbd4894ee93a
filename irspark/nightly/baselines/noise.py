"""A second test of a drop in a weighted or micro average, which a few queries can dominate.

The paired tests treat each query's change as possible noise, so they cannot call the collapse of a
few heavy queries significant. `p_noise` measures the noise elsewhere: in the changes of earlier
nights, or on a store's first nights in the changes of the other queries. It tests only the part
of the drop that exceeds the limit, because both measures of the noise are rough.
"""

from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest

from pyspark.sql import functions as F

from irspark.comparison.delta import TIE_TOLERANCE, Basis, MeasureDelta
from irspark.comparison.paired_scores import PairedScores, SliceColumn, select_slice_value
from irspark.comparison.verdict import VerdictResolver
from irspark.dataframe_utils import collect_checked
from irspark.results.gate_records import NightSummary
from irspark.retrieval.audit import build_sample_key
from irspark.stats.noise_tests import run_history_test, run_reassignment_test

_MIN_HISTORY_NIGHTS = 3
_MAX_TESTED_DELTAS = 20
_HEAVY_QUERY_COUNT = 200
_SAMPLED_CHANGE_COUNT = 5000
# Earlier nights can be quiet by chance, so they lower the reassignment's p by at most this factor.
_MAX_HISTORY_FACTOR = 10


def format_change_key(delta: MeasureDelta) -> str:
    return repr([delta.measure.name, delta.average, delta.by, delta.slice])


def add_noise_p_values(
    resolver: VerdictResolver,
    deltas: Sequence[MeasureDelta],
    by: SliceColumn | None,
    recent: Sequence[NightSummary],
) -> list[MeasureDelta]:
    """Return `deltas`, with `p_noise` for the largest weighted and micro drops beyond a limit."""
    excesses = {
        delta: delta.regression - min(resolver.limits[delta.measure.name])
        for delta in deltas
        if delta.average != "macro"
        and delta.basis is Basis.JUDGMENTS
        and delta.measure.name in resolver.limits
    }
    tested = {}
    for delta in nlargest(_MAX_TESTED_DELTAS, excesses, key=excesses.__getitem__):
        if excesses[delta] <= TIE_TOLERANCE:
            break
        p_value = _run_reassignment_test(resolver.paired, delta, by, excesses[delta])
        key = format_change_key(delta)
        changes = [night["changes"][key] for night in recent if key in night["changes"]]
        if len(changes) >= _MIN_HISTORY_NIGHTS:
            p_value = max(run_history_test(excesses[delta], changes), p_value / _MAX_HISTORY_FACTOR)
        is_suspect = p_value < resolver.significance.alpha
        bounded = resolver.analyzer.bound_heavy_queries(delta, by) if is_suspect else delta
        tested[delta] = replace(bounded, p_noise=p_value)
    return [tested.get(delta, delta) for delta in deltas]


def _run_reassignment_test(
    paired: PairedScores, delta: MeasureDelta, by: SliceColumn | None, excess: float
) -> float:
    index, frame = paired.get_measure_index(delta.measure), paired.frame
    if by:
        frame = frame.where(select_slice_value(by) == F.lit(delta.slice))
    if delta.average == "micro":
        weight = F.greatest(f"old_denominator_{index}", f"new_denominator_{index}") * 1.0
    else:
        weight = paired.get_weight(weighted=True)
    rows = frame.select("query_id", weight.alias("w"), F.col(f"change_{index}").alias("d")).where(
        F.col("w") > 0
    )
    (totals,) = rows.agg(F.sum(F.col("w") * F.col("d")), F.sum(F.col("w") * F.col("w"))).collect()
    heavy = collect_checked(rows.orderBy(F.desc("w")).limit(_HEAVY_QUERY_COUNT).select("w"))
    sample = rows.orderBy(build_sample_key("query_id", 0)).limit(_SAMPLED_CHANGE_COUNT)
    return run_reassignment_test(
        weighted_sum=totals[0] * excess / delta.regression,
        heavy_weights=[row.w for row in heavy],
        weight_square_sum=totals[1],
        changes=[row.d for row in collect_checked(sample.select("d"))],
        seed=paired.significance.seed,
    )
