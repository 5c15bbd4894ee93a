"""A baseline's score for each query, on labels that make it comparable with tonight's.

Each query that both nights have takes the first of these states that applies.

merged      The qrels lost some of its stored grades, so both rankings are scored with those too.
own         Its labels belong to one night, as daily clicks do, so it keeps that night's score.
stored      Its judgments are unchanged, so its stored score holds.
rescored    Its stored ranking is scored on tonight's judgments.
reloaded    A measure looks deeper than its stored ranking, so the baseline's run is read again.
uncompared  That run is gone. The query counts as unchanged, within the widest possible bounds.

If the labels belong to one night, only an unchanged ranking is merged, which gives a change of 0. A
changed one is `unclicked` or `newly clicked` if one night has no label for it, and scores 0 then.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, reduce
from operator import and_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.comparison.operands import ComparedRun
from irspark.comparison.paired_scores import IS_UNCOMPARED
from irspark.dataframe_utils import (
    collect_checked,
    select_queries,
    union_aligned,
)
from irspark.datasets import Qrels
from irspark.measures import Measure
from irspark.measures.depth import get_required_depth
from irspark.nightly.baselines.loader import BaselineLoader
from irspark.nightly.baselines.lost_labels import LOST_LABEL_COLUMNS, LostLabels, add_zero_scores
from irspark.nightly.baselines.query_history import QueryHistory, Role
from irspark.ranking.spec import EVERY_RANK
from irspark.retrieval.rankings import add_stored_grades, select_judgments
from irspark.retrieval.rescoring import RankingScorer
from irspark.sources.snapshot import guard_source_read

_HISTORY_COLUMNS = (
    "date",
    "fingerprint",
    "known_depth",
    "current_fingerprint",
    *LOST_LABEL_COLUMNS,
    "state",
)
_STATE_CLAUSES = {
    "rescored": "of its rankings were scored again on the current judgments",
    "merged": "queries lost judgments, so both nights were scored with the stored grades too",
    "own": "queries lost all their judgments, and keep their scores",
    "uncompared": "queries cannot be scored again, because their rankings were not stored deep "
    "enough or with the same exclusions, and its run is missing or modified",
}


class BaselineMethod(str, Enum):
    """How a baseline's scores were obtained. Store and format a member's `.value`."""

    STORED = "stored"
    RESCORED = "rescored"  # Some of its rankings were scored on tonight's judgments.
    OWN_LABELS = "own labels"  # Each night keeps the scores that it had on its own labels.
    UNCHANGED_QUERIES = "unchanged queries"  # Only queries with unchanged judgments have scores.
    NOT_COMPARABLE = "not comparable"


@dataclass(frozen=True)
class BaselineScores:
    method: BaselineMethod
    note: str
    baseline: DataFrame
    candidate: DataFrame
    measures: Sequence[Measure]  # those that both frames have
    query_count: int  # of the baseline's scored queries, shared with tonight or not
    # Whether each night has its own labels, so that an unjudged document shows no bias.
    has_nightly_labels: bool = False


@dataclass(frozen=True)
class BaselineScorer:
    loader: BaselineLoader
    role: Role
    stored_run: ComparedRun  # of the baseline's main night
    required_measures: Sequence[Measure]
    optional_measures: Sequence[Measure]  # compared only if the stored rankings are deep enough

    @property
    def history(self) -> QueryHistory:
        return self.loader.read_history(self.role)

    @cached_property
    def is_unchanged(self) -> bool:
        """Whether the baseline is one night, which has tonight's judgments and measures."""
        stored, candidate = self.stored_run.result, self.loader.candidate.result
        return (
            len(self.loader.list_parts(self.role)) == 1
            and "counts" in stored.frames
            and stored.manifest["qrels"]["fingerprint"]
            == candidate.manifest["qrels"]["fingerprint"]
            and self.loader.is_compatible(stored)
            and all(measure.name in stored.means for measure in self.required_measures)
        )

    def resolve_scores(self) -> BaselineScores:
        candidate, stored = self.loader.candidate, self.stored_run
        measures = [*self.required_measures, *self.optional_measures]
        if self.is_unchanged:
            query_count = stored.result.get_query_count(stored.run)
            return BaselineScores(
                BaselineMethod.STORED, "", stored.scores, candidate.scores, measures, query_count
            )

        queries, has_own_labels = self._assign_states(measures)
        depth = F.least("known_depth", F.when(F.col("state") == "merged", F.col("current_depth")))
        aggregates = (
            F.count("*").alias("size"),
            F.count("tp").alias("scored"),
            F.min(depth).alias("depth"),
        )
        groups = {
            row.state: row for row in collect_checked(queries.groupBy("state").agg(*aggregates))
        }
        depths = [groups[state].depth for state in ("rescored", "merged") if state in groups]
        measures = [
            measure
            for measure in measures
            if get_required_depth(measure) <= min(depths, default=EVERY_RANK)
        ]

        def select_states(*states: str) -> DataFrame:
            return queries.where(F.col("state").isin(*states))

        def count_states(*states: str) -> int:
            return sum(groups[state].size for state in states if state in groups)

        frames = [select_states("own", "stored", "unclicked").drop(*_HISTORY_COLUMNS)]
        candidate_scores, rescored_count = candidate.scores, 0
        if pending_count := count_states("rescored", "reloaded"):
            pending = select_states("rescored", "reloaded")
            rescored = self._score_queries(self.loader.evaluator.qrels, pending, measures)
            rescored_count = sum(frame.count() for frame in rescored)
            frames += rescored
        if merged_count := count_states("merged"):
            merged, candidate_scores = self._score_on_merged_labels(
                select_states("merged"), measures
            )
            frames.append(merged)
        scores = union_aligned(frames)
        if count_states("newly clicked"):
            zero_rows = select_states("newly clicked").select("query_id")
            scores = union_aligned([scores, zero_rows]).fillna(0)
        if count_states("unclicked"):
            assert candidate.rankings
            lists = select_queries(candidate.rankings.lists, select_states("unclicked"))
            candidate_scores = add_zero_scores(candidate_scores, lists)
        if uncompared_count := pending_count - rescored_count + count_states("uncompared"):
            expected = select_states("rescored", "reloaded", "uncompared")
            uncompared = expected.select("query_id").join(scores, "query_id", "left_anti")
            scores = union_aligned(
                [
                    scores.withColumn(IS_UNCOMPARED, F.lit(False)),
                    uncompared.withColumn(IS_UNCOMPARED, F.lit(True)),
                ]
            )

        counts = Counter({state: count_states(state) for state in ("own", "stored", "merged")})
        counts.update(rescored=rescored_count, uncompared=uncompared_count)
        method, note = _describe_method(counts, has_own_labels)
        query_count = sum(group.scored for group in groups.values())
        is_nightly = has_own_labels or (
            merged_count > 0 and self._lost_labels.have_nightly_clicks()
        )
        return BaselineScores(
            method, note, scores, candidate_scores, measures, query_count, is_nightly
        )

    def score_on_model_labels(self, measures: Sequence[Measure]) -> DataFrame:
        stored, candidate = self.stored_run, self.loader.candidate
        if self.is_unchanged and stored.model_fingerprint == candidate.model_fingerprint:
            return stored.model_scores
        model_qrels = self.loader.evaluator.labels.model_qrels
        assert model_qrels
        frames = self._score_queries(model_qrels, self.history.queries, measures)
        return union_aligned(frames or [candidate.model_scores.limit(0)])

    @property
    def _lost_labels(self) -> LostLabels:
        return LostLabels(self.loader, self.stored_run, self.history)

    def _assign_states(self, measures: Sequence[Measure]) -> tuple[DataFrame, bool]:
        """Return the history's queries with their `state`, and whether the labels are one night's.

        The state is null for a query that cannot be paired with one of tonight's.
        """
        candidate, history = self.loader.candidate, self.history
        assert candidate.result.judgment_fingerprints is not None
        current = select_queries(candidate.result.judgment_fingerprints, candidate.scores)
        current = current.withColumnRenamed("fingerprint", "current_fingerprint")
        queries, has_own_labels = self._lost_labels.add_columns(
            current.join(history.queries, "query_id", "right")
        )
        column_names = queries.columns

        def has_values(*names: str) -> Column:
            conditions = [
                F.col(name).isNotNull() if name in column_names else F.lit(False) for name in names
            ]
            return reduce(and_, conditions)

        is_shared, was_scored = has_values("current_fingerprint"), has_values("tp")
        has_scores = has_values(*(measure.field for measure in measures))
        required_depth = max(map(get_required_depth, self.required_measures))
        is_deep_enough = F.col("known_depth") >= required_depth
        has_counts = has_values("judgments") | ~is_deep_enough
        # With clicks as labels, omitting a query that has none would hide those that got worst.
        is_unclicked = ~is_shared & was_scored & has_values("current_depth")
        is_unclicked &= F.lit(not candidate.result.judges_non_relevant)
        is_same_ranking = F.col("is_same_ranking")
        can_merge = (is_shared | is_unclicked) & is_deep_enough
        can_merge &= F.coalesce("current_depth", F.lit(EVERY_RANK)) >= required_depth
        if has_own_labels:
            state = (
                F.when(can_merge & is_same_ranking, "merged")
                .when(is_unclicked, "unclicked")
                .when(~is_shared, None)
                .when(has_scores, "own")
                .when(was_scored, "uncompared")
                .when(F.lit(not candidate.result.judges_non_relevant), "newly clicked")
            )
        else:
            lost_all_pairs = F.col("lost_count") == F.col("pair_count")
            has_same_judgments = F.col("fingerprint") == F.col("current_fingerprint")
            state = (
                F.when(can_merge & F.col("has_lost_grades"), "merged")
                .when(~is_shared, None)
                .when(lost_all_pairs & has_scores & ~is_same_ranking, "own")
                .when(has_same_judgments & has_scores & has_counts, "stored")
                .when(is_deep_enough, "rescored")
                .otherwise("reloaded")
            )
        checkpoint = self.loader.evaluator.engine.cache_scope.checkpoint
        return checkpoint(queries.withColumn("state", state)), has_own_labels

    def _score_queries(
        self, qrels: Qrels, queries: DataFrame, measures: Sequence[Measure]
    ) -> list[DataFrame]:
        """Score `queries` on `qrels`, from the stored rankings or else from their night's run."""
        loader, checkpoint = self.loader, self.loader.evaluator.engine.cache_scope.checkpoint
        is_deep_enough = F.col("known_depth") >= max(
            map(get_required_depth, self.required_measures)
        )
        sources = []
        if self.history.rankings:
            selected = checkpoint(queries.where(is_deep_enough).select("query_id"))
            sources.append((self.history.rankings.select_queries(selected), selected))
        shallow = queries.where(~is_deep_enough)
        shallow_dates = {row.date for row in collect_checked(shallow.select("date").distinct())}
        for part in loader.list_parts(self.role):
            part_date = part.result.manifest["night"]["date"]
            if not part.carried_role and part_date in shallow_dates:
                selected = checkpoint(shallow.where(F.col("date") == part_date).select("query_id"))
                if rankings := loader.rank_source(part.result, selected):
                    sources.append((rankings, selected))
        scorer = self._create_scorer(qrels, measures)
        frames = []
        with guard_source_read([qrels.snapshot]):
            for rankings, selected in sources:
                judgments = select_queries(select_judgments(qrels), selected)
                frames.append(
                    checkpoint(scorer.score_rankings(rankings.transform(checkpoint), judgments))
                )
        return frames

    def _score_on_merged_labels(
        self, queries: DataFrame, measures: Sequence[Measure]
    ) -> tuple[DataFrame, DataFrame]:
        """Score both nights' rankings of `queries` on the qrels and the stored grades."""
        qrels, candidate = self.loader.evaluator.qrels, self.loader.candidate
        checkpoint = self.loader.evaluator.engine.cache_scope.checkpoint
        assert self.history.rankings and candidate.rankings
        query_ids = checkpoint(queries.select("query_id"))
        stored, current = (
            rankings.select_queries(query_ids).transform(checkpoint)
            for rankings in (self.history.rankings, candidate.rankings)
        )
        with guard_source_read([qrels.snapshot]):
            judgments = select_queries(select_judgments(qrels), query_ids)
            judgments = checkpoint(add_stored_grades(judgments, stored.documents))
        scorer = self._create_scorer(qrels, measures)
        stored_scores, current_scores = (
            checkpoint(scorer.score_rankings(rankings, judgments)) for rankings in (stored, current)
        )
        names = [name for name in candidate.scores.columns if name in current_scores.columns]
        other_scores = candidate.scores.join(query_ids, "query_id", "left_anti")
        return stored_scores, union_aligned([other_scores, current_scores.select(*names)])

    def _create_scorer(self, qrels: Qrels, measures: Sequence[Measure]) -> RankingScorer:
        evaluator = self.loader.evaluator
        return RankingScorer(evaluator.engine, evaluator.settings, measures, qrels.is_small)


def _describe_method(counts: Counter[str], has_own_labels: bool) -> tuple[BaselineMethod, str]:
    """Return a baseline's method and note, from the number of its queries in each final state."""
    clauses = []
    if has_own_labels:
        clauses.append(
            "the qrels lack most of the pairs that it had judged, "
            "so each night keeps its own scores"
        )
    clauses += [
        f"{counts[state]:,} {clause}"
        for state, clause in _STATE_CLAUSES.items()
        if counts[state] and not (has_own_labels and state in ("own", "merged"))
    ]
    if counts["uncompared"] and counts["uncompared"] == counts.total():
        method = BaselineMethod.NOT_COMPARABLE
    elif has_own_labels:
        method = BaselineMethod.OWN_LABELS
    elif counts["rescored"] or counts["merged"]:
        method = BaselineMethod.RESCORED
    else:
        method = BaselineMethod.UNCHANGED_QUERIES if counts["uncompared"] else BaselineMethod.STORED
    return method, "; ".join(clauses)
