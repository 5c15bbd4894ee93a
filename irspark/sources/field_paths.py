"""Paths to nested fields, and their lookup in Spark types, Spark columns and Arrow arrays.

As in Spark SQL, a path that passes through an array of structs gives an array of the field.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

FieldPath = tuple[str, ...]  # a column's name, then the key at each level below it
Field = str | FieldPath


class Children(NamedTuple):
    """The fields one level below a path."""

    names: Sequence[str] = ()
    in_array: bool = False  # whether they belong to the elements of an array
    is_map: bool = False  # whether any key may exist, although `names` lists none


def to_path(field: Field) -> FieldPath:
    return (field,) if isinstance(field, str) else field


def is_ambiguous(field: Field, columns: Sequence[str]) -> bool:
    """Return whether a dotted name may denote both a column and a nested field.

    Spark's Parquet reader may then use the statistics of the wrong one, and drop rows that match
    a filter.
    """
    dotted_name = ".".join(to_path(field))
    return dotted_name in columns and any(dotted_name.startswith(f"{name}.") for name in columns)


def get_field_type(data_type: T.DataType, keys: Sequence[str]) -> T.DataType:
    """Return the type of the field at the path `keys` within `data_type`."""
    if not keys:
        return data_type
    if isinstance(data_type, T.ArrayType):
        return T.ArrayType(get_field_type(data_type.elementType, keys))
    if isinstance(data_type, T.MapType):
        return get_field_type(data_type.valueType, keys[1:])
    assert isinstance(data_type, T.StructType)
    return get_field_type(data_type[keys[0]].dataType, keys[1:])


def list_type_children(data_type: T.DataType) -> Children:
    """Return the fields of a struct or map type, or of an array's element type."""
    in_array = isinstance(data_type, T.ArrayType)
    element_type = getattr(data_type, "elementType", data_type)
    if isinstance(element_type, T.MapType):
        return Children(in_array=in_array, is_map=isinstance(element_type.keyType, T.StringType))
    if isinstance(element_type, T.StructType):
        return Children(element_type.names, in_array)
    return Children()


def prune_type(data_type: T.DataType, paths: Sequence[FieldPath]) -> T.DataType:
    """Return `data_type` with only the struct fields that `paths` lead to."""
    if not all(paths):  # an empty path selects every field
        return data_type
    if isinstance(data_type, T.ArrayType):
        return T.ArrayType(prune_type(data_type.elementType, paths))
    if not isinstance(data_type, T.StructType):
        return data_type
    pruned_fields = []
    for field in data_type:
        if subpaths := [path[1:] for path in paths if path[0] == field.name]:
            pruned_fields.append(T.StructField(field.name, prune_type(field.dataType, subpaths)))
    return T.StructType(pruned_fields)


def extract_column_field(column: Column, data_type: T.DataType, keys: Sequence[str]) -> Column:
    """Return the field at the path `keys` within `column`, whose type is `data_type`."""
    if not keys:
        return column
    if isinstance(data_type, T.ArrayType):
        extract = partial(extract_column_field, data_type=data_type.elementType, keys=keys)
        return F.transform(column, lambda element: extract(element))
    if isinstance(data_type, T.MapType):
        child = F.try_element_at(column, F.lit(keys[0]))
    else:  # an Arrow struct that is null may still hold values, which Sail would return
        child = F.when(column.isNotNull(), column.getField(keys[0]))
    return extract_column_field(child, get_field_type(data_type, keys[:1]), keys[1:])


def add_optimizer_barrier(frame: DataFrame) -> DataFrame:
    """Return the rows of `frame`, in a plan that stops filter pushdown into the file scan.

    Sail fails on a pushed filter that has a lambda. For Spark, see `is_ambiguous`.
    """
    return frame.select(F.inline(F.array(F.struct(*frame.columns))))


def extract_arrow_field(array: pa.Array | pa.ChunkedArray, keys: Sequence[str]) -> pa.Array:
    """Return the field at the path `keys` within each element of `array`."""
    if not keys:
        return array
    if isinstance(array, pa.ChunkedArray):
        chunks = array.chunks or [pa.array([], array.type)]
        return pa.chunked_array([extract_arrow_field(chunk, keys) for chunk in chunks])
    if pa.types.is_struct(array.type):
        child = array.flatten()[array.type.get_field_index(keys[0])]
        return extract_arrow_field(child, keys[1:])
    if pa.types.is_map(array.type):
        key = pa.scalar(keys[0], array.type.key_type)
        return extract_arrow_field(pc.map_lookup(array, key, "last"), keys[1:])
    lengths = pc.list_value_length(array).fill_null(0).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    elements = extract_arrow_field(array.flatten(), keys)
    return pa.ListArray.from_arrays(offsets, elements, mask=array.is_null())
