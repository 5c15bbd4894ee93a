"""The paired tests for data that violates the t-test's assumptions, against sign-flip counts."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from irspark.comparison.paired_scores import PairedScores
from irspark.config.options import SignificanceOptions
from irspark.measures import parse_measures
from irspark.stats import paired_tests
from tests.support import local_only


@pytest.fixture
def run_test(engine):
    def compute_row(changes, weights=None, test="t"):
        ids = list(map(str, range(len(changes))))
        baseline, candidate = (
            engine.create_dataframe(pa.table({"query_id": ids, "ap": np.array(scores, float)}))
            for scores in (np.zeros(len(ids)), changes)
        )
        weighted = weights is not None
        queries = pa.table({"query_id": ids, "weight": weights}) if weighted else None
        significance = SignificanceOptions(test)
        paired = PairedScores.from_scores(
            engine,
            (baseline, candidate),
            parse_measures("AP"),
            queries and engine.create_dataframe(queries),
            significance,
        )
        return paired.compute_deltas("weighted" if weighted else "macro")[0].to_dict()

    return compute_row


@pytest.mark.parametrize("changes", [[-0.5, -0.5], [0.3 - 0.2, 0.1, 0.2 - 0.1]])
def test_constant_deltas_use_sign_test(run_test, changes):
    row = run_test(changes)
    assert (row["p"], row["low"]) == (stats.binomtest(0, len(changes)).pvalue, None)


@pytest.mark.core
@pytest.mark.parametrize("test", ["t", "randomisation"])
def test_one_dominant_weight_is_not_significant(run_test, test):
    row = run_test([-0.5, *[0.01, -0.01] * 50], [1e6, *[1.0] * 100], test)
    assert (row["p"] > 0.3, row["low"], row["high"]) == (True, -0.5, pytest.approx(0.01))


@local_only
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e290])
def test_equal_weights_of_any_scale_match_scipy_t_test(run_test, scale):
    changes = np.random.default_rng(0).normal(-0.05, 0.2, 40)
    row = run_test([*changes, 1], [scale] * 40 + [0.0])
    reference = stats.ttest_1samp(changes, 0)
    expected = [reference.pvalue, *reference.confidence_interval()]
    assert [row["p"], row["low"], row["high"]] == pytest.approx(expected)


def test_binned_deltas_match_resampled_p_value(run_test):
    rng = np.random.default_rng(0)
    changes, weights = rng.normal(-0.015, 0.2, 900), 1 / np.arange(1, 901) ** 0.7
    flips = rng.choice([-1.0, 1.0], (40_000, 900)) @ (changes * weights)
    row = run_test(changes, weights)
    assert row["p"] == pytest.approx(np.mean(abs(flips) >= abs(changes @ weights)), rel=0.2)
    assert row["low"] < row["change"] < row["high"] and (row["high"] < 0) == (row["p"] < 0.05)


@pytest.mark.parametrize(("losses", "wins"), [(40, 0), (55, 5), (700, 300)])
def test_randomisation_p_value_is_not_limited_by_resample_count(run_test, losses, wins):
    row = run_test([-1] * losses + [1] * wins, test="randomisation")
    assert row["p"] == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=0.3, abs=0)


@local_only
@pytest.mark.parametrize("seed", [*range(1, 9), 122, 592, 675])
def test_saddlepoint_approximates_exact_p_value(seed):
    rng = np.random.default_rng(seed)
    contributions = rng.normal(-0.1, 0.1, 15) / np.arange(1, 16) ** rng.uniform(0, 1.5)
    sums = np.array(list(product([-1, 1], repeat=15))) @ contributions
    exact = np.mean(abs(sums) >= abs(contributions.sum()) * (1 - 1e-12))
    # Below 0.001, the exact p counts only a few sign patterns, and so moves in large steps.
    lowest, highest = (0.7, 2) if exact >= 0.001 else (0.5, 2.5)
    approximation = paired_tests.run_saddlepoint_test(
        [(contribution, 1) for contribution in contributions]
    )
    assert lowest < approximation / exact < highest


@local_only
def test_weighted_interval_has_nominal_coverage(engine):
    rng, trial_count, query_count = np.random.default_rng(0), 500, 200
    ids = list(map(str, range(trial_count * query_count)))
    baseline, candidate = (
        engine.create_dataframe(pa.table({"query_id": ids, "ap": scores}))
        for scores in (np.zeros(len(ids)), rng.normal(-0.1, 0.2, len(ids)))
    )
    trial, rank = np.divmod(np.arange(len(ids)), query_count)
    queries = pa.table({"query_id": ids, "by_0": trial.astype(str), "weight": 1 / (rank + 1)})
    paired = PairedScores.from_scores(
        engine,
        (baseline, candidate),
        parse_measures("AP"),
        engine.create_dataframe(queries),
        SignificanceOptions(),
    )
    deltas = paired.compute_deltas("weighted", (0, "trial"))
    assert 0.93 < np.mean([delta.low < -0.1 < delta.high for delta in deltas]) < 0.995
