"""A job that prints the command lines of the driver's JVM and an executor's."""

import json

import psutil
from pyspark import SparkContext


def get_jvm_arguments(_=None):
    return next(
        parent for parent in psutil.Process().parents() if parent.name() == "java"
    ).cmdline()


executor = SparkContext.getOrCreate().parallelize([0], 1).map(get_jvm_arguments).first()
print(json.dumps({"driver": get_jvm_arguments(), "executor": executor}, indent=1))
