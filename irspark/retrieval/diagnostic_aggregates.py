"""The aggregates behind the validations and the coverage.

They are part of the aggregations that compute the measures, so they cost no extra scan.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import aggregate_fingerprint, count_where, format_fingerprint
from irspark.datasets import Qrels
from irspark.datasets.altered_ids import is_suspect
from irspark.datasets.validation import MAX_PLAUSIBLE_GRADE_COUNT
from irspark.ranking.spec import EVERY_RANK, RankingSpec
from irspark.ranking.spec import JUDGMENT_COLUMNS as COLUMNS
from irspark.ranking.sql.join import (
    NON_CONTIGUOUS,
    REQUEST_COUNT,
    RESULT_COUNT,
    RETRIEVED_COUNT,
    SUSPECT_IDS,
    RankedJudgments,
    build_rank_flags,
    merge_judged_pairs,
)

# Columns that this adds to the per-query frame, for others to read.
JUDGED_COUNT = "_judged"  # retrieved documents that are judged, or that are later copies
RETRIEVED_COPIES = f"_copies_{EVERY_RANK}"
TOP_GRADE = "_top"  # the highest grade
MAX_DOCUMENTS = "_documents"  # with requests, the most that one retrieved or missed
FINGERPRINT = "_fingerprint"  # of the query's judgments

_HASHED_COLUMNS = ("query", FINGERPRINT)  # the per-query inputs of the qrels' fingerprint
FRACTIONAL, _INVALID = 2, 3  # the anomaly code of a grade; 1 means that it is large


def prepare_judgments(
    judged: RankedJudgments,
) -> tuple[DataFrame, dict[str, str], dict[str, Column]]:
    """Return the rows for measures and validations, their types, and the per-query aggregates."""
    grade, types = F.col("grade"), {**COLUMNS, **judged.extra_columns}
    # Over MAX_PLAUSIBLE_GRADE_COUNT distinct grades must include a fraction or a large number.
    grade_anomaly = (
        F.when(F.col("flawed"), _INVALID)
        .when(grade != F.rint(grade), FRACTIONAL)
        .otherwise((F.abs(grade) >= MAX_PLAUSIBLE_GRADE_COUNT // 2).cast("int"))
    )
    aggregates = {
        "_judgments": F.count(grade),
        JUDGED_COUNT: F.count("rank"),
        TOP_GRADE: F.max(grade),
        "_oddity": F.max(grade_anomaly),
        FINGERPRINT: F.sum("mark"),
    }
    columns = (F.col(name).cast(data_type).alias(name) for name, data_type in types.items())
    return judged.rows.select(*columns), types, aggregates


def is_judged() -> Column:
    return F.coalesce("_judgments", F.lit(0)) > 0


def is_served(settings: Settings) -> Column:
    """Return whether a query is scored: with `missing = "skip"`, only if it has a request."""
    return F.col(REQUEST_COUNT) > 0 if settings.missing == "skip" else F.lit(True)


def is_counted(settings: Settings) -> Column:
    """Return whether a query counts. Means, slices, `per_query` and thresholds all use this."""
    return is_judged() & is_served(settings)


def has_invalid_rows(spec: RankingSpec) -> Column:
    has_duplicates = F.col("_repeats") > 0 if spec.duplicates == "error" else F.lit(False)
    return (F.col("_faults") > 0) | has_duplicates | (F.col("_oddity") == _INVALID)


def build_query_counts(spec: RankingSpec) -> dict[str, Column]:
    """Return the counts over the queries of the qrels and the run together."""
    is_unmatched = ~is_judged() | (F.col(RESULT_COUNT) == 0)
    return {
        "queries": F.count("*"),
        "answered": count_where(F.col(RESULT_COUNT) > 0),
        "faulty": count_where(has_invalid_rows(spec)),
        "repeats": F.sum("_repeats"),
        "scattered": F.sum(NON_CONTIGUOUS),
        **{name: F.sum(f"_{name}") for name in build_rank_flags(spec)},
        "suspect_documents": F.sum(SUSPECT_IDS),
        "suspect_queries": count_where(is_suspect(F.when(is_unmatched, F.col("query")))),
        "judgments": F.sum("_judgments"),
        "listed": F.sum(RESULT_COUNT),
    }


def build_judged_aggregates(spec: RankingSpec) -> dict[str, Column]:
    """Return the aggregates over the same rows, to which an unjudged query adds nothing."""
    judged, documents = is_judged(), F.col("tp") + F.col("fp") + F.col("fn")
    relevant = (F.col("tp") + F.col("fn")) / F.greatest(REQUEST_COUNT, F.lit(1))
    max_documents = F.col(MAX_DOCUMENTS) if spec.has_requests else documents
    return {
        "queries": count_where(judged),
        "answered": count_where(judged & (F.col(RESULT_COUNT) > 0)),
        "non_relevant": F.sum(F.when(judged, F.col("_judgments") - relevant)).cast("long"),
        "retrieved": F.sum(F.when(judged, F.col(RETRIEVED_COUNT))),
        "retrieved_judged": F.sum(F.when(judged, F.col(JUDGED_COUNT))),
        "retrieved_copies": F.sum(
            F.when(judged, F.col(RETRIEVED_COPIES) if spec.copy_cutoffs else F.lit(0))
        ),
        "top": F.max(TOP_GRADE),
        "oddity": F.max("_oddity"),
        "most_documents": F.max(F.when(judged, max_documents)),
        "fingerprint": aggregate_fingerprint(_HASHED_COLUMNS, where=judged),
    }


def compute_qrels_fingerprint(qrels: Qrels) -> str:
    """Return the fingerprint that an evaluation on `qrels` would record."""
    pairs = merge_judged_pairs(qrels.engine, qrels.frame, None, qrels.is_small)
    by_query = pairs.groupBy("query").agg(F.sum("mark").alias(FINGERPRINT))
    return format_fingerprint(by_query.agg(aggregate_fingerprint(_HASHED_COLUMNS)).collect()[0][0])
