"""TP, FP and FN at selected thresholds, with the moments that confidence limits and tests need.

The input is the events of `ranking.threshold_curve`. An event with a null score is never retrieved.
If the events have a `query` column, the sampling unit is the query. Otherwise it is the row, and
rows may have weights.
"""

from collections.abc import Mapping, Sequence
from itertools import compress, product

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import alias_columns, collect_checked
from irspark.engine import Engine
from irspark.ranking.spec import WindowSpec
from irspark.ranking.threshold_curve import build_bucket_index
from irspark.ranking.windows import add_windows
from irspark.stats.multiple_testing import select_valid_thresholds
from irspark.stats.proportion_intervals import (
    SampledCounts,
    bound_class_weights,
    bound_outcome_weights,
)


def count_at_thresholds(
    engine: Engine, events: DataFrame, thresholds: Sequence[float]
) -> SampledCounts:
    """Return the counts at each of `thresholds`, which are scores in descending order."""
    bucketed_events = events.withColumn("bucket_index", build_bucket_index(thresholds))
    if "query" in events.columns:
        return _count_query_sample(engine, bucketed_events, len(thresholds))
    return _count_row_sample(bucketed_events, len(thresholds))


def select_candidate_thresholds(points: DataFrame) -> list[float]:
    """Return scores, in descending order, whose retrieved counts differ by a few percent.

    The selection is independent of the labels.
    """
    retrieved = F.col("tp") + F.col("fp")
    points = points.where(retrieved > 0)
    max_retrieved = float(points.agg(F.max(retrieved)).collect()[0][0] or 1)
    fraction = retrieved / max_retrieved
    bucket = F.floor(200 * F.sqrt(fraction) + 12 * F.log2(F.greatest(fraction, F.lit(1e-12))))
    min_scores = points.groupBy(bucket.alias("bucket_index")).agg(F.min("score").alias("score"))
    return sorted((row.score for row in collect_checked(min_scores)), reverse=True)


def filter_valid_thresholds(
    thresholds: Sequence[float],
    counts: SampledCounts,
    constraints: Mapping[str, float],
    alpha: float,
) -> list[float]:
    """Return the `thresholds` whose `counts` satisfy `constraints` at the level `alpha`."""
    return list(compress(thresholds, select_valid_thresholds(counts, constraints, alpha)))


def _aggregate_by_bucket(
    events: DataFrame, aggregates: Mapping[str, Column], threshold_count: int
) -> dict[str, np.ndarray]:
    """Return each aggregate's value by bucket, with NaN for null or for an empty bucket.

    The last bucket holds the events that no threshold retrieves.
    """
    values = np.full((len(aggregates), threshold_count + 1), np.nan)
    for row in collect_checked(events.groupBy("bucket_index").agg(*alias_columns(aggregates))):
        values[:, int(row.bucket_index)] = row[1:]
    return dict(zip(aggregates, values, strict=True))


def _accumulate_counts(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """Return TP, FP and FN at each threshold, from the `hits` and `misses` of each bucket."""
    tp = np.nancumsum(hits)[:-1]
    fp = np.nancumsum(misses)[:-1]
    fn = np.nancumsum(hits[::-1])[::-1][1:]
    return np.transpose([tp, fp, fn])


def _count_row_sample(events: DataFrame, threshold_count: int) -> SampledCounts:
    aggregates = {"hit": F.sum("hit"), "miss": F.sum("miss")}
    is_weighted = "squared_weight" in events.columns
    if is_weighted:
        functions = {"squared_weight": F.sum, "min_weight": F.min, "max_weight": F.max}
        for outcome, has_outcome in (
            ("hit", F.col("is_positive")),
            ("miss", ~F.col("is_positive")),
        ):
            is_counted = has_outcome & (F.col("weight") > 0)
            for column, aggregate in functions.items():
                aggregates[f"{outcome}_{column}"] = aggregate(F.when(is_counted, F.col(column)))
    buckets = _aggregate_by_bucket(events, aggregates, threshold_count)
    counts = _accumulate_counts(buckets["hit"], buckets["miss"])
    if not is_weighted:
        return SampledCounts.from_rows(counts, counts, np.ones((threshold_count, 3)))
    variances = _accumulate_counts(buckets["hit_squared_weight"], buckets["miss_squared_weight"])
    return SampledCounts.from_rows(counts, variances, _bound_row_weights(buckets, threshold_count))


def _bound_row_weights(buckets: Mapping[str, np.ndarray], threshold_count: int) -> np.ndarray:
    """Return the maximum weight of one extra TP, FP and FN at each threshold."""
    min_weights = np.array([buckets["hit_min_weight"], buckets["miss_min_weight"]])
    max_weights = np.array([buckets["hit_max_weight"], buckets["miss_max_weight"]])
    label_bound = bound_class_weights(
        np.fmin.reduce(min_weights, axis=1), np.fmax.reduce(max_weights, axis=1)
    )[0]
    bucket_minimums, bucket_maximums = np.fmin.reduce(min_weights), np.fmax.reduce(max_weights)
    bounds = np.ones((threshold_count, 3))
    for index in range(threshold_count):
        # The threshold splits the buckets into the predicted positives and negatives.
        offsets = [0, index + 1]
        prediction_bound = bound_class_weights(
            np.fmin.reduceat(bucket_minimums, offsets), np.fmax.reduceat(bucket_maximums, offsets)
        )[0]
        bounds[index] = bound_outcome_weights(
            label_bound, prediction_bound, np.nanmax(bucket_maximums)
        )
    return bounds


def _count_query_sample(engine: Engine, events: DataFrame, threshold_count: int) -> SampledCounts:
    query_buckets = events.groupBy("query", "bucket_index").agg(
        F.sum("hit").alias("hit"), F.sum("miss").alias("miss")
    )
    windows = {
        "tp": WindowSpec("running", "hit", "bucket_index"),
        "fp": WindowSpec("running", "miss", "bucket_index"),
        "relevant": WindowSpec("total", "hit"),
    }
    column_types = {"query": "string", "bucket_index": "int", "hit": "double", "miss": "double"}
    tp, fp, relevant, hit, miss = map(F.col, (*windows, "hit", "miss"))
    # A query's TP, FP and FN after and before a bucket. The cumulative sum of the changes in their
    # products gives the products at each threshold.
    after = (tp, fp, relevant - tp)
    before = (tp - hit, fp - miss, relevant - tp + hit)
    aggregates = {
        f"product_delta_{i}{j}": F.sum(after[i] * after[j] - before[i] * before[j])
        for i in range(3)
        for j in range(i + 1)
    }
    aggregates |= {
        "hit": F.sum(hit),
        "miss": F.sum(miss),
        "max_retrieved": F.max(tp + fp),
        "max_relevant": F.max(relevant),
    }
    buckets = _aggregate_by_bucket(
        add_windows(engine, query_buckets, windows, column_types), aggregates, threshold_count
    )
    products = np.empty((threshold_count + 1, 3, 3))
    for i, j in product(range(3), repeat=2):
        products[:, i, j] = np.nancumsum(buckets[f"product_delta_{max(i, j)}{min(i, j)}"])
    products[:, 2, 2] -= products[-1, 2, 2]  # FN is 0 after the last bucket
    max_retrieved = np.fmax(np.fmax.accumulate(buckets["max_retrieved"]), 1)[:-1]
    max_relevant = np.full(threshold_count, np.nanmax([1, *buckets["max_relevant"]]))
    max_tp = np.minimum(max_retrieved, max_relevant)
    counts = _accumulate_counts(buckets["hit"], buckets["miss"])
    return SampledCounts(
        sums=counts,
        products=products[:-1],
        row_variances=counts,
        max_unit_counts=np.transpose([max_tp, max_retrieved, max_relevant]),
    )
