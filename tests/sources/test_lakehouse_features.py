"""Log layouts, table features and locations on which Sail's own readers are wrong or fail."""

import json
import os
import shutil
import sys
from contextlib import contextmanager, nullcontext
from datetime import date, datetime
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.orc
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

import irspark
from irspark.engine.sail import delta
from irspark.engine.spark.engine import SparkConnectEngine
from irspark.errors import ErrorCode
from irspark.paths import FileInfo
from irspark.retrieval.evaluator import RunEvaluator
from irspark.sources.formats import lakehouse
from irspark.sources.formats.lakehouse.iceberg import validate_location
from irspark.storage import locate_path
from irspark.storage.hadoop import HadoopStorage
from tests import backends
from tests.backends import parametrize_backends
from tests.sources.test_lakehouse import (
    QRELS,
    LakehouseTable,
    build_daily_run,
    evaluate_run,
    write_compacted_table,
)
from tests.support import (
    assert_matches_nist,
    build_nist_arguments,
    index_by_measure,
    local_only,
    raises_error,
    write_dl19_parquet,
)

pytestmark = local_only

LIVE_SCORES = (0.5, 2)  # RR and false positives of the ranking b, a for both queries


def write_compacted_run(root):
    write_compacted_table(root, build_daily_run("a", "deleted"), build_daily_run("b", "a"), "day")
    return root


@contextmanager
def create_in_catalog(spark, object_type, name, definition):
    spark.sql(f"CREATE {object_type} {name} {definition}").collect()
    try:
        yield f"table:{name}"
    finally:
        spark.sql(f"DROP {object_type} {name}").collect()


def edit_commit(root, version, edit_action):
    commit = root / f"_delta_log/{version:020}.json"
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for action in actions:
        edit_action(action)
    commit.write_text("".join(json.dumps(action) + "\n" for action in actions))


@parametrize_backends("large")
@pytest.mark.sampled(5)
def test_a_compacted_log_gives_the_live_rows(backend):
    root = write_compacted_run(backend.directory / "run")
    uri = backend.get_uri(root)
    assert evaluate_run(uri, backend.spark) == LIVE_SCORES
    assert evaluate_run(backend.get_uri(root / "day=2027-01-01"), backend.spark) == (0.25, 1)
    with create_in_catalog(backend.spark, "TABLE", "run", f"USING delta LOCATION '{uri}'") as name:
        result = irspark.evaluate(QRELS, {"run": name}, ["RR"], spark=backend.spark)
    assert index_by_measure(result.rows)["RR"] == 0.5
    assert result.manifest["runs"]["run"]["snapshot"] == {"format": "delta", "version": 3}


def test_a_dataframe_of_a_compacted_log_is_verified(spark, tmp_path):
    root = str(write_compacted_run(tmp_path / "run"))
    frame = spark.read.format("delta").load(root)
    with raises_error(ErrorCode.UNSUPPORTED_BY_ENGINE):
        evaluate_run(frame.union(frame).distinct().where("score IS NOT NULL"), spark)
    write_deltalake(uncompacted_root := str(tmp_path / "uncompacted"), build_daily_run("b", "a"))
    write_deltalake(uncompacted_root, build_daily_run("a", "b"), mode="overwrite")
    first_version = spark.read.format("delta").option("versionAsOf", 0).load(uncompacted_root)
    assert evaluate_run(first_version, spark) == LIVE_SCORES


@pytest.mark.slow
def test_compacted_logs_give_the_scores_that_nist_published(cli, tmp_path):
    qrels, runs = write_dl19_parquet(tmp_path)
    tables = [pa.parquet.read_table(run) for run in runs]
    roots = [tmp_path / "tables" / run.stem for run in runs]
    for root, live, deleted in zip(roots, tables, tables[1:] + tables[:1], strict=True):
        write_compacted_table(root, deleted, live)
    assert_matches_nist(cli("evaluate", *build_nist_arguments(qrels, roots, 2)).json, 2)


def test_a_schema_change_within_a_compacted_range_is_read(spark, tmp_path):
    write_deltalake(
        tmp_path, build_daily_run("a").rename_columns(["query_id", "doc_id", "rank", "day"])
    )
    DeltaTable(tmp_path).create_checkpoint()
    write_deltalake(
        tmp_path, build_daily_run("b", "a")[:2], mode="overwrite", schema_mode="overwrite"
    )
    write_deltalake(tmp_path, build_daily_run("b", "a")[2:3], mode="append")
    DeltaTable(tmp_path).compact_logs(1, 2)
    write_deltalake(tmp_path, build_daily_run("b", "a")[3:], mode="append")
    assert evaluate_run(tmp_path) == LIVE_SCORES


def test_concurrent_compaction_raises(spark, tmp_path, monkeypatch):
    root = write_compacted_run(tmp_path / "run")
    next(root.glob("_delta_log/*.compacted.json")).unlink()
    evaluate_datasets = RunEvaluator.evaluate_datasets

    def compact_and_evaluate(*arguments):
        DeltaTable(root).compact_logs(1, 2)
        return evaluate_datasets(*arguments)

    monkeypatch.setattr(RunEvaluator, "evaluate_datasets", compact_and_evaluate)
    with raises_error(ErrorCode.SOURCE_CHANGED):
        evaluate_run(root)


def test_a_view_is_rejected_if_sail_would_misread_its_table(spark, tmp_path):
    root = write_compacted_run(tmp_path / "run")
    with (
        create_in_catalog(spark, "TABLE", "run", f"USING delta LOCATION '{root}'"),
        create_in_catalog(spark, "VIEW", "recent", "AS SELECT * FROM run") as view,
    ):
        with raises_error(ErrorCode.UNSUPPORTED_BY_ENGINE, source="table:recent"):
            evaluate_run(view)
        DeltaTable(root).create_checkpoint()
        assert evaluate_run(view) == LIVE_SCORES


def test_a_sail_server_without_deltalake_is_checked_by_the_client(spark, tmp_path, monkeypatch):
    block_import = 'import sys\nsys.modules["deltalake"] = None'
    monkeypatch.setattr(backends, "_SERVER", block_import + backends._SERVER)
    root = write_compacted_run(tmp_path / "run")
    with backends.start_sail_server(tmp_path) as session:
        with raises_error(ErrorCode.UNSUPPORTED_BY_ENGINE):
            evaluate_run(root, session)
        DeltaTable(root).create_checkpoint()
        assert evaluate_run(root, session) == LIVE_SCORES


def test_missing_deltalake_package_raises(spark, tmp_path, monkeypatch):
    write_deltalake(tmp_path, build_daily_run("b", "a"))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with raises_error(ErrorCode.MISSING_DEPENDENCY):
        evaluate_run(tmp_path)


def test_sail_reader_is_used_for_an_uncompacted_table(engine, tmp_path, monkeypatch):
    """The large file is split into byte ranges, and the small ones exceed a short plan's list."""
    large = pa.table({"id": pa.compute.random(2_000_000), "day": pa.repeat("é 1%", 2_000_000)})
    small = pa.table({"id": [0.0] * 20, "day": [f"[{index}], x" for index in range(20)]})
    write_deltalake(tmp_path / "a=b+c", pa.concat_tables([large, small]), partition_by="day")
    monkeypatch.delattr(delta, "_scan_with_library")
    frame, _ = engine.read_delta_table(*locate_path(engine, tmp_path / "a=b+c"), 0)
    assert frame.where("id >= 0").count() == 2_000_020


@pytest.mark.parametrize(
    ("values", "condition", "expected_indices"),
    [
        (["a'b", "c"], 'part = "a\'b"', [0]),
        (["01", "2"], "cast(part AS INT) = 1", [0]),
        (["01", "2"], "cast(cast(part AS DOUBLE) AS STRING) = '1.0'", [0]),
        (["a", "b", "z"], "part IN ('a', 'b', 'c', 'd', 'e')", [0, 1]),
        ([1, 2, 3, None], "1 < part AND part <= 3", [1, 2]),
        ([1, None], "part IS NULL", [1]),
        ([date(2027, 1, 1), date(2027, 1, 2)], "part >= '2027-01-02'", [1]),
        ([datetime(2027, 1, 1, 5), datetime(2027, 1, 2)], "date(part) = '2027-01-01'", [0]),
    ],
)
def test_partition_filter_selects_the_matching_rows(
    engine, tmp_path, values, condition, expected_indices
):
    root = tmp_path / "a path that Sail cannot open"
    table = pa.table({"index": range(len(values)), "part": values})
    write_deltalake(root, table, partition_by="part")
    frame, _ = engine.read_delta_table(*locate_path(engine, root), 0)
    assert sorted(row["index"] for row in frame.where(condition).collect()) == expected_indices
    assert frame.where(condition).union(frame).count() == len(expected_indices) + len(values)


def test_only_the_requested_partition_is_opened(spark, tmp_path):
    root = write_compacted_run(tmp_path / "run")
    shutil.rmtree(next(root.glob("day=%*")))
    assert evaluate_run(root / "day=2027-01-01") == (0.25, 1)
    with raises_error(ErrorCode.UNREADABLE_SOURCE):
        evaluate_run(root)


@pytest.mark.parametrize(
    "table_property", ["'delta.enableDeletionVectors'='true'", "'delta.columnMapping.mode'='name'"]
)
def test_deletion_vectors_and_column_mapping_under_a_compacted_log(spark, tmp_path, table_property):
    root = tmp_path / "run"
    definition = (
        "(query_id string, doc_id string, score double, logged timestamp, tags array<string>) "
        f"USING delta LOCATION '{root}' TBLPROPERTIES ({table_property})"
    )
    with create_in_catalog(spark, "TABLE", "run", definition) as name:
        rows = [(q, doc, -i) for q in ("q1", "q2") for i, doc in enumerate("xybaz")]
        values = ", ".join(f"('{q}', '{d}', {s}, now(), array('t'))" for q, d, s in rows)
        spark.sql(f"INSERT INTO run VALUES {values}").collect()
        DeltaTable(root).create_checkpoint()
        for doc in "xyz":
            spark.sql(f"DELETE FROM run WHERE doc_id = '{doc}'").collect()
        DeltaTable(root).compact_logs(2, 3)
        assert bool(list(root.rglob("deletion_vector*"))) == ("Deletion" in table_property)
        assert evaluate_run(root) == evaluate_run(name) == LIVE_SCORES


def test_a_shallow_clone_is_read(spark, tmp_path):
    source, clone = tmp_path / "source", tmp_path / "clone"
    write_deltalake(source, build_daily_run("b", "a"), partition_by="day")
    shutil.copytree(source / "_delta_log", clone / "_delta_log")

    def make_path_absolute(action):
        if "add" in action:
            action["add"]["path"] = f"file:{source}/{action['add']['path']}"

    edit_commit(clone, 0, make_path_absolute)
    assert evaluate_run(clone) == LIVE_SCORES
    assert evaluate_run(clone / "day=2027-01-01") == (0.25, 1)


def test_a_catalog_managed_table_is_rejected_by_path(spark, tmp_path):
    write_deltalake(tmp_path, build_daily_run("b", "a"))

    def enable_feature(action):
        if "protocol" in action:
            action["protocol"] = {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["catalogManaged"],
                "writerFeatures": ["catalogManaged", "inCommitTimestamp"],
            }

    edit_commit(tmp_path, 0, enable_feature)
    with raises_error(ErrorCode.UNSUPPORTED_FORMAT):
        evaluate_run(tmp_path)


@pytest.mark.parametrize("has_history", [True, False])
def test_spark_queries_the_catalog_for_a_delta_version(engine, tmp_path, has_history):
    """The mock catalog has ratified version 1, and the log at its location ends at version 0."""
    write_deltalake(tmp_path, build_daily_run("a"))
    frames = [
        engine.create_dataframe(build_daily_run("a")),
        engine.create_dataframe(build_daily_run("b", "a")),
    ]

    def run_sql(query):
        if query.startswith("DESCRIBE HISTORY"):
            return engine.spark.sql("SELECT 1 AS version" if has_history else "DESCRIBE missing")
        return frames[int(query.rpartition("VERSION AS OF ")[2])]

    catalog_engine = SimpleNamespace(
        has_trusted_readers=True,
        spark=SimpleNamespace(sql=run_sql),
        read_catalog_table=lambda name: frames[1],
        describe_table=lambda name: {"Provider": "delta", "Location": str(tmp_path)},
    )
    snapshot, frame = lakehouse.open_catalog_table(catalog_engine, "search.runs")
    assert evaluate_run(frame) == LIVE_SCORES
    assert snapshot.record == ({"format": "delta", "version": 1} if has_history else {})


def create_iceberg_table(location, schema, **properties):
    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", **properties)
    catalog.create_namespace("search")
    return catalog.create_table("search.t", schema, location=location)


def test_an_iceberg_copy_in_another_bucket_is_rejected(spark, bucket):
    rows = build_daily_run("b", "a")
    s3 = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_REGION"]}
    create_iceberg_table("s3://tests/original", rows.schema, **s3).append(rows)
    bucket.create_bucket(Bucket="backup")
    for entry in bucket.list_objects_v2(Bucket="tests", Prefix="original/")["Contents"]:
        bucket.copy({"Bucket": "tests", "Key": entry["Key"]}, "backup", entry["Key"])
    assert (
        evaluate_run("s3://tests/original") == evaluate_run("s3a://tests/original") == LIVE_SCORES
    )
    with raises_error(ErrorCode.INVALID_PATH, path="s3://tests/original"):
        evaluate_run("s3://backup/original")
    definition = "USING iceberg LOCATION 's3://backup/original'"
    with (
        create_in_catalog(spark, "TABLE", "backup", definition) as name,
        raises_error(ErrorCode.INVALID_PATH, path="s3://tests/original"),
    ):
        evaluate_run(name)


@pytest.mark.parametrize(
    ("location", "root", "is_copy"),
    [
        ("s3://a/t", "s3a://a/t", False),
        ("s3a://a/t", "s3a://b/t", True),
        ("gs://a/t", "s3a://a/t", True),
        ("abfs://c@a.example/t", "abfss://c@a.example/t", False),
        ("abfss://c@a.example/t", "abfss://d@a.example/t", True),
        ("hdfs://main:8020/t", "/t", False),
        ("/t", "hdfs://main/t", False),
        ("hdfs://other:8020/t", "/t", True),
        ("file:/t", "/t", True),
    ],
)
def test_iceberg_locations_are_compared_in_full_on_hadoop(location, root, is_copy, monkeypatch):
    """Only paths are compared, so the engine has no session and nothing is opened."""
    monkeypatch.setattr(HadoopStorage, "_working_directory", "hdfs://main/user/search")
    storage = HadoopStorage(SparkConnectEngine(None))
    file = FileInfo(
        f"{'hdfs://main' if root == '/t' else ''}{root}/metadata/v1.metadata.json", 1, 0
    )
    with raises_error(ErrorCode.INVALID_PATH, path=location) if is_copy else nullcontext():
        validate_location(storage, "run", root, file, {"location": location})


def test_iceberg_with_orc_data_raises(spark, tmp_path):
    rows, path = build_daily_run("b", "a"), tmp_path / "data.orc"
    table = create_iceberg_table(tmp_path.as_uri(), rows.schema)
    pyarrow.orc.write_table(rows, path)
    data_file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=FileFormat.ORC,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(data_file)
    with raises_error(ErrorCode.UNSUPPORTED_BY_ENGINE) as caught:
        evaluate_run(tmp_path)
    assert caught.value.details["path"].endswith("data.orc")
    assert "only Parquet data files" in caught.value.details["cause"]


def test_iceberg_with_a_timestamp_partition_needs_a_scheme(spark, tmp_path):
    rows = build_daily_run("b", "a").append_column("hour", pa.repeat(datetime(2027, 1, 1, 10), 4))
    for name, scheme in (("plain", ""), ("uri", "file://")):
        table = create_iceberg_table(f"{scheme}{tmp_path / name}", rows.schema)
        with table.update_spec() as spec:
            spec.add_identity("hour")
        table.append(rows)
    assert evaluate_run(tmp_path / "uri") == LIVE_SCORES
    with raises_error(ErrorCode.UNSUPPORTED_BY_ENGINE) as caught:
        evaluate_run(tmp_path / "plain")
    assert "location has no scheme" in caught.value.details["cause"]


def test_special_characters_in_the_path_of_a_table(spark, tmp_path):
    for name in ("model=a+b", "new run é"):
        assert (
            evaluate_run(LakehouseTable("delta", tmp_path / name, build_daily_run("b", "a")).root)
            == LIVE_SCORES
        )
        table = create_iceberg_table(
            f"file://{tmp_path}/iceberg/{name}", build_daily_run("a").schema
        )
        table.append(build_daily_run("b", "a"))
    assert evaluate_run(tmp_path / "iceberg/model=a+b") == LIVE_SCORES
    with raises_error(ErrorCode.UNSUPPORTED_BY_ENGINE, character=" "):
        evaluate_run(tmp_path / "iceberg/new run é")
