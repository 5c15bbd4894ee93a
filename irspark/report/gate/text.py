"""The sentences and the table of checks that the gate's output formats share."""

from collections.abc import Sequence

from irspark.formatting import SEVERITIES, DisplayTable
from irspark.nightly.annotation_queue import describe_next_step
from irspark.nightly.baselines.comparison import describe_baseline
from irspark.nightly.status import CheckStatus
from irspark.nightly.store.repository import PASSING_STATUSES
from irspark.results.gate_records import BaselineRecord, CheckRecord
from irspark.results.manifest import Row

MAX_LINES = 40
_BASIS_DESCRIPTIONS = {"audit": "an audit", "model": "a model's labels"}


def list_pass_bases(verdict: str, basis: str | None) -> list[str]:
    """Return those of "audit" and "model" that `basis` names, if `verdict` is a passing one."""
    return basis.split(" and ") if basis and verdict in PASSING_STATUSES else []


def describe_pass_basis(verdict: str, basis: str | None) -> str | None:
    """Return a phrase such as "on an audit", or None unless a pass rests on such labels."""
    descriptions = [_BASIS_DESCRIPTIONS[name] for name in list_pass_bases(verdict, basis)]
    return f"on {' and '.join(descriptions)}" if descriptions else None


def format_verdict(gate_result: Row) -> str:
    """Return the verdict, followed by any basis of its pass, and any acceptance and reason."""
    verdict: str = gate_result["verdict"]
    if basis_phrase := describe_pass_basis(verdict, gate_result.get("basis")):
        verdict += f" ({basis_phrase})"
    if not gate_result.get("accepted"):
        return verdict
    reason = gate_result.get("reason")
    return f"{verdict} (accepted): {reason}" if reason else f"{verdict} (accepted)"


def get_severity(gate_result: Row) -> str:
    """Return "good", "warn", "undecided" or "bad", which selects the verdict's colour or icon."""
    if gate_result.get("accepted"):
        return "good"
    return SEVERITIES[gate_result["verdict"]]


def build_check_table(checks: Sequence[CheckRecord]) -> DisplayTable:
    """Return a table of the first `MAX_LINES` of `checks`, which are sorted worst first."""
    columns = ["status", "run", "check", "measure", "slice", "detail"]
    rows = [
        [
            check["status"],
            check["run"],
            check["check"],
            _format_measure(check),
            check["slice"],
            check["detail"],
        ]
        for check in checks[:MAX_LINES]
    ]
    return DisplayTable(columns, rows)


def describe_omitted_checks(checks: Sequence[CheckRecord]) -> str | None:
    """Return a sentence that counts the checks that `build_check_table` omits, if there are any."""
    omitted_count = len(checks) - MAX_LINES
    if omitted_count <= 0:
        return None
    return (
        f"... and {omitted_count:,} more checks, none with a worse status. "
        "irspark gate --format json lists them all."
    )


def list_notes(gate_result: Row) -> list[str]:
    """Return sentences on the baselines, the history, the audit estimates and the next step."""
    descriptions = map(describe_baseline, gate_result.get("baselines", []))
    notes = [description for description in descriptions if description]
    notes += gate_result.get("notes", [])
    for estimate in gate_result.get("estimates", []):
        if estimate["value"] is not None:
            notes.append(_describe_estimate(estimate))
    if any(check["status"] == CheckStatus.UNDECIDED for check in gate_result.get("checks", [])):
        notes.append(describe_next_step(gate_result["pairs_to_judge"], gate_result["to_judge"]))
    return notes


def get_baseline_role(check: CheckRecord, baselines: Sequence[BaselineRecord]) -> str:
    """Return the role of the check's baseline, such as "anchor", or "" if it has no baseline.

    Unlike the baseline's label, the role has no date, so it is the same from day to day.
    """
    roles = (baseline["role"] for baseline in baselines if baseline["label"] == check["baseline"])
    return next(roles, "")


def _format_measure(check: CheckRecord) -> str | None:
    """Return the check's measure, with its average if that is weighted or micro."""
    average = check.get("average")
    return (
        f"{check['measure']}, {average}" if average in ("weighted", "micro") else check["measure"]
    )


def _describe_estimate(estimate: Row) -> str:
    return (
        f"{estimate['run']}: {estimate['measure']} is estimated at {estimate['value']:.4f} "
        f"[{estimate['low']:.4f}, {estimate['high']:.4f}], "
        f"from {estimate['queries']:,} audited queries."
    )
