"""Scoring runs against loaded labels. `RunEvaluator.evaluate_datasets` is the whole job."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame

from irspark.config.options import Settings
from irspark.dataframe_utils import select_queries, union_all
from irspark.datasets import Qrels, Run, read_queries
from irspark.datasets.query_attributes import (
    QueryAttributes,
    fill_from_earlier_result,
    read_attributes,
)
from irspark.engine import CacheScope, Engine
from irspark.measures import Measure
from irspark.measures.scorer import Scorer, list_copy_cutoffs, select_measures
from irspark.ranking import Ranker
from irspark.ranking.spec import RankingSpec
from irspark.ranking.sql.join import (
    RankedJudgments,
    build_ranking_spec,
    is_retrieved,
    join_judgments,
)
from irspark.results.rankings import Rankings
from irspark.results.retrieval import Result
from irspark.retrieval import audit, exclusion, preconditions
from irspark.retrieval.inputs import Labels, ValidationPolicy, load_labels, load_runs, pin_dataset
from irspark.retrieval.model_labels import Agreement, add_model_scores, compute_agreement
from irspark.retrieval.per_query import PerQueryScores
from irspark.retrieval.rankings import build_rankings, get_pool_depth
from irspark.retrieval.result_builder import ScoredRun, build_result
from irspark.retrieval.splits import validate_splits
from irspark.retrieval.summary import SummaryMetrics
from irspark.retrieval.validation import validate_scored_run
from irspark.sources.snapshot import guard_source_read

log = logging.getLogger("irspark")


def create_evaluator(
    engine: Engine,
    qrels: Any,
    settings: Settings,
    *,
    queries: Any = None,
    model_qrels: Any = None,
    extra_measures: Sequence[Measure] = (),
    policy: ValidationPolicy = ValidationPolicy.STRICT,
    pin_scope: CacheScope | None = None,
    pins_qrels: bool = True,
) -> "RunEvaluator":
    """Validate `settings`, load the labels, and return an evaluator for them.

    `pin_scope`, by default the engine's, holds the cached inputs and the partitioned labels.
    """
    preconditions.validate_settings(settings, queries is not None, model_qrels is not None)
    select_measures(settings, True, extra_measures)  # an unknown measure fails before any I/O
    pin_scope = pin_scope or engine.cache_scope
    labels = load_labels(engine, qrels, model_qrels, settings, policy, pin_scope, pins_qrels)
    ranker = Ranker(engine.with_cache_scope(pin_scope), labels.datasets)
    return RunEvaluator(engine, labels, ranker, settings, queries, extra_measures, policy)


@dataclass(frozen=True)
class RunEvaluator:
    """One set of labels and settings, against which any number of runs are scored.

    A method's `scope` holds its intermediate frames, and `engine` those that a result needs.
    """

    engine: Engine
    labels: Labels
    ranker: Ranker  # of `labels`
    settings: Settings
    queries_source: Any = None
    extra_measures: Sequence[Measure] = ()
    policy: ValidationPolicy = ValidationPolicy.STRICT

    @property
    def qrels(self) -> Qrels:
        return self.labels.qrels

    def evaluate_datasets(
        self,
        runs: Mapping[str, Run],
        load_earlier_result: Callable[[], Result | None] = lambda: None,
        ranking_depth: int = 0,
    ) -> Result:
        """Score loaded runs. An earlier result supplies the slices of queries that they lack.

        With a `ranking_depth`, the result also has each run's rankings, from the same pass.
        """
        scorer = self.build_scorer(*runs.values())
        attributes = self._load_query_attributes(list(runs.values()), load_earlier_result)

        scored_runs, model_scored_runs = {}, {}
        for name, run in runs.items():
            log.info("Scoring %s", name)
            with self.engine.open_cache_scope() as scope, self.guard_read(run):
                scored_runs[name], *on_model_labels = self.score_run(
                    scope, run, scorer, ranking_depth
                )
            if on_model_labels:
                model_scored_runs[name] = on_model_labels[0]
        validate_splits(scored_runs, self.settings)

        exclusions, model_qrels = self.labels.exclusions, self.labels.model_qrels
        result = build_result(
            self.engine, self.qrels, scored_runs, scorer, self.settings, attributes, exclusions
        )
        requirements = (
            self.ranker.choose_backend(run).missing_requirement for run in runs.values()
        )
        if requirement := next(filter(None, requirements), None):
            result.notices.append(f"Ranking would be faster with {requirement}.")
        if model_qrels:
            result = add_model_scores(
                result, model_qrels, model_scored_runs, scorer, self._model_agreement
            )
        if self.settings.audit:
            result = audit.add_audit(result, scored_runs, scorer.measures, self.settings)
        return result

    def load_runs(
        self,
        sources: Mapping[str, Any],
        *,
        will_reread: bool = False,
        allows_classifier: bool = False,
        pin_scope: CacheScope | None = None,
    ) -> dict[str, Run]:
        """Read and validate the runs.

        `will_reread` says that the caller also reads their rows. With `allows_classifier`, even the
        STRICT policy accepts one table with no query column as both the qrels and the run.
        `pin_scope`, by default that of the labels, holds any run that must be cached.
        """
        is_read_once = not will_reread and can_read_once(self.engine)
        return load_runs(
            self.engine,
            sources,
            self.labels,
            self.settings,
            self.policy,
            pin_scope=None if is_read_once else pin_scope or self.ranker.engine.cache_scope,
            allows_classifier=allows_classifier,
        )

    def score_run(
        self, scope: CacheScope, run: Run, scorer: Scorer, ranking_depth: int = 0
    ) -> list[ScoredRun]:
        """Rank `run`, and return its scores on the qrels and then on any model's labels.

        With a `ranking_depth`, the first of them also has the rankings.
        """
        pool_depth = ranking_depth and get_pool_depth(run, ranking_depth)
        spec = replace(self.build_ranking_spec(run), pool_depth=pool_depth)
        streaming_spec = replace(spec, is_streaming=self.ranker.can_stream(run))
        first_stage = scorer.plan.stages[0]
        joined = self.ranker.join_labels(scope, run, streaming_spec, first_stage)
        scored_runs = []
        for index, judgments in enumerate(joined):
            scores, pool = self._score_queries(run, judgments, scorer), judgments.pool
            if scores.diagnostics.counts["scattered"]:
                # Streaming saw only part of these queries, so they are ranked again.
                is_selected = scores.select_non_contiguous()
                subset = run.with_frame(run.frame.where(is_selected(run.query)))
                rejoined = self.ranker.join_labels(scope, subset, spec, first_stage)[index]
                scores = scores.recompute_queries(is_selected, rejoined)
                if pool is not None and rejoined.pool is not None:
                    contiguous = pool.where(~is_selected(run.query)).drop("scattered")
                    pool = union_all([contiguous, rejoined.pool])
            scored_run = self._validate_scores(scores, self.labels.datasets[index])
            if pool is not None and index == 0:
                pool = self.engine.cache_scope.cache(pool)
                rankings = build_rankings(self.engine, run, pool, spec)
                scored_run = replace(scored_run, rankings=rankings)
            scored_runs.append(scored_run)
        return scored_runs

    def compute_rankings(
        self, run: Run, depth: int, queries: DataFrame | None = None, keeps_judged: bool = False
    ) -> Rankings:
        """Rank `run` without scoring it, and return what `build_rankings` does."""
        spec = replace(self.build_ranking_spec(run), pool_depth=get_pool_depth(run, depth))
        with self.guard_read(run):
            if queries is not None:
                rows = select_queries(run.frame.withColumn("query_id", run.query), queries)
                run = run.with_frame(rows.drop("query_id"), is_reordered=True)
            ranks = self.ranker.rank(self.engine.cache_scope, run, spec)
            return build_rankings(self.engine, run, ranks, spec, queries, keeps_judged)

    def rank_run(self, scope: CacheScope, run: Run, pool: int = 0) -> DataFrame:
        """Return the ranks of at least the judged documents and each query's first `pool`."""
        return self.ranker.rank(scope, run, replace(self.build_ranking_spec(run), pool_depth=pool))

    def join_judgments(self, scope: CacheScope, run: Run, ranks: DataFrame) -> RankedJudgments:
        """Join `ranks` to the qrels, keeping each judgment's document id and score."""
        engine = self.engine.with_cache_scope(scope)
        return join_judgments(engine, self.qrels, run, ranks, self.build_ranking_spec(run))

    def score_judgments(self, run: Run, judgments: RankedJudgments, scorer: Scorer) -> ScoredRun:
        """Score and validate what `join_judgments` returned."""
        return self._validate_scores(self._score_queries(run, judgments, scorer), self.qrels)

    def build_scorer(self, *runs: Run) -> Scorer:
        are_ranked = all(run.order for run in runs)
        measures = select_measures(self.settings, are_ranked, self.extra_measures)
        scorer = Scorer.from_measures(measures, self.settings)
        for run in runs:
            preconditions.validate_measures(run, scorer.measures)
        return scorer

    def build_ranking_spec(self, run: Run) -> RankingSpec:
        return replace(build_ranking_spec(run, self.settings), copy_cutoffs=self._copy_cutoffs)

    def is_retrieved(self, run: Run) -> Column:
        return is_retrieved(self.build_ranking_spec(run))

    def guard_read(self, run: Run) -> AbstractContextManager[None]:
        """Verify that neither `run` nor the labels change while the block reads them."""
        return guard_source_read([dataset.snapshot for dataset in (*self.labels.datasets, run)])

    def replace_qrels(self, qrels: Qrels) -> "RunEvaluator":
        labels = replace(self.labels, qrels=qrels)
        return replace(self, labels=labels, ranker=Ranker(self.ranker.engine, labels.datasets))

    def pin_qrels(self) -> "RunEvaluator":
        return self.replace_qrels(pin_dataset(self.ranker.engine.cache_scope, self.qrels))

    @cached_property
    def query_texts(self) -> DataFrame | None:
        """Each query's `text`, by its `query_id`, if there is a queries table."""
        if self.queries_source is None:
            return None
        queries = read_queries(self.engine, self.queries_source, self.settings, complete=False)
        return queries.frame.select("query_id", "text")

    def _load_query_attributes(
        self, runs: Sequence[Run], load_earlier_result: Callable[[], Result | None]
    ) -> QueryAttributes | None:
        attributes = read_attributes(
            self.engine, self.queries_source, self.settings, self.qrels, runs
        )
        if not (attributes and attributes.run_only_columns):
            return attributes
        earlier = load_earlier_result()
        if earlier is None or "queries" not in earlier.frames:
            return attributes
        return fill_from_earlier_result(
            attributes, self.settings, earlier.frames["queries"], earlier.manifest["settings"]
        )

    def _score_queries(
        self, run: Run, judgments: RankedJudgments, scorer: Scorer
    ) -> PerQueryScores:
        spec = self.build_ranking_spec(run)
        return PerQueryScores.from_judgments(
            self.engine, run, judgments, scorer, self.settings, spec
        )

    def _validate_scores(self, scores: PerQueryScores, labels: Qrels) -> ScoredRun:
        """Raise for the invalid rows and mismatches that were counted during scoring."""
        run, diagnostics = scores.run, scores.diagnostics
        allows_zeros = self.policy.allows_zero_scores
        validate_scored_run(
            diagnostics, labels, run, scores.scorer.measures, self.settings, allows_zeros
        )
        if self.labels.exclusions and labels is self.qrels and not allows_zeros:
            run = exclusion.validate_exclusion(self.labels.exclusions, labels, scores)
        has_queries = diagnostics.judged_totals["t"] > 0
        metrics = (
            scores.totals.read_metrics(diagnostics.judged_totals)
            if has_queries
            else SummaryMetrics([], [])
        )
        return ScoredRun(
            run, metrics, diagnostics, scores.lists, scores.backend_name, self.settings
        )

    @cached_property
    def _model_agreement(self) -> Agreement:
        qrels, model_qrels = self.labels.datasets
        with guard_source_read([qrels.snapshot, model_qrels.snapshot]):
            return compute_agreement(self.engine, qrels, model_qrels, self.settings.relevance_level)

    @cached_property
    def _copy_cutoffs(self) -> tuple[int, ...]:
        measures = select_measures(self.settings, True, self.extra_measures)
        return list_copy_cutoffs(measures, self.settings)


def can_read_once(engine: Engine) -> bool:
    """Return whether `engine` can score an input with one read of it, so that it needs no pin."""
    return engine.supports_caching and not engine.workers_in_process
