"""Trivial background jobs that run on Apache Spark while the main job is planned or executed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession

_KEEPALIVE_INTERVAL_SECONDS = 4  # This exceeds the default spark.locality.wait of 3 seconds.


def warm_up_session(spark: SparkSession) -> None:
    """Make a new JVM load its planner and compiler on one core while Python uses another."""

    def run_warm_up_job() -> None:
        with suppress(Exception):  # The main job reports any failure.
            spark.range(1).repartition(1).groupBy("id").count().groupBy().sum().collect()

    threading.Thread(target=run_warm_up_job, daemon=True).start()


@contextmanager
def run_scheduler_keepalive(spark: SparkSession) -> Iterator[None]:
    """Submit a trivial job periodically until the block exits.

    A local master schedules tasks only when a task ends or a job is submitted. If a stage reads
    both a cached frame and HDFS, and its last tasks are delayed for data locality, they would
    otherwise never start.
    """
    stop_event = threading.Event()

    def submit_jobs() -> None:
        with suppress(Exception):  # The session was stopped.
            while not stop_event.wait(_KEEPALIVE_INTERVAL_SECONDS):
                spark.range(0, 1, 1, 1).collect()

    threading.Thread(target=submit_jobs, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
