"""Ids that a spreadsheet has altered, and the round trip of ids through a CSV export."""

import csv
import io

import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import irspark
from irspark.config.options import Settings
from irspark.datasets import read_qrels
from irspark.errors import ErrorCode
from irspark.spreadsheet import format_csv_row
from tests.backends import force_large_input_paths
from tests.support import raises_error, write_input_pair

ALTERATIONS = [
    ("0451200", "451200"),
    ("2027-01-02", "1/2/2027"),
    ("123456789012345678", "123456789012345000"),
    ("4006381333931", "4.00638E+12"),
    ("SEPT2", "2-Sep"),
    ("4006381333931", "4,00638E+12"),
    ("1234", "1234.0"),
    ("1901.0100", "1901.01"),
    ("1234567", "1,234,567"),
    ("+4420", "4420"),
    ("-Xk3", "'-Xk3"),
    ("10-12", "12-Oct"),
    ("2020-10", "Oct-20"),
    ("true", "TRUE"),
    ("2027-01-02", "46389"),
    ("12:3", "12:03"),
    ("3:16", "03:16"),
    ("25:10", "25:10:00"),
    ("3:16", "3:16:00 AM"),
    ("2027-01-02", "02.01.2027"),
]


@pytest.mark.parametrize(("original", "altered"), ALTERATIONS)
def test_altered_document_id_raises_with_its_original(spark, original, altered):
    with raises_error(ErrorCode.ALTERED_IDS, "spellings") as error:
        irspark.evaluate({"q": {altered: 1}}, {"q": [original]}, ["tp"], spark=spark)
    assert repr(original) in str(error.value) and repr(altered) in str(error.value)


@pytest.mark.core
@pytest.mark.parametrize(("judged", "retrieved"), [("007", "7"), ("7", "007")])
def test_altered_id_in_qrels_or_run_raises_for_large_input(
    spark, tmp_path, monkeypatch, judged, retrieved
):
    force_large_input_paths(monkeypatch)
    paths = write_input_pair(tmp_path, [("q", judged, 1)], [("q", "x", 2.0), ("q", retrieved, 1.0)])
    with raises_error(ErrorCode.ALTERED_IDS, id_type="document", value="007"):
        irspark.evaluate(*paths, ["tp"], spark=spark)


def test_spellings_keep_disables_altered_id_check(spark):
    inputs = {"01": {"a": 1}, "2": {"a": 1}}, {"1": ["a"], "2": ["a"]}
    with raises_error(
        ErrorCode.ALTERED_IDS,
        id_type="query",
        value="01",
        source="the qrels table",
        other_value="1",
    ):
        irspark.evaluate(*inputs, ["RR"], spark=spark)
    assert irspark.evaluate(*inputs, ["RR"], spark=spark, spellings="keep")["RR"] == 0.5


def test_similar_unaltered_ids_are_distinct(spark):
    qrels = {
        "exact match": {"007": 1},
        "judged twice": {"08": 1, "8": 1},
        "other query": {"09": 1},
        "long": {"1000000000000010": 1, "1000000000000021": 1},
        "dates": {"1/2/2027": 1, "1e2": 1},
        "serials": {"2027-02-31": 1, "2027-01-02": 1, "2027-01-05": 0, "3:01": 1},
    }
    run = {
        "exact match": ["007", "7", "9"],
        "judged twice": ["8"],
        "other query": ["x"],
        "long": ["1000000000000011"],
        "dates": ["2/1/2027", "100"],
        "serials": ["46390", "2027-02-01", "2027-01-05", "46392", "3:10"],
    }
    assert irspark.evaluate(qrels, run, ["tp"], spark=spark)["tp"] == 2


def test_altered_id_in_queries_or_exclusions_raises(spark):
    inputs = {"01": {"a": 1}, "q": {"a": 1}}, {"01": ["a"], "q": ["05", "b", "a"]}, ["RR"]
    queries = pa.table({"query_id": ["1", "q"], "locale": ["de", "en"]})
    with raises_error(ErrorCode.ALTERED_IDS, id_type="query", value="01"):
        irspark.evaluate(*inputs, spark=spark, queries=queries, by="locale")
    with raises_error(ErrorCode.ALTERED_IDS, id_type="document", value="05"):
        irspark.evaluate(*inputs, spark=spark, exclude={"q": {"5", "b"}})


def test_csv_export_escapes_ids_that_spreadsheets_alter():
    altered = ["007", "4006381333931", "1.10", "12E3", "SEPT2", "1-2", "TRUE", "=1+1", "5%", "3:4"]
    for text in altered:
        assert format_csv_row({"doc_id": text}) == f"'{text}"
    for text in ("7", "12345678901", "d-1", "marathon", "it's", "may"):
        assert format_csv_row({"doc_id": text}) == text
    assert format_csv_row({"date": "2027-01-02", "text": "=x"}) == "2027-01-02,'=x"


@given(st.lists(st.text("'=-+#0 17.,E\"\té", min_size=1, max_size=5), min_size=50, unique=True))
@example(["-Xk3pQ", "'-Xk3pQ", "''007", "'tis", " a", "a ", "a '", "'a '", "#1", "007", "2-Sep"])
def test_exported_ids_round_trip(engine, tmp_path_factory, ids):
    lines = (format_csv_row({"query_id": text, "doc_id": text, "grade": 1}) for text in ids)
    path = tmp_path_factory.mktemp("export") / "pairs.csv"
    path.write_text("query_id,doc_id,grade\n" + "\n".join(lines))
    rows = read_qrels(engine, path, Settings()).frame.collect()
    assert sorted((row.query, row.doc) for row in rows) == sorted((text, text) for text in ids)


def test_graded_unjudged_export_is_valid_qrels(cli, score, tmp_path):
    ranking = [("01", "-Xk3pQ", 3.0), ("01", "4006381333931", 2.0), ("01", "a", 1.0)]
    qrels, run = write_input_pair(tmp_path, [("01", "a", 1)], ranking)
    exported = cli("explain", "--qrels", qrels, "--run", run, "--unjudged=2").out
    rows = [row | {"grade": "1"} for row in csv.DictReader(io.StringIO(exported))]
    pa.csv.write_csv(pa.Table.from_pylist(rows), graded := tmp_path / "graded.csv")
    assert score(graded, run)["tp/sum"] == 2
