"""A source is read at one version. A change during the read raises InputError."""

import itertools
import json

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import irspark
from irspark import InputError
from irspark.errors import ErrorCode
from irspark.retrieval.evaluator import RunEvaluator
from tests.backends import parametrize_backends
from tests.support import (
    build_qrels_table,
    build_run_table,
    collect_per_query,
    index_by_measure,
    override_session_settings,
    raises_error,
    spark_only,
    write_input_pair,
    write_parquet,
)

QRELS = [(f"q{q}", "a", 1) for q in range(30)]
RUN = [(f"q{q}", doc, score) for q in range(30) for doc, score in (("a", 2.0), ("b", 1.0))]


@parametrize_backends()
@pytest.mark.parametrize("replaced", ["qrels", "run"])
@pytest.mark.sampled(5)
def test_input_replaced_during_the_read_raises(backend, monkeypatch, replaced):
    paths = dict(
        zip(("qrels", "run"), write_input_pair(backend.directory, QRELS, RUN), strict=True)
    )
    replacements = {
        "qrels": build_qrels_table([(q, "b", 1) for q, _, _ in QRELS]),
        "run": build_run_table(RUN[:9]),
    }
    if backend.bucket:  # modification times are in seconds, so the size must differ
        replacements["qrels"] = replacements["qrels"][1:]
    score_run = RunEvaluator.score_run

    def replace_and_score(*arguments):
        write_parquet(backend.directory / "next", replacements[replaced]).rename(paths[replaced])
        backend.get_uri(paths[replaced])
        return score_run(*arguments)

    monkeypatch.setattr(RunEvaluator, "score_run", replace_and_score)
    with raises_error(ErrorCode.SOURCE_CHANGED) as caught:
        irspark.evaluate(*map(backend.get_uri, paths.values()), spark=backend.spark)
    assert caught.value.details["source"].endswith(f"{replaced}.parquet")


@parametrize_backends("large")
def test_the_manifest_lists_the_files_read(backend):
    qrels, _ = write_input_pair(backend.directory, QRELS, RUN)
    files = [
        write_parquet(backend.directory / f"run/day={i}/a.parquet", build_run_table(RUN[i::2]))
        for i in (0, 1)
    ]
    result = irspark.evaluate(
        backend.get_uri(qrels), backend.get_uri(backend.directory / "run"), spark=backend.spark
    )
    file_records = json.loads(json.dumps(result.manifest))["runs"]["run"]["snapshot"]["files"]
    assert [record[:2] for record in file_records] == [
        [f"day={i}/a.parquet", file.stat().st_size] for i, file in enumerate(files)
    ]


def create_nondeterministic_qrels(spark, directory):
    """Return qrels in which a is relevant on the first read, and b on every later read."""

    def generate_judgments(batches):
        for batch in batches:
            read_count = next(n for n in itertools.count() if not (directory / f"read{n}").exists())
            (directory / f"read{read_count}").touch()
            queries = [f"q{q}" for q in batch["id"].to_pylist()]
            yield pa.RecordBatch.from_pydict(
                {"qid": queries, "docno": ["b" if read_count else "a"] * len(queries)}
            )

    return spark.range(0, 30, 1, 1).mapInArrow(generate_judgments, "qid string, docno string")


@parametrize_backends("hadoop", "s3", "server")
def test_a_dataframe_that_differs_between_reads_is_read_once(backend):
    run = write_parquet(backend.directory / "run.parquet", build_run_table(RUN))
    result = irspark.evaluate(create_nondeterministic_qrels(backend.spark, backend.directory), run)
    assert index_by_measure(result.rows)["RR"] == 1
    assert len(list(backend.directory.glob("read*"))) == 1


@spark_only
@pytest.mark.core
def test_sources_are_verified_if_persist_is_unsupported(spark, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise RuntimeError("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported")

    monkeypatch.setattr(type(spark.range(1)), "persist", raise_unsupported)
    qrels, run = write_input_pair(tmp_path, QRELS, RUN)
    result = irspark.evaluate(qrels, run, output=tmp_path / "out")
    assert {row["rr"] for row in collect_per_query(irspark.load(tmp_path / "out")).values()} == {1}
    with raises_error(ErrorCode.SOURCE_CHANGED):
        irspark.evaluate(create_nondeterministic_qrels(spark, tmp_path), run)
    write_parquet(run, build_run_table(RUN[:2]))
    with raises_error(ErrorCode.SOURCE_CHANGED):
        result.per_query  # noqa: B018


@spark_only
@pytest.mark.core
def test_corrupt_file_of_a_catalog_table_raises(spark, tmp_path):
    for index in (0, 1):
        last_file = write_parquet(tmp_path / f"run/{index}.parquet", build_run_table(RUN[index::2]))
    columns = "query_id string, doc_id string, score double"
    spark.sql(f"CREATE TABLE runs ({columns}) USING parquet LOCATION '{tmp_path}/run'").collect()
    spark.table("runs").where(F.col("score") > 0).createOrReplaceTempView("runs_view")
    try:
        with override_session_settings(spark, {"spark.sql.files.ignoreCorruptFiles": "true"}):
            result = irspark.evaluate(build_qrels_table(QRELS), "table:runs")
            assert index_by_measure(result.rows)["fp/sum"] == 30
            last_file.write_bytes(bytes(last_file.stat().st_size))
            with raises_error(ErrorCode.UNREADABLE_SOURCE) as caught:
                irspark.evaluate(build_qrels_table(QRELS), "table:runs")
            assert caught.value.details["source"].endswith("1.parquet")
            with pytest.raises(InputError, match="ignoreCorruptFiles"):
                irspark.evaluate(build_qrels_table(QRELS), "table:runs_view")
    finally:
        spark.catalog.dropTempView("runs_view")
        spark.sql("DROP TABLE runs").collect()


@parametrize_backends("large", "s3")
def test_empty_temporary_directory_is_ignored_only_with_success_marker(backend):
    qrels = build_qrels_table(QRELS)
    run = write_parquet(backend.directory / "run/a.parquet", build_run_table(RUN)).parent
    (run / "_temporary/0").mkdir(parents=True)
    with raises_error(ErrorCode.INCOMPLETE_SOURCE):
        irspark.evaluate(qrels, backend.get_uri(run), spark=backend.spark)
    (run / "_SUCCESS").touch()
    result = irspark.evaluate(qrels, backend.get_uri(run), spark=backend.spark)
    assert index_by_measure(result.rows)["RR"] == 1
