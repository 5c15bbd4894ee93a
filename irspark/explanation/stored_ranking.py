"""The rankings and scores that a nightly store has for a few queries. No input is read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import collect_checked
from irspark.explanation.annotated_ranking import classify_outcome, sum_discounted_gain
from irspark.measures.depth import TOP_DEPTH
from irspark.results.manifest import Row
from irspark.results.rankings import Rankings
from irspark.results.retrieval import Result

_COUNT_NAMES = ("tp", "fp", "fn")


@dataclass(frozen=True)
class StoredRanking:
    """One query on one night. Of several ranked lists, it has the one with the lowest DCG."""

    date: str
    scores: dict[str, float]  # By measure. It is empty if the query was not judged.
    # `query_id`, `rank`, `doc_id`, `score`, `grade` and `mark`, in rank order. It is None if the
    # night stored no rankings.
    documents: list[Row] | None
    length: int  # The length of the full list, which can exceed the stored depth.
    list_count: int  # The number of distinct lists that the query's requests were served.


def collect_stored_rankings(
    result: Result,
    queries: DataFrame,
    rankings: Rankings | None,
    query_ids: Sequence[str],
    depth: int,
) -> dict[str, StoredRanking]:
    """Return each of `query_ids` that `queries` has, with its documents down to rank `depth`.

    `queries` and `rankings` are those of a `QueryHistory`. `result` provides the measure names and
    the relevance level.
    """
    is_selected = F.col("query_id").isin(*query_ids)
    lists: dict[str, Row] = {}
    documents: dict[str, list[Row]] = defaultdict(list)
    if rankings:
        selected = rankings.transform(lambda frame: frame.where(is_selected))
        lists = _find_worst_lists(selected)
        relevance_level = result.manifest["settings"]["relevance_level"]
        for document in _collect_documents(selected, lists, depth, relevance_level):
            documents[document["query_id"]].append(document)

    columns = {**{name: name for name in _COUNT_NAMES}, **result.means}
    stored_rankings = {}
    for spark_row in collect_checked(queries.where(is_selected)):
        row = spark_row.asDict()
        query_id = row["query_id"]
        query_documents, ranked_list = documents[query_id], lists.get(query_id, {})
        length = ranked_list.get("length", 0)
        if ranked_list and not ranked_list["grade_count"] and _has_judged_top_results(row):
            # A ranking that was rebuilt from a night in format 1 has no grades.
            query_documents = [{**document, "mark": None} for document in query_documents]
        stored_rankings[query_id] = StoredRanking(
            date=row["date"],
            scores={name: row[key] for name, key in columns.items() if row.get(key) is not None},
            documents=query_documents if row["known_depth"] else None,
            length=length,
            list_count=ranked_list.get("list_count", 0),
        )
    return stored_rankings


def _has_judged_top_results(row: Row) -> bool:
    """Return whether a query's stored counts show a judged document among its top results."""
    shown_count, unjudged_count = (row.get(f"{name}_{TOP_DEPTH}") for name in ("shown", "unjudged"))
    if shown_count is None or unjudged_count is None:  # Format 1 has no such counts.
        return bool(row["tp"])
    return bool(shown_count > unjudged_count)


def _find_worst_lists(rankings: Rankings) -> dict[str, Row]:
    """Return each query's `list_count` and `grade_count`, and its worst `list_id` and `length`."""
    keys = ["query_id", "list_id"]
    gains = rankings.documents.groupBy(*keys).agg(
        sum_discounted_gain().alias("gain"), F.count("grade").alias("grade_count")
    )
    worst_list = F.min(F.struct(F.coalesce("gain", F.lit(0.0)).alias("gain"), "list_id", "length"))
    worst_lists = (
        rankings.lists.join(gains, keys, "left")
        .groupBy("query_id")
        .agg(
            worst_list.alias("worst"),
            F.count("*").alias("list_count"),
            F.sum("grade_count").alias("grade_count"),
        )
    )
    return {
        row.query_id: {
            **row.worst.asDict(),
            "list_count": row.list_count,
            "grade_count": row.grade_count,
        }
        for row in collect_checked(worst_lists)
    }


def _collect_documents(
    rankings: Rankings, lists: dict[str, Row], depth: int, relevance_level: float
) -> list[Row]:
    """Return the annotated documents of `lists` down to rank `depth`, in rank order."""
    if not lists:
        return []
    list_ids = {ranked_list["list_id"] for ranked_list in lists.values()}
    documents = rankings.documents.where(
        F.col("list_id").isin(*list_ids) & (F.col("rank") <= depth)
    ).select(
        "list_id",
        "query_id",
        "rank",
        "doc_id",
        F.lit(None).cast("double").alias("score"),
        "grade",
        classify_outcome(relevance_level).alias("mark"),
    )
    return [
        {key: value for key, value in row.asDict().items() if key != "list_id"}
        for row in sorted(collect_checked(documents), key=lambda row: row.rank)
        if row.list_id == lists[row.query_id]["list_id"]
    ]
