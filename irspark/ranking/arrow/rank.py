"""Ranking a batch of complete queries with NumPy and Arrow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.engine.record_batches import append_column
from irspark.ranking.arrow.bloom_filter import BloomFilter
from irspark.ranking.arrow.counters import compute_counters, conform_counters, count_copies
from irspark.ranking.arrow.grouped_batch import GroupedBatch, sizes_to_offsets, stable_argsort
from irspark.ranking.arrow.hashing import extract_queries, hash_text, mix_hash
from irspark.ranking.spec import COPY_BITS, EVERY_RANK, SORT_KEYS, RankingSpec

_SCORE_SORT_KEY, _DOC_SORT_KEY = SORT_KEYS


def find_invalid_rows(batch: GroupedBatch) -> np.ndarray:
    """Return the indices of the rows with a null query, a null doc, or a null or NaN score."""
    is_invalid = pc.is_null(batch.rows["score"], nan_is_null=True)
    if batch.rows["doc"].null_count:
        is_invalid = pc.or_(is_invalid, batch.rows["doc"].is_null())
    if batch.queries.null_count:
        is_invalid = pc.or_(is_invalid, batch.queries.is_null().take(batch.compute_group_indices()))
    if not pc.any(is_invalid).as_py():
        return np.empty(0, np.int64)
    return np.asarray(pc.indices_nonzero(is_invalid).to_numpy().view(np.int64))


def rank_batch(
    batch: GroupedBatch, spec: RankingSpec, bloom_filter: BloomFilter | None
) -> GroupedBatch:
    """Return each group's counters, and the `doc`, `score` and `rank` of its documents.

    With a `bloom_filter`, only its matches and each group's top `spec.pool` are returned.
    """
    group_count = len(batch.queries)
    if len(invalid_rows := find_invalid_rows(batch)):
        # Validation will reject the run, and needs only the queries of the invalid rows.
        return build_empty_lists(batch.queries, spec, faults=batch.count_by_group(invalid_rows))
    doc_hashes = hash_text(batch.rows["doc"])
    duplicate_rows = _find_duplicate_rows(batch, doc_hashes)
    duplicate_counts = batch.count_by_group(duplicate_rows)
    keeps_duplicates = spec.duplicates == "first"
    if len(duplicate_rows) and not keeps_duplicates:
        batch = _drop_rows(batch, duplicate_rows)
        doc_hashes = np.delete(doc_hashes, duplicate_rows)

    # Select the rows that need a rank: those that may be judged, and those that may be in the pool.
    order, sorted_scores = _sort_by_score(batch)
    may_be_judged = np.ones(len(doc_hashes), bool)
    if bloom_filter and spec.pool_depth < EVERY_RANK:
        queries = extract_queries(batch.queries, spec.has_requests)
        may_be_judged = bloom_filter.may_contain(queries, batch.sizes, doc_hashes)
    pool_depth = spec.pool_depth
    if keeps_duplicates and len(duplicate_rows):
        limits = map(spec.get_copy_limit, spec.copy_cutoffs)
        pool_depth = max(pool_depth, COPY_BITS, *(limit for limit in limits if limit < EVERY_RANK))
    if 0 < pool_depth < EVERY_RANK:
        selected_rows = np.flatnonzero(may_be_judged | _is_in_top(batch, sorted_scores, pool_depth))
    else:
        selected_rows = np.flatnonzero(may_be_judged)

    group_indices = batch.find_group_indices(selected_rows)
    ranks = (
        _compute_sorted_indices(batch, order, sorted_scores, selected_rows)
        - batch.offsets[group_indices]
        + 1
    )
    is_returned = may_be_judged[selected_rows] | (ranks <= spec.pool_depth)
    counters = compute_counters(batch, spec, order) | {"repeats": duplicate_counts}
    if keeps_duplicates:
        # With the negated rank as the score, the best copy is the one that is ranked first.
        ranked_rows = pa.RecordBatch.from_pydict(
            {"doc": batch.rows["doc"].take(selected_rows), "score": -1.0 * ranks}
        )
        offsets = sizes_to_offsets(np.bincount(group_indices, minlength=group_count))
        ranked_duplicates = _find_duplicate_rows(
            GroupedBatch(batch.queries, offsets, ranked_rows), doc_hashes[selected_rows]
        )
        is_returned[ranked_duplicates] = False
        counters |= count_copies(
            batch,
            spec,
            duplicate_rows,
            group_indices=group_indices[ranked_duplicates],
            ranks=ranks[ranked_duplicates],
        )

    if not is_returned.all():
        selected_rows = selected_rows[is_returned]
        group_indices = group_indices[is_returned]
        ranks = ranks[is_returned]
    columns = {name: batch.rows[name].take(selected_rows) for name in ("doc", "score")}
    return GroupedBatch(
        queries=batch.queries,
        offsets=sizes_to_offsets(np.bincount(group_indices, minlength=group_count)),
        rows=pa.RecordBatch.from_pydict(columns | {"rank": ranks.astype(np.int32)}),
        counters=conform_counters(spec, counters, group_count),
    )


def build_empty_lists(queries: pa.Array, spec: RankingSpec, **counters: np.ndarray) -> GroupedBatch:
    """Return a list with no documents for each of `queries`, in the schema of `rank_batch`."""
    column_types = {"doc": pa.string(), "score": pa.float64(), "rank": pa.int32()}
    rows = pa.RecordBatch.from_pydict(
        {name: pa.array([], data_type) for name, data_type in column_types.items()}
    )
    offsets = np.zeros(len(queries) + 1, np.int64)
    return GroupedBatch(queries, offsets, rows, conform_counters(spec, counters, len(queries)))


def _drop_rows(batch: GroupedBatch, row_indices: np.ndarray) -> GroupedBatch:
    is_kept = np.ones(len(batch.rows), bool)
    is_kept[row_indices] = False
    sizes = batch.sizes - batch.count_by_group(row_indices)
    return GroupedBatch(batch.queries, sizes_to_offsets(sizes), batch.rows.filter(is_kept))


def _find_duplicate_rows(batch: GroupedBatch, doc_hashes: np.ndarray) -> np.ndarray:
    """Return the sorted indices of every copy of a document in a group but its best-scoring one."""
    group_hashes = mix_hash(np.arange(len(batch.queries), dtype=np.uint64))
    pair_hashes = doc_hashes + np.repeat(group_hashes, batch.sizes)
    # 32-bit keys sort twice as fast, and seldom collide in a small batch.
    is_small = len(pair_hashes) < 1 << 19
    keys = (pair_hashes >> np.uint64(32)).astype(np.uint32) if is_small else pair_hashes
    sorted_keys = np.sort(keys)
    repeated_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if not len(repeated_keys):
        return np.empty(0, np.int64)
    candidates = np.flatnonzero(np.isin(keys, repeated_keys))
    if len(np.unique(pair_hashes[candidates])) == len(candidates):
        return np.empty(0, np.int64)

    # Compare the ids themselves.
    group_indices = pa.array(batch.find_group_indices(candidates))
    rows = append_column(batch.rows.take(candidates), "group", group_indices)
    order = pc.sort_indices(rows, [("group", "ascending"), ("doc", "ascending"), _SCORE_SORT_KEY])
    groups, docs = rows["group"].take(order), rows["doc"].take(order)
    is_duplicate = pc.and_(pc.equal(groups[1:], groups[:-1]), pc.equal(docs[1:], docs[:-1]))
    return np.sort(candidates[order[1:].filter(is_duplicate).to_numpy()])


def _sort_by_score(batch: GroupedBatch) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the indices that sort each group by descending score, and the sorted scores.

    The indices are None if the rows are already sorted.
    """
    scores = batch.rows["score"].to_numpy()
    is_increasing = scores[1:] > scores[:-1]
    is_increasing[batch.offsets[1:-1] - 1] = False
    if not is_increasing.any():
        return None, scores
    order = np.argsort(-scores)
    order = order[stable_argsort(batch.compute_group_indices()[order])]
    return order, scores[order]


def _is_in_top(batch: GroupedBatch, sorted_scores: np.ndarray, depth: int) -> np.ndarray:
    """Return whether each row's score is among the `depth` highest of its group, including ties."""
    top_sizes = batch.sizes.clip(max=min(depth, len(sorted_scores)))
    min_scores = sorted_scores[batch.offsets[:-1] + top_sizes - 1]
    return np.asarray(batch.rows["score"].to_numpy() >= np.repeat(min_scores, batch.sizes))


def _compute_sorted_indices(
    batch: GroupedBatch,
    order: np.ndarray | None,
    sorted_scores: np.ndarray,
    selected_rows: np.ndarray,
) -> np.ndarray:
    """Return the index that each of `selected_rows` would have if groups were sorted by SORT_KEYS.

    `order` and `sorted_scores` come from `_sort_by_score`, which does not break ties.
    """
    indices: np.ndarray = selected_rows.copy()
    if order is not None:
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
        indices = inverse_order[selected_rows]

    # A tie is a range of equal scores. Ids are compared only in ties that contain a selected row.
    is_boundary = np.ones(len(sorted_scores) + 1, bool)
    np.not_equal(sorted_scores[1:], sorted_scores[:-1], out=is_boundary[1:-1])
    is_boundary[batch.offsets] = True
    tied = np.flatnonzero(~(is_boundary[indices] & is_boundary[indices + 1]))
    if not len(tied):
        return indices
    boundaries = np.flatnonzero(is_boundary)
    ties = np.unique(np.searchsorted(boundaries, indices[tied], "right") - 1)
    tie_sizes = boundaries[ties + 1] - boundaries[ties]
    members = np.arange(tie_sizes.sum()) + np.repeat(
        boundaries[ties] - sizes_to_offsets(tie_sizes)[:-1], tie_sizes
    )
    docs = batch.rows["doc"].take(members if order is None else order[members])
    doc_order = pc.sort_indices(
        pa.RecordBatch.from_pydict({"tie": np.repeat(ties, tie_sizes), "doc": docs}),
        [("tie", "ascending"), _DOC_SORT_KEY],
    )
    final_indices = np.empty_like(members)
    final_indices[doc_order.to_numpy()] = members
    indices[tied] = final_indices[np.searchsorted(members, indices[tied])]
    return indices
