"""`irspark.Evaluator`, which prepares the qrels once for many runs."""

import doctest
from dataclasses import FrozenInstanceError

import pytest

import irspark
from irspark import api
from irspark.errors import ErrorCode
from tests.support import build_qrels_table, raises_error, write_parquet

QRELS = build_qrels_table([("q", "a", 1), ("q", "seen", 1)])


def test_constructor_validates_options_without_io(tmp_path):
    evaluator = irspark.Evaluator(tmp_path / "missing.parquet", ["RR"])
    with pytest.raises(FrozenInstanceError):
        evaluator.qrels = QRELS
    with raises_error(ErrorCode.INVALID_OPTION, "depth", value=0):
        irspark.Evaluator(QRELS, depth=0)


@pytest.mark.core
def test_releasing_one_result_affects_neither_the_evaluator_nor_another_result(spark):
    evaluator = irspark.Evaluator(spark.createDataFrame(QRELS.to_pylist()), ["RR"], spark=spark)
    first = evaluator.evaluate({"q": ["a"]})
    second = evaluator.evaluate({"q": ["x", "a"]})
    first.release()
    assert evaluator.evaluate({"q": ["x", "y", "z", "a"]})["RR"] == 0.25
    evaluator.release()
    assert [row.rr for row in second.per_query.collect()] == [0.5]
    assert evaluator.evaluate({"q": ["a"]})["RR"] == 1


def test_exclusions_apply_to_every_run(spark):
    evaluator = irspark.Evaluator(QRELS, ["AP"], exclude={"q": {"seen"}}, spark=spark)
    rankings = (["seen", "a"], ["seen", "x", "a"])
    assert [evaluator.evaluate({"q": ranking})["AP"] for ranking in rankings] == [1, 0.5]


def test_qrels_changed_between_calls_raise(spark, tmp_path):
    evaluator = irspark.Evaluator(
        write_parquet(tmp_path / "qrels.parquet", QRELS), ["RR"], spark=spark
    )
    assert evaluator.evaluate({"q": ["a"]})["RR"] == 1
    write_parquet(tmp_path / "qrels.parquet", build_qrels_table([("q", "b", 1)]))
    with raises_error(ErrorCode.SOURCE_CHANGED):
        evaluator.evaluate({"q": ["a"]})


def test_docstring_examples_pass(spark):
    outcome = doctest.testmod(api)
    assert outcome.attempted and not outcome.failed
