"""The processes that are timed, and the inputs that they read."""

import io
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
IRSPARK = [Path(sys.executable).with_name("irspark")]
TWO_CORES = ["--master", "local[2]", "--conf", "spark.ui.enabled=false"]
JVM_OPTIONS = ["--driver-java-options", f"@{ROOT}/conf/jvm.options"]
RELEASED = "b262b3f"
SUBMIT = [ROOT / "scripts/submit", *TWO_CORES]


@dataclass(frozen=True)
class Entry:
    name: str
    command: Sequence[object]
    compared: bool = True  # whether it should give the first entry's answers


@dataclass(frozen=True)
class Contest:
    entries: Sequence[Entry]
    same_answers: bool = True
    services: Sequence[str] = ()  # of scripts/cluster; an argument may name an $ADDRESS of theirs
    before: Sequence[object] = ()  # a command to run once they are up


class Builder:
    def __init__(self, data: Path) -> None:
        self.data, self.output = data, data / "output"

    def paths(self, workload: str) -> list[Path]:
        """Generated in another process, or the timed ones would inherit its peak memory."""
        name, _, form = workload.partition(":")
        subprocess.run(
            [sys.executable, HERE / "workloads.py", self.data, name, *filter(None, [form])],
            check=True,
        )
        ending = {"": "", "text": ".txt", "delta": ".delta"}[form]
        return [self.data / name / f"{table}{ending}" for table in ("qrels", "run")]

    def inputs(self, workload: str) -> list[object]:
        qrels, run = self.paths(workload)
        return ["--qrels", qrels, "--run", run]

    def evaluate(
        self, workload: str, *more: object, name: str = "irspark", by: Sequence[object] = IRSPARK
    ) -> Entry:
        written = ["--output", self.output / name, "--overwrite", "--format=json"]
        command = [
            *by,
            "evaluate",
            *self.inputs(workload),
            *written,
            *more,
        ]
        return Entry(name, command)

    def peer(self, name: str, workload: str, *paths: object, properties: object = None) -> Entry:
        """MLlib caches, so it gets the memory and settings that irspark gets."""
        launcher: list[object] = [sys.executable]
        if name in ("mllib", "frames", "bare-spark"):
            launcher = ["spark-submit", *TWO_CORES]
            shipped = ["--properties-file", properties or ROOT / "conf/spark.properties"]
            launcher += shipped if properties else [*shipped, *JVM_OPTIONS]
        written = [self.output / name] if name in ("frames", "bare-spark") else []
        arguments = [name, *(paths or self.paths(workload)), *written]
        return Entry(
            "irspark" if name == "frames" else name, [*launcher, HERE / "peers.py", *arguments]
        )

    def released(self, commit: str = RELEASED) -> list[object]:
        """The command of the release at `commit`, by default the first one."""
        directory = self.data / commit
        if not directory.exists():
            tree = subprocess.check_output(["git", "archive", commit, "irspark"], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(tree)) as archive:
                archive.extractall(directory, filter="data")
        return ["env", f"PYTHONPATH={directory}", sys.executable, "-P", "-m", "irspark"]
