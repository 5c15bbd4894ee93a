"""Splitting each query's change among its causes, by scoring the steps between its two rankings.

    the baseline
    without the documents that the candidate lacks     the step is `lost`
    the shared documents in the candidate's order      `reordered`
    with the candidate's new, judged documents         `gained`
    the candidate, with its new, unjudged documents    `unjudged`

If unjudged documents took the place of lost ones, that fraction of `lost` is `unjudged` too.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from irspark.comparison.sample import QuerySample
from irspark.dataframe_utils import alias_columns, count_where, safe_divide, union_all
from irspark.measures import Measure
from irspark.results.gate_records import MovedDocument
from irspark.results.rankings import Rankings

DOCUMENT_CAUSES = ("lost", "gained", "reordered", "unjudged")
_PAIR = ["query_id", "doc_id"]
_PINNED_DEPTH = 3
_MIN_MOVED_QUERIES, _MIN_MOVED_FRACTION = 3, 0.25


class CauseAnalyzer:
    """Compares the documents of the sampled queries, down to `depth`."""

    def __init__(self, sample: QuerySample, depth: int) -> None:
        self.sample = sample
        self._checkpoint = sample.scorer.engine.cache_scope.checkpoint
        self._operands = [
            Rankings(rankings.lists, rankings.documents.where(F.col("rank") <= depth))
            for rankings in (sample.baseline, sample.candidate)
        ]
        baseline_ranks, candidate_ranks = (
            rankings.documents.groupBy(*_PAIR).agg(F.min("rank").alias(name))
            for rankings, name in zip(self._operands, ("old_rank", "new_rank"), strict=True)
        )
        grades = sample.judgments.groupBy(*_PAIR).agg(F.max("grade").alias("grade"))
        self._pairs = self._checkpoint(
            baseline_ranks.join(candidate_ranks, _PAIR, "full").join(grades, _PAIR, "left")
        )

    def compute_parts(self, measures: Sequence[Measure]) -> DataFrame:
        """Return `query_id`, and `CAUSE_FIELD` for each of DOCUMENT_CAUSES and of `measures`."""
        is_old, is_new = F.col("old_rank").isNotNull(), F.col("new_rank").isNotNull()
        is_judged = F.col("grade").isNotNull() | F.lit(self.sample.is_fully_judged)
        baseline, candidate = self._operands
        steps = [
            (baseline, is_old),
            (baseline, is_new),
            (candidate, is_old),
            (candidate, is_old | is_judged),
            (candidate, is_new),
        ]
        scores = replace(self.sample.scorer, measures=measures).score_variants(
            [
                (self._condense_rankings(rankings, is_kept), self.sample.judgments)
                for rankings, is_kept in steps
            ]
        )
        step_scores = {
            f"step_{step}_{measure.field}": F.sum(
                F.when(F.col("variant") == step, F.col(measure.field))
            )
            for measure in measures
            for step in range(len(steps))
        }
        replaced_count = F.greatest(count_where(~is_old), count_where(~is_new))
        fractions = self._pairs.groupBy("query_id").agg(
            safe_divide(count_where(~is_old & ~is_judged), replaced_count).alias(
                "unjudged_fraction"
            )
        )
        parts: dict[str, Column] = {}
        for measure in measures:
            values = [F.col(f"step_{step}_{measure.field}") for step in range(len(steps))]
            lost, reordered, gained, unjudged = (
                after - before for before, after in pairwise(values)
            )
            lost_to_unjudged = lost * F.coalesce("unjudged_fraction", F.lit(0.0))
            amounts = lost - lost_to_unjudged, gained, reordered, unjudged + lost_to_unjudged
            parts |= {
                f"{cause}_{measure.field}": amount
                for cause, amount in zip(DOCUMENT_CAUSES, amounts, strict=True)
            }
        by_query = scores.groupBy("query_id").agg(*alias_columns(step_scores))
        return self._checkpoint(
            by_query.join(fractions, "query_id", "left").select("query_id", *alias_columns(parts))
        )

    def find_moved_documents(self, is_regressed: Column, level: float) -> list[MovedDocument]:
        """Return the document that rose, and the one that vanished, in many regressed queries.

        `is_regressed` selects rows of `sample.queries`. `level` is the relevance level.
        """
        weight = (1 / F.col("probability")).alias("weight")
        regressed = self.sample.queries.where(is_regressed).select("query_id", weight)
        old_rank, new_rank = F.col("old_rank"), F.col("new_rank")
        is_relevant = F.coalesce(F.col("grade") >= level, F.lit(False))
        # A document also rises by one rank if another is removed above it.
        has_jumped = (old_rank - new_rank > 1) | ((new_rank == 1) & (old_rank > 1))
        has_risen = (new_rank <= _PINNED_DEPTH) & F.coalesce(has_jumped, F.lit(True))
        movement = F.when(has_risen & ~is_relevant, "rose").when(
            new_rank.isNull() & is_relevant, "vanished"
        )
        counts = self._checkpoint(
            regressed.join(self._pairs, "query_id")
            .groupBy("doc_id", movement.alias("movement"))
            .agg(F.sum("weight").alias("queries"))
        )
        regressed_count = regressed.agg(F.sum("weight")).collect()[0][0] or 0
        leaders = union_all(
            [
                counts.where(F.col("movement") == name)
                .orderBy(F.desc("queries"), "doc_id")
                .limit(2)
                for name in ("rose", "vanished")
            ]
        ).collect()
        min_count = max(_MIN_MOVED_QUERIES, _MIN_MOVED_FRACTION * regressed_count)
        return [
            MovedDocument(
                doc_id=row.doc_id,
                movement=row.movement,
                queries=round(row.queries),
                regressed_queries=round(regressed_count),
            )
            for row in sorted(leaders, key=lambda row: row.movement)
            if row.queries >= min_count
            and all(
                other.queries < row.queries
                for other in leaders
                if other.movement == row.movement and other is not row
            )
        ]

    def _condense_rankings(self, rankings: Rankings, is_kept: Column) -> Rankings:
        """Remove the documents that `is_kept` rejects, and move the others up."""
        keys = ["query_id", "list_id"]
        kept = self._pairs.where(is_kept).select(*_PAIR).join(rankings.documents, _PAIR)
        documents = self._checkpoint(
            kept.withColumn("rank", F.row_number().over(Window.partitionBy(*keys).orderBy("rank")))
        )
        lengths = documents.groupBy(*keys).agg(F.count("*").alias("length"))
        lists = rankings.lists.drop("length").join(lengths, keys, "left").fillna(0, ["length"])
        return Rankings(lists, documents)
