"""The rankings of a few queries, with each document annotated as TP, FP, unjudged or FN."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import collect_checked
from irspark.datasets import Run
from irspark.ranking import rank_all_documents
from irspark.ranking.sql.join import RankedJudgments
from irspark.retrieval.evaluator import RunEvaluator


@dataclass(frozen=True)
class AnnotatedRankings:
    """One run's rankings for selected queries, joined with their judgments."""

    evaluator: RunEvaluator  # Its qrels are restricted to the selected queries.
    run: Run
    ranks: DataFrame
    judgments: RankedJudgments
    # The key of each answered query's ranked list. Of several requests, it has the lowest DCG.
    list_keys: Sequence[str]

    @classmethod
    def from_run(
        cls, evaluator: RunEvaluator, run: Run, query_ids: Sequence[str]
    ) -> "AnnotatedRankings":
        """Rank the documents that `run` has for `query_ids`."""
        engine = evaluator.engine
        with evaluator.guard_read(run):
            restricted = evaluator.replace_qrels(
                evaluator.qrels.filter_queries(engine.cache_scope, query_ids)
            )
            run = run.filter_queries(engine.cache_scope, query_ids)
        ranks = rank_all_documents(engine.cache_scope, run, restricted.build_ranking_spec(run))
        judgments = restricted.join_judgments(engine.cache_scope, run, ranks)
        return cls(restricted, run, ranks, judgments, _find_worst_list_keys(run, judgments))

    def annotate_documents(self, depth: int) -> DataFrame:
        """Return each query's first `depth` documents, and all its other relevant documents."""
        run = self.run
        ranks, grades = self.ranks, self.judgments.rows
        if run.has_requests and self.list_keys:
            is_selected = F.col("query").isin(*self.list_keys)
            ranks, grades = ranks.where(is_selected), grades.where(is_selected)
        documents = (
            ranks.where(self.evaluator.is_retrieved(run))
            .select("query", "doc", "rank", "score")
            .join(grades.select("query", "doc", "grade"), ["query", "doc"], "full")
        )
        relevance_level = self.evaluator.settings.relevance_level
        has_scores = run.order in ("score", "distance")
        score = run.restore_score(F.col("score")) if has_scores else F.lit(None).cast("double")
        is_included = (F.col("grade") >= relevance_level) | (F.col("rank") <= depth)
        return documents.where(is_included).select(
            run.query.alias("query_id"),
            "rank",
            F.col("doc").alias("doc_id"),
            score.alias("score"),
            "grade",
            classify_outcome(relevance_level).alias("mark"),
        )


def _find_worst_list_keys(run: Run, judgments: RankedJudgments) -> list[str]:
    """Return the key of each query's ranked list with the lowest DCG."""
    gains = judgments.rows.groupBy("query").agg(sum_discounted_gain().alias("gain"))
    ranked_lists = run.frame.select("query").distinct().join(gains, "query", "left")
    worst_list = F.min(F.struct(F.coalesce("gain", F.lit(0.0)).alias("gain"), "query"))
    worst_lists = ranked_lists.groupBy(run.query.alias("query_id")).agg(worst_list.alias("worst"))
    return [row.worst.query for row in collect_checked(worst_lists)]


def sum_discounted_gain() -> Column:
    """Return the aggregate for the DCG of rows that have a `grade` and a `rank`."""
    return F.sum(F.greatest("grade", F.lit(0.0)) / F.log2(F.col("rank") + 1))


def classify_outcome(relevance_level: float) -> Column:
    """Return "TP", "FP", "unjudged" or "FN" for a row that has a `grade` and a `rank`."""
    return (
        F.when(F.col("rank").isNull(), "FN")
        .when(F.col("grade") >= relevance_level, "TP")
        .when(F.col("grade").isNotNull(), "FP")
        .otherwise("unjudged")
    )
