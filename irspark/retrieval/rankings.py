"""Extracting a run's `Rankings` from its ranks."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import select_queries
from irspark.datasets import Qrels, Run
from irspark.engine import Engine
from irspark.ranking.spec import EVERY_RANK, RankingSpec
from irspark.ranking.sql.join import count_lists, get_retrieved_count, is_retrieved
from irspark.results.rankings import Rankings


def get_pool_depth(run: Run, depth: int) -> int:
    """An unranked set has no first documents, so all of it is pooled."""
    return min(depth, EVERY_RANK) if run.order else EVERY_RANK


def build_rankings(
    engine: Engine,
    run: Run,
    ranks: DataFrame,
    spec: RankingSpec,
    queries: DataFrame | None = None,
    keeps_judged: bool = False,
) -> Rankings:
    """Return the first `spec.pool_depth` documents of `queries`, by default of every query.

    `ranks` is the output of ranking `run`, cached in `engine`. Its `grade` is kept if it has one.
    With `keeps_judged`, its deeper documents are included, so that any measure can be computed on
    the labels that it was ranked against.
    """
    lists = count_lists(engine, run, ranks, spec, run.is_small).select(
        "query",
        run.query.alias("query_id"),
        get_retrieved_count(spec).cast("long").alias("length"),
    )
    if queries is not None:
        lists = select_queries(lists, queries)
    grade = ["grade"] if "grade" in ranks.columns else []
    documents = ranks.where(is_retrieved(spec)).select("query", "rank", "doc", *grade)
    if not keeps_judged:
        documents = documents.where(F.col("rank") <= spec.pool_depth)
    if run.has_requests:
        lists = engine.cache_scope.cache(_merge_equal_lists(lists, documents))
        documents = lists.select("query", "query_id", "list_id").join(documents, "query")
    else:
        list_id = F.lit(0).cast("long")
        lists = lists.withColumns({"list_id": list_id, "requests": F.lit(1).cast("long")})
        lists = engine.cache_scope.cache(lists)
        documents = documents.withColumns({"query_id": F.col("query"), "list_id": list_id})
    lists.count()  # fills the caches while the caller guards the read
    depth = F.lit(spec.pool_depth).alias("depth")
    return Rankings(
        lists.select("query_id", "list_id", "requests", "length", depth),
        documents.select("query_id", "list_id", "rank", F.col("doc").alias("doc_id"), *grade),
    )


def select_query_ids(scores: DataFrame, rankings: Rankings) -> DataFrame:
    """Return the distinct ids of the queries that are scored or ranked."""
    return scores.select("query_id").unionByName(rankings.lists.select("query_id")).distinct()


def select_judgments(qrels: Qrels) -> DataFrame:
    """Return `query_id`, `doc_id` and `grade`. A pair may occur twice, with the same grade."""
    return qrels.frame.withColumnsRenamed({"query": "query_id", "doc": "doc_id"})


def add_stored_grades(judgments: DataFrame, documents: DataFrame) -> DataFrame:
    """Return `judgments`, and the stored grade of each of `documents` that they no longer have."""
    if "grade" not in documents.columns:
        return judgments
    pair = ["query_id", "doc_id"]
    stored = documents.where(F.col("grade").isNotNull()).select(*pair, "grade").distinct()
    return judgments.unionByName(stored.join(judgments, pair, "left_anti"))


def _merge_equal_lists(lists: DataFrame, documents: DataFrame) -> DataFrame:
    """Keep one of each query's equal lists, with its `list_id` and its number of `requests`."""
    row_hash = F.shiftright(F.xxhash64("doc", "rank"), 20)  # The sum must not overflow.
    digests = documents.groupBy("query").agg(F.sum(row_hash).alias("digest"))
    list_id = F.xxhash64(F.coalesce("digest", F.lit(0).cast("long")), "length").alias("list_id")
    return (
        lists.join(digests, "query", "left")
        .groupBy("query_id", list_id, "length")
        .agg(F.min("query").alias("query"), F.count("*").alias("requests"))
    )
