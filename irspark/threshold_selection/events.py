"""Converting a run or a classifier's table to the events of `ranking.threshold_curve`.

An event has a `score`, and the amounts that it adds to TP (`hit`) and to FP (`miss`) at every
threshold up to that score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.classification.counts import GroupedCounts
from irspark.dataframe_utils import alias_columns, semi_join, union_all
from irspark.datasets import Run
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.ranking import rank_all_documents
from irspark.ranking.sql.join import RETRIEVED_COUNT
from irspark.retrieval.diagnostic_aggregates import is_counted
from irspark.retrieval.evaluator import RunEvaluator


@dataclass(frozen=True)
class CurveEvents:
    """The events of one run or table. `frame` is valid only while `scoped_engine` is open."""

    run_name: str
    scoped_engine: Engine
    frame: DataFrame
    relevant_total: float  # the count, or the total weight, of the relevant rows
    threshold: Column  # converts `score` to the value that the user would pass as a threshold
    warnings: Sequence[str]
    unmerged_row_count: int | None = None  # known only if few scores are tied


def build_classifier_events(
    scoped_engine: Engine, run_name: str, counts: GroupedCounts, is_weighted: bool
) -> CurveEvents:
    events = counts.build_events()
    return CurveEvents(
        run_name=run_name,
        scoped_engine=scoped_engine,
        frame=events if is_weighted else events.select("score", "hit", "miss"),
        relevant_total=counts.sum_positive_weights(),
        threshold=counts.dataset.restore_score(F.col("score")),
        warnings=counts.warnings,
        unmerged_row_count=counts.unmerged_row_count,
    )


def build_run_events(
    evaluator: RunEvaluator, scoped_engine: Engine, run_name: str, run: Run, by_rank: bool
) -> CurveEvents:
    """Return the events of `run`. With `by_rank`, a document's score is its negated rank."""
    settings = evaluator.settings
    all_ranks = None if by_rank else _rank_if_filtered(evaluator, scoped_engine, run)
    ranks = evaluator.rank_run(scoped_engine.cache_scope, run) if all_ranks is None else all_ranks
    judgments = evaluator.join_judgments(scoped_engine.cache_scope, run, ranks)
    judgments = replace(judgments, rows=scoped_engine.cache_scope.cache(judgments.rows))
    scored_run = evaluator.score_judgments(run, judgments, evaluator.build_scorer(run))
    relevant_retrieved = judgments.rows.where(
        F.col("rank").isNotNull() & (F.col("grade") >= settings.relevance_level)
    )

    judged_lists = scored_run.lists.where(is_counted(settings))
    if by_rank:
        rank = F.explode(F.sequence(F.lit(1), F.col(RETRIEVED_COUNT).cast("int"))).alias("rank")
        retrieved = judged_lists.where(F.col(RETRIEVED_COUNT) > 0).select("query", rank)
        retrieved = retrieved.withColumn("score", -F.col("rank"))
        relevant_retrieved = relevant_retrieved.withColumn("score", -F.col("rank"))
    else:
        retrieved = run.frame if all_ranks is None else all_ranks.where(evaluator.is_retrieved(run))
        if scored_run.diagnostics.unjudged_query_count:
            retrieved = semi_join(retrieved, judged_lists.select("query"))

    def select_events(
        frame: DataFrame, query: Column, score: Column, hit: Column, miss: float
    ) -> DataFrame:
        columns = {"score": score.cast("double") + 0.0, "hit": hit * 1.0, "miss": F.lit(miss)}
        # With a single query, the sampling unit is the row, as it is for a classifier.
        if not run.is_single_query:
            columns = {"query": query, **columns}
        return frame.select(*alias_columns(columns))

    totals = {
        row["measure"]: row["value"] for row in scored_run.metrics.rows if row["average"] == "sum"
    }
    score = F.col("score")
    # Every retrieved document adds an FP, which a relevant one cancels and replaces with a TP.
    # The relevant documents that were not retrieved have a null score.
    event_frames = [
        select_events(retrieved, run.query, score, hit=F.lit(0), miss=1.0),
        select_events(relevant_retrieved, run.query, score, hit=F.lit(1), miss=-1.0),
        select_events(scored_run.frame, F.col("query"), F.lit(None), hit=F.col("fn"), miss=0.0),
    ]
    return CurveEvents(
        run_name=run_name,
        scoped_engine=scoped_engine,
        frame=union_all(event_frames),
        relevant_total=totals["tp"] + totals["fn"],
        threshold=(-score).cast("long") if by_rank else run.restore_score(score),
        warnings=scored_run.diagnostics.list_warnings(run_name, evaluator.qrels, run),
    )


def _rank_if_filtered(evaluator: RunEvaluator, scoped_engine: Engine, run: Run) -> DataFrame | None:
    """Return the ranked documents if ranking decides which rows of `run` count, or else None."""
    settings = evaluator.settings
    if settings.depth and settings.duplicates == "first":
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "{option:duplicates=first} and {option:depth} can be combined only with "
            "{option:by_rank=True}. Remove one of the two.",
        )
    if settings.depth:
        return evaluator.rank_run(scoped_engine.cache_scope, run, pool=settings.depth)
    if settings.duplicates == "best":
        return rank_all_documents(scoped_engine.cache_scope, run, evaluator.build_ranking_spec(run))
    return None
