"""Exclusive locks on an output directory: flock on a local disk, and a lease elsewhere."""

import fcntl
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from irspark.errors import ErrorCode, InputError
from irspark.paths import FileInfo, join_path

WORK_DIRECTORY = "_irspark"  # in an output directory; holds the temporary files of a write


class LeaseStorage(Protocol):
    """The storage operations that a lease needs."""

    def list_files(self, path: str) -> list[FileInfo]: ...

    def write_bytes(self, path: str, content: bytes) -> None: ...

    def remove(self, path: str) -> None: ...


@contextmanager
def hold_lease(
    storage: LeaseStorage, directory: str, lease_seconds: int
) -> Iterator[Callable[[], None]]:
    """Hold a lease on `directory`, for storage that has no locks. Yield a function that renews it.

    A writer creates its lease file and then lists the others, so of two concurrent writers at
    least one detects the other and raises InputError. A killed writer's lease expires after
    `lease_seconds`, by the storage's clock, and the next writer deletes it. If the first writer
    was only slow, its next renewal raises InputError.
    """
    lease_directory = join_path(directory, WORK_DIRECTORY, "claims")
    lease_path = join_path(lease_directory, uuid.uuid4().hex)
    renewed_at = time.monotonic()

    def acquire_lease() -> None:
        storage.write_bytes(lease_path, b"An irspark job is writing to this folder.\n")
        lease_files = storage.list_files(lease_directory)
        now_ns = max(file.modified_ns for file in lease_files)
        for file in lease_files:
            # A lease that Spark wrote is a directory with one file.
            lease_name = file.relative_to(lease_directory).partition("/")[0]
            other_path = join_path(lease_directory, lease_name)
            if other_path == lease_path:
                continue
            if now_ns - file.modified_ns < lease_seconds * 1e9:
                raise InputError(
                    ErrorCode.OUTPUT_LOCKED,
                    "{path}: another job is writing to it, or was killed while writing. Retry in "
                    "{minutes} minutes or, if no job is running, remove {lease_directory}.",
                    path=directory,
                    minutes=lease_seconds // 60,
                    lease_directory=lease_directory,
                )
            storage.remove(other_path)

    def renew_lease() -> None:
        nonlocal renewed_at
        if time.monotonic() - renewed_at > lease_seconds / 10:
            if not storage.list_files(lease_path):
                raise InputError(
                    ErrorCode.OUTPUT_LOCKED,
                    "{path}: this job's lease expired, and another job acquired it. "
                    "Run one job at a time.",
                    path=directory,
                )
            renewed_at = time.monotonic()
            acquire_lease()

    try:
        acquire_lease()
        yield renew_lease
    finally:
        storage.remove(lease_path)


@contextmanager
def hold_flock(directory: Path) -> Iterator[None]:
    """Create `directory` if it is missing, and block until this process holds its flock.

    On exit, remove the work directory if it is empty, and likewise `directory` if it is new.
    """
    existed = directory.exists()
    descriptor = _acquire_flock(directory)
    try:
        yield
    finally:
        with suppress(OSError):
            (directory / WORK_DIRECTORY).rmdir()
        if not existed:
            with suppress(OSError):
                directory.rmdir()
        os.close(descriptor)


def _acquire_flock(directory: Path) -> int:
    """Return a file descriptor that holds the lock until it is closed."""
    while True:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), directory.stat()):
                return descriptor
        os.close(descriptor)  # the previous holder replaced the directory
