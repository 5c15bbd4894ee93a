"""Delta and Iceberg tables, as their own libraries write them. tests/system covers Spark."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform

import irspark
from irspark.errors import ErrorCode
from irspark.retrieval.evaluator import RunEvaluator
from tests.backends import parametrize_backends
from tests.support import (
    ENGINE,
    assert_matches_nist,
    build_nist_arguments,
    build_qrels_table,
    build_run_table,
    index_by_measure,
    local_only,
    raises_error,
    write_dl19_parquet,
)

QRELS = build_qrels_table([("q1", "a", 1), ("q2", "a", 1)])
DAYS = {"q1": "2027-01-01", "q2": "é 1+1"}
FORMATS = ["delta", "iceberg"]


def build_daily_run(*docs):
    """Return a run in which each query has the ranking `docs`."""
    rows = build_run_table(
        [(query, doc, -float(i)) for query in DAYS for i, doc in enumerate(docs)]
    )
    return rows.append_column("day", pa.array([DAYS[q] for q in rows["query_id"].to_pylist()]))


class LakehouseTable:
    """A Delta or Iceberg table, created with `initial_rows`."""

    def __init__(self, table_format, root, initial_rows, partition=None):
        self.table_format, self.root, self.partition = table_format, root, partition
        self.data_directory = root / "data" if table_format == "iceberg" else root
        if table_format == "iceberg":
            catalog = SqlCatalog("tests", uri="sqlite:///:memory:")
            catalog.create_namespace("search")
            self.iceberg_table = catalog.create_table(
                "search.t", initial_rows.schema, location=root.as_uri()
            )
            with self.iceberg_table.update_spec() as spec:
                partition and spec.add_identity(partition)
        self.write(initial_rows, "append")

    def write(self, rows, mode="overwrite"):
        if self.table_format == "iceberg":
            getattr(self.iceberg_table, mode)(rows)
        else:
            write_deltalake(self.root, rows, mode=mode, partition_by=self.partition)

    def delete(self, condition):
        (self.iceberg_table if self.table_format == "iceberg" else DeltaTable(self.root)).delete(
            condition
        )

    def get_version(self):
        if self.table_format == "iceberg":
            return self.iceberg_table.current_snapshot().snapshot_id
        return DeltaTable(self.root).version()


def write_compacted_table(root, deleted_rows, live_rows, partition=None):
    """Write a Delta log of a checkpoint, a compaction of commits 1 and 2, and one more commit."""
    chunk_size = len(live_rows) // 3
    write_deltalake(root, deleted_rows, partition_by=partition)
    DeltaTable(root).create_checkpoint()
    write_deltalake(root, live_rows[:chunk_size], mode="overwrite")
    write_deltalake(root, live_rows[chunk_size : 2 * chunk_size], mode="append")
    DeltaTable(root).compact_logs(1, 2)
    write_deltalake(root, live_rows[2 * chunk_size :], mode="append")


@pytest.fixture(params=FORMATS)
def table(request, tmp_path):
    """Each query's live ranking is b, a."""
    table = LakehouseTable(
        request.param, tmp_path / "run", build_daily_run("deleted1", "deleted2"), "day"
    )
    table.write(build_daily_run("x", "b", "a"))
    table.delete("doc_id = 'x'")
    return table


def evaluate_run(run, spark=None):
    """Return the RR and the false positive count of `run`."""
    values = index_by_measure(irspark.evaluate(QRELS, {"run": run}, spark=spark).rows)
    return values["RR"], values["fp/sum"]


@local_only
@parametrize_backends("s3", "large")
@pytest.mark.sampled(5)
def test_live_rows_are_read_by_path_and_by_partition(backend, table):
    assert (
        evaluate_run(table.root, backend.spark)
        == evaluate_run(table.data_directory, backend.spark)
        == (0.5, 2)
    )
    partitions = sorted(table.data_directory.glob("day=*"))
    assert [evaluate_run(partition, backend.spark) for partition in partitions] == [(0.25, 1)] * 2
    with raises_error(ErrorCode.EMPTY_SOURCE):
        evaluate_run(table.data_directory / "day=1999-01-01", backend.spark)


@local_only
def test_catalog_table_is_read_and_its_version_recorded(spark, table):
    spark.sql(f"CREATE TABLE runs USING {table.table_format} LOCATION '{table.root}'").collect()
    try:
        for source in (table.root, "table:runs", f"table:{table.table_format}.`{table.root}`"):
            result = irspark.evaluate(QRELS, {"run": source})
            recorded = result.manifest["runs"]["run"]["snapshot"]
            assert recorded == {"format": table.table_format, "version": table.get_version()}
            assert index_by_measure(result.rows)["fp/sum"] == 2
    finally:
        spark.sql("DROP TABLE runs").collect()


@local_only
def test_concurrent_commit_is_not_read(spark, table, monkeypatch):
    evaluate_datasets = RunEvaluator.evaluate_datasets
    monkeypatch.setattr(
        RunEvaluator,
        "evaluate_datasets",
        lambda *a: table.write(build_daily_run("a")) or evaluate_datasets(*a),
    )
    assert evaluate_run(table.root) == (0.5, 2)


@local_only
def test_missing_data_file_raises(spark, table):
    for file in next(table.data_directory.glob("day=2*")).iterdir():
        file.unlink()
    with raises_error(ErrorCode.UNREADABLE_SOURCE):
        evaluate_run(table.root)


def test_data_files_are_never_read_as_plain_parquet(spark, table, tmp_path):
    file = next(table.data_directory.glob("day=2*/*.parquet"))
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.parquet").symlink_to(file)
    parquet_table = f"table:parquet.`{file.parent}`"
    link_directories = [] if ENGINE == "connect" else [tmp_path / "links"]
    for source in (
        file,
        table.data_directory / "day=*",
        table.data_directory / "*/*.parquet",
        parquet_table,
        *link_directories,
    ):
        with raises_error(ErrorCode.INVALID_PATH, table_format=table.table_format.title()):
            evaluate_run(source)


@pytest.mark.skipif(ENGINE == "local", reason="needs no package")
def test_missing_spark_package_raises(spark, table):
    package = {"delta": "io.delta:delta-spark", "iceberg": "org.apache.iceberg:iceberg-spark"}
    for source in (table.root, next(table.data_directory.glob("day=2*"))):
        with raises_error(ErrorCode.MISSING_DEPENDENCY) as caught:
            evaluate_run(source)
        assert f"--packages {package[table.table_format]}" in str(caught.value)


@local_only
def test_iceberg_derived_partition_copy_and_ambiguous_metadata_raise(spark, tmp_path):
    table = LakehouseTable("iceberg", tmp_path / "run", build_daily_run("b", "a"))
    with table.iceberg_table.update_spec() as spec:
        spec.add_field("query_id", BucketTransform(2), "bucket")
    table.write(build_daily_run("b", "a"))
    with raises_error(ErrorCode.INVALID_PATH, column="bucket"):
        evaluate_run(next(table.data_directory.glob("bucket=*")))
    with raises_error(ErrorCode.INVALID_PATH, path=table.root.as_uri()):
        evaluate_run(shutil.copytree(table.root, tmp_path / "copy"))

    current = max(table.root.glob("metadata/*.json"))
    shutil.copy(current, current.with_name(current.name[:6] + "uncommitted.metadata.json"))
    with raises_error(ErrorCode.INCONSISTENT_SOURCE):
        evaluate_run(table.root)
    assert evaluate_run(current) == (0.5, 2)


@local_only
@pytest.mark.parametrize("table_format", FORMATS)
@pytest.mark.sampled(5)
def test_overwritten_tables_give_the_scores_that_nist_published(cli, tmp_path, table_format):
    qrels, runs = write_dl19_parquet(tmp_path)
    rows = [pa.parquet.read_table(run) for run in runs]
    roots = [tmp_path / "tables" / run.stem for run in runs]
    for root, live_rows, deleted_rows in zip(roots, rows, rows[1:] + rows[:1], strict=True):
        LakehouseTable(table_format, root, deleted_rows).write(live_rows)
    assert_matches_nist(cli("evaluate", *build_nist_arguments(qrels, roots, 2)).json, 2)


@local_only
@pytest.mark.parametrize("table_format", FORMATS)
def test_every_command_reads_a_table(cli, tmp_path, table_format):
    qrels = LakehouseTable(table_format, tmp_path / "qrels", QRELS).root
    inputs = [
        "--qrels",
        qrels,
        "--run",
        LakehouseTable(table_format, tmp_path / "run", build_daily_run("b", "a")).root,
    ]
    for command, expected_output in (
        (["evaluate", *inputs, "--queries", qrels, "--by", "doc_id"], "0.5000"),
        (["thresholds", *inputs], "0.6667"),
        (["explain", *inputs, "--query", "q1"], "TP"),
        (["explain", *inputs, "--unjudged", 1], "q2,b,1"),
        (["convert", *inputs[:2], "--output", tmp_path / "out"], "2 rows"),
    ):
        result = cli(*command)
        assert result.status == 0 and expected_output in result.out + result.err, result


@local_only
def test_metadata_of_a_dropped_iceberg_table_raises(spark, tmp_path):
    dropped = LakehouseTable("iceberg", tmp_path / "run", build_daily_run("a"))
    for _ in range(2):
        dropped.write(build_daily_run("a"))
    for earlier_file in sorted(dropped.root.glob("metadata/*.json"))[:-1]:
        earlier_file.unlink()  # as write.metadata.delete-after-commit does
    LakehouseTable("iceberg", tmp_path / "run", build_daily_run("b", "a"))
    with raises_error(ErrorCode.INCONSISTENT_SOURCE):
        evaluate_run(tmp_path / "run")


@local_only
def test_missing_delta_commit_raises(spark, tmp_path):
    table = LakehouseTable("delta", tmp_path / "run", build_daily_run("a"))
    for _ in range(2):
        table.write(build_daily_run("b", "a"))
    (table.root / f"_delta_log/{1:020}.json").unlink()
    with raises_error(ErrorCode.UNREADABLE_SOURCE):
        evaluate_run(table.root)


@local_only
@parametrize_backends("disk", "server")
def test_delta_table_is_read_from_s3(backend):
    table = LakehouseTable("delta", backend.directory / "run", build_daily_run("deleted"), "day")
    table.write(build_daily_run("b", "a"))
    assert evaluate_run(backend.get_uri(table.root)) == (0.5, 2)
    assert evaluate_run(backend.get_uri(table.root / "day=2027-01-01")) == (0.25, 1)
