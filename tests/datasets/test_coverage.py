"""Judgment coverage with duplicate documents and with negative grades from raters."""

import random

import pytest

import irspark
from irspark.errors import ErrorCode
from tests.backends import force_large_input_paths
from tests.support import raises_error, write_input_pair


def test_duplicates_of_judged_document_count_as_judged(spark):
    measures = ["Judged", "Judged@2", "Unjudged@3"]
    result = irspark.evaluate(
        {"q": {"A": 1}}, {"q": ["A"] * 3}, measures, duplicates="first", spark=spark
    )
    assert [result[name] for name in measures] == [1, 1, 0]
    assert result.coverage["run"]["share_judged"] == 1


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("cutoff_options", [{}, {"depth": 80}, {"threshold": 60}])
def test_duplicates_count_as_judged_at_any_cutoff(
    spark, tmp_path, monkeypatch, is_large, cutoff_options
):
    if is_large:
        force_large_input_paths(monkeypatch)
    docs = random.Random(1).choices([f"d{number}" for number in range(90)], k=150)
    judged = {f"d{number}" for number in range(30)}
    run = [("q", doc, 150.0 - index) for index, doc in enumerate(docs)]
    paths = write_input_pair(tmp_path, [("q", doc, 1) for doc in judged], run)
    result = irspark.evaluate(
        *paths, ["Judged@70"], duplicates="first", spark=spark, **cutoff_options
    )

    retrieved = docs[: cutoff_options.get("depth", 151 - cutoff_options.get("threshold", 0))]
    flags = [doc in judged or doc in docs[:index] for index, doc in enumerate(retrieved)]
    assert result["Judged@70"] == pytest.approx(sum(flags[:70]) / 70)
    assert result.coverage["run"]["results_judged"] == sum(flags)


@pytest.mark.parametrize("rule", ["majority", "median", "mean", "latest"])
def test_negative_grade_is_excluded_from_rater_merge(spark, rule):
    qrels = {
        "query_id": ["q"] * 5,
        "doc_id": ["a", "a", "a", "b", "b"],
        "grade": [2, -1, -1, -1, -1],
        "time": [1, 2, 3, 1, 2],
    }
    measures = ["DCG", "Unjudged@2"]
    result = irspark.evaluate(qrels, {"q": ["a", "b"]}, measures, raters=rule, spark=spark)
    assert [result[name] for name in measures] == [2, 0.5]


def test_numbered_grade_columns_with_raters_raise(spark):
    qrels = {"query_id": ["q"], "doc_id": ["a"], "label": [0], "label_2": [1], "label_3": [1]}
    with raises_error(
        ErrorCode.AMBIGUOUS_COLUMN, "raters", columns=["label", "label_2", "label_3"]
    ):
        irspark.evaluate(qrels, {"q": ["a"]}, raters="majority", spark=spark)
