"""Validating what `exclude` removed from the qrels and from a run."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import count_where, semi_join
from irspark.datasets import Dataset, Qrels, Run
from irspark.datasets.altered_ids import is_suspect, select_ids, validate_id_formats
from irspark.datasets.dataset import DatasetT
from irspark.datasets.validation import format_example_ids
from irspark.errors import ErrorCode, InputError
from irspark.measures import Measure
from irspark.ranking.sql.join import REQUEST_COUNT, RESULT_COUNT
from irspark.retrieval.diagnostics import RunDiagnostics
from irspark.retrieval.per_query import PerQueryScores


def get_unexcluded(dataset: Dataset) -> DataFrame:
    return (
        dataset.frame if dataset.frame_before_exclusion is None else dataset.frame_before_exclusion
    )


def validate_exclusion(pairs: Qrels, qrels: Qrels, scores: PerQueryScores) -> Run:
    """Validate the exclusion of `pairs`, and return the run with its count of excluded rows."""
    run, settings = scores.run, scores.settings
    excluded_count = _validate_list_lengths(run, scores.lists, scores.scorer.measures, settings)
    if not settings.spellings:
        _validate_unaltered_ids(pairs, run, scores.diagnostics)
    if not (excluded_count or qrels.manifest_fields["excluded_rows"]):
        _validate_ids_occur(pairs, qrels, run)
    return record_excluded_count(run, excluded_count)


def record_excluded_count(dataset: DatasetT, row_count: int) -> DatasetT:
    return replace(dataset, manifest_fields={**dataset.manifest_fields, "excluded_rows": row_count})


def _validate_list_lengths(
    run: Run, lists: DataFrame, measures: Sequence[Measure], settings: Settings
) -> int:
    """Return how many results were removed, or raise if most lists fell below a cutoff.

    `lists` has the counters of the run's lists after the exclusion.
    """
    cutoffs = {
        int(measure.cutoff)
        for measure in measures
        if measure.cutoff and measure.family.cutoff != "recall"
    }
    cutoffs |= {settings.depth} if settings.depth else set()
    ordered_cutoffs = sorted(cutoffs) if settings.list_check else []
    rows = get_unexcluded(run).select("query", "doc")
    rows = rows.distinct() if settings.duplicates == "best" else rows
    length, request_count = F.col(RESULT_COUNT), F.col(REQUEST_COUNT)

    lengths = rows.groupBy("query").agg(F.count("*").alias(RESULT_COUNT))
    long_enough = (count_where(length >= cutoff) for cutoff in ordered_cutoffs)
    list_count, result_count, *counts_before = lengths.agg(
        F.count("*"), F.sum(length), *long_enough
    ).collect()[0]
    long_enough = (F.sum(F.when(length >= cutoff, request_count)) for cutoff in ordered_cutoffs)
    kept_count, *counts_after = lists.agg(F.sum(length * request_count), *long_enough).collect()[0]

    for cutoff, before, after in zip(ordered_cutoffs, counts_before, counts_after, strict=True):
        if 2 * (shortened_count := before - (after or 0)) > list_count:
            raise InputError(
                ErrorCode.SHORTENED_LISTS,
                "{source}: {option:exclude} leaves {shortened_count:,} of {list_count:,} lists "
                "with fewer than {cutoff:,} results, so measures at that cutoff would be too low. "
                "Retrieve more results, so that {cutoff:,} remain after the exclusion. If the "
                "lists cannot be longer, give {option:list_check=False}.",
                source=run.source_name,
                shortened_count=shortened_count,
                list_count=list_count,
                cutoff=cutoff,
            )
    return int(result_count - kept_count)


def count_excluded_judgments(qrels: Qrels) -> int:
    return get_unexcluded(qrels).count() - qrels.frame.count()


def _validate_unaltered_ids(pairs: Qrels, run: Run, diagnostics: RunDiagnostics) -> None:
    """Raise if a pair was not removed from `run` only because a spreadsheet changed an id."""
    query, doc = F.col("query"), F.col("doc")
    excluded_queries = select_ids(pairs.source_name, pairs.frame, query)
    validate_id_formats(
        run.engine, excluded_queries, select_ids(run.source_name, diagnostics.frame, query), "query"
    )
    if diagnostics.counts["suspect_documents"] or pairs.frame.where(is_suspect(doc)).take(1):
        excluded_documents = select_ids(pairs.source_name, pairs.frame, doc, query)
        run_documents = select_ids(run.source_name, get_unexcluded(run), doc, run.query)
        validate_id_formats(run.engine, excluded_documents, run_documents, "document")


def _validate_ids_occur(pairs: Qrels, qrels: Qrels, run: Run) -> None:
    """Raise if none of the query ids, or none of the document ids, of `pairs` occurs elsewhere.

    It is no error that no pair matches: the system may have left those documents out itself.
    """

    def shares_id(dataset: Dataset, role: str) -> bool:
        id_column: Column = dataset.query if role == "query" else F.col(role)
        ids = get_unexcluded(dataset).select(id_column.alias(role))
        return bool(semi_join(ids, pairs.frame.select(role)).take(1))

    for role, id_type in (("query", "query"), ("doc", "document")):
        if not (shares_id(qrels, role) or shares_id(run, role)):
            raise InputError(
                ErrorCode.NO_COMMON_IDS,
                "{source}: {option:exclude} matches nothing, because none of its {id_type} ids is "
                "in {qrels_source} or {run_source}. It has ids such as {excluded_examples}, and "
                "the run {run_examples}. Check the table and {option:exclude_columns}.",
                source=pairs.source_name,
                id_type=id_type,
                qrels_source=qrels.source_name,
                run_source=run.source_name,
                excluded_examples=format_example_ids(pairs, role),
                run_examples=format_example_ids(run, role),
            )
