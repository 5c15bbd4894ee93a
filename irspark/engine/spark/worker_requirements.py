"""Checks that Apache Spark's executors have the memory and libraries to run Python workers."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from pyspark.sql import SparkSession

MIN_PYARROW_VERSION = 14
WORKER_MIB = 550  # The memory of one worker, with the largest Bloom filter of judged documents.
_JVM_OVERHEAD_MIB = 384  # The JVM's non-heap memory, which is also Spark's minimum overhead.


def get_memory_requirement(get_setting: Callable[[str], str | None]) -> str | None:
    """Return the memory setting that Python workers require, or None if they have enough memory.

    YARN and Kubernetes kill an executor whose Python workers exceed its memory overhead.
    """
    # This setting limits the address space, of which Arrow reserves far more than it uses.
    if get_setting("spark.executor.pyspark.memory"):
        return "spark.executor.memoryOverhead in place of spark.executor.pyspark.memory"
    if not (get_setting("spark.master") or "").startswith(("yarn", "k8s")):
        return None
    overhead_factor = (
        get_setting("spark.executor.memoryOverheadFactor")
        or get_setting("spark.kubernetes.memoryOverheadFactor")
        or "0.1"
    )
    configured_overhead = get_setting("spark.executor.memoryOverhead")
    heap_mib = _parse_mebibytes(get_setting("spark.executor.memory") or "1g")
    if configured_overhead:
        overhead_mib = _parse_mebibytes(configured_overhead)
    else:
        overhead_mib = heap_mib * float(overhead_factor)
    core_count = int(get_setting("spark.executor.cores") or "1")
    required_mib = _JVM_OVERHEAD_MIB + WORKER_MIB * core_count
    if overhead_mib >= required_mib:
        return None
    return f"spark.executor.memoryOverhead={required_mib}m"


@cache
def get_library_requirement(spark: SparkSession) -> str | None:
    """Return the libraries that Python workers require, or None if a probe job succeeds.

    The main job reuses the workers that the probe job starts.
    """

    def import_libraries(batches: Iterator[Any]) -> Iterator[Any]:
        import numpy  # noqa: F401
        import pyarrow.compute

        if int(pyarrow.__version__.partition(".")[0]) < MIN_PYARROW_VERSION:
            raise ImportError(f"PyArrow {pyarrow.__version__} is too old.")
        return batches

    try:
        import_libraries(iter(()))  # The driver's libraries may differ from the executors'.
        spark.range(0, 2, 1, 2).mapInArrow(import_libraries, "id long").collect()
    except Exception:
        return (
            f"NumPy, pandas and PyArrow {MIN_PYARROW_VERSION} or later on the driver and the "
            "executors, in one version of Python"
        )
    return None


def _parse_mebibytes(size: str) -> float:
    """Convert a Spark memory setting such as `2g` to MiB, which is also the default unit."""
    number, unit = re.findall(r"(\d+)([a-z]?)", size.lower())[0]
    return int(number) * 1024.0 ** ("bkmgtp".index(unit or "m") - 2)
