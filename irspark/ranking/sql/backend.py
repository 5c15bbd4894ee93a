"""The SQL implementation of `RankingBackend`."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from irspark.dataframe_utils import union_all
from irspark.datasets import Qrels, Run
from irspark.engine import CacheScope, Engine
from irspark.ranking.spec import EVERY_RANK, RankingSpec
from irspark.ranking.sql.join import RankedJudgments, join_judgments
from irspark.ranking.sql.rank import rank_by_window


class SqlBackend:
    """Ranks with DataFrame operations only. It is the fallback, and the reference in tests."""

    def __init__(self, engine: Engine, labels: Sequence[Qrels]) -> None:
        self.engine = engine
        self.labels = labels

    def rank(self, scope: CacheScope, run: Run, spec: RankingSpec) -> DataFrame:
        judgments = None
        # For a small run, returning every row is faster than looking each up in the labels.
        if not run.is_small and not spec.has_requests and spec.pool_depth < EVERY_RANK:
            judgments = union_all([qrels.frame for qrels in self.labels] or [run.frame.limit(0)])
        return scope.cache(rank_by_window(self.engine, run.frame, judgments, spec, run.is_small))

    def join_labels(self, scope: CacheScope, run: Run, spec: RankingSpec) -> list[RankedJudgments]:
        ranks = self.rank(scope, run, spec)
        engine = self.engine.with_cache_scope(scope)
        return [join_judgments(engine, qrels, run, ranks, spec) for qrels in self.labels]
