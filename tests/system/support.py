"""Running the product as its users do: in processes of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import ROOT, require_executable

# Short jobs gain nothing from the optimising compiler.
FAST_START_JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SMALL_CLUSTER_OPTIONS = [
    f"--conf=spark.{setting}"
    for setting in (
        "ui.enabled=false",
        "driver.host=127.0.0.1",
        "sql.shuffle.partitions=4",
        f"driver.extraJavaOptions={FAST_START_JVM_OPTIONS}",
        f"executor.extraJavaOptions={FAST_START_JVM_OPTIONS}",
    )
]


def run_process(*command, cwd=None, status=0, **environment):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("SPARK_CONNECT_MODE_ENABLED", "PYTHONPATH")
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    overrides = {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    process = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | overrides | environment,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert process.returncode == status, process.stdout[-2000:] + process.stderr[-6000:]
    return process


def run_submit_script(*arguments, **options):
    return run_process(ROOT / "scripts/submit", *SMALL_CLUSTER_OPTIONS, *arguments, **options)


def parse_json_output(process):
    """spark-submit mixes the driver's standard error into its output."""
    start = min(
        index for index in (process.stdout.find("[\n"), process.stdout.find("{\n")) if index >= 0
    )
    return json.JSONDecoder().raw_decode(process.stdout[start:])[0]


def generate_large_workload(directory):
    """The paths of qrels and a run that repay Python workers, and DuckDB's means for them."""
    benchmarks, paths = (
        ROOT / "scripts/benchmarks",
        [directory / "marco" / name for name in ("qrels", "run")],
    )
    run_process(sys.executable, benchmarks / "workloads.py", directory, "marco")
    return *paths, json.loads(
        run_process(sys.executable, benchmarks / "peers.py", "duckdb", *paths).stdout
    )


@contextmanager
def start_services(directory, *names):
    require_executable("java")
    script = [sys.executable, ROOT / "scripts/cluster", "--directory", directory]
    run_process(*script, "start", *names)
    try:
        yield json.loads((directory / "addresses.json").read_text())
    finally:
        run_process(*script, "stop")
