"""Read tables that are already in this process: PyArrow, pandas, Polars, dicts and lists."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType

from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError, quote_values
from irspark.sources.field_paths import (
    Children,
    Field,
    extract_arrow_field,
    list_type_children,
    to_path,
)
from irspark.sources.formats.arrow_types import normalize_arrow_type, to_spark_type
from irspark.sources.formats.object_columns import JsonObject, ObjectColumn, has_objects, is_object
from irspark.sources.fragment import Fragment
from irspark.sources.nested_fields import is_column_name
from irspark.sources.read_options import ReadOptions

_ESTIMATED_ROW_BYTES = 16
_COLUMN_COUNT_LIMIT = 1000  # A mapping with this many keys is not searched for column names.

_Entries = Sequence[tuple[Any, Any]]  # The keys and values of a mapping.


class _RawTable(NamedTuple):
    column_names: list[str]
    columns: list[Any]  # Arrow arrays, pandas Series or lists.
    row_count: int


class _ColumnConverter:
    """Converts the fields of an in-memory table to Arrow on demand, and caches the results.

    A conversion error is cached too, and is raised only if its field is requested.
    """

    def __init__(self, source_name: str, table: _RawTable, read_options: ReadOptions) -> None:
        self._source_name = source_name
        self._read_options = read_options
        # Each value is an unconverted column, an Arrow array or an InputError.
        self._columns: dict[Field, Any] = dict(zip(table.column_names, table.columns, strict=True))
        self._object_columns = {
            name: ObjectColumn(self._columns.pop(name))
            for name in dict.fromkeys(table.column_names)
            if has_objects(self._columns[name])
        }
        # Lists are converted immediately, because Python objects take many times the memory.
        list_fields = [field for field, values in self._columns.items() if isinstance(values, list)]
        for field in list_fields:
            self._convert_field(field)

    def get_array(self, field: Field) -> pa.Array:
        array_or_error = self._convert_field(field)
        if isinstance(array_or_error, InputError):
            raise array_or_error
        return array_or_error

    def get_type(self, field: Field) -> DataType:
        dotted_name = ".".join(to_path(field))
        return to_spark_type(self._source_name, dotted_name, self.get_array(field).type)

    def list_children(self, field: Field, scan: bool) -> Children:
        name, *keys = to_path(field)
        if name in self._object_columns:
            return self._object_columns[name].list_children(keys)
        return list_type_children(self.get_type(field))

    def _convert_field(self, field: Field) -> Any:
        """Return `field` as an Arrow array, or the InputError that its conversion raised."""
        name, *keys = to_path(field)
        if not keys:
            field = name
        if field not in self._columns:
            if name in self._object_columns:
                self._columns[field] = self._object_columns[name].extract_values(keys)
            else:
                self._columns[field] = extract_arrow_field(self.get_array(name), keys)
        if not isinstance(self._columns[field], InputError):
            dotted_name = ".".join((name, *keys))
            may_be_id = any(map(self._read_options.may_be_id, (dotted_name, *keys[-1:])))
            try:
                self._columns[field] = _to_arrow_array(
                    self._source_name, dotted_name, self._columns[field], may_be_id
                )
            except InputError as error:
                self._columns[field] = error
        return self._columns[field]


def create_memory_fragment(
    engine: Engine, source_name: str, source: Any, read_options: ReadOptions
) -> Fragment | None:
    """Return a fragment for the in-memory table `source`, or None if it has no rows."""
    table = _to_raw_table(source_name, source, read_options)
    converter = _ColumnConverter(source_name, table, read_options)
    if not table.row_count:
        return None

    @cache
    def create_frame(*fields: Field) -> DataFrame:
        arrays = {
            f"c{index}": normalize_arrow_type(converter.get_array(field), converter.get_type(field))
            for index, field in enumerate(fields)
        }
        return engine.create_dataframe(pa.table(arrays))

    return Fragment(
        source_name,
        columns=table.column_names,
        get_type=converter.get_type,
        read=lambda fields: create_frame(*fields),
        size_bytes=table.row_count * _ESTIMATED_ROW_BYTES,
        list_children=converter.list_children,
    )


def list_table_keys(entries: Iterable[tuple[Any, Any]], read_options: ReadOptions) -> list[Any]:
    """Return the keys in `entries` whose values are entire tables, not one query's documents."""
    return [key for key, value in entries if _is_nested_table(key, value, read_options)]


def _is_nested_table(key: Any, value: Any, read_options: ReadOptions) -> bool:
    """Return whether `value` maps queries to collections, or lists records with a query column.

    Records whose query equals `key` are that query's documents, and not a table.
    """
    if is_object(value):
        first_child = next((child for _, child in value.items()), None)
        return isinstance(first_child, Mapping | list | set)
    if isinstance(value, list) and value and is_object(value[0]):
        record = {str(name): child for name, child in value[0].items()}
        query_columns = read_options.list_candidates("query", list(record))
        return bool(query_columns) and all(str(record[name]) != str(key) for name in query_columns)
    return False


def _build_nested_table_error(source_name: str, keys: Sequence[Any]) -> InputError:
    return InputError(
        ErrorCode.MALFORMED_RECORD,
        "{source}: the entry {keys} contains nested entries instead of one query's documents. "
        "If the queries are inside it, save only that object, "
        'as in {{"q1": {{"d1": 1}}}} or {{"q1": ["d1"]}}.',
        source=source_name,
        keys=" or ".join(quote_values([key]) for key in keys[:5]),
    )


def _to_raw_table(source_name: str, source: Any, read_options: ReadOptions) -> _RawTable:
    """Return the columns of `source`. Raise InputError if its type is unsupported."""
    if hasattr(source, "reset_index"):  # pandas
        return _convert_pandas_frame(source)
    if hasattr(source, "get_columns"):  # Polars
        arrays = [series.to_arrow() for series in source.get_columns()]
        return _RawTable(source.columns, arrays, len(source))
    if isinstance(source, pa.Table) or hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        return _RawTable(table.column_names, table.columns, len(table))
    if is_object(source):
        columns = _convert_mapping(source_name, list(source.items()), read_options)
    elif isinstance(source, list) and all(isinstance(row, Mapping | JsonObject) for row in source):
        records = [dict(row.items()) for row in source]
        keys = dict.fromkeys(key for record in records for key in record)
        columns = {str(key): [record.get(key) for record in records] for key in keys}
    else:
        raise InputError(
            ErrorCode.UNSUPPORTED_FORMAT,
            "{source}: cannot read a {data_type}. Give a path, a Spark, pandas, Polars or PyArrow "
            "table, a list of records, or a dict of {{query: {{document: value}}}}.",
            source=source_name,
            data_type=type(source).__name__,
        )
    lengths = {len(values) for values in columns.values()}
    if len(lengths) > 1:
        raise InputError(
            ErrorCode.INCONSISTENT_SOURCE,
            "{source}: its columns differ in length. Give every column one value for each row.",
            source=source_name,
        )
    return _RawTable(list(columns), list(columns.values()), max(lengths, default=0))


def _convert_pandas_frame(frame: Any) -> _RawTable:
    """Return the columns of `frame`, including the index levels that may contain ids.

    Those are the named levels, and all levels of a multi-level or object index.
    """
    index = frame.index
    if index.nlevels > 1 or index.dtype.kind == "O":
        level_names = [name or f"index {level + 1}" for level, name in enumerate(index.names)]
        frame = frame.rename_axis(level_names)
    named_levels = [name for name in frame.index.names if name and name not in frame.columns]
    if named_levels:
        frame = frame.reset_index(named_levels)
    return _RawTable(
        column_names=[str(name) for name in frame],
        columns=[series for _, series in frame.items()],
        row_count=len(frame),
    )


def _convert_mapping(
    source_name: str, entries: _Entries, read_options: ReadOptions
) -> dict[str, list[Any]]:
    """Return the columns of a mapping whose keys are either column names or query ids."""
    has_column_names = (
        len(entries) < _COLUMN_COUNT_LIMIT
        and sum(is_column_name(read_options, str(key)) for key, _ in entries) >= 2
    )
    is_keyed_by_column = has_column_names or read_options.dataset_role == "table"
    if not is_keyed_by_column and (table_keys := list_table_keys(entries, read_options)):
        raise _build_nested_table_error(source_name, table_keys)
    _validate_collections(source_name, entries, read_options)
    if is_keyed_by_column:
        return _convert_column_entries(entries)
    nonempty_entries = [(query, docs) for query, docs in entries if len(docs)]
    if any(is_object(docs) for _, docs in nonempty_entries):
        return _convert_document_values(source_name, nonempty_entries, read_options)
    return _convert_document_lists(nonempty_entries)


def _validate_collections(source_name: str, entries: _Entries, read_options: ReadOptions) -> None:
    """Raise InputError if a value in `entries` is a scalar or an ambiguous numeric Series."""
    for key, value in entries:
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise InputError(
                ErrorCode.MALFORMED_RECORD,
                "{source}: the entry {query!r} has the scalar value {values:quoted}. "
                'Each query must map to its documents, as in {{"q1": {{"d1": 0.9}}}}.',
                source=source_name,
                query=key,
                values=[value],
            )
        if not _is_numeric_series(value) or read_options.dataset_role == "table":
            continue
        if not read_options.is_known_column(str(key)):
            raise InputError(
                ErrorCode.AMBIGUOUS_FORMAT,
                "{source}: the Series of {query!r} could be a list of ids, or values indexed by "
                "id. Give its .tolist() or its .to_dict().",
                source=source_name,
                query=key,
            )


def _is_numeric_series(value: Any) -> bool:
    return hasattr(value, "iloc") and str(getattr(value, "dtype", "")).startswith(("int", "flo"))


def _convert_column_entries(entries: _Entries) -> dict[str, list[Any]]:
    """Return the columns of {column: [value]}, or of pandas' JSON form {column: {row: value}}."""
    if not all(is_object(values) for _, values in entries):
        return {str(name): list(values) for name, values in entries}
    columns = {str(name): dict(values.items()) for name, values in entries}
    row_keys = dict.fromkeys(row_key for values in columns.values() for row_key in values)
    return {name: [values.get(row_key) for row_key in row_keys] for name, values in columns.items()}


def _convert_document_lists(entries: _Entries) -> dict[str, list[Any]]:
    """Return the columns of {query: [document]} or {query: {document}}."""
    if any(isinstance(docs, set | frozenset) for _, docs in entries):
        # A set has no order, so it gives one row for each document instead of a ranked list.
        pairs = [(query, doc) for query, docs in entries for doc in docs]
        return {"query_id": [query for query, _ in pairs], "doc_id": [doc for _, doc in pairs]}
    return {
        "query_id": [query for query, _ in entries],
        "doc_id": [list(docs) for _, docs in entries],
    }


def _convert_document_values(
    source_name: str, entries: _Entries, read_options: ReadOptions
) -> dict[str, list[Any]]:
    """Return the columns of {query: {document: value}}."""
    query_ids, doc_ids, values = [], [], []
    for query_id, docs in entries:
        if not is_object(docs):
            raise InputError(
                ErrorCode.INCONSISTENT_SOURCE,
                "{source}: query {query!r} has a list, but other queries map ids to values. "
                "Use one form for all queries.",
                source=source_name,
                query=query_id,
            )
        for doc_id, value in docs.items():
            if isinstance(value, dict | JsonObject):
                raise _build_nested_table_error(source_name, [query_id])
            query_ids.append(query_id)
            doc_ids.append(doc_id)
            values.append(value)
    if read_options.dataset_role == "qrels":
        value_column = "relevance"
    elif read_options.order == "rank" or read_options.format == "ranks":
        value_column = "rank"
    else:
        value_column = "score"
    return {"query_id": query_ids, "doc_id": doc_ids, value_column: values}


def _to_arrow_array(source_name: str, column_name: str, values: Any, may_be_id: bool) -> pa.Array:
    """Return `values` as an Arrow array, of strings if they have no common type."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=not isinstance(values, list))
    except (pa.ArrowException, OverflowError):
        # The column may mix ids such as 7 and "a7", or quoted and unquoted numbers.
        try:
            return pa.array([_to_string(value, may_be_id) for value in values])
        except (pa.ArrowException, TypeError) as error:
            raise InputError(
                ErrorCode.INVALID_COLUMN_TYPE,
                "{source}: column {column!r} mixes types ({cause}). "
                "Make it all strings or all numbers.",
                source=source_name,
                column=column_name,
                cause=str(error),
            ) from error


def _to_string(value: Any, may_be_id: bool) -> Any:
    """Return `value` as a string, a list of strings or None.

    Raise TypeError for an unsupported type, which includes float and dict if `may_be_id`.
    """
    if isinstance(value, dict) and not may_be_id:  # Its fields are converted separately.
        return str(value)
    if isinstance(value, list):
        return [_to_string(element, may_be_id) for element in value]
    if value is None or value != value:  # pandas marks a missing value with NaN.
        return None
    supported_types = (str, int) if may_be_id else (str, int, float)
    if not isinstance(value, supported_types):
        raise TypeError(f"found {quote_values([value])}")
    return str(value)
