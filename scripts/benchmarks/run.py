"""Time whole processes side by side, and check that their answers agree.

Give contests or groups by name. With none, the four standard workloads run on the local engine.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from contests import CONTESTS, GROUPS
from entries import ROOT, Builder, Contest, Entry
from tabulate import tabulate

LIMIT_SECONDS = 1200  # a job that takes longer is taken to hang, and is ended


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # of the largest process, which under spark-submit is the JVM
    means: dict[str, float]


def time_once(entry: Entry) -> Timing:
    variables = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    command = [os.path.expandvars(str(word)) for word in entry.command]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        job = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | variables)
        limit = threading.Timer(LIMIT_SECONDS, job.kill)
        limit.daemon = True
        limit.start()
        _, status, usage = os.wait4(job.pid, 0)
        limit.cancel()
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if status:
            printed = out.read()[-2000:] + err.read()[-3000:]
            raise SystemExit(f"{entry.name} failed after {seconds:.0f} s:\n{printed}")
        return Timing(
            seconds,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
            parse_means(out.read()),
        )


def parse_means(printed: str) -> dict[str, float]:
    """From a peer's JSON object, or from irspark's summary rows."""
    start = re.search(r'^(\[$|\{")', printed, re.MULTILINE)
    output = json.JSONDecoder().raw_decode(printed[start.start() :])[0] if start else {}
    if isinstance(output, dict):
        return output
    overall = ("accuracy", "AP", "ROC_AUC")  # of a classifier
    return {
        row["measure"]: row["value"]
        for row in output
        if row.get("average") == "macro" or ("class" in row and row["measure"] in overall)
    }


def check_answers(name: str, timings: dict[str, list[Timing]]) -> int:
    """How many of the other entries' values equal the first entry's. Every repeat is checked."""
    (_, (ours, *_)), *others = timings.items()
    for entry, repeats in timings.items():
        for key, value in (pair for timing in repeats for pair in timing.means.items()):
            if abs(value - ours.means.get(key, value)) > 1e-9:
                raise SystemExit(f"{name}: {entry} gives {key} = {value}, not {ours.means[key]}")
    return sum(len(repeats[0].means.keys() & ours.means.keys()) for _, repeats in others)


@contextmanager
def start_services(services: Sequence[str]) -> Iterator[None]:
    if not services:
        yield
        return
    with tempfile.TemporaryDirectory() as directory:
        script = [sys.executable, ROOT / "scripts/cluster", "--directory", directory]
        subprocess.run([*script, "start", *services], check=True, capture_output=True)
        try:
            os.environ.update(json.loads(Path(directory, "addresses.json").read_text()))
            yield
        finally:
            subprocess.run([*script, "stop"], check=True, capture_output=True)


def run_contest(name: str, contest: Contest, repeats: int, patience: float) -> None:
    timings: dict[str, list[Timing]] = {entry.name: [] for entry in contest.entries}
    for repeat in range(repeats):  # in turns, so that a slow spell of the machine hits all alike
        for entry in contest.entries:
            if not repeat or timings[entry.name][0].seconds <= patience:
                timings[entry.name].append(time_once(entry))
    compared = {entry.name: timings[entry.name] for entry in contest.entries if entry.compared}
    agreed = check_answers(name, compared) if contest.same_answers else 0
    if contest.same_answers and not agreed:
        raise SystemExit(f"{name}: no answer could be compared")
    medians = {
        entry: statistics.median(t.seconds for t in repeats) for entry, repeats in timings.items()
    }
    first = next(iter(medians.values()))
    lines = [
        [
            entry,
            len(repeats),
            medians[entry],
            max(t.peak_bytes for t in repeats) / 1e9,
            medians[entry] / first,
            repeats[0].means.get("AP"),
        ]
        for entry, repeats in timings.items()
    ]
    print(f"\n{name}" + (f" ({agreed} answers agree)" if agreed else ""))
    print(
        tabulate(
            lines,
            ["", "runs", "seconds", "peak GB", "times the first", "AP"],
            floatfmt=[".2f"] * 5 + [".9f"],
        ),
        flush=True,
    )


def main() -> None:
    listing = "\n".join(f"  {group}: {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=["local"], metavar="NAME")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of this many")
    parser.add_argument(
        "--data", type=Path, default=ROOT / "build/workloads", help="kept for next time"
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=float("inf"),
        help="run once what takes more seconds than this",
    )
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="time only the entries whose names match"
    )
    arguments = parser.parse_args()
    names = [name for requested in arguments.names for name in GROUPS.get(requested, [requested])]
    build = Builder(arguments.data.resolve())
    if unknown := set(names) - set(CONTESTS):
        parser.error(f"unknown contest {min(unknown)}")
    for name in names:
        shutil.rmtree(build.output, ignore_errors=True)
        contest = CONTESTS[name](build)
        chosen = [entry for entry in contest.entries if re.search(arguments.only, entry.name)]
        with start_services(contest.services):
            if contest.before:
                time_once(Entry("preparing", contest.before))
            run_contest(
                name, replace(contest, entries=chosen), arguments.repeats, arguments.patience
            )
    shutil.rmtree(build.output, ignore_errors=True)


if __name__ == "__main__":
    main()
