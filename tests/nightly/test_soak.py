import pytest

from tests.nightly.soak import SYSTEMS, run_soak
from tests.support import local_only

CLOSED_VERDICTS = {"fail", "not comparable", "undecided"}


@local_only
@pytest.mark.slow
@pytest.mark.parametrize("name", SYSTEMS)
def test_healthy_system_rarely_closes_the_gate_and_no_regression_passes(spark, tmp_path, name):
    healthy_verdicts, regression_verdicts = run_soak(SYSTEMS[name], tmp_path, night_count=60)
    assert set(regression_verdicts.values()) <= CLOSED_VERDICTS
    assert healthy_verdicts["fail"] + healthy_verdicts["not comparable"] <= 2
    # Only lagging judgments can leave a drop beyond the limit impossible to rule out.
    assert SYSTEMS[name].judgment_lag or not healthy_verdicts["undecided"]
