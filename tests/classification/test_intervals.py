"""Limits against SciPy's, and their coverage in simulation.

The simulations pass their sums directly to `SampledCounts`. The tests before them assert that the
engine computes the same sums.
"""

import numpy as np
import pytest
from scipy import special, stats

import irspark
from irspark.errors import ErrorCode
from irspark.stats.multiple_testing import select_valid_thresholds
from irspark.stats.proportion_intervals import RATIOS, SampledCounts
from tests.classification.support import get_limits, index_values
from tests.support import build_qrels_table, build_run_table, local_only


def build_row_sample(counts, weights=(1, 1, 1)):
    """Return the sample with these TP, FP and FN row `counts`, and one weight per outcome."""
    counts = np.atleast_2d(counts) * 1.0
    weights = np.broadcast_to(weights, counts.shape)
    return SampledCounts.from_rows(counts * weights, counts * weights**2, weights)


def build_query_sample(counts):
    """Return the sample with these TP, FP and FN `counts`, of shape thresholds x queries x 3."""
    sums, max_retrieved = counts.sum(axis=1), counts[:, :, :2].sum(axis=2).max(axis=1).clip(1)
    relevant = (counts[:, :, 0] + counts[:, :, 2]).max(axis=1)
    max_unit_counts = np.transpose([np.minimum(max_retrieved, relevant), max_retrieved, relevant])
    return SampledCounts(
        sums * 1.0, np.einsum("cqa,cqb->cab", counts, counts) * 1.0, sums, max_unit_counts
    )


def count_by_query(labels, scores, thresholds):
    above = scores >= np.reshape(thresholds, (-1, 1, 1))
    masks = above & labels, above & ~labels, ~above & labels
    return np.stack([mask.sum(axis=2) for mask in masks], axis=2)


def compute_ratios(tp, fp, fn):
    return {
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "f1": 2 * tp / (2 * tp + fp + fn),
    }


def compute_min_coverage(sample, true_ratios):
    limits = {name: sample.compute_limits(name) for name in RATIOS}
    return min(
        np.mean((lo <= true_ratios[n]) & (true_ratios[n] <= hi)) for n, (lo, hi) in limits.items()
    )


@local_only
def test_equal_weights_give_the_clopper_pearson_interval(spark):
    table = {"label": [1] * 12 + [0] * 8, "score": [0.9] * 9 + [0.1] * 3 + [0.9] + [0.1] * 7}
    rows = irspark.classify(table | {"w": [7] * 20}, weight="w").rows
    (best,) = irspark.thresholds(table).best
    for name, trials in (("precision", 10), ("recall", 12)):
        expected = pytest.approx(tuple(stats.binomtest(9, trials).proportion_ci()))
        assert get_limits(rows, name, "1") == expected
        assert (best[f"{name}_low"], best[f"{name}_high"]) == expected
    assert get_limits(rows, "f1", "micro") == pytest.approx(stats.binomtest(16, 20).proportion_ci())


def test_engine_limits_match_stratified_counts(spark):
    rows_by_outcome = [(1, 1, 20)] * 30 + [(0, 1, 20)] * 10 + [(1, 0, 900)] * 2 + [(0, 0, 900)] * 98
    table = dict(zip(["label", "score", "w"], zip(*rows_by_outcome, strict=True), strict=True))
    rows = irspark.classify(table, weight="w").rows
    (best,) = irspark.thresholds(table, weight="w").best
    for name in RATIOS:
        expected = pytest.approx(
            np.ravel(build_row_sample([30, 10, 2], [20, 20, 900]).compute_limits(name))
        )
        assert get_limits(rows, name, "1") == expected
        assert (best[f"{name}_low"], best[f"{name}_high"]) == expected


@local_only
def test_error_free_sample_allows_for_an_error_of_either_weight(spark):
    table = {"label": [1, 0] * 400, "score": [0.9, 0.1] * 400, "w": [1, 100] * 400}
    low, _ = get_limits(irspark.classify(table, weight="w").rows, "precision", "1")
    assert low == pytest.approx(400 / (400 - 100 * np.log(0.025)), abs=0.005)
    result = irspark.thresholds(table, weight="w", min_precision=0.9, confidence=0.95)
    assert result.best[0]["threshold"] is None


@pytest.mark.core
def test_engine_limits_match_per_query_counts(spark):
    rng = np.random.default_rng(0)
    scores = rng.random((30, 12)).round(2)
    labels = rng.random(scores.shape) < scores * rng.random((30, 1)) * 2
    scores[:, 0] = -1  # never retrieved
    pairs = [(f"q{q}", f"d{d}", (q, d)) for q, d in np.ndindex(scores.shape)]
    qrels = build_qrels_table([(q, d, int(labels[index])) for q, d, index in pairs])
    run = build_run_table([(q, d, scores[index]) for q, d, index in pairs if index[1]])
    (best,) = irspark.thresholds(qrels, run, min_precision=0.4, confidence=0.9).best
    sample = build_query_sample(count_by_query(labels, scores, best["threshold"]))
    assert sample.compute_p_values("precision", 0.4) < 0.1
    for name in RATIOS:
        expected = pytest.approx(np.ravel(sample.compute_limits(name)))
        assert (best[f"{name}_low"], best[f"{name}_high"]) == expected


@local_only
@pytest.mark.parametrize("row_count", [30, 300, 30_000])
@pytest.mark.parametrize("fractions", [(0.3, 0.1, 0.2), (0.02, 0.0002, 0.01), (0.5, 0.005, 0.005)])
def test_coverage_of_a_simple_random_sample(row_count, fractions):
    counts = np.random.default_rng(0).multinomial(row_count, [*fractions, 1 - sum(fractions)], 4000)
    assert compute_min_coverage(build_row_sample(counts[:, :3]), compute_ratios(*fractions)) >= 0.94


@local_only
@pytest.mark.parametrize("recall", [0.5, 0.8, 0.97])
@pytest.mark.parametrize(
    ("retrieved_sample_size", "unretrieved_sample_size"), [(400, 400), (400, 3000), (1500, 20_000)]
)
def test_coverage_of_a_stratified_sample_at_1_percent_prevalence(
    recall, retrieved_sample_size, unretrieved_sample_size
):
    rng, tp = np.random.default_rng(0), 10_000 * recall
    retrieved = tp / 0.7
    tp_counts = rng.binomial(retrieved_sample_size, 0.7, 4000)
    fn_counts = rng.binomial(unretrieved_sample_size, (10_000 - tp) / (1e6 - retrieved), 4000)
    weights = [
        retrieved / retrieved_sample_size,
        retrieved / retrieved_sample_size,
        (1e6 - retrieved) / unretrieved_sample_size,
    ]
    sample = build_row_sample(
        np.transpose([tp_counts, retrieved_sample_size - tp_counts, fn_counts]), weights
    )
    assert compute_min_coverage(sample, compute_ratios(tp, retrieved - tp, 10_000 - tp)) >= 0.94


def simulate_queries(rng, query_count, depth=20, spread=2.0):
    """Return labels and scores. The error rate varies by query, so errors are clustered."""
    scores = rng.normal(0, 4, (query_count, depth))
    probability = special.expit(1.5 * scores + rng.normal(0, spread, (query_count, 1)))
    return rng.random(scores.shape) < probability, scores


@local_only
@pytest.mark.parametrize("query_count", [5, 50, 500])
def test_coverage_of_a_query_sample(query_count):
    rng = np.random.default_rng(0)
    true_ratios = compute_ratios(
        *count_by_query(*simulate_queries(rng, 200_000), 0.5)[0].sum(axis=0)
    )
    counts = np.concatenate(
        [count_by_query(*simulate_queries(rng, query_count), 0.5) for _ in range(1000)]
    )
    assert compute_min_coverage(build_query_sample(counts), true_ratios) >= 0.94


@local_only
@pytest.mark.parametrize(("classes", "rows"), [(2, 60), (5, 500), (20, 200)])
@pytest.mark.slow
def test_coverage_of_averages_through_the_engine(spark, classes, rows):
    rng, trials = np.random.default_rng(0), 300
    probabilities = rng.dirichlet(np.full(classes, 2))[:, None] * (
        0.75 * np.eye(classes) + 0.25 * rng.dirichlet(np.ones(classes), classes)
    )
    label, predicted = np.divmod(
        rng.choice(classes**2, rows * trials, p=probabilities.ravel()), classes
    )
    table = {"label": label, "pred": predicted, "trial": np.arange(len(label)) // rows}
    slice_rows = irspark.classify(table, by="trial").tables["slices"].to_pylist()
    label, predicted = np.divmod(np.arange(classes**2), classes)
    population = {"label": label, "pred": predicted, "w": probabilities.ravel()}
    true_values = index_values(irspark.classify(population, weight="w").rows)
    for key in ((name, average) for name in RATIOS for average in ("macro", "micro", "weighted")):
        metric_rows = [row for row in slice_rows if (row["measure"], row["average"]) == key]
        assert (
            sum(r["low"] <= true_values[key] <= r["high"] for r in metric_rows) >= 0.93 * trials
        ), key


@local_only
@pytest.mark.parametrize(("depth", "query_count", "spread"), [(1, 20_000, 0.0), (20, 3000, 2.0)])
@pytest.mark.slow
def test_guaranteed_precision_holds_on_new_data(depth, query_count, spread):
    rng, grid = np.random.default_rng(0), np.linspace(10, 0, 41)
    labels, scores = (
        array.ravel() for array in simulate_queries(rng, 2_000_000 // depth, depth, spread)
    )
    meets_precision = np.array([labels[scores >= threshold].mean() >= 0.99 for threshold in grid])
    guaranteed_outcomes, empirical_outcomes = [], []
    for _ in range(100):
        counts = count_by_query(*simulate_queries(rng, query_count, depth, spread), grid)
        sample = build_query_sample(counts) if depth > 1 else build_row_sample(counts.sum(axis=1))
        is_valid = select_valid_thresholds(sample, {"precision": 0.99}, 0.05)
        guaranteed_outcomes.extend(meets_precision[is_valid][-1:])
        empirical_outcomes.extend(
            meets_precision[compute_ratios(*sample.sums.T)["precision"] >= 0.99][-1:]
        )
    assert len(guaranteed_outcomes) >= 90
    assert np.mean(guaranteed_outcomes) >= 0.95 > np.mean(empirical_outcomes)


@local_only
def test_confidence_selects_a_threshold_only_with_enough_data(cli, tmp_path):
    def run_thresholds(positives, *constraint):
        rows = [f"{int(i < positives)},{-i}" for i in range(4 * positives)]
        (tmp_path / "mail.csv").write_text("\n".join(["label,score", *rows]))
        return cli(
            "thresholds", tmp_path / "mail.csv", *constraint, "--confidence=0.95", "--format=json"
        )

    small_sample = run_thresholds(200, "--min-precision=0.99")
    assert small_sample.json[0]["threshold"] is None
    assert "too little data" in small_sample.err
    assert "299 positives" in small_sample.err
    (best,) = run_thresholds(2000, "--min-precision=0.99").json
    assert best["recall"] > 0.95
    assert stats.binomtest(best["tp"], best["tp"] + best["fp"], 0.99, "greater").pvalue < 0.05
    (best,) = run_thresholds(200, "--min-recall=0.9").json
    assert stats.binomtest(best["tp"], 200, 0.9, "greater").pvalue < 0.05
    run_thresholds(200).assert_error(ErrorCode.MISSING_OPTION, "min_precision", "min_recall")
