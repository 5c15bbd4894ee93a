"""Find a Delta table's latest version, and verify the engine's scans of it."""

import re

from pyspark.sql import DataFrame

from irspark.engine import Engine
from irspark.errors import (
    ErrorCode,
    InputError,
)
from irspark.paths import join_path
from irspark.storage import Storage, locate_path

_DELTA_COMMIT_NAME = re.compile(r"\d{20}\.json")


def find_delta_version(storage: Storage, source_name: str, root: str) -> int:
    """Return the latest version in the log of the Delta table at `root`."""
    log_directory = join_path(root, "_delta_log")
    commits = [
        file
        for file in storage.list_files(log_directory)
        if _DELTA_COMMIT_NAME.fullmatch(file.relative_to(log_directory))
    ]
    if not commits or not all(file.size for file in commits):
        raise InputError(
            ErrorCode.UNREADABLE_SOURCE,
            "{source}: this Delta table's log is empty, or has an empty commit.",
            source=source_name,
        )
    return int(commits[-1].name[:20])


def validate_delta_scans(engine: Engine, source_name: str, frame: DataFrame) -> None:
    """Raise InputError if `frame` reads a Delta table in a way that `engine` cannot verify.

    A view or a caller's DataFrame always reads its Delta tables with the engine's built-in reader.
    """
    delta_reads = engine.list_delta_reads(frame)
    for table_name in engine.list_scanned_tables(frame):
        details = engine.describe_table(table_name)
        if details.get("Provider", "").lower() == "delta":
            delta_reads.append((details["Location"], None, engine.read_catalog_table(table_name)))
    for location, version, scan in delta_reads:
        storage, root = locate_path(engine, location)
        if version is None:
            version = find_delta_version(storage, source_name, root)
        if not engine.verify_delta_scan(scan, storage, root, version):
            raise InputError(
                ErrorCode.UNSUPPORTED_BY_ENGINE,
                "{source}: reads the Delta table {path}, on which Sail's own reader cannot be "
                "verified and may return deleted rows. Give that table's path or name with a "
                "filter, or use Apache Spark.",
                source=source_name,
                path=root,
            )
