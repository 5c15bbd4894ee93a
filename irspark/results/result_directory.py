"""Reading a result directory. `result_writer.py` describes its layout."""

from typing import cast

from irspark.datasets import read_stored_table
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.paths import FileInfo, Location, join_path
from irspark.results.classification import Classification
from irspark.results.manifest import CLASSIFICATION_RESULT, ClassificationManifest, describe_result
from irspark.results.output_target import RANKING_TABLES, SMALL_TABLES
from irspark.results.result_writer import (
    BACKUP_DIRECTORY,
    get_table_name,
    read_manifest,
)
from irspark.results.retrieval import Result
from irspark.sources.snapshot import Snapshot, guard_source_read
from irspark.storage import locate_path
from irspark.storage.base import WORK_DIRECTORY


def read_retrieval_result(engine: Engine, location: Location) -> Result:
    """Return the result at `location`. Raise InputError if it is a classifier's result."""
    result = read_result(engine, location)
    if not isinstance(result, Result):
        raise InputError(
            ErrorCode.WRONG_RESULT_TYPE,
            "{path}: contains {description}, which has no queries to compare.",
            path=str(location),
            description=result.description,
        )
    return result


def read_result(engine: Engine, location: Location) -> Result | Classification:
    """Return the result at `location`. Raise InputError if it is incomplete or was modified."""
    storage, path = locate_path(engine, location)
    directory = path
    manifest = read_manifest(storage, directory)
    if not manifest:
        directory = join_path(path, WORK_DIRECTORY, BACKUP_DIRECTORY)
        manifest = read_manifest(storage, directory)
    if not manifest:
        raise InputError(
            ErrorCode.RESULT_NOT_FOUND,
            "{path}: contains no complete irspark result. Check the path, or evaluate again.",
            path=str(location),
        )
    expected_names = manifest["files"]

    def list_table_files() -> dict[str, list[FileInfo]]:
        all_files = storage.list_files(directory)
        return {
            table_name: [
                file for file in all_files if get_table_name(file, directory) == table_name
            ]
            for table_name in expected_names
        }

    files_by_table = list_table_files()
    for table_name, files in files_by_table.items():
        if [file.name for file in files] != expected_names[table_name]:
            raise InputError(
                ErrorCode.CORRUPT_RESULT,
                "{path}: the files in {table} differ from those that the manifest lists. "
                "Evaluate again.",
                path=str(location),
                table=table_name,
            )
    snapshot = Snapshot(str(location), is_unchanged=lambda: list_table_files() == files_by_table)
    with guard_source_read([snapshot]):
        tables = {
            table_name: storage.read_table(files)
            for table_name, files in files_by_table.items()
            if table_name in SMALL_TABLES
        }
        frames = {
            table_name: read_stored_table(
                storage,
                join_path(directory, table_name),
                files,
                is_lazy=table_name in RANKING_TABLES,
            )
            for table_name, files in files_by_table.items()
            if table_name not in SMALL_TABLES
        }
    is_materialized = engine.supports_caching and not engine.has_trusted_readers
    live_snapshots = () if is_materialized else [snapshot]
    if describe_result(manifest) == CLASSIFICATION_RESULT:
        class_manifest = cast(ClassificationManifest, manifest)
        return Classification(engine, class_manifest, frames, tables, live_snapshots=live_snapshots)
    fingerprints = frames.pop("judgments", None)
    return Result(engine, manifest, frames, tables, fingerprints, live_snapshots=live_snapshots)
