"""A shuffle of serialized blocks in numbered buckets, which is far cheaper than one of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import DataFrame

if TYPE_CHECKING:
    from typing_extensions import Self

# Pairs of a bucket number and a serialized block.
ShuffleBlocks = Iterator[tuple[int, pa.Buffer]]
BlockWriter = Callable[[Iterator[pa.RecordBatch]], ShuffleBlocks]
BlockReader = Callable[[ShuffleBlocks], Iterator[pa.RecordBatch]]


class Shuffle(ABC):
    """The blocks that `Engine.write_shuffle` wrote. Each `schema` describes the reader's output."""

    @abstractmethod
    def union(self, *others: "Self") -> "Self":
        """Return one shuffle with the blocks of this one and of `others`."""

    @abstractmethod
    def count_bytes(self) -> int: ...

    @abstractmethod
    def read(self, read_blocks: BlockReader, schema: str) -> DataFrame:
        """Apply `read_blocks` in tasks. One task gets all the blocks of a bucket, in sequence."""

    @abstractmethod
    def scan(self, read_blocks: BlockReader, schema: str, max_task_count: int) -> DataFrame:
        """Apply `read_blocks` in at most `max_task_count` tasks, to blocks in any order."""
