"""TP, FP and FN at every score threshold, without sorting all scores in one partition.

The input is a frame of events. An event has a `score`, and adds `hit` to TP and `miss` to FP at
every threshold that its score reaches. If events have a `slice` column, each slice gets a curve.
"""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import alias_columns, collect_checked, safe_divide
from irspark.engine import Engine
from irspark.ranking.spec import WindowSpec
from irspark.ranking.sql.windows import add_sql_windows
from irspark.stats.set_metrics import build_ratios

BUCKET_POINTS = 200_000  # The target number of curve points in one score range.
_MAX_BUCKETS = 512
_ROW_BYTES = 16
_SUMMED_COLUMNS = {"tp": "hit", "fp": "miss"}  # The event column that each output accumulates.


def accumulate_thresholds(
    engine: Engine, events: DataFrame, row_count: int | None = None
) -> DataFrame:
    """Return one row per distinct score, with the cumulative `tp` and `fp`.

    Pass `row_count`, the number of events, if few scores are tied. The Arrow backend then skips
    the aggregation that merges equal scores.
    """
    keys = ["slice"] if "slice" in events.columns else []
    sums = [F.sum(name).cast("double").alias(name) for name in _SUMMED_COLUMNS.values()]
    uses_arrow = engine.choose_backend((row_count or 0) * _ROW_BYTES).uses_arrow
    if row_count is None or not uses_arrow:
        events = engine.cache_scope.cache(events.groupBy(*keys, "score").agg(*sums))
        row_count = events.count()

    # Each bucket is a score range. It is accumulated alone, and then offset by the totals of the
    # buckets with higher scores.
    boundaries = _sample_boundaries(events, keys, row_count)
    if uses_arrow:
        from irspark.ranking.arrow.threshold_curve import accumulate_buckets

        points, subtotals = accumulate_buckets(engine, events, boundaries, row_count)
    else:
        subtotals = events.withColumn("bucket", build_bucket_index(boundaries))
        window_keys = {"query": F.struct(*keys, "bucket"), "order": -F.col("score")}
        windows = {
            name: WindowSpec("running", value=column, by="order")
            for name, column in _SUMMED_COLUMNS.items()
        }
        points = add_sql_windows(subtotals.withColumns(window_keys), windows)
    if boundaries:
        totals = subtotals.groupBy(*keys, "bucket").agg(*sums)
        offsets = _compute_bucket_offsets(engine, totals, keys)
        points = F.broadcast(offsets).join(points, [*keys, "bucket"])
        points = points.withColumns(
            {name: F.col(name) + F.col(f"{name}_above") for name in _SUMMED_COLUMNS}
        )
    return points.select(*keys, "score", *_SUMMED_COLUMNS.values(), *_SUMMED_COLUMNS)


def build_metric_columns(relevant_count: float, count_type: str) -> list[Column]:
    """Return `tp`, `fp`, `fn`, `precision`, `recall` and `f1` from a point's `tp` and `fp`.

    `count_type` is the Spark type of the three counts. It is double if they are weighted.
    """
    tp, fp = F.col("tp"), F.col("fp")
    # The last digits of a sum of weights depend on the order of addition.
    fn = F.when(relevant_count - tp > relevant_count * 1e-13, relevant_count - tp).otherwise(0.0)
    return alias_columns(
        {
            "tp": tp.cast(count_type),
            "fp": fp.cast(count_type),
            "fn": fn.cast(count_type),
            **{name: safe_divide(*ratio) for name, ratio in build_ratios(tp, fp, fn).items()},
        }
    )


def build_bucket_index(boundaries: Sequence[float], first_index: int = 0) -> Column:
    """Return `first_index` plus the number of `boundaries` above `score`, as a binary search.

    `boundaries` must be in descending order. A null score is below all of them.
    """
    if not boundaries:
        return F.lit(first_index)
    middle = len(boundaries) // 2
    upper_index = build_bucket_index(boundaries[:middle], first_index)
    lower_index = build_bucket_index(boundaries[middle + 1 :], first_index + middle + 1)
    return F.when(F.col("score") >= boundaries[middle], upper_index).otherwise(lower_index)


def _sample_boundaries(events: DataFrame, keys: Sequence[str], row_count: int) -> list[float]:
    """Return descending scores that split `events` into buckets of about equal size."""
    bucket_count = min(row_count // BUCKET_POINTS + 1, _MAX_BUCKETS)
    if bucket_count == 1:
        return []
    sampling_interval = row_count // (32 * bucket_count) + 1
    is_sampled = F.pmod(F.xxhash64(*keys, "score"), F.lit(sampling_interval)) == 0
    sample = events.where(is_sampled).select("score").distinct()
    scores = sorted((row.score for row in sample.collect()), reverse=True)
    return scores[:: max(len(scores) // bucket_count, 1)][1:]


def _compute_bucket_offsets(engine: Engine, totals: DataFrame, keys: Sequence[str]) -> DataFrame:
    """Return `tp_above` and `fp_above` for each bucket: the `totals` of the buckets before it."""
    sums_by_slice: dict[object, dict[str, float]] = defaultdict(
        lambda: dict.fromkeys(_SUMMED_COLUMNS, 0.0)
    )
    offsets = []
    for row in sorted(collect_checked(totals), key=lambda row: row.bucket):
        sums = sums_by_slice[tuple(row[key] for key in keys)]
        bucket_key = {key: row[key] for key in (*keys, "bucket")}
        offsets.append(bucket_key | {f"{name}_above": total for name, total in sums.items()})
        for name, column in _SUMMED_COLUMNS.items():
            sums[name] += row[column]
    return engine.create_dataframe(pa.Table.from_pylist(offsets))
