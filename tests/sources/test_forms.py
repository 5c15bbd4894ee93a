"""The rows that are read from each input format."""

import json
import os
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings

import irspark
from irspark.config.options import Settings
from irspark.datasets import read_qrels
from irspark.errors import ErrorCode
from tests.sources.forms import DOCS, WRITERS_BY_FORMAT
from tests.support import (
    ENGINE,
    build_run_table,
    collect_per_query,
    generate_evaluation,
    local_only,
    read_run,
    seeds,
    write_input_pair,
    write_parquet,
)


@local_only
@pytest.mark.parametrize("format_name", WRITERS_BY_FORMAT)
@settings(max_examples=2)
@given(seed=seeds)
@pytest.mark.sampled(5)
def test_every_format_gives_the_same_rows(engine, tmp_path_factory, format_name, seed):
    qrels, run = generate_evaluation(seed, queries=8, docs=DOCS)
    for read_dataset, rows, value_column in (
        (read_qrels, qrels, "relevance"),
        (read_run, run, "score"),
    ):
        dataset = read_dataset(
            engine,
            WRITERS_BY_FORMAT[format_name](tmp_path_factory.mktemp("form"), rows, value_column),
            Settings(),
        )
        assert sorted(tuple(row)[:3] for row in dataset.frame.collect()) == sorted(rows)


@pytest.mark.core
def test_numeric_ids_and_grades_are_read_exactly(engine, tmp_path):
    columns = {
        "q_id": pa.array([Decimal(12), Decimal(12)], pa.decimal128(9, 0)),
        "corpus-id": pa.array([2**64 - 1, 5], pa.uint64()),
    }
    for grades, expected in (([True, False], [1, 0]), (pa.array([0.7, 0], pa.float32()), [0.7, 0])):
        path = write_parquet(tmp_path / "t.parquet", pa.table({**columns, "label": grades}))
        rows = read_qrels(engine, path, Settings()).frame.collect()
        assert list(map(tuple, rows)) == [
            ("12", str(2**64 - 1), expected[0]),
            ("12", "5", expected[1]),
        ]


@pytest.mark.skipif(ENGINE == "connect", reason="the server's own reader has no 16-bit floats")
@pytest.mark.skipif(pa.cpp_version_info.major < 15, reason="PyArrow 14's Parquet has none either")
def test_half_precision_scores_are_read_from_parquet(engine, tmp_path):
    scores = pa.array(np.array([0.5], np.float16))
    path = write_parquet(
        tmp_path / "t.parquet", build_run_table([("q", "d", 0)]).set_column(2, "score", scores)
    )
    assert read_run(engine, path, Settings()).frame.collect()[0].score == 0.5


@pytest.mark.core
def test_half_precision_scores_are_read_from_memory(engine):
    scores = pa.array(np.array([9, 0.1, 1, 0.1], np.float16), mask=np.arange(4) == 2)
    chunks = pa.chunked_array([scores[1:2], scores[2:]])
    table = pa.table({"query_id": ["q"] * 3, "doc_id": ["a", "b", "c"], "score": chunks})
    rows = read_run(engine, table, Settings()).frame.collect()
    assert {row.doc: row.score for row in rows} == {"a": 0.1, "b": None, "c": 0.1}


def test_json_lines_accept_nan_infinity_and_large_integers(engine, tmp_path):
    row = {"qid": "q", "docno": 10**25, "score": float("-inf"), "other": float("nan")}
    (tmp_path / "t").write_text(json.dumps(row))
    assert tuple(read_run(engine, tmp_path / "t", Settings()).frame.collect()[0]) == (
        "q",
        str(10**25),
        float("-inf"),
    )


def test_partition_value_is_read_as_string(engine, tmp_path):
    for query in ("007", "a%2Fb"):
        write_parquet(
            tmp_path / f"qid={query}" / "part.parquet", pa.table({"doc_id": ["d"], "score": [1.0]})
        )
    assert sorted(row.query for row in read_run(engine, tmp_path, Settings()).frame.collect()) == [
        "007",
        "a/b",
    ]


def test_score_column_is_the_grade_only_without_a_grade_column(engine):
    table = pa.table(
        {"qid": ["q"], "query": ["its text"], "docno": ["d"], "score": [0.3], "label": [2]}
    )
    assert tuple(read_qrels(engine, table, Settings()).frame.collect()[0]) == ("q", "d", 2)
    assert read_qrels(engine, table.drop("label"), Settings()).frame.collect()[0].grade == 0.3


def test_an_array_of_ids_is_a_ranking(spark):
    run = pa.table({"user_id": [1, 2], "item_ids": [[30, 10, 20], []]})
    result = irspark.evaluate({"1": {"10": 1}, "2": {"10": 1}}, run)
    assert {query: row["rr"] for query, row in collect_per_query(result).items()} == {
        "1": 0.5,
        "2": 0,
    }


def test_classifier_table_is_read_as_one_query(score, tmp_path):
    (tmp_path / "mail.csv").write_text("id,score,label\n1,0.9,true\n2,0.8,FALSE\n3,0.4,True\n")
    metrics = score(tmp_path / "mail.csv", tmp_path / "mail.csv", "--threshold", "0.5")
    assert (metrics["tp/sum"], metrics["fp/sum"], metrics["fn/sum"]) == (1, 1, 1)


def test_catalog_table_is_read_with_or_without_prefix(spark, score, tmp_path):
    qrels, run = write_input_pair(tmp_path, [("q", "a", 1)], [("q", "a", 1.0), ("q", "b", 2.0)])
    write_parquet(tmp_path / "judged" / "part.parquet", pq.read_table(qrels))
    spark.sql(f"CREATE TABLE judged USING parquet LOCATION '{tmp_path}/judged'").collect()
    try:
        assert score("table:judged", run)["RR"] == score("judged", run)["RR"] == 0.5
    finally:
        spark.sql("DROP TABLE judged").collect()


def test_tab_separated_ids_may_contain_spaces(engine, tmp_path):
    (tmp_path / "t").write_text("red shoes\td1\t1\nblue hat\td2\t0\n")
    rows = read_qrels(engine, tmp_path / "t", Settings()).frame.collect()
    assert list(map(tuple, rows)) == [("red shoes", "d1", 1), ("blue hat", "d2", 0)]


def test_convert_preserves_rows_and_existing_outputs(cli, score, tmp_path):
    qrels, run = generate_evaluation(2, docs=DOCS)
    sources = (
        WRITERS_BY_FORMAT["spreadsheet"](tmp_path, [*qrels, qrels[0]], "relevance"),
        WRITERS_BY_FORMAT["trec"](tmp_path, run, "score"),
    )
    for dataset_role, source, rows in zip(("qrels", "run"), sources, (qrels, run), strict=True):
        assert (
            cli("convert", f"--{dataset_role}", source, "--output", tmp_path / dataset_role).status
            == 0
        )
        assert sorted(
            tuple(row.values()) for row in pq.read_table(tmp_path / dataset_role).to_pylist()
        ) == sorted(rows)
    convert_run = ("convert", "--run", sources[1], "--output")
    cli(*convert_run, tmp_path / "run").assert_error(ErrorCode.OUTPUT_EXISTS, "overwrite")
    cli(*convert_run, sources[0], "--overwrite").assert_error(ErrorCode.UNSAFE_OUTPUT)
    os.truncate(sources[1], sources[1].stat().st_size - 6)
    cli(*convert_run, tmp_path / "run", "--overwrite").assert_error(ErrorCode.MALFORMED_RECORD)
    assert len(pq.read_table(tmp_path / "run")) == len(run)
