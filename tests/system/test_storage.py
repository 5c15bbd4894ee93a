"""Inputs, results and the store on HDFS and S3, and the job under YARN."""

import json
import sys
from pathlib import Path

import pyspark
import pytest

from tests.nightly.support import NightlyScenario, format_date
from tests.support import ROOT, full_only, index_by_measure, require_executable
from tests.system.support import (
    SMALL_CLUSTER_OPTIONS,
    generate_large_workload,
    parse_json_output,
    run_process,
    run_submit_script,
    start_services,
)

pytestmark = [pytest.mark.system, full_only]


def assert_commands_work_remotely(tmp_path, remote, *options, **environment):
    scenario, expected = NightlyScenario(tmp_path), generate_large_workload(tmp_path)[2]
    scenario.write_inputs(1)
    scenario.write_inputs(2, degraded=range(20), rejudged=[99])
    scenario.config.write_text(scenario.config.read_text().replace(str(tmp_path), remote))
    run_process(sys.executable, ROOT / "scripts/package")
    launch = [
        "spark-submit",
        "--master",
        "local[2]",
        *SMALL_CLUSTER_OPTIONS,
        *options,
        "--py-files",
        ROOT / "dist/irspark.zip",
    ]
    process = run_process(
        *launch,
        Path(__file__).with_name("remote_storage_job.py"),
        tmp_path,
        remote,
        scenario.config,
        **environment,
    )
    results = parse_json_output(process)
    statuses = {
        name: result[0] for name, result in results.items() if name != "stored" and result[0]
    }
    assert statuses == {"again": 2, "nightly": 2, "gate": 3}, process.stdout[-3000:]
    assert "report was not written" not in process.stdout
    assert (index_by_measure(json.loads(results["replaced"][1]))["RR"], results["stored"]) == (
        0.9,
        [100, 90],
    )
    assert "scored again" in results["gate"][1]
    assert results["prune"][1].count("superseded") == 1
    assert [
        row["value"] for row in json.loads(results["history"][1]) if row["measure"] == "RR"
    ] == [
        1,
        0.9,
    ]
    assert results["mixed"][1] == [4, 6984]
    large = index_by_measure(json.loads(results["large"][1]))
    assert ({name: large[name] for name in expected}, results["path"][1]) == (
        pytest.approx(expected),
        "arrow",
    )
    return scenario, expected


def test_hdfs_and_yarn_in_cluster_mode(tmp_path):
    require_executable("mvn")
    with start_services(tmp_path / "cluster", "hadoop") as addresses:
        hadoop = {"HADOOP_CONF_DIR": addresses["IRSPARK_HADOOP_CONF"]}
        # With no scheme, a path is on the default file system, which here is HDFS.
        scenario, expected = assert_commands_work_remotely(tmp_path, "/search", **hadoop)
        scenario.config.write_text(
            scenario.config.read_text()
            .replace("/search/store", "hdfs:///search/yarn")
            .replace('"/search', '"hdfs:///search')
        )

        run_process(sys.executable, ROOT / "scripts/package", "--environment")
        yarn = [
            "--master",
            "yarn",
            "--deploy-mode",
            "cluster",
            "--num-executors",
            1,
            "--files",
            scenario.config,
        ]
        yarn += [
            "--archives",
            f"{ROOT}/dist/environment.tar.gz#environment",
            "--driver-memory",
            "1g",
            "--executor-memory",
            "1g",
        ]
        yarn += [f"--conf=spark.yarn.jars=local:{Path(pyspark.__file__).parent}/jars/*"]
        yarn += [
            "--conf=spark.pyspark.python=./environment/bin/python",
            "--conf=spark.yarn.appMasterEnv.SPARK_LOCAL_IP=127.0.0.1",
        ]
        yarn += ["--conf=spark.executorEnv.SPARK_LOCAL_IP=127.0.0.1"]
        run_submit_script(
            *yarn,
            "nightly",
            "--config",
            scenario.config.name,
            "--date",
            format_date(1),
            "--until",
            format_date(2),
            **hadoop,
        )
        gate = run_submit_script(
            "--master",
            "local[1]",
            "gate",
            "--config",
            scenario.config,
            "--date",
            format_date(2),
            status=3,
            **hadoop,
        )
        assert f"{format_date(2)}: fail" in gate.stdout

        large = [f"--{name}=hdfs:///search/large/{name}" for name in ("qrels", "run")]
        run_submit_script(*yarn, "evaluate", *large, "--output=hdfs:///search/on-yarn", **hadoop)
        (tmp_path / "read.py").write_text(
            "import irspark, json, pyspark.sql\n"
            "pyspark.sql.SparkSession.builder.getOrCreate()\n"
            "result = irspark.load('hdfs:///search/on-yarn')\n"
            "print(json.dumps([result.manifest['runs']['run']['path'], result.rows], indent=1))"
        )
        path, rows = parse_json_output(
            run_process(
                "spark-submit",
                "--master=local[1]",
                *SMALL_CLUSTER_OPTIONS,
                tmp_path / "read.py",
                **hadoop,
            )
        )
        assert (path, index_by_measure(rows)["AP"]) == ("arrow", pytest.approx(expected["AP"]))


def test_s3(tmp_path):
    require_executable("mvn")
    require_executable("weed")
    with start_services(tmp_path / "cluster", "s3") as addresses:
        assert_commands_work_remotely(
            tmp_path,
            f"{addresses['IRSPARK_S3']}/search",
            "--properties-file",
            addresses["IRSPARK_S3_PROPERTIES"],
        )
