"""Selecting the labels from which each delta is computed.

Human judgments are the default. If they leave a delta undecided, model labels may replace them. A
fully judged audit takes precedence over both, and also over judgments that cover few of the queries
and show no significant change. One score never mixes labels from two sources.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.comparison import audit_verdict
from irspark.comparison.coverage_bias import (
    CoverageBiasAnalyzer,
    count_judged,
    get_total,
    select_count_columns,
)
from irspark.comparison.delta import Basis, Decision, DeltaVerdict, MeasureDelta
from irspark.comparison.imputation import Imputation
from irspark.comparison.operands import ComparedRun
from irspark.comparison.paired_scores import SIDES, PairedScores, SliceColumn
from irspark.comparison.sample import QuerySample, sample_paired_queries
from irspark.config.options import Settings, SignificanceOptions
from irspark.dataframe_utils import select_queries
from irspark.datasets import Qrels
from irspark.engine import Engine
from irspark.measures import Measure
from irspark.measures.depth import TOP_DEPTH, get_judged_depth, get_top_depth
from irspark.results import migrations
from irspark.results.manifest import Row
from irspark.results.rankings import Rankings
from irspark.retrieval.rankings import add_stored_grades, select_judgments
from irspark.retrieval.rescoring import RankingScorer
from irspark.sources.snapshot import guard_source_read
from irspark.stats.paired_tests import narrow_to_one_side

CLICKS_HINT = (
    "The qrels have only relevant pairs, and nearly all are among one run's top results. If they "
    "are that run's clicks, they favour it over any other run, however good."
)
MIN_LABELLED_FRACTION = 0.95
# Model labels are not used if their kappa with the judgments is this low, on this many pairs.
_MIN_KAPPA, _MIN_KAPPA_PAIRS = 0.05, 30
_REPRESENTATIVE_FRACTION = 0.9  # Judgments of this fraction of the queries need no audit.


def format_range(row: Mapping[str, Any]) -> str:
    """Return a clause with the range of the change in a comparison or check `row`."""
    if row.get("range_low") is None or row.get("range_high") is None:
        return "the evidence does not bound the true change"
    return f"the true change lies between {row['range_low']:+.4f} and {row['range_high']:+.4f}"


def describe_undecided(row: Row) -> str:
    """Return why the comparison `row` is undecided."""
    if None in (row["judged"], row["baseline_judged"]):
        return "one run has more unjudged results, and their ranks were not stored"
    clauses = [
        f"{row['judged']:.1%} of its top results are judged, "
        f"and {row['baseline_judged']:.1%} of the baseline's"
    ]
    if abs(row["judged"] - row["baseline_judged"]) < 0.005:
        clauses[0] += ", but their unjudged results are at different ranks"
    if (labelled_fraction := row["model_labelled"]) is not None and row["basis"] != Basis.MODEL:
        clauses.append(
            f"the model's labels cover only {labelled_fraction:.1%}"
            if labelled_fraction < MIN_LABELLED_FRACTION
            else "the model's labels are also undecided, or agree with the judgments only by chance"
        )
    if row["audit_gaps"]:
        clauses.append(f"the audit has {row['audit_gaps']:,} unjudged pairs")
    return "; ".join(clauses)


@dataclass
class VerdictResolver:
    """Computes the deltas of one pair of runs, each from the best available labels."""

    engine: Engine
    baseline: ComparedRun
    candidate: ComparedRun
    measures: Sequence[Measure]
    queries: DataFrame | None
    significance: SignificanceOptions
    # The gate's `max_drop` limits, by measure. A measure with no entry is decided as in `compare`.
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    weight_by_requests: bool = False

    def __post_init__(self) -> None:
        self._operands = self.baseline, self.candidate
        self._manifest = self.candidate.result.manifest
        self.paired = self._pair_scores(self.baseline.scores, self.candidate.scores)

    def compute_deltas(
        self, average: str = "macro", by: SliceColumn | None = None
    ) -> list[MeasureDelta]:
        """Return the deltas. They have no verdict until `adjust_p_values` corrects them."""
        if self._has_counts:
            deltas = self.analyzer.compute_deltas(average, by)
        else:
            deltas = list(map(self._bound_by_run_coverage, self.paired.compute_deltas(average, by)))
        kappa = self._manifest["model_qrels"]["kappa"] if self._has_model else None
        deltas = [replace(delta, change_on_judgments=delta.change, kappa=kappa) for delta in deltas]
        if deltas and average == "macro" and not by and self._has_counts:
            deltas = self._resolve_with_audit(deltas)
        undecided = [
            delta
            for delta in deltas
            if delta.basis is Basis.JUDGMENTS and self._is_undecided(delta)
        ]
        if not (undecided and self._has_model and self._has_counts):
            return deltas
        model_deltas = {
            _get_delta_key(delta): delta
            for delta in self._model_analyzer.compute_deltas(average, by)
        }
        return [
            self._resolve_with_model(delta, model_deltas.get(_get_delta_key(delta)))
            if delta in undecided
            else delta
            for delta in deltas
        ]

    @cached_property
    def sample(self) -> QuerySample | None:
        """The sampled queries with their rankings and judgments, or None if those are gone."""
        labels = self.candidate.labels
        return self._build_sample(labels.qrels, keeps_stored_grades=True) if labels else None

    @cached_property
    def _has_counts(self) -> bool:
        return "old_judgments" in self.paired.frame.columns

    @cached_property
    def _has_model(self) -> bool:
        fingerprint = self.candidate.model_fingerprint
        return fingerprint is not None and fingerprint == self.baseline.model_fingerprint

    def _is_undecided(self, delta: MeasureDelta) -> bool:
        """Return whether `delta` needs other labels, before the correction for multiple tests."""
        delta = replace(delta, is_significant=delta.p_value < self.significance.alpha)
        if delta.measure.name in self.limits:
            limits = self.limits[delta.measure.name]
            return any(delta.decide(limit) is Decision.UNDECIDED for limit in limits)
        return delta.verdict is DeltaVerdict.UNDECIDED

    def _pair_scores(self, baseline: DataFrame, candidate: DataFrame) -> PairedScores:
        has_counts = all("judgments" in scores.columns for scores in (baseline, candidate))

        def select_extra_columns(scores: DataFrame) -> Mapping[str, Column]:
            return select_count_columns(scores, self.measures) if has_counts else {}

        return PairedScores.from_scores(
            self.engine,
            (baseline, candidate),
            self.measures,
            self.queries,
            self.significance,
            select_extra_columns,
            self.weight_by_requests,
        )

    @cached_property
    def _sampled_rankings(self) -> tuple[DataFrame, Rankings, Rankings] | None:
        checkpoint = self.engine.cache_scope.checkpoint
        queries = checkpoint(sample_paired_queries(self.paired))
        depth = max(TOP_DEPTH, *map(get_judged_depth, self.measures))
        baseline, candidate = (operand.load_rankings(queries, depth) for operand in self._operands)
        if baseline is None or candidate is None:
            return None
        return queries, baseline.transform(checkpoint), candidate.transform(checkpoint)

    def _build_sample(self, qrels: Qrels, keeps_stored_grades: bool = False) -> QuerySample | None:
        if self._sampled_rankings is None:
            return None
        queries, baseline, candidate = self._sampled_rankings
        judgments = select_queries(select_judgments(qrels), queries)
        if keeps_stored_grades:
            judgments = add_stored_grades(judgments, baseline.documents)
        with guard_source_read([qrels.snapshot]):
            judgments = self.engine.cache_scope.checkpoint(judgments)
        settings = Settings.from_options(
            self.candidate.result.get_scoring_settings(self.candidate.run)
        )
        scorer = RankingScorer(self.engine, settings, self.measures, is_small=True)
        is_fully_judged = (
            self.significance.unjudged_as == "irrelevant"
            and not self.candidate.result.judges_non_relevant
        )
        return QuerySample(queries, baseline, candidate, judgments, scorer, is_fully_judged)

    @cached_property
    def analyzer(self) -> CoverageBiasAnalyzer:
        return CoverageBiasAnalyzer(
            self.paired,
            lambda: self._imputation,
            treats_unjudged_as_unknown=self.significance.unjudged_as == "unknown",
            judges_non_relevant=self.candidate.result.judges_non_relevant,
        )

    @cached_property
    def _imputation(self) -> Imputation | None:
        top_grade = self._manifest["qrels"]["top_grade"]
        return Imputation(self.paired, self.sample, top_grade) if self.sample else None

    @cached_property
    def _model_analyzer(self) -> CoverageBiasAnalyzer:
        baseline_scores = select_queries(self.baseline.model_scores, self.paired.frame)
        paired = self._pair_scores(baseline_scores, self.candidate.model_scores)
        return CoverageBiasAnalyzer(
            paired,
            lambda: self._model_imputation,
            treats_unjudged_as_unknown=True,
            judges_non_relevant=True,
        )

    @cached_property
    def _model_imputation(self) -> Imputation | None:
        labels = self.candidate.labels
        sample = self._build_sample(labels.model_qrels) if labels and labels.model_qrels else None
        top_grade = self._manifest["model_qrels"]["top_grade"]
        return Imputation(self.paired, sample, top_grade) if sample else None

    def _bound_by_run_coverage(self, delta: MeasureDelta) -> MeasureDelta:
        """Return `delta` with bounds, for a format 1 result, which has no `counts` table."""
        baseline, candidate = (operand.result.coverage[operand.run] for operand in self._operands)
        if not (
            self.significance.unjudged_as == "unknown"
            and self.candidate.result.judges_non_relevant
            and migrations.is_worse_run_less_judged(baseline, candidate, delta.regression)
            and delta.p_value < self.significance.alpha
        ):
            return delta
        bounds = delta.bounds.widen(max(delta.regression, 0.0), max(-delta.regression, 0.0))
        return replace(delta, bounds=bounds)

    def _resolve_with_model(
        self, delta: MeasureDelta, model_delta: MeasureDelta | None
    ) -> MeasureDelta:
        """Return `model_delta` in place of the undecided `delta`, if its labels are reliable."""
        labelled_fraction = _compute_labelled_fraction(delta, model_delta) if model_delta else 0.0
        if (
            not model_delta
            or self._is_undecided(model_delta)
            or self._has_chance_agreement()
            or labelled_fraction < MIN_LABELLED_FRACTION
        ):
            return replace(delta, model_labelled_fraction=labelled_fraction)
        return replace(
            model_delta,
            basis=Basis.MODEL,
            estimated_range=self._estimate_human_range(model_delta),
            model_labelled_fraction=labelled_fraction,
            judged_fractions=delta.judged_fractions,
            change_on_judgments=delta.change_on_judgments,
            kappa=delta.kappa,
            audit_estimate=delta.audit_estimate,
            audit_unjudged_count=delta.audit_unjudged_count,
        )

    def _estimate_human_range(self, delta: MeasureDelta) -> tuple[float, float]:
        """Return one-sided bounds of the change on human labels, from `delta` on the model's.

        A model that hardly tells relevant documents from others shrinks every change. The slope of
        its labels on the human ones says by how much.
        """
        model = self._manifest["model_qrels"]
        slope = model.get("relevance_slope") if delta.measure.family.binary else model.get("slope")
        if not slope or slope < 0 or delta.low is None or delta.high is None:
            return -math.inf, math.inf
        factor = narrow_to_one_side(delta.query_count, self.significance.alpha)
        low, high = (
            delta.change + (end - delta.change) * factor for end in (delta.low, delta.high)
        )
        return low / min(slope, 1.0), high / min(slope, 1.0)

    def _has_chance_agreement(self) -> bool:
        """Return whether the model's labels agree with the judgments no better than chance."""
        model = self._manifest["model_qrels"]
        kappas = [
            kappa for kappa in (model["kappa"], model["relevance_kappa"]) if kappa is not None
        ]
        return model["shared_pairs"] >= _MIN_KAPPA_PAIRS and min(kappas, default=1) < _MIN_KAPPA

    def _resolve_with_audit(self, deltas: Sequence[MeasureDelta]) -> list[MeasureDelta]:
        """Add the audit's estimates to the overall `deltas`, and test on it where it is needed."""
        if not self.candidate.result.audit:
            return list(deltas)
        model = None
        if self._has_model:
            is_answered = F.col("tp") + F.col("fp") > 0
            scores = [operand.model_scores.where(is_answered) for operand in self._operands]
            model = self._pair_scores(*scores).frame
        coverage = self.candidate.result.coverage[self.candidate.run]
        query_count = coverage["queries_judged"] + coverage["queries_unjudged"]
        is_representative = coverage["queries_judged"] >= _REPRESENTATIVE_FRACTION * query_count

        def needs_audit(delta: MeasureDelta, audited_count: int) -> bool:
            is_conclusive = (
                delta.p_value < self.significance.alpha and delta.query_count > audited_count
            )
            return self._is_undecided(delta) or not (is_representative or is_conclusive)

        return audit_verdict.add_audit_estimates(
            self.engine, self.baseline, self.candidate, self.paired, model, deltas, needs_audit
        )


def _get_delta_key(delta: MeasureDelta) -> tuple[str, str | None]:
    return delta.measure.name, delta.slice


def _compute_labelled_fraction(delta: MeasureDelta, model_delta: MeasureDelta) -> float:
    """Return the lowest fraction that the model labelled: of the queries, or of a run's results."""
    fractions: list[float] = [model_delta.aggregates["weight_sum"] / delta.aggregates["weight_sum"]]
    depths = {get_top_depth(delta.measure), get_judged_depth(delta.measure)}
    for side, depth in product(SIDES, depths):
        if result_count := get_total(delta, side, "shown", depth):
            fractions.append(count_judged(model_delta, side, depth) / result_count)
    return min(fractions)
