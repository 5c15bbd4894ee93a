import shutil

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import irspark
from irspark.errors import ErrorCode
from irspark.storage import base
from irspark.storage.arrow import ArrowStorage, DiskStorage
from irspark.storage.hadoop import HadoopStorage
from tests.backends import parametrize_backends
from tests.support import (
    ENGINE,
    ROOT,
    build_qrels_table,
    build_run_table,
    collect_per_query,
    index_by_measure,
    raises_error,
    write_parquet,
)

QRELS = build_qrels_table([("q1", "a", 1), ("q2", "b", 1)])


@pytest.fixture
def results(spark):
    """Two results, whose RR is 0.5 and 0.25."""
    return [
        irspark.evaluate(QRELS, build_run_table([("q1", "a", 2.0), ("q1", "x", score)]))
        for score in (1.0, 3.0)
    ]


@pytest.fixture
def output_uri(backend):
    return backend.get_uri(backend.directory / "out")


def load_rr(path):
    return index_by_measure(irspark.load(path).rows)["RR"]


@pytest.mark.core
def test_pyarrow_pandas_and_duckdb_read_the_tables(spark, tmp_path):
    runs = {"007": build_run_table([("q1", "a", 1.0)]), "new": build_run_table([("q2", "b", 1.0)])}
    irspark.evaluate(QRELS, runs, output=tmp_path)
    table = pq.read_table(tmp_path / "per_query")
    assert sorted(table["run"].to_pylist()) == ["007", "007", "new", "new"]
    assert (
        len(pd.read_parquet(tmp_path / "summary"))
        == spark.read.parquet(f"{tmp_path}/summary").count()
    )
    assert duckdb.sql(
        f"SELECT sum(ndcg_at_10) FROM '{tmp_path}/per_query/*.parquet'"
    ).fetchall() == [(2,)]
    manifest = irspark.load(tmp_path).manifest
    assert (manifest["format_version"], manifest["rows"]["per_query"]) == (2, 4)
    assert manifest["coverage"]["new"]["queries_unanswered"] == 1


def test_directory_name_may_contain_special_characters(results, tmp_path):
    output_directory = tmp_path / "a [b] #1 %20 é+"
    results[0].write(output_directory)
    assert [entry.name for entry in tmp_path.iterdir()] == [output_directory.name]
    assert irspark.load(output_directory).per_query.count() == 2


@parametrize_backends("large", "s3", "server")
def test_overwrite_replaces_only_managed_files(results, backend, output_uri):
    results[0].write(output_uri)
    with raises_error(ErrorCode.OUTPUT_EXISTS, "overwrite"):
        results[1].write(output_uri)
    (notes := backend.directory / "out/notes.txt").write_text("user data")
    results[1].write(output_uri, overwrite=True)
    assert (load_rr(output_uri), notes.read_text()) == (0.25, "user data")
    for name in ("per_query/user.parquet", "per_query/_notes.txt", "summary/.notes", "summary/_S"):
        (user_file := backend.directory / "out" / name).write_text("user data")
        with raises_error(ErrorCode.UNSAFE_OUTPUT) as caught:
            results[0].write(output_uri, overwrite=True)
        assert f"{name.partition('/')[0]}/" in caught.value.details["content"]
        user_file.unlink()


def test_unmanaged_directory_or_file_raises(results, tmp_path):
    user_file = write_parquet(tmp_path / "summary" / "user.parquet", QRELS)
    (tmp_path / "manifest.json").write_text('{"versions": {}}')
    for path in (tmp_path, user_file):
        with raises_error(ErrorCode.UNSAFE_OUTPUT, path=str(path)):
            results[0].write(path, overwrite=True)
    assert pq.read_table(user_file) == QRELS


@parametrize_backends("large", "s3", "server")
def test_crash_at_any_step_leaves_one_complete_result(results, output_uri, monkeypatch):
    results[0].write(output_uri)
    remaining_steps = 0

    def inject_crash(operation):
        def run_step(*arguments, **options):
            nonlocal remaining_steps
            remaining_steps -= 1
            if remaining_steps == 0:
                raise KeyboardInterrupt
            return operation(*arguments, **options)

        return run_step

    for storage_type in (ArrowStorage, HadoopStorage):
        for name in ("write_frame", "write_bytes", "copy", "remove"):
            monkeypatch.setattr(storage_type, name, inject_crash(getattr(storage_type, name)))
    monkeypatch.setattr(DiskStorage, "move", inject_crash(DiskStorage.move))
    monkeypatch.setattr(base, "LEASE_SECONDS", 0)  # A crash in its removal leaves the lease.
    loaded_rr_values = []
    for step in range(1, 90, 1 if ENGINE == "local" else 5):
        remaining_steps = step
        try:
            results[1].write(output_uri, overwrite=True)
            break
        except KeyboardInterrupt:
            loaded = irspark.load(output_uri)
            loaded_rr_values.append(index_by_measure(loaded.rows)["RR"])
            assert collect_per_query(loaded)["q1"]["rr"] == 2 * loaded_rr_values[-1]
    assert loaded_rr_values[0] == 0.5
    assert load_rr(output_uri) == 0.25


def test_input_error_preserves_the_existing_result(results, tmp_path):
    results[0].write(tmp_path)
    with raises_error(ErrorCode.DUPLICATE_DOCUMENT):
        irspark.evaluate(
            QRELS, build_run_table([("q1", "a", 1.0)] * 2), output=tmp_path, overwrite=True
        )
    assert load_rr(tmp_path) == 0.5


def test_missing_table_or_newer_format_raises(results, tmp_path):
    results[0].write(tmp_path)
    shutil.rmtree(tmp_path / "per_query")
    with raises_error(ErrorCode.CORRUPT_RESULT, table="per_query"):
        irspark.load(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 3'))
    with raises_error(ErrorCode.NEWER_FORMAT, version=3):
        irspark.load(tmp_path)


def test_backup_from_an_interrupted_write_loads_and_is_replaced(results, tmp_path):
    """The names under `_irspark` are those that every release has used."""
    output_directory = tmp_path / "out"
    results[0].write(tmp_path / "original")
    for name in ("previous", "draft"):
        shutil.copytree(tmp_path / "original", output_directory / "_irspark" / name)
    (output_directory / "_irspark/writing").write_text("interrupted")
    assert load_rr(output_directory) == 0.5
    with raises_error(ErrorCode.OUTPUT_EXISTS, "overwrite"):
        results[1].write(output_directory)
    results[1].write(output_directory, overwrite=True)
    assert load_rr(output_directory) == 0.25
    assert not (output_directory / "_irspark").exists()


def test_first_release_result_and_store_load(spark, cli, tmp_path):
    """These files were written by the first release. They are never regenerated."""
    fixture_directory = ROOT / "tests/results/format-1"
    result = irspark.load(fixture_directory / "result")
    assert (result.per_query.count(), result.slices.count()) == (24, 102)
    config = tmp_path / "nightly.toml"
    config.write_text(f'store = "{fixture_directory}/store"\nqrels = "q"\n[runs]\nprod = "r"\n')
    gate_result = cli("gate", "--config", config, "--date", "2027-01-02")
    assert gate_result.out.startswith("2027-01-02: pass")
    history = cli("history", "--config", config, "--format=json").json
    assert {row["date"] for row in history} == {"2027-01-01", "2027-01-02"}
