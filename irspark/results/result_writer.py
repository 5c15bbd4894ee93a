"""The layout of a result directory, and the writing of one.

The manifest is written last, so a directory that has one is complete. While a result is being
replaced, `_irspark/previous` holds a complete copy of it, which `load` reads after a crash.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame

from irspark.engine import Engine
from irspark.errors import InputError
from irspark.formatting import format_json
from irspark.paths import FileInfo, Location, join_path
from irspark.results.manifest import (
    RETRIEVAL_RESULT,
    AnyManifest,
    Manifest,
    describe_result,
    validate_format_version,
)
from irspark.results.output_target import (
    MANIFEST,
    TABLES,
    OutputTarget,
    build_read_back_error,
    verify_row_count,
    write_verified_bytes,
    write_verified_rows,
)
from irspark.results.staged_write import StagedWrite
from irspark.sources.snapshot import Snapshot, guard_source_read
from irspark.storage import Storage, locate_path
from irspark.storage.base import WORK_DIRECTORY

# Matches the names that Spark, Sail and irspark give to a table's data files.
_DATA_FILE_PATTERN = re.compile(r"(part-\d{5,}.*|[A-Za-z0-9]{16}_\d+\.\w+)\.parquet")

# The entries of WORK_DIRECTORY.
_STAGING_DIRECTORY = "draft"
BACKUP_DIRECTORY = "previous"
_IN_PROGRESS_MARKER = "writing"
_IN_PROGRESS_CONTENT = b"An irspark result is being written here.\n"

FileNamesByTable = Mapping[str, list[str]]


class StorableResult(Protocol):
    """The members of `BaseResult` that a write uses."""

    description: ClassVar[str]

    @property
    def manifest(self) -> AnyManifest: ...

    @property
    def frames(self) -> Mapping[str, DataFrame]: ...

    @property
    def tables(self) -> Mapping[str, pa.Table]: ...

    @property
    def live_snapshots(self) -> Sequence[Snapshot]: ...

    def validate_readable(self) -> None: ...


def read_manifest(storage: Storage, directory: str) -> Manifest | None:
    """Return the manifest in `directory`, or None if it is missing, invalid or not irspark's."""
    try:
        manifest = json.loads(storage.read_text(join_path(directory, MANIFEST)) or "null")
    except ValueError:
        return None
    if not isinstance(manifest, dict) or "irspark" not in manifest.get("versions", ()):
        return None
    validate_format_version(directory, manifest["format_version"])
    return manifest  # type: ignore[return-value]


class ResultDirectory(OutputTarget):
    """The output directory for a result of `result_type`, by default a retrieval result."""

    def __init__(
        self,
        engine: Engine,
        location: Location,
        overwrite: bool,
        inputs: Iterable[Any],
        result_type: type[StorableResult] | None = None,
    ) -> None:
        self.description = result_type.description if result_type else RETRIEVAL_RESULT
        storage, path = locate_path(engine, location)
        super().__init__(storage, path, display_name=location, overwrite=overwrite, inputs=inputs)

    def select_replaced_files(self, existing_files: Sequence[FileInfo]) -> Sequence[FileInfo]:
        storage = self.storage
        self.validate_is_directory(existing_files)
        table_files = [file for file in existing_files if get_table_name(file, self.path) in TABLES]
        existing_manifest = read_manifest(storage, self.path) if existing_files else None
        was_interrupted = not existing_manifest and bool(
            storage.list_files(_get_work_path(self.path, _IN_PROGRESS_MARKER))
        )
        if existing_manifest:
            self._validate_existing_result(existing_manifest, table_files)
        elif was_interrupted:
            self.validate_no_unmanaged_files(
                file for file in table_files if not _DATA_FILE_PATTERN.fullmatch(file.name)
            )
        else:
            self.validate_no_unmanaged_files(existing_files)
        table_paths = [join_path(self.path, table_name) for table_name in TABLES]
        if hidden_entry := storage.find_hidden_entry(table_paths, ignored_patterns=["_temporary"]):
            raise self.build_unmanaged_error(hidden_entry)
        if was_interrupted:
            # The tables are incomplete, so only a backup counts as an existing result.
            return storage.list_files(_get_work_path(self.path, BACKUP_DIRECTORY, MANIFEST))
        return table_files

    def _validate_existing_result(
        self, manifest: Manifest, table_files: Sequence[FileInfo]
    ) -> None:
        """Raise InputError unless the result that `manifest` describes may be replaced."""
        if "night" in manifest and self.path.split("/")[-2] == "attempts":
            raise self.build_unmanaged_error("the result of a date in a nightly store")
        existing_description = describe_result(manifest)
        if existing_description != self.description:
            raise self.build_unmanaged_error(f"{existing_description} of another command")
        managed_paths = {
            f"{table_name}/{file_name}"
            for table_name, file_names in manifest["files"].items()
            for file_name in file_names
        }
        self.validate_no_unmanaged_files(
            file for file in table_files if file.relative_to(self.path) not in managed_paths
        )

    def write(self, result: StorableResult) -> None:
        result.validate_readable()
        with self.lock_for_writing() as renew_lease:
            _ResultWrite(self.storage, self.path, renew_lease, result).write_output()


class _ResultWrite(StagedWrite):
    """A write that moves one table at a time, because the directory may also have users' files."""

    def __init__(
        self, storage: Storage, path: str, renew_lease: Callable[[], None], result: StorableResult
    ) -> None:
        super().__init__(storage, path, renew_lease)
        self.staging_path = _get_work_path(path, _STAGING_DIRECTORY)
        self.backup_path = _get_work_path(path, BACKUP_DIRECTORY)
        self._marker_path = _get_work_path(path, _IN_PROGRESS_MARKER)
        self._result = result
        entry_names = {get_table_name(file, path) for file in storage.list_files(path)}
        self._existing_tables = sorted(entry_names & set(TABLES))
        self._existing_manifest = read_manifest(storage, path) if self._existing_tables else None
        self.must_replace_tables = bool(self._existing_tables)

    def write_in_place(self) -> None:
        self.storage.write_bytes(self._marker_path, _IN_PROGRESS_CONTENT)
        try:
            write_new_result(self._result, self.storage, self.path, self.renew_lease)
        except InputError:
            self.renew_lease()
            self._remove_tables([*self._result.frames, *self._result.tables])
            raise
        self.storage.remove(self._marker_path)

    def stage_output(self) -> None:
        self.storage.remove(self.staging_path)  # An interrupted write may have left it.
        _write_tables(self._result, self.storage, self.staging_path, self.renew_lease)

    def back_up_output(self) -> None:
        storage = self.storage
        storage.write_bytes(self._marker_path, _IN_PROGRESS_CONTENT)
        if manifest := self._existing_manifest:
            storage.remove(self.backup_path)
            # A corrupt result needs no backup, and must not prevent its own replacement.
            with suppress(InputError):
                file_names = self._transfer_tables(
                    manifest["files"], storage.copy, source=self.path, target=self.backup_path
                )
                _write_manifest(storage, self.backup_path, manifest, file_names)
            self.renew_lease()
            storage.remove(join_path(self.path, MANIFEST))
        self._remove_tables(self._existing_tables)

    def publish_output(self) -> None:
        table_names = [*self._result.frames, *self._result.tables]
        file_names = self._transfer_tables(
            table_names, self.storage.move, source=self.staging_path, target=self.path
        )
        _write_manifest(self.storage, self.path, self._result.manifest, file_names)

    def recover_from_failure(self) -> None:
        """Keep the backup, which `load` reads if `path` has no manifest."""

    def remove_temporary_files(self) -> None:
        super().remove_temporary_files()
        self.storage.remove(self._marker_path)

    def _remove_tables(self, table_names: Iterable[str]) -> None:
        for table_name in table_names:
            self.storage.remove(join_path(self.path, table_name))

    def _transfer_tables(
        self,
        table_names: Iterable[str],
        transfer_table: Callable[[str, str], None],
        *,
        source: str,
        target: str,
    ) -> FileNamesByTable:
        """Copy or move each table from `source` to `target`, and verify its row count."""
        file_names = {}
        for table_name in table_names:
            self.renew_lease()
            source_path = join_path(source, table_name)
            target_path = join_path(target, table_name)
            source_files = self.storage.list_files(source_path)
            if not source_files:
                raise build_read_back_error(source_path, "no files")
            row_count = self.storage.count_rows(source_files)
            transfer_table(source_path, target_path)
            file_names[table_name] = verify_row_count(self.storage, target_path, row_count)
        return file_names


def write_new_result(
    result: StorableResult,
    storage: Storage,
    path: str,
    renew_lease: Callable[[], None] = lambda: None,
) -> None:
    """Write `result` to `path` without staging. No other writer may use `path`."""
    file_names = _write_tables(result, storage, path, renew_lease)
    _write_manifest(storage, path, result.manifest, file_names)


def _write_tables(
    result: StorableResult, storage: Storage, directory: str, renew_lease: Callable[[], None]
) -> FileNamesByTable:
    """Write each table of `result` under `directory`, and verify it by reading it back."""
    file_names = {}
    with guard_source_read(result.live_snapshots):
        for table_name, frame in result.frames.items():
            table_path = join_path(directory, table_name)
            row_count = result.manifest["rows"][table_name]
            file_names[table_name] = write_verified_rows(storage, table_path, frame, row_count)
            renew_lease()
    for table_name, table in result.tables.items():
        table_path = join_path(directory, table_name)
        storage.write_table(table_path, table)
        files = storage.list_files(table_path)
        if not files or storage.read_table(files).to_pylist() != table.to_pylist():
            raise build_read_back_error(table_path, "different rows")
        file_names[table_name] = [file.name for file in files]
    return file_names


def _write_manifest(
    storage: Storage, directory: str, manifest: AnyManifest, file_names: FileNamesByTable
) -> None:
    content = format_json({**manifest, "files": file_names}).encode()
    write_verified_bytes(storage, join_path(directory, MANIFEST), content)


def _get_work_path(directory: str, *components: str) -> str:
    return join_path(directory, WORK_DIRECTORY, *components)


def get_table_name(file: FileInfo, directory: str) -> str:
    """Return the first component of the path of `file` relative to the result's `directory`."""
    return file.relative_to(directory).partition("/")[0]
