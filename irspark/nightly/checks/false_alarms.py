"""Multiple-testing correction of the regressions of one evaluation date.

Only a regression fails a check, so a two-sided correction at alpha uses half of alpha. That leaves
room for two corrections, and a regression is significant if either one finds it.

- Holm's correction (`p_holm`) finds a small regression that is consistent over many queries.
- With hundreds of slices, Holm's correction requires a p-value that a dozen queries cannot reach,
  even if all of them fall to zero. So the size of a regression is also tested (`p_size`): the
  expected number of regressions this large in all slices under random sign flips, divided by the
  number observed. Slices that barely changed or clearly improved add nothing to that expectation.

A weighted or micro average also has `p_noise`, from `baselines/noise.py`. It gets half of alpha.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from irspark.comparison.delta import TIE_TOLERANCE, MeasureDelta, adjust_p_values


def adjust_family(
    deltas: Sequence[MeasureDelta], deltas_over_limit: Collection[MeasureDelta], alpha: float
) -> dict[MeasureDelta, MeasureDelta]:
    """Map each of `deltas` to a copy with both corrected p-values.

    `deltas_over_limit` are those whose regression exceeds a check's limit.
    """
    # In the tail, a t-test of a few discrete changes gives a smaller p-value than their signs can
    # support, so each p-value has the sign test's minimum as a lower bound.
    p_values = {delta: max(delta.p_value, 0.5**delta.changed_count) for delta in deltas}
    size_p_values: dict[MeasureDelta, float] = {}
    measures = {delta.measure.name for delta in deltas}
    for measure in measures:  # Sizes are comparable only within one measure.
        unimproved_deltas = [
            delta
            for delta in deltas
            if delta.measure.name == measure and (delta.regression > 0 or p_values[delta] >= alpha)
        ]
        size_p_values |= _compute_size_p_values(unimproved_deltas, deltas_over_limit)
    corrected_deltas = adjust_p_values(deltas, alpha, [p_values[delta] for delta in deltas])
    noise_test_count = sum(delta.average != "macro" for delta in deltas)
    for delta, corrected in corrected_deltas.items():
        p_size = min(1.0, max(p_values[delta], len(measures) * size_p_values.get(delta, 1.0)))
        p_noise = None if delta.p_noise is None else min(1.0, 2 * noise_test_count * delta.p_noise)
        is_significant = (
            corrected.is_significant or min(p_size, 1.0 if p_noise is None else p_noise) < alpha
        )
        corrected_deltas[delta] = replace(
            corrected, p_size=p_size, p_noise=p_noise, is_significant=is_significant
        )
    return corrected_deltas


def _compute_size_p_values(
    deltas: Sequence[MeasureDelta], deltas_over_limit: Collection[MeasureDelta]
) -> dict[MeasureDelta, float]:
    """Apply the Benjamini-Hochberg step-up procedure to the sizes of the regressions."""
    import numpy as np
    from scipy.special import ndtr

    null_parameters = [
        (delta.null_std, delta.mean_abs_delta, 0.5**delta.changed_count)
        for delta in deltas
        if delta.null_std
    ]
    null_stds, mean_abs_deltas, min_probabilities = np.array(null_parameters).reshape(-1, 3).T
    ascending_deltas = sorted(
        (delta for delta in deltas if delta in deltas_over_limit),
        key=lambda delta: delta.regression,
    )
    size_p_values = {}
    running_minimum = 1.0
    for index, delta in enumerate(ascending_deltas):
        tail_probabilities = np.maximum(ndtr(-delta.regression / null_stds), min_probabilities)
        # Sign flips cannot produce a regression above a slice's mean absolute difference.
        is_attainable = mean_abs_deltas >= delta.regression - TIE_TOLERANCE
        expected_count = tail_probabilities[is_attainable].sum()
        observed_count = len(ascending_deltas) - index
        running_minimum = min(running_minimum, float(2 * expected_count / observed_count))
        size_p_values[delta] = running_minimum
    return size_p_values
