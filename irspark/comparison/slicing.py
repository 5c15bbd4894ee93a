"""The source of a comparison's slice values and query weights."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.operands import ComparedRun
from irspark.comparison.paired_scores import SliceColumn
from irspark.config.options import Settings
from irspark.datasets.query_attributes import (
    MISSING_SLICE_VALUE,
    REQUESTS_COLUMN,
    QueryAttributes,
    fill_from_earlier_result,
)
from irspark.errors import ErrorCode, InputError
from irspark.results.retrieval import Result, filter_by_run
from irspark.retrieval.slices import join_query_attributes


class Slicing(NamedTuple):
    queries: DataFrame | None  # the query attributes
    columns: list[SliceColumn]
    weight_by_requests: bool  # whether a query's weight is its request count


def resolve_slicing(
    baseline: ComparedRun, candidate: ComparedRun, settings: Settings, attributes: DataFrame | None
) -> Slicing:
    """Resolve `settings.by` and `settings.weight` to columns of `attributes`.

    If `attributes` is None, use those stored in the candidate's result. Raise InputError if a
    column is unavailable.
    """
    manifest = candidate.result.manifest
    stored_settings = manifest["settings"]
    if attributes is not None:
        has_weight_column = "weight" in attributes.columns
        has_slice_columns = True
    else:
        is_same_weight = stored_settings["weight"] == settings.weight
        has_weight_column = is_same_weight and not manifest.get("weighs_requests")
        has_slice_columns = set(settings.by) <= set(stored_settings["by"])
    has_request_counts = all(
        REQUESTS_COLUMN in operand.result.per_query.columns for operand in (baseline, candidate)
    )
    weight_by_requests = (
        settings.weight == REQUESTS_COLUMN and has_request_counts and not has_weight_column
    )
    is_weight_missing = settings.weight and not has_weight_column and not weight_by_requests
    if not has_slice_columns or is_weight_missing:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "{option:by} and {option:weight} name columns of the queries table. "
            "Provide it with {option:queries}.",
        )

    if attributes is None:
        columns = [(stored_settings["by"].index(name), name) for name in settings.by]
        stored_attributes = _merge_stored_attributes(baseline.result, candidate.result)
        return Slicing(stored_attributes, columns, weight_by_requests)
    compared_queries = filter_by_run(candidate.result.per_query, candidate.run).select(
        "query_id", F.lit(1).alias(REQUESTS_COLUMN)
    )
    queries = join_query_attributes(candidate.result.engine, compared_queries, attributes, settings)
    return Slicing(queries, list(enumerate(settings.by)), weight_by_requests)


def _merge_stored_attributes(baseline: Result, candidate: Result) -> DataFrame | None:
    """Return the query attributes stored in `candidate`.

    In slice columns that were read from the runs, missing values are filled from `baseline`.
    """
    slice_names = candidate.manifest["settings"]["by"]
    candidate_queries = candidate.frames.get("queries")
    baseline_queries = baseline.frames.get("queries")
    run_columns = [
        f"by_{slice_names.index(name)}" for name in candidate.manifest.get("slices_of_runs", ())
    ]
    if not run_columns or candidate_queries is None or baseline_queries is None:
        return candidate_queries
    with_nulls = candidate_queries.withColumns(
        {column: F.nullif(F.col(column), F.lit(MISSING_SLICE_VALUE)) for column in run_columns}
    )
    filled = fill_from_earlier_result(
        QueryAttributes(with_nulls, None, run_columns),
        Settings(by=slice_names),
        baseline_queries,
        baseline.manifest["settings"],
    )
    return filled.frame.fillna(MISSING_SLICE_VALUE, run_columns)
