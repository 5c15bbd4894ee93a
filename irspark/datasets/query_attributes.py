"""Query attributes: the text, the columns to slice by, and a weight."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.config.options import ClassificationSettings, Settings
from irspark.dataframe_utils import add_null_columns, count_where, union_all
from irspark.datasets.casting import CastFragment, cast_fragment
from irspark.datasets.column_mapping import assign_roles
from irspark.datasets.composite_ids import add_composite_ids
from irspark.datasets.dataset import Dataset, Qrels
from irspark.datasets.run import Run
from irspark.datasets.validation import is_valid_weight, validate_fragment_rows
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.sources.column_names import find_column, normalize_column_name
from irspark.sources.fragment import Fragment
from irspark.sources.nested_fields import add_query_fields, add_role_fields
from irspark.sources.read_options import ReadOptions
from irspark.sources.resolver import open_source
from irspark.sources.snapshot import Snapshot, guard_source_read

MISSING_SLICE_VALUE = "(none)"  # the slice value of a query whose attribute is null
MAX_SLICES = 1000
REQUESTS_COLUMN = "requests"  # the per_query column of request counts, which --weight can also name


class QueryAttributes(NamedTuple):
    """The attributes of each query, and where they came from."""

    frame: DataFrame  # `query_id`, `text`, `weight` if requested, and the strings `by_0`, `by_1`...
    snapshot: Snapshot | None  # of the queries table, if one was provided
    # The columns that only the runs have, which are therefore null for unanswered queries.
    run_only_columns: Sequence[str] = ()


def read_attributes(
    engine: Engine, source: Any, settings: Settings, qrels: Qrels | None, runs: Sequence[Run]
) -> QueryAttributes | None:
    """Read each attribute from the first that has it: the queries `source`, `qrels` or `runs`.

    If the weight is `requests` and none has such a column, the caller must count the requests.
    """
    queries = None if source is None else read_queries(engine, source, settings, complete=False)
    frame = queries.frame if queries else None
    run_only_columns = []
    for role, name in get_attribute_columns(settings).items():
        if frame is not None and role in frame.columns:
            continue
        matching_qrels = _filter_by_column([qrels] if qrels else [], name)
        datasets = matching_qrels or _filter_by_column(runs, name)
        if not datasets:
            is_request_count = role == "weight" and name == REQUESTS_COLUMN
            if is_request_count and runs and all(run.has_requests for run in runs):
                continue
            if source is not None:
                read_queries(engine, source, settings)  # raises an error that lists its columns
            raise InputError(
                ErrorCode.MISSING_COLUMN,
                "{option:{option_name}={column}}: neither the qrels nor a run has such a column. "
                "Give a table that has it with {option:queries}.",
                option_name=get_role_option(role),
                column=name,
            )
        if not matching_qrels:
            run_only_columns.append(role)
        attribute = _read_attribute_per_query(engine, datasets, role, name)
        if frame is None:
            frame = add_null_columns(attribute, text="string")
        else:
            frame = frame.join(attribute, "query_id", "full")
    if frame is None:
        return None
    return QueryAttributes(frame, queries.snapshot if queries else None, run_only_columns)


def _filter_by_column(datasets: Sequence[Dataset], name: str) -> list[Dataset]:
    """Return the `datasets` that have the column or nested field `name`, with that field added."""
    matches = []
    for dataset in datasets:
        fragments = [
            replace(cast, fragment=add_query_fields(cast.fragment, [name]))
            for cast in dataset.fragments
        ]
        extended_dataset = replace(dataset, fragments=fragments)
        if extended_dataset.has_column(name):
            matches.append(extended_dataset)
    return matches


def get_attribute_columns(settings: Settings | ClassificationSettings) -> dict[str, str]:
    """Return the source column of each requested attribute: `by_0`, `by_1`, ... and `weight`."""
    columns = {f"by_{index}": name for index, name in enumerate(settings.by)}
    if settings.weight:
        columns["weight"] = settings.weight
    return columns


def get_role_option(role: str) -> str:
    """Return the keyword of the option that requests the attribute `role`."""
    return "weight" if role == "weight" else "by"


def build_slice_limit_error(by: str) -> InputError:
    """Return the error for a column `by` that has more than MAX_SLICES values."""
    return InputError(
        ErrorCode.LIMIT_EXCEEDED,
        "{option:by={column}}: the column has more than {limit:,} distinct values, which is the "
        "limit. Group them into fewer values.",
        column=by,
        limit=MAX_SLICES,
    )


def _read_attribute_per_query(
    engine: Engine, datasets: Sequence[Dataset], role: str, name: str
) -> DataFrame:
    """Return `query_id` and the column `name` as `role`. Raise if a query has several values."""
    with guard_source_read([dataset.snapshot for dataset in datasets]):
        frames = [
            dataset.read_columns(["query"], {role: name}).select("query", role)
            for dataset in datasets
        ]
        value_ranges = engine.cache_scope.cache(
            union_all(frames)
            .groupBy("query")
            .agg(F.min(role).alias(role), F.max(role).alias("max_value"))
        )
        conflicts = value_ranges.where(F.col(role) != F.col("max_value")).orderBy("query").take(1)
        if conflicts:
            query, *values = conflicts[0]
            raise InputError(
                ErrorCode.CONFLICTING_VALUES,
                "{option:{option_name}={column}}: query {query!r} has the values {values:quoted} "
                "in {source}, and a query can have only one. Make the column part of the id, as "
                "in query=COLUMN+{column}, or select one value with a filter.",
                option_name=get_role_option(role),
                column=name,
                query=query,
                values=values,
                source=" or ".join(dataset.source_name for dataset in datasets),
            )
        if role == "weight" and value_ranges.where(~is_valid_weight()).take(1):
            raise InputError(
                ErrorCode.INVALID_VALUE,
                "{source}: the weight column {column!r} has a value that is not a non-negative "
                "number.",
                source=datasets[0].source_name,
                column=name,
            )
    return value_ranges.select(F.col("query").alias("query_id"), role)


def read_queries(
    engine: Engine, source: Any, settings: Settings, complete: bool = True
) -> QueryAttributes:
    """Read and validate the queries table `source`.

    If `complete` is false, the table may lack columns that `settings` slices or weights by.
    """
    read_options = ReadOptions("queries", settings.queries_columns, where=settings.queries_where)
    attribute_columns = get_attribute_columns(settings)
    snapshot, fragments = open_source(engine, source, read_options)
    with guard_source_read([snapshot]):
        fragments = [
            add_query_fields(add_role_fields(fragment, read_options), attribute_columns.values())
            for fragment in fragments
        ]
    available_columns = {
        normalize_column_name(name) for fragment in fragments for name in fragment.columns
    }
    requested_columns = {
        role: name
        for role, name in attribute_columns.items()
        if complete or normalize_column_name(name) in available_columns
    }
    with guard_source_read([snapshot]):
        cast_fragments = [
            _cast_queries_fragment(engine, fragment, read_options, requested_columns)
            for fragment in fragments
        ]
        frame = engine.cache_scope.cache(
            union_all([_select_attributes(cast) for cast in cast_fragments])
        )
        if snapshot.where and not frame.take(1):
            raise snapshot.build_no_rows_error()
        _validate_queries(
            snapshot.source_name, frame, cast_fragments, has_weight="weight" in requested_columns
        )
    return QueryAttributes(frame.withColumnRenamed("query", "query_id"), snapshot)


def _cast_queries_fragment(
    engine: Engine,
    fragment: Fragment,
    read_options: ReadOptions,
    requested_columns: Mapping[str, str],
) -> CastFragment:
    fragment = add_composite_ids(fragment, read_options)
    roles = assign_roles(fragment.source_name, fragment.columns, read_options)
    for role, name in requested_columns.items():
        roles[role] = find_column(
            fragment.source_name, fragment.columns, name, get_role_option(role)
        )
    return cast_fragment(engine, fragment, roles, read_options)


def _select_attributes(cast: CastFragment) -> DataFrame:
    frame = cast.rows.select(*cast.roles)
    return frame if "text" in frame.columns else add_null_columns(frame, text="string")


def _validate_queries(
    source_name: str, frame: DataFrame, cast_fragments: Sequence[CastFragment], has_weight: bool
) -> None:
    """Raise if `frame` has a null query id, an invalid weight or several rows for one query."""
    is_invalid = {"query": F.col("query").isNull()}
    if has_weight:
        is_invalid["weight"] = ~is_valid_weight()
    invalid_row_count = count_where(is_invalid["query"] | is_invalid.get("weight", F.lit(False)))
    counts = frame.groupBy("query").agg(
        F.count("*").alias("row_count"), invalid_row_count.alias("invalid_row_count")
    )
    has_error = (F.col("row_count") > 1) | (F.col("invalid_row_count") > 0)
    invalid_queries = counts.where(has_error).take(1)
    if not invalid_queries:
        return
    for cast in cast_fragments:
        validate_fragment_rows(cast, is_invalid)
    row = invalid_queries[0]
    raise InputError(
        ErrorCode.DUPLICATE_QUERY,
        "{source}: query {query!r} has {row_count} rows. Keep one per query.",
        source=source_name,
        query=row.query,
        row_count=row.row_count,
    )


def fill_from_earlier_result(
    queries: QueryAttributes,
    settings: Settings,
    earlier_queries: DataFrame,
    earlier_settings: Mapping[str, Any],
) -> QueryAttributes:
    """Fill nulls in `queries.run_only_columns` from an earlier result's `queries` table."""
    earlier_columns = get_attribute_columns(Settings(by=earlier_settings["by"]))
    earlier_role_by_name = {name: role for role, name in earlier_columns.items()}
    fallbacks = {}
    for role, name in get_attribute_columns(settings).items():
        if role not in queries.run_only_columns:
            continue
        if role == "weight":
            if earlier_settings["weight"] == name:
                fallbacks[role] = F.col(role)
        elif name in earlier_role_by_name:
            fallbacks[role] = F.nullif(
                F.col(earlier_role_by_name[name]), F.lit(MISSING_SLICE_VALUE)
            )
    if not fallbacks:
        return queries
    earlier_values = earlier_queries.select(
        "query_id", *(column.alias(f"_{role}") for role, column in fallbacks.items())
    )
    filled_columns = {role: F.coalesce(role, f"_{role}") for role in fallbacks}
    frame = queries.frame.join(earlier_values, "query_id", "full").withColumns(filled_columns)
    return queries._replace(frame=frame.select(*queries.frame.columns))
