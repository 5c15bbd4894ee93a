"""Chance-corrected agreement of two sets of labels, from the margins of their confusion matrix.

`agreement_count` is the sum of the matrix's diagonal. `row_totals` and `column_totals` hold the
count of each label in the first and in the second set.
"""

import math
from collections.abc import Sequence


def compute_kappa(
    agreement_count: float, row_totals: Sequence[float], column_totals: Sequence[float]
) -> float | None:
    """Return Cohen's kappa, or None if both sets consist of the same single label."""
    expected_disagreement = _compute_expected_disagreement(row_totals, column_totals)
    if not expected_disagreement:
        return None
    observed_disagreement = 1 - agreement_count / math.fsum(row_totals)
    return 1 - observed_disagreement / expected_disagreement


def compute_matthews(
    agreement_count: float, row_totals: Sequence[float], column_totals: Sequence[float]
) -> float:
    """Return the Matthews correlation coefficient, or 0 if either set has a single label."""
    denominator = math.sqrt(
        _compute_expected_disagreement(row_totals, row_totals)
        * _compute_expected_disagreement(column_totals, column_totals)
    )
    if not denominator:
        return 0.0
    expected_disagreement = _compute_expected_disagreement(row_totals, column_totals)
    observed_disagreement = 1 - agreement_count / math.fsum(row_totals)
    return (expected_disagreement - observed_disagreement) / denominator


def _compute_expected_disagreement(
    first_counts: Sequence[float], second_counts: Sequence[float]
) -> float:
    """Return the probability that two labels differ, if one is sampled from each distribution."""
    first_total, second_total = math.fsum(first_counts), math.fsum(second_counts)
    return math.fsum(
        first_count / first_total * (second_total - second_count) / second_total
        for first_count, second_count in zip(first_counts, second_counts, strict=True)
    )


def compute_slope(counts: Sequence[tuple[float, float, int]]) -> float | None:
    """Return the least-squares slope of y on x from (x, y, count), or None if x is constant."""
    if len({x for x, _, _ in counts}) < 2:
        return None
    mean = sum(x * count for x, _, count in counts) / sum(count for _, _, count in counts)
    covariance = sum((x - mean) * y * count for x, y, count in counts)
    return covariance / sum((x - mean) ** 2 * count for x, _, count in counts)
