"""Choosing a ranking backend. Both backends give the same ranks, and differ only in speed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from pyspark.sql import DataFrame

from irspark.datasets import Qrels, Run
from irspark.engine import BackendChoice, CacheScope, Engine
from irspark.ranking.spec import EVERY_RANK, RankingSpec, WindowStage
from irspark.ranking.sql.backend import SqlBackend
from irspark.ranking.sql.join import RankedJudgments


class RankingBackend(Protocol):
    """Ranks runs against the label sets that it was constructed with.

    In each method, `scope` caches the intermediate frames until the caller has used the result.
    """

    def rank(self, scope: CacheScope, run: Run, spec: RankingSpec) -> DataFrame:
        """Return the ranks and counters of `run`, cached in `scope`.

        Unjudged documents outside the top `spec.pool_depth` may be omitted. The ranks are
        correct even if `spec.is_streaming` is set and a query's rows are not contiguous.
        """

    def join_labels(self, scope: CacheScope, run: Run, spec: RankingSpec) -> list[RankedJudgments]:
        """Rank `run`, and return its join with each label set.

        If `spec.is_streaming` is set, the caller must recompute the non-contiguous queries.
        """


class Ranker:
    """Ranks each run against the label sets in `labels`, with the faster backend for that run.

    `engine` caches what is derived from the labels, for all runs. In each method, `scope` caches
    the intermediate frames until the caller has used the result.
    """

    def __init__(self, engine: Engine, labels: Sequence[Qrels]) -> None:
        self.engine = engine
        self.labels = labels
        self._arrow_backends: dict[tuple[str, int], RankingBackend] = {}

    def choose_backend(self, run: Run) -> BackendChoice:
        return self.engine.choose_backend(self._get_input_bytes(run))

    def can_stream(self, run: Run) -> bool:
        """Return whether `run` should be ranked while it is read.

        Streaming avoids shuffling the unjudged documents, which saves little if they are few.
        """
        label_bytes = self._get_label_bytes()
        has_few_unjudged = run.is_small or (run.size_bytes and 2 * label_bytes > run.size_bytes)
        if has_few_unjudged or run.is_reordered:
            return False
        return self.choose_backend(run).uses_arrow

    def rank(self, scope: CacheScope, run: Run, spec: RankingSpec) -> DataFrame:
        """Return `spec.columns`, omitting most unjudged documents below `spec.pool_depth`."""
        backend = self._select_backend(run, WindowStage())
        return backend.rank(scope, run, replace(spec, is_streaming=self.can_stream(run)))

    def join_labels(
        self, scope: CacheScope, run: Run, spec: RankingSpec, stage: WindowStage
    ) -> list[RankedJudgments]:
        """Rank `run`, and return its join with each label set.

        The Arrow backend also computes the windows of `stage`, and lists them in `extra_columns`.
        """
        return self._select_backend(run, stage).join_labels(scope, run, spec)

    def _select_backend(self, run: Run, stage: WindowStage) -> RankingBackend:
        if not self.choose_backend(run).uses_arrow:
            return SqlBackend(self.engine, self.labels)

        from irspark.ranking.arrow.backend import ArrowBackend

        # An Arrow backend shuffles the labels when it is constructed, so runs share one.
        bucket_count = self.engine.choose_bucket_count(self._get_input_bytes(run))
        key = repr(stage), bucket_count
        if key not in self._arrow_backends:
            self._arrow_backends[key] = ArrowBackend(self.engine, self.labels, stage, bucket_count)
        return self._arrow_backends[key]

    def _get_label_bytes(self) -> int:
        return sum(qrels.size_bytes or 0 for qrels in self.labels)

    def _get_input_bytes(self, run: Run) -> int | None:
        """Return the total size of `run` and the labels, or None if that of `run` is unknown."""
        if run.size_bytes is None:
            return None
        return run.size_bytes + self._get_label_bytes()


def rank_all_documents(scope: CacheScope, run: Run, spec: RankingSpec) -> DataFrame:
    """Return the rank of every document in `run`, judged or not."""
    return Ranker(run.engine.with_cache_scope(scope), []).rank(
        scope, run, replace(spec, pool_depth=EVERY_RANK)
    )
