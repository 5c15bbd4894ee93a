"""Charts of each run's scores over time, with its failed, undecided and accepted dates marked."""

from collections import defaultdict
from datetime import date
from itertools import pairwise

from irspark.nightly.loader import OpenedResult
from irspark.nightly.status import CheckStatus
from irspark.nightly.store.repository import PASSING_STATUSES, Commit
from irspark.report import charts
from irspark.report.charts import Chart, TrendSeries
from irspark.report.html.retrieval import RetrievalPage

MAX_DATES = 400


def plot_trends(opened: OpenedResult, page: RetrievalPage) -> list[Chart]:
    """Return the trend charts, or an empty list if `opened` has fewer than two dates."""
    commits = opened.commits[-MAX_DATES:]
    if len(commits) < 2:
        return []
    values: dict[tuple[str, str, str], dict[date, float]] = defaultdict(dict)
    status_dates: dict[str, dict[str, list[date]]] = defaultdict(
        lambda: {"failed": [], "undecided": [], "accepted": []}
    )
    for commit in commits:
        evaluation_date = date.fromisoformat(commit.date)
        markers = _get_run_markers(opened, commit)
        for row in commit.rows:
            values[row["measure"], row["average"], row["run"]][evaluation_date] = row["value"]
        for run, marker in markers.items():
            status_dates[run][marker].append(evaluation_date)
        if commit.accepted:
            for run in markers or commit.runs:
                status_dates[run]["accepted"].append(evaluation_date)
    qrels_change_dates = [
        date.fromisoformat(current.date)
        for previous, current in pairwise(commits)
        if previous.qrels_fingerprint != current.qrels_fingerprint
    ]

    measures = page.charted_measures[:2] if page.weight_column else page.charted_measures
    averages = ["macro", "weighted"] if page.weight_column else ["macro"]
    checks = page.gate_record["checks"] if page.gate_record else []
    micro_measures = {check["measure"] for check in checks if check.get("average") == "micro"}
    trend_charts = []
    for measure in measures:
        for average in [*averages, "micro"] if measure in micro_measures else averages:
            title = measure if average == "macro" else f"{measure}, {average}"
            series = [
                TrendSeries(values[measure, average, run], status_dates[run]) for run in page.runs
            ]
            trend_charts.append(Chart(title, charts.plot_trend(series, qrels_change_dates)))
    return trend_charts


def _get_run_markers(opened: OpenedResult, commit: Commit) -> dict[str, str]:
    """Return "failed" or "undecided" for each run of `commit` that did not pass.

    If the checks are unavailable, every run has the marker of the commit's verdict.
    """
    if commit.verdict in PASSING_STATUSES:
        return {}
    manifest = None
    if opened.store and len(commit.runs) > 1:
        manifest = opened.store.read_manifest(commit.attempt)
    statuses = dict.fromkeys(commit.runs, commit.verdict)
    if manifest:  # The checks are sorted worst first, so each run's worst status is set last.
        statuses = {check["run"]: check["status"] for check in manifest["night"]["checks"][::-1]}
    return {
        run: "undecided" if status == CheckStatus.UNDECIDED else "failed"
        for run, status in statuses.items()
        if status not in PASSING_STATUSES
    }
