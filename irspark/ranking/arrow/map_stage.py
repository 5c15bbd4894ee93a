"""Streaming: ranking queries as they are read, so that only judged documents are shuffled.

This is fast if each query's rows are contiguous, but does not rely on it. The first and last query
of a batch may continue in another batch, so their rows are shuffled unranked. If any other query
occurs twice, the reduce stage sets its `scattered` counter, and it must be ranked again without
streaming.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from irspark.ranking.arrow.bloom_filter import BloomFilter
from irspark.ranking.arrow.grouped_batch import GroupedBatch
from irspark.ranking.arrow.partitioning import RANKED_LISTS, UNRANKED_ROWS, TaggedBatches
from irspark.ranking.arrow.rank import find_invalid_rows, rank_batch
from irspark.ranking.spec import RankingSpec

BLOCK_ROWS = 1 << 15  # Complete queries are buffered until they have this many rows.
_MIN_ROWS_TO_DETECT_ORDER = 1000

BroadcastFilter = Callable[[], BloomFilter]  # The handle that `Engine.broadcast` returns.


def stream_batches(
    spec: RankingSpec, get_filter: BroadcastFilter | None, batches: Iterable[pa.RecordBatch]
) -> TaggedBatches:
    """Yield the queries inside each of `batches` ranked, and all other rows unranked."""

    def rank_buffered(buffered: list[GroupedBatch]) -> GroupedBatch:
        bloom_filter = get_filter() if get_filter else None
        return rank_batch(GroupedBatch.concatenate(buffered), spec, bloom_filter)

    buffered: list[GroupedBatch] = []
    for batch in map(GroupedBatch.from_batch, filter(len, batches)):
        group_count = len(batch.queries)
        row_count = len(batch.rows)
        is_unordered = row_count >= _MIN_ROWS_TO_DETECT_ORDER and 2 * group_count > row_count
        if is_unordered or group_count < 3 or len(find_invalid_rows(batch)):
            yield UNRANKED_ROWS, batch
            continue
        yield UNRANKED_ROWS, batch.take_groups(np.array([0, group_count - 1]))
        buffered.append(batch.slice_groups(1, group_count - 1))
        if sum(len(interior.rows) for interior in buffered) >= BLOCK_ROWS:
            yield RANKED_LISTS, rank_buffered(buffered)
            buffered = []
    if buffered:
        yield RANKED_LISTS, rank_buffered(buffered)
