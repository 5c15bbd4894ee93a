"""The local engine's temporary directory, which holds cached frames and spill files."""

import atexit
import fcntl
import os
import re
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = "irspark-scratch-"
_LOCK_FILE = "owner"
_REMOVE_AND_EXIT_SCRIPT = """
import shutil, sys
for directory in sys.argv[2:]:
    shutil.rmtree(directory, ignore_errors=True)
sys.exit(int(sys.argv[1]))
"""
_created_paths: list[str] = []


class TemporaryDirectory:
    """A directory that is removed at exit or, if the process is killed, when irspark next starts.

    The process holds a lock on a file in the directory until it exits, so a directory whose lock
    can be acquired is stale.
    """

    def __init__(self) -> None:
        _remove_stale_directories()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.process_id = os.getpid()
        self._unreferenced_directories: list[Path] = []
        self._retained_names: set[str] = set()
        _created_paths.append(str(self.path))
        atexit.register(self.remove, self.path)
        pending_lock_path = self.path / "locking"
        # Without support for locks, no lock file appears, so no other process removes `self.path`.
        with suppress(OSError):
            descriptor = os.open(pending_lock_path, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            pending_lock_path.rename(self.path / _LOCK_FILE)

    def remove(self, directory: Path) -> None:
        """Remove `directory`, unless this process is a fork of the one that created it."""
        if os.getpid() == self.process_id:
            shutil.rmtree(directory, ignore_errors=True)

    def bind_lifetime(self, directory: Path, owner: object) -> None:
        """Let `remove_unreferenced` remove `directory` once `owner` is garbage-collected."""
        weakref.finalize(owner, self._unreferenced_directories.append, directory)

    def retain_plan_inputs(self, serialized_plan: bytes) -> None:
        """Exempt the directories in `serialized_plan` from `remove_unreferenced`.

        This is for a plan that the server stores, which no Python object references.
        """
        names = re.findall(rb"/([0-9a-f]{32})", serialized_plan)
        self._retained_names |= {name.decode() for name in names}

    def remove_unreferenced(self) -> None:
        with suppress(IndexError):  # The list is empty.
            while directory := self._unreferenced_directories.pop():
                if directory.name not in self._retained_names:
                    self.remove(directory)


def _remove_stale_directories() -> None:
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (directory / _LOCK_FILE).open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory)


def exit_if_used(status: int) -> None:
    """If the local engine was started, remove its directories and exit immediately with `status`.

    A graceful shutdown of the engine takes longer than a small job.
    """
    if not _created_paths:
        return
    sys.stdout.flush()
    if status:
        # The engine's threads may still be writing. `execv` terminates them before the removal.
        command = [sys.executable, "-I", "-S", "-c", _REMOVE_AND_EXIT_SCRIPT]
        os.execv(sys.executable, [*command, str(status), *_created_paths])
    for path in _created_paths:
        shutil.rmtree(path, ignore_errors=True)
    os._exit(0)
