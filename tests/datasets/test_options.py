"""Options for search logs: filters, requests, splits, grade labels and raters."""

import datetime
import re
import shlex

import pandas as pd
import pyarrow as pa
import pytest

import irspark
from irspark.config.sql_filter import split_conjuncts
from irspark.errors import ErrorCode
from tests.backends import parametrize_backends
from tests.support import (
    build_qrels_table,
    build_run_table,
    index_by_measure,
    local_only,
    raises_error,
    write_parquet,
)

pytestmark = pytest.mark.usefixtures("spark")
QRELS = {"q1": {"a": 1, "b": 0}, "q2": {"c": 1}}
LOG = pd.DataFrame(
    [
        ("old", "2027-01-01", "r1", "q1", "b", 0.9, 9, False),
        ("old", "2027-01-01", "r1", "q1", "a", 0.1, 10, False),
        ("new", "2027-01-01", "r2", "q1", "a", 0.9, 11, False),
        ("new", "2027-01-02", "r3", "q1", "a", 0.9, 100, True),
    ],
    columns=["system", "dt", "request_id", "query_id", "doc_id", "score", "millis", "is_bot"],
)


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(
        log, *options, qrels="query_id,doc_id,grade\nq1,a,1\nq1,b,0\nq2,c,1\n", command="evaluate"
    ):
        for name, content in (("qrels", qrels), ("log", log)):
            (tmp_path / name).write_text(
                content if isinstance(content, str) else content.to_csv(index=False)
            )
        inputs = ["--qrels", tmp_path / "qrels", "--run", tmp_path / "log"]
        return cli(command, *inputs, "--format=json", *options)

    return run


def get_rr(result):
    return index_by_measure(result.json)["RR"]


@pytest.mark.parametrize(
    ("where", "result_count"),
    [
        ("millis <= 10", 2),
        ("10.5 < MILLIS and not is_bot = true", 1),
        pytest.param("`millis` BETWEEN 9.5 AND 10", 1, marks=local_only),
        pytest.param("millis <= '10' AND NOT is_bot", 2, marks=local_only),
        pytest.param("millis IN (9, 10)", 2, marks=local_only),
        pytest.param("dt > DATE '2027-01-01'", 1, marks=local_only),
        pytest.param("system = \"old\" OR doc_id = 'select; --'", 2, marks=local_only),
    ],
)
@pytest.mark.sampled(5)
def test_filter_casts_text_columns_to_the_literal_type(evaluate, where, result_count):
    values = index_by_measure(evaluate(LOG, "--run-where", where).json)
    assert values["tp/sum"] + values["fp/sum"] == result_count


@pytest.mark.parametrize(
    ("where", "hint"),
    [
        ("system = old", "(?s)(?=.*single quotes).*'system'"),
        ("millis + 1", "not a boolean condition"),
        ("system < '2027-01-02'", "date"),
        ("max(score) > 0", "aggregate function"),
        ("doc_id != -1", "single quotes"),
        ("system = ", "cannot apply"),
    ],
)
def test_filter_that_does_not_compile_raises(evaluate, where, hint):
    result = evaluate(LOG, "--run-where", where)
    result.assert_error(ErrorCode.INVALID_FILTER, filter=where)
    assert re.search(hint, result.err)


@pytest.mark.parametrize(
    ("where", "hint"),
    [
        ("dt >= 2027-01-02", "single quotes"),
        ("doc_id IN (SELECT doc_id FROM t)", "one deterministic condition"),
        ("true) OR (true", "one deterministic condition"),
        ("true; DROP TABLE t", "one deterministic condition"),
        ("reflect('java.lang.Math', 'random') > 0", "one deterministic condition"),
        ("rand() < 0.5", "one deterministic condition"),
        ("dt = current_date", "{date}"),
    ],
)
def test_forbidden_filter_syntax_raises(evaluate, where, hint):
    result = evaluate(LOG, "--run-where", where)
    result.assert_error(ErrorCode.INVALID_FILTER, "run_where", filter=where)
    assert re.search(hint, result.err)


def test_filter_that_matches_no_row_raises(evaluate):
    where = "system = 'none'"
    evaluate(LOG, "--run-where", where).assert_error(ErrorCode.NO_MATCHING_ROWS, filter=where)


@pytest.mark.slow
def test_malformed_line_raises_despite_filter(evaluate):
    evaluate(LOG.to_csv(index=False) + "old,q1\n", "--run-where=system = 'old'").assert_error(
        ErrorCode.MALFORMED_RECORD, line="old,q1"
    )


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (
            "a = 1 AND (b BETWEEN 1 AND 2 AND c = 'x AND y')",
            ["a = 1", "b BETWEEN 1 AND 2", "c = 'x AND y'"],
        ),
        ("(a) AND (b)", ["a", "b"]),
        ("a AND b OR c", ["a AND b OR c"]),
        ("CASE WHEN a AND b THEN c END AND d", ["CASE WHEN a AND b THEN c END", "d"]),
    ],
)
def test_split_conjuncts_splits_top_level_and(condition, expected):
    assert split_conjuncts(condition) == expected


@parametrize_backends("large")
@pytest.mark.sampled(5)
def test_filter_prunes_partitions(backend):
    for day, rows in LOG.groupby("dt"):
        write_parquet(
            backend.directory / f"log/dt={day}/part.parquet",
            pa.Table.from_pandas(rows.drop(columns="dt")),
        )
    (backend.directory / "log/dt=2027-01-02/part.parquet").write_text("PAR1 corrupt")
    where = "system = 'old' AND dt < '2027-01-02'"
    result = irspark.evaluate(
        QRELS, backend.get_uri(backend.directory / "log"), run_where=where, spark=backend.spark
    )
    assert index_by_measure(result.rows)["RR"] == 0.25
    recorded = result.manifest["runs"]["log"]
    assert (recorded["where"], len(recorded["snapshot"]["files"])) == (where, 1)


@pytest.mark.parametrize("has_time_zone", [False, True])
def test_timestamp_filter_applies_to_every_source_type(spark, tmp_path, has_time_zone):
    log = LOG.assign(ts=pd.to_datetime(LOG["dt"], utc=has_time_zone) + datetime.timedelta(hours=12))
    log.to_parquet(tmp_path / "log")
    for source in (tmp_path / "log", log, spark.createDataFrame(log)):
        filtered = {"source": source, "where": "to_date(ts) = '2027-01-02'"}
        assert index_by_measure(irspark.evaluate(QRELS, filtered).rows)["RR"] == 0.5


@local_only
@pytest.mark.parametrize("duplicates", ["error", "best", "first"])
@pytest.mark.parametrize(
    ("log", "column", "suggestion", "expected"),
    [
        (LOG[:3], "system", "--split-by system", [0.5, 0.25]),
        (LOG[2:], "dt", "--run-where", [0.5]),
        (LOG[:3].drop(columns="system"), "request_id", "--run-columns request=request_id", [0.375]),
    ],
)
@pytest.mark.sampled(5)
def test_mixed_runs_error_suggests_a_working_option(
    evaluate, duplicates, log, column, suggestion, expected
):
    result = evaluate(log, "--duplicates", duplicates)
    result.assert_error(ErrorCode.MIXED_RUNS, column=column)
    suggested_arguments = re.split(r", or|\. If", result.err[result.err.index(suggestion) :])[0]
    rows = evaluate(log, *shlex.split(suggested_arguments)).json
    assert [row["value"] for row in rows if row["measure"] == "RR"] == expected


@parametrize_backends()
@pytest.mark.sampled(5)
def test_rank_and_score_conflict_requires_order_option(backend):
    scores = [0.1, 0.9, 0.8, 0.8, 0.7, 0.6]
    log = pa.table(
        {"qid": ["q1"] * 6, "docno": list("xabcde"), "position": range(6), "score": scores}
    )
    conflicting = backend.get_uri(write_parquet(backend.directory / "a", log))
    consistent = backend.get_uri(write_parquet(backend.directory / "b", log[1:]))
    with raises_error(ErrorCode.AMBIGUOUS_ORDER, "order"):
        irspark.evaluate(QRELS, conflicting, spark=backend.spark)
    assert irspark.evaluate(QRELS, conflicting, order="rank", spark=backend.spark)["RR"] == 0.25
    assert irspark.evaluate(QRELS, consistent, spark=backend.spark)["RR"] == 0.5


def test_empty_request_scores_zero():
    log = pa.table(
        {"qid": ["q1", "q1", "q2"], "req": [1, 2, 3], "doc_ids": [["a"], [], []], "ms": [7, 8, 9]}
    )
    result = irspark.evaluate(QRELS, log, run_columns="request=req", missing="skip")
    assert sorted(result.per_query.select("requests", "rr", "fn").collect()) == [
        (1, 0, 1),
        (2, 0.5, 1),
    ]


@local_only
def test_unmapped_labels_are_listed_in_error(evaluate):
    qrels = "query_id,doc_id,label\nq1,a,Exact\nq1,b,Unsure\nq2,c,3\n"
    result = evaluate(LOG[:2], "--grades=exact=1", qrels=qrels)
    result.assert_error(ErrorCode.INVALID_VALUE, "grades", column="label")
    assert result.error.details["hint"].details["values"] == ["3", "Unsure"]
    options = ["--grades=exact=1,3=1", "--qrels-where=label != 'Unsure'"]
    assert get_rr(evaluate(LOG[:2], *options, qrels=qrels)) == 0.25


def test_krippendorff_alpha_matches_published_example():
    """From "Computing Krippendorff's Alpha-Reliability" (2011), which gives 0.849."""
    raters = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    rows = [
        ("q", str(unit), rater, int(grade))
        for rater, grades in enumerate(raters)
        for unit, grade in enumerate(grades)
        if grade != "."
    ]
    qrels = pd.DataFrame(rows + rows[:5], columns=["qid", "docno", "rater", "grade"])
    result = irspark.evaluate(qrels, {"q": {"0": 1.0}}, raters="median")
    assert result.manifest["qrels"]["raters"] == {
        "rule": "median",
        "pairs": 11,
        "alpha": pytest.approx(0.849, abs=5e-4),
    }
    assert "0.849" in result.notices[0]


@local_only
def test_raters_latest_requires_sortable_timestamps(evaluate):
    qrels = "qid,docno,grade,date\nq1,a,0,{}\nq1,a,1,{}\n"
    sortable = qrels.format("2026/9/30", "2026-10-01T08:00:00Z")
    assert get_rr(evaluate(LOG[:2], "--raters=latest", qrels=sortable)) == 0.5
    result = evaluate(LOG[:2], "--raters=latest", qrels=qrels.format("01/02/2026", "02/01/2026"))
    result.assert_error(ErrorCode.INVALID_VALUE, column="date")


@local_only
def test_conflicting_or_missing_slice_column_raises(evaluate):
    requests = ["--run-columns=request=request_id,system=none"]
    evaluate(LOG, *requests, "--by=system").assert_error(
        ErrorCode.CONFLICTING_VALUES, "by", column="system", query="q1"
    )
    evaluate(LOG, *requests, "--by=nothing").assert_error(
        ErrorCode.MISSING_COLUMN, "queries", column="nothing"
    )


def test_other_commands_accept_request_column(evaluate, cli, tmp_path):
    requests = "--run-columns=request=request_id,system=none"
    (row,) = evaluate(
        LOG,
        requests,
        "--split-by=system",
        "--baseline=old",
        "-mRR",
        "--missing=skip",
        command="compare",
    ).json
    assert (row["run"], row["baseline"], row["change"], row["queries"]) == ("new", "old", 0.5, 1)
    (best,) = evaluate(LOG, requests, command="thresholds").json
    assert (best["threshold"], best["tp"], best["fp"], best["fn"]) == (0.1, 3, 1, 1)
    rows = evaluate(LOG, requests, "--query=q1", command="explain").json
    assert [(row["doc_id"], row["mark"]) for row in rows] == [("b", "FP"), ("a", "TP")]
    (pair,) = evaluate(LOG, requests, "--unjudged=5", qrels="q1 0 b 1\n", command="explain").json
    assert (pair["query_id"], pair["doc_id"], pair["rank"], pair["runs"]) == ("q1", "a", 1, 1)
    assert (
        cli("convert", "--run", tmp_path / "log", requests, "--output", tmp_path / "clean").status
        == 0
    )
    assert sorted(pd.read_parquet(tmp_path / "clean").request_id) == ["r1", "r1", "r2", "r3"]


@local_only
def test_duplicates_do_not_count_as_unjudged_in_compare():
    qrels = {f"q{n}": {"a": 1, "b": 1, "c": 0} for n in range(20)}
    baseline, candidate = ({query: list(docs) for query in qrels} for docs in ("abc", "aaa"))
    (row,) = irspark.compare(baseline, candidate, qrels, ["R@3"], duplicates="first").rows
    assert (row["verdict"], row["judged"]) == ("worse", 1)


@local_only
def test_requests_of_several_systems_raise(evaluate):
    evaluate(LOG, "--run-columns=request=request_id").assert_error(
        ErrorCode.MIXED_RUNS, "split_by", column="system"
    )


@local_only
def test_excluding_every_row_raises(spark):
    run = build_run_table([("q", "a", 1.0)])
    with raises_error(ErrorCode.NO_MATCHING_ROWS, "exclude"):
        irspark.evaluate(build_qrels_table([("q", "b", 1)]), run, exclude=run)
