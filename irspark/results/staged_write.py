"""The protocol that replaces an output directory without losing the existing output.

1. Write the new output to a staging directory, and verify it by reading it back.
2. Copy or move the existing output to a backup directory.
3. Move the staged output to the output directory.
4. Remove the backup.

After a crash at any step, the output directory or the backup has a complete output, if one existed.
The staging and backup paths must not change, because an earlier release may have left them behind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from irspark.storage import Storage


class StagedWrite(ABC):
    """One write to the directory `path`, whose lock the caller holds and `renew_lease` renews."""

    staging_path: str
    backup_path: str
    must_replace_tables = False  # If true, the output is staged even where a move is a copy.

    def __init__(self, storage: Storage, path: str, renew_lease: Callable[[], None]) -> None:
        self.storage = storage
        self.path = path
        self.renew_lease = renew_lease

    def write_output(self) -> None:
        if not (self.must_replace_tables or self.storage.supports_rename):
            self.write_in_place()  # There is no data to lose, and a move would be a copy.
            return
        try:
            self._replace_output()
        except BaseException:
            self.recover_from_failure()
            raise
        self.remove_temporary_files()

    def _replace_output(self) -> None:
        try:
            self.stage_output()
            self.back_up_output()
            self.publish_output()
        finally:
            self.storage.remove(self.staging_path)

    @abstractmethod
    def write_in_place(self) -> None:
        """Write and verify the output directly in `path`."""

    @abstractmethod
    def stage_output(self) -> None:
        """Write and verify the output in `staging_path`."""

    @abstractmethod
    def back_up_output(self) -> None:
        """Preserve the existing output in `backup_path`, and remove it from `path`."""

    @abstractmethod
    def publish_output(self) -> None:
        """Move the output from `staging_path` to `path`."""

    @abstractmethod
    def recover_from_failure(self) -> None:
        """Leave a complete output where a reader finds it, if one existed before the write."""

    def remove_temporary_files(self) -> None:
        self.storage.remove(self.backup_path)
