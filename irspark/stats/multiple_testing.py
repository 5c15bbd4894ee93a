"""Testing many thresholds against a minimum precision or recall, at one family-wise error rate."""

from collections.abc import Mapping

import numpy as np

from irspark.stats.proportion_intervals import SampledCounts


def select_valid_thresholds(
    counts: SampledCounts, constraints: Mapping[str, float], alpha: float
) -> np.ndarray:
    """Return a mask of the thresholds that significantly satisfy all `constraints`.

    `counts` has one triple per threshold, highest threshold first. `constraints` maps "precision"
    or "recall" to its minimum. The probability that any selected threshold violates a constraint
    is at most `alpha`.

    Thresholds are tested in a fixed sequence, and one that passes carries its significance level
    over to the next (Wiens, 2003). Recall is monotonic, so its sequence starts at the lowest
    threshold. Precision is not, so its sequence restarts whenever the retrieved count has doubled.
    """
    threshold_count = len(counts.sums)
    is_valid = np.ones(threshold_count, bool)
    constraint_alpha = alpha / len(constraints)
    for ratio, minimum in constraints.items():
        test_order = np.arange(threshold_count)
        allocated_alphas = np.zeros(threshold_count)
        if ratio == "recall":
            test_order = test_order[::-1]
            allocated_alphas[-1:] = constraint_alpha
        elif start_indices := _find_sequence_starts(counts, minimum, constraint_alpha):
            allocated_alphas[start_indices] = constraint_alpha / len(start_indices)
        p_values = counts.compute_p_values(ratio, minimum)
        carried_alpha = 0.0
        for index in test_order:
            level = carried_alpha + allocated_alphas[index]
            carried_alpha = level if p_values[index] <= level else 0.0
            is_valid[index] &= carried_alpha > 0
    return is_valid


def compute_min_sample_size(minimum: float, alpha: float) -> float:
    """Return how many error-free units show, at level `alpha`, that a ratio reaches `minimum`."""
    return float(np.log(alpha) / np.log(minimum)) if minimum < 1 else np.inf


def _find_sequence_starts(counts: SampledCounts, min_precision: float, alpha: float) -> list[int]:
    """Return the indices of the thresholds at which a sequence of precision tests starts."""
    retrieved = counts.sums[:, :2].sum(axis=1)
    unit_counts = np.maximum.accumulate(retrieved / counts.max_unit_counts[:, 1])
    max_unit_count = unit_counts.max(initial=0)
    size_ratio = max_unit_count / compute_min_sample_size(min_precision, alpha)
    start_count = int(np.log2(max(size_ratio, 1))) + 1
    first_size = compute_min_sample_size(min_precision, alpha / start_count)
    sizes = first_size * 2.0 ** np.arange(start_count)
    start_indices = np.searchsorted(unit_counts, sizes[sizes <= max_unit_count])
    return sorted({int(index) for index in start_indices})
