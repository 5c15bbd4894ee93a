"""Average precision and ROC AUC of a binary classifier, with tied scores as one threshold."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from irspark.classification.confusion_matrix import OVERALL, ConfusionMatrix, SliceKey
from irspark.classification.counts import GroupedCounts
from irspark.dataframe_utils import alias_columns, collect_checked, safe_divide
from irspark.engine import Engine
from irspark.ranking import threshold_curve

_PLOT_SEGMENTS_PER_AXIS = 400
_EVENT_COLUMNS = ("score", "hit", "miss")


class CurveAreas(NamedTuple):
    average_precision: float
    roc_auc: float | None  # None unless there are both positive and negative labels


def compute_curve_areas(
    engine: Engine,
    counts: GroupedCounts,
    slice_columns: Sequence[str],
    matrices: Mapping[SliceKey, ConfusionMatrix],
) -> tuple[dict[SliceKey, CurveAreas], list[dict[str, Any]]]:
    """Return the areas for each key of `matrices`, and the overall curve downsampled for a plot."""
    events = counts.build_events()
    segments = _collect_curve_segments(engine, counts, events, matrices[OVERALL])
    partial_sums: dict[SliceKey, list[Row]] = defaultdict(list, {OVERALL: segments})
    for index, column in enumerate(slice_columns):
        slice_events = events.select(F.col(f"by_{index}").alias("slice"), *_EVENT_COLUMNS)
        with engine.open_scoped_engine() as scoped_engine:
            points = threshold_curve.accumulate_thresholds(
                scoped_engine, slice_events, counts.unmerged_row_count
            )
            for row in collect_checked(points.groupBy("slice").agg(*_build_area_aggregates())):
                partial_sums[SliceKey(column, row.slice)].append(row)
    areas = {
        slice_key: _normalize_areas(partial_sums[slice_key], matrix)
        for slice_key, matrix in matrices.items()
    }
    return areas, [row.asDict() for row in sorted(segments, key=lambda row: row.segment)]


def _build_area_aggregates() -> list[Column]:
    """Return the unnormalised areas of a range of curve points, and the range's last point."""
    tp, fp, hit, miss = map(F.col, ("tp", "fp", "hit", "miss"))
    return alias_columns(
        {
            "precision_sum": F.sum(hit * safe_divide(tp, tp + fp)),
            # Pairs in which a negative scores higher than a positive. A tie counts as half.
            "discordant_pairs": F.sum(hit * (fp - miss / 2)),
            "score": F.min("score"),
            "tp": F.max(tp),
            "fp": F.max(fp),
        }
    )


def _collect_curve_segments(
    engine: Engine, counts: GroupedCounts, events: DataFrame, matrix: ConfusionMatrix
) -> list[Row]:
    """Return one row per short segment of the ROC curve, with its partial areas and last point."""
    positive_weight, negative_weight = matrix.sum_binary_support()
    tp, fp = F.col("tp"), F.col("fp")
    curve_position = tp / (positive_weight or 1) + fp / (negative_weight or 1)
    segment = F.floor(curve_position * _PLOT_SEGMENTS_PER_AXIS).alias("segment")
    points = threshold_curve.accumulate_thresholds(
        engine, events.select(*_EVENT_COLUMNS), counts.unmerged_row_count
    )
    segments = points.groupBy(segment).agg(*_build_area_aggregates())
    return collect_checked(
        segments.select(
            "segment",
            "precision_sum",
            "discordant_pairs",
            counts.dataset.restore_score(F.col("score")).alias("threshold"),
            *threshold_curve.build_metric_columns(positive_weight, "double"),
            safe_divide(fp, negative_weight).alias("fpr"),
        )
    )


def _normalize_areas(partial_sums: Sequence[Row], matrix: ConfusionMatrix) -> CurveAreas:
    positive_weight, negative_weight = matrix.sum_binary_support()
    precision_sum = sum(row.precision_sum for row in partial_sums)
    discordant_pairs = sum(row.discordant_pairs for row in partial_sums)
    average_precision = precision_sum / positive_weight if positive_weight else 0.0
    roc_auc = None
    if positive_weight and negative_weight:
        roc_auc = 1 - discordant_pairs / positive_weight / negative_weight
    return CurveAreas(average_precision, roc_auc)
