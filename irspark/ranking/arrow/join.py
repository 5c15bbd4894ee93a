"""Joining ranked lists to the judgments of their queries, by exact comparison of ids.

During the join, each list has an extra counter, `query_index`: the index of its query's group in
the qrels. For an unjudged query, it is at least the number of those groups.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.datasets import LIST_KEY_SEPARATOR
from irspark.engine.record_batches import append_column, drop_column
from irspark.ranking.arrow.counters import count_suspect_ids
from irspark.ranking.arrow.grouped_batch import (
    GroupedBatch,
    expand_ranges,
    factorize,
    sizes_to_offsets,
    split_groups,
)
from irspark.ranking.arrow.hashing import extract_queries, hash_text, mix_hash
from irspark.ranking.spec import RankingSpec

SLICE_ROWS = 1 << 16  # The rows in one output batch, which are few enough to stay in CPU cache.


def join_lists(
    lists: GroupedBatch, qrels: GroupedBatch, spec: RankingSpec
) -> Iterator[GroupedBatch]:
    """Yield, for each list, its query's judgments, with the `rank` of those that it retrieved.

    A judged query with no list gets an empty list whose `served` counter is 0. Lists that must get
    the same scores are merged into one, and `served` is their number.
    """
    lists, qrels = _match_judgments(lists, qrels, spec)
    if spec.has_requests and len(lists.queries):
        lists = _merge_equivalent_lists(lists, grade_codes=factorize(qrels.rows["grade"])[0])
    lists = _add_unanswered_queries(lists, qrels, spec)

    # Unjudged queries map to an extra, empty group at the end of the qrels.
    query_indices = np.minimum(lists.counters["query_index"], len(qrels.queries))
    starts = qrels.offsets[query_indices]
    sizes = np.append(qrels.sizes, 0)[query_indices]
    suspect_judgments = np.append(count_suspect_ids(qrels), 0)[query_indices]
    suspect_ids = (lists.counters["suspect_ids"] + suspect_judgments).astype(np.int32)
    lists = replace(lists, counters={**lists.counters, "suspect_ids": suspect_ids})
    judgments = drop_column(qrels.rows, "doc")
    for start, stop in split_groups(sizes_to_offsets(np.maximum(sizes, 1)), SLICE_ROWS):
        yield _expand_judgments(
            lists.slice_groups(start, stop), judgments, starts[start:stop], sizes[start:stop]
        )


def find_grades(lists: GroupedBatch, qrels: GroupedBatch, spec: RankingSpec) -> pa.Array:
    """Return the grade of each row of `lists`, or null if it is unjudged."""
    _, run_codes, qrels = _match_pairs(lists, qrels, spec)
    return qrels.rows["grade"].take(pa.array(run_codes, mask=run_codes >= len(qrels.rows)))


def _match_judgments(
    lists: GroupedBatch, qrels: GroupedBatch, spec: RankingSpec
) -> tuple[GroupedBatch, GroupedBatch]:
    """Return `lists` with only their judged and retrieved rows, and `qrels` without duplicates.

    Each returned row has its `rank`, and in `judgment` its row index in the returned qrels.
    """
    query_indices, run_codes, qrels = _match_pairs(lists, qrels, spec)
    list_indices = lists.compute_group_indices()
    retrieved_counts = lists.counters["listed" if spec.threshold is None else "kept"]
    if spec.depth:
        retrieved_counts = np.minimum(retrieved_counts, min(spec.depth, 2**31 - 1))
    ranks = lists.rows["rank"].to_numpy()
    hits = np.flatnonzero((run_codes < len(qrels.rows)) & (ranks <= retrieved_counts[list_indices]))
    list_count = len(query_indices)
    matched_lists = GroupedBatch(
        queries=lists.queries,
        offsets=sizes_to_offsets(np.bincount(list_indices[hits], minlength=list_count)),
        rows=pa.RecordBatch.from_pydict({"judgment": run_codes[hits], "rank": ranks[hits]}),
        counters={
            **lists.counters,
            "served": np.ones(list_count, np.int32),
            "query_index": query_indices,
        },
    )
    return matched_lists, qrels


def _match_pairs(
    lists: GroupedBatch, qrels: GroupedBatch, spec: RankingSpec
) -> tuple[np.ndarray, np.ndarray, GroupedBatch]:
    """Return each list's `query_index`, each row's pair code, and `qrels` without duplicates.

    The code of a judged row is the index of its judgment. Other codes are beyond the last one.
    """
    query_ids = pa.concat_arrays([qrels.queries, extract_queries(lists.queries, spec.has_requests)])
    query_indices = factorize(query_ids)[0][len(qrels.queries) :]
    list_indices = lists.compute_group_indices()
    judgment_count = len(qrels.rows)

    # Number the (query, doc) pairs, judgments first, so that a judged pair's code is its row index.
    docs = pa.concat_arrays([qrels.rows["doc"], lists.rows["doc"]])
    queries = np.concatenate([qrels.compute_group_indices(), query_indices[list_indices]])
    pair_codes = _match_pairs_by_hash(queries, docs, judgment_count)
    if pair_codes is None:
        pair_codes = factorize(pa.array(queries.astype(np.int64) << 32 | factorize(docs)[0]))[0]
        qrels = _deduplicate_judgments(qrels, pair_codes[:judgment_count])
    return query_indices, pair_codes[judgment_count:], qrels


def _match_pairs_by_hash(
    queries: np.ndarray, docs: pa.Array, judgment_count: int
) -> np.ndarray | None:
    """Return for each (query, doc) pair the index of the equal judgment, or else its own index.

    The first `judgment_count` pairs are the judgments. Return None if a judgment is duplicated, or
    if its hash collides with that of another pair.
    """
    # Each key has the pair's hash in its high bits, and the pair's index in its low bits.
    index_bits = np.uint64(len(docs).bit_length())
    keys = (hash_text(docs) + mix_hash(queries.astype(np.uint64))) >> index_bits << index_bits
    keys |= np.arange(len(docs), dtype=np.uint64)
    keys.sort()
    order = (keys & ((np.uint64(1) << index_bits) - np.uint64(1))).view(np.int64)
    keys >>= index_bits

    # Pair each repeated hash with the first occurrence of that hash.
    repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    heads = np.maximum.accumulate(np.where(np.diff(repeats, prepend=-1) > 1, repeats - 1, 0))
    first, later = order[heads], order[repeats]
    first, later = first[first < judgment_count], later[first < judgment_count]
    is_same_doc = pc.equal(docs.take(first), docs.take(later))
    # `is_same_doc.true_count` can crash PyArrow 14.
    if not pc.all(is_same_doc, skip_nulls=False, min_count=0).as_py():
        return None
    if (later < judgment_count).any() or (queries[first] != queries[later]).any():
        return None
    pair_codes = np.arange(len(docs))
    pair_codes[later] = first
    return pair_codes


def _find_first_occurrences(codes: np.ndarray) -> np.ndarray:
    """Return the first index of each code. `codes` must be numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _deduplicate_judgments(qrels: GroupedBatch, pair_codes: np.ndarray) -> GroupedBatch:
    """Keep the first judgment of each pair, and set `flawed` if the pair's grades conflict."""
    if pair_codes.max(initial=-1) + 1 == len(pair_codes):
        return qrels
    first_rows = _find_first_occurrences(pair_codes)
    grades = qrels.rows["grade"].to_numpy()
    is_invalid = grades != grades[first_rows][pair_codes]
    is_invalid |= qrels.rows["flawed"].to_numpy(zero_copy_only=False)
    rows = drop_column(qrels.rows.take(first_rows), "flawed")
    rows = append_column(rows, "flawed", pa.array(np.bincount(pair_codes, is_invalid) > 0))
    return GroupedBatch(qrels.queries, np.searchsorted(first_rows, qrels.offsets), rows)


def _merge_equivalent_lists(lists: GroupedBatch, grade_codes: np.ndarray) -> GroupedBatch:
    """Merge the lists that have the same query, the same counters and the same grade at each rank.

    Each list is serialised to a signature of 64-bit words: its counters, and then its (rank, grade)
    pairs in rank order.
    """
    ranks = lists.rows["rank"].to_numpy()
    list_indices = lists.compute_group_indices().astype(np.int64)
    order = np.argsort(list_indices << 32 | ranks, kind="stable")
    row_words = ranks.astype(np.int64) << 32 | grade_codes[lists.rows["judgment"].to_numpy()]
    counter_words = [
        values.view(np.int64) if values.itemsize == 8 else values
        for values in lists.counters.values()
    ]
    word_offsets = lists.offsets + len(counter_words) * np.arange(len(lists.offsets))
    words = np.empty(word_offsets[-1], np.int64)
    for index, values in enumerate(counter_words):
        words[word_offsets[:-1] + index] = values
    words[expand_ranges(word_offsets[:-1] + len(counter_words), lists.sizes)] = row_words[order]
    buffers = [None, pa.py_buffer(word_offsets * 8), pa.py_buffer(words)]
    signatures = pa.Array.from_buffers(pa.large_binary(), len(lists.queries), buffers)

    signature_codes = factorize(signatures)[0]
    distinct_lists = lists.take_groups(_find_first_occurrences(signature_codes))
    request_counts = np.bincount(signature_codes).astype(np.int32)
    return replace(distinct_lists, counters={**distinct_lists.counters, "served": request_counts})


def _add_unanswered_queries(
    lists: GroupedBatch, qrels: GroupedBatch, spec: RankingSpec
) -> GroupedBatch:
    """Append an empty list for each query in `qrels` that has no list."""
    list_counts = np.bincount(lists.counters["query_index"], minlength=len(qrels.queries))
    unanswered = np.flatnonzero(list_counts[: len(qrels.queries)] == 0)
    if not len(unanswered):
        return lists
    keys = qrels.queries.take(unanswered)
    if spec.has_requests:
        keys = pc.binary_join_element_wise("", keys, LIST_KEY_SEPARATOR)
    counters = {
        name: np.zeros(len(unanswered), values.dtype) for name, values in lists.counters.items()
    }
    empty_lists = GroupedBatch(
        queries=keys,
        offsets=np.zeros(len(unanswered) + 1, np.int64),
        rows=lists.rows[:0],
        counters=counters | {"query_index": unanswered},
    )
    return GroupedBatch.concatenate([lists, empty_lists])


def _expand_judgments(
    lists: GroupedBatch, judgments: pa.RecordBatch, starts: np.ndarray, sizes: np.ndarray
) -> GroupedBatch:
    """Return for list i the `sizes[i]` rows of `judgments` from `starts[i]`, with their ranks.

    A list whose query has no judgments gets one row of nulls.
    """
    row_counts = np.maximum(sizes, 1)
    offsets = sizes_to_offsets(row_counts)
    ranks = np.zeros(offsets[-1], np.int32)
    ranked_rows = lists.rows["judgment"].to_numpy() + np.repeat(offsets[:-1] - starts, lists.sizes)
    ranks[ranked_rows] = lists.rows["rank"].to_numpy()
    null_mask = None if sizes.all() else np.repeat(sizes == 0, row_counts)
    rows = judgments.take(pa.array(expand_ranges(starts, row_counts), mask=null_mask))
    rows = append_column(rows, "rank", pa.array(ranks, mask=ranks == 0))
    counters = {name: values for name, values in lists.counters.items() if name != "query_index"}
    return GroupedBatch(lists.queries, offsets, rows, counters)
