"""trec_eval's output, from irspark's measures."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.datasets import Run
from irspark.datasets.loaders import read_last_field
from irspark.datasets.run_names import name_runs
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError, build_empty_error
from irspark.measures import Measure
from irspark.measures.parser import parse_measure
from irspark.retrieval.evaluator import create_evaluator
from irspark.retrieval.inputs import ValidationPolicy
from irspark.retrieval.result_builder import ScoredRun
from irspark.trec_eval.options import (
    RELSTRING,
    Line,
    TrecEvalError,
    TrecEvalOptions,
    restrict_to_judged,
)

log = logging.getLogger("irspark")

_SYMBOLS = ".0123456789>"  # pooled but unjudged, then the grades


def generate_lines(
    engine: Engine, qrels: Any, source: Any, lines: Sequence[Line], flags: TrecEvalOptions
) -> Iterator[str]:
    retrieved = (
        restrict_to_judged(parse_measure("NumRet"))
        if flags.judged_only
        else parse_measure("NumRet")
    )
    above_zero = parse_measure("NumRel(rel=0.5)")
    settings = Settings(
        ["tp"],
        relevance_level=flags.level,
        depth=flags.depth,
        collection_size=flags.collection_size,
    )
    measures = [retrieved, above_zero, *(line.measure for line in lines if line.measure)]
    evaluator = create_evaluator(
        engine, qrels, settings, extra_measures=measures, policy=ValidationPolicy.TREC_EVAL
    )
    run = evaluator.load_runs({"run": source})["run"].drop_stated_ranks()
    with engine.open_cache_scope() as scope, evaluator.guard_read(run):
        (scored_run,) = evaluator.score_run(scope, run, evaluator.build_scorer(run))
    if not scored_run.diagnostics.counts["listed"]:
        raise build_empty_error(run.source_name)
    if scored_run.diagnostics.has_fractional_grades:
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: has fractional grades, which trec_eval would truncate to integers. Use "
            "`irspark evaluate`, which keeps them.",
            source=evaluator.qrels.source_name,
        )

    missing = None if flags.complete else scored_run.diagnostics.find_first_unanswered()
    if flags.per_query:
        query_lines = [line for line in lines if line.per_query and line.measure]
        fields = dict.fromkeys(
            measure.field
            for measure in [retrieved, *(line.measure for line in query_lines)]
            if measure
        )
        queries = (
            scored_run.frame
            if missing is None
            else scored_run.frame.where(F.col("query") < missing)
        )
        for row in queries.select("query", *fields).orderBy("query").toLocalIterator():
            yield from _format_query_lines(row.asDict(), query_lines, retrieved)
    if missing is not None:
        raise TrecEvalError(
            ErrorCode.UNKNOWN_QUERY,
            "the run lacks the judged query {query!r}. Give -c to count it as 0.",
            query=missing,
        )
    if flags.summary:
        yield from _format_summary_lines(scored_run, lines, above_zero if flags.complete else None)


def _format_query_lines(
    row: Mapping[str, Any], lines: Sequence[Line], retrieved: Measure
) -> Iterator[str]:
    for line in lines:
        assert line.measure
        value = row[line.measure.field]
        if line.measure.family is RELSTRING:
            symbols = {code // 16: _SYMBOLS[code % 16] for code in value or ()}
            length = min(int(line.measure.cutoff or 0), row[retrieved.field])
            value = "'" + "".join(symbols.get(rank, "-") for rank in range(1, length + 1)) + "'"
        yield _format_line(line.label, row["query"], value)


def _format_summary_lines(
    scored_run: ScoredRun, lines: Sequence[Line], above_zero: Measure | None
) -> Iterator[str]:
    metrics = {(row["measure"], row["average"]): row["value"] for row in scored_run.metrics.rows}
    metrics |= _sum_in_query_order(scored_run)
    for line in lines:
        measure = line.measure
        if measure is None:
            yield _format_line(line.label, "all", _get_run_id(scored_run.dataset))
        elif measure.family.average == "sum":
            value = int(metrics[measure.name, "sum"])
            if line.label == "num_rel" and above_zero and metrics[above_zero.name, "sum"] != value:
                log.warning(
                    "As in trec_eval, the total num_rel ignores -l under -c. With -l it is %d.",
                    value,
                )
                value = int(metrics[above_zero.name, "sum"])
            yield _format_line(line.label, "all", value)
        elif measure.family.average == "macro":
            yield _format_line(
                line.label,
                "all",
                metrics[measure.name, "geometric" if measure.geometric else "macro"],
            )


def _sum_in_query_order(scored_run: ScoredRun) -> dict[tuple[str, str], float]:
    """Recompute each mean that lies on a rounding boundary, with trec_eval's order of addition."""
    borderline = [
        row
        for row in scored_run.metrics.rows
        if row["average"] == "macro" and abs(abs(row["value"]) * 1e4 % 1 - 0.5) < 1e-6
    ]
    if not borderline:
        return {}
    sums = [0.0] * len(borderline)
    for values in (
        scored_run.frame.orderBy("query")
        .select(*(row["field"] for row in borderline))
        .toLocalIterator()
    ):
        sums = [total + value for total, value in zip(sums, values, strict=True)]
    return {
        (row["measure"], "macro"): total / row["queries"]
        for row, total in zip(borderline, sums, strict=True)
    }


def _get_run_id(run: Run) -> str:
    """Return the last line's tag, or else the file's name."""
    return read_last_field(run, "tag") or next(iter(name_runs(run.source_name)))


def _format_line(label: str, query: str, value: float | str) -> str:
    return f"{label:<22}\t{query}\t{format(value, '6.4f') if isinstance(value, float) else value}\n"
