"""Grouping and weighting the judged queries by their attributes."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import (
    add_null_columns,
    alias_columns,
    collect_checked,
    count_where,
    safe_divide,
)
from irspark.datasets.altered_ids import select_ids, validate_id_formats
from irspark.datasets.query_attributes import (
    MAX_SLICES,
    MISSING_SLICE_VALUE,
    REQUESTS_COLUMN,
    build_slice_limit_error,
)
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.ranking.sql.join import RESULT_COUNT, RETRIEVED_COUNT
from irspark.retrieval.diagnostic_aggregates import JUDGED_COUNT
from irspark.retrieval.summary import SummaryAggregates

Rows = list[dict[str, Any]]


def join_query_attributes(
    engine: Engine, judged: DataFrame, queries: DataFrame | None, settings: Settings
) -> DataFrame:
    """Return the attributes of each judged query. Raise if they would give misleading means.

    `judged` has the column `requests`, which is the weight where `queries` has none.
    """
    queries = (
        add_null_columns(judged.select("query_id"), text="string") if queries is None else queries
    )
    attributes = judged.join(queries.withColumn("found", F.lit(True)), "query_id", "left")
    if settings.weight and "weight" not in queries.columns:
        attributes = attributes.withColumn("weight", F.col(REQUESTS_COLUMN) * 1.0)
    elif settings.weight and settings.missing == "skip":
        attributes = attributes.withColumn(
            "weight", F.coalesce("weight", F.when(F.col(REQUESTS_COLUMN) == 0, 0.0))
        )
    slice_columns = {
        f"by_{index}": F.coalesce(f"by_{index}", F.lit(MISSING_SLICE_VALUE))
        for index in range(len(settings.by))
    }
    is_missing = F.col("weight" if settings.weight else "found").isNull()
    (row,) = attributes.agg(
        F.count("found").alias("present"),
        count_where(is_missing).alias("absent"),
        F.min(F.when(is_missing, F.col("query_id"))).alias("example"),
        F.sum("weight" if settings.weight else F.lit(1)).alias("weight"),
    ).collect()
    if row.absent and not settings.spellings:
        query_id = F.col("query_id")
        attribute_ids = select_ids("the queries table", queries, query_id)
        validate_id_formats(
            engine, attribute_ids, select_ids("the qrels", judged, query_id), "query"
        )
    if not row.present or (settings.weight and row.absent):
        remedy = ", and add them with a weight, which may be 0" if settings.weight else ""
        raise InputError(
            ErrorCode.UNKNOWN_QUERY,
            "The queries table, or the column to slice or weight by, lacks {missing_count:,} of "
            "the judged queries, such as {query!r}. Check its ids{remedy}.",
            missing_count=row.absent,
            query=row.example,
            remedy=remedy,
        )
    if not row.weight:
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "The weight column {column!r} is 0 for every judged query. Check {option:weight}.",
            column=settings.weight,
        )
    frame = (attributes.withColumns(slice_columns) if slice_columns else attributes).drop(
        "found", REQUESTS_COLUMN
    )
    for name, by in zip(slice_columns, settings.by, strict=True):
        if len(frame.select(name).distinct().take(MAX_SLICES + 1)) > MAX_SLICES:
            raise build_slice_limit_error(by)
    return frame


def summarize_slices(
    judged: DataFrame, counted: DataFrame, totals: SummaryAggregates, settings: Settings
) -> tuple[Rows, Rows]:
    """Return the slices' summary rows over `counted`, and their coverage over `judged`."""
    coverage_aggregates = {
        "queries": F.count("*"),
        "share_answered": safe_divide(count_where(F.col(RESULT_COUNT) > 0), F.count("*")),
        "share_judged": safe_divide(F.sum(JUDGED_COUNT), F.sum(RETRIEVED_COUNT)),
    }
    rows, coverage = [], []
    for index, by in enumerate(settings.by):
        slice_value = F.col(f"by_{index}").alias("slice")
        if counted is judged:
            groups = judged.groupBy(slice_value).agg(
                *totals.columns, *alias_columns(coverage_aggregates)
            )
        else:
            metrics = counted.groupBy(slice_value).agg(*totals.columns)
            groups = (
                judged.groupBy(slice_value)
                .agg(*alias_columns(coverage_aggregates))
                .join(metrics, "slice", "left")
            )
        for group in sorted(collect_checked(groups), key=lambda group: group.slice):
            key = {"by": by, "slice": group.slice}
            rows += (
                [key | row for row in totals.read_metrics(group.asDict()).rows] if group.t else []
            )
            coverage.append(key | {name: group[name] for name in coverage_aggregates})
    return rows, coverage
