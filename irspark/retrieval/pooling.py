"""The unjudged documents that are worth judging."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import add_null_columns, semi_join, union_all
from irspark.datasets import Run
from irspark.engine import Engine
from irspark.retrieval.audit import sample_queries
from irspark.retrieval.evaluator import RunEvaluator, create_evaluator
from irspark.retrieval.rankings import get_pool_depth
from irspark.sources.snapshot import guard_source_read


def pool_unjudged_pairs(
    engine: Engine,
    qrels: Any,
    runs: Mapping[str, Any],
    depth: int,
    queries: Any,
    settings: Settings,
) -> DataFrame:
    """Return the pairs among any run's first `depth` documents that the qrels lack."""
    evaluator = create_evaluator(engine, qrels, replace(settings, measures=["tp"]), queries=queries)
    pools, query_frames = [], []
    for run in evaluator.load_runs(runs, allows_classifier=True).values():
        with engine.open_cache_scope() as scope, evaluator.guard_read(run):
            ranks = evaluator.rank_run(scope, run, pool=get_pool_depth(run, depth))
            judgments = evaluator.join_judgments(scope, run, ranks)
            # Scoring also runs every validation.
            scored_run = evaluator.score_judgments(run, judgments, evaluator.build_scorer(run))
            pools.append(select_top_documents(evaluator, run, ranks, depth))
            query_frames.append(scored_run.served_queries.select("query"))
    pool = union_all(pools)
    if settings.audit:
        pool = semi_join(pool, sample_queries(union_all(query_frames).distinct(), settings))
    return select_unjudged_pairs(evaluator, pool)


def select_top_documents(
    evaluator: RunEvaluator, run: Run, ranks: DataFrame, depth: int
) -> DataFrame:
    """Return each query's first `depth` documents, cached so that they outlive `ranks`."""
    is_pooled = F.col("rank") <= get_pool_depth(run, depth)
    rows = ranks.where(is_pooled & evaluator.is_retrieved(run))
    if run.has_requests:
        rows = rows.groupBy(run.query.alias("query"), "doc").agg(F.min("rank").alias("rank"))
    documents = evaluator.engine.cache_scope.cache(rows.select("query", "doc", "rank"))
    documents.count()  # fills the cache
    return documents


def select_unjudged_pairs(evaluator: RunEvaluator, pool: DataFrame) -> DataFrame:
    """Return the pairs of `pool` that the qrels lack, with the best rank and the number of runs."""
    qrels = evaluator.qrels
    aggregates = F.min("rank").alias("rank"), F.count("*").alias("runs")
    pairs = pool.groupBy("query", "doc").agg(*aggregates)
    with guard_source_read([qrels.snapshot]):
        pairs = evaluator.engine.cache_scope.cache(
            pairs.join(qrels.frame, ["query", "doc"], "left_anti")
        )
        pairs.count()  # fills the cache
    pairs = pairs.withColumnsRenamed({"query": "query_id", "doc": "doc_id"})
    if evaluator.query_texts is None:
        return add_null_columns(pairs, text="string")
    return pairs.join(evaluator.query_texts, "query_id", "left")
