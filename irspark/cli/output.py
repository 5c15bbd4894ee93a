"""Printing rows to standard output, and warnings to standard error."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from irspark.cli import terminal
from irspark.formatting import DisplayTable, format_json
from irspark.spreadsheet import format_csv_header, format_csv_row

log = logging.getLogger("irspark")


def print_rows(
    rows: Sequence[Mapping[str, Any]], output_format: str | None, table: DisplayTable | None = None
) -> None:
    """Print `rows` as JSON or CSV. Any other format prints `table`, by default of those rows."""
    if output_format == "json":
        print(format_json(rows))
    elif output_format != "csv":
        terminal.print_tables([table or DisplayTable.from_records(rows)], output_format)
    elif rows:
        print(format_csv_header(list(rows[0])))
        for row in rows:
            print(format_csv_row(row))


def warn_no_effect(flag: str, reason: str) -> None:
    """Warn of a flag that could change no number. One that could raises InputError instead."""
    log.warning("%s has no effect: %s.", flag, reason)
