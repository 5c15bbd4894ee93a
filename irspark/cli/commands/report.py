"""Write one self-contained HTML page, which works offline.

irspark report result --output report.html
irspark report --config nightly.toml --date 2027-01-02 --output report.html
"""

import argparse

from irspark import api
from irspark.api import log_warnings
from irspark.cli import arguments, resolution
from irspark.errors import ErrorCode, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="?", metavar="DIRECTORY", help="A result directory or a nightly store.")
    add("--config", metavar="FILE", help="A nightly config, in place of its store's directory.")
    add("--date", metavar="YYYY-MM-DD", help="The night to report (default: the latest).")
    add("--queries", metavar="PATH", help="A table of query texts, if the result has none.")
    add("--output", default="report.html", metavar="FILE", help="Default: report.html.")
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    if (args.source is None) == (args.config is None):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "Give either the directory of a result or a store, or {option:config}.",
        )
    source, engine = resolution.resolve_stored_source(args)
    api.write_report(source, args.output, date=args.date, queries=args.queries, spark=engine.spark)
    log_warnings([f"Wrote {args.output}."])
