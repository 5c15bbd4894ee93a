"""A gate result in the Prometheus text format, for a dashboard."""

from collections.abc import Sequence
from datetime import datetime, timezone

from irspark.nightly.status import CheckStatus
from irspark.nightly.store.repository import PASSING_STATUSES
from irspark.report.gate.text import get_baseline_role, list_pass_bases
from irspark.results.manifest import Row

_CHECK_LABELS = ("run", "check", "measure", "average", "by", "slice", "baseline", "limit")
_CHANGE_DESCRIPTIONS = {
    "change": "The change from the baseline.",
    "range_low": "The lower bound of the true change, on indirect evidence.",
    "range_high": "The upper bound of the true change, on indirect evidence.",
}


def render_prometheus(gate_result: Row, summary_rows: Sequence[Row]) -> str:
    """Return gauges for the verdict, for each check and for each of `summary_rows`.

    The date is a gauge value and not a label, so that each time series continues across dates.
    """
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()

    def create_gauge(name: str, description: str, *label_names: str) -> Gauge:
        return Gauge(f"irspark_{name}", description, label_names, registry=registry)

    gate_passed = create_gauge("gate_passed", "1 if the night passed or was accepted.")
    gate_passed.set(gate_result["passed"])
    gate_verdict = create_gauge("gate_verdict", "1 for the night's verdict.", "verdict")
    gate_verdict.labels(gate_result["verdict"]).set(1)
    gate_basis = create_gauge("gate_basis", "1 if the night's pass rests on these labels.", "basis")
    pass_bases = list_pass_bases(gate_result["verdict"], gate_result.get("basis"))
    for basis in ("audit", "model"):
        gate_basis.labels(basis).set(basis in pass_bases)
    midnight = datetime.fromisoformat(gate_result["date"]).replace(tzinfo=timezone.utc)
    create_gauge("night_timestamp_seconds", "The night's date.").set(midnight.timestamp())

    measure_value = create_gauge("measure", "A run's score.", "run", "measure", "average")
    for row in summary_rows:
        measure_value.labels(row["run"], row["measure"], row["average"]).set(row["value"])

    check_passed = create_gauge(
        "check_passed", "0 if the check failed or could not decide.", *_CHECK_LABELS
    )
    check_undecided = create_gauge(
        "check_undecided", "1 if the check could not decide.", *_CHECK_LABELS
    )
    change_gauges = {
        key: create_gauge(f"check_{key}", description, *_CHECK_LABELS)
        for key, description in _CHANGE_DESCRIPTIONS.items()
    }
    # Checks are sorted worst first. Of two with equal labels, the worse must be set last.
    for check in reversed(gate_result.get("checks", [])):
        labels = check | {"baseline": get_baseline_role(check, gate_result["baselines"])}
        label_values = ["" if labels[name] is None else labels[name] for name in _CHECK_LABELS]
        check_passed.labels(*label_values).set(check["status"] in PASSING_STATUSES)
        check_undecided.labels(*label_values).set(check["status"] == CheckStatus.UNDECIDED)
        for key, gauge in change_gauges.items():
            if check[key] is not None:
                gauge.labels(*label_values).set(check[key])
    return generate_latest(registry).decode()
