"""Read an Iceberg table's metadata: its current snapshot, location and partition columns."""

import gzip
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from irspark.engine import Engine
from irspark.errors import (
    ErrorCode,
    InputError,
    build_empty_error,
)
from irspark.paths import FileInfo, join_path
from irspark.storage import Storage, locate_path

ICEBERG_METADATA_NAME = re.compile(r"v?(\d+)(-.*)?(\.gz)?\.metadata\.json(\.gz)?")
# The suffix by which s3a, s3n, abfss and wasbs differ from another scheme for the same storage.
_SCHEME_ALIAS = re.compile(r"(?<=^s3)[an](?=:)|(?<=^abfs|^wasb)s(?=:)")


def find_iceberg_metadata(
    storage: Storage, source_name: str, root: str, metadata_name: str | None
) -> tuple[FileInfo, dict[str, Any]]:
    """Return the metadata file named `metadata_name`, or else the latest one, with its content.

    Raise InputError if only a catalog could tell which file is current.
    """
    versions = {
        file: int(match[1])
        for file in storage.list_files(join_path(root, "metadata"))
        if (match := ICEBERG_METADATA_NAME.fullmatch(file.name))
    }
    if metadata_name:
        candidates = [file for file in versions if file.name == metadata_name]
        files_to_read = set(candidates)
    else:
        # A commit that lost a race leaves a second file with the highest version. A dropped table
        # leaves files with another UUID, so the earliest and last modified files are read too.
        min_version = min(versions.values(), default=0)
        max_version = max(versions.values(), default=0)
        candidates = [file for file, version in versions.items() if version == max_version]
        earliest = [file for file, version in versions.items() if version == min_version]
        last_modified = sorted(versions, key=lambda file: file.modified_ns)[-1:]
        files_to_read = {*candidates, *last_modified, *earliest}
    metadata_by_file = {file: _read_iceberg_metadata(storage, file) for file in files_to_read}
    table_uuids = {metadata.get("table-uuid") for metadata in metadata_by_file.values()}
    if len(candidates) != 1 or len(table_uuids) > 1:
        raise InputError(
            ErrorCode.INCONSISTENT_SOURCE,
            "{source}: only the catalog knows which metadata file of this Iceberg table is "
            "current. Give table:NAME, or that file's path.",
            source=source_name,
        )
    return candidates[0], metadata_by_file[candidates[0]]


def _read_iceberg_metadata(storage: Storage, file: FileInfo) -> dict[str, Any]:
    content = storage.read_bytes(file)
    try:
        if ".gz" in file.name:
            content = gzip.decompress(content)
        metadata: dict[str, Any] = json.loads(content)
    except ValueError as error:
        raise InputError(
            ErrorCode.UNREADABLE_SOURCE,
            "{source}: is truncated or invalid Iceberg metadata ({cause}).",
            source=file.path,
            cause=str(error),
        ) from error
    return metadata


def get_snapshot_id(engine: Engine, source_name: str, metadata: Mapping[str, Any]) -> int:
    """Return the id of the snapshot that `engine` reads: the session's branch, or else main."""
    snapshot_id = metadata.get("current-snapshot-id")
    if metadata.get("properties", {}).get("write.wap.enabled", "").lower() == "true":
        branch = metadata.get("refs", {}).get(engine.get_iceberg_branch(), {})
        snapshot_id = branch.get("snapshot-id", snapshot_id)
    for snapshot in metadata.get("snapshots", ()):
        listed_id: int = snapshot["snapshot-id"]
        if listed_id == snapshot_id:
            return listed_id
    raise build_empty_error(source_name)


def validate_location(
    storage: Storage, source_name: str, root: str, file: FileInfo, metadata: Mapping[str, Any]
) -> None:
    """Raise InputError if the location in the Iceberg `metadata` is not `root`.

    Metadata contains absolute paths, so a copy of the directory would read the original's files.
    """
    location = metadata["location"]
    located_paths = (locate_path(storage.engine, location), (storage, root))
    canonical_paths = {
        _SCHEME_ALIAS.sub("", path_storage.canonicalize_paths([path])[0])
        for path_storage, path in located_paths
    }
    # A canonical path omits the HDFS host, which the path of a listed file includes.
    hosts = {urlsplit(path).hostname for path in (location, file.path)} - {None}
    if len(canonical_paths) > 1 or len(hosts) > 1:
        raise InputError(
            ErrorCode.INVALID_PATH,
            "{source}: this Iceberg table's metadata points to {path}, so its rows would be read "
            "from there. Give that path, or rewrite the table here.",
            source=source_name,
            path=location,
        )


def parse_identity_partitions(
    source_name: str, metadata: Mapping[str, Any], segments: Sequence[str]
) -> dict[str, str | None]:
    """Return the column values that the Iceberg directory names in `segments` select.

    A name such as day=... gives a column's value only under the identity transform. Raise
    InputError for any other transform.
    """
    schemas = metadata.get("schemas") or [metadata["schema"]]
    current_id = metadata.get("current-schema-id")
    current_schema = next(schema for schema in schemas if schema.get("schema-id") == current_id)
    column_names_by_id = {field["id"]: field["name"] for field in current_schema["fields"]}
    columns_by_partition = {
        field["name"]: column_names_by_id.get(field["source-id"])
        for spec in metadata.get("partition-specs", ())
        for field in spec["fields"]
        if field["transform"] == "identity"
    }
    partition_values: dict[str, str | None] = {}
    for segment in segments:
        name, _, value = map(unquote_plus, segment.partition("="))
        if not (column := columns_by_partition.get(name)):
            raise InputError(
                ErrorCode.INVALID_PATH,
                "{source}: {column} is not a column by which this Iceberg table is partitioned, "
                "though it may be derived from one. Give the table's root directory, or in Python "
                "a filtered DataFrame.",
                source=source_name,
                column=name,
            )
        partition_values[column] = value
    return partition_values
