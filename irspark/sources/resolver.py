"""Resolving a user's source to a snapshot, and to fragments from the reader of its format."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from irspark.config.filtered_source import FilteredSource
from irspark.config.sql_filter import validate_condition
from irspark.engine import Engine
from irspark.errors import (
    ErrorCode,
    InputError,
    build_no_rows_error,
    build_unreadable_error,
    validate_no_credentials,
)
from irspark.paths import FileInfo, is_hidden
from irspark.sources.file_listing import PARQUET_NAME, FileListing
from irspark.sources.formats import lakehouse
from irspark.sources.formats.in_memory import create_memory_fragment
from irspark.sources.formats.lakehouse import TABLE_PREFIX as TABLE_PREFIX
from irspark.sources.formats.parquet import read_parquet_fragments
from irspark.sources.formats.text.detection import read_text_fragments
from irspark.sources.fragment import Fragment, create_frame_fragment
from irspark.sources.read_options import ReadOptions
from irspark.sources.row_filter.apply import describe_values, filter_fragment, filter_frame
from irspark.sources.row_filter.partitions import describe_partitions, prune_partitions
from irspark.sources.snapshot import Snapshot, guard_source_read, is_always_unchanged
from irspark.storage import Storage, locate_path

OpenedSource = tuple[Snapshot, list[Fragment]]

_TABLE_AT_PATH = re.compile(r"(?:table:)?(?:delta|iceberg)\.`(.*/.*)`", re.IGNORECASE)
_EMPTY_PARTITIONS_MESSAGE = "The partitions that it selects are empty."


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_frame(source: Any) -> bool:
    """Return whether `source` is a Spark DataFrame, of a classic or a Connect session."""
    return hasattr(type(source), "sparkSession")


def open_source(engine: Engine, source: Any, read_options: ReadOptions) -> OpenedSource:
    """Return the snapshot of `source` and its fragments, with any row filter applied.

    `source` is a path, a glob, a table name, a DataFrame or an in-memory object.
    """
    filtered = FilteredSource.from_source(source, read_options.where)
    if filtered.where:
        # Validate the filter again, now that any {date} placeholder has been substituted.
        validate_condition(None, filtered.where)
    return _open_by_type(engine, filtered.source, replace(read_options, where=filtered.where))


def resolve_source_paths(engine: Engine, source: Any) -> tuple[list[str], list[str]]:
    """Return the canonical paths of the directories that `source` reads in full, and of its files.

    Both lists are empty if `source` cannot be resolved. That error is raised when it is read.
    """
    with suppress(Exception):
        source = FilteredSource.from_source(source).source
        if is_frame(source):
            return [], _list_frame_files(engine, source)
        location = os.fspath(source)
        validate_no_credentials(location)
        if location.startswith(TABLE_PREFIX) or _is_catalog_table(engine, location):
            table_name = location.removeprefix(TABLE_PREFIX)
            location = lakehouse.describe_table(engine, table_name)["Location"]
        storage, path = locate_path(engine, location)
        listing = FileListing.from_path(storage, location, path)
        is_directory = bool(listing.files) and not (listing.is_glob or listing.is_file)
        return (
            storage.canonicalize_paths([path] if is_directory else []),
            storage.canonicalize_paths(file.path for file in listing.files),
        )
    return [], []


def _list_frame_files(engine: Engine, frame: DataFrame) -> list[str]:
    """Return the canonical paths of the input files of `frame`."""
    file_paths = []
    for _, encoded_uris in groupby(sorted(frame.inputFiles()), lambda uri: urlsplit(uri).scheme):
        uris = list(map(unquote, encoded_uris))
        storage, _ = locate_path(engine, uris[0])
        file_paths += storage.canonicalize_paths(map(storage.normalize_path, uris))
    return file_paths


def _open_by_type(engine: Engine, source: Any, read_options: ReadOptions) -> OpenedSource:
    if read_options.dataset_role == "table":
        role_name = "classifier's"
    else:
        role_name = read_options.option_name or read_options.dataset_role
    if is_frame(source):
        snapshot = Snapshot(f"the {role_name} DataFrame")
        lakehouse.validate_delta_scans(engine, snapshot.source_name, source)
        return _open_frame(engine, read_options, snapshot, source, formats=())
    source_name = os.fspath(source) if is_path(source) else f"the {role_name} table"
    validate_no_credentials(source_name)
    with _translate_io_errors(source_name):
        if is_path(source):
            return _open_path_or_table(engine, source_name, read_options)
        if fragment := create_memory_fragment(engine, source_name, source, read_options):
            snapshot = Snapshot(source_name, is_unchanged=is_always_unchanged)
            return _filter_source(snapshot, [fragment], read_options)
    raise InputError(
        ErrorCode.EMPTY_SOURCE,
        "{source}: is empty. Check the code that produced it.",
        source=source_name,
    )


@contextmanager
def _translate_io_errors(source_name: str) -> Iterator[None]:
    try:
        with guard_source_read([Snapshot(source_name)]):
            yield
    except (OSError, EOFError, pa.ArrowException) as error:
        if "No space left" in str(error):
            raise
        raise build_unreadable_error(source_name, error) from error


def _open_path_or_table(
    engine: Engine, source_name: str, read_options: ReadOptions
) -> OpenedSource:
    """Open `source_name` as a catalog table, a Delta or Iceberg path, or data files."""
    path_match = _TABLE_AT_PATH.fullmatch(source_name)
    if not path_match and (source_name.startswith(TABLE_PREFIX) or read_options.format == "table"):
        return _open_catalog_table(engine, source_name, read_options)
    storage, path = locate_path(engine, path_match[1] if path_match else source_name)
    if table := lakehouse.open_table_at_path(storage, source_name, path, read_options):
        return _open_frame(engine, read_options, *table)
    if path_match:  # for example, a path with a version, which only the engine can resolve
        return _open_catalog_table(engine, source_name, read_options)
    listing = FileListing.from_path(storage, source_name, path)
    if not listing.files and _is_catalog_table(engine, source_name):
        return _open_catalog_table(engine, source_name, read_options)
    return _open_files(listing, read_options)


def _open_catalog_table(
    engine: Engine, source_name: str, read_options: ReadOptions
) -> OpenedSource:
    table = lakehouse.open_catalog_table(engine, source_name.removeprefix(TABLE_PREFIX))
    return _open_frame(engine, read_options, *table)


def _open_frame(
    engine: Engine,
    read_options: ReadOptions,
    snapshot: Snapshot,
    frame: DataFrame,
    formats: Sequence[str] = ("table", "parquet"),
) -> OpenedSource:
    fragment = create_frame_fragment(engine, snapshot.source_name, frame, *formats)
    if not read_options.where:
        return snapshot, [fragment]
    filtered_fragment = filter_frame(engine, fragment, frame, read_options)
    return _record_filter(snapshot, [fragment], read_options.where), [filtered_fragment]


def _open_files(listing: FileListing, read_options: ReadOptions) -> OpenedSource:
    listing.validate_writes_finished()
    listing.validate_shards_complete()
    if not listing.files:
        raise _build_no_files_error(listing)
    where = read_options.where
    pruned_listing = listing
    if where:
        pruned_listing = prune_partitions(listing, where)
        if not pruned_listing.files:
            examples = describe_partitions(listing, where)
            raise build_no_rows_error(listing.source_name, where, examples)
    is_pruned = len(pruned_listing.files) < len(listing.files)
    empty_message = _EMPTY_PARTITIONS_MESSAGE if is_pruned else None
    fragments = _read_file_fragments(pruned_listing, read_options)
    if not fragments:
        raise build_no_rows_error(listing.source_name, where, empty_message)
    return _filter_source(pruned_listing.create_snapshot(), fragments, read_options, empty_message)


def _build_no_files_error(listing: FileListing) -> InputError:
    hint = ""
    if is_hidden(listing.path.rpartition("/")[2]):
        hint = "Spark ignores a file whose name starts with _ or a dot. "
    return InputError(
        ErrorCode.SOURCE_NOT_FOUND,
        "{source}: there is no such file, and no data under that path. {hint}"
        "Check the path; a catalog table is given as table:NAME.",
        source=listing.source_name,
        hint=hint,
    )


def _read_file_fragments(listing: FileListing, read_options: ReadOptions) -> list[Fragment]:
    """Detect whether the files of `listing` are Parquet or text, and call that format's reader."""
    other_files = [file for file in listing.files if not PARQUET_NAME.fullmatch(file.name)]
    has_parquet_extension = len(other_files) < len(listing.files)
    is_parquet = (
        has_parquet_extension
        or read_options.format == "parquet"
        or _has_parquet_magic(listing.storage, other_files[0])
    )
    lakehouse.validate_not_table_files(listing, is_parquet)
    has_mixed_extensions = has_parquet_extension and bool(other_files)
    if has_mixed_extensions and not _has_parquet_magic(listing.storage, other_files[0]):
        raise InputError(
            ErrorCode.INCONSISTENT_SOURCE,
            "{source}: contains Parquet files and also {path}, which is not Parquet. "
            "Move that file elsewhere, or select the files with a glob.",
            source=listing.source_name,
            path=other_files[0].name,
        )
    if is_parquet:
        return read_parquet_fragments(listing)
    return read_text_fragments(listing, read_options)


def _filter_source(
    snapshot: Snapshot,
    fragments: list[Fragment],
    read_options: ReadOptions,
    empty_message: str | None = None,
) -> OpenedSource:
    if not read_options.where:
        return snapshot, fragments
    filtered_fragments = [filter_fragment(fragment, read_options) for fragment in fragments]
    filtered_snapshot = _record_filter(snapshot, fragments, read_options.where, empty_message)
    return filtered_snapshot, filtered_fragments


def _record_filter(
    snapshot: Snapshot,
    unfiltered_fragments: Sequence[Fragment],
    where: str,
    empty_message: str | None = None,
) -> Snapshot:
    """Return `snapshot` with the filter `where`, for the error raised if no row passes it.

    `empty_message` describes the source if `unfiltered_fragments` have no rows either.
    """

    def describe_source() -> str | None:
        return describe_values(unfiltered_fragments, where) or empty_message

    return replace(snapshot, where=where, describe_unfiltered=describe_source)


def _has_parquet_magic(storage: Storage, file: FileInfo) -> bool:
    # A query id in a text file could start with PAR1, so also require a binary byte after it.
    with storage.open_head(file) as stream:
        return re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", stream.read(5)) is not None


def _is_catalog_table(engine: Engine, name: str) -> bool:
    if not re.fullmatch(r"[A-Za-z_]\w*(\.\w+){0,2}", name):
        return False
    try:
        return engine.spark.catalog.tableExists(name)
    except AnalysisException:
        return False
