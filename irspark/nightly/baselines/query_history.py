"""Each query's baseline, which may come from a different night for each query.

A query's previous ranking is from the latest passing night that had it. Its anchor ranking is from
the anchor, or else from the first passing night after the anchor that had it.

So that no job reads more than two earlier nights, each night carries forward the rows that it and
the anchor lack, in the tables `carried_queries`, `carried_lists` and `carried_rankings`. A query
that has been absent for MAX_ABSENT_DAYS is no longer carried.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import add_null_columns, alias_columns, select_queries, union_aligned
from irspark.datasets.query_attributes import REQUESTS_COLUMN
from irspark.ranking.spec import EVERY_RANK
from irspark.results import migrations
from irspark.results.rankings import Rankings
from irspark.results.retrieval import Result

MAX_ABSENT_DAYS = 35

Role = Literal["previous", "anchor"]


class HistoryPart(NamedTuple):
    """The rows of one stored night: its own, or those that it carried for `carried_role`."""

    result: Result
    carried_role: Role | None = None


@dataclass(frozen=True)
class QueryHistory:
    """One night's scores and ranking for each query.

    Attributes:
        queries: `query_id`, the `date` of its night, the `fingerprint` of its judgments, the
            `known_depth` down to which `rankings` is complete, and that night's scores, counts,
            slices and weight.
            The fingerprint and the scores are null if the query was not judged then.
        rankings: The rankings, or None if no night has any.
    """

    queries: DataFrame
    rankings: Rankings | None

    def select_queries(self, query_ids: DataFrame) -> "QueryHistory":
        rankings = self.rankings and self.rankings.select_queries(query_ids)
        return QueryHistory(select_queries(self.queries, query_ids), rankings)

    def extend(self, other: "QueryHistory") -> "QueryHistory":
        """Add the queries of `other` that this history lacks."""
        other_ids = other.queries.select("query_id")
        added = other.select_queries(other_ids.join(self.queries, "query_id", "left_anti"))
        parts = [rankings for rankings in (self.rankings, added.rankings) if rankings]
        queries = union_aligned([self.queries, added.queries])
        return QueryHistory(queries, Rankings.union(parts) if parts else None)


def list_previous_parts(previous: Result, run: str) -> list[HistoryPart]:
    parts = [HistoryPart(previous)]
    if migrations.get_carried(previous.manifest["night"], run)["previous"]:
        parts.append(HistoryPart(previous, "previous"))
    return parts


def list_anchor_parts(
    anchor: Result, anchor_attempt: str, previous: Result | None, run: str
) -> list[HistoryPart]:
    """Return the parts of the anchor baseline. An earlier part takes precedence."""
    parts = [HistoryPart(anchor)]
    if previous is None or previous.manifest["night"]["date"] <= anchor.manifest["night"]["date"]:
        return parts
    carried = migrations.get_carried(previous.manifest["night"], run)
    if carried["anchor"] and carried["anchor_attempt"] == anchor_attempt:
        parts.insert(0, HistoryPart(previous, "anchor"))
    if not have_same_queries(anchor, previous, run):
        parts.append(HistoryPart(previous))
    return parts


def have_same_queries(first: Result, second: Result, run: str) -> bool:
    """Return whether two nights are known to have scored and ranked the same queries."""
    query_sets = [result.manifest["runs"][run].get("query_set") for result in (first, second)]
    return query_sets[0] is not None and query_sets[0] == query_sets[1]


def map_attribute_columns(result: Result) -> dict[str, str]:
    """Map each slice and weight column of the `queries` table of `result` to its name in a history.

    That name depends on the user's column, since `by_0` may mean another one on another night.
    """
    settings = result.manifest["settings"]
    user_columns = {f"by_{index}": name for index, name in enumerate(settings["by"])}
    if settings["weight"]:
        user_columns["weight"] = settings["weight"]
    return {
        name: f"stored_{name.partition('_')[0]}_{zlib.crc32(user_column.encode()):x}"
        for name, user_column in user_columns.items()
    }


def read_history(
    parts: Sequence[HistoryPart],
    run: str,
    min_carried_date: str = "",
    rebuild_rankings: Callable[[Result], Rankings | None] = lambda _: None,
) -> QueryHistory:
    """Merge `parts`. `rebuild_rankings` supplies the rankings of a night in format 1."""
    histories = [
        _read_carried_rows(part, run, min_carried_date)
        if part.carried_role
        else _read_own_rows(
            part.result, run, part.result.get_rankings(run) or rebuild_rankings(part.result)
        )
        for part in parts
    ]
    return reduce(QueryHistory.extend, histories)


def _read_own_rows(result: Result, run: str, rankings: Rankings | None) -> QueryHistory:
    assert result.judgment_fingerprints is not None
    scores = result.get_scores(run)
    if REQUESTS_COLUMN not in scores.columns:  # Give every night the columns of one with requests.
        result_count = F.col("tp") + F.col("fp")
        columns = {REQUESTS_COLUMN: F.lit(1).cast("long")}
        for name in scores.columns:
            prefix, _, depth = name.partition("_")
            if prefix == "unjudged" and (depth == "all" or depth.isdecimal()):
                shown = result_count if depth == "all" else F.least(result_count, F.lit(int(depth)))
                columns[f"shown_{depth}"] = shown.cast("double")
        scores = scores.withColumns(columns)
    queries = result.judgment_fingerprints.join(scores, "query_id")
    if "queries" in result.frames:
        attributes = {
            stored_name: F.col(name)
            for name, stored_name in map_attribute_columns(result).items()
            if name in result.frames["queries"].columns
        }
        attribute_rows = result.frames["queries"].select("query_id", *alias_columns(attributes))
        queries = queries.join(attribute_rows, "query_id", "left")
    known_depth = F.lit(0)
    if rankings:
        queries = rankings.compute_known_depths().join(queries, "query_id", "full")
        known_depth = F.coalesce("known_depth", F.lit(EVERY_RANK))  # It was unanswered.
        if "grade" not in rankings.documents.columns:
            rankings = Rankings(
                rankings.lists, add_null_columns(rankings.documents, grade="double")
            )
    columns = {"known_depth": known_depth, "date": F.lit(result.manifest["night"]["date"])}
    return QueryHistory(queries.withColumns(columns), rankings)


def _read_carried_rows(part: HistoryPart, run: str, min_date: str) -> QueryHistory:
    def read_table(name: str) -> DataFrame:
        is_selected = (F.col("run") == run) & (F.col("role") == part.carried_role)
        return part.result.frames[name].where(is_selected).drop("run", "role")

    rankings = None
    if "carried_rankings" in part.result.frames:
        rankings = Rankings(read_table("carried_lists"), read_table("carried_rankings"))
    history = QueryHistory(read_table("carried_queries"), rankings)
    if min_date:
        return history.select_queries(history.queries.where(F.col("date") >= min_date))
    return history
