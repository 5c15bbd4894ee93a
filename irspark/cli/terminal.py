"""Terminal output: coloured and fitted to the width with Rich on a TTY, and otherwise plain."""

import re
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING

from irspark.formatting import (
    SEVERITIES,
    AnnotatedValue,
    DisplayTable,
    escape_control_characters,
    format_cell,
)

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_COLOURS = {"good": "green", "warn": "yellow", "undecided": "magenta", "bad": "red"}
_RUN_COLOURS = ("cyan", "magenta", "blue", "bright_cyan", "bright_magenta", "bright_blue")
_WRAP_WIDTH = 32  # A wider column may wrap, down to this width.
_PADDING = 2
_MAX_KEY_WIDTH_FRACTION = 0.6  # The fraction of the console's width that key columns may occupy.
_index_by_run: dict[str, int] = {}  # The runs displayed so far, so that each keeps its colour.


def get_console(stream: IO[str]) -> "Console | None":
    if not (stream.isatty() and find_spec("rich")):
        return None
    from rich.console import Console

    return Console(file=stream, highlight=False, markup=False, emoji=False)


def print_status(text: str, severity: str) -> None:
    if console := get_console(sys.stdout):
        console.print(
            escape_control_characters(text), style=f"bold {_COLOURS[severity]}", soft_wrap=True
        )
    else:
        print(escape_control_characters(text))


def print_tables(tables: Sequence[DisplayTable], style: str | None = None) -> None:
    console = get_console(sys.stdout) if style in (None, "table") else None
    for table_index, display_table in enumerate(tables):
        print(end="\n" if table_index else "")
        if console and display_table.rows:
            _draw_table(console, display_table)
        else:
            print(display_table.render(style or "table"))


def _draw_table(console: "Console", display_table: DisplayTable) -> None:
    from rich import box
    from rich.table import Table

    headers = [_style_header(header, display_table.run_names) for header in display_table.headers]
    rows = [list(map(_style_cell, display_table.headers, row)) for row in display_table.rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(headers, *rows, strict=True)]
    alignments = display_table.alignments
    column_groups = _group_columns(widths, _count_key_columns(display_table), console.width)
    for group_index, column_indices in enumerate(column_groups):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column_index in column_indices:
            table.add_column(
                headers[column_index],
                justify=alignments[column_index],  # type: ignore[arg-type]
                overflow="fold",
                no_wrap=widths[column_index] <= _WRAP_WIDTH,
            )
        for row in rows:
            table.add_row(*(row[column_index] for column_index in column_indices))
        console.print(end="\n" if group_index else "")
        console.print(table)


def _count_key_columns(display_table: DisplayTable) -> int:
    """Return the number of leading string columns, or 1 if none or all of the columns are."""
    for column_index, value in enumerate(display_table.rows[0]):
        if not isinstance(value, str):
            return max(column_index, 1)
    return 1


def _group_columns(widths: Sequence[int], key_count: int, max_width: int) -> Iterator[list[int]]:
    """Yield groups of column indices that fit in `max_width`. Each repeats the key columns."""

    def compute_width(column_indices: Sequence[int]) -> int:
        column_widths = (min(widths[index], _WRAP_WIDTH) for index in column_indices)
        return sum(width + _PADDING for width in column_widths) - _PADDING

    while key_count and compute_width(range(key_count)) > max_width * _MAX_KEY_WIDTH_FRACTION:
        key_count -= 1
    group = list(range(key_count))
    for column_index in range(key_count, len(widths)):
        if compute_width([*group, column_index]) > max_width and len(group) > key_count:
            yield group
            group = list(range(key_count))
        group.append(column_index)
    yield group


def _style_header(header: str, run_names: Sequence[str]) -> "Text":
    from rich.text import Text

    return Text(format_cell(header), _get_run_colour(header) if header in run_names else "")


def _style_cell(header: str, value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, AnnotatedValue):
        superscript = f" ^{value.annotations}" if value.annotations else ""
        return Text.assemble(
            (format_cell(value.value), "bold" if value.is_best else ""), (superscript, "dim")
        )
    text, style = format_cell(value), ""
    if header in ("run", "baseline"):
        style = _get_run_colour(text)
    elif header in ("status", "verdict", "mark"):
        status = "pass" if " (accepted)" in text else re.split(r" \(", text)[0]
        style = _COLOURS.get(SEVERITIES.get(status, ""), "")
    return Text(text, style)


def _get_run_colour(run: str) -> str:
    run_index = _index_by_run.setdefault(run, len(_index_by_run))
    return _RUN_COLOURS[run_index % len(_RUN_COLOURS)]
