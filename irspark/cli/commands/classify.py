"""Score a classifier: its confusion matrix, each class's figures, and their averages.

  irspark classify mail.csv --positive spam
  irspark classify review.parquet --weight weight --by custodian --output result

The table has a label, and a predicted class or a score. Intervals cover 95%.
"""

import argparse

from irspark import api
from irspark.cli import arguments, resolution, terminal
from irspark.cli.output import print_rows
from irspark.config.declaration import Stage
from irspark.config.options import ClassificationSettings
from irspark.errors import ErrorCode, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = arguments.add_table_arguments(parser, Stage.THRESHOLD, Stage.SUMMARIZE, Stage.MATCH)
    arguments.add_config_argument(group)
    arguments.add_output_arguments(parser, "the summary, the matrix and the curve")
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    resolution.apply_config(args)
    if not args.table:
        raise InputError(ErrorCode.MISSING_OPTION, "The table's path is missing. See --help.")
    options = resolution.collect_options(args, settings_type=ClassificationSettings)
    spark = resolution.get_engine(args).spark
    result = api.classify(
        args.table, output=args.output, overwrite=args.overwrite, spark=spark, **options
    )
    if args.format not in ("json", "csv"):
        terminal.print_tables(result.build_display_tables(), args.format)
    elif "slices" in result.tables:
        overall_rows = [{"by": None, "slice": None, **row} for row in result.rows]
        print_rows([*overall_rows, *result.tables["slices"].to_pylist()], args.format)
    else:
        print_rows(result.rows, args.format)
