"""Export of one table as a Parquet directory, which may replace only an export of the same type."""

import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.paths import FileInfo, Location, join_path
from irspark.results.output_target import (
    EXPORT_MARKER,
    OutputTarget,
    write_verified_bytes,
    write_verified_rows,
)
from irspark.results.staged_write import StagedWrite
from irspark.sources.snapshot import Snapshot, guard_source_read
from irspark.storage import Storage, locate_path

# The description of each type of export.
QRELS = "converted qrels"
RUN = "a converted run"
COMPARISON = "a comparison"
CURVE = "a threshold curve"
UNJUDGED = "a list of unjudged pairs"
# The first of these columns that an existing export has determines its type.
_DESCRIPTION_BY_COLUMN = {
    "relevance": QRELS,
    "p_holm": COMPARISON,
    "threshold": CURVE,
    "runs": UNJUDGED,
    "doc_id": RUN,
}


class ParquetExport(OutputTarget):
    """The output directory for one table. `description` is one of this module's constants."""

    def __init__(
        self,
        engine: Engine,
        location: Location,
        description: str,
        overwrite: bool,
        inputs: Iterable[Any],
    ) -> None:
        self.description = description
        storage, path = locate_path(engine, location)
        super().__init__(storage, path, display_name=location, overwrite=overwrite, inputs=inputs)

    def select_replaced_files(self, existing_files: Sequence[FileInfo]) -> Sequence[FileInfo]:
        self.validate_is_directory(existing_files)
        self.validate_no_unmanaged_files(self._select_unmanaged_files(existing_files))
        if hidden_entry := self.storage.find_hidden_entry([self.path]):
            raise self.build_unmanaged_error(hidden_entry)
        if not existing_files:
            return existing_files
        if not self.storage.supports_rename:
            raise InputError(
                ErrorCode.OUTPUT_EXISTS,
                "{path}: already contains a table, which this storage cannot replace atomically. "
                "Give a new path.",
                path=self.display_name,
            )
        existing_description = self._detect_export_type(existing_files[0])
        if existing_description != self.description:
            raise self.build_unmanaged_error(existing_description)
        return existing_files

    def _select_unmanaged_files(self, existing_files: Sequence[FileInfo]) -> Sequence[FileInfo]:
        """Return the `existing_files` that the marker does not list, or that are newer than it.

        A file that was modified after the export, as by filling in grades, belongs to the user.
        """
        if not existing_files:
            return []
        marker_files = self.storage.list_files(join_path(self.path, EXPORT_MARKER))
        if not marker_files:
            return existing_files
        marker = marker_files[0]
        exported_names = json.loads(self.storage.read_bytes(marker))
        return [
            file
            for file in existing_files
            if file.relative_to(self.path) not in exported_names
            or file.modified_ns > marker.modified_ns
        ]

    def _detect_export_type(self, file: FileInfo) -> str:
        footer = self.storage.read_footers([file])[file]
        columns = footer.schema.names if isinstance(footer, pq.FileMetaData) else footer.names
        for column, description in _DESCRIPTION_BY_COLUMN.items():
            if column in columns:
                return description
        return "another table"

    def write(
        self,
        frame: DataFrame,
        row_count: int | None = None,
        live_snapshots: Sequence[Snapshot] = (),
    ) -> None:
        """Write `frame`, whose rows are counted first if `row_count` is None.

        `live_snapshots` are the sources that each action on `frame` reads again.
        """
        if row_count is None:
            row_count = frame.count()
        with self.lock_for_writing() as renew_lease:
            _ExportWrite(
                self.storage, self.path, renew_lease, frame, row_count, live_snapshots
            ).write_output()


class _ExportWrite(StagedWrite):
    """A write that renames whole directories, so its staging and backup paths are siblings."""

    def __init__(
        self,
        storage: Storage,
        path: str,
        renew_lease: Callable[[], None],
        frame: DataFrame,
        row_count: int,
        live_snapshots: Sequence[Snapshot],
    ) -> None:
        super().__init__(storage, path, renew_lease)
        parent, _, name = path.rpartition("/")
        sibling_prefix = f"{parent}/.irspark-{name[:100]}-{uuid.uuid4().hex}"
        self.staging_path = f"{sibling_prefix}.draft"
        self.backup_path = f"{sibling_prefix}.old"
        self._frame = frame
        self._row_count = row_count
        self._live_snapshots = live_snapshots

    def write_in_place(self) -> None:
        try:
            self._write_export(self.path)
        except BaseException:
            self.renew_lease()
            self.storage.remove(self.path)
            raise

    def stage_output(self) -> None:
        self._write_export(self.staging_path)

    def back_up_output(self) -> None:
        self.storage.move(self.path, self.backup_path)

    def publish_output(self) -> None:
        self.storage.move(self.staging_path, self.path)

    def recover_from_failure(self) -> None:
        storage = self.storage
        is_backup_only_copy = not storage.list_files(self.path) and bool(
            storage.list_files(self.backup_path)
        )
        if is_backup_only_copy:
            self.renew_lease()
            storage.move(self.backup_path, self.path)
        else:
            storage.remove(self.backup_path)

    def _write_export(self, directory: str) -> None:
        with guard_source_read(self._live_snapshots):
            file_names = write_verified_rows(self.storage, directory, self._frame, self._row_count)
        self.renew_lease()
        marker_path = join_path(directory, EXPORT_MARKER)
        write_verified_bytes(self.storage, marker_path, json.dumps(file_names).encode())
