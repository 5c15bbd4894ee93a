"""95% confidence limits for precision, recall and F1.

Each metric is a ratio a/(a + b) of two counts, or a function of one. A count is modelled as a gamma
variable with its estimated mean and variance. For each limit, the count that moves the ratio in
that direction gets one extra unit of the maximum size, which the sample may have missed (Fay and
Feuer, 1997). For rows of equal weight, the result is exactly the Clopper-Pearson interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincinv, ndtri

TAIL_PROBABILITY = 0.025
# Masks over (TP, FP, FN) that select the counts a and b. F1 is 2J/(1 + J), where J is its ratio.
_TP_MASK = (1, 0, 0)
_ERROR_MASKS = {"precision": (0, 1, 0), "recall": (0, 0, 1), "f1": (0, 1, 1)}
RATIOS = tuple(_ERROR_MASKS)

Limits = tuple[np.ndarray, np.ndarray]  # lower and upper


@dataclass(frozen=True)
class SampledCounts:
    """n triples of TP, FP and FN, each summed over independent sampling units: rows or queries."""

    sums: np.ndarray  # n x 3
    products: np.ndarray  # n x 3 x 3: the sum of the outer products of each unit's counts
    row_variances: np.ndarray  # n x 3: the variances if every row were a unit
    max_unit_counts: np.ndarray  # n x 3: the maximum that one extra unit could add

    @classmethod
    def from_rows(
        cls, sums: np.ndarray, row_variances: np.ndarray, max_unit_counts: np.ndarray
    ) -> "SampledCounts":
        """Build the counts of a sample of rows, each of which adds to only one of the three."""
        return cls(sums, row_variances[:, :, None] * np.eye(3), row_variances, max_unit_counts)

    def compute_limits(self, ratio: str) -> Limits:
        """Return the confidence limits of `ratio`, which is one of `RATIOS`, for each triple."""
        low = self._compute_lower_limit(_TP_MASK, _ERROR_MASKS[ratio])
        high = 1 - self._compute_lower_limit(_ERROR_MASKS[ratio], _TP_MASK)
        if ratio == "f1":
            return 2 * low / (1 + low), 2 * high / (1 + high)
        return low, high

    def compute_p_values(self, ratio: str, minimum: float) -> np.ndarray:
        """Return the p-values for the null hypothesis that the true `ratio` is below `minimum`.

        `ratio` is "precision" or "recall".
        """
        shape_a, shape_b, scale_ratio = self._fit_gammas(_TP_MASK, _ERROR_MASKS[ratio])
        quantile = minimum / (minimum + (1 - minimum) * scale_ratio)
        p_values: np.ndarray = np.nan_to_num(betainc(shape_a, shape_b, quantile), nan=1)
        return p_values

    def _compute_lower_limit(self, mask_a: Sequence[int], mask_b: Sequence[int]) -> np.ndarray:
        shape_a, shape_b, scale_ratio = self._fit_gammas(mask_a, mask_b)
        quantile = betaincinv(shape_a, shape_b, TAIL_PROBABILITY)
        scaled_quantile = scale_ratio * quantile
        limits: np.ndarray = np.nan_to_num(scaled_quantile / (scaled_quantile + 1 - quantile))
        return limits

    def _fit_gammas(
        self, mask_a: Sequence[int], mask_b: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the shapes of a and b, and the ratio of their scales. NaN marks an a of 0."""
        a, b = self.sums @ mask_a, self.sums @ mask_b
        variance_a = self.products @ mask_a @ mask_a
        variance_b = self.products @ mask_b @ mask_b
        covariance = self.products @ mask_b @ mask_a
        extra_unit = (self.max_unit_counts * mask_b).max(axis=1)
        with np.errstate(all="ignore"):
            # If a unit adds to both counts, their ratio varies less than for independent counts.
            ratio = a / (a + b)
            independent_variance = (1 - ratio) ** 2 * variance_a + ratio**2 * variance_b
            variance_factor = np.where(
                independent_variance > 0,
                1 - 2 * ratio * (1 - ratio) * covariance / independent_variance,
                1,
            )
            adjusted_a = np.maximum(variance_a * variance_factor, self.row_variances @ mask_a)
            adjusted_b = np.maximum(variance_b * variance_factor, self.row_variances @ mask_b)
            scale_a = adjusted_a / a
            scale_b = (adjusted_b + extra_unit**2) / (b + extra_unit)
            return a / scale_a, (b + extra_unit) / scale_b, scale_a / scale_b


def bound_class_weights(min_weights: np.ndarray, max_weights: np.ndarray) -> np.ndarray:
    """Return the maximum weight of an unsampled row of each class, from its range of weights.

    A class counts as a separate stratum from the heavier rows only if no class has both a row
    within its maximum weight and a heavier one. Otherwise it gets the overall maximum.
    """
    order = np.argsort(min_weights)  # a class with no rows has NaN, which sorts last
    last_overlapping = np.searchsorted(min_weights[order], max_weights, "right") - 1
    overlapping_max = np.fmax.accumulate(max_weights[order])[last_overlapping]
    return np.where(overlapping_max == max_weights, max_weights, np.nanmax(max_weights))


def bound_outcome_weights(
    label_bounds: np.ndarray, prediction_bounds: np.ndarray, max_weight: float
) -> np.ndarray:
    """Return the maximum weight of one extra TP, FP and FN.

    The bounds come from `bound_class_weights`, with the rows grouped by label and by prediction.
    A sample with no errors does not show which of the two it was stratified by.
    """
    is_ambiguous = (label_bounds < max_weight) & (prediction_bounds < max_weight)
    tp_bounds = np.minimum(label_bounds, prediction_bounds)
    fp_bounds = np.where(is_ambiguous, max_weight, prediction_bounds)
    fn_bounds = np.where(is_ambiguous, max_weight, label_bounds)
    return np.transpose([tp_bounds, fp_bounds, fn_bounds])


def compute_mean_limits(
    values: np.ndarray,
    limits: Limits,
    class_weights: np.ndarray,
    classes_per_error: int,
    sample_size: float,
) -> tuple[float, float]:
    """Return the limits of a mean over classes, by adding their variances (Zou and Donner, 2008).

    One error can count in up to `classes_per_error` classes. `class_weights` sum to 1, and are
    estimated from `sample_size` units, which is infinite if the weights are fixed.
    """
    low, high = limits
    mean = class_weights @ values
    between_class_variance = class_weights @ (values - mean) ** 2
    squared_weight_margin = ndtri(TAIL_PROBABILITY) ** 2 * between_class_variance / sample_size

    def combine_margins(margins: np.ndarray) -> float:
        squared_margin = min(
            classes_per_error * np.sum((class_weights * margins) ** 2),
            (class_weights @ margins) ** 2,
        )
        return float(np.sqrt(squared_margin + squared_weight_margin))

    # The estimate for a rare class is biased low, and the bias does not average out.
    bias = class_weights @ np.where(high - low < 1, (high - low) ** 2 / 16, 1)
    lower_margin = combine_margins(values - low)
    upper_margin = min(
        combine_margins(high - values) + bias,
        class_weights @ (high - values) + np.sqrt(squared_weight_margin),
    )
    return max(float(mean - lower_margin), 0.0), min(float(mean + upper_margin), 1.0)
