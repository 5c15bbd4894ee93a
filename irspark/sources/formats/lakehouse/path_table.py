"""Open a Delta or Iceberg table, or one of its partitions, by path."""

import re
from collections.abc import Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.errors import (
    ErrorCode,
    InputError,
    build_unreadable_error,
)
from irspark.paths import escape_glob, list_ancestors, strip_scheme
from irspark.sources.file_listing import parse_partition_value
from irspark.sources.formats.lakehouse.delta import find_delta_version
from irspark.sources.formats.lakehouse.iceberg import (
    ICEBERG_METADATA_NAME,
    find_iceberg_metadata,
    get_snapshot_id,
    parse_identity_partitions,
    validate_location,
)
from irspark.sources.formats.lakehouse.table_root import (
    OpenedTable,
    build_table_files_error,
    find_table_root,
)
from irspark.sources.read_options import ReadOptions
from irspark.sources.snapshot import Snapshot, SnapshotRecord, is_always_unchanged
from irspark.storage import Storage

_PARTITION_SEGMENT = re.compile(r"[^=*?\[{]+=[^*?\[{]*")  # column=value, without glob characters.


def open_table_at_path(
    storage: Storage, source_name: str, path: str, read_options: ReadOptions
) -> OpenedTable | None:
    """Open the table whose root, partition directory or Iceberg metadata file is `path`.

    Return None if `path` is none of those. Raise InputError if the format is unsupported.
    """
    (path,) = storage.resolve_links([path])
    ancestors_by_glob = {escape_glob(ancestor): ancestor for ancestor in list_ancestors(path)}
    table_root = find_table_root(storage, list(ancestors_by_glob))
    if table_root is None:
        return None
    root = ancestors_by_glob[table_root.directory_glob]
    table_format = table_root.table_format
    relative_path = strip_scheme(path).removeprefix(strip_scheme(root))
    segments = [segment for segment in relative_path.split("/") if segment]
    metadata_name = None
    if table_format == "Iceberg":
        if segments[:1] == ["metadata"] and ICEBERG_METADATA_NAME.fullmatch(segments[-1]):
            metadata_name = segments[-1]
            segments = []
        elif segments[:1] == ["data"]:
            segments = segments[1:]
    if not all(map(_PARTITION_SEGMENT.fullmatch, segments)):
        return None

    engine = storage.engine
    if table_format == "Delta":
        version = find_delta_version(storage, source_name, root)
        frame, is_unchanged = engine.read_delta_table(storage, root, version)
        partition_values = dict(map(parse_partition_value, segments))
        null_text = None
    elif table_format == "Iceberg":
        file, metadata = find_iceberg_metadata(storage, source_name, root, metadata_name)
        version = get_snapshot_id(engine, source_name, metadata)
        validate_location(storage, source_name, root, file, metadata)
        frame = engine.read_iceberg_table(storage, root, file.path)
        is_unchanged = is_always_unchanged
        partition_values = parse_identity_partitions(source_name, metadata, segments)
        null_text = "null"  # Iceberg stores nulls and the string "null" in the same directory.
    else:
        raise build_table_files_error(source_name, root, table_format)
    try:
        frame = _filter_partition(source_name, frame, partition_values, null_text, read_options)
        frame.schema  # noqa: B018  # Spark Connect opens the table only on first use.
    except AnalysisException as error:
        raise build_unreadable_error(source_name, error) from error
    record = SnapshotRecord(format=table_format.lower(), version=version)
    return Snapshot(source_name, path, record, is_unchanged), frame


def _filter_partition(
    source_name: str,
    frame: DataFrame,
    partition_values: Mapping[str, str | None],
    null_text: str | None,
    read_options: ReadOptions,
) -> DataFrame:
    """Return the rows of `frame` that have `partition_values`. `null_text` also matches null."""
    for name, value in partition_values.items():
        if name not in frame.columns:
            raise InputError(
                ErrorCode.MISSING_COLUMN,
                "{source}: the table has no column {column!r}. Check the path.",
                source=source_name,
                column=name,
            )
        type_name = frame.schema[name].dataType.simpleString()
        frame = frame.withColumn("_partition_value", F.lit(value).cast("string"))
        column = F.col(f"`{name}`")
        matches_value = column == F.expr(f"try_cast(_partition_value AS {type_name})")
        matches_null = column.isNull() & F.lit(value in (None, null_text))
        frame = frame.where(matches_value | matches_null).drop("_partition_value")
    # As with plain files, a partition column in the requested path is not offered for mapping.
    unknown_columns = [name for name in partition_values if not read_options.is_known_column(name)]
    return frame.drop(*unknown_columns)
