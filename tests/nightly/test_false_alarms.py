import pytest

from tests.nightly.simulation import SCENARIOS, compute_failure_rate
from tests.support import local_only

pytestmark = local_only  # the engine only sums, and test_significance.py checks that on each


@pytest.mark.parametrize(
    ("name", "test", "date_count"),
    [
        ("200 queries", "t", 400),
        ("12 queries", "randomisation", 400),
        ("200 queries, scored 0 or 1", "t", 400),
        ("1,000 queries weighted 1/rank", "t", 300),
        ("1,000 queries weighted 1/rank²", "t", 300),
        ("300 slices of 15", "t", 60),
        ("300 slices of 15, scored 0 or 1", "t", 60),
    ],
)
@pytest.mark.sampled(5)
def test_false_alarm_rate_is_within_alpha_and_zeroed_slice_fails(engine, name, test, date_count):
    assert compute_failure_rate(engine, SCENARIOS[name], test, date_count) <= 0.05
    assert (
        compute_failure_rate(engine, SCENARIOS[name], test, date_count // 10, zero_first_slice=True)
        >= 0.8
    )


def test_small_regression_is_detected(engine):
    assert compute_failure_rate(engine, SCENARIOS["200 queries"], "t", 200, drop=0.03) > 0.8
