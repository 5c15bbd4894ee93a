"""How far a change would move if the unjudged documents of both runs had the top grade."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.delta import MeasureDelta
from irspark.comparison.paired_scores import (
    PairedScores,
    SliceColumn,
    select_micro_terms,
    select_slice_value,
)
from irspark.comparison.sample import QuerySample
from irspark.dataframe_utils import alias_columns, collect_checked, union_all
from irspark.measures.depth import get_judged_depth


@dataclass(frozen=True)
class Imputation:
    paired: PairedScores
    sample: QuerySample
    top_grade: float
    _scores_by_depth: dict[int, DataFrame] = field(default_factory=dict)

    def compute_shifts(
        self, deltas: Sequence[MeasureDelta], by: SliceColumn | None
    ) -> dict[MeasureDelta, float]:
        """Return what imputation adds to each `change` of `deltas`, which share an average."""
        shifts: dict[MeasureDelta, float] = {}
        for depth in {get_judged_depth(delta.measure) for delta in deltas}:
            selected = [delta for delta in deltas if get_judged_depth(delta.measure) == depth]
            shifts |= self._compute_shifts_at_depth(selected, by, depth)
        return shifts

    def _compute_shifts_at_depth(
        self, deltas: Sequence[MeasureDelta], by: SliceColumn | None, depth: int
    ) -> dict[MeasureDelta, float]:
        average, scores = deltas[0].average, self._score_variants(depth)
        weight = self.paired.get_weight(average == "weighted") / F.col("probability")
        attributes = {"slice": select_slice_value(by), "weight": weight}
        queries = self.sample.queries.select("query_id", *alias_columns(attributes))
        aggregates = {}
        for measure in {delta.measure.name: delta.measure for delta in deltas}.values():
            terms = select_micro_terms(scores, measure) if average == "micro" else None
            numerator, denominator = terms or (F.col(measure.field), F.lit(1.0))
            aggregates[f"n_{measure.field}"] = F.sum(numerator * F.col("weight"))
            aggregates[f"d_{measure.field}"] = F.sum(denominator * F.col("weight"))
        groups = queries.join(scores, "query_id").groupBy("slice", "variant")
        rows = {
            (row.slice, row.variant): row
            for row in collect_checked(groups.agg(*alias_columns(aggregates)))
        }

        def get_mean(delta: MeasureDelta, variant: int) -> float:
            row, name = rows.get((delta.slice or "", variant)), delta.measure.field
            return row[f"n_{name}"] / row[f"d_{name}"] if row and row[f"d_{name}"] else 0.0

        return {
            delta: (get_mean(delta, 3) - get_mean(delta, 2))
            - (get_mean(delta, 1) - get_mean(delta, 0))
            for delta in deltas
        }

    def _score_variants(self, depth: int) -> DataFrame:
        """Score the baseline and the candidate as judged (0, 1), and with imputed grades (2, 3)."""
        if depth not in self._scores_by_depth:
            sample, pair = self.sample, ["query_id", "doc_id"]
            operands = sample.baseline, sample.candidate
            pooled = union_all(
                [
                    rankings.documents.where(F.col("rank") <= depth).select(*pair)
                    for rankings in operands
                ]
            )
            unjudged = pooled.distinct().join(sample.judgments, pair, "left_anti")
            imputed = union_all(
                [sample.judgments, unjudged.withColumn("grade", F.lit(self.top_grade))]
            )
            imputed = sample.scorer.engine.cache_scope.checkpoint(imputed)
            measures = [
                measure for measure in self.paired.measures if get_judged_depth(measure) == depth
            ]
            self._scores_by_depth[depth] = replace(sample.scorer, measures=measures).score_variants(
                [
                    (rankings, labels)
                    for labels in (sample.judgments, imputed)
                    for rankings in operands
                ]
            )
        return self._scores_by_depth[depth]
