"""The nightly store. It is append-only: nothing in it is ever rewritten.

    attempts/ID/      a result directory, written once
    commits/ID/       its summary and verdict, written last: only this publishes the date
    acceptances/ID/   a record of `irspark accept`

An ID consists of the evaluation date, the attempt's start time and a random suffix. The latest
commit of a date is its current one, so a retry, a race or a killed job cannot lose a date, count
it twice or expose a partial result.

A run's anchor is its long-term baseline. It is one attempt: the latest accepted one, or else the
first that passed, or a later passing one that clearly beat the anchor of its time. A rerun of that
date supersedes the attempt in the history, but not as the anchor.
"""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timezone
from functools import cached_property
from typing import Any

import pyarrow as pa

from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.nightly.status import Verdict
from irspark.paths import Location, join_path
from irspark.results import migrations, result_directory, result_writer
from irspark.results.manifest import FORMAT_VERSION, Manifest, validate_format_version
from irspark.results.retrieval import Result
from irspark.retrieval.summary import SUMMARY_SCHEMA
from irspark.storage import locate_path

# The stored values of the verdicts, and of the equally named check statuses, that pass the gate.
PASSING_STATUSES = (Verdict.PASS.value, Verdict.WARN.value, Verdict.NO_BASELINE.value)
ATTEMPT_TIME_FORMAT = "%Y%m%dT%H%M%S%fZ"
_COMMON_FIELDS = {
    "format_version": pa.int32(),
    "date": pa.string(),
    "attempt": pa.string(),
    # Records are ordered by this counter, so that a machine with a slow clock cannot hide a rerun.
    "sequence": pa.int64(),
    "written": pa.string(),
    "identity": pa.string(),  # The idempotency key: equal for an attempt and its unchanged retries.
}
COMMIT_SCHEMA = pa.schema(
    [
        *pa.schema({**_COMMON_FIELDS, "verdict": pa.string(), "judgments": pa.string()}),
        *SUMMARY_SCHEMA,
        *pa.schema({"basis": pa.string(), "is_new_anchor": pa.bool_()}),  # null in format 1
    ]
)
ACCEPTANCE_SCHEMA = pa.schema({**_COMMON_FIELDS, "reason": pa.string()})


@dataclass
class Commit:
    """A published attempt, with its summary rows and its acceptance state."""

    date: str
    attempt: str
    sequence: int
    written_at: str
    idempotency_key: str
    verdict: str  # The value of a `Verdict`.
    qrels_fingerprint: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    basis: str | None = None  # "model", "audit" or both, if a passing check rests on them.
    new_anchors: set[str] = field(default_factory=set)  # The runs whose anchor this replaces.
    accepted: bool = False
    reason: str | None = None  # The reason provided with the acceptance.

    @property
    def passed(self) -> bool:
        return self.accepted or self.verdict in PASSING_STATUSES

    def is_retry_of(self, other: "Commit") -> bool:
        return (self.date, self.idempotency_key) == (other.date, other.idempotency_key)

    @cached_property
    def runs(self) -> set[str]:
        return {row["run"] for row in self.rows}

    @property
    def is_from_first_release(self) -> bool:
        """Whether the first release wrote this commit. In it, a rerun replaced the anchor."""
        return migrations.is_first_release_key(self.idempotency_key)


class Store:
    """The records of a store as of the last `refresh`, and the operations that append to it.

    `commits` maps each attempt ID to its commit, in publication order. `current_commits` maps each
    date to its current commit, in date order. `acceptances` lists the acceptances in sequence.
    """

    def __init__(self, engine: Engine, location: Location) -> None:
        self.engine = engine
        self.storage, self.path = locate_path(engine, location)
        self._result_cache: dict[str, Result] = {}
        self.refresh()

    def refresh(self) -> None:
        """Read the commits and acceptances from storage again."""
        self.commits: dict[str, Commit] = {}
        for row in self._read_records("commits", COMMIT_SCHEMA):
            attempt = row["attempt"]
            if attempt not in self.commits:
                self.commits[attempt] = Commit(
                    date=row["date"],
                    attempt=attempt,
                    sequence=row["sequence"],
                    written_at=row["written"],
                    idempotency_key=row["identity"],
                    verdict=row["verdict"],
                    qrels_fingerprint=row["judgments"],
                    basis=row["basis"],
                )
            if row["is_new_anchor"]:
                self.commits[attempt].new_anchors.add(row["run"])
            self.commits[attempt].rows.append({key: row[key] for key in SUMMARY_SCHEMA.names})
        self.acceptances = self._read_records("acceptances", ACCEPTANCE_SCHEMA)
        self.mark_accepted(self.commits.values())
        # The commits are in sequence order, so the last commit of a date overwrites the others.
        latest_by_date = {commit.date: commit for commit in self.commits.values()}
        self.current_commits = dict(sorted(latest_by_date.items()))

    def mark_accepted(self, commits: Iterable[Commit]) -> None:
        """Set `accepted` and `reason` of `commits` from acceptances with the same date and key."""
        reasons: dict[tuple[str, str], str | None] = {}
        for acceptance in self.acceptances:
            key = acceptance["date"], acceptance["identity"]
            reasons[key] = acceptance["reason"] or reasons.get(key)
        for commit in commits:
            key = commit.date, commit.idempotency_key
            commit.accepted = key in reasons
            commit.reason = reasons.get(key)

    def get_commit(self, evaluation_date: date | None) -> Commit:
        """Return the current commit of `evaluation_date`, or of the latest date if it is None."""
        if commit := self.current_commits.get(
            str(evaluation_date or max(self.current_commits, default=None))
        ):
            return commit
        stored_dates = list(self.current_commits)
        raise InputError(
            ErrorCode.RESULT_NOT_FOUND,
            "{path}: has no result for {date}. Stored nights: {date_range}.",
            path=self.path,
            date=str(evaluation_date),
            date_range=f"{stored_dates[0]} to {stored_dates[-1]}" if stored_dates else "none",
        )

    def list_earlier_commits(self, evaluation_date: date, run: str) -> list[Commit]:
        """Return the current commits before `evaluation_date` that contain `run`, latest first."""
        return [
            commit
            for commit in reversed(self.current_commits.values())
            if commit.date < str(evaluation_date) and run in commit.runs
        ]

    def find_anchor(self, evaluation_date: date, run: str) -> Commit | None:
        """Return the anchor of `run`, dated `evaluation_date` or earlier, or None if it has none.

        Raise InputError if a commit that could be the anchor is missing from the store.
        """
        accepted = self.find_last_accepted_commit(evaluation_date)
        anchor = accepted
        if not (accepted and run in accepted.runs):
            after = (accepted.date, accepted.sequence) if accepted else ("", 0)
            anchor = self._find_first_passing_commit(evaluation_date, run, after)
        if anchor is None:
            return None
        # An acceptance overrides the earlier moves, and a rerun the move of its own night.
        acceptance_times = [
            row["written"] for row in self.acceptances if row["date"] <= str(evaluation_date)
        ]
        successors = [
            commit
            for commit in self.current_commits.values()
            if run in commit.new_anchors
            and anchor.date <= commit.date < str(evaluation_date)
            and commit.written_at > max(acceptance_times, default="")
        ]
        return max(successors, key=lambda commit: (commit.date, commit.sequence), default=anchor)

    def create_attempt_id(self, evaluation_date: date) -> str:
        start_time = datetime.now(timezone.utc)
        return f"{evaluation_date}_{start_time:{ATTEMPT_TIME_FORMAT}}_{uuid.uuid4().hex[:12]}"

    def get_attempt_directory(self, attempt: str) -> str:
        return join_path(self.path, "attempts", attempt)

    def open_result(self, attempt: str) -> Result:
        """Return the cached result of `attempt`. Raise InputError if it is missing or corrupt."""
        if attempt not in self._result_cache:
            self._result_cache[attempt] = result_directory.read_retrieval_result(
                self.engine, self.get_attempt_directory(attempt)
            )
        return self._result_cache[attempt]

    def read_manifest(self, attempt: str) -> Manifest | None:
        """Return the manifest of `attempt`, or None if it has none."""
        if attempt in self._result_cache:
            return self._result_cache[attempt].manifest
        return result_writer.read_manifest(self.storage, self.get_attempt_directory(attempt))

    def list_attempts(self) -> set[str]:
        """Return the IDs of all attempts, committed or not."""
        return self.storage.list_directories(join_path(self.path, "attempts"))

    def commit(self, commit: Commit) -> None:
        """Assign the next sequence number to `commit` and write it, which publishes its date."""
        self.refresh()
        commit.sequence = 1 + max((other.sequence for other in self.commits.values()), default=0)
        record = _build_common_fields(commit, commit.sequence)
        record |= {
            "verdict": commit.verdict,
            "judgments": commit.qrels_fingerprint,
            "basis": commit.basis,
        }
        rows = [
            record | row | {"is_new_anchor": row["run"] in commit.new_anchors}
            for row in commit.rows
        ]
        table = pa.Table.from_pylist(rows, COMMIT_SCHEMA)
        self.storage.write_table(join_path(self.path, "commits", commit.attempt), table)

    def accept(self, evaluation_date: date, reason: str | None) -> None:
        """Write an acceptance of the current commit of `evaluation_date`, making it the anchor."""
        commit = self.get_commit(evaluation_date)
        self.open_result(commit.attempt)  # Raises if unreadable: an anchor must be readable.
        sequence = 1 + max((acceptance["sequence"] for acceptance in self.acceptances), default=0)
        record = _build_common_fields(commit, sequence) | {"reason": reason}
        table = pa.Table.from_pylist([record], ACCEPTANCE_SCHEMA)
        self.storage.write_table(
            join_path(self.path, "acceptances", self.create_attempt_id(evaluation_date)), table
        )

    def find_last_accepted_commit(self, evaluation_date: date) -> Commit | None:
        """Return the most recently accepted commit dated `evaluation_date` or earlier."""
        acceptances = [row for row in self.acceptances if row["date"] <= str(evaluation_date)]
        if not acceptances:
            return None
        acceptance = acceptances[-1]
        if acceptance["attempt"] not in self.commits:
            raise self._build_missing_commit_error(f"the accepted night {acceptance['date']}")
        return self.commits[acceptance["attempt"]]

    def _find_first_passing_commit(
        self, evaluation_date: date, run: str, after: tuple[str, int]
    ) -> Commit | None:
        """Return the first passing commit of `run` whose (date, sequence) exceeds `after`.

        Commits are searched in publication order, so that a backfill does not move the anchor.
        """
        _, after_sequence = after
        # In the first release, the last rerun of a date replaced earlier attempts as the anchor.
        last_first_release_commits = {
            commit.date: commit for commit in self.commits.values() if commit.is_from_first_release
        }
        for commit in self.commits.values():
            anchor = commit
            if commit.is_from_first_release:
                anchor = last_first_release_commits[commit.date]
            is_in_range = after < (anchor.date, anchor.sequence) and (
                anchor.date <= str(evaluation_date)
            )
            if is_in_range and commit.passed and anchor.passed and run in anchor.runs:
                stored_sequences = {other.sequence for other in self.commits.values()}
                if not stored_sequences.issuperset(range(after_sequence + 1, anchor.sequence)):
                    raise self._build_missing_commit_error("a night that may have been the anchor")
                return anchor
        return None

    def _build_missing_commit_error(self, description: str) -> InputError:
        """Return the error for a missing commit record, of the night that `description` names."""
        return InputError(
            ErrorCode.CORRUPT_RESULT,
            "{path}: {description} has no commit, so records are missing from the commits "
            "directory. Restore them, accept a remaining night, or use another store.",
            path=self.path,
            description=description,
        )

    def _read_records(self, directory_name: str, schema: pa.Schema) -> list[dict[str, Any]]:
        rows = self.storage.read_records(join_path(self.path, directory_name), schema)
        validate_format_version(self.path, max((row["format_version"] for row in rows), default=0))
        return sorted(rows, key=lambda row: (row["sequence"], row["written"], row["attempt"]))


def _build_common_fields(commit: Commit, sequence: int) -> dict[str, Any]:
    """Return the values of `_COMMON_FIELDS` for a record of `commit` that is written now."""
    return {
        "format_version": FORMAT_VERSION,
        "date": commit.date,
        "attempt": commit.attempt,
        "sequence": sequence,
        "written": datetime.now(timezone.utc).isoformat(timespec="microseconds"),
        "identity": commit.idempotency_key,
    }
