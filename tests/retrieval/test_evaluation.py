import math
import random

import pandas as pd
import pyarrow as pa
import pytest
import pytrec_eval
from hypothesis import given

import irspark
from irspark.errors import ErrorCode
from tests.support import (
    ENGINE,
    assert_matches_nist,
    build_nist_arguments,
    build_qrels_table,
    build_run_table,
    collect_per_query,
    generate_evaluation,
    group_by_query,
    index_by_measure,
    raises_error,
    seeds,
    write_dl19_parquet,
    write_input_pair,
    write_parquet,
)

QRELS = [("q1", "a", 1), ("q1", "b", 0), ("q2", "c", 1)]
RUN = [("q1", "a", 1.0), ("q1", "b", 2.0), ("q9", "z", 1.0)]
TREC_NAMES_BY_FIELD = {
    "precision": "set_P",
    "recall": "set_recall",
    "f1": "set_F",
    "ap": "map",
    "rr": "recip_rank",
    "ndcg_at_10": "ndcg_cut_10",
    "p_at_10": "P_10",
    "r_at_100": "recall_100",
}


@pytest.mark.core
@given(seed=seeds)
def test_agrees_with_pytrec_eval_in_any_row_order_and_layout(spark, tmp_path_factory, seed):
    qrels, run = generate_evaluation(seed)
    level = 1 + seed % 2
    result = irspark.evaluate(build_qrels_table(qrels), build_run_table(run), relevance_level=level)
    actual = collect_per_query(result)
    reference_scores = pytrec_eval.RelevanceEvaluator(
        group_by_query(qrels), set(TREC_NAMES_BY_FIELD.values()), level
    ).evaluate(group_by_query(run))
    assert actual.keys() == group_by_query(qrels).keys()
    for query, row in actual.items():
        expected = {
            field: reference_scores.get(query, {}).get(name, 0)
            for field, name in TREC_NAMES_BY_FIELD.items()
        }
        assert {name: row[name] for name in TREC_NAMES_BY_FIELD} == pytest.approx(
            expected, abs=1e-9
        )

    directory, rng = tmp_path_factory.mktemp("layout"), random.Random(seed)
    for name, rows, table in (("qrels", qrels, build_qrels_table), ("run", run, build_run_table)):
        rng.shuffle(rows)
        for partition_index in range(3):
            write_parquet(
                directory / name / f"day={partition_index}" / "data.parquet",
                table(rows[partition_index::3]),
                row_group_size=17,
            )
    shuffled_result = irspark.evaluate(
        directory / "qrels", directory / "run", relevance_level=level
    )
    assert collect_per_query(shuffled_result) == actual
    assert shuffled_result.rows == result.rows


@pytest.mark.parametrize("level", [1, 2])
def test_matches_published_nist_scores(cli, tmp_path, level):
    assert_matches_nist(
        cli("evaluate", *build_nist_arguments(*write_dl19_parquet(tmp_path), level)).json, level
    )


@pytest.mark.core
def test_uses_caller_session_without_changing_its_settings(spark):
    before = spark.sql("SET").collect() if ENGINE != "local" else spark.conf.getAll
    qrels = spark.createDataFrame(QRELS, "query_id string, doc_id string, relevance int")
    run = spark.createDataFrame(RUN, "query_id string, doc_id string, score double")
    result = irspark.evaluate(qrels, {"new": run}, ["RR"])
    assert result.per_query.columns == [
        "run",
        "query_id",
        "tp",
        "fp",
        "fn",
        "precision",
        "recall",
        "f1",
        "rr",
    ]
    assert result.summary.columns == ["run", "measure", "average", "value", "queries", "field"]
    assert tuple(result.summary.where("measure = 'RR'").collect()[0]) == (
        "new",
        "RR",
        "macro",
        0.25,
        2,
        "rr",
    )
    assert result.per_query.sparkSession is spark
    assert (spark.sql("SET").collect() if ENGINE != "local" else spark.conf.getAll) == before


def test_reports_unanswered_and_unjudged_queries(spark):
    result = irspark.evaluate(build_qrels_table(QRELS), build_run_table(RUN))
    coverage = result.coverage["run"]
    assert (
        coverage["queries_unanswered"],
        coverage["queries_unjudged"],
        coverage["share_judged"],
    ) == (1, 1, 1)
    assert "1 of 2 judged queries are unanswered" in result.notices[0]
    assert "'q9'" in result.notices[1]


def test_warns_when_no_retrieved_document_is_judged(cli, tmp_path):
    qrels, run = write_input_pair(tmp_path, [("q1", "D-7", 1)], [("q1", "d7", 1.0)])
    outcome = cli("evaluate", "--qrels", qrels, "--run", run)
    assert outcome.status == 0
    assert all(text in outcome.err for text in ("WARNING", "'D-7'", "'d7'"))


def test_rewritten_file_is_reloaded(spark, tmp_path):
    for best, expected in (("a", 1.0), ("b", 0.5)):
        rows = [("q1", doc, float(doc == best)) for doc in "ab"]
        result = irspark.evaluate(*write_input_pair(tmp_path, [("q1", "a", 1)], rows))
        assert index_by_measure(result.rows)["RR"] == expected


@pytest.mark.core
@pytest.mark.parametrize(
    ("qrels", "run", "code", "details"),
    [
        (QRELS, [*RUN, (None, "x", 1.0)], ErrorCode.INVALID_VALUE, {"column": "query_id"}),
        (QRELS, [*RUN, ("q9", None, 1.0)], ErrorCode.INVALID_VALUE, {"column": "doc_id"}),
        (QRELS, [*RUN, ("q1", "x", math.nan)], ErrorCode.INVALID_VALUE, {"column": "score"}),
        ([*QRELS, ("q3", "x", None)], RUN, ErrorCode.INVALID_VALUE, {"column": "relevance"}),
        (
            QRELS,
            [*RUN, ("q9", "z", 0.5)],
            ErrorCode.DUPLICATE_DOCUMENT,
            {"query": "q9", "doc": "z"},
        ),
    ],
)
def test_invalid_row_raises_even_in_unjudged_query(spark, qrels, run, code, details):
    with raises_error(code, **details):
        irspark.evaluate(build_qrels_table(qrels), build_run_table(run))


@pytest.mark.parametrize(
    ("qrels", "run", "code", "column"),
    [
        (QRELS, [*RUN, ("q1", "x", None)], ErrorCode.INVALID_VALUE, "score"),
        ([*QRELS, ("q1", None, 1)], RUN, ErrorCode.INVALID_VALUE, "doc_id"),
        ([*QRELS, ("q1", "x", math.inf)], RUN, ErrorCode.INVALID_VALUE, "relevance"),
        ([("q1", 7.0, 1)], [("q1", "7", 1.0)], ErrorCode.INVALID_COLUMN_TYPE, "doc_id"),
    ],
)
def test_invalid_value_raises(spark, qrels, run, code, column):
    with raises_error(code, column=column):
        irspark.evaluate(build_qrels_table(qrels), build_run_table(run))


def test_empty_input_raises(spark, tmp_path):
    with raises_error(ErrorCode.EMPTY_SOURCE):
        irspark.evaluate(
            build_qrels_table(QRELS),
            write_parquet(tmp_path / "run.parquet", build_run_table(RUN)[:0]),
        )
    with raises_error(ErrorCode.EMPTY_SOURCE):
        irspark.evaluate(
            spark.createDataFrame([], "query_id string, doc_id string"), build_run_table(RUN)
        )


def test_infinite_scores_rank_first_and_last(spark):
    run = [("q1", "b", math.inf), ("q1", "x", 0.0), ("q1", "a", -math.inf)]
    result = irspark.evaluate(build_qrels_table(QRELS), build_run_table(run))
    assert collect_per_query(result)["q1"]["rr"] == 1 / 3


DISTANCES = pd.DataFrame(
    {"query_id": "q1", "doc_id": ["a", "x", "y"], "rank": [1, 2, 3], "score": [0.1, 0.2, 0.9]}
)


@pytest.mark.core
def test_scores_that_rise_with_rank_raise(spark):
    with raises_error(ErrorCode.AMBIGUOUS_ORDER, "order") as caught:
        irspark.evaluate(build_qrels_table(QRELS), DISTANCES)
    assert "order='distance'" in str(caught.value)


@pytest.mark.parametrize(("order", "rr"), [("distance", 1), ("rank", 1), ("score", 1 / 3)])
def test_order_option_selects_sort_key(spark, order, rr):
    result = irspark.evaluate(build_qrels_table(QRELS), DISTANCES, order=order)
    assert collect_per_query(result)["q1"]["rr"] == rr


def test_tied_scores_with_ranks_are_not_treated_as_distances(spark):
    result = irspark.evaluate(build_qrels_table(QRELS), DISTANCES.assign(score=0.1))
    assert collect_per_query(result)["q1"]["rr"] == 1 / 3


def test_id_only_tables_are_unranked_run_and_binary_qrels(spark):
    qrels, run = build_qrels_table(QRELS).drop("relevance"), build_run_table(RUN).drop("score")
    actual = index_by_measure(irspark.evaluate(qrels, run).rows)
    assert (actual["tp/sum"], actual["fn/sum"], "AP" in actual) == (2, 1, False)
    with raises_error(ErrorCode.UNRANKED_RUN, measure="AP"):
        irspark.evaluate(qrels, run, ["AP"])


def test_unrecognized_score_column_requires_run_columns(spark):
    run = build_run_table(RUN).rename_columns(["query_id", "doc_id", "bm25"])
    with raises_error(ErrorCode.MISSING_COLUMN, "run_columns") as caught:
        irspark.evaluate(build_qrels_table(QRELS), run)
    assert "score=bm25" in str(caught.value)
    result = irspark.evaluate(build_qrels_table(QRELS), run, run_columns="score=BM25")
    assert index_by_measure(result.rows)["RR"] == 0.25


def test_depth_and_threshold_truncate_run_but_keep_relevant_count(spark):
    qrels = build_qrels_table([("q1", doc, 1) for doc in "abc"])
    run = build_run_table([("q1", "a", 0.9), ("q1", "x", 0.8), ("q1", "b", 0.5), ("q1", "c", 0.1)])
    for options, counts in (({"depth": 2}, (1, 1, 2)), ({"threshold": 0.5}, (2, 1, 1))):
        row = collect_per_query(irspark.evaluate(qrels, run, **options))["q1"]
        assert (row["tp"], row["fp"], row["fn"]) == counts


def test_swapped_tables_raise_unless_swap_check_is_disabled(spark):
    scores = build_run_table([("q1", f"d{i}", i / 7) for i in range(60)])
    grades = build_run_table([("q1", f"d{i}", float(i % 2)) for i in range(60)])
    with raises_error(ErrorCode.SWAPPED_INPUTS, "swap_check"):
        irspark.evaluate(scores, grades)
    assert index_by_measure(irspark.evaluate(scores, grades, swap_check=False).rows)["tp/sum"] == 53


QUERIES = pa.table(
    {"query_id": ["q1", "q2", "q7"], "language": ["fa", None, "en"], "traffic": [3, 1, 9]}
)


def test_slices_and_weights(spark):
    result = irspark.evaluate(
        build_qrels_table(QRELS),
        build_run_table(RUN),
        ["RR"],
        queries=QUERIES,
        by="Language",
        weight="traffic",
    )
    assert index_by_measure(result.rows)["RR/weighted"] == 0.5 * 3 / 4
    slices = result.slices.where("measure = 'RR' AND average = 'macro'").select(
        "slice", "value", "queries"
    )
    assert sorted(map(tuple, slices.collect())) == [("(none)", 0.0, 1), ("fa", 0.5, 1)]


@pytest.mark.parametrize(
    ("queries", "code", "details"),
    [
        (QUERIES[:1], ErrorCode.UNKNOWN_QUERY, {"missing_count": 1, "query": "q2"}),
        (pa.concat_tables([QUERIES, QUERIES[:1]]), ErrorCode.DUPLICATE_QUERY, {"query": "q1"}),
    ],
)
def test_missing_or_duplicate_query_attributes_raise(spark, queries, code, details):
    with raises_error(code, **details):
        irspark.evaluate(
            build_qrels_table(QRELS), build_run_table(RUN), queries=queries, weight="traffic"
        )
