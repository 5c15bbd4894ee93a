"""Delta and Iceberg tables that Spark wrote, in each format that has a jar for this PySpark."""

import json
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.nightly.test_week import CONFIG, WEEK
from tests.sources.test_lakehouse import build_daily_run, write_compacted_table
from tests.support import (
    FULL,
    ROOT,
    assert_matches_nist,
    build_nist_arguments,
    full_only,
    index_by_measure,
    require_executable,
    write_dl19_parquet,
)
from tests.system.support import (
    SMALL_CLUSTER_OPTIONS,
    parse_json_output,
    run_process,
    run_submit_script,
    start_services,
)

pytestmark = pytest.mark.system


def write_and_read(addresses, master, warehouse, runs=(), **environment):
    run_process(sys.executable, ROOT / "scripts/package")
    launch = ["spark-submit", "--master", master, *SMALL_CLUSTER_OPTIONS]
    launch += ["--properties-file", addresses["IRSPARK_TABLE_PROPERTIES"]]
    launch += ["--py-files", ROOT / "dist/irspark.zip"]
    formats = addresses["IRSPARK_TABLE_FORMATS"]
    write_compacted_table(
        environment["cwd"] / "compacted", build_daily_run("a", "x"), build_daily_run("b", "a")
    )
    script = Path(__file__).with_name("lakehouse_job.py")
    results = parse_json_output(
        run_process(*launch, script, warehouse, formats, *runs, **environment)
    )
    assert list(results) == formats.split() != []
    for table_format, result in results.items():
        assert result["RR"] == [0.5, 0.5, 0.25]
        assert result["variants"]["RR"] == [0.5] * {"delta": 3, "iceberg": 4}[table_format]
        if table_format == "delta":
            assert (
                result["variants"]["snapshots"][1:] == [{"format": table_format, "version": 3}] * 2
            )
        assert (
            result["snapshots"]
            == [{"format": table_format, "version": result["snapshots"][0]["version"]}] * 3
        )
    return launch, list(results)


@pytest.mark.oldest_spark
@pytest.mark.slow
def test_both_engines_read_the_live_rows(tmp_path):
    require_executable("mvn")
    with start_services(tmp_path / "cluster", "tables") as addresses:
        _, formats = write_and_read(addresses, "local[2]", tmp_path.as_uri(), cwd=tmp_path)
    (tmp_path / "qrels").write_text("q1 0 a 1\nq2 0 a 1\n")
    # An environment for an older Spark has no local engine.
    python = sys.executable if find_spec("pysail") else ROOT / ".venv/bin/python"
    command = [python, "-m", "irspark", "evaluate", "--qrels", tmp_path / "qrels", "--format=json"]
    readable = {"delta": ["served", "clone", "mapped"], "iceberg": ["served"]}
    for root in (
        tmp_path / table_format / name
        for table_format in formats
        for name in readable[table_format]
    ):
        assert (
            index_by_measure(json.loads(run_process(*command, "--run", root).stdout))["RR"] == 0.5
        )
    for name in ("orc", "avro") if "iceberg" in formats else ():
        process = run_process(*command, "--run", tmp_path / "iceberg" / name, status=2)
        assert "not ORC or Avro" in process.stderr


@pytest.mark.slow
def test_the_week_of_logs_on_hdfs_under_spark_submit(tmp_path):
    require_executable("mvn")
    shutil.copytree(ROOT / "examples/week", tmp_path / "examples/week")
    config = tmp_path / CONFIG
    config.write_text(re.sub(r'"(examples|build)/', r'"hdfs:///\1/', config.read_text()))
    with start_services(tmp_path / "cluster", "hadoop", "tables") as addresses:
        if "delta" not in addresses["IRSPARK_TABLE_FORMATS"]:
            pytest.skip("Delta has no jar for this Spark")
        hadoop = {"HADOOP_CONF_DIR": addresses["IRSPARK_HADOOP_CONF"], "cwd": tmp_path}
        run_process(
            "spark-class", "org.apache.hadoop.fs.FsShell", "-put", "examples", "/", **hadoop
        )
        launch = ["--master=local[2]", "--properties-file", addresses["IRSPARK_TABLE_PROPERTIES"]]
        launch += [
            "--conf=spark.databricks.delta.snapshotPartitions=1",
            "nightly",
            "--config",
            CONFIG,
        ]
        nights = WEEK if FULL else WEEK[:1]
        process = run_submit_script(
            *launch, "--date=2027-01-04", f"--until=2027-01-{3 + len(nights):02}", **hadoop
        )
    assert re.findall(r"^2027-01-\d\d: (.*)", process.stdout, re.MULTILINE) == nights


@full_only
def test_overwritten_tables_on_hdfs_give_nists_scores(tmp_path):
    require_executable("mvn")
    qrels, runs = write_dl19_parquet(tmp_path)
    with start_services(tmp_path / "cluster", "spark", "hadoop", "tables") as addresses:
        warehouse, master = f"{addresses['IRSPARK_HDFS']}/lake", addresses["IRSPARK_MASTER"]
        hadoop = {"HADOOP_CONF_DIR": addresses["IRSPARK_HADOOP_CONF"], "cwd": tmp_path}
        launch, formats = write_and_read(addresses, master, warehouse, runs, **hadoop)
        for table_format in formats:
            tables = [f"/lake/{table_format}/{result.stem}" for result in runs]
            arguments = build_nist_arguments(qrels.as_uri(), tables, 2)
            assert_matches_nist(
                parse_json_output(
                    run_process(*launch, ROOT / "jobs/evaluate.py", *arguments, **hadoop)
                ),
                2,
            )
