"""Apache Spark's shuffle of serialized blocks, which are split into rows of `CHUNK_SCHEMA`."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import union_all
from irspark.engine.base import Engine
from irspark.engine.shuffle import BlockReader, Shuffle, ShuffleBlocks

CHUNK_SCHEMA = "bucket int, block_id long, chunk_index int, bytes binary"
_OUTPUT_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class ChunkShuffle(Shuffle):
    engine: Engine
    chunks: DataFrame

    def union(self, *others: "ChunkShuffle") -> "ChunkShuffle":
        return ChunkShuffle(self.engine, union_all([shuffle.chunks for shuffle in (self, *others)]))

    def count_bytes(self) -> int:
        return self.chunks.agg(F.sum(F.length("bytes"))).collect()[0][0] or 0

    def read(self, read_blocks: BlockReader, schema: str) -> DataFrame:
        partitioned = self.chunks.repartition("bucket")
        chunks = partitioned.sortWithinPartitions("bucket", "block_id", "chunk_index")
        return self._map_blocks(chunks, read_blocks, schema)

    def scan(self, read_blocks: BlockReader, schema: str, max_task_count: int) -> DataFrame:
        return self._map_blocks(self.chunks.coalesce(max_task_count), read_blocks, schema)

    def _map_blocks(self, chunks: DataFrame, read_blocks: BlockReader, schema: str) -> DataFrame:
        return self.engine.map_batches(
            chunks, lambda batches: read_blocks(merge_chunks(batches)), schema
        )


def split_into_chunks(blocks: ShuffleBlocks, max_chunk_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield `blocks` as rows of `CHUNK_SCHEMA`, each with at most `max_chunk_bytes` of data.

    Spark may limit an Arrow batch by its row count alone, so each row must be small.
    """
    import numpy as np

    pending_batches: list[pa.RecordBatch] = []
    pending_bytes = 0
    first_block_id = uuid.uuid4().int >> 66  # A random start keeps the ids of tasks distinct.
    for block_id, (bucket, block) in enumerate(blocks, first_block_id):
        offsets = np.append(np.arange(0, block.size, max_chunk_bytes), block.size).astype(np.int32)
        chunk_count = len(offsets) - 1
        columns = {
            "bucket": np.full(chunk_count, bucket, np.int32),
            "block_id": np.full(chunk_count, block_id, np.int64),
            "chunk_index": np.arange(chunk_count, dtype=np.int32),
            "bytes": pa.Array.from_buffers(
                pa.binary(), chunk_count, [None, pa.py_buffer(offsets), block]
            ),
        }
        pending_batches.append(pa.RecordBatch.from_pydict(columns))
        pending_bytes += block.size
        if pending_bytes >= _OUTPUT_BATCH_BYTES:
            yield from pa.Table.from_batches(pending_batches).combine_chunks().to_batches()
            pending_batches = []
            pending_bytes = 0
    yield from pending_batches


def merge_chunks(batches: Iterable[pa.RecordBatch]) -> ShuffleBlocks:
    """Reassemble blocks from `batches`, which are sorted by bucket, block_id and chunk_index."""
    for (bucket, _), keyed_segments in groupby(_iterate_segments(batches), itemgetter(0)):
        segments = [segment for _, segment in keyed_segments]
        block = segments[0] if len(segments) == 1 else pa.py_buffer(b"".join(segments))
        yield bucket, block


def _iterate_segments(
    batches: Iterable[pa.RecordBatch],
) -> Iterator[tuple[tuple[int, int], pa.Buffer]]:
    """Yield `((bucket, block_id), data)` for the consecutive chunks of each block in each batch."""
    for batch in filter(len, batches):
        block_ids = batch["block_id"]
        chunks = batch["bytes"].cast(pa.large_binary())
        last_indices = pc.indices_nonzero(pc.not_equal(block_ids[1:], block_ids[:-1])).to_pylist()
        boundaries = [0, *(index + 1 for index in last_indices), len(batch)]
        _, offset_buffer, data = chunks.buffers()
        byte_offsets = memoryview(offset_buffer).cast("B").cast("q")[chunks.offset :]
        for start, stop in pairwise(boundaries):
            key = batch["bucket"][start].as_py(), block_ids[start].as_py()
            yield key, data[byte_offsets[start] : byte_offsets[stop]]
