"""Under spark-submit: a run whose tasks fail, lose their executor or lag, each once."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
from pyspark import TaskContext
from pyspark.sql import SparkSession

import irspark

qrels, run, marker_directory, *faults = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()


def inject_faults(batches):
    task = TaskContext.get()
    fault = dict(zip((4, 1), faults, strict=False)).get(task.partitionId())
    for index, batch in enumerate(batches):
        if fault and index == 1 and not (marker_file := Path(marker_directory, fault)).exists():
            marker_file.touch()
            if fault == "failed":
                raise RuntimeError("injected")
            if fault == "killed":
                executor = next(
                    process for process in psutil.Process().parents() if process.name() == "java"
                )
                os.kill(executor.pid, signal.SIGKILL)
            time.sleep(600)
        yield batch


rows = spark.read.parquet(run).repartition(8, "query_id").sortWithinPartitions("query_id")
result = irspark.evaluate(qrels, rows.mapInArrow(inject_faults, rows.schema))
print(json.dumps({"path": result.manifest["runs"]["run"]["path"], "rows": result.rows}, indent=1))
