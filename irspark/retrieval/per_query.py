"""Aggregating a run's ranked judgments by list, by query, and over all queries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import alias_columns, collect_checked, union_all
from irspark.datasets import Run
from irspark.datasets.query_attributes import REQUESTS_COLUMN
from irspark.engine import Engine
from irspark.measures.scorer import Scorer
from irspark.ranking.spec import RankingSpec
from irspark.ranking.sql.join import NON_CONTIGUOUS, REQUEST_COUNT, RankedJudgments, join_counters
from irspark.retrieval import query_counts, requests
from irspark.retrieval.diagnostic_aggregates import is_counted, prepare_judgments
from irspark.retrieval.diagnostics import RunDiagnostics
from irspark.retrieval.summary import SummaryAggregates

MAX_NON_CONTIGUOUS_QUERIES = 1000  # with more such queries, the whole run is ranked again

QueryPredicate = Callable[[Column], Column]  # whether a query id is selected


def score_lists(
    engine: Engine,
    judged: RankedJudgments,
    scorer: Scorer,
    settings: Settings,
    spec: RankingSpec,
    is_ranked: bool,
) -> tuple[DataFrame, DataFrame, SummaryAggregates]:
    """Return the scores of each list and of each query, and the aggregates over the queries."""
    totals = SummaryAggregates(
        scorer, curve=is_ranked, summed=spec.has_requests, where=is_counted(settings)
    )
    depths = query_counts.list_depths(scorer.measures)
    rows, types, aggregates = prepare_judgments(judged)
    aggregates |= judged.build_counter_aggregates(spec) | query_counts.build_aggregates(depths)
    lists = join_counters(scorer.aggregate(engine, rows, types, aggregates), judged.counters, spec)
    lists = query_counts.add_counts(lists, depths, spec.duplicates == "first", spec.has_requests)
    lists = scorer.compute_measures(lists)
    if spec.has_requests:
        return lists, requests.merge_requests(lists, scorer, totals, depths), totals
    return lists, lists, totals


def select_scores(frame: DataFrame, scorer: Scorer, has_requests: bool) -> DataFrame:
    """Return the columns of the tables `per_query` and `counts`, from a per-query `frame`."""
    request_counts = [F.col(REQUEST_COUNT).alias(REQUESTS_COLUMN)] if has_requests else []
    return frame.select(
        F.col("query").alias("query_id"),
        *request_counts,
        *(measure.field for measure in scorer.measures),
        *alias_columns(query_counts.select_stored_counts(scorer, has_requests)),
    )


@dataclass(frozen=True)
class PerQueryScores:
    engine: Engine
    run: Run
    scorer: Scorer
    settings: Settings
    spec: RankingSpec
    totals: SummaryAggregates
    frame: DataFrame  # a row per query of either side
    lists: DataFrame  # the same, but with requests a row for each one's list
    backend_name: str

    @classmethod
    def from_judgments(
        cls,
        engine: Engine,
        run: Run,
        judged: RankedJudgments,
        scorer: Scorer,
        settings: Settings,
        spec: RankingSpec,
    ) -> "PerQueryScores":
        lists, frame, totals = score_lists(engine, judged, scorer, settings, spec, bool(run.order))
        frame = engine.cache_scope.cache(frame)
        lists = lists if run.has_requests else frame
        return cls(engine, run, scorer, settings, spec, totals, frame, lists, judged.backend_name)

    @cached_property
    def diagnostics(self) -> RunDiagnostics:
        skips_missing = self.settings.missing == "skip"
        return RunDiagnostics.from_frame(self.frame, self.spec, self.totals.columns, skips_missing)

    def select_non_contiguous(self) -> QueryPredicate:
        """Select the queries to rank again, by hash: Python would alter an id that is not UTF-8."""
        flagged = self.frame.where(F.col(NON_CONTIGUOUS) > 0).select(F.xxhash64("query"))
        hashes = [row[0] for row in collect_checked(flagged.limit(MAX_NON_CONTIGUOUS_QUERIES + 1))]
        if len(hashes) > MAX_NON_CONTIGUOUS_QUERIES:
            return lambda _: F.lit(True)
        return lambda query: F.xxhash64(query).isin(hashes)

    def recompute_queries(
        self, is_selected: QueryPredicate, judged: RankedJudgments
    ) -> "PerQueryScores":
        """Return these scores, with the selected queries scored from `judged` instead."""
        selected_judgments = replace(judged, rows=judged.rows.where(is_selected(self.run.query)))
        recomputed = PerQueryScores.from_judgments(
            self.engine, self.run, selected_judgments, self.scorer, self.settings, self.spec
        )
        frame = union_all([self.frame.where(~is_selected(F.col("query"))), recomputed.frame])
        lists = union_all([self.lists.where(~is_selected(self.run.query)), recomputed.lists])
        return replace(self, frame=frame, lists=lists)
