"""Finding the attempts that are provably safe to delete. Commit records are never deleted."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple

from irspark.errors import ErrorCode, InputError
from irspark.nightly.store.repository import ATTEMPT_TIME_FORMAT, Commit, Store
from irspark.paths import join_path
from irspark.results.output_target import MANIFEST

_ATTEMPT_ID_PATTERN = re.compile(r"\d{4}-\d\d-\d\d_(\d{8}T\d{12}Z)_[0-9a-f]{12}")


class StaleAttempt(NamedTuple):
    attempt: str
    is_removable: bool
    reason: str


def list_stale_attempts(store: Store, grace_period: timedelta) -> list[StaleAttempt]:
    """Return the attempts past `grace_period` that are not current, accepted or an anchor."""
    attempts = sorted(filter(_ATTEMPT_ID_PATTERN.fullmatch, store.list_attempts()))
    store.refresh()  # Refresh after the listing, to include a commit written in the meantime.
    if attempts and not store.commits:
        raise InputError(
            ErrorCode.CORRUPT_RESULT,
            "{path}: has attempts but no commits, so the published attempts cannot be identified. "
            "Restore its commits directory, or publish a night first.",
            path=store.path,
        )
    return list(_find_stale_attempts(store, attempts, datetime.now(timezone.utc) - grace_period))


def _find_stale_attempts(
    store: Store, attempts: list[str], cutoff_time: datetime
) -> Iterator[StaleAttempt]:
    accepted_attempts = {acceptance["attempt"] for acceptance in store.acceptances}
    for attempt in attempts:
        if commit := store.commits.get(attempt):
            current_commit = store.current_commits[commit.date]
            # A job may have read the attempt until it was superseded, so the grace period starts
            # when the current commit was written.
            is_recent = datetime.fromisoformat(current_commit.written_at) > cutoff_time
            is_retained = commit is current_commit or is_recent or attempt in accepted_attempts
            if not (is_retained or _is_anchor(store, commit)):
                yield _classify_superseded_attempt(store, commit, current_commit)
        elif _parse_start_time(attempt) <= cutoff_time:
            yield _classify_uncommitted_attempt(store, attempt)


def _parse_start_time(attempt: str) -> datetime:
    timestamp = attempt.split("_")[1]
    return datetime.strptime(timestamp, ATTEMPT_TIME_FORMAT).replace(tzinfo=timezone.utc)


def _is_anchor(store: Store, commit: Commit) -> bool:
    return any(
        store.find_anchor(date.fromisoformat(commit.date), run) is commit for run in commit.runs
    )


def _classify_uncommitted_attempt(store: Store, attempt: str) -> StaleAttempt:
    if store.storage.list_files(join_path(store.get_attempt_directory(attempt), MANIFEST)):
        reason = "it is complete, so its commit may have been lost"
        return StaleAttempt(attempt, is_removable=False, reason=reason)
    return StaleAttempt(attempt, is_removable=True, reason="abandoned")


def _classify_superseded_attempt(
    store: Store, commit: Commit, current_commit: Commit
) -> StaleAttempt:
    try:
        store.open_result(current_commit.attempt)
    except InputError:
        reason = "the attempt that replaced it is incomplete or corrupt"
        return StaleAttempt(commit.attempt, is_removable=False, reason=reason)
    if missing_runs := sorted(commit.runs - current_commit.runs):
        reason = f"the attempt that replaced it lacks {missing_runs[0]}"
        return StaleAttempt(commit.attempt, is_removable=False, reason=reason)
    return StaleAttempt(commit.attempt, is_removable=True, reason="superseded")
