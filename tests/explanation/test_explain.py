import csv
import json

import irspark
from irspark.errors import ErrorCode
from tests.support import raises_error

QRELS = {"q1": {"a": 2, "b": 0, "unretrieved": 1, "low": 1}, "q2": {"a": 1}}
RUNS = {
    "baseline": {"q1": {"b": 3.0, "x": 2.0, "a": 1.0, "y": 0.5, "low": 0.1}, "=1+1": {"z": 1.0}},
    "candidate": {"q1": {"x": 9.0, "a": 5.0}},
}


def test_annotates_each_document_and_lists_false_negatives(spark):
    explanation = irspark.explain(
        QRELS, RUNS, "q1", top=3, queries={"qid": ["q1"], "text": ["<i>boots"]}
    )
    outcomes = [
        (row["rank"], row["doc_id"], row["mark"])
        for row in explanation.rows
        if row["run"] == "baseline"
    ]
    assert outcomes == [
        (1, "b", "FP"),
        (2, "x", "unjudged"),
        (3, "a", "TP"),
        (5, "low", "TP"),
        (None, "unretrieved", "FN"),
    ]
    assert (explanation.scores["baseline"]["RR"], explanation.scores["candidate"]["RR"]) == (
        1 / 3,
        0.5,
    )
    assert explanation.build_display_tables()["Ranking"].rows[1] == [
        2,
        "x",
        2.0,
        "",
        "unjudged",
        "a",
        5.0,
        "2",
        "TP",
    ]
    assert "&lt;i&gt;boots" in explanation._repr_html_()


def test_unanswered_query_has_only_false_negatives(spark):
    explanation = irspark.explain(QRELS, RUNS["candidate"], "q2")
    assert [row["mark"] for row in explanation.rows] == ["FN"]
    assert "did not answer" in explanation.notices[0]


def test_unknown_query_raises(spark):
    with raises_error(ErrorCode.UNKNOWN_QUERY, query="Q1", examples="'q1', 'q2'"):
        irspark.explain(QRELS, RUNS["candidate"], "Q1")


def test_exports_the_unjudged_pool_as_safe_csv(cli, tmp_path):
    for name, content in {"qrels": QRELS, **RUNS}.items():
        (tmp_path / name).write_text(json.dumps(content))
    runs = [f"--run={tmp_path / name}" for name in RUNS]
    outcome = cli("explain", "--qrels", tmp_path / "qrels", *runs, "--unjudged", 2)
    assert list(csv.reader(outcome.out.splitlines())) == [
        ["query_id", "doc_id", "rank", "runs", "text"],
        ["'=1+1", "z", "1", "1", ""],
        ["q1", "x", "1", "2", ""],
    ]
