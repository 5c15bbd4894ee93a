"""The result of `thresholds`."""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import collect_checked
from irspark.engine import resolve_engine
from irspark.formatting import Displayable, DisplayTable, format_with_interval
from irspark.paths import Location
from irspark.threshold_selection.points import CurvePoint, PlotPoint

RATIOS = ("precision", "recall", "f1")
METRICS = ("tp", "fp", "fn", *RATIOS)
_PLOT_GRID_SIZE = 300


def build_best_row(run_name: str, point: CurvePoint | None) -> dict[str, Any]:
    """Return the row of `Tradeoff.best` for `point`, which is None if no threshold qualifies."""
    row: dict[str, Any] = {"run": run_name}
    for name in ("threshold", *METRICS):
        row[name] = getattr(point, name) if point else None
    limits = point.limits if point else {}
    for ratio in RATIOS:
        row[f"{ratio}_low"], row[f"{ratio}_high"] = limits.get(ratio, (None, None))
    return row


@dataclass(frozen=True, repr=False)
class Tradeoff(Displayable):
    """The precision-recall curve of each run, and its best point."""

    curve: DataFrame  # run, threshold, tp, fp, fn, precision, recall, f1
    # One row per run, with the columns of `curve` and each ratio's `_low` and `_high` limits. The
    # values are None if no threshold satisfies the constraints.
    best: list[dict[str, Any]]
    notices: list[str]
    by_rank: bool = False

    def build_display_table(self) -> DisplayTable:
        rows = [
            [
                point["run"],
                # A rounded threshold would select other documents, so it is printed in full.
                "none" if point["threshold"] is None else repr(point["threshold"]),
                *(
                    format_with_interval(
                        point[metric], point.get(f"{metric}_low"), point.get(f"{metric}_high")
                    )
                    for metric in METRICS
                ),
            ]
            for point in self.best
        ]
        return DisplayTable(["run", "threshold", *METRICS], rows)

    def collect_plot_points(self) -> dict[str, list[PlotPoint]]:
        """Return each run's curve, downsampled to the resolution of a plot."""
        grid_cell = [
            F.floor(F.col(ratio) * _PLOT_GRID_SIZE).alias(f"{ratio}_cell")
            for ratio in ("precision", "recall")
        ]
        # The last point in each cell of a fine grid gives the same image as the full curve.
        retrieved = (F.col("tp") + F.col("fp")).alias("retrieved")
        last_point = F.max(F.struct(retrieved, *PlotPoint._fields)).alias("point")
        rows = collect_checked(self.curve.groupBy("run", *grid_cell).agg(last_point))
        points: dict[str, list[PlotPoint]] = {point["run"]: [] for point in self.best}
        for row in sorted(rows, key=lambda row: row.point.retrieved):
            points[row.run].append(PlotPoint(*row.point[1:]))
        return points

    def plot(self, path: Location) -> None:
        """Draw the curves as PNG, SVG or PDF, according to the extension of `path`."""
        from irspark.threshold_selection.plot import PlotFile

        plot_file = PlotFile(resolve_engine(self.curve), path)
        plot_file.draw_curves(self.collect_plot_points(), self.best, self.by_rank)

    def build_display_tables(self) -> list[DisplayTable]:
        return [self.build_display_table()]

    def list_display_notes(self) -> list[str]:
        return list(self.notices)
