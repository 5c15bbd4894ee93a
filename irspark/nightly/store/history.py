"""Queries on a store's history, and validation that keeps a new attempt from corrupting it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date

from irspark.errors import ErrorCode, InputError, redact_credentials
from irspark.nightly.config import NightlyConfig
from irspark.nightly.dates import is_shared_between_dates
from irspark.nightly.store.repository import Store
from irspark.results import migrations
from irspark.results.manifest import RunRecord
from irspark.results.retrieval import Result


def validate_backfill(config: NightlyConfig, dates: Sequence[date]) -> None:
    """Raise InputError if a run has the same path and filter for two of `dates`."""
    for run, source in config.runs.items():
        if is_shared_between_dates(source, dates):
            raise InputError(
                ErrorCode.CONFLICTING_OPTIONS,
                "The run {run} has the same path for several of these nights, so each would "
                "evaluate the same rows. Put {{date}} in its path or filter, or remove --until.",
                run=run,
            )


def validate_commits(store: Store, evaluation_date: date) -> None:
    """Raise InputError if `store` has lost its commits, so that it is not treated as a new store.

    An uncommitted attempt of `evaluation_date` with no baselines is allowed, so that the first date
    of a store can be retried.
    """
    if store.commits:
        return
    for attempt in sorted(store.list_attempts(), reverse=True):
        manifest = store.read_manifest(attempt)
        gate_record = manifest.get("night") if manifest else None
        if not gate_record:
            continue
        if gate_record["baselines"] or gate_record["date"] != str(evaluation_date):
            raise InputError(
                ErrorCode.CORRUPT_RESULT,
                "{path}: has the tables of {date}, but no commits. Restore its commits directory, "
                "or use another store. If that was the first night and its job was killed, run it "
                "again.",
                path=store.path,
                date=gate_record["date"],
            )


def validate_rerun(
    store: Store, config: NightlyConfig, evaluation_date: date, runs: Mapping[str, RunRecord]
) -> None:
    """Raise InputError if a rerun reads changed rows from a path that a later date also uses."""
    commit = store.current_commits.get(str(evaluation_date))
    later_dates = _find_later_dates_with_same_source(store, config, evaluation_date)
    if config.settings.split_by:  # Map the configured names to the runs that were split from them.
        later_dates = {
            run: later_date
            for run in runs
            for configured_name, later_date in later_dates.items()
            if len(config.runs) == 1 or run.startswith(f"{configured_name}/")
        }
    if not (commit and later_dates):
        return
    manifest = store.read_manifest(commit.attempt)
    stored_runs = manifest["runs"] if manifest else {}
    for run, later_date in later_dates.items():
        # A renamed run may match any of the stored runs.
        stored_records = [stored_runs[run]] if run in stored_runs else stored_runs.values()
        if runs[run]["fingerprint"] not in [record["fingerprint"] for record in stored_records]:
            raise InputError(
                ErrorCode.SOURCE_CHANGED,
                "The rows of the run {run} have changed since {date} was published, and "
                "{later_date} uses the same path, so this rerun would replace the result of {date} "
                "with later data. Put {{date}} in the run's path or filter.",
                run=run,
                date=str(evaluation_date),
                later_date=later_date,
            )


def count_unchanged_days(store: Store, evaluation_date: date, run: str, fingerprint: str) -> int:
    """Return how many consecutive dates before `evaluation_date` had `fingerprint` for `run`."""
    earlier_commits = store.list_earlier_commits(evaluation_date, run)
    if not earlier_commits:
        return 0
    manifest = store.read_manifest(earlier_commits[0].attempt)
    if not manifest or manifest["runs"][run]["fingerprint"] != fingerprint:
        return 0
    return 1 + migrations.get_unchanged_day_count(manifest["runs"][run])


def open_previous_result(store: Store, evaluation_date: date) -> Result | None:
    """Return the latest readable result before `evaluation_date`, or None if there is none."""
    for commit in reversed(store.current_commits.values()):
        if commit.date < str(evaluation_date):
            with suppress(InputError):  # Its tables may have been deleted.
                return store.open_result(commit.attempt)
    return None


def find_removed_runs(
    store: Store, evaluation_date: date, runs: Mapping[str, RunRecord]
) -> list[str]:
    """Return the stored runs that have an anchor and are absent from `runs`."""
    stored_runs = {run for commit in store.commits.values() for run in commit.runs}
    absent_runs = sorted(stored_runs - runs.keys())
    return [run for run in absent_runs if store.find_anchor(evaluation_date, run)]


def find_missing_splits(
    store: Store, config: NightlyConfig, evaluation_date: date, runs: Mapping[str, RunRecord]
) -> list[str]:
    """Return the `split_by` runs that `runs` lacks, though a check or the last passing date has."""
    if not config.settings.split_by:
        return []
    expected_runs = {check.run for check in config.checks if check.run}
    passing_commits = [
        commit
        for commit in store.current_commits.values()
        if commit.passed and commit.date < str(evaluation_date)
    ]
    if passing_commits:
        expected_runs |= passing_commits[-1].runs
    return sorted(expected_runs - runs.keys())


def list_notes(
    store: Store, config: NightlyConfig, evaluation_date: date, runs: Mapping[str, RunRecord]
) -> list[str]:
    """Return notes on a new store, unchanged or removed runs, and runs read out of date order."""
    date_key = str(evaluation_date)
    notes = []
    if not store.current_commits.keys() - {date_key}:
        notes.append(f"This night created a new store in {redact_credentials(store.path)}.")
    for run, record in runs.items():
        if record["repeats"]:
            previous_date = store.list_earlier_commits(evaluation_date, run)[0].date
            notes.append(f"{run} is unchanged: its rows are identical to those of {previous_date}.")
    commits_to_date = [
        commit for commit in store.current_commits.values() if commit.date <= date_key
    ]
    if commits_to_date:
        last_commit = commits_to_date[-1]
        notes += [
            f"{run} is no longer checked: it is in {last_commit.date}, but not in this attempt."
            for run in sorted(last_commit.runs - runs.keys())
        ]
    if date_key not in store.current_commits:
        later_dates = _find_later_dates_with_same_source(store, config, evaluation_date)
        notes += [
            f"{run} was read after {later_date} was published, from the same path as that night."
            for run, later_date in later_dates.items()
        ]
    return notes


def _find_later_dates_with_same_source(
    store: Store, config: NightlyConfig, evaluation_date: date
) -> dict[str, str]:
    """Map each configured run to the last later stored date with the same path and filter."""
    later_dates = [
        date.fromisoformat(stored_date)
        for stored_date in store.current_commits
        if stored_date > str(evaluation_date)
    ]
    return {
        run: str(later_date)
        for run, source in config.runs.items()
        for later_date in later_dates
        if is_shared_between_dates(source, [later_date, evaluation_date])
    }
