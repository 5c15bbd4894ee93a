"""A source that is resolved once, to a fixed list of files or to one version of a table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypedDict

from irspark.errors import ErrorCode, InputError, build_no_rows_error
from irspark.sources.error_translation import translate_read_error


class SnapshotRecord(TypedDict, total=False):
    """A snapshot's entry in the manifest."""

    format: str
    version: int  # Delta's version, or Iceberg's snapshot id
    files: list[tuple[str, int, int]]  # each file's path, size and modification time in nanoseconds


@dataclass(frozen=True)
class Snapshot:
    """The state of a source at the time that it was opened."""

    source_name: str
    location: str | None = None  # identifies the source to a later job, in any working directory
    record: SnapshotRecord = field(default_factory=SnapshotRecord)
    # None if there is no way to check that a second read would return the same rows.
    is_unchanged: Callable[[], bool] | None = None
    where: str | None = None  # the row filter
    # Returns example values of the filter's columns, or None if the source has no rows.
    describe_unfiltered: Callable[[], str | None] = str

    def build_no_rows_error(self) -> InputError:
        return build_no_rows_error(self.source_name, self.where, self.describe_unfiltered())

    def verify(self) -> None:
        """Raise InputError if the source has changed since it was opened."""
        if self.is_unchanged and not self.is_unchanged():
            raise InputError(
                ErrorCode.SOURCE_CHANGED,
                "{source}: changed while it was being read, so the scores could mix two versions. "
                "Wait until the write finishes, or store a copy first, and try again.",
                source=self.source_name,
            )


def is_always_unchanged() -> bool:
    """Return True. This is `Snapshot.is_unchanged` for a source that is immutable."""
    return True


@contextmanager
def guard_source_read(snapshots: Sequence[Snapshot]) -> Iterator[None]:
    """Verify `snapshots` after the block, and translate an engine's read failure to InputError.

    If a source has changed, that error takes precedence over any that the block raised.
    """
    try:
        yield
    except Exception as error:
        for snapshot in snapshots:
            snapshot.verify()
        input_error = translate_read_error(
            error,
            source_names=[snapshot.source_name for snapshot in snapshots],
            filters=[snapshot.where for snapshot in snapshots if snapshot.where],
        )
        if input_error is None:
            raise
        raise input_error from error
    for snapshot in snapshots:
        snapshot.verify()
