"""Find the best score threshold. Retrieved means score >= threshold, and the metrics are micro.

  irspark thresholds --qrels qrels.txt --run run.txt --plot curve.png
  irspark thresholds mail.csv --min-precision 0.99 --confidence 0.95

`evaluate` or `classify` applies the choice with --threshold T; one made --by-rank, with --depth K.
"""

import argparse

from irspark import api
from irspark.api import log_warnings
from irspark.cli import arguments, resolution
from irspark.cli.output import print_rows
from irspark.config.declaration import Stage
from irspark.config.options import (
    TABLE_THRESHOLD_OPTIONS,
    THRESHOLD_OPTIONS,
    ClassificationSettings,
    Settings,
    ThresholdSelectionOptions,
)
from irspark.errors import ErrorCode, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the best threshold (default: the highest F1)")
    arguments.add_options(group, ThresholdSelectionOptions, Stage.SELECT_THRESHOLD)
    group.add_argument(
        "--plot", metavar="FILE", help="Draw the curve to a .png, .svg or .pdf file."
    )
    arguments.add_input_arguments(parser)
    arguments.add_table_arguments(parser)
    arguments.add_options(parser.add_argument_group("scoring"), Settings, Stage.COUNT)
    arguments.add_output_arguments(parser, "the whole curve")
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    resolution.apply_config(args)
    from irspark.results.parquet_export import CURVE, ParquetExport

    # An input on the command line overrides the config's inputs of the other kind.
    typed = {name for name in ("table", "qrels", "runs") if getattr(args, name)} - args.from_file
    if "table" in typed or (args.table and not typed):
        if typed - {"table"}:
            raise InputError(
                ErrorCode.CONFLICTING_OPTIONS,
                "Give either a classifier's table, or {option:qrels} and {option:run}.",
            )
        options = resolution.collect_options(args, TABLE_THRESHOLD_OPTIONS, ClassificationSettings)
        sources, inputs = {"table": args.table}, [args.table]
    else:
        resolution.require_arguments(args, "qrels", "runs")
        options = resolution.collect_options(args, THRESHOLD_OPTIONS)
        runs = resolution.get_runs(args)
        sources = {"qrels": args.qrels, "run": runs}
        inputs = [args.qrels, args.exclude, *runs.values()]
    objective = {name: getattr(args, name) for name in ThresholdSelectionOptions.list_names()}
    engine = resolution.get_engine(args)
    if args.plot:
        from irspark.threshold_selection.plot import PlotFile

        PlotFile(engine, args.plot, inputs)  # validates the path before any work
    export = None
    if args.output is not None:
        export = ParquetExport(engine, args.output, CURVE, args.overwrite, inputs)
    tradeoff = api.thresholds(spark=engine.spark, **sources, **objective, **options)
    if export:
        export.write(tradeoff.curve)
    if args.plot:
        tradeoff.plot(args.plot)
    print_rows(tradeoff.best, args.format, tradeoff.build_display_table())
    log_warnings(tradeoff.notices)
