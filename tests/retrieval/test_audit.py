from functools import cache

import numpy as np
import pytest

import irspark
from irspark.stats.prediction_powered import estimate_mean
from tests.comparison.pooling import Track
from tests.comparison.shop import (
    Shop,
    compare_runs,
    compute_reference_mean,
    compute_reference_scores,
)
from tests.support import build_qrels_table, build_run_table, local_only, write_parquet

pytestmark = pytest.mark.usefixtures("spark")
SHOP = Shop(200)
BASELINE, CANDIDATE, MODEL_LABELS = SHOP.run(1.2), SHOP.run(0.6), SHOP.labels()
# Most queries have no judgment at all.
PARTIAL_QRELS = SHOP.judged(pair for pair in SHOP.first(BASELINE) if int(pair[0][1:]) < 60)


def list_unjudged_pairs(qrels, **options):
    runs = {"old": build_run_table(BASELINE), "new": build_run_table(CANDIDATE)}
    pairs = irspark.unjudged(build_qrels_table(qrels), runs, 10, audit=30, **options).collect()
    return {(row.query_id, row.doc_id) for row in pairs}


@cache
def build_audited_qrels():
    """Return the sampled queries, and qrels in which all their top documents are judged."""
    pairs = list_unjudged_pairs(PARTIAL_QRELS)
    return sorted({query for query, _ in pairs}), PARTIAL_QRELS + SHOP.judged(pairs)


def test_sample_is_independent_of_engine_and_judgments():
    queries, qrels = build_audited_qrels()
    assert (len(queries), queries[:3]) == (30, ["q0", "q103", "q104"])
    assert {query for query, _ in list_unjudged_pairs(PARTIAL_QRELS[:20])} == set(queries)
    assert not list_unjudged_pairs(qrels)
    assert (
        len({query for query, _ in list_unjudged_pairs(PARTIAL_QRELS, seed=1)} & set(queries)) < 15
    )


@local_only
def test_incomplete_audit_reports_unjudged_count_and_no_estimate():
    qrels = build_audited_qrels()[1]
    omitted_row = next(
        row for row in qrels[len(PARTIAL_QRELS) :] if row[:2] in SHOP.first(CANDIDATE)
    )
    qrels = [row for row in qrels if row != omitted_row]
    result = irspark.evaluate(
        build_qrels_table(qrels), build_run_table(CANDIDATE), ["P@10"], audit=30
    )
    estimates = {row["measure"]: (row["value"], row["gaps"]) for row in result.estimates}
    assert estimates["P@10"] == (None, 1) and estimates["f1"][1] > 100
    assert " 1 unjudged pairs" in result.notices[-1]
    (row,) = compare_runs(BASELINE, CANDIDATE, qrels, audit=30).rows
    assert (row["basis"], row["estimate"], row["audit_gaps"] > 0) == ("judgments", None, True)


@pytest.mark.parametrize(
    "model", [MODEL_LABELS, pytest.param(None, marks=local_only)], ids=["model", "no model"]
)
def test_estimates_match_ppi_python(cli, tmp_path, model):
    from ppi_py import ppi_mean_pointestimate

    def compute_reference_estimate(human_scores, model_scores):
        human, sample = (
            np.array([values[query] for query in queries])
            for values in (human_scores, model_scores)
        )
        weight = np.clip(np.polyfit(sample, human, 1)[0], 0, 1) if model else 0
        return ppi_mean_pointestimate(
            human, sample, np.array([*model_scores.values()]), lam=weight
        ).item()

    queries, qrels = build_audited_qrels()
    inputs = [
        "--qrels",
        write_parquet(tmp_path / "q", build_qrels_table(qrels)),
        "--audit=30",
        "-mnDCG@10",
    ]
    inputs += (
        ["--model-qrels", write_parquet(tmp_path / "m", build_qrels_table(model))] if model else []
    )
    baseline, candidate = (
        write_parquet(tmp_path / n, build_run_table(run))
        for n, run in (("old", BASELINE), ("new", CANDIDATE))
    )
    rows = cli(
        "evaluate", *inputs, "--run", candidate, "--format=json", "--output", tmp_path / "r"
    ).json
    (estimate_row,) = (
        row for row in rows if (row["measure"], row["average"]) == ("nDCG@10", "audit")
    )
    human_scores, model_scores = (
        [compute_reference_scores(labels, run, "nDCG@10") for run in (BASELINE, CANDIDATE)]
        for labels in (qrels, MODEL_LABELS)
    )
    assert (
        estimate_row["low"]
        < estimate_row["value"]
        == pytest.approx(compute_reference_estimate(human_scores[1], model_scores[1]))
    )

    inputs += ["--baseline", baseline, "--run", tmp_path / "r", "--format=json"]
    (row,) = cli("compare", *inputs).json
    changes = ({query: b[query] - a[query] for query in a} for a, b in (human_scores, model_scores))
    assert (row["basis"], row["verdict"], row["queries"]) == ("audit", "better", 30)
    assert row["change"] == pytest.approx(compute_reference_estimate(*changes))
    full_qrels = SHOP.judged(SHOP.first(BASELINE, CANDIDATE))
    baseline_mean, candidate_mean = (
        compute_reference_mean(full_qrels, run, "nDCG@10") for run in (BASELINE, CANDIDATE)
    )
    assert row["low"] < candidate_mean - baseline_mean < row["high"]


@local_only
def test_estimate_includes_unanswered_queries():
    queries, qrels = build_audited_qrels()
    partial_run = [row for row in BASELINE if int(row[0][1:]) % 2]
    (row,) = compare_runs(BASELINE, partial_run, qrels, "P@10", MODEL_LABELS, audit=30).rows
    lost_scores = [
        score * (1 - int(q[1:]) % 2)
        for q, score in compute_reference_scores(qrels, BASELINE, "P@10").items()
        if q in queries
    ]
    assert (row["verdict"], row["basis"]) == ("worse", "judgments")
    assert row["estimate"] == pytest.approx(-np.mean(lost_scores))


@local_only
def test_audit_does_not_replace_full_judgments():
    (row,) = compare_runs(
        CANDIDATE, BASELINE, SHOP.judged(SHOP.first(BASELINE, CANDIDATE)), audit=10
    ).rows
    assert (row["verdict"], row["basis"], row["queries"]) == ("worse", "judgments", 200)


@local_only
def test_unranked_run_lists_every_unjudged_pair():
    unjudged_pairs = irspark.unjudged(
        build_qrels_table(PARTIAL_QRELS), build_run_table(CANDIDATE).drop_columns("score"), 10
    )
    assert unjudged_pairs.count() == len(
        {row[:2] for row in CANDIDATE} - {row[:2] for row in PARTIAL_QRELS}
    )


@cache
def load_trec_scores():
    track = Track()
    return track.compute_scores(track.qrels), track.compute_scores(track.model)


@cache
def simulate_intervals(size, labels, measure, trials=2000):
    """Return the intervals' coverage and mean width, on 2,000 queries resampled from TREC's."""
    rng, (human, model) = np.random.default_rng(1), load_trec_scores()
    keys, outcomes = [key for key in human if key[1] == measure], []
    for trial in range(trials):
        a, b = (keys[i] for i in rng.choice(len(keys), 2, replace=False))
        queries = rng.integers(43, size=2000)
        human_scores, model_scores = (
            (values[a] - values[b] * (trial % 2))[queries] for values in (human, model)
        )
        model_scores = {
            "real": model_scores,
            "biased": 0.5 + model_scores**3,
            "useless": rng.random(2000),
            "no": model_scores * 0,
        }[labels]
        estimate = estimate_mean(
            human_scores[:size], (model_scores - model_scores.mean())[:size], 0.05
        )
        outcomes.append(
            (estimate.low <= human_scores.mean() <= estimate.high, estimate.high - estimate.low)
        )
    return np.mean(outcomes, axis=0)


@local_only
@pytest.mark.parametrize("measure", ["nDCG@10", "P@10"])
@pytest.mark.parametrize("size", [30, 100])
@pytest.mark.parametrize("labels", ["real", "biased", "useless", "no"])
@pytest.mark.sampled(5)
def test_intervals_have_nominal_coverage(size, labels, measure):
    assert simulate_intervals(size, labels, measure)[0] >= 0.93


@local_only
def test_informative_model_labels_narrow_interval():
    assert (
        simulate_intervals(100, "real", "nDCG@10")[1]
        <= 0.75 * simulate_intervals(100, "no", "nDCG@10")[1]
    )


@local_only
@pytest.mark.parametrize("proportion", [0.5, 0.9, 0.97])
def test_intervals_of_proportion_have_nominal_coverage(proportion):
    samples = np.random.default_rng(1).random((2000, 30)) < proportion
    estimates = [estimate_mean(sample * 1.0, np.zeros(30), 0.05) for sample in samples]
    assert np.mean([estimate.low <= proportion <= estimate.high for estimate in estimates]) >= 0.93
