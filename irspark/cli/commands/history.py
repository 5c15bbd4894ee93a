"""Print the stored nights. JSON and CSV list every summary row, with its date and verdict.

A night is marked if its pass rests on a model's labels or an audit, if its judgments differ from
the preceding night's, and if it became a run's anchor by clearly beating the earlier one.
"""

import argparse
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from irspark.api import log_warnings
from irspark.cli import arguments, resolution
from irspark.cli.output import print_rows
from irspark.formatting import DisplayTable

_NOTES = {"judgments_changed": "judgments changed", "new_anchor": "new anchor"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_store_arguments(parser, formats=arguments.FORMATS)
    parser.add_argument("--since", metavar="YYYY-MM-DD", help="Omit the nights before this date.")


def run_command(args: argparse.Namespace) -> None:
    from irspark.nightly.dates import parse_date

    since = str(parse_date(args.since)) if args.since else ""
    latest_commits = resolution.open_store(args).current_commits.values()
    qrels_change_dates = {
        current.date
        for previous, current in pairwise(latest_commits)
        if previous.qrels_fingerprint != current.qrels_fingerprint
    }
    commits = [commit for commit in latest_commits if commit.date >= since]
    rows: list[dict[str, Any]] = [
        {
            "date": commit.date,
            **row,
            "verdict": commit.verdict,
            "accepted": commit.accepted,
            "reason": commit.reason,
            "basis": commit.basis,
            "judgments_changed": commit.date in qrels_change_dates,
            "new_anchor": row["run"] in commit.new_anchors,
        }
        for commit in commits
        for row in commit.rows
    ]
    print_rows(rows, args.format, _build_table(rows))
    if not commits:
        log_warnings([f"The store has no nights{since and f' since {since}'}."])


def _build_table(rows: Sequence[Mapping[str, Any]]) -> DisplayTable:
    """Return the macro averages by date and run, with a `notes` column if any row has a note."""
    from irspark.measures.scorer import sort_by_prominence
    from irspark.report.gate.text import format_verdict

    means: dict[tuple[str, ...], dict[str, Any]] = {}
    notes = {}
    for row in rows:
        if row["average"] == "macro":
            key = row["date"], format_verdict(dict(row)), row["run"]
            means.setdefault(key, {})[row["measure"]] = row["value"]
            notes[key] = ", ".join(note for name, note in _NOTES.items() if row[name])
    measures = sort_by_prominence(name for values in means.values() for name in values)
    headers = ["date", "verdict", "run", *measures]
    table_rows = [[*key, *map(values.get, measures)] for key, values in means.items()]
    if any(notes.values()):
        headers.append("notes")
        table_rows = [[*row, note] for row, note in zip(table_rows, notes.values(), strict=True)]
    return DisplayTable(headers, table_rows)
