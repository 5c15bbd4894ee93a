"""Helpers for reading classification results, and scikit-learn's metrics to compare with."""

import re
import shlex
import warnings

import numpy as np
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from tests.support import local_only

RATIOS = ("precision", "recall", "f1")
# Spark runs only the first, since the checks see the same rows in every format.
FILE_FORMATS = ["csv", *(pytest.param(f, marks=local_only) for f in ("parquet", "jsonl", "json"))]


def extract_hints(result, option):
    """Return each `option VALUE` in an error message as command-line arguments."""
    assert result.status == 2 and option in result.err, result
    values = re.findall(rf"""{option} ((?:"[^"]*"|'[^']*'|[^\s'"])+)""", result.err)
    return [[option, *shlex.split(value.removesuffix("."))] for value in values]


def index_values(rows):
    """Return the values by measure and by class or average."""
    return {(row["measure"], row["class"] or row["average"]): row["value"] for row in rows}


def get_limits(rows, measure, class_or_average):
    (row,) = (
        r for r in rows if (r["measure"], r["class"] or r["average"]) == (measure, class_or_average)
    )
    return row["low"], row["high"]


def compute_label_metrics(labels, predicted, weights=None):
    is_single_label = not isinstance(labels[0], list)
    names = sorted(
        {*labels, *predicted}
        if is_single_label
        else {c for row in [*labels, *predicted] for c in row}
    )
    weight_options = {"sample_weight": weights}
    if not is_single_label:
        labels, predicted = map(
            MultiLabelBinarizer(classes=names).fit_transform, (labels, predicted)
        )
    expected = {("accuracy", None): metrics.accuracy_score(labels, predicted, **weight_options)}
    matrices = metrics.multilabel_confusion_matrix(labels, predicted, **weight_options)
    ratios = metrics.precision_recall_fscore_support(
        labels, predicted, zero_division=0, **weight_options
    )
    for name, ((tn, fp), (fn, tp)), *class_metrics in zip(names, matrices, *ratios, strict=True):
        values = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
        values |= dict(zip([*RATIOS, "support"], class_metrics, strict=True))
        values["specificity"] = tn / (tn + fp) if tn > 1e-9 else 0
        expected |= {(measure, str(name)): value for measure, value in values.items()}
    for average in ("macro", "micro", "weighted"):
        means = metrics.precision_recall_fscore_support(
            labels, predicted, average=average, zero_division=0, **weight_options
        )
        expected |= {(measure, average): mean for measure, mean in zip(RATIOS, means, strict=False)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if is_single_label:
            kappa = metrics.cohen_kappa_score(labels, predicted, **weight_options)
            expected["kappa", None] = None if np.isnan(kappa) else kappa
            expected["mcc", None] = metrics.matthews_corrcoef(labels, predicted, **weight_options)
    return expected


def compute_score_metrics(labels, scores, threshold, weights=None):
    weight_options = {"sample_weight": weights}
    return compute_label_metrics(labels, (scores >= threshold).astype(int), weights) | {
        ("AP", "1"): metrics.average_precision_score(labels, scores, **weight_options),
        ("ROC_AUC", "1"): metrics.roc_auc_score(labels, scores, **weight_options),
    }
