"""Finding an example of what is invalid in a dataset, and raising an error for it.

An evaluation only counts invalid rows. These queries run when that count is not zero.
"""

from collections.abc import Mapping
from typing import NoReturn

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.datasets.casting import ID_ROLES, LIST_KEY_SEPARATOR, CastFragment
from irspark.datasets.dataset import Dataset, Qrels
from irspark.datasets.mixed_runs import MIXED_RUNS_HINT, validate_duplicate_origin
from irspark.datasets.row_errors import build_row_error
from irspark.datasets.run import Run
from irspark.datasets.subtopics import build_subtopic_hint
from irspark.errors import ErrorCode, InputError, Message, quote_values

# Qrels with more distinct grades than this, and a run with at most _MAX_SWAPPED_SCORES distinct
# scores, are probably swapped.
MAX_PLAUSIBLE_GRADE_COUNT = 50
_MAX_SWAPPED_SCORES = 5

_CONFLICTING_GRADES_HINT = Message(
    "Keep one grade per pair, or merge them with {option:raters=majority}."
)
_DUPLICATE_DOCUMENT_HINT = Message(
    "Remove the duplicates, or give {option:duplicates=best} to keep each document's best score, "
    "or {option:duplicates=first} to let every duplicate occupy its rank. {hint}",
    hint=MIXED_RUNS_HINT,
)


def is_invalid_grade() -> Column:
    """Return whether `grade` is null, infinite or NaN."""
    return ~F.coalesce(F.abs("grade") < float("inf"), F.lit(False)) | F.isnan("grade")


def is_valid_weight() -> Column:
    """Return whether `weight` is non-negative and small enough that its square is finite."""
    return F.coalesce(F.col("weight").between(0.0, 1e100), F.lit(False))


def validate_rows(dataset: Dataset) -> None:
    """Raise if a row of `dataset` has an invalid id, split, grade, score or rank."""
    value_role = dataset.value_role
    if value_role == "grade":
        is_invalid_value = is_invalid_grade()
    else:
        is_invalid_value = F.col(value_role).isNull() | F.isnan(value_role)
    for cast in dataset.fragments:
        is_invalid = {role: F.col(role).isNull() for role in ID_ROLES}
        if "request" in cast.roles:
            is_invalid["request"] = F.col("request").isNull() | F.col("request").contains(
                LIST_KEY_SEPARATOR
            )
        if "split" in cast.roles:
            is_invalid["split"] = F.col("split").isNull()
        if value_role in cast.roles:
            is_invalid[value_role] = is_invalid_value
        validate_fragment_rows(cast, is_invalid)


def validate_fragment_rows(cast: CastFragment, is_invalid: Mapping[str, Column]) -> None:
    """Raise if a row of `cast` meets a condition in `is_invalid`, which is keyed by role."""
    first_invalid_role = F.coalesce(
        *(F.when(condition, role) for role, condition in is_invalid.items())
    )
    raw_columns = [f"raw_{role}" for role in cast.roles]
    if cast.fragment.line_description:
        raw_columns.append("line")
    rows = cast.rows.select(first_invalid_role.alias("role"), *raw_columns)
    invalid_rows = rows.where(F.col("role").isNotNull()).take(1)
    if invalid_rows:
        raise build_row_error(cast, invalid_rows[0])


def validate_judgments(qrels: Qrels, query: str) -> None:
    """Raise if `qrels` has an invalid row, or two grades for one document of `query`."""
    validate_rows(qrels)
    grade_ranges = (
        qrels.frame.where(F.col("query") == query)
        .groupBy("doc")
        .agg(F.min("grade").alias("low"), F.max("grade").alias("high"))
    )
    conflicts = grade_ranges.where(F.col("low") != F.col("high")).orderBy("doc").take(1)
    if conflicts:
        row = conflicts[0]
        hint = build_subtopic_hint(qrels, query, row.doc) or _CONFLICTING_GRADES_HINT
        raise InputError(
            ErrorCode.CONFLICTING_VALUES,
            "{source}: query {query!r} has two grades for document {doc!r}, "
            "{min_grade:g} and {max_grade:g}. {hint}",
            source=qrels.source_name,
            query=query,
            doc=row.doc,
            min_grade=row.low,
            max_grade=row.high,
            hint=hint,
        )


def raise_run_error(run: Run, query: str, affected_query_count: int) -> NoReturn:
    """Raise for an invalid row of `run`, or else for a duplicate document in `query`.

    If there is neither, the inputs changed after the error was counted, and that is raised.
    """
    validate_rows(run)
    row_counts = (
        run.frame.where(run.query == query)
        .groupBy("query", "doc")
        .agg(F.count("*").alias("row_count"))
    )
    duplicates = row_counts.where(F.col("row_count") > 1).orderBy("doc").take(1)
    if not duplicates:
        raise InputError(
            ErrorCode.SOURCE_CHANGED,
            "{source} or the qrels changed while being read. Try again.",
            source=run.source_name,
        )
    validate_duplicate_origin(run)
    row = duplicates[0]
    raise InputError(
        ErrorCode.DUPLICATE_DOCUMENT,
        "{source}: document {doc!r} is repeated in {request_prefix}query {query!r} "
        "({row_count} times; queries affected: {affected_query_count:,}). {hint}",
        source=run.source_name,
        doc=row.doc,
        request_prefix="a request of " if run.has_requests else "",
        query=query,
        row_count=row.row_count,
        affected_query_count=affected_query_count,
        hint=_DUPLICATE_DOCUMENT_HINT,
    )


def validate_not_swapped(qrels: Qrels, run: Run) -> None:
    """Raise if `qrels` has many distinct grades while `run` has few distinct scores."""
    if (
        run.order != "score"
        or _count_distinct(qrels, "grade", MAX_PLAUSIBLE_GRADE_COUNT) <= MAX_PLAUSIBLE_GRADE_COUNT
    ):
        return
    score_count = _count_distinct(run, "score", _MAX_SWAPPED_SCORES)
    if score_count <= _MAX_SWAPPED_SCORES:
        raise InputError(
            ErrorCode.SWAPPED_INPUTS,
            "The qrels and the run appear to be swapped: {source} has more than {limit} distinct "
            "grades, and {run_source} only {score_count} distinct scores. Swap {option:qrels} and "
            "{option:run}, or give {option:swap_check=False} if they are correct.",
            source=qrels.source_name,
            limit=MAX_PLAUSIBLE_GRADE_COUNT,
            run_source=run.source_name,
            score_count=score_count,
        )


def _count_distinct(dataset: Dataset, column: str, limit: int) -> int:
    """Return the number of distinct values in `column`, or `limit` + 1 if there are more."""
    return len(dataset.frame.select(column).distinct().take(limit + 1))


def format_example_ids(dataset: Dataset, column: str) -> str:
    """Return up to three quoted ids from the first 1,000 rows of `column`."""
    id_column = dataset.query if column == "query" else column
    ids = {row[0] for row in dataset.frame.select(id_column).take(1000)}
    return quote_values(sorted(ids)[:3])
