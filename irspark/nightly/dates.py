"""Parsing evaluation dates, and substituting them for {date} in paths and filters."""

import os
import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from irspark.config.filtered_source import FilteredSource
from irspark.errors import ErrorCode, InputError
from irspark.sources.resolver import is_path

MAX_BACKFILL_DAYS = 3660


def parse_date(value: str | date) -> date:
    """Parse a date that starts with the year. Other orders, as in 01/02/2027, are ambiguous."""
    match = re.fullmatch(r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)([T ].*)?", str(value).strip())
    if match:
        year, month, day = match.groups()[:3]
        separator_count = len(re.findall("[-/.]", match[0][:10]))
        # A one-digit month or day needs a separator: 2027111 could be January or November.
        if len(month) + len(day) + separator_count >= 4:
            try:
                return date(int(year), int(month), int(day))
            except ValueError:
                pass
    raise InputError(
        ErrorCode.INVALID_OPTION,
        "{value!r} is not a date. Write it as YYYY-MM-DD.",
        value=str(value),
    )


def list_dates(first: str | date, last: str | date | None = None) -> list[date]:
    """Return the dates from `first` to `last`, inclusive. `first` may be a range, "START..END"."""
    start_text, _, end_text = str(first).partition("..")
    if end_text and last:
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "--date {value} already has an end date. Remove --until.",
            value=str(first),
        )
    start_date = parse_date(start_text)
    end_date = parse_date(last or end_text or start_text)
    day_count = (end_date - start_date).days + 1
    if not 1 <= day_count <= MAX_BACKFILL_DAYS:
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "The date range {start} to {end} is invalid. It must be in ascending order and "
            "contain at most {limit:,} nights.",
            start=str(start_date),
            end=str(end_date),
            limit=MAX_BACKFILL_DAYS,
        )
    return [start_date + timedelta(days=offset) for offset in range(day_count)]


def substitute_date(source: FilteredSource, evaluation_date: date) -> FilteredSource:
    """Replace {date}, or a form such as {date:%Y/%m/%d}, in the path and filter of `source`.

    Other braces are glob syntax and are left unchanged.
    """

    def format_date(match: re.Match[str]) -> str:
        return format(evaluation_date, match[1] or "%Y-%m-%d")

    def expand_template(template: Any) -> Any:
        if not is_path(template):
            return template
        return re.sub(r"\{date(?::([^}]*))?\}", format_date, os.fspath(template))

    return FilteredSource(expand_template(source.source), expand_template(source.where))


def is_shared_between_dates(run: FilteredSource, dates: Sequence[date]) -> bool:
    """Return whether `run` resolves to the same path and filter for two of `dates`.

    Return False for an in-memory table, because the caller can pass another one for each date.
    """
    if not is_path(run.source):
        return False
    resolved_runs = [substitute_date(run, evaluation_date) for evaluation_date in dates]
    return len({(resolved.source, resolved.where) for resolved in resolved_runs}) < len(dates)
