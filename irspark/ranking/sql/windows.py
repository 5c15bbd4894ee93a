"""The SQL implementation of the window functions that `WindowSpec` describes."""

from collections import defaultdict
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from irspark.ranking.spec import WindowSpec


def add_sql_windows(frame: DataFrame, windows: Mapping[str, WindowSpec]) -> DataFrame:
    """Return `frame` with a column for each of `windows`."""
    columns = {}
    values_by_keys: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, window in windows.items():
        if window.function == "total":
            total = F.sum(window.value).over(Window.partitionBy("query"))
            columns[name] = F.coalesce(total, F.lit(0.0))
        elif window.up_to:
            values_by_keys[window.by, window.up_to][name] = window.value
        else:
            columns[name] = _build_ordered_window(window)
    for (by, up_to), value_columns in values_by_keys.items():
        frame = _add_sums_up_to(frame, by, up_to, value_columns)
    return frame.withColumns(columns)


def _build_ordered_window(window: WindowSpec) -> Column:
    """Return the row number or the cumulative sum in the order of `window.by`."""
    by_query = Window.partitionBy("query")
    sort_key = F.asc_nulls_last(window.by)
    if window.function == "position":
        result = F.row_number().over(by_query.orderBy(sort_key, F.asc_nulls_last("rank"), "grade"))
    else:
        ordered = by_query.orderBy(sort_key)
        # Ranks are unique, so a row frame equals a range frame, and it is cheaper.
        between = ordered.rowsBetween if window.by == "rank" else ordered.rangeBetween
        preceding = between(Window.unboundedPreceding, Window.currentRow)
        result = F.coalesce(F.sum(window.value).over(preceding), F.lit(0.0))
    return F.when(F.col(window.by).isNotNull(), result.cast("double"))


def _add_sums_up_to(
    frame: DataFrame, by: str, up_to: str, value_columns: Mapping[str, str]
) -> DataFrame:
    """Add cumulative sums that are ordered by the column `by` and read at the column `up_to`.

    `value_columns` maps each output column to the column that it sums. Each row is doubled: one
    copy adds its values at `by`, and the other, the probe, reads the sums at `up_to`.
    """
    is_probe = F.col("_is_probe")
    doubled = frame.withColumn("_is_probe", F.explode(F.array(F.lit(False), F.lit(True))))
    doubled = doubled.withColumn("_sort_key", F.when(is_probe, F.col(up_to)).otherwise(F.col(by)))
    ordered = Window.partitionBy("query").orderBy(F.asc_nulls_last("_sort_key"))
    preceding = ordered.rangeBetween(Window.unboundedPreceding, Window.currentRow)
    sums = {}
    for name, value_column in value_columns.items():
        cumulative_sum = F.sum(F.when(~is_probe, F.col(value_column))).over(preceding)
        sums[name] = F.when(F.col(up_to).isNotNull(), F.coalesce(cumulative_sum, F.lit(0.0)))
    return doubled.withColumns(sums).where(is_probe).drop("_is_probe", "_sort_key")
