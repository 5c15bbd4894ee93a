"""Check qrels or a run in any form that irspark reads, and write it as a Parquet directory.

irspark convert --qrels qrels.txt --output qrels.parquet
irspark convert --run run.json.gz --output run.parquet
"""

import argparse

from irspark import api
from irspark.api import log_warnings
from irspark.cli import arguments, resolution
from irspark.config.options import QRELS_READ_OPTIONS, RUN_READ_OPTIONS
from irspark.errors import ErrorCode, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input_arguments(parser)
    arguments.add_output_arguments(parser, "the table", formats=())
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    resolution.apply_config(args)
    resolution.require_arguments(args, "output")
    runs = list(resolution.get_runs(args).values()) if args.runs else [None]
    if len(runs) > 1:
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS, "Convert one table at a time. Give {option:run} once."
        )
    options = resolution.collect_options(
        args, RUN_READ_OPTIONS if args.runs else QRELS_READ_OPTIONS
    )
    row_count = api.convert(
        args.output,
        qrels=args.qrels,
        run=runs[0],
        overwrite=args.overwrite,
        spark=resolution.get_engine(args).spark,
        **options,
    )
    log_warnings([f"Wrote {row_count:,} rows to {args.output}."])
