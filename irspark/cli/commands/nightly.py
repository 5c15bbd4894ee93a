"""Evaluate a night, check it against earlier ones, and publish it with its verdict.

  irspark nightly --config nightly.toml --date 2027-01-02
  irspark nightly --config nightly.toml --date 2026-12-01 --until 2026-12-31

The exit status is 0 once the night is published, whatever its verdict: `irspark gate` reports that.
If an input is missing or invalid, it is 2, and that night is not published.
"""

import argparse
from dataclasses import replace

from irspark import api
from irspark.cli import arguments, resolution
from irspark.cli.output import log
from irspark.config.declaration import Stage
from irspark.config.options import NightlyOptions
from irspark.errors import ErrorCode, InputError, Interface


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_store_arguments(
        parser, "The night to evaluate. It replaces {date} in the config.", ("table", "json")
    )
    parser.add_argument(
        "--until", metavar="YYYY-MM-DD", help="Backfill every night from --date to this one."
    )
    arguments.add_options(parser.add_argument_group("report"), NightlyOptions, Stage.SUMMARIZE)


def run_command(args: argparse.Namespace) -> None:
    from irspark.cli.verdict import print_verdict
    from irspark.nightly.dates import list_dates
    from irspark.nightly.job import publish_evaluation
    from irspark.nightly.store.history import validate_backfill

    dates = list_dates(args.date, args.until)
    config, engine = resolution.load_nightly_config(args)
    config = replace(config, report=config.report or bool(args.report))
    validate_backfill(config, dates)
    failed_dates = []
    for evaluation_date in dates:
        try:
            gate_result = publish_evaluation(
                engine, config, evaluation_date, api.write_nightly_report
            )
        except InputError as error:
            if len(dates) == 1:
                raise
            log.error("%s: %s", evaluation_date, error.render(Interface.TOML))
            failed_dates.append(str(evaluation_date))
        else:
            print_verdict(gate_result, args.format)
    if failed_dates:
        raise InputError(
            ErrorCode.UNPUBLISHED_DATES,
            "{failed_count} of {date_count} nights were not published: {examples}.",
            failed_count=len(failed_dates),
            date_count=len(dates),
            examples=", ".join(failed_dates[:10]),
        )
