"""Every output replaces only an output of the same type, and is verified by reading it back."""

import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import irspark
from irspark import InputError
from irspark.engine import resolve_engine
from irspark.errors import ErrorCode
from irspark.storage import Storage, hadoop, locate_path
from tests.backends import parametrize_backends
from tests.support import (
    EXAMPLES,
    build_qrels_table,
    build_run_table,
    classic_only,
    collect_per_query,
    index_by_measure,
    raises_error,
    write_parquet,
)

QRELS = build_qrels_table([("q1", "a", 1), ("q2", "b", 1)])
INPUTS = ["--qrels", EXAMPLES / "qrels.parquet", "--run", EXAMPLES / "run.parquet"]
EXPORTS = {
    "qrels": ["convert", *INPUTS[:2]],
    "run": ["convert", *INPUTS[2:]],
    "curve": ["thresholds", *INPUTS],
    "unjudged": ["explain", *INPUTS, "--unjudged", 5],
    "comparison": ["compare", *INPUTS, "--run", EXAMPLES / "run-new.parquet"],
    "result": ["evaluate", *INPUTS],
}


def evaluate_run(backend, other_score):
    """RR is 0.5 if the other_type document scores below 2, and otherwise 0.25."""
    run = build_run_table([("q1", "a", 2.0), ("q1", "x", other_score)])
    return irspark.evaluate(QRELS, run, spark=backend.spark)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_input_protected(outcome):
    """The errors for unmanaged files have the same code, but also a `description`."""
    outcome.assert_error(ErrorCode.UNSAFE_OUTPUT, description=None, directory=None)


@pytest.mark.parametrize("output_type", EXPORTS)
@pytest.mark.sampled(5)
def test_output_replaces_only_the_same_output_type(cli, tmp_path, output_type):
    output = ["--output", tmp_path / "out", "--overwrite"]
    assert [cli(*EXPORTS[output_type], *output).status for _ in range(2)] == [0, 0]
    original_files = read_all_files(tmp_path)
    for other_type in EXPORTS.keys() - {output_type}:
        cli(*EXPORTS[other_type], *output).assert_error(
            ErrorCode.UNSAFE_OUTPUT, path=str(output[1])
        )
    assert (read_all_files(tmp_path), [entry.name for entry in tmp_path.iterdir()]) == (
        original_files,
        ["out"],
    )


def test_output_at_or_inside_an_input_raises(cli, spark, tmp_path):
    run, link, result = tmp_path / "run", tmp_path / "link", tmp_path / "result"
    irspark.convert(run, run=EXAMPLES / "run.parquet")
    irspark.evaluate(INPUTS[1], run, queries=EXAMPLES / "queries.csv", output=result)
    link.symlink_to(run)
    original_files = read_all_files(tmp_path)
    for source, output in ((run, run), (link, run), (run / "*.parquet", link), (run, run / "in")):
        assert_input_protected(cli("convert", "--run", source, "--output", output, "--overwrite"))
    for command in (["thresholds"], ["explain", "--unjudged", 3], ["evaluate"]):
        outcome = cli(*command, *INPUTS[:3], run, "--output", run, "--overwrite")
        outcome.assert_error(ErrorCode.UNSAFE_OUTPUT, path=str(run))
    arguments = ["--queries", result / "queries", "--output", result, "--overwrite"]
    assert_input_protected(cli("evaluate", *INPUTS, *arguments))
    with raises_error(ErrorCode.UNSAFE_OUTPUT, path=str(run), description=None):
        irspark.convert(run, run=spark.read.parquet(str(run)), overwrite=True)
    assert read_all_files(tmp_path) == original_files


def test_modified_export_is_not_replaced(cli, tmp_path):
    command = [*EXPORTS["unjudged"], "--output", tmp_path, "--overwrite"]
    assert cli(*command).status == 0
    graded = next(tmp_path.glob("*.parquet"))
    pq.write_table(pq.read_table(graded), graded)
    os.utime(graded, (0, graded.stat().st_mtime + 1))
    cli(*command).assert_error(ErrorCode.UNSAFE_OUTPUT, content=graded.name)


def test_nightly_attempt_is_not_replaced(cli, tmp_path):
    shutil.copytree(EXAMPLES.parent / "tests/results/format-1/store", tmp_path / "store")
    attempt = next((tmp_path / "store/attempts").iterdir())
    outcome = cli("evaluate", *INPUTS, "--output", attempt, "--overwrite")
    outcome.assert_error(ErrorCode.UNSAFE_OUTPUT, content="the result of a date in a nightly store")


@pytest.mark.parametrize("extension", ["png", "svg", "pdf"])
def test_plot_replaces_only_an_irspark_plot(spark, tmp_path, extension):
    tradeoff = irspark.thresholds(QRELS, build_run_table([("q1", "a", 2.0)]))
    plot, user_file, link = (
        tmp_path / f"{name}.{extension}" for name in ("plot", "user_file", "link")
    )
    tradeoff.plot(plot)
    tradeoff.plot(plot)
    user_file.write_text("user data")
    link.symlink_to(user_file)
    for path in (user_file, link):
        with raises_error(ErrorCode.UNSAFE_OUTPUT, description="plot"):
            tradeoff.plot(path)
    assert (user_file.read_text(), link.is_symlink(), plot.stat().st_size > 1000) == (
        "user data",
        True,
        True,
    )


@parametrize_backends("large")
@pytest.mark.sampled(5)
def test_report_replaces_a_report_but_not_a_directory(backend):
    result, directory = evaluate_run(backend, 1.0), backend.get_uri(backend.directory / "reports")
    for _ in range(2):
        irspark.write_report(result, f"{directory}/monday.html")
    with raises_error(ErrorCode.UNSAFE_OUTPUT, description="report"):
        irspark.write_report(result, directory)
    storage, path = locate_path(result.engine, f"{directory}/monday.html")
    assert "</html>" in storage.read_text(path)


@parametrize_backends("large")
def test_outputs_are_written_and_replaced_on_every_storage(backend):
    output_uri = backend.get_uri(backend.directory / "out")
    for other_score, expected_rr in ((1.0, 0.5), (3.0, 0.25)):
        evaluate_run(backend, other_score).write(output_uri, overwrite=True)
        loaded = irspark.load(output_uri, spark=backend.spark)
        assert index_by_measure(loaded.rows)["RR"] == expected_rr
        assert collect_per_query(loaded)["q1"]["rr"] == 2 * expected_rr
    assert irspark.convert(f"{output_uri}-qrels", qrels=QRELS, spark=backend.spark) == 2
    reevaluated = irspark.evaluate(
        f"{output_uri}-qrels", build_run_table([("q2", "b", 1.0)]), spark=backend.spark
    )
    assert index_by_measure(reevaluated.rows)["RR"] == 0.5


@parametrize_backends("large")
@pytest.mark.sampled(5)
def test_loaded_result_never_reads_its_replacement(backend):
    output_uri = backend.get_uri(backend.directory / "out")
    evaluate_run(backend, 1.0).write(output_uri)
    loaded, replacement = irspark.load(output_uri, spark=backend.spark), evaluate_run(backend, 3.0)
    replacement.write(output_uri, overwrite=True)
    try:
        (row,) = irspark.compare(loaded, replacement, measures=["RR"]).rows
    except InputError as error:
        assert error.code is ErrorCode.SOURCE_CHANGED
    else:
        assert row["change"] == -0.25


@parametrize_backends("large", "server")
@pytest.mark.parametrize("output_type", ["result", "export"])
def test_missing_rows_fail_the_read_back(backend, monkeypatch, output_type):
    """This simulates executors that write a file: path to their local disks."""
    output_uri = backend.get_uri(backend.directory / "out")

    def write_first_row(storage, path, frame, write_frame=Storage.write_frame):
        write_frame(storage, path, frame.limit(1))

    monkeypatch.setattr(Storage, "write_frame", write_first_row)
    with raises_error(ErrorCode.CORRUPT_RESULT, actual_content="1 of 2 rows"):
        if output_type == "result":
            evaluate_run(backend, 1.0).write(output_uri)
        else:
            irspark.convert(output_uri, qrels=QRELS)
    storage, path = locate_path(resolve_engine(spark=backend.spark), output_uri)
    assert storage.list_files(path) == []


@parametrize_backends("large")
def test_concurrent_writers_leave_one_complete_result(backend):
    output_uri = backend.get_uri(backend.directory / "out")
    results = [evaluate_run(backend, 1.0), evaluate_run(backend, 3.0)]
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(result.write, output_uri) for result in results]
        errors = [future.exception() for future in futures]
    codes = {getattr(error, "code", None) for error in errors if error}
    assert codes and codes <= {ErrorCode.OUTPUT_LOCKED, ErrorCode.OUTPUT_EXISTS}, errors
    if all(errors):  # Each writer detected the other_type's lease, and removed its own.
        results[0].write(output_uri)
    winner = results[errors.index(None) if None in errors else 0]
    loaded = irspark.load(output_uri, spark=backend.spark)
    assert (loaded.rows, collect_per_query(loaded)) == (winner.rows, collect_per_query(winner))


@classic_only
def test_hadoop_listing_omits_a_concurrently_deleted_file(engine, tmp_path, monkeypatch):
    for name in ("deleted", "retained"):
        (tmp_path / name).write_text("lease")

    def delete_and_collect(frame, collect=hadoop.collect_checked):
        (tmp_path / "deleted").unlink(missing_ok=True)
        return collect(frame)

    monkeypatch.setattr(hadoop, "collect_checked", delete_and_collect)
    files = hadoop.HadoopStorage(engine).list_files(f"file:{tmp_path}")
    assert [file.name for file in files] == ["retained"]


@parametrize_backends("large", "disk")
def test_lease_of_a_killed_writer_expires(backend, monkeypatch):
    output_uri, result = backend.get_uri(backend.directory / "out"), evaluate_run(backend, 1.0)
    storage, path = locate_path(result.engine, output_uri)
    storage.write_bytes(f"{path}/_irspark/claims/killed", b"lease")
    with raises_error(ErrorCode.OUTPUT_LOCKED):
        result.write(output_uri)
    monkeypatch.setattr("irspark.storage.base.LEASE_SECONDS", 0)
    result.write(output_uri)
    assert storage.list_files(f"{path}/_irspark/claims") == []


@parametrize_backends("large", "s3", "server")
@pytest.mark.parametrize(
    "user_file", ["raw/_labels.csv", "_irspark_notes.txt", "_SUCCESS.md", ".env"]
)
def test_hidden_unmanaged_file_is_not_replaced(backend, user_file):
    result, output_uri = evaluate_run(backend, 1.0), backend.get_uri(backend.directory)
    result.write(f"{output_uri}/result")
    for directory in ("export", "result/per_query"):
        (backend.directory / directory / user_file).parent.mkdir(parents=True, exist_ok=True)
        (backend.directory / directory / user_file).write_text("user data")
    with raises_error(ErrorCode.UNSAFE_OUTPUT):
        irspark.convert(f"{output_uri}/export", qrels=QRELS, overwrite=True)
    with raises_error(ErrorCode.UNSAFE_OUTPUT):
        result.write(f"{output_uri}/result", overwrite=True)


def test_unmanaged_file_is_not_replaced_after_a_crash(cli, tmp_path):
    write_parquet(tmp_path / "queries/user.parquet", QRELS)
    (tmp_path / "_irspark").mkdir()
    (tmp_path / "_irspark/writing").write_text("left by a crash")
    outcome = cli("evaluate", *INPUTS, "--output", tmp_path)
    outcome.assert_error(ErrorCode.UNSAFE_OUTPUT, content="queries/user.parquet")


@pytest.mark.parametrize("step", [1, 2])
def test_interrupted_export_preserves_the_existing_export(spark, tmp_path, monkeypatch, step):
    irspark.convert(tmp_path / "out", qrels=QRELS)
    original_files, calls = read_all_files(tmp_path), itertools.count(1)
    storage_type = type(locate_path(resolve_engine(), tmp_path)[0])
    original_move = storage_type.move

    def move_or_crash(*arguments):
        if next(calls) == step:
            raise KeyboardInterrupt
        original_move(*arguments)

    monkeypatch.setattr(storage_type, "move", move_or_crash)
    with pytest.raises(KeyboardInterrupt):
        irspark.convert(tmp_path / "out", qrels=QRELS[:1], overwrite=True)
    assert read_all_files(tmp_path) == original_files


def test_output_inside_a_table_raises(cli, tmp_path):
    shutil.copytree(EXAMPLES.parent / "tests/results/format-1", tmp_path, dirs_exist_ok=True)
    irspark.convert(tmp_path / "export", qrels=QRELS)
    for table_path, root in (
        ("result/per_query", "result"),
        ("store/commits", "store"),
        ("export", "export"),
    ):
        for command in (["report", tmp_path / "result"], EXPORTS["run"]):
            outcome = cli(*command, "--output", tmp_path / table_path / "x")
            outcome.assert_error(ErrorCode.UNSAFE_OUTPUT, directory=str(tmp_path / root))


def test_page_that_embeds_a_report_is_not_replaced(spark, tmp_path):
    result = irspark.evaluate(QRELS, build_run_table([("q1", "a", 2.0)]))
    page = tmp_path / "page.html"
    irspark.write_report(result, page)
    page.write_text("<h1>My notes</h1>" + page.read_text())
    with raises_error(ErrorCode.UNSAFE_OUTPUT, description="report"):
        irspark.write_report(result, page)


def test_string_overwrite_and_released_result_raise(spark, tmp_path):
    result = irspark.evaluate(QRELS, build_run_table([("q1", "a", 2.0)]), output=tmp_path)
    with raises_error(ErrorCode.INVALID_OPTION, "overwrite", value="false"):
        result.write(tmp_path, overwrite="false")
    result.release()
    with raises_error(ErrorCode.RESULT_RELEASED):
        result.per_query.count()
