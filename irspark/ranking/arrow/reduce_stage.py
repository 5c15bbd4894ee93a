"""The reduce stage: what a worker computes from a partition, which has all rows of its queries.

These functions remove batches from the partition as they use them, so that memory is freed early.
`get_filter` returns the Bloom filter that the map stage used, if it used one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.ranking.arrow import join
from irspark.ranking.arrow.bloom_filter import BloomFilter
from irspark.ranking.arrow.grouped_batch import GroupedBatch, split_groups
from irspark.ranking.arrow.hashing import hash_text
from irspark.ranking.arrow.map_stage import BroadcastFilter
from irspark.ranking.arrow.partitioning import (
    EMPTY_LISTS,
    JUDGMENTS,
    RANKED_LISTS,
    UNRANKED_ROWS,
    Partition,
)
from irspark.ranking.arrow.rank import build_empty_lists, rank_batch
from irspark.ranking.arrow.windows import compute_windows
from irspark.ranking.spec import JUDGMENT_COLUMNS, RankingSpec, WindowSpec

RANKED_ROWS = 1 << 17  # The rows that are ranked at once, which are few enough for the CPU cache.

Batches = Iterator[pa.RecordBatch]


def reduce_to_ranks(
    partition: Partition,
    spec: RankingSpec,
    get_filter: BroadcastFilter | None,
    empty_judgments: GroupedBatch | None = None,
) -> Batches:
    """Yield `spec.columns`: one batch of ranked documents, and one of per-list counters.

    With `empty_judgments`, as in `reduce_to_judgments`, the documents also have their `grade`.
    """
    lists = _rank_partition(partition, spec, get_filter)
    null_counters = {
        name: pa.nulls(len(lists.rows), pa.from_numpy_dtype(values.dtype))
        for name, values in lists.counters.items()
    }
    columns = dict(zip(lists.rows.schema.names, lists.rows.columns, strict=True))
    if empty_judgments:
        judgments = partition.pop(JUDGMENTS, empty_judgments).merge_by_query()
        columns["grade"] = join.find_grades(lists, judgments, spec)
    yield pa.RecordBatch.from_pydict(
        {"query": lists.queries.take(lists.compute_group_indices()), **columns, **null_counters}
    )
    null_columns = {
        name: pa.nulls(len(lists.queries), column.type) for name, column in columns.items()
    }
    yield pa.RecordBatch.from_pydict({"query": lists.queries, **null_columns, **lists.counters})


def reduce_to_judgments(
    partition: Partition,
    spec: RankingSpec,
    windows: Mapping[str, WindowSpec],
    empty_judgments: GroupedBatch,
    get_filter: BroadcastFilter | None,
) -> Batches:
    """Yield a row per list and judgment, with `windows`. A list's first row has its counters.

    `empty_judgments` supplies the schema if the partition has no judgments.
    """
    lists = _rank_partition(partition, spec, get_filter)
    judgments = partition.pop(JUDGMENTS, empty_judgments).merge_by_query()
    for batch in join.join_lists(lists, judgments, spec):
        null_mask = np.ones(len(batch.rows), bool)
        null_mask[batch.offsets[:-1]] = False
        group_indices = pa.array(batch.compute_group_indices(), mask=null_mask)
        counters = {
            name: pa.array(values).take(group_indices) for name, values in batch.counters.items()
        }
        yield pa.RecordBatch.from_pydict(
            compute_windows(batch, windows, list(JUDGMENT_COLUMNS)) | counters
        )


def reduce_to_windows(
    partition: Partition, windows: Mapping[str, WindowSpec], column_names: Sequence[str]
) -> Batches:
    """Yield the columns in `column_names` with `windows`, without ranking."""
    batch = partition.pop(UNRANKED_ROWS).merge_by_query()
    for start, stop in split_groups(batch.offsets, join.SLICE_ROWS):
        yield pa.RecordBatch.from_pydict(
            compute_windows(batch.slice_groups(start, stop), windows, column_names)
        )


def _rank_partition(
    partition: Partition, spec: RankingSpec, get_filter: BroadcastFilter | None
) -> GroupedBatch:
    """Return all lists: those that the map stage ranked, those ranked here, and the empty ones."""
    was_streamed = RANKED_LISTS in partition
    batches = [
        partition.pop(RANKED_LISTS, None) or build_empty_lists(pa.array([], pa.string()), spec)
    ]
    if UNRANKED_ROWS in partition:
        unranked = partition.pop(UNRANKED_ROWS).merge_by_query()
        bloom_filter = _build_partition_filter(partition.get(JUDGMENTS), len(unranked.rows))
        for start, stop in split_groups(unranked.offsets, RANKED_ROWS):
            batches.append(rank_batch(unranked.slice_groups(start, stop), spec, bloom_filter))
    lists = GroupedBatch.concatenate(batches)
    if was_streamed:
        lists = _flag_non_contiguous(lists, partition.get(JUDGMENTS), get_filter)
    if EMPTY_LISTS not in partition:
        return lists
    empty_keys = pc.unique(partition.pop(EMPTY_LISTS).queries)
    missing_keys = empty_keys.filter(pc.invert(pc.is_in(empty_keys, lists.queries)))
    return GroupedBatch.concatenate([lists, build_empty_lists(missing_keys, spec)])


def _build_partition_filter(judgments: GroupedBatch | None, row_count: int) -> BloomFilter | None:
    """Return a filter of `judgments`, or None if most of `row_count` rows could match it."""
    pair_count = len(judgments.rows) if judgments else 0
    if 2 * pair_count >= row_count:
        return None
    bloom_filter = BloomFilter(4 * pair_count)
    if judgments:
        bloom_filter.add(judgments)
    return bloom_filter


def _flag_non_contiguous(
    lists: GroupedBatch, judgments: GroupedBatch | None, get_filter: BroadcastFilter | None
) -> GroupedBatch:
    """Set the `scattered` counter of the lists that must be ranked again without streaming.

    Those are the lists whose key occurs twice. If the map stage's filter is missing a judgment, it
    may have dropped a judged document, so all lists are flagged.
    """
    is_filter_incomplete = False
    if get_filter and judgments:
        is_filter_incomplete = not get_filter().contains_all(judgments)
    hashes = hash_text(lists.queries)
    sorted_hashes = np.sort(hashes)
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    is_flagged = np.isin(hashes, repeated_hashes) | is_filter_incomplete
    return replace(lists, counters={**lists.counters, "scattered": is_flagged.astype(np.int32)})
