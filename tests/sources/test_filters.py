"""Row filters: tokenizing, validation, casts of string columns, arrays and empty results."""

import json
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest

import irspark
from irspark.config.sql_filter import tokenize_condition, validate_condition
from irspark.errors import ErrorCode
from tests.sources.test_nested_fields import QRELS, evaluate_rr, read_rows, write_source  # noqa: F401
from tests.support import ROOT, index_by_measure, local_only, raises_error, write_parquet

SCORES = "qid,docno,score,boost\nq1,a,2.5,0.5\nq1,b,NaN,\nq2,c,-0.5,2\n"
DATED = "dt,qid,docno,score\n{},q1,a,1.5\n{},q2,c,0.5\n"
PADDED = [
    {"qid": "q1", "items": [4, -1, 5], "scores": [3.5, 2.5, 1.5], "tags": ["x", "y", "z"]},
    {"qid": "q2", "items": [-1, -1, -1], "scores": [0.5, 0.5, 0.5], "tags": ["x", "y", "z"]},
]


@pytest.fixture
def write_text_file(tmp_path):
    def write_file(content, name="run"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write_file


def assert_filter_raises(spark, run, where, code, **details):
    """Assert that evaluating `run` with the filter `where` raises this error, and return it."""
    with raises_error(code, **details) as caught:
        evaluate_rr(spark, run, run_where=where)
    return caught.value


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("not isnan(score)", "ac"),
        ("coalesce(boost, 0) > 0.25", "ac"),
        pytest.param("NOT IsNaN(`score`) AND abs(score) < 1", "c", marks=local_only),
        pytest.param("nanvl(score, 9) > 2", "ab", marks=local_only),
        pytest.param("round(boost, 1) = 0.5", "a", marks=local_only),
        pytest.param("score * boost > 1", "a", marks=local_only),
        pytest.param("length(score) = 4 AND coalesce(docno, 'x') = 'c'", "c", marks=local_only),
    ],
)
def test_string_argument_of_a_numeric_function_is_cast(engine, write_text_file, where, expected):
    rows = read_rows(engine, write_text_file(SCORES), run_where=where)
    assert "".join(doc for _, doc, _ in rows) == expected


def test_isnan_finds_the_nan_of_json_lines(engine, write_text_file):
    rows = [{"qid": "q1", "docno": d, "score": s} for d, s in (("a", 0.5), ("b", float("nan")))]
    source = write_text_file("\n".join(map(json.dumps, rows)))
    assert read_rows(engine, source, run_where="not isnan(score)") == [("q1", "a", 0.5)]


def test_a_comparison_removes_padding_from_parallel_arrays(engine, write_source):  # noqa: F811
    rows = read_rows(engine, write_source(PADDED), run_where="items != -1 AND size(tags) = 3")
    assert rows == [("q1", "4", 3.5), ("q1", "5", 1.5)]


@local_only
@pytest.mark.parametrize("write_source", ["jsonl", "parquet"], indirect=True)
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("0 <= items", "45"),
        ("items NOT IN (-1, 4)", "5"),
        ("scores > 2 AND items > 0", "4"),
        ("items = 5 OR (qid = 'q1' AND scores > 3)", "45"),
        ("array_contains(tags, 'x') AND items BETWEEN 5 AND 9", "5"),
    ],
)
def test_condition_filters_array_elements(engine, write_source, where, expected):  # noqa: F811
    rows = read_rows(engine, write_source(PADDED), run_where=where)
    assert "".join(doc for _, doc, _ in rows) == expected


@local_only
def test_filter_on_non_parallel_arrays_raises(spark, tmp_path):
    source = write_parquet(tmp_path / "run", pa.Table.from_pylist(PADDED))
    assert_filter_raises(spark, source, "tags = 'x'", ErrorCode.INVALID_FILTER, column="tags")
    unequal_lengths = write_parquet(
        tmp_path / "unequal_lengths", pa.Table.from_pylist([PADDED[0] | {"scores": [2.0, 1.0]}])
    )
    error = assert_filter_raises(spark, unequal_lengths, "items != -1", ErrorCode.INVALID_VALUE)
    assert "null" in str(error)


@local_only
def test_a_request_of_only_padding_scores_zero(spark, tmp_path):
    rows = [{"qid": "q1", "request": i, "items": [doc]} for i, doc in enumerate(["a", "-1"])]
    source = write_parquet(tmp_path / "run", pa.Table.from_pylist(rows))
    options = {"run_columns": {"request": "request"}, "run_where": "items != '-1'"}
    assert index_by_measure(evaluate_rr(spark, source, {"q1": {"a": 1}}, **options))["RR"] == 0.5


@pytest.mark.parametrize(
    ("date", "where"),
    [
        ("1/2/2027", "dt = '2027-01-02'"),
        pytest.param("02.01.27", "dt != '2027-01-02'", marks=local_only),
        pytest.param("2-Jan-2027", "dt IN ('2027-01-01', '2027-01-02')", marks=local_only),
        pytest.param("20270102", "'2027-01-02' = dt", marks=local_only),
        pytest.param("2027-01-02T09:30:00Z", "dt = '2027-01-02'", marks=local_only),
    ],
)
def test_date_in_another_format_raises(spark, write_text_file, date, where):
    source = write_text_file(DATED.format("2027-01-02", date))
    assert_filter_raises(spark, source, where, ErrorCode.INVALID_FILTER, column="dt", values=[date])


@local_only
def test_format_of_unrelated_dates_is_ignored(engine, write_text_file):
    source = write_text_file(DATED.format("2027-01-02", "1/20/2027"))
    assert read_rows(engine, source, run_where="dt = '2027-01-02'") == [("q1", "a", 1.5)]


def test_a_filter_that_matches_nothing_shows_the_values(spark, write_source):  # noqa: F811
    source = write_source([{"qid": "q1", "docno": "a", "score": 1.0, "arm": "Prod"}])
    error = assert_filter_raises(spark, source, "arm = 'prod'", ErrorCode.NO_MATCHING_ROWS)
    assert "arm has values such as 'Prod'" in error.details["examples"]


@local_only
def test_filtered_empty_source_raises_empty_source(spark, tmp_path, write_text_file):
    empty_table = pa.table({"qid": ["q1"], "docno": ["a"], "dt": ["x"]})[:0]
    sources = [
        write_text_file("dt,qid,docno,score\n", "header"),
        write_text_file("", "empty"),
        write_parquet(tmp_path / "parquet", empty_table),
        spark.createDataFrame([], "qid string, docno string, dt string, score double"),
    ]
    for source in sources:
        assert_filter_raises(spark, source, "dt = '2027-01-02'", ErrorCode.EMPTY_SOURCE)


@local_only
def test_no_matching_rows_error_lists_partition_values(spark, tmp_path, write_text_file):
    write_text_file("qid,docno,score\nq1,a,1.5\n", "log/dt=2027-01-01/part.csv")
    write_text_file("qid,docno,score\n", "log/dt=2027-01-02/part.csv")
    for where, expected in (
        ("dt = '2027-01-03'", "such as '2027-01-01'"),
        ("dt = '2027-01-02'", "selects are empty"),
    ):
        error = assert_filter_raises(spark, tmp_path / "log", where, ErrorCode.NO_MATCHING_ROWS)
        assert expected in error.details["examples"]


@local_only
def test_manifest_stores_the_filter_as_a_string(spark, write_text_file):
    result = irspark.evaluate(QRELS, write_text_file(SCORES), run_where="docno = 'a'", spark=spark)
    assert pickle.loads(pickle.dumps(result.manifest))["runs"]["run"]["where"] == "docno = 'a'"


@pytest.mark.parametrize(
    ("where", "cause"),
    [("max(score) > 0", "aggregate function"), ("rank() = 1", "cannot apply the filter")],
)
def test_multi_row_function_raises(spark, write_text_file, where, cause):
    error = assert_filter_raises(
        spark, write_text_file(SCORES), where, ErrorCode.INVALID_FILTER, filter=where
    )
    assert cause in str(error)
    assert " { " not in str(error)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("row_number() OVER (PARTITION BY qid ORDER BY score) = 1", "window function"),
        ("lag(docno) IGNORE NULLS over w", "window function"),
        ("explode(array(true))", "'explode'"),
        ("a = 1 -- comment", "'--'"),
        ("/* comment */ a = 1", "'/*'"),
        ("a = 1 /*+ hint */ AND b = 2", "'/*'"),
        ("(a = 1) {# comment #}", "'{#'"),
        ("show = 1; b = 2", "';'"),
        ("fetch IN (SELECT 1)", "'select'"),
        ("a = ${variable}", "'$'"),
        ("a = 'b", "not closed"),
        ("`a = 1", "not closed"),
        ("(a = 1", "not closed"),
        ("dt = 2027-01-02", "'2027-01-02'"),
    ],
)
def test_invalid_condition_raises(where, cause):
    with raises_error(ErrorCode.INVALID_FILTER, "run_where", filter=where) as caught:
        validate_condition("run_where", where)
    assert cause in str(caught.value.details["problem"])


@pytest.mark.parametrize(
    "expected_tokens",
    [
        ["show", "<=>", ".5e-3"],
        ["order", "by", "!=", "10L"],
        ["`a``b`", "RLIKE", r"r'\'", "OR", "é", "=", r"'it\'s -- ;'"],
        ["a", "=", "X'1F'"],
    ],
)
def test_tokens_keep_their_text_and_offsets(expected_tokens):
    condition = " \n".join(expected_tokens)
    tokens = tokenize_condition(condition)
    assert [token.text for token in tokens] == expected_tokens
    assert [condition[token.start : token.end] for token in tokens] == expected_tokens


@pytest.mark.system
def test_sqlglot_is_not_imported_without_a_filter():
    code = (
        "import sys, irspark; irspark.evaluate({'q': {'d': 1}}, {'q': {'d': 0.5}}); "
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
