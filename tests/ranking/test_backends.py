"""Every ranking backend matches a pure-Python ranking, for any partitioning of the rows."""

import math
import random
import time
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, strategies
from pyspark.sql import functions as F

import irspark
from irspark.config.options import Settings
from irspark.dataframe_utils import collect_checked
from irspark.engine.spark import engine as spark_engine
from irspark.errors import ErrorCode
from irspark.measures import parse_measures
from irspark.ranking import rank_all_documents
from irspark.ranking.arrow import backend, bloom_filter, join, map_stage, partitioning, reduce_stage
from irspark.ranking.arrow import rank as arrow_rank
from irspark.ranking.arrow.hashing import hash_text
from irspark.ranking.spec import WindowSpec
from irspark.ranking.sql.rank import rank_by_window
from irspark.ranking.sql.windows import add_sql_windows
from irspark.ranking.windows import add_windows
from irspark.retrieval import per_query
from irspark.retrieval.diagnostic_aggregates import prepare_judgments
from irspark.retrieval.evaluator import RunEvaluator, create_evaluator
from irspark.sources.formats import parquet
from tests.backends import force_large_input_paths
from tests.support import (
    build_qrels_table,
    build_run_table,
    classic_only,
    generate_evaluation,
    index_by_measure,
    local_only,
    override_session_settings,
    raises_error,
    rank_documents,
    seeds,
    spark_only,
    write_input_pair,
    write_parquet,
)

THIRTY_MEASURES = [
    "P.5,10,20",
    "recall.5,10,20",
    "ndcg_cut",
    "map_cut",
    "success",
    "bpref",
    "Rprec",
    "infAP",
]


def write_run_files(directory, run, layout, rng):
    if layout == "sorted":
        run = sorted(run, key=lambda row: (row[0], -row[2]))
    if layout == "partly non-contiguous":
        run = run[3:] + run[:3]
        run.insert(0, run.pop(len(run) // 2))
    if layout == "shuffled":
        run = rng.sample(run, len(run))
    offsets = [0, *sorted(rng.sample(range(1, len(run)), rng.randint(0, 5))), len(run)]
    for start, stop in pairwise(offsets):
        name = (
            f"{rng.random()}.parquet" if layout == "files in any order" else f"{start:06}.parquet"
        )
        write_parquet(
            directory / name, build_run_table(run[start:stop]), row_group_size=rng.randint(20, 300)
        )
    return directory


def collect_top_ranks(ranks, max_rank):
    return {(row.query, row.doc): row.rank for row in ranks.where(f"rank <= {max_rank}").collect()}


@pytest.mark.core
@given(
    seed=seeds,
    layout=strategies.sampled_from(
        ["sorted", "grouped", "files in any order", "partly non-contiguous", "shuffled"]
    ),
)
@example(seed=2, layout="partly non-contiguous")
def test_all_backends_match_reference_ranks(engine, tmp_path_factory, seed, layout):
    rng = random.Random(seed)
    qrels, unique_rows = generate_evaluation(seed, queries=60)
    run = list(unique_rows)
    # Insert duplicates whose scores are no higher than the originals'.
    for index in sorted(rng.sample(range(len(run)), 4), reverse=True):
        run.insert(index, (*run[index][:2], run[index][2] - rng.randint(0, 1)))
    rankings = rank_documents(unique_rows)
    expected_ranks = {
        (query, doc): rank for query, docs in rankings.items() for rank, doc in enumerate(docs, 1)
    }
    row_counts = Counter(query for query, _, _ in run)
    expected = {}
    for query in {row[0] for row in qrels} | rankings.keys():
        dcg = sum(
            grade / math.log2(expected_ranks[query, doc] + 1)
            for judged_query, doc, grade in qrels
            if judged_query == query and (query, doc) in expected_ranks
        )
        result_count = len(rankings.get(query, ()))
        expected[query] = (round(dcg, 9), result_count, row_counts[query] - result_count)

    with pytest.MonkeyPatch.context() as patch, engine.open_scoped_engine() as scoped_engine:
        patch.setattr(parquet, "BATCH_ROWS", rng.choice([1, 7, 50, 1000]))
        patch.setattr(map_stage, "BLOCK_ROWS", rng.choice([1, 40, 1000]))
        patch.setattr(reduce_stage, "RANKED_ROWS", rng.choice([1, 40, 1000]))
        patch.setattr(join, "SLICE_ROWS", rng.choice([1, 40, 1000]))
        patch.setattr(per_query, "MAX_NON_CONTIGUOUS_QUERIES", rng.choice([3, 1000]))
        patch.setattr(spark_engine, "_BATCH_BYTES", 1)
        for name in ("MAX_WRITE_BYTES", "MIN_READ_BYTES", "MAX_READ_BYTES"):
            patch.setattr(partitioning, name, rng.choice([2000, 1 << 20]))
        if seed % 2 == 0:
            force_hash_collisions(patch)
        evaluator = create_evaluator(scoped_engine, build_qrels_table(qrels), Settings(["DCG"]))
        directory = write_run_files(tmp_path_factory.mktemp("run"), run, layout, rng)
        table = evaluator.load_runs({"run": directory})["run"]
        large_run = replace(table, size_bytes=1 << 30)
        pool_depth = rng.choice([0, 1, 4])
        expected_pool = {pair: rank for pair, rank in expected_ranks.items() if rank <= pool_depth}
        batch_settings = {
            "spark.sql.execution.arrow.maxRecordsPerBatch": str(rng.choice([1, 9, 500]))
        }
        with override_session_settings(engine.spark, batch_settings):
            for variant in (
                table,
                large_run,
                replace(large_run, _row_groups=None, size_bytes=None),
            ):
                ranks = evaluator.rank_run(scoped_engine.cache_scope, variant, pool_depth)
                assert collect_top_ranks(ranks, pool_depth) == expected_pool
                patch.setattr(RunEvaluator, "_validate_scores", lambda _, scores, labels: scores)
                (scores,) = evaluator.score_run(
                    scoped_engine.cache_scope, variant, evaluator.build_scorer(variant)
                )
                assert collect_query_values(scores) == expected
        large_spec = evaluator.build_ranking_spec(large_run)
        all_ranks = rank_all_documents(scoped_engine.cache_scope, large_run, large_spec)
        assert collect_top_ranks(all_ranks, len(run)) == expected_ranks
        spec = replace(evaluator.build_ranking_spec(table), pool_depth=pool_depth)
        sql_ranks = rank_by_window(scoped_engine, table.frame, evaluator.qrels.frame, spec, False)
        judged = evaluator.join_judgments(scoped_engine.cache_scope, table, sql_ranks)
        sql_scores = evaluator.score_judgments(table, judged, evaluator.build_scorer(table))
        assert collect_query_values(sql_scores) == expected
        assert collect_top_ranks(sql_ranks, pool_depth) == expected_pool


def collect_query_values(scores):
    """Return each query's DCG, which depends on all relevant ranks, and its row counts."""
    return {
        row.query: (round(row.dcg, 9), row["_listed"], row["_repeats"])
        for row in scores.frame.collect()
    }


def force_hash_collisions(patch):
    def compute_weak_hash(texts):
        return hash_text(texts) & np.uint64(3 << 62)

    for module in (arrow_rank, join, partitioning, reduce_stage, bloom_filter):
        patch.setattr(module, "hash_text", compute_weak_hash)


@pytest.fixture
def large_input(monkeypatch):
    force_large_input_paths(monkeypatch)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 500)


def generate_tables(seed):
    qrels, run = generate_evaluation(seed)
    return build_qrels_table(qrels), build_run_table(run)


def get_backend_name(result):
    return result.manifest["runs"][result.runs[0]]["path"]


@pytest.mark.parametrize("options", [{}, {"order": "distance", "threshold": 2}, {"order": "rank"}])
def test_arrow_cast_matches_sql_cast(spark, tmp_path, monkeypatch, options):
    rng = random.Random(1)
    rows = [
        (q, d, float(5 - r // 3), r)
        for q in range(40)
        for r, d in enumerate(rng.sample(range(30), 12))
    ]
    schema = pa.schema(
        {"qid": pa.int16(), "docno": pa.uint32(), "score": pa.float32(), "rank": pa.int64()}
    )
    run = write_parquet(
        tmp_path / "run.parquet", pa.table(list(zip(*rows, strict=True)), schema=schema)
    )
    qrels = build_qrels_table([(str(q), str(d), 1) for q in range(40) for d in range(0, 30, 4)])
    expected = irspark.evaluate(qrels, run, **options).rows
    force_large_input_paths(monkeypatch)
    result = irspark.evaluate(qrels, run, **options)
    assert (result.rows, get_backend_name(result)) == (expected, "arrow")


@spark_only
def test_all_measure_families_match_across_backends(spark, monkeypatch):
    qrels, run = generate_tables(seed=9)
    measures = ["all_trec", "ERR@5", "RBP", "Judged@10"]
    sql_result = irspark.evaluate(qrels, run, measures)
    force_large_input_paths(monkeypatch)
    result = irspark.evaluate(qrels, run, measures)
    assert (get_backend_name(sql_result), get_backend_name(result)) == ("sql", "arrow")
    assert index_by_measure(result.rows) == pytest.approx(
        index_by_measure(sql_result.rows), abs=1e-12
    )


@pytest.mark.parametrize(
    ("last_row", "code", "details"),
    [
        (("q0", "5", 0.0), ErrorCode.DUPLICATE_DOCUMENT, {"query": "q0", "doc": "5"}),
        ((None, "x", 0.0), ErrorCode.INVALID_VALUE, {"column": "query_id"}),
        (("q3", "x", None), ErrorCode.INVALID_VALUE, {"column": "score"}),
    ],
)
def test_invalid_non_contiguous_row_raises(spark, tmp_path, large_input, last_row, code, details):
    qrels, run = generate_evaluation(3)
    with raises_error(code, **details):
        irspark.evaluate(*write_input_pair(tmp_path, qrels, [*run, last_row]))


@pytest.mark.parametrize("order", ["score", "distance"])
def test_negative_zero_meets_a_threshold_of_zero(spark, tmp_path, large_input, order):
    run = [(f"q{q}", doc, zero) for q in range(5) for doc, zero in (("a", -0.0), ("b", 0.0))]
    paths = write_input_pair(tmp_path, [(query, doc, 1) for query, doc, _ in run], run)
    counts = irspark.evaluate(*paths, threshold=0, order=order).rows[:3]
    assert [row["value"] for row in counts] == [10, 0, 0]
    assert [row.tp for row in irspark.thresholds(*paths, order=order).curve.collect()] == [10]


@classic_only
@pytest.mark.parametrize("large_strings", ["false", "true"])
def test_text_run_decoded_by_spark_matches_dataframe_run(
    spark, tmp_path, large_input, large_strings
):
    qrels, run = generate_evaluation(5)
    (tmp_path / "run.txt").write_text("".join(f"{q} Q0 {d} 0 {s} tag\n" for q, d, s in run))
    expected = irspark.evaluate(
        build_qrels_table(qrels), spark.createDataFrame(build_run_table(run))
    ).rows
    with override_session_settings(
        spark, {"spark.sql.execution.arrow.useLargeVarTypes": large_strings}
    ):
        assert irspark.evaluate(build_qrels_table(qrels), tmp_path / "run.txt").rows == expected


@classic_only
def test_truncated_collect_raises(spark, monkeypatch):
    """When out of memory, the JVM closes its socket, which PySpark treats as the end of rows."""
    frame = spark.range(3)
    original_collect = type(frame).collect
    monkeypatch.setattr(type(frame), "collect", lambda self: original_collect(self)[:-1])
    with pytest.raises(MemoryError, match="driver-memory"):
        collect_checked(frame)


@classic_only
def test_warning_names_unmet_arrow_requirement(spark, large_input, monkeypatch):
    qrels, run = generate_tables(seed=4)
    arrow_result = irspark.evaluate(qrels, run)
    small_yarn = {"spark.master": "yarn"}
    monkeypatch.setattr(
        spark_engine.ClassicSparkEngine, "_get_setting", lambda _, name: small_yarn.get(name)
    )
    sql_result = irspark.evaluate(qrels, run)
    assert (get_backend_name(arrow_result), get_backend_name(sql_result), sql_result.rows) == (
        "arrow",
        "sql",
        arrow_result.rows,
    )
    assert sql_result.notices[len(arrow_result.notices) :] == [
        "Ranking would be faster with spark.executor.memoryOverhead=934m."
    ]


@pytest.mark.parametrize("grouped_row_count", [0, 1500])
def test_run_with_shuffled_suffix_matches_grouped_run(
    spark, tmp_path, large_input, grouped_row_count
):
    qrels, run = generate_evaluation(4, queries=2000)
    grouped = irspark.evaluate(*write_input_pair(tmp_path, qrels, run))
    run[grouped_row_count:] = random.Random(0).sample(
        run[grouped_row_count:], len(run) - grouped_row_count
    )
    (tmp_path / "run.txt").write_text("".join(f"{q} Q0 {d} 0 {s} tag\n" for q, d, s in run))
    shuffled = irspark.evaluate(tmp_path / "qrels.parquet", tmp_path / "run.txt")
    assert (shuffled.rows, get_backend_name(shuffled)) == (grouped.rows, "arrow")


@spark_only
@pytest.mark.core
def test_queries_spanning_files_are_not_recomputed(spark, tmp_path, large_input, monkeypatch):
    qrels, run = generate_evaluation(8, queries=300)
    expected = irspark.evaluate(build_qrels_table(qrels), build_run_table(run)).rows
    for start, stop in pairwise([*(len(run) * i * i // 400 for i in range(20)), len(run)]):
        padding = {"padding": "x" * start}  # files are identified by their sizes
        rows = build_run_table(run[start:stop]).replace_schema_metadata(padding)
        write_parquet(tmp_path / f"{start}.parquet", rows)
    with override_session_settings(spark, {"spark.sql.files.openCostInBytes": "1"}):
        frame = spark.read.parquet(str(tmp_path))
        joined = frame.join(frame.select("query_id").distinct(), "query_id")
        assert irspark.evaluate(build_qrels_table(qrels), joined).rows == expected
        monkeypatch.delattr(per_query.PerQueryScores, "recompute_queries")
        assert irspark.evaluate(build_qrels_table(qrels), frame).rows == expected


@classic_only
def test_non_contiguous_query_with_non_utf8_id_is_scored(spark, large_input):
    def create_binary_id_frame(table):
        return spark.createDataFrame(table).withColumn("query_id", F.unhex("query_id")).coalesce(1)

    run = [("61", "a", 1.0), ("e9", "a", 2.0), ("62", "a", 1.0), ("e9", "b", 1.0), ("63", "a", 1.0)]
    tables = (
        create_binary_id_frame(build_qrels_table([("e9", "b", 1)])),
        create_binary_id_frame(build_run_table(run)),
    )
    values = index_by_measure(irspark.evaluate(*tables, ["AP"]).rows)
    assert (values["recall"], values["AP"]) == (1, 0.5)
    with raises_error(ErrorCode.INVALID_ENCODING, "audit", value="e9"):
        irspark.evaluate(*tables, ["AP"], audit=30)


def test_incomplete_bloom_filter_does_not_change_results(spark, tmp_path, monkeypatch):
    """Fragments of the filter may be lost in transit, or the qrels may differ when recomputed."""
    paths = write_input_pair(tmp_path, *generate_evaluation(6))
    expected = irspark.evaluate(*paths).rows
    force_large_input_paths(monkeypatch)
    empty = bloom_filter.BloomFilter(0)
    monkeypatch.setattr(backend.ArrowBackend, "_broadcast_filter", staticmethod(lambda: empty))
    assert irspark.evaluate(*paths).rows == expected


@classic_only
def test_nondeterministic_partitioning_does_not_change_results(spark, large_input):
    qrels, run = generate_evaluation(7, queries=300)
    expected = irspark.evaluate(build_qrels_table(qrels), build_run_table(run), ["AP"]).rows
    clock_udf = F.udf(lambda: time.time_ns() // 1000 % 3, "int").asNondeterministic()
    frame = spark.createDataFrame(build_run_table(run)).repartition(3, clock_udf())
    assert irspark.evaluate(build_qrels_table(qrels), frame, ["AP"]).rows == expected


@local_only
def test_several_runs_share_one_read_of_the_qrels(spark, tmp_path, large_input, monkeypatch):
    qrels, run = write_input_pair(tmp_path, *generate_evaluation(1))
    scanned = []
    original_iter_batches = pq.ParquetFile.iter_batches

    def iter_batches(file, *arguments, **options):
        scanned.append(options["columns"])
        return original_iter_batches(file, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches)
    irspark.evaluate(
        qrels,
        dict.fromkeys("abc", run),
        THIRTY_MEASURES,
        model_qrels=build_qrels_table([("q0", "5", 1)]),
    )
    assert sum("score" in columns for columns in scanned) == 3
    assert sum("relevance" in columns for columns in scanned) == 2  # once more for the agreement


def test_extra_measures_add_no_plan_operators(engine, tmp_path, capsys):
    qrels, run = write_input_pair(tmp_path, *generate_evaluation(1))
    assert sum(len(parse_measures(name)) for name in THIRTY_MEASURES) == 30
    operators = ("Scan", "Exchange", "DataSourceExec", "Repartition", "MapPartitions")
    operator_counts = []
    for measures in ((), THIRTY_MEASURES):
        evaluator = create_evaluator(engine, qrels, Settings(measures))
        table = replace(evaluator.load_runs({"run": run})["run"], size_bytes=None, _row_groups=None)
        scorer, spec = evaluator.build_scorer(table), evaluator.build_ranking_spec(table)
        (judged,) = evaluator.ranker.join_labels(
            engine.cache_scope, table, spec, scorer.plan.stages[0]
        )
        scorer.aggregate(engine, *prepare_judgments(judged)).explain()
        plan = capsys.readouterr().out
        operator_counts.append([plan.count(operator) for operator in operators])
    assert operator_counts[0] == operator_counts[1] != [0] * 5


@local_only
@given(seed=seeds)
def test_arrow_windows_match_sql_windows(engine, seed):
    rng = random.Random(seed)
    rows = [
        (
            f"q{q}",
            rank if rng.random() < 0.7 else None,
            float(rank),
            rng.choice([None, -1.5, 2.0, 7.0]),
            rng.choice([None, 0.1, 3.0]),
        )
        for q in range(9)
        for rank in range(1, rng.randint(2, 12))
    ]
    frame = engine.spark.createDataFrame(
        rows, "query string, rank int, grade double, sort_key double, v double"
    )
    windows = {
        "total": WindowSpec("total", "v"),
        "position": WindowSpec("position", by="sort_key"),
        "by_rank": WindowSpec("running", "v", "rank"),
        "tied": WindowSpec("running", "v", "sort_key"),
        "by_two_columns": WindowSpec("running", "v", "rank", "sort_key"),
    }
    key_types = {"query": "string", "grade": "double", "rank": "int"}
    actual, expected = (
        windowed.select(*key_types, *windows)
        .orderBy("query", "grade")
        .toPandas()[list(windows)]
        .to_numpy(float)
        for windowed in (
            add_windows(engine, frame, windows, key_types),
            add_sql_windows(frame, windows),
        )
    )
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@given(strategies.lists(strategies.text(max_size=90), min_size=1, max_size=20))
@example(["", "a" * 8, "a" * 64, "a" * 65, "b" * 200])
def test_hash_is_independent_of_batch(texts):
    batch_hashes = hash_text(pa.array(["pad", *texts])[1:])
    assert batch_hashes.tolist() == [hash_text(pa.array([text]))[0] for text in texts]
    assert batch_hashes.tolist() == hash_text(pa.array(texts, pa.large_string())).tolist()
