"""The p-value and confidence interval of a mean paired difference, from summary statistics."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from irspark.config.options import SignificanceOptions
from irspark.stats import paired_tests
from irspark.stats.paired_tests import Histogram, Interval


@dataclass(frozen=True)
class PairedSummary:
    """Aggregates of each query's weight w and score difference d. Unweighted means w = 1."""

    query_count: int  # queries with w > 0
    changed_count: int  # queries with w * d != 0
    weight_sum: float  # sum(w), which must be positive
    weight_square_sum: float  # sum(w * w)
    delta_sum: float  # sum(w * d)
    delta_square_sum: float  # sum(w * d * w * d)
    cross_sum: float  # sum(w * d * w)
    min_delta: float  # min(d) over the queries with w > 0
    max_delta: float  # max(d) over the queries with w > 0


class PairedTestResult(NamedTuple):
    interval: Interval  # (None, None) if there are too few queries to bound the mean
    p_value: float


def run_paired_test(
    summary: PairedSummary, histogram: Histogram, options: SignificanceOptions, tie_tolerance: float
) -> PairedTestResult:
    """Return the confidence interval of the mean difference, and its two-sided p-value.

    Differences that are constant to within `tie_tolerance` use the sign test. Otherwise equal
    weights use Student's t-test, and unequal weights the saddlepoint approximation. If
    `options.test` is "randomisation", that test replaces the p-value but not the interval.

    `histogram` holds the non-zero values of w * d. Only the saddlepoint and randomisation tests
    read it.
    """
    query_count, alpha = summary.query_count, options.alpha
    weight_sum, weight_square_sum = summary.weight_sum, summary.weight_square_sum
    mean = summary.delta_sum / weight_sum
    # This is sum((w * (d - mean)) ** 2), which rounding can make slightly negative.
    residual_square_sum = max(
        summary.delta_square_sum - 2 * mean * summary.cross_sum + mean**2 * weight_square_sum, 0
    )
    # The range from min_delta to max_delta is a valid interval only with this many queries.
    has_enough_queries = paired_tests.run_sign_test(query_count) < alpha
    has_equal_weights = math.isclose(weight_sum**2, query_count * weight_square_sum)
    is_constant = summary.max_delta - summary.min_delta <= tie_tolerance

    interval: Interval = None, None
    if is_constant or (has_equal_weights and not residual_square_sum):
        p_value = paired_tests.run_sign_test(summary.changed_count)
        if has_enough_queries or (query_count > 1 and not mean):
            interval = mean, mean
    elif has_equal_weights:
        standard_error = (
            math.sqrt(residual_square_sum * query_count / (query_count - 1)) / weight_sum
        )
        p_value = paired_tests.run_t_test(mean, standard_error, query_count)
        interval = paired_tests.compute_t_interval(mean, standard_error, query_count, alpha)
    else:  # The t distribution does not apply when a few queries hold much of the weight.
        p_value = paired_tests.run_saddlepoint_test(histogram)
        residual_cross_sum = summary.cross_sum - mean * weight_square_sum
        low_offset, high_offset = paired_tests.compute_weighted_interval(
            weight_sum, weight_square_sum, residual_cross_sum, residual_square_sum, alpha
        )
        if has_enough_queries:
            interval = (
                max(mean + low_offset, summary.min_delta),
                min(mean + high_offset, summary.max_delta),
            )
    if options.test == "randomisation":
        p_value = paired_tests.run_randomisation_test(histogram, options)
    return PairedTestResult(interval, p_value)
