"""The local engine's shuffle, whose blocks are in files that all worker threads share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from irspark.engine.base import Batches, Engine, count_usable_cores
from irspark.engine.progress import track_progress
from irspark.engine.shuffle import BlockReader, Shuffle, ShuffleBlocks
from irspark.engine.spill_file import SpillFile


@dataclass(frozen=True)
class SpillFileShuffle(Shuffle):
    engine: Engine
    spill_file_getters: Sequence[Callable[[], SpillFile]]  # from `Engine.broadcast`

    def union(self, *others: "SpillFileShuffle") -> "SpillFileShuffle":
        getters = [getter for shuffle in (self, *others) for getter in shuffle.spill_file_getters]
        return SpillFileShuffle(self.engine, getters)

    def count_bytes(self) -> int:
        return sum(get_spill_file().size for get_spill_file in self.spill_file_getters)

    def read(self, read_blocks: BlockReader, schema: str) -> DataFrame:
        return self.scan(read_blocks, schema, count_usable_cores())

    def scan(self, read_blocks: BlockReader, schema: str, max_task_count: int) -> DataFrame:
        getters = self.spill_file_getters  # The tasks are pickled, so they must not capture `self`.
        buckets = sorted(
            {bucket for get_spill_file in getters for bucket in get_spill_file().extents}
        )
        task_count = max(1, min(len(buckets), max_task_count))
        iterate_with_progress = track_progress(dict.fromkeys(buckets, 1))

        def iterate_task_blocks(batches: Batches) -> ShuffleBlocks:
            task_indices = (index for batch in batches for index in batch[0].to_pylist())
            for task_index in task_indices:
                for bucket in iterate_with_progress(buckets[task_index::task_count]):
                    for get_spill_file in getters:
                        yield from get_spill_file().read_bucket(bucket)

        tasks = self.engine.spark.range(0, task_count, 1, task_count)
        return self.engine.map_batches(
            tasks, lambda batches: read_blocks(iterate_task_blocks(batches)), schema
        )
