"""The local engine, embedded in the user's process."""

import gc
import os
import socket
import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest

import irspark
from irspark.engine.sail import embedded_server
from tests.support import ROOT, build_qrels_table, build_run_table, local_only, write_parquet

pytestmark = local_only
QRELS, RUN = build_qrels_table([("q", "a", 1)]), build_run_table([("q", "a", 1.0), ("q", "b", 2.0)])
PRELUDE = """
import irspark
def evaluate_rr(_=None):
    return irspark.evaluate({"q": {"a": 1}}, {"q": {"a": 1.0, "b": 2.0}}, ["RR"]).rows[-1]["value"]
"""


def run_script(script, **variables):
    inherited = {
        name: value for name, value in os.environ.items() if name != "SPARK_CONNECT_MODE_ENABLED"
    }
    command = [sys.executable, "-c", PRELUDE + script]
    process = subprocess.run(
        command, env=inherited | variables, cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


def test_port_rejects_new_connections(spark):
    port = spark._irspark_server.listening_address[1]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    states = [
        connection.status
        for connection in psutil.Process().net_connections()
        if connection.laddr.port == port
    ]
    assert (states, spark.range(3).count()) == (["ESTABLISHED"], 3)


def test_external_connection_during_startup_raises():
    script = """
import subprocess, sys
from irspark.engine.sail import embedded_server as embedded
close_port = embedded._close_port
CLIENT = "import socket,sys; s = socket.create_connection(('127.0.0.1', int(sys.argv[1])))\\n"
CLIENT += "s.recv(1); print(flush=True)\\nwhile s.recv(99): pass"
def close_port_after_connection(port):
    global client
    client = subprocess.Popen([sys.executable, "-c", CLIENT, str(port)], stdout=subprocess.PIPE)
    client.stdout.readline()
    close_port(port)
embedded._close_port = close_port_after_connection
try:
    evaluate_rr()
except RuntimeError as error:
    print(error, client.wait(20) is not None)
"""
    assert (
        run_script(script) == "Another process connected to the local engine as it started. True\n"
    )


def test_remote_server_environment_variables_are_ignored():
    variables = {"SPARK_CONNECT_AUTHENTICATE_TOKEN": "secret", "grpc_proxy": "http://127.0.0.1:1"}
    assert run_script("print(evaluate_rr())", **variables) == "0.5\n"


def test_forked_process_raises_and_parent_still_works():
    script = """
import multiprocessing
evaluate_rr()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(abs, [-1]))
    try:
        pool.map(evaluate_rr, [1])
    except irspark.InputError as error:
        print(error.code.name, "spawn" in str(error))
print(evaluate_rr())
"""
    assert run_script(script) == "[1]\nUNSUPPORTED_BY_ENGINE True\n0.5\n"


@pytest.mark.parametrize(
    "first_call", ["evaluate_rr()", "ThreadPoolExecutor().submit(evaluate_rr).result()"]
)
def test_engine_works_after_keyboard_interrupt(first_call):
    script = f"""
import signal, time
from concurrent.futures import ThreadPoolExecutor
signal.signal(signal.SIGINT, signal.default_int_handler)
{first_call}
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    time.sleep(0.3)
    print(evaluate_rr())
"""
    assert run_script(script) == "0.5\n"


def test_temporary_files_are_deleted_with_last_referencing_frame(spark):
    temporary_directory = embedded_server.get_temporary_directory(spark).path
    derived = irspark.evaluate(QRELS, RUN).per_query.select("rr")
    counts = []
    for _ in range(6):
        gc.collect()
        irspark.evaluate(QRELS, RUN)
        counts.append(len(list(temporary_directory.iterdir())))
    assert (counts[-1] <= counts[1], derived.collect()[0].rr) == (True, 0.5)


def test_view_or_sql_query_retains_temporary_files(spark):
    irspark.evaluate(QRELS, RUN).per_query.createOrReplaceTempView("scores")
    irspark.evaluate(QRELS, RUN).per_query.createOrReplaceGlobalTempView("scores")
    selected = spark.sql("SELECT * FROM {scores}", scores=irspark.evaluate(QRELS, RUN).per_query)
    gc.collect()
    irspark.evaluate(QRELS, RUN)
    frames = spark.table("scores"), spark.table("global_temp.scores"), selected
    assert [[row.rr for row in frame.collect()] for frame in frames] == [[0.5]] * 3


def test_union_of_many_runs_has_one_scan(spark, capsys):
    result = irspark.evaluate(QRELS, {f"r{i}": RUN for i in range(20)})
    assert sorted(row.run for row in result.per_query.collect()) == sorted(result.runs)
    result.per_query.explain()
    assert capsys.readouterr().out.count("DataSourceExec") == 1


@pytest.mark.parametrize("excluded_count", [1000, 150_000])
@pytest.mark.sampled(5)
def test_join_does_not_hold_run_in_memory(tmp_path, excluded_count):
    """Each query's first document is excluded if its number is low, and its second is relevant."""
    numbers = np.arange(3_000_000)
    run = pa.table({"query_id": numbers // 10, "doc_id": numbers, "score": -(numbers % 10)})
    tables = {
        "run": run,
        "qrels": run.take(numbers[1::10]).drop_columns("score"),
        "exclusions": run.take(numbers[::10][:excluded_count]).drop_columns("score"),
    }
    run, qrels, exclusions = (
        str(write_parquet(tmp_path / f"{name}.parquet", table)) for name, table in tables.items()
    )
    script = f"""
print(irspark.evaluate({qrels!r}, {run!r}, ['RR'], exclude={exclusions!r}).rows[-1]['value'])
print(irspark.thresholds({exclusions!r}, {run!r}).best[0]['precision'])
"""
    output = run_script(script, SAIL_RUNTIME__MEMORY_POOL__GREEDY__MAX_SIZE=str(120 << 20))
    assert list(map(float, output.split())) == pytest.approx(
        [0.5 + 0.5 * excluded_count / 300_000, 1]
    )


def test_undecodable_schema_response_is_requested_again(spark, monkeypatch):
    from grpc import _common

    deserialize, corrupt_messages = _common.deserialize, [b"\xff"]

    def corrupt_once(message, deserializer):
        is_selected = corrupt_messages and b"rare_column" in message
        return deserialize(corrupt_messages.pop() if is_selected else message, deserializer)

    monkeypatch.setattr(_common, "deserialize", corrupt_once)
    assert spark.range(1).selectExpr("id AS rare_column").columns == ["rare_column"]
    assert not corrupt_messages
