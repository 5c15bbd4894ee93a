"""Map Arrow types to the Spark types under which their columns are read."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from irspark.errors import ErrorCode, InputError

_MAX_NESTING_DEPTH = 20
_MAX_DECIMAL_PRECISION = 38
_PRIMITIVE_TYPES: dict[str, T.DataType] = {
    "null": T.IntegerType(),
    "bool": T.BooleanType(),
    "int8": T.ByteType(),
    "int16": T.ShortType(),
    "int32": T.IntegerType(),
    "int64": T.LongType(),
    "uint8": T.ShortType(),
    "uint16": T.IntegerType(),
    "uint32": T.LongType(),
    "uint64": T.DecimalType(20, 0),
    "halffloat": T.DoubleType(),
    "float": T.FloatType(),
    "double": T.DoubleType(),
    "date32[day]": T.DateType(),
    **dict.fromkeys(["string", "large_string", "string_view"], T.StringType()),
    **dict.fromkeys(["binary", "large_binary", "binary_view"], T.BinaryType()),
}


def to_spark_type(
    source_name: str, column_name: str, arrow_type: pa.DataType, depth: int = 0
) -> T.DataType:
    """Return the Spark type for `arrow_type`. Raise InputError if it is unsupported."""
    if depth > _MAX_NESTING_DEPTH:
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: column {column!r} is nested too deeply to contain ids or values.",
            source=source_name,
            column=column_name,
        )

    def convert_child(child_type: pa.DataType) -> T.DataType:
        return to_spark_type(source_name, column_name, child_type, depth + 1)

    if pa.types.is_dictionary(arrow_type):
        return to_spark_type(source_name, column_name, arrow_type.value_type)
    if pa.types.is_map(arrow_type):
        return T.MapType(convert_child(arrow_type.key_type), convert_child(arrow_type.item_type))
    if hasattr(arrow_type, "value_field"):  # Every list type has this attribute.
        return T.ArrayType(convert_child(arrow_type.value_type))
    if pa.types.is_struct(arrow_type):
        struct_type = T.StructType()
        for field in arrow_type:
            with suppress(InputError):  # A field of an unsupported type is omitted.
                struct_type.add(field.name, convert_child(field.type))
        return struct_type
    if pa.types.is_decimal(arrow_type) and arrow_type.precision <= _MAX_DECIMAL_PRECISION:
        return T.DecimalType(arrow_type.precision, arrow_type.scale)
    if pa.types.is_timestamp(arrow_type):
        return T.TimestampType() if arrow_type.tz else T.TimestampNTZType()
    if str(arrow_type) not in _PRIMITIVE_TYPES:
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: column {column!r} has the type {data_type}. "
            "Cast it to a string or a number.",
            source=source_name,
            column=column_name,
            data_type=str(arrow_type),
        )
    return _PRIMITIVE_TYPES[str(arrow_type)]


def normalize_arrow_type(column: pa.Array, spark_type: T.DataType) -> pa.Array:
    """Cast `column` to the Arrow type that both engines accept for `spark_type`."""
    if column.type == pa.float16():
        return _widen_float16(column)
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    return column.cast(to_arrow_type(spark_type))


def _widen_float16(column: pa.Array) -> pa.Array:
    """Convert to float64 through the shortest decimal form, so that 0.1 is not read as 0.09998."""
    # PyArrow 14 has no kernels for float16, so the values are compared by their bits.
    chunks = getattr(column, "chunks", [column])
    bits = pa.chunked_array([chunk.view(pa.uint16()) for chunk in chunks], pa.uint16())
    distinct_bits = pc.unique(bits).drop_null()
    decimal_strings = distinct_bits.to_numpy().view("float16").astype(str)
    indices = pc.index_in(bits, distinct_bits).combine_chunks()
    return pa.array(decimal_strings.astype(float)).take(indices)
