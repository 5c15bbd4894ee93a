"""The metrics of a confusion matrix: per class, averaged over classes, and overall agreement."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from irspark.classification.counts import GroupedCounts
from irspark.classification.label_encoding import LabelEncoding
from irspark.dataframe_utils import alias_columns, collect_checked
from irspark.datasets.query_attributes import MAX_SLICES, build_slice_limit_error
from irspark.errors import ErrorCode, InputError
from irspark.stats.agreement import compute_kappa, compute_matthews
from irspark.stats.proportion_intervals import (
    RATIOS,
    Limits,
    SampledCounts,
    bound_class_weights,
    bound_outcome_weights,
    compute_mean_limits,
)
from irspark.stats.set_metrics import build_ratios

MAX_CLASS_SLICE_PAIRS = 100_000
COUNTS = ("tp", "fp", "fn")
_ALL_CLASSES = ""  # the pseudo-class whose counts are summed over all classes of a row


class SliceKey(NamedTuple):
    """A --by column and one of its values. Both are None for the entire table."""

    column: str | None
    value: str | None


OVERALL = SliceKey(None, None)


class Metric(NamedTuple):
    """One value of a measure, for a class or an average, with its confidence limits if any."""

    measure: str
    value: float | None
    class_name: str | None = None
    average: str | None = None
    limits: tuple[float, float] | None = None

    def to_row(self) -> dict[str, Any]:
        """Return a row of `CLASS_SUMMARY_SCHEMA`."""
        low, high = self.limits or (None, None)
        numbers = {"value": self.value, "low": low, "high": high}
        return {"measure": self.measure, "class": self.class_name, "average": self.average} | {
            key: None if number is None else float(number) for key, number in numbers.items()
        }


def compute_confusion_matrices(
    counts: GroupedCounts, slice_columns: Sequence[str]
) -> dict[SliceKey, "ConfusionMatrix"]:
    """Return the matrices of the entire table and of each slice whose total weight is not 0."""
    statistics = (
        _explode_slices_and_classes(counts.frame, len(slice_columns))
        .groupBy("column_number", "slice", "class")
        .agg(*alias_columns(_build_class_aggregates()))
    )
    rows = collect_checked(statistics.limit(MAX_CLASS_SLICE_PAIRS + 1))
    if len(rows) > MAX_CLASS_SLICE_PAIRS:
        raise InputError(
            ErrorCode.LIMIT_EXCEEDED,
            "{option:by} produces over {limit:,} pairs of a class and a slice, which is the limit. "
            "Group the slice values into fewer slices.",
            limit=MAX_CLASS_SLICE_PAIRS,
        )
    rows_by_slice: dict[SliceKey, dict[str, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: (row.column_number, row.slice)):
        slice_key = OVERALL
        if row.column_number:
            slice_key = SliceKey(slice_columns[row.column_number - 1], row.slice)
        rows_by_slice[slice_key][row["class"]] = row
    for column in slice_columns:
        if sum(slice_key.column == column for slice_key in rows_by_slice) > MAX_SLICES:
            raise build_slice_limit_error(column)
    return {
        slice_key: ConfusionMatrix(counts.encoding, rows_by_class.pop(_ALL_CLASSES), rows_by_class)
        for slice_key, rows_by_class in rows_by_slice.items()
        if rows_by_class[_ALL_CLASSES].weight
    }


def _explode_slices_and_classes(groups: DataFrame, slice_column_count: int) -> DataFrame:
    """Return one row per group, slice and class of the group, with its `tp`, `fp` and `fn`.

    `column_number` is 0 for the entire table, and N + 1 for the slices of `by_N`.
    """
    slices = F.array(F.lit(""), *(F.col(f"by_{index}") for index in range(slice_column_count)))
    classes = F.concat(
        F.array(F.lit(_ALL_CLASSES)), F.array_union("true_classes", "predicted_classes")
    )

    def count_matches(class_array: str | Column) -> Column:
        contains_class = F.array_contains(class_array, F.col("class")).cast("int")
        return F.when(F.col("class") == _ALL_CLASSES, F.size(class_array)).otherwise(contains_class)

    tp = count_matches(F.array_intersect("true_classes", "predicted_classes"))
    fp = count_matches("predicted_classes") - tp
    fn = count_matches("true_classes") - tp
    return (
        groups.select("*", F.posexplode(slices).alias("column_number", "slice"))
        .withColumn("class", F.explode(classes))
        .withColumns({"tp": tp, "fp": fp, "fn": fn})
    )


def _build_class_aggregates() -> dict[str, Column]:
    """Return the weighted counts of one class in one slice, and the moments for their limits."""
    tp, fp, fn = map(F.col, COUNTS)
    weight, squared_weight = F.col("weight"), F.col("squared_weight")
    is_correct = (fp + fn == 0) & ~F.col("is_missing")
    aggregates = {
        "weight": F.sum(weight),
        "squared_weight": F.sum(squared_weight),
        "sum_correct": F.sum(F.when(is_correct, weight).otherwise(0.0)),
        "sum_incorrect": F.sum(F.when(~is_correct, weight).otherwise(0.0)),
        "variance_correct": F.sum(F.when(is_correct, squared_weight).otherwise(0.0)),
        "variance_incorrect": F.sum(F.when(~is_correct, squared_weight).otherwise(0.0)),
        "missing_weight": F.sum(F.when(F.col("is_missing"), weight).otherwise(0.0)),
        "min_weight": F.min("min_weight"),
        "max_weight": F.max("max_weight"),
        "max_row_contribution": F.max(F.col("max_weight") * (tp + fp + fn)),
        **{f"sum_{name}": F.sum(weight * F.col(name)) for name in COUNTS},
        **{f"variance_{name}": F.sum(squared_weight * F.col(name)) for name in COUNTS},
    }
    for first, second in combinations_with_replacement(sorted(COUNTS), 2):
        aggregates[f"{first}_{second}"] = F.sum(squared_weight * F.col(first) * F.col(second))
    for role, has_class in (("label", tp + fn > 0), ("predicted", tp + fp > 0)):
        aggregates[f"{role}_min_weight"] = F.min(F.when(has_class, F.col("min_weight")))
        aggregates[f"{role}_max_weight"] = F.max(
            F.when(has_class & (weight > 0), F.col("max_weight"))
        )
    return aggregates


class ConfusionMatrix:
    """The counts of one slice, over the classes that are true or predicted in it.

    `sums` and the arrays of `ratios` have one element per class, followed by one for the total.
    """

    def __init__(
        self, encoding: LabelEncoding, totals: Row, rows_by_class: Mapping[str, Row]
    ) -> None:
        self.encoding = encoding
        self.totals = totals
        self.class_names = [name for name in encoding.class_names if name in rows_by_class]
        self._rows = [*(rows_by_class[name] for name in self.class_names), totals]
        self.sums = self._get_columns([f"sum_{name}" for name in COUNTS])
        tp, fp, fn = self.sums.T
        self.support = (tp + fn)[:-1]
        self.predicted_counts = (tp + fp)[:-1]
        self.ratios = {
            name: _divide_or_zero(*ratio) for name, ratio in build_ratios(tp, fp, fn).items()
        }

    def sum_binary_support(self) -> tuple[float, float]:
        """Return the total weights of the rows whose label is, and is not, the positive class."""
        is_positive = np.array([name == self.encoding.positive_class for name in self.class_names])
        return float(self.support[is_positive].sum()), float(self.support[~is_positive].sum())

    def compute_metrics(self) -> Iterator[Metric]:
        """Yield the per-class metrics, the averages, the accuracy and the agreement metrics."""
        sampled_counts = self._build_sampled_counts()
        limits = {ratio: sampled_counts.compute_limits(ratio) for ratio in RATIOS}
        accuracy_limits = self._compute_accuracy_limits()
        yield from self._compute_class_metrics(limits)
        if self.class_names:
            for average in ("macro", "micro", "weighted"):
                for ratio in RATIOS:
                    yield self._compute_average(ratio, average, limits[ratio], accuracy_limits)
        accuracy = self.totals.sum_correct / self.totals.weight
        yield Metric("accuracy", accuracy, limits=accuracy_limits)
        if not self.encoding.is_multi_label:
            # A missing prediction is an additional predicted class, which is never a true class.
            total_tp = self.sums[-1, 0]
            true_totals = [*self.support, 0.0]
            predicted_totals = [*self.predicted_counts, self.totals.missing_weight]
            yield Metric("kappa", compute_kappa(total_tp, true_totals, predicted_totals))
            yield Metric("mcc", compute_matthews(total_tp, true_totals, predicted_totals))

    def _compute_class_metrics(self, limits: Mapping[str, Limits]) -> Iterator[Metric]:
        tp, fp, fn = self.sums[:-1].T
        tn = self.totals.weight - tp - fp - fn
        tn[tn < self.totals.min_weight / 2] = 0  # such a remainder is rounding error
        specificity = _divide_or_zero(tn, tn + fp)
        for index, class_name in enumerate(self.class_names):
            for measure, values in (("tp", tp), ("fp", fp), ("fn", fn), ("tn", tn)):
                yield Metric(measure, values[index], class_name)
            for ratio in RATIOS:
                low, high = limits[ratio]
                yield Metric(
                    ratio, self.ratios[ratio][index], class_name, limits=(low[index], high[index])
                )
            yield Metric("specificity", specificity[index], class_name)
            yield Metric("support", self.support[index], class_name)

    def _compute_average(
        self, ratio: str, average: str, limits: Limits, accuracy_limits: tuple[float, float]
    ) -> Metric:
        values = self.ratios[ratio]
        low, high = limits
        is_multi_label = self.encoding.is_multi_label
        if average == "micro" or (average, ratio) == ("weighted", "recall"):
            # With one label per row, micro and weighted recall equal the accuracy. So do micro
            # precision and F1, unless a prediction is missing.
            equals_accuracy = not is_multi_label and (
                ratio == "recall" or not self.totals.missing_weight
            )
            micro_limits = accuracy_limits if equals_accuracy else (low[-1], high[-1])
            return Metric(ratio, values[-1], average=average, limits=micro_limits)
        if average == "weighted":
            class_weights = self.support
            sample_size = self.totals.weight**2 / self.totals.squared_weight
        else:
            class_weights = np.ones(len(self.class_names))
            sample_size = math.inf
        class_weights = _divide_or_zero(class_weights, class_weights.sum())
        mean_limits = compute_mean_limits(
            values[:-1],
            (low[:-1], high[:-1]),
            class_weights,
            classes_per_error=len(self.class_names) if is_multi_label else 2,
            sample_size=sample_size,
        )
        return Metric(ratio, class_weights @ values[:-1], average=average, limits=mean_limits)

    def _compute_accuracy_limits(self) -> tuple[float, float]:
        # Accuracy is the precision that results if a correct row is a TP and any other an FP.
        outcomes = ("correct", "incorrect", "incorrect")
        counts = SampledCounts.from_rows(
            sums=self._get_columns([f"sum_{outcome}" for outcome in outcomes])[-1:],
            row_variances=self._get_columns([f"variance_{outcome}" for outcome in outcomes])[-1:],
            max_unit_counts=np.full((1, 3), self.totals.max_weight),
        )
        low, high = counts.compute_limits("precision")
        return low[0], high[0]

    def _build_sampled_counts(self) -> SampledCounts:
        max_unit_counts = np.full(self.sums.shape, float(self.totals.max_row_contribution))
        if self.encoding.is_multi_label:
            max_unit_counts[:-1] = self.totals.max_weight
        else:
            # If every prediction is missing, only the labels have weight ranges.
            prediction_role = "predicted" if self.predicted_counts.any() else "label"
            max_unit_counts[:-1] = bound_outcome_weights(
                self._bound_class_weights("label"),
                self._bound_class_weights(prediction_role),
                self.totals.max_weight,
            )
        product_names = ["_".join(sorted([first, second])) for first in COUNTS for second in COUNTS]
        return SampledCounts(
            sums=self.sums,
            products=self._get_columns(product_names).reshape(-1, 3, 3),
            row_variances=self._get_columns([f"variance_{name}" for name in COUNTS]),
            max_unit_counts=max_unit_counts,
        )

    def _bound_class_weights(self, role: str) -> np.ndarray:
        weight_ranges = self._get_columns([f"{role}_min_weight", f"{role}_max_weight"])
        min_weights, max_weights = weight_ranges[:-1].T
        return bound_class_weights(min_weights, max_weights)

    def _get_columns(self, names: Sequence[str]) -> np.ndarray:
        """Return the aggregates `names`, with one row per class and a last row for the total."""
        return np.array([[row[name] for name in names] for row in self._rows], float)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    quotient = np.zeros_like(numerator)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0)
    return quotient
