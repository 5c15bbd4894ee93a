"""Count the bytes that Spark shuffles for each row of the run.

python shuffle.py FOLDER WORKLOAD
"""

import json
import sys
import tempfile
from pathlib import Path

from entries import SUBMIT, Builder, Entry
from run import time_once
from workloads import WORKLOADS

name = sys.argv[2]
inputs = Builder(Path(sys.argv[1])).inputs(name)
with tempfile.TemporaryDirectory() as directory:
    (events := Path(directory, "events")).mkdir()
    settings = {"enabled": "true", "dir": events, "compress": "false", "rolling.enabled": "false"}
    logged = [f"--conf=spark.eventLog.{key}={value}" for key, value in settings.items()]
    arguments = [*inputs, "--output", Path(directory, "result")]
    timing = time_once(Entry(name, [*SUBMIT, *logged, "evaluate", *arguments, "--format=json"]))
    (log,) = events.glob("local-*")
    tasks = (json.loads(line).get("Task Metrics") for line in log.read_text().splitlines())
    written = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks if task)
rows = WORKLOADS[name].queries * WORKLOADS[name].depth
print(
    f"{name}: {timing.seconds:.1f} s, {written / rows:.1f} bytes a row, AP {timing.means['AP']:.9f}"
)
