"""Opening a run's two baselines, and selecting the rows that tonight carries forward."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.operands import ComparedRun
from irspark.comparison.pipeline import describe_setting_differences
from irspark.config.filtered_source import FilteredSource
from irspark.dataframe_utils import select_queries
from irspark.errors import InputError, Interface
from irspark.nightly.baselines import query_history
from irspark.nightly.baselines.query_history import HistoryPart, QueryHistory, Role
from irspark.nightly.config import NightlyConfig
from irspark.nightly.store.repository import Commit, Store
from irspark.ranking.sql.join import add_grades
from irspark.results import migrations
from irspark.results.rankings import Rankings
from irspark.results.retrieval import Result
from irspark.retrieval.evaluator import RunEvaluator
from irspark.retrieval.rankings import (
    select_query_ids,
)
from irspark.retrieval.replay import has_same_judgments, reload_run, restore_evaluator

log = logging.getLogger("irspark")


@dataclass(frozen=True)
class BaselineLoader:
    """The baselines of `candidate`, one run of the night `evaluation_date`."""

    evaluator: RunEvaluator
    config: NightlyConfig
    store: Store
    evaluation_date: date
    candidate: ComparedRun
    _histories: dict[Role, QueryHistory] = field(default_factory=dict)

    @cached_property
    def previous(self) -> Commit | None:
        """The latest earlier night that passed, which may be an anchor that a rerun superseded."""
        commits = self.store.list_earlier_commits(self.evaluation_date, self.candidate.run)
        previous, anchor = next((commit for commit in commits if commit.passed), None), self.anchor
        if previous and anchor and previous.date < anchor.date < str(self.evaluation_date):
            return anchor
        return previous

    @cached_property
    def anchor(self) -> Commit | None:
        return self.store.find_anchor(self.evaluation_date, self.candidate.run)

    @property
    def min_date(self) -> str:
        """The first date whose rankings still count. An acceptance supersedes earlier ones."""
        accepted = self.store.find_last_accepted_commit(self.evaluation_date)
        return accepted.date if accepted else ""

    @cached_property
    def previous_result(self) -> Result | None:
        """The result of `previous`, or None if there is none or its tables are unreadable."""
        with suppress(InputError):
            return self.store.open_result(self.previous.attempt) if self.previous else None
        return None

    def list_baselines(self) -> list[tuple[str, Role, Commit]]:
        """Return the displayed role, the history's role and the commit of each baseline."""
        previous, anchor = self.previous, self.anchor
        if previous and anchor and previous.is_retry_of(anchor):
            return [("previous and anchor", "previous", anchor)]
        commits: dict[Role, Commit | None] = {"previous": previous, "anchor": anchor}
        return [(role, role, commit) for role, commit in commits.items() if commit]

    def list_parts(self, role: Role) -> list[HistoryPart]:
        """Return the stored parts of a baseline. Raise InputError if its night is unreadable."""
        run, commit = self.candidate.run, self.anchor
        if (
            role == "previous"
            and self.previous
            and not (commit and self.previous.is_retry_of(commit))
        ):
            commit = self.previous
        assert commit
        result = self.store.open_result(commit.attempt)
        if role == "previous":
            parts = query_history.list_previous_parts(result, run)
        else:
            parts = query_history.list_anchor_parts(
                result, commit.attempt, self.previous_result, run
            )
        return [
            part
            for part in parts
            if (part.result is result and not part.carried_role) or self.is_compatible(part.result)
        ]

    def is_compatible(self, result: Result) -> bool:
        """Return whether `result` has tonight's scoring options and excluded pairs."""
        run, candidate = self.candidate.run, self.candidate.result
        differences = describe_setting_differences(result, run, candidate, run, order=True)
        return not differences and result.exclusion_fingerprint == candidate.exclusion_fingerprint

    def read_history(self, role: Role) -> QueryHistory:
        if role not in self._histories:
            parts = self.list_parts(role)
            is_carried = any(part.carried_role == "anchor" for part in parts)
            history = query_history.read_history(
                parts,
                self.candidate.run,
                self.min_date if role == "previous" else "",
                # A format 1 anchor's rankings are rebuilt once, and carried from then on.
                lambda result: None if is_carried else self._rebuild_rankings(result),
            )
            queries = history.queries
            if not all(self.is_compatible(part.result) for part in parts):
                # Under other exclusions, neither the stored scores nor the rankings apply.
                no_fingerprint = F.lit(None).cast("long")
                queries = queries.withColumns(
                    {"fingerprint": no_fingerprint, "known_depth": F.lit(0)}
                )
            queries = self.evaluator.engine.cache_scope.checkpoint(queries)
            self._histories[role] = QueryHistory(queries, history.rankings)
        return self._histories[role]

    def rank_source(self, result: Result, queries: DataFrame | None = None) -> Rankings | None:
        """Rank the input of an earlier night again, or return None if it is gone or has changed.

        The rankings have every judged document, however deep it is.
        """
        run = self.candidate.run
        origin = migrations.get_run_origin(result.manifest["runs"][run], run)
        source = self.config.runs.get(origin, FilteredSource(None)).source
        try:
            evaluator, dataset = reload_run(self.evaluator, result, run, source)
        except InputError as error:
            log.info("The baseline's run cannot be read again: %s", error.render(Interface.TOML))
            return None
        depth = self.config.ranking_depth
        return evaluator.compute_rankings(dataset, depth, queries, keeps_judged=True)

    def select_carried_rows(self) -> dict[Role, QueryHistory]:
        """Return the rows that later nights need, and that tonight and the anchor lack."""
        candidate, checkpoint = self.candidate, self.evaluator.engine.cache_scope.checkpoint
        assert candidate.rankings
        current_ids = select_query_ids(candidate.scores, candidate.rankings)
        carried: dict[Role, QueryHistory] = {}

        parts = self._list_compatible_parts("previous") if self.previous else []
        if len(parts) > 1 or (
            parts
            and not query_history.have_same_queries(
                parts[0].result, candidate.result, candidate.run
            )
        ):
            history = self.read_history("previous")
            first_date = self.evaluation_date - timedelta(days=query_history.MAX_ABSENT_DAYS)
            recent_ids = history.queries.where(F.col("date") >= str(first_date)).select("query_id")
            absent_ids = checkpoint(recent_ids.join(current_ids, "query_id", "left_anti"))
            carried["previous"] = history.select_queries(absent_ids)
            current_ids = current_ids.unionByName(absent_ids)

        parts = self._list_compatible_parts("anchor") if self.anchor else []
        if self.anchor and parts:
            has_own_rankings = "rankings" in self.store.open_result(self.anchor.attempt).frames
            if len(parts) > 1 or not has_own_rankings:
                history = self.read_history("anchor")
                if has_own_rankings:
                    query_ids = select_queries(
                        history.queries.where(F.col("date") != self.anchor.date), current_ids
                    )
                else:  # Its rebuilt rankings stand in for its own, so they are all kept.
                    is_anchor_row = F.col("date") == self.anchor.date
                    rebuilt = history.queries.where(is_anchor_row & (F.col("known_depth") > 0))
                    newer = select_queries(history.queries.where(~is_anchor_row), current_ids)
                    query_ids = rebuilt.select("query_id").unionByName(newer.select("query_id"))
                carried["anchor"] = history.select_queries(checkpoint(query_ids.select("query_id")))
        return carried

    def _rebuild_rankings(self, result: Result) -> Rankings | None:
        """Return the rankings of a format 1 night, with its grades if its qrels are unchanged."""
        rankings = self.rank_source(result)
        if rankings is None:
            return None
        with suppress(InputError):
            evaluator = restore_evaluator(self.evaluator.engine, result)
            if has_same_judgments(evaluator, result):
                pair = F.col("query_id"), F.col("doc_id")
                documents = add_grades(rankings.documents, evaluator.qrels, *pair)
                return Rankings(rankings.lists, documents)
        return rankings

    def _list_compatible_parts(self, role: Role) -> list[HistoryPart]:
        with suppress(InputError):
            parts = self.list_parts(role)
            return parts if all(self.is_compatible(part.result) for part in parts) else []
        return []
