"""Remove abandoned and superseded attempts. An attempt that may still be needed is kept."""

import argparse
from datetime import timedelta

from irspark.cli import arguments, resolution
from irspark.errors import ErrorCode, InputError
from irspark.formatting import escape_control_characters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_store_arguments(parser)
    parser.add_argument(
        "--grace-hours",
        type=float,
        default=48,
        metavar="H",
        help="Keep attempts newer than this many hours (default 48). It must exceed the duration "
        "of the longest job.",
    )
    parser.add_argument("--dry-run", action="store_true", help="Only list what would be removed.")


def run_command(args: argparse.Namespace) -> None:
    if not 0 <= args.grace_hours < 1e6:
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "--grace-hours must be at least 0 and below 1,000,000, not {value:g}.",
            value=args.grace_hours,
        )
    from irspark.nightly.store.retention import list_stale_attempts

    store = resolution.open_store(args)
    for attempt, is_removable, reason in list_stale_attempts(
        store, timedelta(hours=args.grace_hours)
    ):
        if is_removable and not args.dry_run:
            store.storage.remove(store.get_attempt_directory(attempt))
        action = ("would remove" if args.dry_run else "removed") if is_removable else "kept"
        print(escape_control_characters(f"{action} {attempt} ({reason})"))
