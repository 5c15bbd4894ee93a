"""Show one query's ranking with each document marked, or list the documents to judge next.

irspark explain --qrels qrels.txt --run old=a.run --run new=b.run --query q7
irspark explain --config nightly.toml --date 2027-01-02 --query q7
irspark explain --qrels qrels.txt --run new.run --unjudged 10 > to-judge.csv
"""

import argparse
import json
from typing import Any

from irspark import api
from irspark.api import log_warnings
from irspark.cli import arguments, resolution, terminal
from irspark.cli.output import print_rows, warn_no_effect
from irspark.config.options import EXPLAIN_OPTIONS, POOLING_OPTIONS
from irspark.config.toml import read_config
from irspark.config.validators import validate_positive_integer
from irspark.errors import ErrorCode, InputError
from irspark.formatting import escape_control_characters
from irspark.spreadsheet import format_csv_header, format_csv_row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to explain").add_argument
    add(
        "source",
        nargs="?",
        metavar="DIRECTORY",
        help="A result or a store, in place of the inputs.",
    )
    add(
        "--date",
        metavar="YYYY-MM-DD",
        help="A store's night, beside its baseline (default: the latest).",
    )
    add("--query", metavar="ID", help="Mark this query's documents TP, FP, unjudged or FN.")
    add(
        "--top",
        type=int,
        metavar="N",
        help="How far down to show every document (default 100 in a table).",
    )
    add(
        "--unjudged",
        type=int,
        metavar="K",
        help="List the unjudged pairs among each query's first K, as CSV.",
    )
    arguments.add_input_arguments(parser)
    arguments.add_scoring_arguments(parser)
    arguments.add_label_arguments(parser, has_model_qrels=False)
    arguments.add_output_arguments(parser, "the unjudged pairs")
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    for name in ("top", "unjudged"):
        if getattr(args, name) is not None:
            validate_positive_integer(name, getattr(args, name))
    if args.source or (args.config and "store" in read_config(args.config)):
        _explain_stored(args)
        return
    resolution.apply_config(args)
    resolution.require_arguments(args, "qrels", "runs")
    if (args.query is None) == (args.unjudged is None):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS, "Give either {option:query=ID} or {option:unjudged=K}."
        )
    if args.query is None:
        _list_unjudged(args)
    else:
        _explain_runs(args)


def _explain_stored(args: argparse.Namespace) -> None:
    args.from_file = set()
    for name in ("qrels", "runs", "unjudged", "output", *(["config"] if args.source else [])):
        if getattr(args, name) is not None:
            raise InputError(
                ErrorCode.UNUSED_OPTION,
                "{option:{name}} does not apply to a stored result or night. Remove it.",
                name=name,
            )
    resolution.require_arguments(args, "query")
    options = resolution.collect_options(args, used=())
    source, engine = resolution.resolve_stored_source(args)
    _print_explanation(args, source, None, spark=engine.spark, **options)


def _explain_runs(args: argparse.Namespace) -> None:
    if args.output is not None:
        raise InputError(
            ErrorCode.UNUSED_OPTION,
            "{option:output} applies only with {option:unjudged}. "
            "To save a query's ranking, redirect the output of {option:format=csv}.",
        )
    options = resolution.collect_options(args, EXPLAIN_OPTIONS)
    spark = resolution.get_engine(args).spark
    _print_explanation(args, args.qrels, resolution.get_runs(args), spark=spark, **options)


def _print_explanation(args: argparse.Namespace, source: Any, runs: Any, **options: Any) -> None:
    from irspark.explanation.query import MAX_ROWS

    is_table = args.format in (None, "table")
    top = args.top or (100 if is_table else MAX_ROWS)
    explanation = api.explain(
        source, runs, args.query, date=args.date, top=top, queries=args.queries, **options
    )
    if is_table:
        print(escape_control_characters(explanation.title))
        for title, table in explanation.build_display_tables().items():
            print(f"\n{title}")
            terminal.print_tables([table])
    else:
        print_rows(explanation.rows, args.format)
    log_warnings(explanation.notices)


def _list_unjudged(args: argparse.Namespace) -> None:
    from irspark.results.parquet_export import UNJUDGED, ParquetExport

    options = resolution.collect_options(args, POOLING_OPTIONS)
    engine, runs = resolution.get_engine(args), resolution.get_runs(args)
    if args.date:
        raise InputError(
            ErrorCode.UNUSED_OPTION, "{option:date} applies only to a nightly store. Remove it."
        )
    if "top" in args.explicit:
        raise InputError(
            ErrorCode.UNUSED_OPTION,
            "{option:top} applies only with {option:query}. "
            "{option:unjudged=K} sets its own depth.",
        )
    if args.explicit.get("format") not in ([None] if args.output else [None, "csv", "json"]):
        warn_no_effect("--format", "the pairs are CSV or JSON, or with --output Parquet")
    export = None
    if args.output is not None:
        inputs = [args.qrels, args.queries, args.exclude, *runs.values()]
        export = ParquetExport(engine, args.output, UNJUDGED, args.overwrite, inputs)
    pairs = api.unjudged(
        args.qrels, runs, args.unjudged, queries=args.queries, spark=engine.spark, **options
    ).orderBy("query_id", "rank", "doc_id")
    if export:
        export.write(pairs)
        return

    # Printed row by row, because there may be more rows than the driver can hold.
    rows = (row.asDict() for row in pairs.toLocalIterator())
    if args.format == "json":
        print("[", end="")
        for index, row in enumerate(rows):
            print("," if index else "", json.dumps(row, ensure_ascii=False), sep="\n", end="")
        print("\n]")
    else:
        print(format_csv_header(pairs.columns))
        for row in rows:
            print(format_csv_row(row))
