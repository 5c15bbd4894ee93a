"""DataFrame and Column operations that several packages share."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, DataFrameReader, Row, SparkSession
from pyspark.sql import functions as F


def union_all(frames: Sequence[DataFrame]) -> DataFrame:
    """Return the union of `frames` by column name, as a balanced tree to limit the plan's depth."""
    if len(frames) == 1:
        return frames[0]
    midpoint = len(frames) // 2
    return union_all(frames[:midpoint]).unionByName(union_all(frames[midpoint:]))


def semi_join(rows: DataFrame, keys: DataFrame) -> DataFrame:
    """Return the `rows` that match the smaller frame `keys` on all of its columns.

    `keys` is the left side of the join, because Sail holds that side in memory.
    """
    return keys.distinct().join(rows, keys.columns).select(*rows.columns)


def add_null_columns(frame: DataFrame, **data_types: str) -> DataFrame:
    """Add a null column for each `name=data_type`, to align the schemas of a union.

    Sail cannot aggregate the null columns that `unionByName` adds.
    """
    return frame.withColumns(
        {name: F.lit(None).cast(data_type) for name, data_type in data_types.items()}
    )


def alias_columns(columns: Mapping[str, Column]) -> list[Column]:
    return [column.alias(name) for name, column in columns.items()]


def count_where(condition: Column) -> Column:
    return F.count(F.when(condition, 1))


def shift_bits(direction: str, value: Column, bit_count: Column) -> Column:
    """Shift the 64-bit integer `value` by `bit_count` in `direction`, "left" or "right"."""
    return F.call_function(f"shift{direction}", value.cast("long"), bit_count.cast("int"))


def aggregate_fingerprint(columns: Sequence[str], where: Column | None = None) -> Column:
    """Return a hash of `columns` over the rows that satisfy `where`, or null if there are none.

    It is independent of order, partitioning, format and engine. Stored results record it.
    """
    row_hash = F.xxhash64(*columns)
    return F.bit_xor(row_hash if where is None else F.when(where, row_hash))


def format_fingerprint(value: int | None) -> str:
    return f"{(value or 0) % 2**64:016x}"


def compute_fingerprint(frame: DataFrame) -> str:
    """Return the row count of `frame` and the fingerprint of all its columns, as one string."""
    ((row_count, value),) = frame.agg(F.count("*"), aggregate_fingerprint(frame.columns)).collect()
    return f"{row_count}:{format_fingerprint(value)}"


def uses_connect(frame: DataFrame) -> bool:
    """Return whether `frame` belongs to a Spark Connect session, and so has no JVM object."""
    return ".connect." in type(frame).__module__


def collect_checked(frame: DataFrame) -> list[Row]:
    """Return all rows of `frame` in unspecified order, or raise MemoryError.

    If the driver's JVM runs out of memory while it sends rows to Python, classic PySpark's
    `collect` returns a truncated list without an error. The rows are therefore aggregated into a
    single row, which cannot arrive partially.
    """
    if uses_connect(frame):
        return frame.collect()
    aggregated = frame.agg(F.collect_list(F.struct("*"))).collect()
    if not aggregated:
        raise MemoryError("Spark's driver returned no result. Increase --driver-memory.")
    rows: list[Row] = aggregated[0][0]
    return rows


def create_strict_reader(spark: SparkSession) -> DataFrameReader:
    """Return a reader that fails on a corrupt or missing file, whatever the session's settings.

    A session that is configured to skip such files would silently drop rows.
    """
    options = {
        "ignoreCorruptFiles": "false",
        "ignoreMissingFiles": "false",
        "parquet.page.verify-checksum.enabled": "true",
    }
    return spark.read.options(**options)


def safe_divide(numerator: Column, denominator: Column | float) -> Column:
    """Return the quotient, or 0 if `denominator` is 0 or an operand is null, in any ANSI mode."""
    zero = F.lit(0.0)
    if not isinstance(denominator, int | float):
        nonzero_denominator = F.nullif(denominator.cast("double"), zero)
        return F.coalesce(numerator.cast("double") / nonzero_denominator, zero)
    if not denominator:
        return zero
    return F.coalesce(numerator / float(denominator), zero)


def select_queries(rows: DataFrame, queries: DataFrame) -> DataFrame:
    """Return the `rows` whose `query_id` is in `queries`, which has each id at most once."""
    return queries.select("query_id").join(rows, "query_id")  # Sail holds the left side in memory.


def union_aligned(frames: Sequence[DataFrame]) -> DataFrame:
    """Return the union of `frames`, with nulls for the columns that one of them lacks."""
    if len(frames) == 1:
        return frames[0]
    data_types: dict[str, str] = {}
    for frame in frames:
        for name, data_type in frame.dtypes:
            has_same_type = data_types.get(name, data_type) == data_type
            data_types[name] = data_type if has_same_type else "double"
    aligned_frames = []
    for frame in frames:
        present_names = set(frame.columns)
        columns = {
            name: (F.col(name) if name in present_names else F.lit(None)).cast(data_type)
            for name, data_type in data_types.items()
        }
        aligned_frames.append(frame.select(*alias_columns(columns)))
    return union_all(aligned_frames)
