"""Read Parquet files, grouped by schema, with the engine's reader or in its Python workers.

In both cases this module determines the files, the columns and the partition values, and page
checksums are verified.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from irspark.engine import Batches, Engine
from irspark.errors import build_unreadable_error
from irspark.paths import FileInfo
from irspark.sources.field_paths import (
    Children,
    Field,
    FieldPath,
    add_optimizer_barrier,
    extract_arrow_field,
    get_field_type,
    is_ambiguous,
    list_type_children,
    prune_type,
    to_path,
)
from irspark.sources.file_listing import FileListing
from irspark.sources.formats.arrow_types import normalize_arrow_type, to_spark_type
from irspark.sources.formats.worker_scan import scan_in_workers
from irspark.sources.fragment import Fragment, select_numbered_fields
from irspark.storage import Storage

BATCH_ROWS = 1 << 17
_TYPE_UNSUPPORTED_BY_SPARK = re.compile(r"halffloat|timestamp\[ns")

PartitionValues = Mapping[str, str | None]
RowGroupId = tuple[str, int]  # The file's path, and the row group's index in that file.
# A file's pq.FileMetaData, or only its Arrow or Spark schema if the engine reads the footers.
_Footer = Any


@dataclass(frozen=True)
class RowGroups:
    """The row groups of Parquet files that Python workers can open directly."""

    engine: Engine
    opener: Callable[[str], pa.NativeFile]
    row_counts: Mapping[RowGroupId, int]
    partition_values: Mapping[str, PartitionValues]  # By file path.

    def map_batches(
        self,
        columns: Mapping[str, str],
        convert_batch: Callable[[pa.RecordBatch], pa.RecordBatch],
        process_batches: Callable[[Batches], Batches],
        schema: T.StructType | str,
        only: Collection[str] | None = None,
    ) -> DataFrame:
        """Decode the row groups in workers, and return the output of `process_batches`.

        `columns` maps each output name to a stored name; `query` is read dictionary-encoded.
        `convert_batch` is applied to each batch, and `process_batches` to each task's converted
        batches. If `only` is given, a row group is skipped unless it contains one of those query
        ids, or a null one.
        """
        # The closures below are pickled, so they must not capture self.
        opener = self.opener
        partition_values = self.partition_values
        batch_rows = BATCH_ROWS

        def decode_row_groups(row_group_ids: Iterable[RowGroupId]) -> Batches:
            for path, file_row_groups in groupby(row_group_ids, itemgetter(0)):
                indices = (index for _, index in file_row_groups)
                try:
                    with opener(path) as stream:
                        batches = _decode_batches(
                            stream, indices, columns, partition_values[path], batch_rows, only
                        )
                        yield from map(convert_batch, batches)
                except (OSError, pa.ArrowException, IndexError, KeyError) as error:
                    raise build_unreadable_error(path, error) from None

        def process_row_groups(row_group_ids: Iterable[RowGroupId]) -> Batches:
            return process_batches(decode_row_groups(row_group_ids))

        return scan_in_workers(self.engine, self.row_counts, process_row_groups, schema)


def can_verify_checksums() -> bool:
    """Return whether the installed PyArrow can verify Parquet page checksums."""
    return bool(pa.cpp_version_info.major >= 15)


def _decode_batches(
    stream: pa.NativeFile,
    row_group_indices: Iterable[int],
    columns: Mapping[str, str],
    partition_values: PartitionValues,
    batch_rows: int,
    query_ids: Collection[str] | None,
) -> Batches:
    """Yield one file's batches, skipping row groups without any of `query_ids` or a null id."""
    stored_names = list(
        dict.fromkeys(name for name in columns.values() if name not in partition_values)
    )
    query_columns = [name for name in stored_names if name == columns.get("query")]
    options = {"page_checksum_verification": True} if can_verify_checksums() else {}
    file = pq.ParquetFile(stream, read_dictionary=query_columns, **options)
    # Row groups are requested one at a time, because PyArrow buffers all requested ones.
    for index in row_group_indices:
        if query_ids is not None and query_columns:
            stored_ids = pc.unique(file.read_row_group(index, query_columns, use_threads=False)[0])
            if {*query_ids, None}.isdisjoint(stored_ids.cast(pa.string()).to_pylist()):
                continue
        for batch in file.iter_batches(
            batch_rows, row_groups=[index], columns=stored_names, use_threads=False
        ):
            arrays = [
                pa.repeat(pa.scalar(partition_values[name], pa.string()), len(batch))
                if name in partition_values
                else batch[name]
                for name in columns.values()
            ]
            yield pa.RecordBatch.from_arrays(arrays, names=list(columns))


def read_stored_table(
    storage: Storage, path: str, files: Sequence[FileInfo], is_lazy: bool = False
) -> DataFrame:
    """Read exactly `files` of a table that irspark wrote. The read fails if one is deleted.

    Unless `is_lazy`, an engine without trusted readers copies the rows at once.
    """
    listing = FileListing(storage, path, path, False, files)
    fragment = _create_fragment(listing, path, storage.read_footers(files))
    frame = fragment.read(fragment.columns).toDF(*fragment.columns)
    return (
        frame
        if is_lazy or storage.engine.has_trusted_readers
        else storage.engine.cache_scope.cache(frame)
    )


def read_parquet_fragments(listing: FileListing) -> list[Fragment]:
    """Return a fragment for each group of files with one schema, partitioning and reader.

    A file whose footer reports no rows is skipped.
    """
    file_groups: dict[tuple[object, ...], dict[FileInfo, _Footer]] = defaultdict(dict)
    for file, footer in listing.storage.read_footers(listing.files).items():
        if getattr(footer, "num_rows", None) == 0:
            continue
        schema = _get_schema(footer)
        partition_columns = listing.get_partition_values(file, schema.names)
        group_key = (*schema, *partition_columns, listing.storage.engine.can_load(file))
        file_groups[group_key][file] = footer
    fragments = []
    for footers in file_groups.values():
        source_name = listing.source_name if len(file_groups) == 1 else next(iter(footers)).path
        fragments.append(_create_fragment(listing, source_name, footers))
    return fragments


def _get_schema(footer: _Footer) -> pa.Schema | T.StructType:
    return footer.schema.to_arrow_schema() if isinstance(footer, pq.FileMetaData) else footer


def _create_fragment(
    listing: FileListing, source_name: str, footers: Mapping[FileInfo, _Footer]
) -> Fragment:
    """Return one fragment for the files in `footers`, which have the same schema.

    A read declares only the requested columns, so that an unrelated column cannot make it fail.
    """
    storage = listing.storage
    first_file = next(iter(footers))
    schema = _get_schema(footers[first_file])
    partition_values = {file: listing.get_partition_values(file, schema.names) for file in footers}
    partition_columns = list(partition_values[first_file])
    row_groups = _collect_row_groups(storage, footers, partition_values)
    columns_unsupported_by_spark = {
        field.name
        for field in schema
        if _TYPE_UNSUPPORTED_BY_SPARK.search(str(getattr(field, "type", "")))
    }

    def get_type(field: Field) -> T.DataType:
        name, *keys = to_path(field)
        if name in partition_columns:
            return T.StringType()  # The directory query=007 must give "007", and not 7.
        if isinstance(schema, T.StructType):
            return get_field_type(schema[name].dataType, keys)
        return get_field_type(to_spark_type(source_name, name, schema.field(name).type), keys)

    def list_children(field: Field, scan: bool) -> Children:
        return list_type_children(get_type(field))

    def read_fields(fields: Sequence[Field]) -> DataFrame:
        paths = [to_path(field) for field in fields]
        names = list(dict.fromkeys(path[0] for path in paths))
        has_unsupported_type = not columns_unsupported_by_spark.isdisjoint(names)
        if row_groups and (has_unsupported_type or not storage.engine.can_load(first_file)):
            return _read_in_workers(row_groups, paths, list(map(get_type, paths)))
        requested_partitions = [name for name in partition_columns if name in names]
        stored_types = {
            name: prune_type(get_type(name), [path[1:] for path in paths if path[0] == name])
            for name in names
            if name not in requested_partitions
        }
        requested_values = {
            file: [values[name] for name in requested_partitions]
            for file, values in partition_values.items()
        }
        read_schema = T.StructType(
            [T.StructField(name, data_type) for name, data_type in stored_types.items()]
        )
        root = None if listing.is_glob else listing.path
        frame = storage.engine.load_files(storage, requested_values, read_schema, root)
        frame = frame.toDF(*stored_types, *requested_partitions)
        selected = select_numbered_fields(frame, paths, get_type)
        needs_barrier = any(is_ambiguous(path, schema.names) for path in paths)
        return add_optimizer_barrier(selected) if needs_barrier else selected

    return Fragment(
        source_name,
        columns=[*schema.names, *partition_columns],
        get_type=get_type,
        read=read_fields,
        formats=["parquet"],
        size_bytes=sum(file.size for file in footers),
        # If PyArrow cannot verify page checksums, the engine's reader is used, because it can.
        row_groups=row_groups if can_verify_checksums() else None,
        partition_columns=partition_columns,
        list_children=list_children,
    )


def _collect_row_groups(
    storage: Storage,
    footers: Mapping[FileInfo, _Footer],
    partition_values: Mapping[FileInfo, PartitionValues],
) -> RowGroups | None:
    """Return the row groups in `footers`, or None if Python workers cannot open the files."""
    if not storage.opener:
        return None
    row_counts = {
        (file.path, index): footer.row_group(index).num_rows
        for file, footer in footers.items()
        for index in range(footer.num_row_groups)
    }
    values_by_path = {file.path: values for file, values in partition_values.items()}
    return RowGroups(storage.engine, storage.opener, row_counts, values_by_path)


def _read_in_workers(
    row_groups: RowGroups, paths: Sequence[FieldPath], data_types: Sequence[T.DataType]
) -> DataFrame:
    """Return the fields at `paths` as c0, c1, ..., decoded by PyArrow and cast to `data_types`."""
    schema = T.StructType(
        [T.StructField(f"c{index}", data_type) for index, data_type in enumerate(data_types)]
    )

    def convert_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [
            normalize_arrow_type(extract_arrow_field(column, path[1:]), data_type)
            for column, path, data_type in zip(batch.columns, paths, data_types, strict=True)
        ]
        converted = pa.RecordBatch.from_arrays(arrays, names=schema.names)
        for column in converted.columns:  # The Parquet reader does not check that text is UTF-8.
            checked = column.view(pa.string()) if column.type == pa.binary() else column
            checked.validate(full=True)
        return converted

    columns = {alias: path[0] for alias, path in zip(schema.names, paths, strict=True)}
    return row_groups.map_batches(columns, convert_batch, process_batches=iter, schema=schema)
