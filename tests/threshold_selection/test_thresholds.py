import math
import random
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies
from sklearn.metrics import precision_recall_curve

import irspark
from irspark.ranking import threshold_curve
from tests.backends import parametrize_backends
from tests.support import (
    build_qrels_table,
    build_run_table,
    generate_evaluation,
    group_by_query,
    rank_documents,
    seeds,
    write_input_pair,
    write_parquet,
)


def compute_curve_by_brute_force(qrels, run, by_rank, depth):
    """Return {threshold: (tp, fp, fn)}, in order of increasing retrieved count."""
    relevant, judged = {row[:2] for row in qrels if row[2] >= 1}, group_by_query(qrels)
    scores = group_by_query(run)
    keys = {
        (query, doc): -(i + 1) if by_rank else scores[query][doc]
        for query, docs in rank_documents(run).items()
        for i, doc in enumerate(docs[:depth])
        if query in judged
    }
    points = {}
    for threshold in sorted(set(keys.values()), reverse=True):
        retrieved = {pair for pair, key in keys.items() if key >= threshold}
        points[-threshold if by_rank else threshold] = (
            len(retrieved & relevant),
            len(retrieved - relevant),
            len(relevant - retrieved),
        )
    return points


OBJECTIVES = [
    ({}, lambda tp, fp, fn: Fraction(2 * tp, 2 * tp + fp + fn)),
    ({"beta": 2}, lambda tp, fp, fn: Fraction(5 * tp, 5 * tp + fp + 4 * fn)),
    ({"min_precision": 0.125}, lambda tp, fp, fn: tp if 8 * tp >= tp + fp else -1),
    (
        {"min_recall": 0.25},
        lambda tp, fp, fn: (Fraction(tp, tp + fp), tp) if 4 * tp >= tp + fn else (-1, 0),
    ),
]


@pytest.mark.parametrize(("objective", "compute_merit"), OBJECTIVES)
@given(seed=seeds, by_rank=strategies.booleans(), depth=strategies.sampled_from([None, None, 12]))
@pytest.mark.sampled(5)
def test_curve_and_best_point_equal_brute_force(
    spark, objective, compute_merit, seed, by_rank, depth
):
    qrels, run = generate_evaluation(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threshold_curve, "BUCKET_POINTS", 1000 if seed % 2 else 9)
        result = irspark.thresholds(
            build_qrels_table(qrels),
            build_run_table(run),
            by_rank=by_rank,
            depth=depth,
            **objective,
        )
    expected = compute_curve_by_brute_force(qrels, run, by_rank, depth)
    assert {row.threshold: (row.tp, row.fp, row.fn) for row in result.curve.collect()} == expected
    best = max(expected, key=lambda threshold: compute_merit(*expected[threshold]))
    assert result.best[0]["threshold"] == (
        None if compute_merit(*expected[best]) in (-1, (-1, 0)) else best
    )


@pytest.mark.core
def test_single_query_curve_equals_scikit_learn(spark):
    rng = random.Random(0)
    table = {"id": range(300), "score": [rng.randrange(40) / 8 for _ in range(300)]}
    table["label"] = [int(rng.random() * 6 < score) for score in table["score"]]
    precision, recall, thresholds = precision_recall_curve(table["label"], table["score"])
    rows = irspark.thresholds(table, table).curve.orderBy("threshold").collect()
    assert [row.threshold for row in rows] == list(thresholds)
    assert [row.precision for row in rows] == pytest.approx(precision[:-1])
    assert [row.recall for row in rows] == pytest.approx(recall[:-1])


@pytest.mark.parametrize("order", ["score", "distance"])
def test_evaluate_reproduces_the_best_point(cli, score, tmp_path, order):
    qrels, run = write_input_pair(tmp_path, *generate_evaluation(7))
    inputs = ["--qrels", qrels, "--run", run, "--order", order, "--format=json"]
    (best,) = cli(
        "thresholds", *inputs, "--output", tmp_path / "curve", "--plot", tmp_path / "curve.png"
    ).json
    best = dict(list(best.items())[:8])  # the limits follow
    assert list(best) == ["run", "threshold", "tp", "fp", "fn", "precision", "recall", "f1"]
    values = score(qrels, run, "--order", order, f"--threshold={best['threshold']}")
    assert (values["tp/sum"], values["fp/sum"], values["f1/micro"]) == (
        best["tp"],
        best["fp"],
        best["f1"],
    )
    assert best in pq.read_table(tmp_path / "curve").to_pylist()
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_infeasible_constraint_warns(cli, tmp_path):
    qrels, run = write_input_pair(tmp_path, [("q", "a", 1), ("q", "never", 1)], [("q", "a", 1.0)])
    result = cli(
        "thresholds", "--qrels", qrels, "--run", run, "--min-recall", "0.9", "--format=json"
    )
    assert result.json[0]["threshold"] is None
    assert "cannot be met" in result.err
    assert "highest recall is 0.5000" in result.err


@parametrize_backends("s3", "hadoop")
@pytest.mark.parametrize("data_type", [pa.float32(), pa.float64()], ids=str)
def test_negative_infinity_is_a_valid_threshold(backend, data_type):
    run = build_run_table(
        [("q", "a", 0.7), ("q", "b", 0.1), ("q", "c", -math.inf), ("q", "d", -math.inf)]
    )
    path = write_parquet(
        backend.directory / "run.parquet", run.set_column(2, "score", run["score"].cast(data_type))
    )
    result = irspark.thresholds(
        build_qrels_table([("q", doc, 1) for doc in "acd"]), path, spark=backend.spark
    )
    points = sorted((row.threshold, row.tp, row.fp, row.fn) for row in result.curve.collect())
    assert points == [(-math.inf, 3, 1, 0), (0.1, 1, 1, 2), (0.7, 1, 0, 2)]
