"""The content of a classifier's report, whose size is bounded for any number of classes."""

from collections.abc import Iterator, Mapping
from typing import Any

from irspark.formatting import DisplayTable
from irspark.report import charts
from irspark.report.charts import Chart
from irspark.results.classification import Classification

MAX_CLASSES = 30
MAX_TABLE_ROWS = 100


class ClassificationPage:
    """The values that templates/classification.html renders."""

    def __init__(self, result: Classification) -> None:
        self.result = result
        self.positive_class = result.manifest["positive"]
        self.values = {
            (row["measure"], row["class"], row["average"]): row["value"] for row in result.rows
        }
        self.support = {name: self.values["support", name, None] for name in result.classes}
        largest = sorted(self.support, key=self.support.__getitem__, reverse=True)[:MAX_CLASSES]
        self.displayed_classes = [name for name in result.classes if name in largest]

    def select_headline_rows(self) -> list[Mapping[str, Any]]:
        """Return precision, recall and AP for the positive class, or else their macro averages."""
        key = (None, "macro") if self.positive_class is None else (self.positive_class, None)
        rows = [row for row in self.result.rows if (row["class"], row["average"]) == key]
        return [row for row in rows if row["measure"] in ("precision", "recall", "AP")]

    def build_confusion_matrix(self) -> list[tuple[str, list[tuple[float, float]]]]:
        """Return each true class with its cells: a count and its fraction of the support."""
        count_matrix = self.result.build_count_matrix(self.displayed_classes)
        return [
            (name, [(count, min(count / (self.support[name] or 1), 1)) for count in counts])
            for name, counts in zip(self.displayed_classes, count_matrix, strict=False)
        ]

    def plot_curves(self) -> list[Chart]:
        """Return the precision-recall and ROC charts, if the result has curve points."""
        if "curve_points" not in self.result.tables:
            return []
        points = self.result.tables["curve_points"].to_pylist()
        metrics = {
            measure: value
            for (measure, class_name, _), value in self.values.items()
            if class_name == self.positive_class
        }
        operating_point = None
        if "recall" in metrics:
            operating_point = metrics | {"fpr": 1 - metrics["specificity"]}
        precision_recall_svg = charts.plot_threshold_precision_recall(points, operating_point)
        return [
            Chart("Precision and recall", precision_recall_svg),
            Chart("ROC", charts.plot_roc(points, operating_point)),
        ]

    def build_tables(self) -> Iterator[tuple[str, DisplayTable, int]]:
        """Yield each metric table's title, its first MAX_TABLE_ROWS rows, and the count omitted."""
        for title, table in self.result.build_metric_tables().items():
            rows = table.rows[:MAX_TABLE_ROWS]
            yield title, DisplayTable(table.headers, rows), len(table.rows) - len(rows)
