"""Ranking with DataFrame operations only, for any row order and any number of rows per query."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from irspark.dataframe_utils import (
    add_null_columns,
    alias_columns,
    count_where,
    shift_bits,
    union_all,
)
from irspark.datasets.altered_ids import is_suspect
from irspark.engine import Engine
from irspark.ranking.spec import COPY_BITS, SCORE_BOUND, SORT_KEYS, RankingSpec


def rank_by_window(
    engine: Engine, run: DataFrame, qrels: DataFrame | None, spec: RankingSpec, is_small: bool
) -> DataFrame:
    """Rank `run` in one shuffle, and return `spec.columns`.

    If `qrels` is provided, only its documents and each query's top `spec.pool` are returned.
    """
    rows = engine.partition_by_query(_union_run_and_qrels(run, qrels, spec), is_small)
    pairs = _rank_pairs(engine, rows, spec, has_qrels=qrels is not None)
    pairs = pairs.withColumn("suspect_ids", is_suspect(F.col("doc")).cast("int"))
    if "rank_ties" in spec.counters:
        pairs = _flag_rank_conflicts(pairs, spec)
    return _collapse_unjudged(engine, pairs, spec)


def _union_run_and_qrels(run: DataFrame, qrels: DataFrame | None, spec: RankingSpec) -> DataFrame:
    """Return the rows of both. `listed` is null for a judgment, and `score` for an invalid row."""
    score = F.col("score")
    is_valid = F.col("query").isNotNull() & F.col("doc").isNotNull() & ~F.isnan(score)
    rows = run.withColumns({"score": F.when(is_valid, score), "listed": F.lit(True)})
    if spec.rank_check == "order":
        rows = rows.withColumn("stated_rank", -score)
    if qrels is None:
        return rows
    missing_types = {"score": "double", "listed": "boolean"}
    if spec.rank_check:
        missing_types["stated_rank"] = "double"
    return union_all([rows, add_null_columns(qrels.select("query", "doc"), **missing_types)])


def _rank_pairs(engine: Engine, rows: DataFrame, spec: RankingSpec, has_qrels: bool) -> DataFrame:
    """Return one row for each (query, doc) pair of the run, with its rank and counters.

    One aggregation both joins the judgments and finds duplicates. The window reuses its
    partitioning.
    """
    score = F.col("score")
    sort_columns = [
        F.desc(name) if direction == "descending" else F.asc(name) for name, direction in SORT_KEYS
    ]
    rank = F.row_number().over(Window.partitionBy("query").orderBy(*sort_columns))
    copy_count = F.count("score")
    reaches_threshold = score >= F.lit(spec.threshold)
    aggregates = {
        "score": engine.aggregate_max(score),
        "faults": F.count("listed") - copy_count,
        "repeats": F.greatest(copy_count - 1, F.lit(0)),
        "is_selected": count_where(F.col("listed").isNull()) > 0 if has_qrels else F.lit(True),
        "listed": F.least(copy_count, F.lit(1)),
        "kept": F.least(count_where(reaches_threshold), F.lit(1)),
    }
    if spec.rank_check:
        aggregates["stated_rank"] = F.min("stated_rank")

    keeps_duplicates = spec.duplicates == "first"
    if keeps_duplicates:
        # Every copy of a document occupies a rank, so rows are ranked before they are merged.
        rows = rows.withColumn("row_rank", F.when(score.isNotNull(), rank))
        duplicate_bits = F.sum(_rank_to_bit(F.col("row_rank"))) - _rank_to_bit(F.min("row_rank"))
        aggregates |= {
            "listed": copy_count,
            "kept": count_where(reaches_threshold),
            "rank": F.min("row_rank"),
            "copies": F.coalesce(duplicate_bits, F.lit(0)),
        }
        for cutoff in spec.copy_cutoffs:
            is_counted = F.col("row_rank") <= spec.get_copy_limit(cutoff)
            is_counted &= reaches_threshold if spec.threshold is not None else F.lit(True)
            aggregates[f"copies_{cutoff}"] = F.greatest(count_where(is_counted) - 1, F.lit(0))
    pairs = (
        rows.groupBy("query", "doc")
        .agg(*alias_columns(aggregates))
        .where(score.isNotNull() | (F.col("faults") > 0))
    )
    return pairs if keeps_duplicates else pairs.withColumn("rank", rank)


def _flag_rank_conflicts(pairs: DataFrame, spec: RankingSpec) -> DataFrame:
    """Add `inversions` and `rank_ties`, which compare consecutive stated ranks in score order."""
    score = F.col("score")
    stated_rank = F.when(~F.isnan("stated_rank"), F.col("stated_rank") + 0.0)
    by_score = Window.partitionBy("query").orderBy(stated_rank.isNull(), score.desc(), stated_rank)
    previous_rank = F.lag(stated_rank).over(by_score)
    is_tie = previous_rank == stated_rank
    if spec.rank_check == "inversions":
        is_tie &= F.lag(score).over(by_score) != score
    flags = {"inversions": previous_rank > stated_rank, "rank_ties": is_tie}
    return pairs.withColumns({name: flag.cast("int") for name, flag in flags.items()})


def _collapse_unjudged(engine: Engine, pairs: DataFrame, spec: RankingSpec) -> DataFrame:
    """Merge each query's pairs that are not returned into one row of counters with a null `doc`."""
    score = F.col("score")
    clipped_score = F.greatest(F.least(score, F.lit(SCORE_BOUND)), F.lit(-SCORE_BOUND))
    stated_rank = F.coalesce("stated_rank", F.lit(0.0))
    derived_counters = {
        "sum_score": clipped_score,
        "sum_rank": stated_rank,
        "sum_product": clipped_score * stated_rank,
        "first_ranks": (stated_rank == 1).cast("int"),
    }
    counter_sums = [
        F.sum(derived_counters.get(name, F.col(name))).cast(data_type).alias(name)
        for name, data_type in spec.counters.items()
    ]
    is_returned = F.col("is_selected") | (F.col("rank") <= spec.pool_depth)
    return (
        pairs.withColumn("doc", F.when(is_returned & score.isNotNull(), F.col("doc")))
        .groupBy("query", "doc")
        .agg(
            engine.aggregate_max(score).alias("score"),
            F.max("rank").alias("rank"),
            *counter_sums,
        )
        .withColumn("rank", F.when(F.col("doc").isNotNull(), F.col("rank")))
    )


def _rank_to_bit(rank: Column) -> Column:
    """Return 1 << (rank - 1), or null if `rank` exceeds COPY_BITS."""
    bit = shift_bits("left", F.lit(1), F.least(rank, F.lit(COPY_BITS)) - 1)
    return F.when(rank <= COPY_BITS, bit)
