"""Scoring `Rankings` on any judgments, with the code that scores a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import alias_columns, count_where, shift_bits, union_all
from irspark.datasets import LIST_KEY_SEPARATOR
from irspark.engine import Engine
from irspark.measures import Measure, parse_measures
from irspark.measures.scorer import Scorer, list_copy_cutoffs
from irspark.ranking.spec import COPY_BITS, RankingSpec
from irspark.ranking.sql.join import RankedJudgments, merge_judged_pairs
from irspark.results.rankings import Rankings
from irspark.retrieval.diagnostic_aggregates import is_judged
from irspark.retrieval.per_query import score_lists, select_scores

_VARIANT_WIDTH = 4


@dataclass(frozen=True)
class RankingScorer:
    """Computes `measures` under the scoring options of `settings`."""

    engine: Engine
    settings: Settings
    measures: Sequence[Measure]
    is_small: bool = False  # whether one task is faster than several

    def score_rankings(self, rankings: Rankings, judgments: DataFrame) -> DataFrame:
        """Return the columns of `Result.get_scores` for each query of `judgments`.

        `judgments` has `query_id`, `doc_id` and `grade`. A query with no list is unanswered.
        """
        counts = [measure for name in ("tp", "fp", "fn") for measure in parse_measures(name)]
        measures = list({measure.name: measure for measure in [*counts, *self.measures]}.values())
        scorer = Scorer.from_measures(measures, self.settings)
        spec = RankingSpec(
            self.settings.duplicates,
            has_requests=True,
            copy_cutoffs=list_copy_cutoffs(measures, self.settings),
        )
        keys = rankings.lists.select("query_id", "list_id").join(judgments, "query_id", "right")
        list_judgments = keys.select(_build_key(), F.col("doc_id").alias("doc"), "grade")
        ranks = rankings.documents.select(
            _build_key(), F.col("doc_id").alias("doc"), "rank", F.lit(0.0).alias("score")
        )
        rows = merge_judged_pairs(self.engine, list_judgments, ranks, self.is_small)
        judged = RankedJudgments(
            rows.withColumn("suspect_judgments", F.lit(0)),
            _build_counters(rankings, spec),
            extra_columns={"suspect_judgments": "int"},
        )
        _, frame, _ = score_lists(self.engine, judged, scorer, self.settings, spec, is_ranked=False)
        return select_scores(frame.where(is_judged()), scorer, has_requests=True)

    def score_variants(self, variants: Sequence[tuple[Rankings, DataFrame]]) -> DataFrame:
        """Score each (rankings, judgments) in one job. The `variant` column is its index."""
        all_rankings, all_judgments = [], []
        for index, (rankings, judgments) in enumerate(variants):
            query_id = F.concat(F.lit(f"{index:0{_VARIANT_WIDTH}}"), "query_id").alias("query_id")
            all_rankings.append(
                Rankings(
                    rankings.lists.select(query_id, "list_id", "requests", "length", "depth"),
                    rankings.documents.select(query_id, "list_id", "rank", "doc_id"),
                )
            )
            all_judgments.append(judgments.select(query_id, "doc_id", "grade"))
        checkpoint = self.engine.cache_scope.checkpoint
        scores = self.score_rankings(
            Rankings.union(all_rankings).transform(checkpoint), checkpoint(union_all(all_judgments))
        )
        prefixed_id = F.col("query_id")
        columns = {
            "variant": prefixed_id.substr(1, _VARIANT_WIDTH).cast("int"),
            "query_id": prefixed_id.substr(F.lit(_VARIANT_WIDTH + 1), F.length(prefixed_id)),
        }
        return checkpoint(scores.withColumns(columns))


def _build_key() -> Column:
    list_id = F.coalesce(F.col("list_id").cast("string"), F.lit(""))
    return F.concat(list_id, F.lit(LIST_KEY_SEPARATOR), "query_id").alias("query")


def _build_counters(rankings: Rankings, spec: RankingSpec) -> DataFrame:
    """Return the counters of each list, as ranking its run would."""
    lists = rankings.lists
    counters: dict[str, Column] = dict.fromkeys(spec.counters, F.lit(0))
    counters |= {"listed": F.col("length"), "served": F.col("requests")}
    if spec.duplicates == "first":
        lists, copy_counters = _count_copies(rankings, spec)
        counters |= copy_counters
    return lists.select(_build_key(), *alias_columns(counters))


def _count_copies(rankings: Rankings, spec: RankingSpec) -> tuple[DataFrame, Mapping[str, Column]]:
    """A stored rank with no document holds a later copy of one."""
    keys = ["query_id", "list_id"]
    rank = F.when(F.col("rank") <= F.col("depth"), F.col("rank"))
    stored_count = F.least("length", "depth")
    rank_bit = shift_bits("left", F.lit(1), F.least(rank, F.lit(COPY_BITS)) - 1)
    all_bits = shift_bits("left", F.lit(1), F.least(stored_count, F.lit(COPY_BITS))) - 1
    aggregates = {
        "copies": F.max(all_bits) - F.sum(F.when(rank <= COPY_BITS, rank_bit).otherwise(0))
    }
    for cutoff in spec.copy_cutoffs:
        shown = F.max(F.least(stored_count, F.lit(cutoff)))
        aggregates[f"copies_{cutoff}"] = shown - count_where(rank <= cutoff)
    lists = (
        rankings.lists.join(rankings.documents, keys, "left")
        .groupBy(*keys, "requests", "length")
        .agg(*alias_columns(aggregates))
    )
    return lists, {name: F.col(name) for name in aggregates}
