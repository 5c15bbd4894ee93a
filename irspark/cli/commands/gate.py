"""Print a night's verdict.

Exit status: 0 passed or accepted, 3 failed, not comparable or undecided, 4 no result for that date.
"""

import argparse

from irspark.api import log_warnings
from irspark.cli import arguments, resolution
from irspark.errors import ErrorCode, InputError, redact_credentials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_store_arguments(
        parser, "The night to print.", ("table", "json", "markdown", "junit", "prometheus")
    )


def run_command(args: argparse.Namespace) -> int:
    from irspark.cli.verdict import print_verdict
    from irspark.nightly.dates import parse_date
    from irspark.nightly.job import describe_gate_result

    date_key = str(parse_date(args.date))
    store = resolution.open_store(args)
    commit = store.current_commits.get(date_key)
    if commit is None:
        print_verdict({"date": date_key, "verdict": "no result", "passed": False}, args.format)
        if not store.current_commits:
            log_warnings([f"There are no nights in {redact_credentials(store.path)}."])
        return 4
    manifest = store.read_manifest(commit.attempt)
    if manifest is None:
        raise InputError(
            ErrorCode.RESULT_NOT_FOUND,
            "{path}: was published, but no longer exists. Run the night {date} again.",
            path=store.get_attempt_directory(commit.attempt),
            date=commit.date,
        )
    print_verdict(describe_gate_result(store, commit, manifest), args.format, commit.rows)
    return 0 if commit.passed else 3
