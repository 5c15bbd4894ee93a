import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import (
    EXAMPLES,
    ROOT,
    generate_evaluation,
    index_by_measure,
    require_executable,
    write_input_pair,
)
from tests.system.support import run_process

pytestmark = pytest.mark.system
INPUTS = ["--qrels", EXAMPLES / "qrels.parquet", "--run", EXAMPLES / "run.parquet"]


@pytest.mark.slow
def test_wheel_and_git_url_install_a_command_that_needs_no_java(tmp_path):
    require_executable("git")
    run_process(sys.executable, "-m", "venv", tmp_path / "venv")
    bin_directory = tmp_path / "venv/bin"
    run_process(
        bin_directory / "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT
    )
    for source in (next(tmp_path.glob("*.whl")), f"git+file://{ROOT}"):
        run_process(bin_directory / "pip", "install", "--quiet", "--no-compile", source)
        arguments = ["evaluate", *INPUTS, "--format=json", "--output=result", "--overwrite"]
        process = run_process(
            bin_directory / "irspark",
            *arguments,
            cwd=tmp_path,
            PATH=str(bin_directory),
            JAVA_HOME="",
        )
        assert index_by_measure(json.loads(process.stdout))["tp/sum"] > 0
        assert [
            line for line in process.stderr.splitlines() if not line.startswith(("run: ", "["))
        ] == []
        run_process(bin_directory / "irspark", "report", "result", cwd=tmp_path)
        run_process(bin_directory / "pip", "uninstall", "--quiet", "--yes", "irspark")


def test_temporary_files_are_removed_after_success_error_or_signal(tmp_path):
    temporary_directory = tmp_path / "scratch"
    temporary_directory.mkdir()
    qrels, duplicated_run = write_input_pair(
        tmp_path, generate_evaluation(1)[0], generate_evaluation(1)[1] * 2
    )
    command = [sys.executable, "-m", "irspark", "evaluate"]
    run_process(
        *command,
        "--qrels",
        qrels,
        "--run",
        duplicated_run,
        status=2,
        TMPDIR=str(temporary_directory),
    )
    assert list(temporary_directory.iterdir()) == []

    for stop_signal in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        run_arguments = [f"--run=r{number}={EXAMPLES / 'run.parquet'}" for number in range(300)]
        job = subprocess.Popen(
            [*command, *INPUTS, *run_arguments],
            env={"TMPDIR": str(temporary_directory)},
            stderr=subprocess.PIPE,
        )
        while job.poll() is None and not any(temporary_directory.glob("*/*/*.arrow")):
            time.sleep(0.01)
        assert "LISTEN" not in [
            connection.status for connection in psutil.Process(job.pid).net_connections()
        ]
        job.send_signal(stop_signal)
        assert b"Traceback" not in job.communicate()[1]
        assert (job.returncode, len(list(temporary_directory.iterdir()))) == (
            (-9, 1) if stop_signal == signal.SIGKILL else (1, 0)
        )
    run_process(
        *command, *INPUTS, TMPDIR=str(temporary_directory)
    )  # also clears what the kill left
    assert list(temporary_directory.iterdir()) == []


@pytest.mark.parametrize("disk_size", ["8k", "64k"])
def test_full_temporary_disk_is_reported_and_cleaned_up(tmp_path, disk_size):
    unshare_command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f'mount -t tmpfs -o size={disk_size} tmpfs "$TMPDIR"'
    (temporary_directory := tmp_path / "scratch").mkdir()
    environment = {"TMPDIR": str(temporary_directory)}
    if subprocess.run(
        ["env", f"TMPDIR={temporary_directory}", *unshare_command, mount], check=False
    ).returncode:
        pytest.skip("this machine lets no test mount a small disk")
    qrels, ranking = write_input_pair(tmp_path, *generate_evaluation(1, queries=3000))
    command = [sys.executable, "-m", "irspark", "evaluate", "--qrels", qrels, "--run", ranking]
    script = f'{mount}; "$@"; status=$?; ls -A "$TMPDIR"; exit $status'
    process = run_process(
        *unshare_command,
        script,
        "sh",
        *command,
        "--output",
        tmp_path / "out",
        status=1,
        **environment,
    )
    assert "The disk is full" in process.stderr
    assert (process.stdout, (tmp_path / "out").exists()) == ("", False)


@pytest.mark.slow
def test_the_local_engine_survives_kills_and_races():
    run_process(sys.executable, ROOT / "scripts/faults", "--kills", 6, IRSPARK_MASTER="")
