"""Test whether runs, or stored results, differ from a baseline.

  irspark compare --qrels qrels.txt --baseline old.run --run new.run -m nDCG@10
  irspark compare --qrels qrels.txt --run a.run --run b.run --run c.run --all-pairs --format latex
  irspark compare --baseline results/monday --run results/tuesday

A * marks a change that is significant after Holm's correction over all the lines printed.
The verdict is `undecided` where unjudged documents could explain it.
See docs/guides/resolve-an-undecided-verdict.md.
"""

import argparse
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from irspark.api import log_warnings
from irspark.cli import arguments, resolution, terminal
from irspark.cli.output import print_rows, warn_no_effect
from irspark.config.declaration import Stage
from irspark.config.options import ComparisonOptions, SignificanceOptions
from irspark.config.validators import validate_boolean
from irspark.formatting import DisplayTable, escape_control_characters

if TYPE_CHECKING:
    from irspark.engine import Engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparison")
    add = group.add_argument
    add(
        "--baseline",
        metavar="[NAME=]PATH",
        help="A run, a result, or a run's name (default: the first run).",
    )
    add(
        "--all-pairs",
        action="store_const",
        const=True,
        help="Test every run against every other, and print runs as rows and measures as columns.",
    )
    arguments.add_options(group, SignificanceOptions, Stage.TEST_SIGNIFICANCE)
    arguments.add_options(group, ComparisonOptions, Stage.TEST_SIGNIFICANCE)
    arguments.add_input_arguments(parser)
    arguments.add_scoring_arguments(parser)
    arguments.add_label_arguments(parser)
    arguments.add_output_arguments(
        parser,
        "the comparison",
        (*arguments.FORMATS, "markdown", "latex"),
    )
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    resolution.apply_config(args)
    resolution.require_arguments(args, "runs")
    options = resolution.collect_options(args)
    significance = SignificanceOptions.from_matching_keys(vars(args))
    average = ComparisonOptions.from_matching_keys(vars(args)).average
    runs = resolution.get_runs(args)
    if "resamples" in args.explicit and significance.test == "t":
        warn_no_effect("--resamples", "it is for --test randomisation")
    from irspark.comparison.operands import is_stored
    from irspark.comparison.pipeline import compare_sources, get_depth_to_judge
    from irspark.datasets.run_names import parse_run_arguments
    from irspark.results.parquet_export import COMPARISON, ParquetExport

    engine = resolution.get_engine(args)
    baselines = parse_run_arguments([str(args.baseline)] if args.baseline else [])
    shared_inputs = args.qrels, args.queries, args.model_qrels
    export = None
    if args.output is not None:
        sources = (*baselines.values(), *runs.values())
        run_sources = [source for source in sources if not is_stored(engine, source)]
        inputs = [*shared_inputs, args.exclude, *run_sources]
        export = ParquetExport(engine, args.output, COMPARISON, args.overwrite, inputs)
    all_pairs = validate_boolean("all_pairs", args.all_pairs)
    comparison = compare_sources(
        engine, baselines, runs, *shared_inputs, options, significance, all_pairs, average
    )
    if export:
        export.write(comparison.table.coalesce(1), len(comparison.rows))

    rows = comparison.rows
    if args.format != "json":
        rows = [{key: value for key, value in row.items() if key != "worst"} for row in rows]
    print_rows(rows, args.format, comparison.build_display_table())
    if all_pairs and args.format not in ("json", "csv"):
        log_warnings([comparison.legend])
    elif args.format in (None, "table"):
        _print_worst_queries(comparison.rows, has_texts=bool(args.queries))
    log_warnings(comparison.notices)
    if (depth := get_depth_to_judge(comparison.rows)) and args.qrels:
        paths = _select_run_paths(engine, baselines, runs)
        if paths and all(isinstance(path, str) for path in paths.values()):
            command = resolution.format_unjudged_command(args, paths, depth)
            log_warnings([f"To list the unjudged pairs, run: {command}"])


def _print_worst_queries(rows: Sequence[Mapping[str, Any]], has_texts: bool) -> None:
    """Print each run's queries with the largest regressions, by the most prominent measure."""
    from irspark.measures.scorer import sort_by_prominence

    overall_rows = {(row["run"], row["measure"]): row for row in rows if "worst" in row}
    primary_measure = sort_by_prominence([measure for _, measure in overall_rows])[0]
    for (run_name, measure), row in overall_rows.items():
        if measure != primary_measure or not row["worst"]:
            continue
        is_decided = row["basis"] == "judgments" and row["verdict"] != "undecided"
        caveat = "" if is_decided else ", with unjudged documents as not relevant"
        queries = [
            {key: value for key, value in query.items() if key != "text" or has_texts}
            for query in row["worst"]
        ]
        name = escape_control_characters(run_name)
        print(f"\nQueries with the largest regressions in {measure} for {name}{caveat}")
        terminal.print_tables([DisplayTable.from_records(queries)])


def _select_run_paths(
    engine: "Engine", baselines: Mapping[str, Any], runs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the operands that are runs, and neither stored results nor names of other runs."""
    from irspark.comparison.operands import is_stored
    from irspark.datasets.run_names import disambiguate_names
    from irspark.sources.resolver import resolve_source_paths

    baseline_paths = {
        name: source
        for name, source in baselines.items()
        if source not in runs and any(resolve_source_paths(engine, source))
    }
    return {
        name: source
        for sources in disambiguate_names(baseline_paths, runs)
        for name, source in sources.items()
        if not is_stored(engine, source)
    }
