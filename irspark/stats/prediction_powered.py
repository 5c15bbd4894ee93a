"""Estimating a mean from human labels on a random sample of queries and model labels on all.

This is prediction-powered inference (Angelopoulos and others, 2023). The sample measures the
model's error, so a biased or uninformative model widens the interval without reducing its coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_MIN_SAMPLE_SIZE_TO_FIT = 10


@dataclass(frozen=True)
class Estimate:
    """An estimated mean with its confidence interval."""

    value: float
    low: float
    high: float
    standard_error: float
    p_value: float  # the two-sided p-value for a mean of 0
    model_weight: float  # the coefficient of the model's scores, from 0 to 1
    human_scores: Sequence[float]  # the sampled queries' scores under the human labels


def estimate_mean(
    human_scores: Sequence[float], model_offsets: Sequence[float], alpha: float
) -> Estimate:
    """Estimate the mean score that human labels would give over all queries.

    Both sequences have one element per sampled query. A model offset is the query's score under
    the model labels, minus the mean of that score over all queries.
    """
    import numpy as np
    from scipy.special import stdtr, stdtrit

    scores, offsets = np.array(human_scores), np.array(model_offsets)
    sample_size = len(human_scores)
    centered = offsets - offsets.mean()
    model_weight = 0.0
    if sample_size >= _MIN_SAMPLE_SIZE_TO_FIT and np.ptp(offsets) > 1e-12:
        model_weight = float(np.clip(centered @ scores / (centered @ centered), 0, 1))
    mean = float(np.mean(scores - model_weight * offsets))
    residuals = scores - model_weight * offsets - mean
    if np.ptp(residuals) <= 1e-12:
        # The sample has no variance, but it could have missed this fraction of differing queries.
        missed_fraction = 1 - (alpha / 2) ** (1 / sample_size)
        scale = max(1.0, float(np.abs(scores).max()))
        margin = missed_fraction * scale
        return Estimate(
            value=mean,
            low=mean - margin,
            high=mean + margin,
            standard_error=margin / 2,
            p_value=min(1.0, 2 * (1 - min(abs(mean) / scale, 1)) ** sample_size),
            model_weight=model_weight,
            human_scores=human_scores,
        )

    degrees_of_freedom = sample_size - (2 if model_weight > 0 else 1)
    leverage = offsets.mean() ** 2 / (centered @ centered) if model_weight else 0.0
    residual_variance = residuals @ residuals / degrees_of_freedom
    standard_error = math.sqrt(residual_variance * (1 / sample_size + leverage))
    t_quantile = float(stdtrit(degrees_of_freedom, 1 - alpha / 2))
    # Student's interval is too narrow on the side of a long tail, by Johnson's (1978) term.
    skewness = float(np.mean(residuals**3) / np.mean(residuals**2) ** 1.5)
    correction = skewness * (2 * t_quantile**2 + 1) / (6 * t_quantile * math.sqrt(sample_size))
    lower_error = standard_error * (1 + max(-correction, 0))
    upper_error = standard_error * (1 + max(correction, 0))
    t_statistic = abs(mean) / (lower_error if mean > 0 else upper_error)
    return Estimate(
        value=mean,
        low=mean - t_quantile * lower_error,
        high=mean + t_quantile * upper_error,
        standard_error=standard_error,
        p_value=float(2 * stdtr(degrees_of_freedom, -t_statistic)),
        model_weight=model_weight,
        human_scores=human_scores,
    )
