"""Each list must be one system's ranking, from its first rank down."""

import json
import random
from contextlib import nullcontext
from itertools import combinations

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irspark
from irspark.errors import ErrorCode
from tests.backends import force_large_input_paths
from tests.support import index_by_measure, raises_error, seeds, write_parquet

QRELS = {"q1": {"a": 1}, "q2": {"c": 1}}


@pytest.fixture(params=["small", "large"])
def evaluate_rr(request, spark, tmp_path, monkeypatch):
    """Return a function that gives the RR of a run with these columns, on each backend."""
    if request.param == "large":
        force_large_input_paths(monkeypatch)

    def evaluate(columns, **options):
        ids = {"query_id": ["q1", "q1", "q2", "q2"], "doc_id": ["b", "a", "c", "d"]}
        run = write_parquet(tmp_path / "run.parquet", pa.table(ids | columns))
        return irspark.evaluate(QRELS, run, ["RR"], spark=spark, **options)["RR"]

    return evaluate


ALL_LISTS_INCOMPLETE = {"incomplete_count": 2, "list_count": 2}


@pytest.mark.parametrize(
    ("columns", "options", "details"),
    [
        (
            {"rank": [1, 2, 1, 1], "score": [2, 1, 2, 1]},
            {},
            {"rank_origin": "the column 'rank'", "value": 1, "values": ["c", "d"]},
        ),
        ({"position": [1, 2, 1, 1]}, {}, {"rank_origin": "the column 'position'", "value": 1}),
        ({"rank": [1, 2, 1, 1], "distance": [1, 2, 1, 2]}, {"order": "distance"}, {"value": 1}),
        ({"rank": [11, 12, 2, 3]}, {}, ALL_LISTS_INCOMPLETE),
        ({"rank": [1, 9, 1, 5], "score": [2, 1, 2, 1]}, {}, ALL_LISTS_INCOMPLETE),
    ],
)
def test_duplicate_or_incomplete_ranks_raise(evaluate_rr, columns, options, details):
    with raises_error(ErrorCode.INVALID_RANKS, "list_check", **details):
        evaluate_rr(columns, **options)


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"rank": [0, 1, 0, 1]}, {}, 0.75),
        ({"rank": [1, 3, 4, 5]}, {}, 0.75),
        ({"rank": [1.5] * 4, "score": [1] * 4}, {}, 0.5),
        ({"rank": [1, 2, 1, 1], "score": [2, 1, 1, 1]}, {"order": "rank"}, 0.5),
        ({"rank": [0, 0, 0, 0], "score": [2, 1, 2, 1]}, {"order": "score"}, 0.75),
        ({"rank": [10, 20, 10, 10]}, {"list_check": False}, 0.5),
    ],
)
def test_valid_ranks_are_accepted(evaluate_rr, columns, options, expected):
    assert evaluate_rr(columns, **options) == expected


def build_expectation(lists, has_scores):
    """Return a context manager that expects the documented outcome for `lists` of (rank, score)."""
    pairs = [pair for results in lists for pair in combinations(results, 2)]
    if any(a[0] == b[0] and (a[1] != b[1] or not has_scores) for a, b in pairs):
        return raises_error(ErrorCode.INVALID_RANKS, incomplete_count=None)
    rank_lists = [[rank for rank, _ in results] for results in lists]
    incomplete = [
        ranks
        for ranks in rank_lists
        if min(ranks) > 1 or sum(ranks) >= len(ranks) * (len(ranks) + 1)
    ]
    if 2 * len(incomplete) > len(lists):
        return raises_error(ErrorCode.INVALID_RANKS, list_count=len(lists))
    has_inversion = any((a[0] - b[0]) * (a[1] - b[1]) > 0 for a, b in pairs)
    return (
        raises_error(ErrorCode.AMBIGUOUS_ORDER, "order")
        if has_scores and has_inversion
        else nullcontext()
    )


@given(seed=seeds, has_scores=st.booleans(), is_large=st.booleans())
def test_rank_validation_matches_reference_rules(spark, seed, has_scores, is_large):
    rng = random.Random(seed)
    sample_ranks = rng.choice([rng.sample, rng.sample, rng.choices])
    lists = [
        [
            (rank, -rank // 2 + (rng.random() < 0.1))
            for rank in sample_ranks(range(5), k=rng.randint(1, 3))
        ]
        for _ in range(rng.randint(1, 4))
    ]
    run = [
        {"qid": f"q{number}", "docno": f"d{index}", "rank": rank, "score": score}
        for number, results in enumerate(lists, 1)
        for index, (rank, score) in enumerate(results)
    ]
    columns = {} if has_scores else {"score": "none"}
    with pytest.MonkeyPatch.context() as patch, build_expectation(lists, has_scores):
        if is_large:
            force_large_input_paths(patch)
        irspark.evaluate(QRELS, run, ["tp"], spark=spark, run_columns=columns or None)


@pytest.mark.parametrize(
    ("column", "values", "option"),
    [
        ("Model Name", ["x", "x", "x", "y"], "--split-by 'Model Name'"),
        ("bucket", [1, 1, 1, None], "--split-by bucket"),
        ("dataset", ["x", "x", "x", "y"], "query=dataset+query_id"),
        ("request_id", [1, 1, 2, 3], "request=request_id"),
    ],
)
def test_column_that_varies_within_query_raises(cli, score, tmp_path, column, values, option):
    ids = {"query_id": ["q1", "q1", "q2", "q2"], "doc_id": ["b", "a", "c", "d"]}
    run = write_parquet(
        tmp_path / "run.parquet", pa.table({**ids, "score": [2, 1, 2, 1], column: values})
    )
    (qrels := tmp_path / "qrels").write_text("q1 0 a 1\nq2 0 c 1\n")
    result = cli("evaluate", "--qrels", qrels, "--run", run)
    result.assert_error(ErrorCode.MIXED_RUNS, column=column)
    assert result.error.details["scope"].details["query"] == "q2"
    assert option in result.err and f"{column.lower()}=none" in result.err
    assert score(qrels, run, f"--run-columns={column}=none")["RR"] == 0.75
    cli("convert", "--run", run, "--output", tmp_path / "converted").assert_error(
        ErrorCode.MIXED_RUNS, column=column
    )


def test_query_and_document_attribute_columns_are_accepted(spark):
    run = {
        "query_id": ["q1", "q1", "q2"],
        "doc_id": ["b", "a", "c"],
        "score": [2, 1, 1],
        "request_id": [1, 1, 2],
        "model": ["en", "en", "de"],
        "car_model": ["x", "y", "z"],
        "published_date": ["2026", "2027", "2027"],
    }
    assert irspark.evaluate(QRELS, run, ["RR"], spark=spark)["RR"] == 0.75
    with raises_error(ErrorCode.MISSING_COLUMN, "run_columns", column="modle"):
        irspark.evaluate(QRELS, run, spark=spark, run_columns="modle=none")


def test_qrels_with_several_splits_raise(spark):
    qrels = {"user_id": [1, 1], "item_id": [7, 8], "rating": [1, 1], "split": ["train", "test"]}
    with raises_error(
        ErrorCode.MIXED_RUNS, "qrels_where", column="split", values=["test", "train"]
    ):
        irspark.evaluate(qrels, {1: [8]}, spark=spark)


@pytest.mark.parametrize("rank", [0, 1])
def test_concatenated_trec_runs_raise_except_in_trec_eval(cli, tmp_path, rank):
    (qrels := tmp_path / "qrels").write_text("q1 0 a 1\n")
    (run := tmp_path / "run").write_text(f"q1 Q0 a {rank} 0.9 dense\nq1 Q0 b {rank} 12 bm25\n")
    cli("evaluate", "--qrels", qrels, "--run", run).assert_error(
        ErrorCode.MIXED_RUNS, "split_by", column="tag", values=["bm25", "dense"]
    )
    assert "recip_rank            \tall\t0.5000" in cli("trec-eval", qrels, run).out


def test_classifier_table_with_two_models_raises(cli, tmp_path):
    (table := tmp_path / "table.csv").write_text(
        "algorithm,label,predicted\nlinear,1,0\nlinear,0,0\nforest,1,1\nforest,0,0\n"
    )
    result = cli("classify", table)
    result.assert_error(ErrorCode.MIXED_RUNS, "table_where", column="algorithm")
    assert "algorithm=none" in result.err
    for option in ("--table-columns=algorithm=none", "--by=algorithm"):
        rows = cli("classify", table, option, "--format=json").json
        assert index_by_measure(row for row in rows if not row.get("by"))["accuracy/None"] == 0.75


def test_concatenated_trec_runs_with_one_tag_raise(cli, tmp_path):
    (qrels := tmp_path / "qrels").write_text("q1 0 a 1\n")
    (run := tmp_path / "run").write_text(
        "q1 Q0 a 1 0.9 t\nq1 Q0 b 2 0.8 t\nq1 Q0 c 1 0.7 t\nq1 Q0 d 2 0.6 t\n"
    )
    cli("evaluate", "--qrels", qrels, "--run", run).assert_error(
        ErrorCode.INVALID_RANKS, "list_check", value=1
    )
    run.write_text("q1 Q0 a 1 0.9 t\nq1 Q0 b 1 0.8 t\n")  # constant placeholder ranks
    assert cli("evaluate", "--qrels", qrels, "--run", run).status == 0


@pytest.mark.parametrize("file_format", ["jsonl", "parquet"])
def test_nested_system_field_that_varies_raises(spark, tmp_path, file_format):
    rows = [
        {"qid": "q1", "docno": doc, "score": score, "meta": {"model": model}}
        for doc, score, model in [("a", 1, "bm25"), ("b", 2, "dense")]
    ]
    run = write_parquet(tmp_path / "run", pa.Table.from_pylist(rows))
    if file_format == "jsonl":
        run.write_text("\n".join(map(json.dumps, rows)))
    with raises_error(ErrorCode.MIXED_RUNS, "split_by", column="meta.model"):
        irspark.evaluate(QRELS, run, spark=spark)
    result = irspark.evaluate(QRELS, run, ["RR"], spark=spark, run_columns="meta.model=none")
    assert result["RR"] == 0.25


def test_score_column_with_distance_name_requires_order_option(spark):
    run = {"qid": ["q1", "q1"], "docno": ["a", "b"], "cosine_distance": [0.1, 0.5]}
    options = {"spark": spark, "run_columns": "score=cosine_distance"}
    with raises_error(ErrorCode.AMBIGUOUS_ORDER, "order", column="cosine_distance"):
        irspark.evaluate(QRELS, run, **options)
    assert irspark.evaluate(QRELS, run, ["RR"], order="distance", **options)["RR"] == 0.5


def test_splits_with_disjoint_queries_raise(spark):
    qrels = {"1": {"a": 1}, "2": {"a": 1}}
    run = {"query_id": ["1", "2"], "doc_id": ["a", "a"], "score": [1, 1], "dataset": ["x", "y"]}
    options = {"split_by": "dataset", "spark": spark}
    with raises_error(ErrorCode.NO_COMMON_IDS, "by", "split_by", column="dataset"):
        irspark.evaluate(qrels, run, ["RR"], **options)
    assert irspark.evaluate(qrels, run, ["RR"], missing="skip", **options)["x", "RR"] == 1
    assert irspark.evaluate(qrels, run, ["RR"], list_check=False, **options)["x", "RR"] == 0.5


def test_stored_result_reopens_qrels_without_mixed_split_check(spark, tmp_path):
    (qrels := tmp_path / "qrels.csv").write_text("qid,doc_id,grade,split\n1,a,1,dev\n1,b,1,test\n")
    (run := tmp_path / "run.csv").write_text("qid,doc_id,score\n1,a,1\n")
    output = tmp_path / "result"
    irspark.evaluate(qrels, run, ["RR"], qrels_columns="split=none", output=output, spark=spark)
    manifest = output / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"split": "none"', ""))
    assert "FN" in repr(irspark.explain(output, query="1", spark=spark))
