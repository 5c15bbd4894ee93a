"""--missing-prediction, against scikit-learn with a sentinel for the missing predictions."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import irspark
from irspark.errors import ErrorCode
from tests.classification.support import FILE_FORMATS, RATIOS, compute_label_metrics, index_values
from tests.support import local_only

COUNT_AS_WRONG = "--missing-prediction=wrong"
SENTINEL = "missing"


def compute_expected(labels, predictions, weights):
    """The sentinel is a predicted category for kappa and MCC, and no class in the averages."""
    predictions = [SENTINEL if prediction is None else prediction for prediction in predictions]
    expected = compute_label_metrics(labels, predictions, weights)
    names = sorted({*labels, *predictions} - {SENTINEL})
    for average in ("macro", "micro", "weighted"):
        means = metrics.precision_recall_fscore_support(
            labels, predictions, labels=names, average=average, sample_weight=weights
        )
        expected |= {(name, average): mean for name, mean in zip(RATIOS, means, strict=False)}
    return {key: value for key, value in expected.items() if key[1] != SENTINEL}


@pytest.mark.parametrize(
    ("names", "is_weighted"), [("abc", True), pytest.param("01", False, marks=local_only)]
)
def test_metrics_equal_scikit_learn(spark, names, is_weighted):
    rng = np.random.default_rng(1)
    labels = rng.choice(list(names), 200).tolist()
    predictions = [rng.choice([label, label, *names, None]) for label in labels]
    weights = rng.random(200) if is_weighted else np.ones(200)
    result = irspark.classify(
        pa.table({"label": labels, "predicted": predictions, "w": weights}),
        weight="w" if is_weighted else None,
        missing_prediction="wrong",
    )
    assert index_values(result.rows) == pytest.approx(
        compute_expected(labels, predictions, weights)
    )
    assert all(r["low"] <= r["value"] <= r["high"] for r in result.rows if r["low"] is not None)
    matrix_rows = result.confusion_matrix.collect()
    assert sum(row.rows for row in matrix_rows if row.predicted is None) == predictions.count(None)


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_suggested_option_counts_nulls_and_placeholders_as_wrong(run_on_table, file_format):
    content = "label,pred\na,a\nb,\nb,N/A\na,b\nb,#VALUE!\n"
    run_on_table(content, file_format=file_format).assert_error(
        ErrorCode.INVALID_VALUE, "missing_prediction"
    )
    result = run_on_table(content, COUNT_AS_WRONG, "--positive=a", file_format=file_format)
    values = index_values(result.json)
    assert (values["accuracy", None], values["fn", "b"], values["fp", "a"]) == (0.2, 3, 0)
    assert "3 of 5 rows have no prediction" in result.err


@local_only
def test_nan_is_missing(spark):
    table = pa.table({"label": [1, 0, 0], "pred": [1.0, float("nan"), 0.0]})
    assert irspark.classify(table, missing_prediction="wrong")["accuracy"] == pytest.approx(2 / 3)


@local_only
def test_every_prediction_may_be_missing(run_on_table):
    assert (
        index_values(run_on_table("label,pred\na,\nb,\n", COUNT_AS_WRONG).json)["accuracy", None]
        == 0
    )


def test_null_array_is_wrong_even_for_a_row_with_no_labels(spark):
    table = pa.table({"labels": [["a", "b"], [], [], ["a"]], "preds": [None, None, [], ["a"]]})
    result = irspark.classify(table, missing_prediction="wrong")
    assert (result["accuracy"], result["micro", "recall"]) == pytest.approx((0.5, 1 / 3))


def test_scalar_or_array_prediction_with_non_nullable_label_arrays(spark):
    label_type = pa.list_(pa.field("item", pa.string(), nullable=False))
    labels = pa.array([["a", "b"], ["a"], ["b"]], label_type)
    for predictions, accuracy in (["a", "a", None], 1 / 3), (labels, 1):
        table = pa.table({"labels": labels, "pred": predictions})
        result = irspark.classify(table, missing_prediction="wrong")
        assert result["accuracy"] == pytest.approx(accuracy)


def test_missing_score_meets_no_threshold(run_on_table):
    content = "label,score\n1,0.9\n1,\n0,NaN\n0,0.2\n"
    run_on_table(content).assert_error(ErrorCode.INVALID_VALUE, "missing_prediction")
    result = run_on_table(content, COUNT_AS_WRONG)
    values = index_values(result.json)
    assert (values["accuracy", None], values["recall", "1"], values["fp", "1"]) == (0.5, 0.5, 0)
    assert ("AP", "1") not in values and "2 rows have no score" in result.err
    (best,) = run_on_table(content, COUNT_AS_WRONG, command="thresholds").json
    assert (best["threshold"], best["tp"], best["fp"], best["fn"]) == (0.9, 1, 0, 1)


@local_only
@pytest.mark.parametrize(
    "content",
    [
        "label,pred\n1,1\n,0\n",
        "label,score\n1,0.9\n0,high\n",
        '{"label": ["a"], "pred": ["a"]}\n' * 2 + '{"label": ["a"], "pred": "a"}\n',
    ],
)
def test_null_label_or_unparsable_value_still_raises(run_on_table, content):
    result = run_on_table(content, COUNT_AS_WRONG)
    result.assert_error(ErrorCode.INVALID_VALUE)
    assert result.error.details["line"] in content.splitlines()
    assert "--missing-prediction" not in result.err


@local_only
def test_option_is_read_from_toml(run_on_table, tmp_path):
    (config := tmp_path / "options.toml").write_text('missing_prediction = "wrong"\n')
    result = run_on_table("label,pred\na,a\nb,\n", "--config", config)
    assert index_values(result.json)["accuracy", None] == 0.5
