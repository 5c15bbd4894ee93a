"""Open a table by its name in the session's catalog, pinned to one version if possible."""

import re
from collections.abc import Mapping
from contextlib import suppress

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from irspark.engine import Engine
from irspark.errors import (
    ErrorCode,
    InputError,
    get_first_line,
)
from irspark.paths import escape_glob, list_ancestors
from irspark.sources.file_listing import FileListing
from irspark.sources.formats.lakehouse.delta import find_delta_version, validate_delta_scans
from irspark.sources.formats.lakehouse.iceberg import (
    find_iceberg_metadata,
    get_snapshot_id,
    validate_location,
)
from irspark.sources.formats.lakehouse.table_root import (
    SUPPORTED_FORMATS,
    TABLE_PREFIX,
    OpenedTable,
    build_table_files_error,
    find_table_root,
)
from irspark.sources.snapshot import Snapshot, SnapshotRecord, is_always_unchanged
from irspark.storage import locate_path


def open_catalog_table(engine: Engine, table_name: str) -> OpenedTable:
    """Open `table_name` in the session's catalog, pinned to its current version if possible."""
    source_name = TABLE_PREFIX + table_name
    try:
        frame = engine.read_catalog_table(table_name)
        frame.schema  # noqa: B018  # Spark Connect resolves the name only on first use.
    except InputError:
        raise
    except Exception as error:
        if not isinstance(error, AnalysisException) and "ClassNotFound" not in str(error):
            raise
        raise InputError(
            ErrorCode.SOURCE_NOT_FOUND,
            "{source}: the session's catalog cannot open this table ({cause}). "
            "Check the name, and use an engine that has your catalog: spark-submit, "
            "--master or --remote. On Spark, Delta needs the package "
            "io.delta:delta-spark, and Iceberg org.apache.iceberg:iceberg-spark-runtime.",
            source=source_name,
            cause=get_first_line(error, 200),
        ) from error
    details = describe_table(engine, table_name)
    provider = details.get("Provider", "").lower()
    location = details.get("Location")
    if provider == "delta":
        return _open_catalog_delta(engine, table_name, frame, details)
    if provider == "iceberg":
        return _open_catalog_iceberg(engine, table_name, frame, details)
    if not provider:
        validate_delta_scans(engine, source_name, frame)
    if location and provider in ("parquet", "hive"):
        _validate_file_table(engine, source_name, location)
    return Snapshot(source_name, source_name), frame


def _validate_file_table(engine: Engine, source_name: str, location: str) -> None:
    """Raise InputError if `location` is in a Delta or Iceberg table, or has an unfinished write."""
    storage, path = locate_path(engine, location)
    table_root = find_table_root(storage, list(map(escape_glob, list_ancestors(path))))
    if table_root and table_root.table_format in SUPPORTED_FORMATS:
        raise build_table_files_error(
            source_name, table_root.directory_glob, table_root.table_format
        )
    FileListing(storage, source_name, path, False, []).validate_writes_finished()


def describe_table(engine: Engine, table_name: str) -> dict[str, str]:
    """Return the catalog's details of `table_name`, which may have the form provider.`path`."""
    if match := re.fullmatch(r"(\w+)\.`(.*/.*)`", table_name):
        return {"Provider": match[1], "Location": match[2]}
    return engine.describe_table(table_name)


def _open_catalog_delta(
    engine: Engine, table_name: str, frame: DataFrame, details: Mapping[str, str]
) -> OpenedTable:
    source_name = TABLE_PREFIX + table_name
    if not engine.has_trusted_readers:
        storage, root = locate_path(engine, details["Location"])
        version = find_delta_version(storage, source_name, root)
        frame, is_unchanged = engine.read_delta_table(storage, root, version)
        record = SnapshotRecord(format="delta", version=version)
        return Snapshot(source_name, source_name, record, is_unchanged), frame
    latest_version = _query_delta_version(engine, table_name)
    return _pin_version(engine, table_name, frame, "delta", latest_version)


def _open_catalog_iceberg(
    engine: Engine, table_name: str, frame: DataFrame, details: Mapping[str, str]
) -> OpenedTable:
    source_name = TABLE_PREFIX + table_name
    properties = details.get("Table Properties", "")
    if engine.get_iceberg_branch() and "write.wap.enabled=true" in properties.lower():
        # Spark rejects VERSION AS OF here, and the catalog reports only the main branch's snapshot.
        return Snapshot(source_name, source_name), frame
    if match := re.search(r"current-snapshot-id=(-?\d+)", properties):
        return _pin_version(engine, table_name, frame, "iceberg", int(match[1]))
    match = re.search(r"(?<![\w-])metadata.location=[^,\]]*/([^,\]/]+)", properties)
    metadata_name = match[1] if match else None
    try:
        storage, root = locate_path(engine, details["Location"])
        file, metadata = find_iceberg_metadata(storage, source_name, root, metadata_name)
    except Exception:  # A catalog may deny direct access to its files.
        return Snapshot(source_name, source_name), frame
    validate_location(storage, source_name, root, file, metadata)
    snapshot_id = get_snapshot_id(engine, source_name, metadata)
    return _pin_version(engine, table_name, frame, "iceberg", snapshot_id)


def _query_delta_version(engine: Engine, table_name: str) -> int | None:
    """Return the latest version in the table's history, or None if that is unavailable.

    Unlike a listing of the log, the history includes commits that a catalog has not yet published.
    """
    with suppress(Exception):  # For example, a shared table may have no history.
        history = engine.spark.sql(f"DESCRIBE HISTORY {table_name}\nLIMIT 1")
        version: int | None = history.collect()[0]["version"]
        return version
    return None


def _pin_version(
    engine: Engine, table_name: str, frame: DataFrame, table_format: str, version: int | None
) -> OpenedTable:
    """Open the table at `version`. If time travel fails, return `frame`, which is unpinned."""
    source_name = TABLE_PREFIX + table_name
    if version is not None:
        with suppress(Exception):
            pinned = engine.spark.sql(f"SELECT * FROM {table_name}\nVERSION AS OF {version}")
            if pinned.schema == frame.schema:  # A snapshot may have outdated column names.
                record = SnapshotRecord(format=table_format, version=version)
                return Snapshot(source_name, source_name, record, is_always_unchanged), pinned
    return Snapshot(source_name, source_name), frame
