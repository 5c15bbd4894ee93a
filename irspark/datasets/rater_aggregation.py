"""Merging several raters' grades for one pair, and measuring their agreement."""

import re
import string
from typing import TypedDict

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import count_where, union_all
from irspark.datasets.dataset import Qrels
from irspark.datasets.validation import is_invalid_grade, validate_rows
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.sources.column_names import RATER_COLUMN_PATTERNS, normalize_column_name

_PAIR_COLUMNS = ["query", "doc"]


class _RaterRecord(TypedDict):
    """The manifest's `raters` entry."""

    rule: str
    pairs: int  # the number of pairs with several grades
    alpha: float | None  # Krippendorff's alpha for interval data; None if it is undefined


def merge_rater_grades(engine: Engine, qrels: Qrels, rule: str) -> Qrels:
    """Return `qrels` with one grade per pair, merged by `rule`.

    If several grades tie under the rule `majority` or `latest`, the lowest is selected.
    """
    rater_columns = {
        role: name
        for role in RATER_COLUMN_PATTERNS
        if (name := _find_rater_column(qrels, role, rule))
    }
    rows = qrels.read_columns([*_PAIR_COLUMNS, "grade"], rater_columns)
    if "grade" not in rows.columns:
        raise InputError(
            ErrorCode.MISSING_COLUMN,
            "{source}: has no {role} column for {option:raters} to merge.",
            source=qrels.source_name,
            role="grade",
        )
    _validate_single_grade_column(qrels)
    has_time = "time" in rater_columns
    if has_time:
        rows = _add_timestamp(engine, rows)
    rows = engine.cache_scope.cache(rows)
    is_invalid = F.col("query").isNull() | F.col("doc").isNull() | is_invalid_grade()
    if rows.where(is_invalid).take(1):
        validate_rows(qrels)
    if has_time:
        _validate_timestamps(qrels, rows, rater_columns["time"])

    vote_counts = engine.cache_scope.cache(
        _count_votes(rows, has_rater="rater" in rater_columns, has_time=has_time)
    )
    # A negative grade means "not judged". It is kept only for a pair that has no other grade.
    judged_votes = vote_counts.where(F.col("grade") >= 0)
    unjudged_pairs = _merge_votes(vote_counts, "max").where(F.col("grade") < 0)
    pair_count, alpha = _compute_agreement(judged_votes)
    record = _RaterRecord(rule=rule, pairs=pair_count, alpha=alpha)
    frame = engine.cache_scope.cache(union_all([_merge_votes(judged_votes, rule), unjudged_pairs]))
    return qrels.with_frame(frame, manifest_fields={**qrels.manifest_fields, "raters": record})


def format_rater_agreement(qrels: Qrels) -> list[str]:
    """Return one message on the raters' agreement, or none if no grades were merged."""
    record: _RaterRecord | None = qrels.manifest_fields.get("raters")
    if not record:
        return []
    alpha = "is undefined" if record["alpha"] is None else f"is {record['alpha']:.3f}"
    return [
        f"{record['pairs']:,} pairs have several grades, merged by --raters {record['rule']}. "
        f"The raters' agreement, as Krippendorff's alpha for interval data, {alpha}."
    ]


def _validate_single_grade_column(qrels: Qrels) -> None:
    """Raise if the raters' grades are in numbered columns, such as label and label_2."""
    read_options = qrels.fragments[0].read_options
    grade_column = qrels.roles["grade"]
    stem = normalize_column_name(grade_column).rstrip(string.digits)
    columns = [
        name
        for name in qrels.fragments[0].fragment.columns
        if normalize_column_name(name).rstrip(string.digits) == stem
        and not read_options.is_ignored(name)
    ]
    if len(columns) > 1 and "grade" not in read_options.named_columns:
        raise InputError(
            ErrorCode.AMBIGUOUS_COLUMN,
            "{source}: the columns {columns:quoted} may each hold one rater's grades, but "
            "{option:raters} merges rows. Write one row per grade or, to use only one column, "
            "give {columns_option}.",
            source=qrels.source_name,
            columns=columns,
            columns_option=read_options.format_columns_option({"grade": grade_column}),
        )


def _find_rater_column(qrels: Qrels, role: str, rule: str) -> str | None:
    """Return the column of `role`, which is `rater` or `time`. Only `latest` needs a time."""
    if role == "time" and rule != "latest":
        return None
    cast = qrels.fragments[0]
    if role in cast.read_options.named_columns:
        return cast.roles.get(role)
    candidates = [
        name
        for name in cast.fragment.columns
        if name not in cast.roles.values()
        and qrels.has_column(name)
        and re.fullmatch(RATER_COLUMN_PATTERNS[role], normalize_column_name(name))
    ]
    if len(candidates) > 1 or (role == "time" and not candidates):
        raise InputError(
            ErrorCode.AMBIGUOUS_COLUMN if candidates else ErrorCode.MISSING_COLUMN,
            "{source}: {option:raters={rule}} cannot determine which of {columns:quoted} is the "
            "{role} column. Name it with {columns_option}.",
            source=qrels.source_name,
            rule=rule,
            columns=list(candidates or cast.fragment.columns),
            role=role,
            columns_option=cast.read_options.format_columns_option({role: "COLUMN"}),
        )
    return candidates[0] if candidates else None


def _add_timestamp(engine: Engine, rows: DataFrame) -> DataFrame:
    """Add `time_value`, parsed from a `time` that is a number or a date starting with its year."""
    text = F.regexp_replace("time", r"^(\d{4})/(\d\d?)/", "$1-$2-")
    date_text = F.when(text.rlike(r"^\d{4}-\d\d?-\d\d?"), text)
    rows = engine.add_parsed_number(rows, "time_value", F.col("time"))
    rows = rows.withColumn("date_text", date_text)
    seconds = F.unix_micros(F.expr("try_cast(date_text AS TIMESTAMP)")) / 1e6
    return rows.withColumn("time_value", F.coalesce("time_value", seconds)).drop("date_text")


def _validate_timestamps(qrels: Qrels, rows: DataFrame, time_column: str) -> None:
    invalid_rows = rows.where(F.col("time_value").isNull()).take(1)
    if invalid_rows:
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: the column {column!r} holds {value!r:.160}, which is not a sortable "
            "timestamp. Write it as 2027-01-31 09:30:00, or as a number.",
            source=qrels.source_name,
            column=time_column,
            value=invalid_rows[0].time,
        )


def _count_votes(rows: DataFrame, has_rater: bool, has_time: bool) -> DataFrame:
    """Return `votes` and `priority` for each pair and grade.

    `priority` is the grade's latest time if `has_time` is true, and otherwise equals `votes`.
    """
    if has_rater:
        # Duplicate rows of one named rater count as one vote.
        votes = F.count_distinct("rater") + count_where(F.col("rater").isNull())
    else:
        votes = F.count("*")
    priority = F.max("time_value") if has_time else votes
    grade = (F.col("grade") + 0.0).alias("grade")  # adding 0.0 turns -0.0 into 0.0
    return rows.groupBy(*_PAIR_COLUMNS, grade).agg(votes.alias("votes"), priority.alias("priority"))


def _merge_votes(vote_counts: DataFrame, rule: str) -> DataFrame:
    grade = F.col("grade")
    by_pair = vote_counts.groupBy(*_PAIR_COLUMNS)
    if rule == "max":
        return by_pair.agg(F.max(grade).alias("grade"))
    if rule in ("majority", "latest"):
        max_priorities = by_pair.agg(F.max("priority").alias("priority"))
        top_grades = vote_counts.join(max_priorities, [*_PAIR_COLUMNS, "priority"])
        return top_grades.groupBy(*_PAIR_COLUMNS).agg(F.min(grade).alias("grade"))
    vote_number = F.explode(F.sequence(F.lit(1), F.col("votes").cast("int")))
    votes_by_pair = vote_counts.select(*_PAIR_COLUMNS, grade, vote_number).groupBy(*_PAIR_COLUMNS)
    if rule == "median":
        return votes_by_pair.agg(F.median(grade).alias("grade"))
    # The mean is rounded so that the order of summation cannot change a fingerprint.
    return votes_by_pair.agg(F.round(F.avg(grade), 12).alias("grade"))


def _compute_agreement(vote_counts: DataFrame) -> tuple[int, float | None]:
    """Return the number of pairs with several votes, and Krippendorff's alpha over them."""
    grade = F.col("grade")
    votes = F.col("votes")
    pairs = vote_counts.groupBy(*_PAIR_COLUMNS).agg(
        F.sum(votes).alias("vote_count"),
        F.sum(votes * grade).alias("grade_sum"),
        F.sum(votes * grade * grade).alias("square_sum"),
    )
    vote_count = F.col("vote_count")
    grade_sum = F.col("grade_sum")
    square_sum = F.col("square_sum")
    disagreement = (vote_count * square_sum - grade_sum * grade_sum) / (vote_count - 1)
    totals = pairs.where(vote_count > 1).agg(
        F.count("*"), F.sum(vote_count), F.sum(grade_sum), F.sum(square_sum), F.sum(disagreement)
    )
    pair_count, vote_total, grade_total, square_total, observed_disagreement = totals.collect()[0]
    if not pair_count:
        return pair_count, None
    expected_disagreement = (vote_total * square_total - grade_total**2) / (vote_total - 1)
    if expected_disagreement > 1e-9:
        return pair_count, 1 - observed_disagreement / expected_disagreement
    return pair_count, None
