"""Deciding whether a run is ordered by score, distance or rank, and building its frame."""

from pyspark.sql import functions as F

from irspark.dataframe_utils import count_where, union_all
from irspark.datasets.dataset import Dataset
from irspark.datasets.mixed_runs import MIXED_RUNS_HINT
from irspark.datasets.run import Run, build_run_columns
from irspark.errors import ErrorCode, InputError
from irspark.sources.column_names import is_lower_better
from irspark.sources.read_options import ReadOptions
from irspark.sources.snapshot import guard_source_read


def convert_to_run(dataset: Dataset, read_options: ReadOptions, list_check: bool) -> Run:
    """Return `dataset` with a run's columns, its `order` and its rank checks.

    If `list_check` is false, the stated ranks need not be unique or start at the top.
    """
    rank_column = _find_rank_column(dataset)
    order = _resolve_order(dataset, read_options, rank_column)
    if order == "rank" and rank_column == "position":
        with guard_source_read([dataset.snapshot]):
            _validate_one_list_per_query(dataset)

    # An explicit --order score means that the stated ranks are ignored.
    uses_stated_ranks = rank_column is not None and read_options.order != "score"
    validates_ranks = uses_stated_ranks and bool(list_check)
    checks_rank = (uses_stated_ranks and order == "score") or (
        validates_ranks and order == "distance"
    )
    columns = build_run_columns(
        dataset.roles, order, rank_column=rank_column or "rank", checks_rank=checks_rank
    )
    if "split" in dataset.roles:
        columns.append(F.col("split"))
    frame = union_all([cast.rows.select(*columns) for cast in dataset.fragments])
    return Run.from_dataset(
        dataset, frame=frame, order=order, checks_rank=checks_rank, validates_ranks=validates_ranks
    )


def _find_rank_column(dataset: Dataset) -> str | None:
    if "rank" in dataset.roles:
        return "rank"
    return "position" if dataset.fragments[0].has_arrays else None


def _resolve_order(
    dataset: Dataset, read_options: ReadOptions, rank_column: str | None
) -> str | None:
    """Return `read_options.order`, or else the order that the columns imply, if any."""
    roles = dataset.roles
    order = read_options.order
    if order:
        required_role = "rank" if order == "rank" else "score"
        is_rank_missing = order == "rank" and not rank_column
        is_score_missing = order in ("score", "distance") and "score" not in roles
        if is_rank_missing or is_score_missing:
            raise InputError(
                ErrorCode.MISSING_COLUMN,
                "{source}: {option:order={order}} requires a {role} column, and the columns are "
                "{columns:quoted}. Name it with {columns_option}.",
                source=dataset.source_name,
                order=order,
                role=required_role,
                columns=list(dataset.fragments[0].fragment.columns),
                columns_option=read_options.format_columns_option({required_role: "COLUMN"}),
            )
        return order
    if "score" not in roles:
        return "rank" if rank_column else None
    if is_lower_better(roles["score"]):
        raise InputError(
            ErrorCode.AMBIGUOUS_ORDER,
            "{source}: the name of the score column {column!r} implies that lower is better. Give "
            "{option:order=distance} (lowest first) or {option:order=score} (highest first).",
            source=dataset.source_name,
            column=roles["score"],
        )
    return "score"


def _validate_one_list_per_query(dataset: Dataset) -> None:
    """Raise if a query has several arrays, which would interleave into a ranking never served."""
    keys = ["query", *({"request", "split"} & dataset.roles.keys())]
    rows = union_all([cast.rows.select(*keys, "position") for cast in dataset.fragments])
    list_counts = rows.groupBy(*keys).agg(count_where(F.col("position") == 1).alias("list_count"))
    duplicates = list_counts.where(F.col("list_count") > 1).take(1)
    if duplicates:
        row = duplicates[0]
        raise InputError(
            ErrorCode.MIXED_RUNS,
            "{source}: query {query!r} has {row_count} rows, each with its own list of documents. "
            "Keep one list per query. {hint}",
            source=dataset.source_name,
            query=row.query,
            row_count=row.list_count,
            hint=MIXED_RUNS_HINT,
        )
