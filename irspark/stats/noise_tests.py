"""Tests of a weighted change against noise that is measured apart from the heavy queries."""

import math
from collections.abc import Sequence

_DRAW_COUNT = 10_000


def run_reassignment_test(
    weighted_sum: float,
    heavy_weights: Sequence[float],
    weight_square_sum: float,
    changes: Sequence[float],
    seed: int,
) -> float:
    """Return the two-sided p-value of `weighted_sum`, if any query could have had any change.

    Each of `heavy_weights` draws one of `changes`, with a random sign. The other weights, whose
    squares make up the rest of `weight_square_sum`, add normal noise.
    """
    import numpy as np

    rng = np.random.default_rng(seed)
    weights, values = np.array(heavy_weights), np.sort(changes)
    draws = rng.choice(np.concatenate([values, -values]), (_DRAW_COUNT, len(weights)))
    light_variance = max(weight_square_sum - weights @ weights, 0.0) * np.mean(values**2)
    sums = draws @ weights + rng.normal(0, math.sqrt(light_variance), _DRAW_COUNT)
    extreme_count = int(np.sum(np.abs(sums) >= abs(weighted_sum) * (1 - 1e-9)))
    return (extreme_count + 1) / (_DRAW_COUNT + 1)


def run_history_test(change: float, earlier_changes: Sequence[float]) -> float:
    """Return the two-sided p-value of `change`, if it is normal noise like `earlier_changes`."""
    from scipy.special import stdtr

    deviation = math.sqrt(sum(earlier**2 for earlier in earlier_changes) / len(earlier_changes))
    return float(2 * stdtr(len(earlier_changes), -abs(change) / deviation)) if deviation else 0.0
