"""Validating that a run's stated ranks form one complete ranking in each ranked list.

The ranking backends count suspect lists. These queries run only if there are any, and decide.
"""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import count_where, semi_join, union_all
from irspark.datasets.dataset import build_list_key
from irspark.datasets.mixed_runs import (
    MIXED_RUNS_HINT,
    validate_duplicate_origin,
    validate_trec_tag,
)
from irspark.datasets.run import Run
from irspark.errors import ErrorCode, InputError, Message

_DISABLE_CHECK_HINT = Message("If the ranks are correct, give {option:list_check=False}.")


def has_large_gaps(result_count: Column, rank_sum: Column) -> Column:
    """Return whether a list's ranks average at least twice those of a list with no gaps."""
    return rank_sum >= result_count.cast("double") * (result_count + 1)


def validate_lists(run: Run, counts: Mapping[str, int]) -> None:
    """Raise if the ranked lists of `run` mix several rankings or are mostly incomplete.

    `counts` has the sums over all lists of `repeats`, `lists` and each rank flag.
    """
    if counts["repeats"]:
        validate_duplicate_origin(run)
    if run.is_trec and (not run.checks_rank or counts["irregular_first_rank"]):
        validate_trec_tag(run)
    if not run.validates_ranks:
        return
    if run.is_trec:
        if counts["tied_ranks"]:
            _validate_unique_ranks(run, _select_first_ranks(_read_ranks(run)))
        return
    if counts["tied_ranks"] or counts["rising"] or counts["repeats"]:
        _validate_unique_ranks(run, _read_ranks(run))
    is_mostly_incomplete = 2 * counts["incomplete"] > counts["lists"]
    # With --run-format ranks, the user has already confirmed that ranks with gaps are ranks.
    if is_mostly_incomplete and run.fragments[0].read_options.format != "ranks":
        _validate_first_ranks(run)


def _read_ranks(run: Run) -> DataFrame:
    """Return the source's `query`, `list`, `doc`, `score` and `rank`, before any exclusion."""
    rank = F.col("rank" if "rank" in run.roles else "position")
    # Without scores, a hash of the id is used, so that different documents never tie.
    score = F.col("score") + 0.0 if "score" in run.roles else F.xxhash64("doc")
    columns = (
        build_list_key(run.roles).alias("list"),
        score.alias("score"),
        (rank + 0.0).alias("rank"),
    )
    rows = union_all([cast.rows.select("query", "doc", *columns) for cast in run.fragments])
    return rows.where(~F.isnan("rank") & F.col("rank").isNotNull())


def _describe_rank_column(run: Run) -> str:
    return f"the column {run.roles['rank']!r}" if "rank" in run.roles else "the arrays' order"


def _select_first_ranks(rows: DataFrame) -> DataFrame:
    """Return the `rows` at rank 1, in the lists that also have a greater rank.

    Only these are validated in a TREC run, whose ranks may be stale or placeholders.
    """
    numbered_lists = rows.where(F.col("rank") > 1).select("list")
    return semi_join(rows.where(F.col("rank") == 1), numbered_lists)


def _validate_unique_ranks(run: Run, rows: DataFrame) -> None:
    """Raise if two documents with different scores have the same rank in one list of `rows`."""
    docs_differ = F.min(F.xxhash64("doc")) != F.max(F.xxhash64("doc"))
    is_conflict = docs_differ & (F.min("score") != F.max("score"))
    ranks = rows.groupBy("list", "rank").agg(is_conflict.alias("is_conflict"))
    conflicts = ranks.where("is_conflict").orderBy("list", "rank").take(1)
    if not conflicts:
        return
    list_key, rank, _ = conflicts[0]
    conflict_rows = rows.where((F.col("list") == list_key) & (F.col("rank") == rank))
    query, *docs = conflict_rows.agg(F.min("query"), F.min("doc"), F.max("doc")).collect()[0]
    raise InputError(
        ErrorCode.INVALID_RANKS,
        "{source}: {rank_origin} gives rank {value:g} to the documents {values:quoted} in "
        "{request_prefix}query {query!r}, and they do not have equal scores, so the list is not "
        "one ranking. If ranks restart on each page, number them across pages. "
        "{mixed_runs_hint} {hint}",
        source=run.source_name,
        rank_origin=_describe_rank_column(run),
        value=rank,
        values=docs,
        request_prefix="a request of " if run.has_requests else "",
        query=query,
        mixed_runs_hint=MIXED_RUNS_HINT,
        hint=_DISABLE_CHECK_HINT,
    )


def _validate_first_ranks(run: Run) -> None:
    """Raise if most lists of `run` are missing their first rank or have large gaps."""
    result_count = F.count("*").cast("double")
    rank_sum = F.sum("rank")
    # This also holds if tied documents are given their mean rank.
    is_complete = 2 * rank_sum == result_count * (result_count + 1)
    is_incomplete = ((F.min("rank") > 1) & ~is_complete) | has_large_gaps(result_count, rank_sum)
    lists = _read_ranks(run).groupBy("list").agg(is_incomplete.alias("is_incomplete"))
    totals = lists.agg(F.count("*"), count_where(F.col("is_incomplete")))
    list_count, incomplete_count = totals.collect()[0]
    if 2 * incomplete_count > list_count:
        raise InputError(
            ErrorCode.INVALID_RANKS,
            "{source}: according to {rank_origin}, {incomplete_count:,} of {list_count:,} lists "
            "are missing their first rank or most of their ranks, as in a log of clicks or of a "
            "later page. Their documents would be scored as if they were ranked first. Include "
            "every result that was shown. {hint}",
            source=run.source_name,
            rank_origin=_describe_rank_column(run),
            incomplete_count=incomplete_count,
            list_count=list_count,
            hint=_DISABLE_CHECK_HINT,
        )
