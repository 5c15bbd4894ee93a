"""Decode files with PyArrow inside the engine's Python workers."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from irspark.engine import Batches, Engine
from irspark.engine.progress import track_progress

# A unit of input that one task reads, such as a row group or a byte range.
Split = TypeVar("Split")


def scan_in_workers(
    engine: Engine,
    row_counts: Mapping[Split, int],
    decode_splits: Callable[[Iterable[Split]], Batches],
    schema: StructType | str,
) -> DataFrame:
    """Return the rows that `decode_splits` yields for the splits in `row_counts`.

    Each task gets a contiguous range of splits, with about the same number of rows.
    """
    total_rows = sum(row_counts.values())
    task_count = max(1, min(engine.choose_task_count(total_rows), len(row_counts)))
    splits_by_task: list[list[Split]] = [[] for _ in range(task_count)]
    preceding_rows = 0
    for split, row_count in row_counts.items():
        middle_row = preceding_rows + row_count // 2
        splits_by_task[middle_row * task_count // (total_rows + 1)].append(split)
        preceding_rows += row_count

    iterate_with_progress = track_progress(row_counts)

    def run_tasks(index_batches: Batches) -> Batches:
        for batch in index_batches:
            for task_index in batch[0].to_pylist():
                yield from decode_splits(iterate_with_progress(splits_by_task[task_index]))

    task_indices = engine.spark.range(0, task_count, step=1, numPartitions=task_count)
    return engine.map_batches(task_indices, run_tasks, schema)
