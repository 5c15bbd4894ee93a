"""Whether unjudged documents could explain a change, or hide one.

They could if one run has significantly more of them, weighed as the measure weighs its ranks.
Imputation then says how far the change could move.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.comparison.delta import JudgedFractions, MeasureDelta
from irspark.comparison.imputation import Imputation
from irspark.comparison.paired_scores import SIDES, PairedScores, SliceColumn
from irspark.datasets.query_attributes import REQUESTS_COLUMN
from irspark.measures import Measure
from irspark.measures.depth import TOP_DEPTH, get_judged_depth, get_top_depth
from irspark.retrieval.query_counts import (
    POOL_DEPTH,
    format_count_name,
    list_count_names,
    list_depths,
)

# Unless the run with more unjudged documents is significantly worse, the imbalance is tested at
# this fraction of alpha, which keeps the false alarm rate close to alpha.
_STRICT_ALPHA_FRACTION = 0.02
# The qrels were collected from a run whose top results have this fraction of the judgments.
_POOLED_FRACTION = 0.95
# Below the top, every run is sparsely judged. An imbalance there counts only if one run has less
# than this fraction of the other's judged documents.
_DEEP_JUDGED_RATIO = 2 / 3
# Clicks leave at least this fraction of the logged run's top results without a label.
_MIN_UNCLICKED_FRACTION = 0.1


class Imbalance(NamedTuple):
    side: str  # the one with more unjudged documents
    p_value: float  # one-sided


def select_count_columns(scores: DataFrame, measures: Sequence[Measure]) -> dict[str, Column]:
    """Return the columns of the `counts` table that the analysis of `measures` reads."""
    depths, stored_names = list_depths(measures), scores.columns
    columns = {name: F.col(name) for name in ["judgments", *list_count_names(depths, False)]}
    for depth in depths:
        name = format_count_name("shown", depth)
        result_count = F.least(F.col("tp") + F.col("fp"), F.lit(depth))
        columns[name] = F.col(name) if REQUESTS_COLUMN in stored_names else result_count
    return columns


def get_total(delta: MeasureDelta, side: str, count: str, depth: int) -> float:
    """Return the weighted sum of `count`, "shown" or "unjudged", over the queries of `delta`."""
    return delta.aggregates[format_count_name(f"{side}_{count}", depth)] or 0.0


def count_judged(delta: MeasureDelta, side: str, depth: int) -> float:
    return get_total(delta, side, "shown", depth) - get_total(delta, side, "unjudged", depth)


@dataclass(frozen=True)
class CoverageBiasAnalyzer:
    paired: PairedScores
    load_imputation: Callable[[], Imputation | None]  # None if the rankings are unavailable
    treats_unjudged_as_unknown: bool
    judges_non_relevant: bool

    def compute_deltas(self, average: str, by: SliceColumn | None) -> list[MeasureDelta]:
        """Return the deltas, with their judged fractions and sensitivity bounds."""
        aggregates = self._build_aggregates(self.paired.get_weight(average == "weighted"))
        deltas = [
            replace(delta, judged_fractions=_compute_judged_fractions(delta))
            for delta in self.paired.compute_deltas(average, by, aggregates)
        ]
        if not self.treats_unjudged_as_unknown:
            return deltas
        slice_count = len({delta.slice for delta in deltas})
        sides = {
            delta: side for delta in deltas if (side := self._find_biased_side(delta, slice_count))
        }
        imputation = self.load_imputation() if sides else None
        shifts = imputation.compute_shifts(list(sides), by) if imputation else {}
        return [
            _add_bounds(delta, sides[delta], shifts.get(delta)) if delta in sides else delta
            for delta in deltas
        ]

    def bound_heavy_queries(self, delta: MeasureDelta, by: SliceColumn | None) -> MeasureDelta:
        """Return the drop `delta` with bounds, if unjudged documents could explain most of it.

        A few heavy queries can cause a drop, although they are too few for a significant imbalance.
        """
        if not (
            self.treats_unjudged_as_unknown
            and self.judges_non_relevant
            and delta.judged_fractions
            and not (delta.change_range or delta.measure.family.measures_coverage)
            and any(side == "new" and p_value < 1 for side, p_value in _list_imbalances(delta))
            and (imputation := self.load_imputation())
        ):
            return delta
        bounded = _add_bounds(delta, "new", imputation.compute_shifts([delta], by)[delta])
        return bounded if bounded.bounds.max_decrease > delta.regression / 2 else delta

    def _build_aggregates(self, weight: Column) -> dict[str, Column]:
        depths = list_depths(self.paired.measures)
        is_answered_by_both = F.least(*(F.col(f"{side}_shown_{TOP_DEPTH}") for side in SIDES)) > 0
        aggregates = {"judgments": F.sum(F.col("new_judgments") * weight)}
        for name in list_count_names(depths, has_requests=True):
            baseline_count, candidate_count = (F.col(f"{side}_{name}") for side in SIDES)
            aggregates[f"old_{name}"] = F.sum(baseline_count * weight)
            aggregates[f"new_{name}"] = F.sum(candidate_count * weight)
            if "unjudged" in name:
                excess = F.when(is_answered_by_both, (candidate_count - baseline_count) * weight)
                aggregates[f"excess_{name}"] = F.sum(excess)
                aggregates[f"square_{name}"] = F.sum(excess * excess)
        return aggregates

    def _find_biased_side(self, delta: MeasureDelta, slice_count: int) -> str | None:
        """Return the side that the judgments are biased against, if there is one."""
        if delta.measure.family.measures_coverage:
            return None
        alpha = self.paired.significance.alpha
        for side, p_value in _list_imbalances(delta):
            is_side_worse = delta.p_value < alpha and (delta.regression > 0) == (side == "new")
            level = alpha if is_side_worse else alpha * _STRICT_ALPHA_FRACTION / slice_count
            if p_value < level and (self.judges_non_relevant or _resembles_clicks(delta, side)):
                return side
        return None


def _list_imbalances(delta: MeasureDelta) -> list[Imbalance]:
    """Test the unjudged documents at the top and, if it counts, down to the measure's cutoff."""
    top_depth, depth = get_top_depth(delta.measure), get_judged_depth(delta.measure)
    top_count = "discounted_unjudged" if delta.measure.family.ordered else "unjudged"
    imbalances = [_test_imbalance(delta.aggregates, format_count_name(top_count, top_depth))]
    if depth > top_depth:
        deep_imbalance = _test_imbalance(delta.aggregates, format_count_name("unjudged", depth))
        side, other_side = deep_imbalance.side, _get_other_side(deep_imbalance.side)
        deep_judged, other_deep_judged = (
            count_judged(delta, prefix, depth) - count_judged(delta, prefix, top_depth)
            for prefix in (side, other_side)
        )
        is_pooled = _compute_pooled_fraction(delta, other_side, depth) >= _POOLED_FRACTION
        if is_pooled or deep_judged < _DEEP_JUDGED_RATIO * other_deep_judged:
            imbalances.append(deep_imbalance)
    return imbalances


def _test_imbalance(aggregates: Mapping[str, Any], name: str) -> Imbalance:
    excess, square_sum = aggregates[f"excess_{name}"], aggregates[f"square_{name}"]
    if not square_sum or square_sum < 1e-18:
        return Imbalance("new", 1.0)
    p_value = math.erfc(abs(excess) / math.sqrt(2 * square_sum)) / 2
    return Imbalance("new" if excess > 0 else "old", p_value)


def _resembles_clicks(delta: MeasureDelta, side: str) -> bool:
    """Return whether qrels of only relevant pairs look like clicks on the run opposite `side`."""
    other_side = _get_other_side(side)
    fraction, other_fraction = (
        _compute_pooled_fraction(delta, prefix, POOL_DEPTH) for prefix in (side, other_side)
    )
    unclicked, shown = (
        get_total(delta, other_side, name, TOP_DEPTH) for name in ("unjudged", "shown")
    )
    return (
        fraction < _POOLED_FRACTION <= other_fraction
        and unclicked >= _MIN_UNCLICKED_FRACTION * shown
    )


def _compute_pooled_fraction(delta: MeasureDelta, side: str, depth: int) -> float:
    judgment_count: float = delta.aggregates["judgments"]
    return count_judged(delta, side, depth) / judgment_count if judgment_count else 0.0


def _add_bounds(delta: MeasureDelta, side: str, shift: float | None) -> MeasureDelta:
    """Allow the change to move in favour of `side`. `shift` is what imputation adds to it."""
    deficit = delta.regression if side == "new" else -delta.regression
    if shift is None:  # Without rankings, assume that the excess could explain any deficit.
        depth = get_judged_depth(delta.measure)
        excess = abs(delta.aggregates[format_count_name("excess_unjudged", depth)] or 0.0)
        gain = max(deficit, 0.0) + excess / max(get_total(delta, side, "shown", depth), 1e-12)
    else:
        is_favourable = (side == "new") != delta.measure.family.lower_is_better
        gain = math.inf if math.isnan(shift) else max(shift if is_favourable else -shift, 0.0)
    bounds = delta.bounds.widen(gain, 0.0) if side == "new" else delta.bounds.widen(0.0, gain)
    return replace(delta, bounds=bounds)


def _compute_judged_fractions(delta: MeasureDelta) -> JudgedFractions:
    depth = get_top_depth(delta.measure)
    shown_counts = {side: get_total(delta, side, "shown", depth) for side in SIDES}
    return JudgedFractions(
        *(
            count_judged(delta, side, depth) / shown_count if shown_count else None
            for side, shown_count in shown_counts.items()
        )
    )


def _get_other_side(side: str) -> str:
    return SIDES[1 - SIDES.index(side)]
