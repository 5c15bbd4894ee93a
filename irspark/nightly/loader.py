"""Opening a result for inspection: an in-memory result, a directory, or one date of a store."""

import datetime
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from irspark.comparison.pipeline import describe_setting_differences
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.explanation.query import Explanation, StoredRun, explain_stored
from irspark.explanation.stored_ranking import StoredRanking, collect_stored_rankings
from irspark.nightly.baselines import query_history
from irspark.nightly.baselines.query_history import HistoryPart
from irspark.nightly.baselines.scores import BaselineMethod
from irspark.nightly.checks.root_cause import find_baseline
from irspark.nightly.dates import parse_date
from irspark.nightly.store.repository import Commit, Store
from irspark.results import result_directory
from irspark.results.base import BaseResult
from irspark.results.gate_records import BaselineRecord
from irspark.results.retrieval import Result


@dataclass(frozen=True)
class OpenedResult:
    """A result with its path, store and history, where it has them."""

    result: Any  # A `Result` or a `Classification`.
    path: str | None = None
    store: Store | None = None
    commits: Sequence[Commit] = ()  # The history, up to and including the result's commit.

    @classmethod
    def from_source(
        cls, engine: Engine, source: Any, evaluation_date: str | datetime.date | None
    ) -> "OpenedResult":
        """Open `source`: a result, a result directory or a store.

        `evaluation_date` applies only to a store, and defaults to its latest date.
        """
        if isinstance(source, BaseResult):
            if evaluation_date is not None:
                raise InputError(
                    ErrorCode.UNUSED_OPTION,
                    "{option:date} selects a night of a store, but the source is a single result.",
                )
            return cls(source)
        store = Store(engine, source)
        if not store.current_commits and evaluation_date is None:
            return cls(result_directory.read_result(engine, source), store.path)
        commit = store.get_commit(parse_date(evaluation_date) if evaluation_date else None)
        return cls.from_commit(store, commit)

    @classmethod
    def from_commit(cls, store: Store, commit: Commit) -> "OpenedResult":
        """Open the result of `commit`, which need not have been written to `store` yet."""
        earlier_commits = [
            other for other in store.current_commits.values() if other.date < commit.date
        ]
        return cls(store.open_result(commit.attempt), store.path, store, [*earlier_commits, commit])

    def open_baseline(self, run: str) -> tuple[BaselineRecord, Result] | None:
        """Return the record and result of the baseline of `run`, or None if none is readable."""
        if self.store and (record := find_baseline(self.result.manifest["night"], run)):
            with suppress(InputError):
                return record, self.store.open_result(record["attempt"])
        return None

    def read_rankings(
        self, run: str, query_ids: Sequence[str], depth: int
    ) -> dict[str, StoredRanking]:
        """Return what the night stored for `query_ids`, or {} if it stored no rankings."""
        if "rankings" not in self.result.frames:
            return {}
        history = query_history.read_history([HistoryPart(self.result)], run)
        return collect_stored_rankings(
            self.result, history.queries, history.rankings, query_ids, depth
        )

    def read_baseline_rankings(
        self, run: str, query_ids: Sequence[str], depth: int
    ) -> dict[str, StoredRanking]:
        """Return the baseline of each of `query_ids`, which may be from a different night for each.

        Return {} if `run` has no readable baseline, or the night is in format 1.
        """
        baseline = self.open_baseline(run)
        if not (baseline and "rankings" in self.result.frames):
            return {}
        record, baseline_result = baseline
        if record["role"] == "anchor":
            previous = self._open_compatible_result(record.get("previous_attempt"), run)
            parts = query_history.list_anchor_parts(
                baseline_result, record["attempt"], previous, run
            )
            history = query_history.read_history(parts, run)
        else:
            parts = query_history.list_previous_parts(baseline_result, run)
            history = query_history.read_history(parts, run, self._get_acceptance_date())
        return collect_stored_rankings(
            baseline_result, history.queries, history.rankings, query_ids, depth
        )

    def open_passing_night(self, night_date: str, run: str) -> Result | None:
        """Return the result of `night_date`, or None if it is unreadable or ambiguous.

        A carried query records only its date, which is ambiguous if different attempts passed.
        """
        assert self.store
        commits = [
            commit
            for commit in self.store.commits.values()
            if commit.date == night_date and commit.passed and run in commit.runs
        ]
        if len({commit.idempotency_key for commit in commits}) != 1:
            return None
        return self._open_compatible_result(commits[-1].attempt, run)

    def _open_compatible_result(self, attempt: str | None, run: str) -> Result | None:
        """Return the result of `attempt` if it is readable, and has this result's settings."""
        if self.store and attempt:
            with suppress(InputError):
                result = self.store.open_result(attempt)
                differences = describe_setting_differences(
                    result, run, self.result, run, order=True
                )
                if (
                    not differences
                    and result.exclusion_fingerprint == self.result.exclusion_fingerprint
                ):
                    return result
        return None

    def _get_acceptance_date(self) -> str:
        """Return the date of the last acceptance that applied when the night ran, or ""."""
        assert self.store
        commit = self.commits[-1]
        dates = [
            row["date"]
            for row in self.store.acceptances
            if row["date"] <= commit.date
            and (not commit.written_at or row["written"] < commit.written_at)
        ]
        return dates[-1] if dates else ""

    def build_explain_command(self, query: str) -> str | None:
        """Return a shell command that explains `query` from any working directory.

        Return None if the result has no path or `query` is not printable.
        """
        if self.path is None or not query.isprintable():
            return None
        arguments = ["irspark", "explain", self.path]
        if self.commits:
            arguments.append(f"--date={self.commits[-1].date}")
        arguments.append(f"--query={query}")
        needs_hadoop = self.result.engine.has_trusted_readers and not self.path.startswith("/")
        if needs_hadoop:
            arguments.append("--engine=spark")
        return shlex.join(arguments)


def explain_opened_result(opened: OpenedResult, query: str, top: int) -> Explanation:
    """Explain `query` to rank `top` in each run of a result, and in its baseline if it has one."""
    result = opened.result
    if not isinstance(result, Result):
        raise InputError(
            ErrorCode.WRONG_RESULT_TYPE,
            "This is {description}, which has no queries to explain.",
            description=result.description,
        )
    return explain_stored(result, _collect_compared_runs(opened, query, top), query, top)


def _collect_compared_runs(opened: OpenedResult, query: str, top: int) -> dict[str, StoredRun]:
    """Return the run for each display title. A baseline precedes its run."""
    compared_runs: dict[str, StoredRun] = {}
    for run in opened.result.runs:
        if baseline := _find_query_baseline(opened, run, query, top):
            baseline_date, baseline_run = baseline
            compared_runs[f"{run} {baseline_date}"] = baseline_run
        title = f"{run} {opened.commits[-1].date}" if opened.commits else run
        if title in compared_runs:  # The anchor is an earlier attempt of the same date.
            title += " (rerun)"
        ranking = opened.read_rankings(run, [query], top).get(query)
        compared_runs[title] = StoredRun(opened.result, run, ranking)
    return compared_runs


def _find_query_baseline(
    opened: OpenedResult, run: str, query: str, top: int
) -> tuple[str, StoredRun] | None:
    """Return the date and run of the night with which the gate compared `query`, if any."""
    baseline = opened.open_baseline(run)
    if not baseline:
        return None
    record, result = baseline
    ranking = opened.read_baseline_rankings(run, [query], top).get(query)
    if not ranking:
        return record["date"], StoredRun(result, run)
    no_reload_reason = None
    if record["method"] == BaselineMethod.OWN_LABELS:
        no_reload_reason = "each night is scored on its own labels"
    elif ranking.date != record["date"]:
        if carried_result := opened.open_passing_night(ranking.date, run):
            result = carried_result
        else:
            no_reload_reason = "that night was run again, or is no longer in the store"
    return ranking.date, StoredRun(result, run, ranking, no_reload_reason)
