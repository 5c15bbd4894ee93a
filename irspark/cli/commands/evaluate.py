"""Score runs against judgments, print the summary, and write the tables.

  irspark evaluate --qrels qrels.parquet --run run.parquet
  irspark evaluate --qrels qrels.txt --run old=a.run --run new=b.run -m nDCG@10 --output result

Exit status: 0 done, 2 bad input or usage, 1 anything else.
"""

import argparse

from irspark.api import log_warnings
from irspark.cli import arguments, resolution, terminal
from irspark.cli.output import print_rows
from irspark.config.options import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input_arguments(parser)
    arguments.add_scoring_arguments(parser)
    arguments.add_label_arguments(parser)
    arguments.add_output_arguments(parser, "per_query and summary")
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    resolution.apply_config(args)
    resolution.require_arguments(args, "qrels", "runs")
    settings = Settings.from_options(resolution.collect_options(args))
    runs = resolution.get_runs(args)
    from irspark.retrieval.pipeline import run_evaluation

    result = run_evaluation(
        resolution.get_engine(args),
        args.qrels,
        runs,
        settings,
        queries=args.queries,
        model_qrels=args.model_qrels,
        output=args.output,
        overwrite=args.overwrite,
    )
    if args.format in ("json", "csv"):
        estimate_columns = dict.fromkeys(result.estimates[0]) if result.estimates else {}
        rows = [estimate_columns | row for row in [*result.rows, *result.estimates]]
        print_rows(rows, args.format)
    else:
        terminal.print_tables(result.build_display_tables(), args.format)
    log_warnings(
        f"{name}: {coverage['queries_judged']:,} queries; "
        f"{coverage['share_judged']:.1%} of results are judged."
        for name, coverage in result.coverage.items()
    )
    log_warnings(result.notices)
    if depths := [row["depth"] for row in result.estimates if row["gaps"]]:
        command = resolution.format_unjudged_command(args, runs, max(depths))
        log_warnings([f"To list the unjudged pairs, run: {command}"])
