"""The validations that follow scoring, from the counts that it collected."""

from collections.abc import Sequence

from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.datasets import Dataset, Qrels, Run
from irspark.datasets.altered_ids import select_ids, validate_id_formats
from irspark.datasets.ambiguous_columns import is_guess
from irspark.datasets.stated_ranks import validate_lists
from irspark.datasets.validation import (
    format_example_ids,
    raise_run_error,
    validate_judgments,
    validate_not_swapped,
)
from irspark.errors import ErrorCode, InputError, Message
from irspark.measures import Measure
from irspark.ranking.sql.join import RESULT_COUNT, build_ranking_spec
from irspark.retrieval.diagnostic_aggregates import has_invalid_rows, is_judged
from irspark.retrieval.diagnostics import RunDiagnostics


def validate_scored_run(
    diagnostics: RunDiagnostics,
    qrels: Qrels,
    run: Run,
    measures: Sequence[Measure],
    settings: Settings,
    allows_zero_scores: bool,
) -> None:
    """Raise InputError for the first problem that `diagnostics` shows."""
    counts = diagnostics.counts
    if counts["scattered"]:
        raise RuntimeError("Some queries were ranked only in part. This is a bug in irspark.")
    if not (allows_zero_scores or settings.spellings):
        _validate_ids(diagnostics, qrels, run)  # first, because rounded ids also cause duplicates
    if counts["faulty"]:
        query = diagnostics.find_example_query(has_invalid_rows(build_ranking_spec(run, settings)))
        validate_judgments(qrels, query)
        raise_run_error(run, query, counts["faulty"])
    validate_lists(run, counts)
    if not counts["judgments"]:
        raise _build_empty_dataset_error(qrels)
    if not (counts["listed"] or allows_zero_scores):
        raise _build_empty_dataset_error(run)
    if settings.swap_check and diagnostics.judged_totals["oddity"]:
        validate_not_swapped(qrels, run)
    validate_score_direction(run, counts["rising"], counts["falling"])
    # The mean or median of several raters' integer grades may be a fraction.
    is_derived = settings.grades or settings.raters
    if settings.swap_check and diagnostics.has_fractional_grades and not is_derived:
        validate_grade_column(qrels)
    if allows_zero_scores:
        return
    if not diagnostics.judged_totals["answered"]:
        raise InputError(
            ErrorCode.NO_COMMON_IDS,
            "No query is in both {qrels_source} and {source}. The qrels have ids such as "
            "{qrels_examples}, and the run {run_examples}. Ids must match exactly, including "
            "letter case and leading zeros.",
            source=run.source_name,
            qrels_source=qrels.source_name,
            qrels_examples=format_example_ids(qrels, "query"),
            run_examples=format_example_ids(run, "query"),
        )
    _validate_settings(diagnostics, qrels, measures, settings)


def _build_empty_dataset_error(dataset: Dataset) -> InputError:
    if dataset.frame_before_exclusion is not None and dataset.frame_before_exclusion.take(1):
        return InputError(
            ErrorCode.NO_MATCHING_ROWS,
            "{source}: {option:exclude} removes every row. Check its table.",
            source=dataset.source_name,
        )
    return dataset.snapshot.build_no_rows_error()


def _validate_ids(diagnostics: RunDiagnostics, qrels: Qrels, run: Run) -> None:
    query, doc = F.col("query"), F.col("doc")
    if diagnostics.counts["suspect_queries"]:
        judged_queries = select_ids(qrels.source_name, diagnostics.frame.where(is_judged()), query)
        run_queries = select_ids(
            run.source_name, diagnostics.frame.where(F.col(RESULT_COUNT) > 0), query
        )
        validate_id_formats(run.engine, judged_queries, run_queries, "query")
    if diagnostics.counts["suspect_documents"]:
        judged_documents = select_ids(qrels.source_name, qrels.frame, doc, query)
        run_documents = select_ids(run.source_name, run.frame, doc, run.query)
        validate_id_formats(run.engine, judged_documents, run_documents, "document")


def validate_grade_column(qrels: Qrels) -> None:
    """Raise if fractional grades come from a column that only its name `score` selected."""
    for fragment in qrels.fragments:
        column, read_options = fragment.roles.get("grade"), fragment.read_options
        if column and is_guess("grade", column, read_options):
            raise InputError(
                ErrorCode.SUSPICIOUS_GRADES,
                "{source}: {column!r} holds fractions, so it may be a system's scores and not "
                "grades. If they are grades, give {columns_option}. If every listed pair is "
                "relevant, give grade=none in that option instead.",
                source=qrels.source_name,
                column=column,
                columns_option=read_options.format_columns_option({"grade": column}),
            )


def _validate_settings(
    diagnostics: RunDiagnostics, qrels: Qrels, measures: Sequence[Measure], settings: Settings
) -> None:
    """Raise if the relevance level, a grade scale or the collection size contradicts the data."""
    top_grade = diagnostics.judged_totals["top"]
    for measure in measures:
        measure_level = measure.arguments.get("rel")
        level, level_setting = (
            (settings.relevance_level, Message("{option:relevance_level}"))
            if measure_level is None
            else (measure_level, Message("rel= in {measure}", measure=measure.name))
        )
        if top_grade < level:
            raise InputError(
                ErrorCode.NO_RELEVANT_DOCUMENTS,
                "{source}: no judgment reaches the relevance level {level:g}; the highest grade "
                "is {top_grade:g}. Lower {level_setting}, or check the grades.",
                source=qrels.source_name,
                level=level,
                top_grade=top_grade,
                level_setting=level_setting,
            )
        if top_grade > measure.arguments.get("top", top_grade):
            raise InputError(
                ErrorCode.INVALID_MEASURE,
                "{source}: has the grade {top_grade:g}, above the top of {measure}'s scale. Give "
                "the scale's highest grade, as in ERR(top={top_grade:g}).",
                source=qrels.source_name,
                top_grade=top_grade,
                measure=measure.name,
            )
    max_document_count = diagnostics.judged_totals["most_documents"]
    if settings.collection_size and settings.collection_size < max_document_count:
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "{option:collection_size={value}} is too small: one query has {document_count:,} "
            "documents that are retrieved or relevant. Give the size of the entire collection.",
            value=settings.collection_size,
            document_count=max_document_count,
        )


def validate_score_direction(run: Run, rising_count: int, falling_count: int) -> None:
    """Raise if scores grow with the stated rank.

    The counts are those of the lists in which scores rise, and in which they fall.
    """
    if run.order != "score":
        return
    if rising_count and not run.is_trec:
        raise InputError(
            ErrorCode.AMBIGUOUS_ORDER,
            "{source}: in {rising_count:,} of its lists, {column} puts a lower score above a "
            "higher one, as a pinned result or a distance would. Specify the order: "
            "{option:order=rank} (as it was served), {option:order=score} (highest first), or "
            "{option:order=distance} (lowest first).",
            source=run.source_name,
            rising_count=rising_count,
            column=run.roles.get("rank", "the order"),
        )
    if rising_count > falling_count:
        raise InputError(
            ErrorCode.AMBIGUOUS_ORDER,
            "{source}: scores rise as the rank grows, as distances do, in {rising_count:,} of "
            "{query_count:,} queries. Specify the order: {option:order=distance} (lowest first), "
            "{option:order=rank}, or {option:order=score} (highest first).",
            source=run.source_name,
            rising_count=rising_count,
            query_count=rising_count + falling_count,
        )
