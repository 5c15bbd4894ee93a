"""The `Fragment` record that every format's reader returns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructType

from irspark.engine import Engine
from irspark.sources.field_paths import (
    Children,
    Field,
    FieldPath,
    add_optimizer_barrier,
    extract_column_field,
    get_field_type,
    is_ambiguous,
    list_type_children,
    to_path,
)
from irspark.sources.text_dialect import TextDialect, split_line

# In a text fragment, a pseudo-field that is null if and only if the line is malformed.
LINE_VALIDITY: FieldPath = ()


class BatchSource(Protocol):
    """Rows that Python workers read directly from storage, as Arrow record batches."""

    def map_batches(
        self,
        columns: Mapping[str, str],
        convert: Callable[[pa.RecordBatch], pa.RecordBatch],
        process: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]],
        schema: StructType | str,
        /,
        only: Collection[str] | None = None,
    ) -> DataFrame:
        """Read `columns`, apply `convert` to each batch and `process` to each worker's batches.

        `columns` maps output names to stored names, and `schema` is that of the result. If `only`
        lists query ids, batches that have none of them and no null id may be skipped.
        """


@dataclass(frozen=True)
class Fragment:
    """Rows with one set of columns. A directory whose files differ gives several fragments."""

    source_name: str
    columns: Sequence[str]
    get_type: Callable[[Field], DataType]
    # Reads fields as c0, c1, ... Text adds the column `line`, and has nulls for a malformed line.
    read: Callable[[Sequence[Field]], DataFrame]
    formats: Collection[str] = ()  # the values of a format option that match this fragment
    line_description: str | None = None  # for text, a description of a valid line
    dialect: TextDialect | None = None  # for delimited text
    head: Sequence[str] = ()  # the first lines of delimited text
    size_bytes: int | None = None  # None if unknown
    row_groups: BatchSource | None = None  # for Parquet that Python workers can open
    partition_columns: Sequence[str] = ()  # columns that exist only in column=value directories
    # Lists the children of a field. If the second argument is false, it may use a sample of rows.
    list_children: Callable[[Field, bool], Children] = lambda field, scan: Children()

    @property
    def is_trec(self) -> bool:
        return bool(self.dialect and self.dialect.is_trec)

    def list_first_rows(self, names: Sequence[str]) -> Iterator[list[str]]:
        """Yield the columns `names` of each row in `head`, for delimited text. Runs no job."""
        if (
            not self.dialect
            or self.dialect.is_multiline
            or not set(names) <= set(self.dialect.columns)
        ):
            return
        for line in self.head:
            fields = split_line(line, self.dialect.separator)
            is_row = line not in self.dialect.header_lines and not line.lstrip().startswith("#")
            if is_row and len(fields) >= len(self.dialect.columns):
                yield [fields[self.columns.index(name)] for name in names]


def create_frame_fragment(
    engine: Engine, source_name: str, frame: DataFrame, *formats: str
) -> Fragment:
    column_types = {field.name: field.dataType for field in frame.schema}

    def get_type(field: Field) -> DataType:
        name, *keys = to_path(field)
        return get_field_type(column_types[name], keys)

    def read_fields(fields: Sequence[Field]) -> DataFrame:
        selected = select_numbered_fields(frame, fields, column_types.__getitem__)
        selected = engine.strip_field_metadata(selected)
        paths = (field for field in fields if not isinstance(field, str))
        has_lambda = any(isinstance(get_type(path), ArrayType) for path in paths)
        if has_lambda or any(is_ambiguous(field, list(column_types)) for field in fields):
            return add_optimizer_barrier(selected)
        return selected

    def list_children(field: Field, scan: bool) -> Children:
        return list_type_children(get_type(field))

    return Fragment(
        source_name=source_name,
        columns=frame.columns,
        get_type=get_type,
        read=read_fields,
        formats=formats,
        list_children=list_children,
    )


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def select_field(field: Field, get_column_type: Callable[[str], DataType]) -> Column:
    name, *keys = to_path(field)
    column = F.col(quote_name(name))
    return extract_column_field(column, get_column_type(name), keys) if keys else column


def select_numbered_fields(
    frame: DataFrame, fields: Sequence[Field], get_column_type: Callable[[str], DataType]
) -> DataFrame:
    """Select `fields` from `frame` as the columns c0, c1, ..."""
    return frame.select(
        *(
            select_field(field, get_column_type).alias(f"c{index}")
            for index, field in enumerate(fields)
        )
    )
