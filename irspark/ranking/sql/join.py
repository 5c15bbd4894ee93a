"""Joining a ranked run to the judgments, by query and document."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import add_null_columns, union_all
from irspark.datasets import LIST_KEY_SEPARATOR, Qrels, Run
from irspark.datasets.altered_ids import is_suspect
from irspark.datasets.stated_ranks import has_large_gaps
from irspark.datasets.validation import is_invalid_grade
from irspark.engine import Engine
from irspark.ranking.spec import TREND_COUNTERS, RankCheck, RankingSpec

# Columns of the per-query frame, which measures, checks and slices read.
RESULT_COUNT = "_listed"  # The number of documents in the run.
RETRIEVED_COUNT = "_retrieved"  # The number of those within the depth and the threshold.
REQUEST_COUNT = "_served"  # The number of ranked lists in the run, including empty ones.
NON_CONTIGUOUS = "_scattered"  # Positive if streaming saw only some of a list's rows.
SUSPECT_IDS = "_suspect_ids"  # Positive if a spreadsheet may have altered a document id.
# `rising` and `falling` give the direction of the scores as the stated rank increases.
RANK_FLAGS = ("lists", "rising", "falling", "irregular_first_rank", "tied_ranks", "incomplete")


@dataclass(frozen=True)
class RankedJudgments:
    """Everything that measures and checks read from a run. Both frames are far smaller than it.

    Attributes:
        rows: One row per judgment, with JUDGMENT_COLUMNS. `join_judgments` adds `doc` and `score`.
        counters: One row of counters per ranked list, or None if the counters are in `rows`.
        extra_columns: The Spark type of each additional column of `rows`, by name.
        backend_name: The backend that ranked the run, `sql` or `arrow`.
        pool: If the spec has a `pool_depth`, the backend's ranks with each document's `grade`.
    """

    rows: DataFrame
    counters: DataFrame | None
    extra_columns: Mapping[str, str] = field(default_factory=dict)
    backend_name: str = "sql"
    pool: DataFrame | None = None

    def build_counter_aggregates(self, spec: RankingSpec) -> dict[str, Column]:
        """Return the per-query aggregates that sum the counters in `rows`."""
        aggregates = {
            name: F.sum(name) for name in [*spec.counters, "served"] if name in self.extra_columns
        }
        if self.counters is not None:
            aggregates["suspect_judgments"] = F.sum("suspect_judgments")
        was_streamed = "scattered" in self.extra_columns
        aggregates[NON_CONTIGUOUS] = F.sum("scattered") if was_streamed else F.lit(0)
        return aggregates


def join_judgments(
    engine: Engine, qrels: Qrels, run: Run, ranks: DataFrame, spec: RankingSpec
) -> RankedJudgments:
    """Join `qrels` to `ranks`, the output of ranking `run`.

    If the run has requests, each list gets a copy of its query's judgments, keyed by the list.
    """
    is_small = run.is_small and qrels.is_small
    judgments = qrels.frame
    counters = count_lists(engine, run, ranks, spec, is_small)
    if spec.has_requests:
        counters = engine.cache_scope.cache(counters)
        lists = counters.select(F.col("query").alias("list"), run.query.alias("query"))
        list_key = F.coalesce("list", F.concat(F.lit(LIST_KEY_SEPARATOR), "query"))
        judgments = judgments.join(lists, "query", "left").select(
            list_key.alias("query"), "doc", "grade"
        )
    rows = merge_judged_pairs(engine, judgments, ranks, is_small).withColumns(
        {
            "rank": F.when(is_retrieved(spec), F.col("rank")),
            "suspect_judgments": is_suspect(F.col("doc")).cast("int"),
        }
    )
    return RankedJudgments(
        rows=rows,
        counters=counters.withColumn("served", F.lit(1)),
        extra_columns={"suspect_judgments": "int"},
        pool=add_grades(ranks, qrels, run.query, F.col("doc")) if spec.pool_depth else None,
    )


def add_grades(rows: DataFrame, qrels: Qrels, query: Column, doc: Column) -> DataFrame:
    """Return `rows` with the `grade` of each `query` and `doc`, or null if that is unjudged."""
    keys = {"judged_query": query, "judged_doc": doc}
    grades = qrels.frame.groupBy("query", "doc").agg(F.max("grade")).toDF(*keys, "grade")
    # Sail holds the left side in memory, and the judgments are the smaller one.
    graded = grades.join(rows.withColumns(keys), list(keys), "right")
    return graded.select(*rows.columns, "grade")


def count_lists(
    engine: Engine, run: Run, ranks: DataFrame, spec: RankingSpec, is_small: bool
) -> DataFrame:
    """Return the counters of each ranked list of `run`, including empty lists if they count."""
    counters = sum_counters(engine, ranks, spec, is_small)
    if spec.counts_empty_lists and (empty_lists := run.empty_lists) is not None:
        return counters.join(empty_lists.distinct(), "query", "full").fillna(0, ["listed"])
    return counters


def get_retrieved_count(spec: RankingSpec) -> Column:
    """Return how many of a list's documents are retrieved, from its counters."""
    count = F.coalesce("listed" if spec.threshold is None else "kept", F.lit(0))
    return F.least(count, F.lit(spec.depth)) if spec.depth else count


def is_retrieved(spec: RankingSpec) -> Column:
    """Return whether a row has a rank, and is within `spec.depth` and `spec.threshold`."""
    condition = F.col("rank").isNotNull()
    if spec.depth:
        condition &= F.col("rank") <= spec.depth
    if spec.threshold is not None:
        # Adding 0.0 turns -0.0 into 0.0. Sail treats -0.0 as less than 0.0.
        condition &= F.col("score") + 0.0 >= spec.threshold + 0.0
    return condition


def flag_invalid_judgments(qrels: DataFrame) -> DataFrame:
    """Return `query`, `doc` and `grade`, with an infinite grade for each invalid row."""
    is_invalid = F.col("query").isNull() | F.col("doc").isNull() | is_invalid_grade()
    grade = F.when(is_invalid, float("inf")).otherwise(F.col("grade") + 0.0)
    return qrels.select("query", "doc", grade.alias("grade"))


def build_row_hash() -> Column:
    """Return a hash of `doc` and `grade`.

    Its sum over a query is a fingerprint that depends on neither the row order nor the engine.
    """
    return F.shiftright(F.xxhash64("doc", "grade"), 32).cast("int")


def merge_judged_pairs(
    engine: Engine, qrels: DataFrame, ranks: DataFrame | None, is_small: bool
) -> DataFrame:
    """Return one row per judged (query, doc) pair, with its `rank` and `score` from `ranks`.

    The join is an aggregation, which also merges duplicate judgments and finds conflicting grades.
    """
    rows = add_null_columns(flag_invalid_judgments(qrels), rank="int", score="double")
    if ranks is not None:
        ranked = ranks.where(F.col("rank").isNotNull()).select("query", "doc", "rank", "score")
        rows = union_all([rows, add_null_columns(ranked, grade="double")])
    pairs = (
        engine.partition_by_query(rows, is_small)
        .groupBy("query", "doc")
        .agg(
            F.max("grade").alias("max_grade"),
            F.min("grade").alias("min_grade"),
            F.max("rank").alias("rank"),
            # At most one row has a score. Sail's max never returns -inf, so sum is used.
            F.sum("score").alias("score"),
        )
        .where(F.col("max_grade").isNotNull())
    )
    is_invalid = (F.col("min_grade") != F.col("max_grade")) | (F.col("max_grade") == float("inf"))
    grade = F.when(is_invalid, 0.0).otherwise(F.col("max_grade"))
    return pairs.select(
        "query", "doc", grade.alias("grade"), is_invalid.alias("flawed"), "rank", "score"
    ).withColumn("mark", build_row_hash())


def sum_counters(engine: Engine, ranks: DataFrame, spec: RankingSpec, is_small: bool) -> DataFrame:
    """Return one row per ranked list, with the sum of each counter in `ranks`."""
    counter_rows = ranks.where(F.col("faults").isNotNull()).select("query", *spec.counters)
    sums = (F.sum(name).alias(name) for name in spec.counters)
    return engine.partition_by_query(counter_rows, is_small).groupBy("query").agg(*sums)


def join_counters(
    aggregates: DataFrame, counters: DataFrame | None, spec: RankingSpec
) -> DataFrame:
    """Join the per-query `aggregates` to `counters`, or use their own counters if that is None.

    The join is a full outer join, so unanswered and unjudged queries are both counted. Each
    counter's name gets a leading underscore, which no measure's name has.
    """
    columns = {f"_{name}": F.coalesce(name, F.lit(0)) for name in spec.counters}
    columns[RETRIEVED_COUNT] = get_retrieved_count(spec)
    columns[REQUEST_COUNT] = F.coalesce("served", F.lit(0)).cast("long")
    columns |= {f"_{name}": flag for name, flag in build_rank_flags(spec).items()}
    joined = aggregates
    if counters is not None:
        # Only the Arrow backend includes the judgments' ids in `suspect_ids`.
        columns[SUSPECT_IDS] += F.coalesce("suspect_judgments", F.lit(0))
        joined = aggregates.join(counters, "query", "full")
    return joined.withColumns(columns).drop(*spec.counters, "served", "suspect_judgments")


def build_rank_flags(spec: RankingSpec) -> dict[str, Column]:
    """Return 0/1 columns, named from RANK_FLAGS, that describe a list's stated ranks.

    The ranks in TREC files are often stale, so for those only the trend is checked.
    """
    if not spec.rank_check:
        return {}
    result_count = F.col("listed")
    first_rank_count = F.col("first_ranks")
    flags = {"lists": result_count > 0}
    if spec.rank_check == "trend":
        score_sum, rank_sum, product_sum = map(F.col, TREND_COUNTERS)
        covariance = product_sum * result_count - score_sum * rank_sum
        tolerance = F.abs(product_sum * result_count) * 1e-10
        flags["rising"] = covariance > tolerance
        flags["falling"] = covariance < -tolerance
        flags["tied_ranks"] = first_rank_count > 1
        flags["irregular_first_rank"] = (result_count > 0) & (first_rank_count != 1)
    else:
        has_gaps = (first_rank_count == 0) | has_large_gaps(result_count, F.col("sum_rank"))
        flags["tied_ranks"] = F.col("rank_ties") > 0
        flags["incomplete"] = (result_count > 0) & has_gaps
    if spec.rank_check == "inversions":
        flags["rising"] = F.col("inversions") > 0
    return {name: F.when(flag, 1).otherwise(0) for name, flag in flags.items()}


def build_ranking_spec(run: Run, settings: Settings) -> RankingSpec:
    """Return the spec that ranks `run` under `settings`, with no pool and no streaming."""
    threshold = settings.threshold
    if threshold is not None:
        threshold = run.round_threshold(-threshold if run.order == "distance" else threshold)
    return RankingSpec(
        duplicates=settings.duplicates,
        threshold=threshold,
        rank_check=_select_rank_check(run),
        has_requests=run.has_requests,
        depth=settings.depth,
        counts_empty_lists=run.has_requests or settings.missing == "skip",
    )


def _select_rank_check(run: Run) -> RankCheck | None:
    if run.validates_ranks and run.order == "rank" and "rank" in run.roles:
        return "order"
    if not run.checks_rank:
        return None
    return "trend" if run.is_trec else "inversions"
