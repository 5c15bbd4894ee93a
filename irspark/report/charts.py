"""The report's SVG charts. They contain no user-supplied text, because their legends are HTML."""

import io
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import HOURLY, AutoDateLocator, DateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from irspark.threshold_selection.plot import COLOURS, apply_chart_style

_REFERENCE_LINE_COLOUR = "#7b8794"
_MARKER_STYLES: dict[str, dict[str, Any]] = {
    "failed": {"marker": "x", "color": "#b3261e", "ms": 6},
    "undecided": {"marker": "D", "color": "#6b3fa0", "ms": 6, "fillstyle": "none"},
    "accepted": {"marker": "o", "color": "#17693a", "ms": 11, "fillstyle": "none"},
}

ThresholdPoint = Mapping[str, float]  # a classifier's metrics at one threshold


class Chart(NamedTuple):
    title: str
    svg: Markup


class CutoffPoint(NamedTuple):
    """A run's micro-averaged precision and recall at one rank cutoff."""

    rank: int
    precision: float
    recall: float


class TrendSeries(NamedTuple):
    """One run's values over time."""

    values: Mapping[date, float]
    dates_by_status: Mapping[str, Sequence[date]]  # The keys are those of _MARKER_STYLES.


@apply_chart_style
def plot_precision_recall(curves: Sequence[Sequence[CutoffPoint]]) -> Markup:
    """Plot precision against recall, with one of `curves` for each run."""
    axes = _create_axes("recall", "precision")
    for points, colour in zip(curves, COLOURS, strict=False):
        recalls = [point.recall for point in points]
        precisions = [point.precision for point in points]
        axes.plot(recalls, precisions, "o-", ms=3, color=colour)
    if len(curves) == 1:  # The labels of several curves would overlap.
        for point in curves[0]:
            axes.annotate(
                str(point.rank),
                xy=(point.recall, point.precision),
                xytext=(4, 4),
                textcoords="offset points",
                size=8,
                color="#4a5560",
            )
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.margins(0.1)
    return _render_svg(axes)


@apply_chart_style
def plot_by_cutoff(curves: Sequence[Sequence[CutoffPoint]]) -> Markup:
    """Plot precision and recall against the rank cutoff, with one of `curves` for each run."""
    axes = _create_axes("rank cutoff", "precision (solid), recall (dashed)")
    for points, colour in zip(curves, COLOURS, strict=False):
        ranks = [point.rank for point in points]
        precisions = [point.precision for point in points]
        recalls = [point.recall for point in points]
        axes.plot(ranks, precisions, "-", color=colour, marker="o", ms=2)
        axes.plot(ranks, recalls, "--", color=colour, marker="o", ms=2)
    max_rank = max(points[-1].rank for points in curves)
    inner_ticks = {
        point.rank for points in curves for point in points[:-1] if point.rank < max_rank / 1.6
    }
    ticks = [*sorted(inner_ticks), max_rank]
    axes.set(xscale="log", ylim=(0, 1.02))
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    return _render_svg(axes)


@apply_chart_style
def plot_threshold_precision_recall(
    points: Sequence[ThresholdPoint], operating_point: ThresholdPoint | None
) -> Markup:
    """Plot a classifier's precision against its recall, and mark `operating_point`."""
    axes = _create_axes("recall", "precision")
    axes.axhline(points[-1]["precision"], color=_REFERENCE_LINE_COLOUR, linestyle=":")
    start = {"recall": 0, "precision": points[0]["precision"]}
    return _plot_threshold_curve(
        axes, [start, *points], operating_point, x="recall", y="precision", draw_style="steps-pre"
    )


@apply_chart_style
def plot_roc(points: Sequence[ThresholdPoint], operating_point: ThresholdPoint | None) -> Markup:
    """Plot a classifier's ROC curve, and mark `operating_point`."""
    axes = _create_axes("false positive rate", "recall")
    axes.plot([0, 1], [0, 1], color=_REFERENCE_LINE_COLOUR, linestyle=":")
    start = {"fpr": 0, "recall": 0}
    return _plot_threshold_curve(
        axes, [start, *points], operating_point, x="fpr", y="recall", draw_style="default"
    )


@apply_chart_style
def plot_distribution(edges: Sequence[float], fractions: Sequence[Sequence[float]]) -> Markup:
    """Plot a histogram. `fractions` has, for each run, the fraction of queries in each bin."""
    axes = _create_axes("", "fraction of queries")
    bar_width = (edges[1] - edges[0]) * 0.9 / len(fractions)
    for run_index, (heights, colour) in enumerate(zip(fractions, COLOURS, strict=False)):
        positions = [edge + run_index * bar_width for edge in edges[:-1]]
        axes.bar(positions, heights, bar_width, align="edge", color=colour)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(False, axis="x")
    return _render_svg(axes)


@apply_chart_style
def plot_trend(series: Sequence[TrendSeries], qrels_change_dates: Sequence[date]) -> Markup:
    """Plot one of `series` for each run, with a dotted line at each of `qrels_change_dates`."""
    axes = _create_axes("", "", height=1.9)
    for day in qrels_change_dates:
        axes.axvline(
            _convert_dates(day), color=_REFERENCE_LINE_COLOUR, linestyle=":", linewidth=1.2
        )
    for run_index, (run_series, colour) in enumerate(zip(series, COLOURS, strict=False)):
        values = run_series.values
        marker = "o" if len(values) < 60 else ""
        axes.plot(
            _convert_dates(list(values)), list(values.values()), color=colour, marker=marker, ms=2.5
        )
        for status, style in _MARKER_STYLES.items():
            if days := [day for day in run_series.dates_by_status[status] if day in values]:
                heights = [values[day] for day in days]
                element_id = f"{status}-{run_index}"
                axes.plot(_convert_dates(days), heights, ls="", mew=1.8, gid=element_id, **style)
    locator = AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
    locator.intervald[HOURLY] = [24]  # There is one point per day.
    formatter = DateFormatter("%-d %b")  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    return _render_svg(axes)


def _plot_threshold_curve(
    axes: Axes,
    points: Sequence[ThresholdPoint],
    operating_point: ThresholdPoint | None,
    x: str,
    y: str,
    draw_style: str,
) -> Markup:
    """Plot the metric named `y` against the metric named `x`."""
    x_values = [point[x] for point in points]
    y_values = [point[y] for point in points]
    axes.plot(x_values, y_values, color=COLOURS[0], drawstyle=draw_style)
    if operating_point:
        axes.plot(operating_point[x], operating_point[y], "o", color=COLOURS[1])
    axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.02))
    return _render_svg(axes)


def _convert_dates(dates: date | Sequence[date]) -> Any:
    """Return `dates` as Matplotlib day numbers. `matplotlib.dates` has no type annotations."""
    return date2num(dates)  # type: ignore[no-untyped-call]


def _create_axes(x_label: str, y_label: str, height: float = 2.8) -> Axes:
    # The margins are fixed, because automatic layout would draw every chart twice.
    axes = Figure((4.4, height)).add_axes((0.14, 0.16, 0.82, 0.8))
    axes.set(xlabel=x_label, ylabel=y_label)
    return axes


def _render_svg(axes: Axes) -> Markup:
    """Return the figure of `axes` as an inline <svg> element, without the XML prolog."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    buffer = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", metadata=metadata, transparent=True)
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])
