"""The precision-recall plot, and the Matplotlib style that all charts share."""

import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.paths import Location
from irspark.results.output_target import SingleFile
from irspark.storage import locate_local_path
from irspark.threshold_selection.points import PlotPoint

# The Okabe-Ito palette, whose colours remain distinguishable with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "irspark",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "xtick.color": "#4a5560",
    "ytick.color": "#4a5560",
    "axes.labelcolor": "#4a5560",
}
apply_chart_style = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]

# The signature in a file's metadata identifies an earlier plot, which may be overwritten.
_SIGNATURE = "irspark precision-recall plot"
_SIGNATURE_KEY_BY_FORMAT = {"png": "Software", "svg": "Creator", "pdf": "Creator"}

Curves = Mapping[str, Sequence[PlotPoint]]  # by run
BestRows = Sequence[Mapping[str, Any]]  # as in `Tradeoff.best`


class PlotFile(SingleFile):
    """The output file of a plot. The constructor raises InputError if `location` is unsuitable."""

    def __init__(self, engine: Engine, location: Location, inputs: Iterable[Any] = ()) -> None:
        self.image_format = Path(location).suffix.lower().removeprefix(".")
        if self.image_format not in _SIGNATURE_KEY_BY_FORMAT or not Path(location).parent.is_dir():
            raise InputError(
                ErrorCode.INVALID_PATH,
                "{path}: a plot must be a .png, .svg or .pdf file in an existing local directory.",
                path=str(location),
            )
        storage, path = locate_local_path(engine, location)
        super().__init__(storage, path, location, "plot", b".*" + _SIGNATURE.encode(), inputs)

    def draw_curves(self, curves: Curves, best_points: BestRows, by_rank: bool) -> None:
        """Write the plot. `best_points` has one point per run, in the order of `curves`."""
        self.write(_render_curves(self.image_format, curves, best_points, by_rank))


@apply_chart_style
def _render_curves(
    image_format: str, curves: Curves, best_points: BestRows, by_rank: bool
) -> bytes:
    figure = Figure((10, 4.2), layout="constrained")
    curve_axes, threshold_axes = figure.subplots(1, 2)
    handles = []
    for points, best_point, colour in zip(curves.values(), best_points, cycle(COLOURS)):
        series = {name: [getattr(point, name) for point in points] for name in PlotPoint._fields}
        handles += curve_axes.plot(series["recall"], series["precision"], color=colour)
        for ratio, line_style in (("precision", "--"), ("recall", ":"), ("f1", "-")):
            threshold_axes.plot(series["threshold"], series[ratio], line_style, color=colour)
        if best_point["threshold"] is not None:
            curve_axes.plot(best_point["recall"], best_point["precision"], "o", color=colour)
            threshold_axes.axvline(best_point["threshold"], color=colour, linewidth=0.8)
    curve_axes.set(
        xlabel="recall",
        ylabel="precision",
        xlim=(0, 1.02),
        ylim=(0, 1.02),
        title="The dot is the best point",
    )
    # Matplotlib hides a legend label that starts with an underscore, so a space is prepended.
    curve_axes.legend(handles, [f" {run_name}" for run_name in curves], frameon=False)
    threshold_axes.set(
        xlabel="rank cutoff" if by_rank else "threshold",
        ylim=(0, 1.02),
        title="F1 (solid), precision (dashed), recall (dotted)",
    )
    buffer = io.BytesIO()
    metadata = {_SIGNATURE_KEY_BY_FORMAT[image_format]: _SIGNATURE}
    figure.savefig(buffer, format=image_format, dpi=150, metadata=metadata)
    return buffer.getvalue()
