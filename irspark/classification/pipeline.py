"""The `classify` pipeline: from labels and predictions or scores to classification metrics."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.classification.confusion_matrix import (
    OVERALL,
    Metric,
    SliceKey,
    compute_confusion_matrices,
)
from irspark.classification.counts import GroupedCounts, count_groups
from irspark.classification.curve_areas import compute_curve_areas
from irspark.config.options import ClassificationSettings
from irspark.dataframe_utils import alias_columns
from irspark.engine import Engine
from irspark.paths import Location
from irspark.results.classification import (
    CLASS_SLICES_SCHEMA,
    CLASS_SUMMARY_SCHEMA,
    CURVE_POINTS_SCHEMA,
    Classification,
)
from irspark.results.manifest import ClassificationManifest
from irspark.results.provenance import build_source_record, build_version_stamp
from irspark.results.result_writer import ResultDirectory
from irspark.sources.snapshot import guard_source_read

log = logging.getLogger("irspark")


def run_classification(
    engine: Engine,
    table: Any,
    settings: ClassificationSettings,
    *,
    output: Location | None = None,
    overwrite: bool = False,
) -> Classification:
    """Score the classifier in `table`, and write the result to `output` if that is set."""
    output_directory = None
    if output is not None:
        output_directory = ResultDirectory(engine, output, overwrite, [table], Classification)
    with engine.open_scoped_engine() as scoped_engine:
        log.info("Counting the classes")
        counts = count_groups(scoped_engine, table, settings)
        with guard_source_read([counts.dataset.snapshot]):
            result = _build_result(engine, scoped_engine, counts, settings)
    if output_directory:
        output_directory.write(result)
    return result


def _build_result(
    engine: Engine, scoped_engine: Engine, counts: GroupedCounts, settings: ClassificationSettings
) -> Classification:
    """Compute the metrics. `engine` caches the result's frames, which outlive `scoped_engine`."""
    matrices = compute_confusion_matrices(counts, settings.by)
    metrics = {
        slice_key: [
            metric
            for metric in matrix.compute_metrics()
            if counts.has_predictions or metric.measure == "support"
        ]
        for slice_key, matrix in matrices.items()
    }
    positive_class = counts.encoding.positive_class
    warnings = [*counts.warnings]
    tables = {}
    if counts.has_scores and counts.missing_score_count:
        warnings.append(
            f"AP and ROC AUC are omitted: {counts.missing_score_count:,} rows have no score."
        )
    elif counts.has_scores:
        log.info("Counting the thresholds")
        areas, curve_points = compute_curve_areas(scoped_engine, counts, settings.by, matrices)
        tables["curve_points"] = pa.Table.from_pylist(curve_points, CURVE_POINTS_SCHEMA)
        for slice_key, slice_areas in areas.items():
            metrics[slice_key] += [
                Metric("AP", slice_areas.average_precision, positive_class),
                Metric("ROC_AUC", slice_areas.roc_auc, positive_class),
            ]
        roc_auc = areas[OVERALL].roc_auc
        if roc_auc is not None and roc_auc < 0.5:
            warnings.append(
                f"ROC AUC is below 0.5. Check that a high score means {positive_class!r}."
            )
    summary_rows = [metric.to_row() for metric in metrics.pop(OVERALL)]
    tables["summary"] = pa.Table.from_pylist(summary_rows, CLASS_SUMMARY_SCHEMA)
    if settings.by:
        tables["slices"] = _build_slice_table(metrics)
    frames = {}
    if counts.has_predictions and not counts.encoding.is_multi_label:
        frames["confusion_matrix"] = engine.cache_scope.cache(_build_confusion_frame(counts))

    snapshot = counts.dataset.snapshot
    manifest: ClassificationManifest = {
        **build_version_stamp(engine),  # type: ignore[typeddict-item]
        "settings": vars(settings),
        "table": build_source_record(counts.dataset, counts.row_count),
        "classes": matrices[OVERALL].class_names,
        "multi_label": counts.encoding.is_multi_label,
        "positive": positive_class,
        "threshold": counts.threshold,
        "notices": warnings,
        "rows": {name: frame.count() for name, frame in frames.items()}
        | {name: len(table) for name, table in tables.items()},
    }
    return Classification(
        engine,
        manifest,
        frames,
        tables,
        inputs=[snapshot.location] if snapshot.location else [],
        live_snapshots=() if engine.supports_caching else [snapshot],
    )


def _build_slice_table(metrics: Mapping[SliceKey, Sequence[Metric]]) -> pa.Table:
    rows = [
        {"by": slice_key.column, "slice": slice_key.value, **metric.to_row()}
        for slice_key, slice_metrics in metrics.items()
        for metric in slice_metrics
    ]
    return pa.Table.from_pylist(rows, CLASS_SLICES_SCHEMA)


def _build_confusion_frame(counts: GroupedCounts) -> DataFrame:
    """Return the total weight (`count`) and the row count (`rows`) by label and prediction."""
    keys = {
        "label": F.col("true_classes")[0],
        "predicted": F.try_element_at("predicted_classes", F.lit(1)),
    }
    return (
        counts.frame.groupBy(*alias_columns(keys))
        .agg(F.sum("weight").alias("count"), F.sum("row_count").alias("rows"))
        .coalesce(1)
    )
