"""Accept a night: it passes the gate, and becomes the anchor of later nights.

The acceptance covers the failed checks that this command prints. It also applies to an unchanged
retry of the night, but not to a rerun with different inputs, settings or checks.
"""

import argparse

from irspark.cli import arguments, resolution


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_store_arguments(parser, "The night to accept.")
    parser.add_argument("--reason", metavar="TEXT", help="A note to store and show with the night.")


def run_command(args: argparse.Namespace) -> None:
    from irspark.cli.verdict import print_checks
    from irspark.nightly.dates import parse_date
    from irspark.nightly.store.repository import PASSING_STATUSES

    evaluation_date = parse_date(args.date)
    store = resolution.open_store(args)
    store.accept(evaluation_date, args.reason)
    print(
        f"{evaluation_date}: accepted. It is now the anchor (the long-term baseline) for later "
        "nights. Nights that are already stored keep their verdicts until they are run again."
    )
    attempt = store.get_commit(evaluation_date).attempt
    checks = store.open_result(attempt).manifest["night"]["checks"]
    print_checks([check for check in checks if check["status"] not in PASSING_STATUSES])
