"""Finding the labels that a baseline's night had and the qrels lack, as with daily clicks."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.operands import ComparedRun
from irspark.dataframe_utils import (
    add_null_columns,
    aggregate_fingerprint,
    alias_columns,
    count_where,
    select_queries,
    semi_join,
    union_aligned,
)
from irspark.datasets.query_attributes import REQUESTS_COLUMN
from irspark.measures.depth import TOP_DEPTH
from irspark.nightly.baselines.loader import BaselineLoader
from irspark.nightly.baselines.query_history import QueryHistory
from irspark.results.rankings import Rankings
from irspark.retrieval.rankings import select_judgments

LOST_LABEL_COLUMNS = {
    "pair_count": "long",  # the query's ranked pairs that were judged on their night
    "lost_count": "long",  # those of them that the qrels lack
    "has_lost_grades": "boolean",  # whether the grade of such a pair is stored
    "current_depth": "int",  # the `known_depth` of tonight's ranking, or null if there is none
    "is_same_ranking": "boolean",
}
# The labels belong to one night if tonight's qrels lack over this fraction of the baseline's.
_MAX_LOST_PAIR_FRACTION = 0.5
_PAIR = ["query_id", "doc_id"]


@dataclass(frozen=True)
class LostLabels:
    loader: BaselineLoader
    stored_run: ComparedRun  # of the baseline's main night
    history: QueryHistory

    def add_columns(self, queries: DataFrame) -> tuple[DataFrame, bool]:
        """Return `queries` with LOST_LABEL_COLUMNS, and whether the labels belong to one night.

        `queries` is `history.queries`, with the `current_fingerprint` of those that tonight scores.
        The columns are null if no label is lost.
        """
        rankings, candidate = self.history.rankings, self.loader.candidate
        unchanged = add_null_columns(queries, **LOST_LABEL_COLUMNS), False
        is_shared = F.col("current_fingerprint").isNotNull()
        may_have_lost = ~F.col("fingerprint").eqNullSafe(F.col("current_fingerprint"))
        may_have_lost &= F.col("tp").isNotNull()
        if candidate.result.judges_non_relevant:
            may_have_lost &= is_shared
        if not rankings or queries.where(may_have_lost).isEmpty():
            return unchanged

        queries = self._count_lost_pairs(rankings.documents).join(queries, "query_id", "right")
        if "rankings" not in self.stored_run.result.frames:
            queries = self._estimate_lost_pairs(queries, rankings)
        queries = self.loader.evaluator.engine.cache_scope.checkpoint(queries)
        ((lost_count, shared_lost_count, shared_pair_count),) = queries.agg(
            F.sum(F.when(may_have_lost, F.col("lost_count"))),
            *(F.sum(F.when(is_shared, F.col(name))) for name in ("lost_count", "pair_count")),
        ).collect()
        if not lost_count:
            return unchanged

        assert candidate.rankings
        current = candidate.rankings.compute_known_depths().toDF("query_id", "current_depth")
        for name, side in (("old_hash", rankings), ("new_hash", candidate.rankings)):
            current = current.join(
                self._hash_rankings(side).toDF("query_id", name), "query_id", "left"
            )
        is_same_ranking = F.coalesce(F.col("old_hash") == F.col("new_hash"), F.lit(False))
        queries = (
            current.join(queries, "query_id", "right")
            .withColumn("is_same_ranking", is_same_ranking)
            .drop("old_hash", "new_hash")
        )
        return queries, _is_mostly_lost(shared_lost_count, shared_pair_count)

    def have_nightly_clicks(self) -> bool:
        """Return whether a document has a label only on the nights when it is served.

        Such labels favour neither night, unlike clicks that were collected over many nights.
        """
        stored, candidate = self.history.rankings, self.loader.candidate
        if candidate.result.judges_non_relevant or not (stored and candidate.rankings):
            return False
        served = select_queries(stored.documents, candidate.rankings.compute_known_depths())
        dropped = served.join(candidate.rankings.documents, _PAIR, "left_anti")
        (totals,) = (
            self._count_lost_pairs(dropped).agg(F.sum("lost_count"), F.sum("pair_count")).collect()
        )
        return _is_mostly_lost(*totals)

    def _count_lost_pairs(self, documents: DataFrame) -> DataFrame:
        labels = self.loader.evaluator.labels
        judged = documents.where(F.col("grade").isNotNull()).select(*_PAIR)
        if labels.exclusions:  # These were not lost.
            judged = judged.join(select_judgments(labels.exclusions), _PAIR, "left_anti")
        pairs = (
            judged.join(select_judgments(labels.qrels), _PAIR, "left")
            .groupBy(*_PAIR)
            .agg(F.count("grade").alias("match_count"))
        )
        lost_count = count_where(F.col("match_count") == 0)
        counts = {"pair_count": F.count("*"), "lost_count": lost_count}
        return (
            pairs.groupBy("query_id")
            .agg(*alias_columns(counts))
            .withColumn("has_lost_grades", F.col("lost_count") > 0)
        )

    def _estimate_lost_pairs(self, queries: DataFrame, rankings: Rankings) -> DataFrame:
        """Fill the counts for rankings that were rebuilt from format 1 without their grades.

        Those have every document that is judged today. They had at least `tp` judged documents, so
        fewer today means that some are lost.
        """
        stored, candidate = self.stored_run.result, self.loader.candidate.result
        if stored.exclusion_fingerprint != candidate.exclusion_fingerprint:
            return queries
        judged = semi_join(
            rankings.documents.select(*_PAIR).distinct(),
            select_judgments(self.loader.evaluator.qrels).select(*_PAIR),
        )
        match_counts = judged.groupBy("query_id").agg(F.count("*").alias("match_count"))
        hit_count = F.floor(F.col("tp") / F.greatest(REQUESTS_COLUMN, F.lit(1)))
        is_rebuilt = (F.col("date") == stored.manifest["night"]["date"]) & (
            F.col("known_depth") > 0
        )
        pair_count = F.when(is_rebuilt & (hit_count > 0), hit_count)
        lost_count = pair_count - F.least(pair_count, F.coalesce("match_count", F.lit(0)))
        columns = {
            "pair_count": F.coalesce("pair_count", pair_count),
            "lost_count": F.coalesce("lost_count", lost_count),
        }
        return (
            match_counts.join(queries, "query_id", "right").withColumns(columns).drop("match_count")
        )

    def _hash_rankings(self, rankings: Rankings) -> DataFrame:
        documents = rankings.documents.where(F.col("rank") <= self.loader.config.ranking_depth)
        return documents.groupBy("query_id").agg(
            aggregate_fingerprint(["list_id", "rank", "doc_id"])
        )


def add_zero_scores(scores: DataFrame, lists: DataFrame) -> DataFrame:
    """Return `scores`, with a row for each query of `lists`, in which no result is relevant."""
    result_count, request_count = F.sum(F.col("length") * F.col("requests")), F.sum("requests")
    counts = {"fp": result_count}
    if REQUESTS_COLUMN in scores.columns:
        counts[REQUESTS_COLUMN] = request_count
        counts[f"shown_{TOP_DEPTH}"] = F.least(
            result_count / request_count, F.lit(float(TOP_DEPTH))
        )
    return union_aligned([scores, lists.groupBy("query_id").agg(*alias_columns(counts))]).fillna(0)


def _is_mostly_lost(lost_count: int | None, pair_count: int | None) -> bool:
    return (lost_count or 0) > _MAX_LOST_PAIR_FRACTION * (pair_count or 0)
