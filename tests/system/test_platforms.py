"""The packages that clusters run, and the sessions that irspark starts."""

import json
import re
import shutil
import sys
import zipfile
from importlib.metadata import Distribution

import pytest

from tests.support import (
    ROOT,
    assert_matches_nist,
    build_nist_arguments,
    require_executable,
    write_dl19_parquet,
)
from tests.system.support import (
    FAST_START_JVM_OPTIONS,
    SMALL_CLUSTER_OPTIONS,
    parse_json_output,
    run_process,
)

pytestmark = pytest.mark.system


@pytest.fixture
def clone(tmp_path):
    for name in ("scripts", "irspark"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


@pytest.mark.oldest_spark
def test_the_arrow_backend_gives_nists_scores_by_spark_submit(clone, tmp_path_factory):
    require_executable("java")
    directory = tmp_path_factory.mktemp("job")
    qrels, paths = write_dl19_parquet(directory)
    # A catalog table's size is unknown, so it takes the Arrow backend however small it is.
    runs = [f"{path.stem}=table:parquet.`{path}`" for path in paths]
    (directory / "job.toml").write_text('output = "result"\n')
    run_process(sys.executable, clone / "scripts/package")
    launcher = ["spark-submit", "--master", "local[2]", *SMALL_CLUSTER_OPTIONS]
    job = ["--py-files", clone / "dist/irspark.zip", ROOT / "jobs/evaluate.py"]
    arguments = [*build_nist_arguments(qrels, runs, 2), "--config", "job.toml"]
    assert_matches_nist(
        parse_json_output(run_process(*launcher, *job, *arguments, cwd=directory)), 2
    )
    manifest = json.loads((directory / "result/manifest.json").read_text())
    assert [record["path"] for record in manifest["runs"].values()] == ["arrow"] * len(paths)


@pytest.mark.parametrize("flags", [[], ["-S"]], ids=["with pip", "without site-packages"])
def test_the_zip_has_a_toml_parser(clone, flags):
    if flags and sys.version_info < (3, 11):
        assert (
            "has no tomli" in run_process(sys.executable, *flags, clone / "scripts/package").stderr
        )
        return
    run_process(sys.executable, *flags, clone / "scripts/package")
    code = "import tomli; print(tomli.loads('a = [1]'))"
    process = run_process(
        sys.executable, "-S", "-c", code, PYTHONPATH=str(clone / "dist/irspark.zip")
    )
    assert process.stdout == "{'a': [1]}\n"


def test_an_older_python_gets_one_line():
    code = "import sys; sys.version_info = (3, 9, 18); import irspark.cli"
    (line,) = run_process(sys.executable, "-c", code, cwd=ROOT, status=1).stderr.splitlines()
    assert "Python 3.10 or later is required" in line


def test_the_databricks_task_installs_no_pyspark(clone):
    run_process(sys.executable, clone / "scripts/package", "--wheel")
    (task,) = json.loads((ROOT / "conf/databricks_job.json").read_text())["tasks"]
    with zipfile.ZipFile(clone / "dist" / task["libraries"][0]["whl"].rpartition("/")[2]) as wheel:
        wheel.extractall(clone / "site")
    (package,) = Distribution.discover(path=[str(clone / "site")])
    assert [re.match(r"\w+", line)[0] for line in package.requires if "extra" not in line] == [
        "sqlglot",
        "tabulate",
        "tomli",
    ]
    assert package.name == task["python_wheel_task"]["package_name"]
    assert package.entry_points[task["python_wheel_task"]["entry_point"]].value == "irspark.cli:job"


def test_a_session_that_irspark_starts_keeps_the_sites_jvm_options(tmp_path):
    require_executable("java")
    (tmp_path / "spark-defaults.conf").write_text(
        f"spark.driver.defaultJavaOptions {FAST_START_JVM_OPTIONS}\n"
        "spark.driver.extraJavaOptions -Dsite=kept\n"
    )
    code = (
        "import psutil; from irspark.engine import create_engine; create_engine('spark'); "
        "print(*psutil.Process().children()[0].cmdline())"
    )
    environment = {"SPARK_CONF_DIR": str(tmp_path), "JAVA_TOOL_OPTIONS": ""}
    arguments = run_process(sys.executable, "-c", code, cwd=ROOT, **environment).stdout.split()
    assert set(arguments) >= {*FAST_START_JVM_OPTIONS.split(), "-Dsite=kept"}
