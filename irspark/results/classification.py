"""`Classification`, the result of `classify`, and the schemas of its tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import collect_checked
from irspark.formatting import DisplayTable, format_with_interval
from irspark.results.base import BaseResult
from irspark.results.manifest import CLASSIFICATION_RESULT, ClassificationManifest

_VALUE_FIELDS = dict.fromkeys(["value", "low", "high"], pa.float64())
_METRIC_FIELDS = dict.fromkeys(["measure", "class", "average"], pa.string()) | _VALUE_FIELDS
CLASS_SUMMARY_SCHEMA = pa.schema(_METRIC_FIELDS)
CLASS_SLICES_SCHEMA = pa.schema(dict.fromkeys(["by", "slice"], pa.string()) | _METRIC_FIELDS)
CURVE_POINTS_SCHEMA = pa.schema(
    dict.fromkeys(["threshold", "tp", "fp", "fn", "precision", "recall", "f1", "fpr"], pa.float64())
)

_COUNT_MEASURES = ("tp", "fp", "fn", "tn", "support")
_RATIO_MEASURES = ("precision", "recall", "f1")
_OVERALL_MEASURES = ("accuracy", "kappa", "mcc", "AP", "ROC_AUC")
_MAX_DISPLAYED_CLASSES = 12  # With more classes, the confusion matrix is not displayed.

MetricRow = Mapping[str, Any]


@dataclass(frozen=True, repr=False, eq=False)
class Classification(BaseResult):
    """The metrics and the confusion matrix of a classifier."""

    description: ClassVar[str] = CLASSIFICATION_RESULT

    manifest: ClassificationManifest

    @property
    def classes(self) -> list[str]:
        return self.manifest["classes"]

    @property
    def _positive_class(self) -> str | None:
        return self.manifest["positive"]

    @property
    def confusion_matrix(self) -> DataFrame | None:
        """One row per observed `label` and `predicted`, with total weight `count`, and `rows`."""
        self.validate_readable()
        return self.frames.get("confusion_matrix")

    def __getitem__(self, key: str | tuple[str, str]) -> float | None:
        """Return `result[class or average, measure]` or `result[measure]`.

        `result[measure]` is the value for the positive class, or the macro average if there is no
        positive class, or the overall value for a measure such as accuracy.
        """
        requested_group, measure = key if isinstance(key, tuple) else (None, key)
        if requested_group is None:
            groups = [self._positive_class or "macro", None]
        else:
            groups = [str(requested_group)]
        measure_rows = [row for row in self.rows if row["measure"].lower() == measure.lower()]
        for group in groups:
            for row in measure_rows:
                if (row["class"] or row["average"]) == group:
                    value: float | None = row["value"]
                    return value
        raise KeyError(f"{key!r}: this result has no such metric. `rows` lists its metrics.")

    def build_count_matrix(self, classes: Sequence[str]) -> list[list[float]]:
        """Return the confusion matrix restricted to `classes`, with one row per true label."""
        matrix = self.confusion_matrix
        if matrix is None:
            return []
        selected = matrix.where(F.col("label").isin(*classes) & F.col("predicted").isin(*classes))
        counts = {(row.label, row.predicted): row["count"] for row in collect_checked(selected)}
        return [
            [_round_count(counts.get((label, predicted), 0.0)) for predicted in classes]
            for label in classes
        ]

    def build_display_tables(self) -> list[DisplayTable]:
        classes = self.classes
        matrix = self.build_count_matrix(classes) if len(classes) <= _MAX_DISPLAYED_CLASSES else []
        matrix_rows = [[label, *counts] for label, counts in zip(classes, matrix, strict=False)]
        tables = [
            DisplayTable(["label \\ predicted", *classes], matrix_rows),
            *self.build_metric_tables().values(),
        ]
        return [table for table in tables if table.rows]

    def build_metric_tables(self) -> dict[str, DisplayTable]:
        """Return the non-empty display tables of the summary and the slices, by title."""
        rows = self.rows
        overall_rows = [row for row in rows if row["measure"] in _OVERALL_MEASURES]
        average_rows = [row for row in rows if row["average"]]
        class_rows = [
            row for row in rows if not row["average"] and row["measure"] not in _OVERALL_MEASURES
        ]
        ratio_rows = [row for row in class_rows if row["measure"] in _RATIO_MEASURES]
        count_rows = [row for row in class_rows if row["measure"] not in _RATIO_MEASURES]
        slice_rows = list(filter(self._is_primary_metric, self.list_table_rows("slices")))
        tables = {
            "Classes": _pivot_measures(ratio_rows, "class"),
            "Counts": _pivot_measures(count_rows, "class"),
            "Averages": _pivot_measures(average_rows, "average"),
            "Overall": _pivot_measures(overall_rows),
            "Slices": _pivot_measures(slice_rows, "by", "slice"),
        }
        return {title: table for title, table in tables.items() if table.rows}

    def _is_primary_metric(self, row: MetricRow) -> bool:
        """Return whether the metric in `row` is one of those displayed for each slice."""
        if row["measure"] in ("accuracy", "AP", "ROC_AUC"):
            return True
        if row["measure"] not in (*_RATIO_MEASURES, "support"):
            return False
        positive_class = self._positive_class
        primary_group = (None, "macro") if positive_class is None else (positive_class, None)
        return (row["class"], row["average"]) == primary_group


def _pivot_measures(rows: Sequence[MetricRow], *key_columns: str) -> DisplayTable:
    """Return a table with one row per value of `key_columns` and one column per measure."""
    cells_by_key: dict[tuple[str, ...], dict[str, Any]] = defaultdict(dict)
    for row in rows:
        measure = row["measure"]
        value = _round_count(row["value"]) if measure in _COUNT_MEASURES else row["value"]
        key = tuple(row[column] for column in key_columns)
        cells_by_key[key][measure] = format_with_interval(value, row["low"], row["high"])
    measures = list(dict.fromkeys(row["measure"] for row in rows))
    table_rows = [[*key, *map(cells.get, measures)] for key, cells in cells_by_key.items()]
    return DisplayTable([*key_columns, *measures], table_rows)


def _round_count(count: float) -> float:
    """Return the weighted `count` as an int, unless it is fractional and less than 1000."""
    return round(count) if count.is_integer() or count >= 1000 else count
