"""Find the table that contains a path, and reject direct reads of its data files."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame

from irspark.errors import (
    ErrorCode,
    InputError,
)
from irspark.paths import escape_glob, join_path, list_ancestors
from irspark.sources.file_listing import FileListing
from irspark.sources.snapshot import Snapshot
from irspark.storage import Storage

TABLE_PREFIX = "table:"
# A directory is the root of a table if one of these globs matches within it.
_FORMATS_BY_MARKER = {
    "_delta_log": "Delta",
    "metadata/[v0-9]*.metadata.json*": "Iceberg",
    ".hoodie": "Hudi",
    "snapshot/LATEST": "Paimon",
    "_spark_metadata": "Spark streaming",
}
SUPPORTED_FORMATS = ("Delta", "Iceberg")
OpenedTable = tuple[Snapshot, DataFrame]


class TableRoot(NamedTuple):
    directory_glob: str
    table_format: str  # A value of _FORMATS_BY_MARKER.


def find_table_root(storage: Storage, directory_globs: Sequence[str]) -> TableRoot | None:
    """Return the first of `directory_globs` that matches the root of a table."""
    roots_by_marker = {
        join_path(directory_glob, marker): TableRoot(directory_glob, table_format)
        for directory_glob in directory_globs
        for marker, table_format in _FORMATS_BY_MARKER.items()
    }
    return roots_by_marker.get(storage.find_first_match(list(roots_by_marker)) or "")


def validate_not_table_files(listing: FileListing, is_parquet: bool) -> None:
    """Raise InputError if a directory in `listing` is the root of a table.

    If `is_parquet`, also raise it if the files, or their link targets, are anywhere inside a table.
    """
    storage = listing.storage
    file_paths = [file.path for file in listing.files] if is_parquet else []
    resolved_paths = storage.resolve_links(file_paths)
    directories = {listing.base_path} if is_parquet else set()
    for path, resolved_path in zip(file_paths, resolved_paths, strict=True):
        if resolved_path != path:
            directories.add(resolved_path.rpartition("/")[0])
    ancestor_globs = dict.fromkeys(
        escape_glob(ancestor) for directory in directories for ancestor in list_ancestors(directory)
    )
    if table_root := find_table_root(storage, [*listing.list_directory_globs(), *ancestor_globs]):
        display_root = table_root.directory_glob.replace("[^_.]", "")
        raise build_table_files_error(listing.source_name, display_root, table_root.table_format)


def build_table_files_error(source_name: str, root: str, table_format: str) -> InputError:
    """Return the error for a source that reads a table's data files directly."""
    if table_format in SUPPORTED_FORMATS:
        hint = "Give the table's root directory or one partition directory, with no glob."
    else:
        hint = (
            f"Give {TABLE_PREFIX}NAME, or in Python a DataFrame, on a Spark that reads this format."
        )
    return InputError(
        ErrorCode.INVALID_PATH,
        "{source}: includes data files of the {table_format} table {path}, which may contain "
        "deleted or uncommitted rows. {hint}",
        source=source_name,
        table_format=table_format,
        path=root,
        hint=hint,
    )
