"""CSV output that a spreadsheet treats as text, and the patterns that unescape it on input.

A leading apostrophe prevents a spreadsheet from evaluating or reformatting a cell. The patterns
have the same meaning in Python and in both engines.
"""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

MONTHS = "janfebmaraprmayjunjulaugsepoctnovdec"
MONTH = "(?i:" + "|".join(MONTHS[start : start + 3] for start in range(0, 36, 3)) + ")"
_MONTH_WORD = MONTH + "[A-Za-z]{0,6}"
_ID_COLUMNS = ("query_id", "doc_id")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
# Text that a spreadsheet would parse as a number, date, time or boolean, and might reformat.
_NON_TEXT = (
    r"(?:[0-9]{12,}|0[0-9]+|(?i:true|false|[0-9:]+ ?[ap]m)|[0-9.]+[eE][-+]?[0-9]+"
    r"|[($€£.][0-9][-.,/:%) 0-9]*|[0-9]+[-.,/:% ][-.,/:% 0-9]*"
    rf"|{_MONTH_WORD}[-/ ]?[0-9][-/, 0-9]*|[0-9]+[-/ ]?{_MONTH_WORD}[-/, 0-9]*)$"
)
# An id that needs a leading apostrophe. irspark's reader parses # as a comment and trims blanks.
_NEEDS_ESCAPE = rf"'*(?:{_FORMULA}|[# ]|{_NON_TEXT})"
# An id with trailing whitespace, which needs an apostrophe at both ends.
_NEEDS_ENCLOSING = r"(?s:.*[ \t]'*)"
# Matches an escaped id. Exactly one of the two groups captures the original id.
ESCAPED_ID = rf"^'({_NEEDS_ENCLOSING})'$|^'({_NEEDS_ESCAPE}(?s:.*))$"


def escape_id(text: str) -> str:
    """Return the id `text` with the apostrophes that preserve it through a spreadsheet."""
    if re.fullmatch(_NEEDS_ENCLOSING, text):
        return f"'{text}'"
    return f"'{text}" if re.match(_NEEDS_ESCAPE, text) else text


def format_csv_row(row: Mapping[str, Any]) -> str:
    """Return `row` as a line of CSV, with ids and formula-like text escaped."""
    line = io.StringIO()
    csv.writer(line).writerow(_escape_cell(name, value) for name, value in row.items())
    return line.getvalue().removesuffix("\r\n")


def format_csv_header(names: list[str]) -> str:
    return format_csv_row(dict(zip(names, names, strict=True)))


def _escape_cell(column: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if column in _ID_COLUMNS:
        return escape_id(value)
    return f"'{value}" if re.match(_FORMULA, value) else value
