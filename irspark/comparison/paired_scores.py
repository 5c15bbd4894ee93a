"""Paired per-query scores of two runs. Only aggregates and a few rows reach the driver."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.comparison.delta import TIE_TOLERANCE, MeasureDelta, SensitivityBounds
from irspark.config.options import SignificanceOptions
from irspark.dataframe_utils import (
    alias_columns,
    collect_checked,
    count_where,
    safe_divide,
    union_all,
)
from irspark.datasets.query_attributes import MISSING_SLICE_VALUE, REQUESTS_COLUMN
from irspark.engine import Engine
from irspark.measures import Measure
from irspark.results.manifest import Row
from irspark.stats import paired_tests
from irspark.stats.paired_summary import PairedSummary, run_paired_test
from irspark.stats.paired_tests import Histogram
from irspark.stats.set_metrics import build_ratios

SIDES = ("old", "new")  # the prefixes of the baseline's and the candidate's columns
WORST_QUERY_COUNT = 10
# A column of a baseline's scores. Where it is true, the query has no comparable score.
IS_UNCOMPARED = "is_uncompared"
_BINS_PER_DOUBLING = 8  # This keeps the variance of binned differences accurate to 0.1%.

SliceColumn = tuple[int, str]  # the index and name of a column to slice by


def select_slice_value(slice_column: SliceColumn | None) -> Column:
    """Return each query's value of `slice_column`, or "" if `slice_column` is None."""
    if not slice_column:
        return F.lit("")
    return F.coalesce(f"by_{slice_column[0]}", F.lit(MISSING_SLICE_VALUE))


def select_micro_terms(scores: DataFrame, measure: Measure) -> tuple[Column, Column] | None:
    """Return each query's numerator and denominator, or None if `measure` has no micro average."""
    if ratio := build_ratios(F.col("tp"), F.col("fp"), F.col("fn")).get(measure.field):
        return ratio if "tp" in scores.columns else None
    if f"numerator_{measure.field}" not in scores.columns:
        return None
    return F.col(f"numerator_{measure.field}"), F.col(f"denominator_{measure.field}")


@dataclass(frozen=True)
class PairedScores:
    """The baseline's and the candidate's scores, joined by query.

    `frame` has `query_id`, the query attributes, and for the measure at index i the columns
    `old_{i}` (the baseline's score) and `change_{i}` (the candidate's minus the baseline's).
    """

    frame: DataFrame
    measures: Sequence[Measure]
    significance: SignificanceOptions
    has_text: bool

    @classmethod
    def from_scores(
        cls,
        engine: Engine,
        scores: tuple[DataFrame, DataFrame],
        measures: Sequence[Measure],
        queries: DataFrame | None,
        significance: SignificanceOptions,
        select_extra_columns: Callable[[DataFrame], Mapping[str, Column]] = lambda _: {},
        weight_by_requests: bool = False,
    ) -> "PairedScores":
        """Pair the queries that are in both `scores`: the baseline's, then the candidate's.

        The columns that `select_extra_columns` returns for each side are kept, with the prefix
        `old_` or `new_`. With `weight_by_requests`, a query's weight is its total request count
        in both runs.
        """
        weight_by_requests &= REQUESTS_COLUMN in scores[1].columns
        terms = [[select_micro_terms(frame, measure) for frame in scores] for measure in measures]
        side_frames = []
        for side_index, (side, side_scores) in enumerate(zip(SIDES, scores, strict=True)):
            columns = dict(select_extra_columns(side_scores))
            if weight_by_requests:
                has_requests = REQUESTS_COLUMN in side_scores.columns
                columns[REQUESTS_COLUMN] = F.col(REQUESTS_COLUMN) if has_requests else F.lit(0)
            for index, measure in enumerate(measures):
                columns[str(index)] = F.col(measure.field)
                if (side_terms := terms[index][side_index]) and all(terms[index]):
                    columns[f"numerator_{index}"], columns[f"denominator_{index}"] = side_terms
            prefixed = {f"{side}_{name}": column for name, column in columns.items()}
            if IS_UNCOMPARED in side_scores.columns:
                prefixed[IS_UNCOMPARED] = F.col(IS_UNCOMPARED)
            side_frames.append(side_scores.select("query_id", *alias_columns(prefixed)))

        baseline_frame, candidate_frame = side_frames
        frame = baseline_frame.join(candidate_frame, "query_id")
        if IS_UNCOMPARED in scores[0].columns:  # Such a query counts as unchanged, within bounds.
            is_uncompared = F.col(IS_UNCOMPARED)
            frame = frame.withColumns(
                {
                    f"old_{name}": F.when(is_uncompared, F.col(f"new_{name}")).otherwise(
                        F.col(f"old_{name}")
                    )
                    for name in columns
                }
            )
        changes = {
            f"change_{index}": _subtract_scores(F.col(f"new_{index}"), F.col(f"old_{index}"))
            for index in range(len(measures))
        }
        frame = frame.withColumns(changes).drop(*(f"new_{index}" for index in range(len(measures))))
        if queries is not None:
            frame = frame.join(queries, "query_id", "left")
        if weight_by_requests:
            request_count = F.col(f"old_{REQUESTS_COLUMN}") + F.col(f"new_{REQUESTS_COLUMN}")
            frame = frame.withColumn("weight", request_count * 1.0)
        return cls(
            engine.cache_scope.cache(frame), measures, significance, has_text=queries is not None
        )

    def get_weight(self, weighted: bool) -> Column:
        """Return each query's normalised weight if `weighted`, or else the constant 1."""
        return self._normalized_weight if weighted else F.lit(1.0)

    def count_queries(self) -> tuple[int, int]:
        """Return the number of queries, and the number whose baseline has no comparable score."""
        is_uncompared = (
            F.col(IS_UNCOMPARED) if IS_UNCOMPARED in self.frame.columns else F.lit(False)
        )
        (row,) = self.frame.agg(F.count("*"), count_where(is_uncompared)).collect()
        return row[0], row[1]

    def get_measure_index(self, measure: Measure) -> int:
        return [paired_measure.name for paired_measure in self.measures].index(measure.name)

    def compute_deltas(
        self,
        average: str = "macro",
        by: SliceColumn | None = None,
        extra_aggregates: Mapping[str, Column] | None = None,
    ) -> list[MeasureDelta]:
        """Return a delta for each measure, or for each measure in each slice of `by`.

        `extra_aggregates` are computed in the same job, and added to each delta's `aggregates`.
        A slice whose total weight is zero is omitted, as is a measure that lacks `average`.
        """
        weighted, frame, column_names = average == "weighted", self.frame, self.frame.columns
        indices = list(range(len(self.measures)))
        prefix = ""
        if average == "micro":
            indices = [index for index in indices if f"old_numerator_{index}" in column_names]
            frame, prefix = _linearize_ratios(frame, indices, by), "micro_"
        weight = self.get_weight(weighted)
        slice_value = select_slice_value(by)
        aggregates = {
            **(extra_aggregates or {}),
            "query_count": F.count("*"),
            "positive_weight_count": count_where(weight > 0),
            "weight_sum": F.sum(weight),
            "weight_square_sum": F.sum(weight * weight),
        }
        has_uncompared = IS_UNCOMPARED in column_names
        if has_uncompared:
            uncompared_weight = F.when(F.col(IS_UNCOMPARED), weight)
            aggregates["uncompared_count"] = F.count(uncompared_weight)
            aggregates["uncompared_weight"] = F.sum(uncompared_weight)
        contributions = {}
        for index in indices:
            delta, score = F.col(f"{prefix}change_{index}"), F.col(f"old_{index}")
            contribution = delta * weight if weighted else delta
            counted_delta = F.when(weight > 0, delta) if weighted else delta
            contributions[index] = contribution
            aggregates |= {
                f"baseline_sum_{index}": F.sum(F.col(f"{prefix}old_{index}") * weight),
                f"delta_sum_{index}": F.sum(contribution),
                f"abs_delta_sum_{index}": F.sum(F.abs(contribution)),
                f"delta_square_sum_{index}": F.sum(contribution * contribution),
                f"min_delta_{index}": F.min(counted_delta),
                f"max_delta_{index}": F.max(counted_delta),
                f"increase_count_{index}": count_where(F.col(f"change_{index}") > 0),
                f"decrease_count_{index}": count_where(F.col(f"change_{index}") < 0),
                f"changed_count_{index}": count_where(contribution != 0),
            }
            if has_uncompared:
                aggregates[f"uncompared_sum_{index}"] = F.sum(score * uncompared_weight)
                aggregates[f"max_score_{index}"] = F.max(score)
            if weighted:
                aggregates[f"cross_sum_{index}"] = F.sum(contribution * weight)
        group_columns = [slice_value.alias("slice")] if by else []
        rows = collect_checked(frame.groupBy(*group_columns).agg(*alias_columns(aggregates)))
        aggregates_by_slice = {
            (row.slice if by else ""): row.asDict() for row in rows if row.weight_sum
        }

        histograms: Mapping[tuple[str, int], Histogram] = {}
        if indices and (weighted or self.significance.test == "randomisation"):
            histograms = self._collect_histograms(
                frame, slice_value, contributions, aggregates_by_slice
            )
        return [
            self._build_delta(
                average=average,
                by=by[1] if by else None,
                slice_value=slice_key if by else None,
                aggregates=aggregates_by_slice[slice_key],
                index=index,
                histogram=histograms.get((slice_key, index), []),
            )
            for slice_key in sorted(aggregates_by_slice)
            for index in indices
        ]

    def find_most_changed_queries(
        self, measure: Measure, weighted: bool = False, best: bool = False
    ) -> list[Row]:
        """Return up to WORST_QUERY_COUNT queries with the largest regressions, or `best` gains."""
        index = self.get_measure_index(measure)
        baseline_value, delta = F.col(f"old_{index}"), F.col(f"change_{index}")
        regression = delta if measure.family.lower_is_better != best else -delta
        loss = regression * self.get_weight(weighted)
        worst_queries = (
            self.frame.where(loss > 0).orderBy(loss.desc(), "query_id").limit(WORST_QUERY_COUNT)
        )
        columns = {
            "text": F.substring("text", 1, 300) if self.has_text else F.lit(None).cast("string"),
            "baseline_value": baseline_value,
            "value": baseline_value + delta,
            "change": delta,
        }
        rows = worst_queries.select("query_id", *alias_columns(columns)).collect()
        return [row.asDict() for row in rows]

    @cached_property
    def _normalized_weight(self) -> Column:
        """The weight divided by its maximum, since its square could be out of a double's range."""
        max_weight = self.frame.agg(F.max("weight")).collect()[0][0]
        return F.col("weight") / (max_weight or 1.0)

    def _collect_histograms(
        self,
        frame: DataFrame,
        slice_value: Column,
        contributions: Mapping[int, Column],
        aggregates_by_slice: Mapping[str, Row],
    ) -> Mapping[tuple[str, int], Histogram]:
        """Return histograms of the non-zero `contributions`, by slice value and measure index.

        A slice with too many changed queries to resample uses logarithmic bins, which bounds the
        size of its histogram. The other slices keep exact values.
        """
        frames = []
        for index, contribution in contributions.items():
            exact_slices = [
                slice_key
                for slice_key, aggregates in aggregates_by_slice.items()
                if aggregates[f"changed_count_{index}"] <= paired_tests.MAX_RESAMPLED_QUERIES
            ]
            bin_key = F.floor(F.log2(F.abs(contribution)) * _BINS_PER_DOUBLING).cast("double")
            if exact_slices:
                bin_key = F.when(slice_value.isin(exact_slices), contribution).otherwise(bin_key)
            columns = {
                "slice": slice_value,
                "measure_index": F.lit(index),
                "is_positive": contribution > 0,
                "bin": bin_key,
                "contribution": contribution,
            }
            frames.append(frame.where(contribution != 0).select(*alias_columns(columns)))
        minimum, maximum = F.min("contribution"), F.max("contribution")
        bin_value = F.when(minimum == maximum, minimum).otherwise(F.avg("contribution"))
        bins = (
            union_all(frames)
            .groupBy("slice", "measure_index", "is_positive", "bin")
            .agg(bin_value.alias("value"), F.count("*").alias("query_count"))
        )
        histograms = defaultdict(list)
        for row in collect_checked(bins):
            histograms[row.slice, row.measure_index].append((row.value, row.query_count))
        return histograms

    def _build_delta(
        self,
        average: str,
        by: str | None,
        slice_value: str | None,
        aggregates: Row,
        index: int,
        histogram: Histogram,
    ) -> MeasureDelta:
        """Test the measure at `index` on one slice's `aggregates`."""
        measure = self.measures[index]
        summary = _extract_summary(aggregates, index)
        (low, high), p_value = run_paired_test(summary, histogram, self.significance, TIE_TOLERANCE)
        wins, losses = aggregates[f"increase_count_{index}"], aggregates[f"decrease_count_{index}"]
        if measure.family.lower_is_better:
            wins, losses = losses, wins
        return MeasureDelta(
            measure=measure,
            average=average,
            by=by,
            slice=slice_value,
            query_count=aggregates["query_count"],
            baseline_value=aggregates[f"baseline_sum_{index}"] / summary.weight_sum,
            change=summary.delta_sum / summary.weight_sum,
            low=low,
            high=high,
            p_value=p_value,
            wins=wins,
            losses=losses,
            changed_count=summary.changed_count,
            null_std=math.sqrt(summary.delta_square_sum) / summary.weight_sum,
            mean_abs_delta=aggregates[f"abs_delta_sum_{index}"] / summary.weight_sum,
            aggregates=aggregates,
            bounds=_bound_uncompared_queries(aggregates, index, measure, average),
        )


def _subtract_scores(candidate: Column, baseline: Column) -> Column:
    difference = candidate - baseline
    return F.when(F.abs(difference) > TIE_TOLERANCE, difference).otherwise(0.0)


def _linearize_ratios(
    frame: DataFrame, indices: Sequence[int], by: SliceColumn | None
) -> DataFrame:
    """Add `micro_old_{i}` and `micro_change_{i}`, whose means in a slice are its micro averages.

    A query's value is the slice's ratio plus the query's first-order influence on it (the delta
    method). A paired test on these values therefore has the query as its unit.
    """
    names = [
        f"{side}_{term}_{index}"
        for index in indices
        for side in SIDES
        for term in ("numerator", "denominator")
    ]
    frame = frame.withColumn("micro_slice", select_slice_value(by))
    sums = {f"sum_{name}": F.sum(name) * 1.0 for name in names} | {"slice_size": F.count("*")}
    totals = frame.groupBy("micro_slice").agg(*alias_columns(sums))
    columns = {}
    for index in indices:
        values = []
        for side in SIDES:
            numerator, denominator = f"{side}_numerator_{index}", f"{side}_denominator_{index}"
            ratio = safe_divide(F.col(f"sum_{numerator}"), F.col(f"sum_{denominator}"))
            residual = (F.col(numerator) - ratio * F.col(denominator)) * F.col("slice_size")
            values.append(ratio + safe_divide(residual, F.col(f"sum_{denominator}")))
        columns[f"micro_old_{index}"] = values[0]
        columns[f"micro_change_{index}"] = _subtract_scores(values[1], values[0])
    return totals.join(frame, "micro_slice").select("*", *alias_columns(columns))


def _bound_uncompared_queries(
    aggregates: Row, index: int, measure: Measure, average: str
) -> SensitivityBounds:
    """Allow any baseline score from 0 to the maximum, for each query that has no comparable one."""
    if not aggregates.get("uncompared_weight"):
        return SensitivityBounds()
    if average == "micro":  # One query could have had any fraction of the counts.
        return SensitivityBounds(1.0, 1.0)
    score_sum = aggregates[f"uncompared_sum_{index}"]
    max_sum = max(1.0, aggregates[f"max_score_{index}"]) * aggregates["uncompared_weight"]
    rise, fall = (total / aggregates["weight_sum"] for total in (score_sum, max_sum - score_sum))
    return (
        SensitivityBounds(fall, rise)
        if measure.family.lower_is_better
        else SensitivityBounds(rise, fall)
    )


def _extract_summary(aggregates: Row, index: int) -> PairedSummary:
    """Return the summary statistics of the measure at `index`."""
    delta_sum: float = aggregates[f"delta_sum_{index}"]
    cross_sum = aggregates.get(f"cross_sum_{index}", delta_sum)  # They are equal if unweighted.
    return PairedSummary(
        query_count=aggregates["positive_weight_count"],
        changed_count=aggregates[f"changed_count_{index}"],
        weight_sum=aggregates["weight_sum"],
        weight_square_sum=aggregates["weight_square_sum"],
        delta_sum=delta_sum,
        delta_square_sum=aggregates[f"delta_square_sum_{index}"],
        cross_sum=cross_sum,
        min_delta=aggregates[f"min_delta_{index}"],
        max_delta=aggregates[f"max_delta_{index}"],
    )
