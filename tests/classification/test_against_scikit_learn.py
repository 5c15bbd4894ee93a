import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, strategies
from sklearn import metrics

import irspark
from irspark.classification import predictions
from irspark.ranking import threshold_curve
from tests.backends import force_large_input_paths, parametrize_backends
from tests.classification.support import compute_label_metrics, compute_score_metrics, index_values
from tests.support import ENGINE, local_only, seeds, write_parquet

ROW_COUNT = 240


def generate_weights(rng, is_weighted):
    return rng.choice([0, 0.1, 1, 2.5, 700], ROW_COUNT) if is_weighted else None


def assert_metrics_match(table, weights, compute_expected):
    """Assert that the overall metrics and those of two slices equal `compute_expected`."""
    shop = np.arange(ROW_COUNT) % 3 == 0
    table = table | {"shop": shop} | ({} if weights is None else {"w": weights})
    result = irspark.classify(pa.table(table), by="shop", weight=None if weights is None else "w")
    slice_rows = result.tables["slices"].to_pylist()
    for rows, indices in [
        (result.rows, np.arange(ROW_COUNT)),
        ([row for row in slice_rows if row["slice"] == "true"], np.flatnonzero(shop)),
        ([row for row in slice_rows if row["slice"] == "false"], np.flatnonzero(~shop)),
    ]:
        expected = compute_expected(indices, None if weights is None else weights[indices])
        assert index_values(rows) == pytest.approx(expected, abs=1e-9, rel=1e-12)
        assert all(r["low"] <= r["value"] <= r["high"] for r in rows if r["low"] is not None)
    return result


@pytest.mark.core
@given(seed=seeds, is_weighted=strategies.booleans())
@example(seed=1, is_weighted=True)
def test_multiclass_metrics_with_an_unpredicted_and_an_unlabelled_class(spark, seed, is_weighted):
    rng = np.random.default_rng(seed)
    names = [["cat", "Dog", "émeu", "unseen", "made up"], [3, 10, -1, 7, 0]][seed % 2]
    labels = rng.choice(names[:4], ROW_COUNT)
    is_correct = (rng.random(ROW_COUNT) < 0.7) & (labels != names[3])
    predicted = np.where(is_correct, labels, rng.choice([*names[:3], names[4]], ROW_COUNT))
    weights = generate_weights(rng, is_weighted)
    result = assert_metrics_match(
        {"label": labels, "predicted": predicted},
        weights,
        lambda i, w: compute_label_metrics(labels[i], predicted[i], w),
    )
    matrix = metrics.confusion_matrix(labels, predicted, labels=names, sample_weight=weights)
    counts = {(r.label, r.predicted): r["count"] for r in result.confusion_matrix.collect()}
    actual_matrix = [[counts.get((str(a), str(b)), 0) for b in names] for a in names]
    assert np.array(actual_matrix) == pytest.approx(matrix)


@given(seed=seeds, is_weighted=strategies.booleans(), levels=strategies.sampled_from([1, 8, 10**9]))
@example(seed=1, is_weighted=True, levels=10**9)
@example(seed=2, is_weighted=False, levels=10**9)
def test_score_metrics_with_and_without_ties(spark, seed, is_weighted, levels):
    rng = np.random.default_rng(seed)
    scores = np.round(rng.random(ROW_COUNT) * levels) / levels
    labels = (rng.random(ROW_COUNT) < 0.1 + 0.6 * scores).astype(int)
    with pytest.MonkeyPatch.context() as patch:
        if seed % 3:  # as for a large table
            patch.setattr(threshold_curve, "BUCKET_POINTS", 20)
            if seed % 3 == 1:
                force_large_input_paths(patch)
            patch.setattr(predictions, "HEAD_ROWS", 50)
            patch.setattr("irspark.ranking.arrow.threshold_curve.PACKED_ROWS", 1)
        table, weights = {"label": labels, "score": scores}, generate_weights(rng, is_weighted)
        assert_metrics_match(
            table, weights, lambda i, w: compute_score_metrics(labels[i], scores[i], 0.5, w)
        )


@given(seed=seeds, is_weighted=strategies.booleans())
def test_multi_label_metrics(spark, seed, is_weighted):
    rng = np.random.default_rng(seed)
    labels, predicted = (
        [rng.choice(list(names), rng.integers(4)).tolist() for _ in range(ROW_COUNT)]
        for names in ("abcd", "abce")
    )

    def compute_expected(rows, weights):
        return compute_label_metrics(
            [labels[i] for i in rows], [predicted[i] for i in rows], weights
        )

    assert_metrics_match(
        {"labels": labels, "predictions": predicted},
        generate_weights(rng, is_weighted),
        compute_expected,
    )


@parametrize_backends(*([] if ENGINE == "local" else ["disk", "large"]))
def test_ap_of_a_constant_score_equals_the_prevalence(backend):
    table = pa.table({"id": range(8), "label": [0] * 6 + [1] * 2, "score": [0.7] * 8})
    path = backend.get_uri(write_parquet(backend.directory / "mail.parquet", table))
    values = index_values(irspark.classify(path, spark=backend.spark).rows)
    assert (values["AP", "1"], values["ROC_AUC", "1"], values["mcc", None]) == (0.25, 0.5, 0)


@local_only
@given(seed=seeds)
def test_weighted_precision_recall_curve(spark, seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(ROW_COUNT).round(1 + seed % 9)
    labels, weights = rng.random(ROW_COUNT) < scores, rng.random(ROW_COUNT) + 0.1
    table = {"label": labels, "score": scores, "w": weights}
    result = irspark.thresholds(table, weight="w", min_recall=1)
    rows = result.curve.orderBy("threshold").collect()
    precision, recall, thresholds = metrics.precision_recall_curve(
        labels, scores, sample_weight=weights
    )
    assert [row.threshold for row in rows] == list(thresholds)
    assert [row.precision for row in rows] == pytest.approx(precision[:-1], abs=1e-9)
    assert [row.recall for row in rows] == pytest.approx(recall[:-1], abs=1e-9)
    assert result.best[0]["threshold"] == scores[labels].min()
