"""Converting grouped batches to shuffle blocks, bucketed by query hash, and back.

Both directions use bounded memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from irspark.engine.shuffle import ShuffleBlocks
from irspark.engine.spill_file import SpillFile
from irspark.ranking.arrow.grouped_batch import (
    GroupedBatch,
    factorize,
    sizes_to_offsets,
    stable_argsort,
)
from irspark.ranking.arrow.hashing import extract_queries, hash_text, mix_hash

MAX_WRITE_BYTES = 24 << 20  # The most that a writer buffers before it splits the rows into buckets.
MIN_READ_BYTES = 2 << 20  # A reader combines buckets until they have this size.
MAX_READ_BYTES = 32 << 20  # A reader spills a larger bucket to a file, and partitions it again.
_TARGET_BLOCK_BYTES = 128 << 10
_SUB_BUCKET_COUNT = 64

# Tags that say what a batch contains. If the run has requests, the key of a list starts with the
# request id, but the key of a judgment is always the query id alone.
JUDGMENTS = "judgments"
UNRANKED_ROWS = "rows"
RANKED_LISTS = "ranked"
EMPTY_LISTS = "empty"

TaggedBatches = Iterable[tuple[str, GroupedBatch]]
Partition = dict[str, GroupedBatch]  # All the data of some queries, by tag.


@dataclass(frozen=True)
class Partitioner:
    """Writes and reads the shuffle blocks of one shuffle.

    The size limits are fields, so that workers use the driver's values.
    """

    bucket_count: int
    spill_directory: Path | None
    max_write_bytes: int
    min_read_bytes: int
    max_read_bytes: int
    has_requests: bool = False
    is_repartitioning: bool = False  # Whether this splits a bucket that was too large.

    @classmethod
    def from_bucket_count(cls, bucket_count: int, spill_directory: Path | None) -> "Partitioner":
        return cls(
            bucket_count=bucket_count,
            spill_directory=spill_directory,
            max_write_bytes=MAX_WRITE_BYTES,
            min_read_bytes=MIN_READ_BYTES,
            max_read_bytes=MAX_READ_BYTES,
        )

    def write_blocks(self, batches: TaggedBatches) -> ShuffleBlocks:
        """Yield the rows of `batches` as (bucket, serialised block) pairs."""
        flush_bytes = min(self.max_write_bytes, max(self.bucket_count, 16) * _TARGET_BLOCK_BYTES)
        buffered: dict[str, list[GroupedBatch]] = defaultdict(list)
        buffered_bytes = 0
        for tag, batch in batches:
            buffered[tag].append(batch)
            buffered_bytes += batch.nbytes
            if buffered_bytes >= flush_bytes:
                yield from self._flush_batches(buffered)
                buffered_bytes = 0
        yield from self._flush_batches(buffered)

    def read_partitions(self, blocks: ShuffleBlocks) -> Iterator[Partition]:
        """Yield partitions from `blocks`, in which each bucket's blocks must be consecutive."""
        buffered: list[pa.Buffer] = []
        buffered_bytes = 0
        for _, bucket_pairs in groupby(blocks, itemgetter(0)):
            bucket_blocks = map(itemgetter(1), bucket_pairs)
            for block in bucket_blocks:
                buffered.append(block)
                buffered_bytes += block.size
                if buffered_bytes > self.max_read_bytes and not self.is_repartitioning:
                    yield from self._repartition(chain(_drain_blocks(buffered), bucket_blocks))
                    buffered_bytes = 0
            if buffered_bytes >= self.min_read_bytes:
                yield _build_partition(_drain_blocks(buffered))
                buffered_bytes = 0
        if buffered:
            yield _build_partition(_drain_blocks(buffered))

    def _repartition(self, blocks: Iterable[pa.Buffer]) -> Iterator[Partition]:
        """Split `blocks` into smaller partitions through a spill file."""
        partitioner = replace(self, bucket_count=_SUB_BUCKET_COUNT, is_repartitioning=True)
        spill_file = SpillFile(self.spill_directory)
        with spill_file.file:
            spill_file.append_blocks(partitioner.write_blocks(map(_deserialize_block, blocks)))
            spilled_blocks = chain.from_iterable(
                map(spill_file.read_bucket, range(_SUB_BUCKET_COUNT))
            )
            yield from partitioner.read_partitions(spilled_blocks)

    def _flush_batches(self, buffered: dict[str, list[GroupedBatch]]) -> ShuffleBlocks:
        """Empty `buffered`, and yield one block for each tag and non-empty bucket."""
        while buffered:
            tag, batches = buffered.popitem()
            batch = GroupedBatch.concatenate(batches)
            batches.clear()
            # If the rows are in no order, each query's groups are merged in the same pass.
            is_unordered = not batch.counters and 2 * len(batch.queries) > len(batch.rows)
            codes, keys = factorize(batch.queries) if is_unordered else (None, batch.queries)
            has_requests = self.has_requests and tag != JUDGMENTS
            buckets = self._assign_buckets(extract_queries(keys, has_requests))
            order = stable_argsort(buckets)
            if codes is None:
                batch = batch.take_groups(order)
            else:
                inverse_order = np.empty_like(order)
                inverse_order[order] = np.arange(len(order))
                batch = batch.merge_groups(inverse_order[codes], keys.take(order))
            bucket_offsets = sizes_to_offsets(np.bincount(buckets))
            for bucket, (start, stop) in enumerate(pairwise(bucket_offsets)):
                if stop > start:
                    yield bucket, _serialize_block(tag, batch.slice_groups(start, stop))

    def _assign_buckets(self, queries: pa.Array) -> np.ndarray:
        hashes = hash_text(queries)
        if self.is_repartitioning:
            hashes = mix_hash(mix_hash(hashes))
        buckets = (hashes >> np.uint64(32)) * np.uint64(self.bucket_count) >> np.uint64(32)
        return np.asarray(buckets.view(np.int64))


def _drain_blocks(blocks: list[pa.Buffer]) -> Iterator[pa.Buffer]:
    """Remove and yield each of `blocks`, so that it can be freed after use."""
    while blocks:
        yield blocks.pop()


def _build_partition(blocks: Iterable[pa.Buffer]) -> Partition:
    batches_by_tag = defaultdict(list)
    for tag, batch in map(_deserialize_block, blocks):
        batches_by_tag[tag].append(batch)
    return {tag: GroupedBatch.concatenate(batches_by_tag.pop(tag)) for tag in list(batches_by_tag)}


def _serialize_block(tag: str, batch: GroupedBatch) -> pa.Buffer:
    """Return an Arrow IPC stream with a row per group, whose rows are in a list column `tag`."""
    # For an empty slice, Arrow would write all the string data of the parent array.
    rows = batch.rows if len(batch.rows) else pa.RecordBatch.from_pylist([], batch.rows.schema)
    lists = pa.ListArray.from_arrays(batch.offsets.astype(np.int32), rows.to_struct_array())
    groups = pa.RecordBatch.from_pydict({"query": batch.queries, tag: lists, **batch.counters})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, groups.schema) as writer:
        writer.write_batch(groups)
    return sink.getvalue()


def _deserialize_block(block: pa.Buffer) -> tuple[str, GroupedBatch]:
    groups = pa.ipc.open_stream(block).read_next_batch()
    _, tag, *counter_names = groups.schema.names
    return tag, GroupedBatch(
        queries=groups["query"],
        offsets=groups[tag].offsets.to_numpy().astype(np.int64),
        rows=pa.RecordBatch.from_struct_array(groups[tag].values),
        counters={name: groups[name].to_numpy() for name in counter_names},
    )
