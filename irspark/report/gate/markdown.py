"""A gate result as Markdown, for a chat message or a CI summary."""

from irspark.formatting import format_cell
from irspark.nightly.status import CheckStatus
from irspark.report.gate.text import (
    MAX_LINES,
    build_check_table,
    describe_omitted_checks,
    format_verdict,
    get_severity,
    list_notes,
)
from irspark.results.manifest import Row

_ICONS = {
    "good": "\N{WHITE HEAVY CHECK MARK}",
    "warn": "\N{WARNING SIGN}",
    "undecided": "\N{WHITE QUESTION MARK ORNAMENT}",
    "bad": "\N{CROSS MARK}",
}


def render_markdown(gate_result: Row) -> str:
    """Return the verdict, its cause, the checks whose status is not "pass", and the notes."""
    icon = _ICONS[get_severity(gate_result)]
    verdict = _escape_markdown(format_verdict(gate_result).strip())
    paragraphs = [f"{icon} **{gate_result['date']}: {verdict}**"]
    if gate_result.get("cause"):
        paragraphs.append(_escape_markdown(" ".join(gate_result["cause"])))

    checks = gate_result.get("checks", [])
    listed_checks = [check for check in checks if check["status"] != CheckStatus.PASS]
    if listed_checks:
        paragraphs.append(build_check_table(listed_checks).render("markdown"))
        if omission_message := describe_omitted_checks(listed_checks):
            paragraphs.append(omission_message)
    if checks:
        paragraphs.append(f"{len(checks) - len(listed_checks):,} of {len(checks):,} checks passed.")

    notes = [*list_notes(gate_result), *gate_result.get("notices", [])]
    # The prefix keeps user-provided text from starting a line, where it could be block syntax.
    paragraphs += [f"Note: {_escape_markdown(note)}" for note in notes[:MAX_LINES]]
    return "\n\n".join(paragraphs)


def _escape_markdown(text: str) -> str:
    return format_cell(text, "markdown")
