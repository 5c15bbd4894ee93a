"""Validating any qrels or run, and writing it as Parquet with the standard columns."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import alias_columns, count_where
from irspark.datasets import (
    LIST_KEY_SEPARATOR,
    Qrels,
    Run,
    rater_aggregation,
    read_qrels,
    read_runs,
)
from irspark.datasets.mixed_runs import validate_single_source
from irspark.datasets.stated_ranks import validate_lists
from irspark.datasets.validation import raise_run_error, validate_judgments
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.paths import Location
from irspark.ranking import Ranker, rank_all_documents
from irspark.ranking.sql.join import (
    RANK_FLAGS,
    build_rank_flags,
    build_ranking_spec,
    merge_judged_pairs,
    sum_counters,
)
from irspark.results import parquet_export
from irspark.retrieval.validation import validate_grade_column, validate_score_direction
from irspark.sources.snapshot import guard_source_read

_ID_COLUMNS = {"query": "query_id", "doc": "doc_id"}


def convert_source(
    engine: Engine, qrels: Any, run: Any, settings: Settings, output: Location, overwrite: bool
) -> int:
    """Write `run`, or `qrels` if `run` is None, as Parquet. Return the number of rows."""
    export_type = parquet_export.QRELS if run is None else parquet_export.RUN
    export = parquet_export.ParquetExport(engine, output, export_type, overwrite, [qrels, run])
    with engine.open_scoped_engine() as scoped_engine:
        dataset: Qrels | Run
        if run is None:
            dataset = read_qrels(scoped_engine, qrels, settings)
        else:
            (dataset,) = read_runs(scoped_engine, {"run": run}, settings).values()
        dataset = dataset.pin(scoped_engine.cache_scope)
        with guard_source_read([dataset.snapshot]):
            validate_single_source(dataset)
            if isinstance(dataset, Run):
                frame, row_count = _clean_run(scoped_engine, dataset, settings)
            else:
                if settings.raters:
                    dataset = rater_aggregation.merge_rater_grades(
                        scoped_engine, dataset, settings.raters
                    )
                frame, row_count = _clean_qrels(scoped_engine, dataset, settings)
        if not row_count:
            raise dataset.snapshot.build_no_rows_error()
        export.write(frame.withColumnsRenamed(_ID_COLUMNS), row_count, [dataset.snapshot])
    return row_count


def _clean_qrels(engine: Engine, qrels: Qrels, settings: Settings) -> tuple[DataFrame, int]:
    pairs = engine.cache_scope.cache(merge_judged_pairs(engine, qrels.frame, None, qrels.is_small))
    for row in pairs.where("flawed").take(1):
        validate_judgments(qrels, row.query or "")
    is_derived = settings.grades or settings.raters
    if not is_derived and pairs.where(F.col("grade") != F.rint("grade")).take(1):
        validate_grade_column(qrels)
    return pairs.select(*_ID_COLUMNS, F.col("grade").alias("relevance")), pairs.count()


def _clean_run(engine: Engine, run: Run, settings: Settings) -> tuple[DataFrame, int]:
    if settings.duplicates == "first":
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "A converted run has no duplicate documents, so {option:duplicates=first} cannot "
            "apply. Give it when you evaluate the original run instead.",
        )
    if run.has_requests and (empty_lists := run.empty_lists) is not None and empty_lists.take(1):
        raise InputError(
            ErrorCode.UNSUPPORTED_FORMAT,
            "{source}: has requests with no results, which one row per document cannot represent. "
            "Evaluate it without converting it.",
            source=run.source_name,
        )
    spec = build_ranking_spec(run, settings)
    keeps_scores = run.order in ("score", None)  # it needs no ranks, except to remove duplicates
    ranks = (
        Ranker(engine, []).rank(engine.cache_scope, run, spec)
        if keeps_scores
        else rank_all_documents(engine.cache_scope, run, spec)
    )
    is_invalid = F.col("faults") + (F.col("repeats") if settings.duplicates == "error" else 0) > 0
    aggregates = {
        "faulty": count_where(is_invalid),
        "query": F.min(F.when(is_invalid, run.query)),
        "repeats": F.sum("repeats"),
        "listed": F.sum("listed"),
        **{name: F.sum(rank_flag) for name, rank_flag in build_rank_flags(spec).items()},
    }
    (totals,) = (
        sum_counters(engine, ranks, spec, run.is_small).agg(*alias_columns(aggregates)).collect()
    )
    if totals.faulty:
        raise_run_error(run, totals.query or "", totals.faulty)
    counts = {name: totals.asDict().get(name) or 0 for name in ("repeats", *RANK_FLAGS)}
    validate_lists(run, counts)
    validate_score_direction(run, counts["rising"], counts["falling"])
    stated_score = run.restore_score(F.col("score"))
    values = {
        "score": [stated_score.alias("score")],
        "distance": [F.col("rank"), stated_score.alias("distance")],
        "rank": [F.col("rank")],
        None: [],
    }
    request = [
        F.substring_index("query", LIST_KEY_SEPARATOR, 1).alias("request_id")
    ] * run.has_requests
    ids = [*request, run.query.alias("query"), F.col("doc")]
    if keeps_scores and totals.repeats:
        ranks = rank_all_documents(engine.cache_scope, run, spec)
    rows = (
        run.frame if keeps_scores and not totals.repeats else ranks.where(F.col("rank").isNotNull())
    )
    return rows.select(*ids, *values[run.order]), totals.listed or 0
