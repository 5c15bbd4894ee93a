"""Printing a gate result in the requested output format."""

from collections.abc import Sequence

from irspark.api import log_warnings
from irspark.cli import terminal
from irspark.formatting import escape_control_characters, format_json
from irspark.report.gate.junit import render_junit
from irspark.report.gate.markdown import render_markdown
from irspark.report.gate.prometheus import render_prometheus
from irspark.report.gate.text import (
    build_check_table,
    describe_omitted_checks,
    format_verdict,
    get_severity,
    list_notes,
)
from irspark.results.gate_records import CheckRecord
from irspark.results.manifest import Row


def print_verdict(
    gate_result: Row, output_format: str | None, summary_rows: Sequence[Row] = ()
) -> None:
    """Print `gate_result`, as `describe_gate_result` returns it, in `output_format`.

    For a date with no result, `gate_result` has only `date`, `verdict` and a false `passed`.
    Only the Prometheus format uses `summary_rows`.
    """
    if output_format == "json":
        print(format_json(gate_result))
    elif output_format == "markdown":
        print(render_markdown(gate_result))
    elif output_format == "junit":
        print(render_junit(gate_result))
    elif output_format == "prometheus":
        print(render_prometheus(gate_result, summary_rows), end="")
    else:
        _print_text(gate_result)


def print_checks(checks: Sequence[CheckRecord]) -> None:
    """Print a table of `checks`, and the number of checks that exceed its row limit."""
    terminal.print_tables([build_check_table(checks)] if checks else [])
    if omission_message := describe_omitted_checks(checks):
        print(omission_message)


def _print_text(gate_result: Row) -> None:
    terminal.print_status(
        f"{gate_result['date']}: {format_verdict(gate_result)}", get_severity(gate_result)
    )
    for sentence in gate_result.get("cause", []):
        print(escape_control_characters(sentence))
    print_checks(gate_result.get("checks", []))
    for note in list_notes(gate_result):
        print(escape_control_characters(note))
    log_warnings(gate_result.get("notices", []))
