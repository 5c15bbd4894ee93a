"""By spark-submit, on a standalone master with two workers."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.nightly.support import NightlyScenario, format_date
from tests.support import (
    EXAMPLES,
    ROOT,
    assert_matches_nist,
    build_nist_arguments,
    full_only,
    index_by_measure,
    write_dl19_parquet,
)
from tests.system.support import (
    FAST_START_JVM_OPTIONS,
    SMALL_CLUSTER_OPTIONS,
    generate_large_workload,
    parse_json_output,
    run_process,
    run_submit_script,
    start_services,
)

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with start_services(tmp_path_factory.mktemp("cluster"), "spark") as addresses:
        yield addresses["IRSPARK_MASTER"]


@pytest.fixture
def bare_python(tmp_path):
    """A Python in which nothing can be imported but PySpark and PyArrow."""
    blocked = ["pysail", "pandas", "numpy", "scipy", "matplotlib", "jinja2", "grpc"]
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({blocked}))\n"
    )
    return {"PYTHONPATH": str(tmp_path / "site")}


@pytest.mark.parametrize("level", [pytest.param(1, marks=full_only), 2])
def test_the_zip_gives_nists_scores_on_two_executors(master, tmp_path, level, bare_python):
    run_process(sys.executable, ROOT / "scripts/package")
    arguments = [*build_nist_arguments(*write_dl19_parquet(tmp_path), level), "--output", "result"]
    job = ["--py-files", ROOT / "dist/irspark.zip", ROOT / "jobs/evaluate.py", *arguments]
    process = run_process(
        "spark-submit",
        "--master",
        master,
        *SMALL_CLUSTER_OPTIONS,
        *job,
        cwd=tmp_path,
        **bare_python,
    )
    assert_matches_nist(parse_json_output(process), level)
    assert (tmp_path / "result/manifest.json").exists()
    assert set(
        re.findall(r"Finished task .*\(executor (\d)\)", process.stderr + process.stdout)
    ) == {
        "0",
        "1",
    }


@pytest.mark.slow
def test_the_sites_jvm_options_reach_the_driver_and_the_executors(master, tmp_path):
    for name in ("conf", "scripts", "irspark"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "jobs").mkdir()
    shutil.copy(Path(__file__).with_name("jvm_arguments_job.py"), tmp_path / "jobs/main.py")
    (site := tmp_path / "site").mkdir()
    (site / "spark-defaults.conf").write_text(
        f"spark.driver.extraJavaOptions {FAST_START_JVM_OPTIONS} -Dsite=driver\n"
        f"spark.executor.defaultJavaOptions {FAST_START_JVM_OPTIONS} -Dsite=executor\n"
        "spark.driver.host 127.0.0.1\nspark.ui.enabled false\nspark.cores.max 1\n"
    )
    process = run_process(
        tmp_path / "scripts/submit", "--master", master, "gate", SPARK_CONF_DIR=str(site)
    )
    tuning = "-Darrow.enable_unsafe_memory_access=true"
    for role in ("driver", "executor"):
        assert set(parse_json_output(process)[role]) >= {
            *FAST_START_JVM_OPTIONS.split(),
            f"-Dsite={role}",
            tuning,
        }


def read_history(scenario):
    rows = json.loads(
        run_process(
            sys.executable, "-m", "irspark", "history", "--config", scenario.config, "--format=json"
        ).stdout
    )
    return [(row["date"], row["value"], row["verdict"]) for row in rows if row["measure"] == "RR"]


@pytest.mark.slow
def test_two_nights(master, tmp_path):
    scenario = NightlyScenario(tmp_path)
    scenario.write_inputs(1)
    scenario.write_inputs(2, degraded=range(20), rejudged=[99])
    job = [
        "--py-files",
        ROOT / "dist/irspark.zip",
        ROOT / "jobs/nightly.py",
        "--config",
        scenario.config,
    ]
    run_process(sys.executable, ROOT / "scripts/package")
    run_process(
        "spark-submit",
        "--master",
        master,
        *SMALL_CLUSTER_OPTIONS,
        *job,
        "--date",
        format_date(1),
        "--until",
        format_date(2),
    )
    assert read_history(scenario) == [
        (format_date(1), 1, "no baseline"),
        (format_date(2), 0.9, "fail"),
    ]


@full_only
def test_seven_nights(master, tmp_path):
    scenario, rejudged = NightlyScenario(tmp_path), range(80, 100)

    def run_night(number, status=0, gate=0):
        run_submit_script(
            "--master",
            master,
            "nightly",
            "--config",
            scenario.config,
            "--date",
            format_date(number),
            status=status,
        )
        command = [
            sys.executable,
            "-m",
            "irspark",
            "gate",
            "--config",
            scenario.config,
            "--date",
            format_date(number),
        ]
        return run_process(*command, status=gate).stdout

    for number, state in enumerate(
        [{}, {"degraded": range(2)}, {"degraded": range(20)}, {"rejudged": rejudged}], 1
    ):
        scenario.write_inputs(number, **state)
        output = run_night(number, gate=3 if number == 3 else 0)
    assert "rankings were scored again" in output
    run_night(5, status=2, gate=4)  # its input is missing
    scenario.write_inputs(6, degraded=range(30), rejudged=rejudged)
    run_night(6, gate=3)
    scenario.write_inputs(6, degraded=range(4), rejudged=rejudged)  # repaired, and run again
    run_night(6)
    scenario.write_inputs(7, rejudged=rejudged)
    run_night(7)
    verdicts = {
        1: (1, "no baseline"),
        2: (0.99, "pass"),
        3: (0.9, "fail"),
        4: (1, "pass"),
        6: (0.98, "pass"),
        7: (1, "pass"),
    }
    assert read_history(scenario) == [
        (format_date(number), *entry) for number, entry in verdicts.items()
    ]


@full_only
@pytest.mark.parametrize("faults", [["killed", "failed"], ["slow"]])
def test_arrow_backend_is_exact_when_tasks_are_retried(master, tmp_path, faults):
    *paths, expected = generate_large_workload(tmp_path)
    (marker_directory := tmp_path / "marks").mkdir()
    launch = [
        "--master",
        master,
        *SMALL_CLUSTER_OPTIONS,
        f"--conf=spark.speculation={'slow' in faults}",
    ]
    launch += [
        "--conf=spark.speculation.quantile=0.7",
        Path(__file__).with_name("faulty_tasks_job.py"),
    ]
    process = run_process("spark-submit", *launch, *paths, marker_directory, *faults)
    results = parse_json_output(process)
    assert {entry.name for entry in marker_directory.iterdir()} == set(faults)
    assert ("as speculatable" in process.stderr) == ("slow" in faults)
    assert results["path"] == "arrow"
    assert {name: index_by_measure(results["rows"])[name] for name in expected} == pytest.approx(
        expected
    )


@full_only
def test_kills_and_races(master):
    kills = 20
    output = run_process(
        sys.executable, ROOT / "scripts/faults", "--kills", kills, IRSPARK_MASTER=master
    ).stdout
    print(output)
    assert output.count("ok ") == kills + 3


@full_only
def test_the_other_commands(tmp_path):
    inputs = ["--qrels", EXAMPLES / "qrels.parquet", "--run", EXAMPLES / "run.parquet"]
    for arguments, expected_text in [
        (["evaluate", *inputs, "--output", "result"], "nDCG@10"),
        (["compare", *inputs, "--run", EXAMPLES / "run-new.parquet"], "win/tie/loss"),
        (["thresholds", *inputs, "--plot", "curve.svg"], "threshold"),
        (["explain", *inputs, "--query", "q1"], "unjudged"),
        (["report", "result"], "Wrote report.html"),
    ]:
        process = run_submit_script("--master", "local[2]", *arguments, cwd=tmp_path)
        assert expected_text in process.stdout + process.stderr
