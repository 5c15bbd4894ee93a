"""Paired tests, confidence intervals and Holm's correction."""

import math
from collections.abc import Sequence

from irspark.config.options import SignificanceOptions

# With more changed queries, the saddlepoint approximation is more accurate than resampling.
MAX_RESAMPLED_QUERIES = 500
# With fewer resamples in a tail, their fraction is too noisy an estimate of its probability.
_MIN_TAIL_RESAMPLES = 10

Interval = tuple[float | None, float | None]
Histogram = Sequence[tuple[float, int]]  # pairs of a non-zero delta and its query count


def compute_t_interval(mean: float, standard_error: float, count: int, alpha: float) -> Interval:
    """Return Student's confidence interval for `mean`, or (None, None) if `count` is below 2."""
    from scipy.special import stdtrit  # imports much faster than scipy.stats

    if count < 2:
        return None, None
    margin = float(stdtrit(count - 1, 1 - alpha / 2)) * standard_error
    return mean - margin, mean + margin


def narrow_to_one_side(count: int, alpha: float) -> float:
    """Return the factor that turns the margin of a two-sided interval into a one-sided bound."""
    from scipy.special import stdtrit

    return max(float(stdtrit(count - 1, 1 - alpha) / stdtrit(count - 1, 1 - alpha / 2)), 0.0)


def run_t_test(mean: float, standard_error: float, count: int) -> float:
    """Return the two-sided p-value for the null hypothesis that the true mean is 0."""
    from scipy.special import stdtr

    return float(2 * stdtr(count - 1, -abs(mean) / standard_error))


def compute_weighted_interval(
    weight_sum: float,
    squared_weight_sum: float,
    cross_sum: float,
    squared_residual_sum: float,
    alpha: float,
) -> tuple[float, float]:
    """Return the limits, as offsets from a weighted mean, that a sign-flip test would not reject.

    With w a query's weight and r its residual from the mean, the first four arguments are the sums
    of w, w*w, w*w*r and w*w*r*r. The limits are infinite if a few queries hold most of the weight.
    """
    from scipy.special import ndtri

    z_squared = float(ndtri(1 - alpha / 2)) ** 2
    denominator = weight_sum**2 - z_squared * squared_weight_sum
    if denominator <= 0:
        return -math.inf, math.inf
    root = math.sqrt((z_squared * cross_sum) ** 2 + denominator * z_squared * squared_residual_sum)
    center = -z_squared * cross_sum
    return (center - root) / denominator, (center + root) / denominator


def run_sign_test(changed_count: int) -> float:
    """Return the two-sided p-value of `changed_count` deltas that all have the same sign.

    This is also the minimum p-value of a randomisation test on that many deltas.
    """
    return min(1.0, 2 * 0.5**changed_count)


def run_randomisation_test(histogram: Histogram, options: SignificanceOptions) -> float:
    """Return the p-value of a sign-flip test, which is exhaustive if `options.resamples` allows."""
    import numpy as np
    from scipy.stats import permutation_test

    changed_count = sum(count for _, count in histogram)
    if not 2 <= changed_count <= MAX_RESAMPLED_QUERIES:
        return run_saddlepoint_test(histogram)
    # Sorting makes the p-value independent of the engine's row order.
    deltas, counts = zip(*sorted(histogram), strict=True)
    result = permutation_test(
        (np.repeat(deltas, counts),),
        np.sum,
        permutation_type="samples",
        vectorized=True,
        n_resamples=options.resamples,
        batch=2000,
        random_state=np.random.default_rng(options.seed),
    )
    is_exhaustive = 2**changed_count <= options.resamples
    tail_resample_count = result.pvalue / 2 * options.resamples
    if not is_exhaustive and tail_resample_count < _MIN_TAIL_RESAMPLES:
        return run_saddlepoint_test(histogram)
    return float(result.pvalue)


def run_saddlepoint_test(histogram: Histogram) -> float:
    """Approximate the randomisation test's p-value without resampling.

    This uses Barndorff-Nielsen's formula, which stays accurate in the extreme tails.
    """
    import numpy as np
    from scipy.optimize import brentq
    from scipy.special import expit, log_expit, ndtr

    min_p_value = run_sign_test(sum(count for _, count in histogram))
    if len({delta > 0 for delta, _ in histogram}) < 2:
        return min_p_value
    deltas, counts = np.array(sorted(histogram)).T
    deltas = deltas / math.sqrt(counts @ deltas**2)
    magnitudes = np.abs(deltas)
    positive_sum = counts @ (magnitudes * (deltas > 0))
    negative_sum = counts @ (magnitudes * (deltas < 0))
    # The sum's distance from its extreme value, plus half a step as a continuity correction.
    distance = 2 * min(positive_sum, negative_sum) + magnitudes.min()
    if counts @ magnitudes - distance < 0.01:
        return 1.0
    log_saddlepoint = brentq(
        lambda x: 2 * counts @ (magnitudes * expit(-2 * np.exp(x) * magnitudes)) - distance, -9, 690
    )
    tilts = 2 * math.exp(log_saddlepoint) * magnitudes
    entropy = -(expit(tilts) * log_expit(tilts) + expit(-tilts) * log_expit(-tilts))
    # `w` and `u` are the formula's signed likelihood root and standardised saddlepoint.
    w = math.sqrt(2 * counts @ (math.log(2) - entropy))
    u = math.sqrt(counts @ (tilts * expit(-tilts) * tilts * expit(tilts)))
    tail_probability = float(ndtr(-(w + math.log(u / w) / w))) if u else 1.0
    chernoff_bound = math.exp(-(w**2) / 2)
    return min(1.0, max(min_p_value, 2 * min(tail_probability, chernoff_bound)))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return `p_values`, in the same order, adjusted by Holm's step-down method."""
    adjusted = [1.0] * len(p_values)
    running_max = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = max(running_max, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = running_max
    return adjusted
