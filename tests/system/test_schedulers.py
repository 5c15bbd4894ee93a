"""The cron line, the DAG and scripts/submit, with a spark-submit that only records its call."""

import os
import re
import shlex
import shutil
import sys

import pytest

from tests.support import ROOT, full_only, require_executable
from tests.system.support import run_process

pytestmark = pytest.mark.system
FAKE_SPARK_SUBMIT = """#!/bin/sh
printf '%s\\n' "$@" >>"$SPARK_HOME/calls"
case " $* " in
  *" nightly "*) status=${NIGHTLY:-0} ;;
  *" gate "*) status=${GATE:-0}; [ $status = 1 ] || echo "the verdict" ;;
esac
[ "${status:-0}" != 1 ] || echo "Spark could not start" >&2
exit ${status:-0}
"""


@pytest.fixture
def home(tmp_path):
    for name in ("conf", "scripts", "irspark"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/spark-submit").write_text(FAKE_SPARK_SUBMIT)
    (tmp_path / "bin/spark-submit").chmod(0o755)
    return tmp_path


def record_submission(home, *arguments, **environment):
    (home / "calls").write_text("")
    run_process(home / "scripts/submit", *arguments, **{"SPARK_HOME": str(home)} | environment)
    submit_arguments = (home / "calls").read_text().splitlines()
    job = submit_arguments.index(f"{home}/jobs/main.py")
    return list(
        zip(submit_arguments[:job:2], submit_arguments[1:job:2], strict=True)
    ), submit_arguments[job + 1 :]


def test_submit_accepts_spark_options_with_or_without_an_equals_sign(home):
    arguments = [
        "--queue=prod",
        "--num-executors=4",
        "-c",
        "spark.driver.memory=9g",
        "--name",
        "a=b c",
    ]
    extra = ["--py-files", "a.zip", "--py-files=b.py", "--conf=spark.submit.pyFiles=c.py"]
    options, command = record_submission(home, *arguments, *extra, "--qrels", "q")
    assert options[-5:] == [
        ("--py-files", f"{home}/dist/irspark.zip,a.zip,b.py,c.py"),
        ("--queue", "prod"),
        ("--num-executors", "4"),
        ("-c", "spark.driver.memory=9g"),
        ("--name", "a=b c"),
    ]
    assert command == ["evaluate", "--qrels", "q"]


def test_callers_properties_file_overrides_the_default_one(home):
    (properties_path := home / "my properties").write_text(
        "spark.driver.memory 9g\r\n  spark.executor.memory: 7g\n#spark.shuffle.file.buffer=1m\n"
        "spark.submit.pyFiles = a.zip"
    )
    options, _ = record_submission(home, f"--properties-file={properties_path}", "gate")
    keys = {value.partition("=")[0] for option, value in options if option == "--conf"}
    assert "spark.shuffle.file.buffer" in keys
    assert not keys & {"spark.driver.memory", "spark.executor.memory"}
    assert options[-2:] == [
        ("--py-files", f"{home}/dist/irspark.zip,a.zip"),
        ("--properties-file", str(properties_path)),
    ]


SITE_OPTIONS = "-XX:+UseG1GC -XX:MetaspaceSize=64m"


@pytest.mark.parametrize(
    ("source", "text", "tuned_key"),
    [
        ("spark-defaults.conf", "spark.driver.extraJavaOptions -Da=b \\\n {}", "default"),
        ("spark-defaults.conf", "spark.driver.defaultJavaOptions: {}", "extra"),
        ("spark-env.sh", "SPARK_SUBMIT_OPTS='{}'", "default"),
        ("--properties-file", "spark.driver.defaultJavaOptions={}", "extra"),
        ("--conf", "spark.driver.defaultJavaOptions={}", "extra"),
        ("--driver-java-options", "{}", "default"),
        ("JAVA_TOOL_OPTIONS", "{}", "default"),
    ],
)
def test_site_jvm_options_override_the_tuning(home, source, text, tuned_key):
    text, arguments, environment = text.format(SITE_OPTIONS), [], {}
    if source == "--properties-file":
        (home / "site.properties").write_text(text)
        arguments = [source, home / "site.properties"]
    elif source.startswith("--"):
        arguments = [source, text]
    elif source.isupper():
        environment = {source: text}
    else:
        (home / "conf" / source).write_text(text)
    options, _ = record_submission(home, *arguments, "gate", **environment)
    added = options[: [option for option, _ in options].index("--py-files")]
    ((key, tuning),) = (
        value.split("=", 1) for _, value in added if re.match(r"spark.driver.\w+Options=", value)
    )
    assert key == f"spark.driver.{tuned_key}JavaOptions"
    java = [
        require_executable("java"),
        *shlex.split(f"{SITE_OPTIONS} {tuning}"),
        "-XX:+PrintCommandLineFlags",
    ]
    flags = set(run_process(*java, "-version").stdout.split())
    assert flags >= {
        "-XX:+UseG1GC",
        f"-XX:MetaspaceSize={64 << 20}",
        "-XX:Tier4InvocationThreshold=100000",
    }


def test_the_collector_is_added_only_if_the_sites_configuration_can_be_read(home):
    unset = dict.fromkeys(["JAVA_TOOL_OPTIONS", "SPARK_CONF_DIR"], "")  # the suite may set these
    assert "UseParallelGC" in str(record_submission(home, "gate", **unset))
    (wrapper := home / "wrapper/spark-submit").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nSPARK_HOME={home} exec {home}/bin/spark-submit "$@"\n')
    wrapper.chmod(0o755)
    path = f"{wrapper.parent}:{os.environ['PATH']}"
    assert "JavaOptions" not in str(
        record_submission(home, "gate", SPARK_HOME="", PATH=path, **unset)
    )


@pytest.mark.parametrize(
    ("nightly", "gate", "status", "mail"),
    [
        (0, 0, 0, "^the verdict\n$"),
        (0, 3, 3, "^the verdict\nirspark gate failed"),
        (1, 0, 1, "^irspark nightly failed .*\nSpark could not start\n$"),
        (0, 1, 1, "^irspark gate failed .*\nSpark could not start\n$"),
    ],
)
def test_cron_line_prints_the_verdict_or_the_failure(home, nightly, gate, status, mail):
    line = (ROOT / "conf/crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    assert len(line) < 1000 and not re.search(r"(?<!\\)%", line)  # cron's own rules
    environment = {"IRSPARK": home, "SPARK_HOME": home, "NIGHTLY": nightly, "GATE": gate}
    environment = {name: str(value) for name, value in environment.items()}
    process = run_process("sh", "-c", line.replace("\\%", "%"), status=status, **environment)
    assert re.search(mail, process.stdout, re.DOTALL)


@full_only
def test_the_dag_in_airflow(home):
    run_process(sys.executable, "-m", "venv", home / "venv")
    run_process(home / "venv/bin/pip", "install", "--quiet", "--no-compile", "apache-airflow>=3,<4")
    environment = {
        **dict.fromkeys(["AIRFLOW_HOME", "IRSPARK_HOME", "SPARK_HOME"], str(home)),
        "AIRFLOW__CORE__DAGS_FOLDER": str(home / "conf"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS": "True",
    }
    run_process(home / "venv/bin/airflow", "db", "migrate", **environment)
    run_process(home / "venv/bin/airflow", "dags", "reserialize", **environment)

    code = "from airflow_dag import dag; print(type(dag.timetable).__name__)"
    timetable = run_process(
        home / "venv/bin/python", "-c", code, cwd=home / "conf", **environment
    ).stdout
    assert timetable.split()[-1] == "CronTriggerTimetable"  # whose logical date is the start time

    def run_dag(arguments, **statuses):
        (home / "calls").write_text("")
        code = (
            "from datetime import *; from airflow_dag import dag; "
            "dag.get_task('publish').retries = 0; "
            f"print('ended', dag.test({arguments}).state)"
        )
        process = run_process(
            home / "venv/bin/python", "-c", code, cwd=home / "conf", **environment, **statuses
        )
        nights = re.findall("--date\n(.*)", (home / "calls").read_text())
        return process.stdout.rpartition("ended ")[2].split()[0], nights

    dated = "logical_date=datetime(2027, 1, 2, tzinfo=UTC)"
    assert run_dag(dated) == ("success", ["2027-01-01"] * 2)
    assert run_dag(dated, GATE="3")[0] == "failed"
    assert run_dag(dated, NIGHTLY="1") == ("failed", ["2027-01-01"])
    undated = "logical_date=None, run_after=datetime(2027, 1, 2, 5, tzinfo=UTC)"
    assert run_dag(undated) == ("success", ["2027-01-01"] * 2)
    assert run_dag(undated + ", run_conf={'night': '$(x)'}") == ("success", ["$(x)"] * 2)
