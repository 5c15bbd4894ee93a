"""The NumPy implementation of the per-query counters that `RankingSpec.counters` describes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.datasets.altered_ids import MAX_WORD_LENGTH, SUSPECT_ID_PATTERN
from irspark.ranking.arrow.grouped_batch import GroupedBatch
from irspark.ranking.spec import COPY_BITS, EVERY_RANK, SCORE_BOUND, RankingSpec


def compute_counters(
    batch: GroupedBatch, spec: RankingSpec, order: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the counters of each group, except those for invalid rows and duplicates.

    `order` sorts each group by descending score. It is None if the rows are already sorted.
    """
    scores = batch.rows["score"].to_numpy()
    row_values = {}
    if spec.threshold is not None:
        row_values["kept"] = (scores >= spec.threshold).astype(np.int32)
    if spec.rank_check:
        if spec.rank_check == "order":
            stated_ranks = -scores
        else:
            stated_ranks = batch.rows["stated_rank"].fill_null(0).to_numpy()
        row_values["sum_rank"] = stated_ranks
        row_values["first_ranks"] = (stated_ranks == 1).astype(np.int32)
        if spec.rank_check == "trend":
            clipped_scores = scores.clip(-SCORE_BOUND, SCORE_BOUND)
            row_values["sum_score"] = clipped_scores
            row_values["sum_product"] = clipped_scores * stated_ranks
    counters = {
        name: np.add.reduceat(values, batch.offsets[:-1]) for name, values in row_values.items()
    }
    if "rank_ties" in spec.counters:
        counters |= _count_rank_conflicts(batch, spec, order)
    return counters | {"listed": batch.sizes, "suspect_ids": count_suspect_ids(batch)}


def count_copies(
    batch: GroupedBatch,
    spec: RankingSpec,
    duplicate_rows: np.ndarray,
    group_indices: np.ndarray,
    ranks: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return each `copies_K` counter, and the `copies` bit mask.

    `duplicate_rows` indexes all duplicates in `batch`. `group_indices` and `ranks` describe only
    the duplicates that were ranked, which include all those in the pool.
    """
    if spec.threshold is not None:
        scores = batch.rows["score"].to_numpy()
        duplicate_rows = duplicate_rows[scores[duplicate_rows] >= spec.threshold]
    totals = batch.count_by_group(duplicate_rows)
    counters = {}
    for cutoff in spec.copy_cutoffs:
        limit = spec.get_copy_limit(cutoff)
        within_limit = np.bincount(group_indices[ranks <= limit], minlength=len(totals))
        counters[f"copies_{cutoff}"] = (
            np.minimum(totals, within_limit) if limit < EVERY_RANK else totals
        )
    has_bit = ranks <= COPY_BITS
    counters["copies"] = np.zeros(len(batch.queries), np.int64)
    np.add.at(counters["copies"], group_indices[has_bit], 1 << (ranks[has_bit] - 1))
    return counters


def count_suspect_ids(batch: GroupedBatch) -> np.ndarray:
    """Count each group's document ids that match SUSPECT_ID, as `is_suspect` does in SQL."""
    docs = batch.rows["doc"]
    _, offset_buffer, data_buffer = docs.buffers()
    if not data_buffer:
        return np.zeros(len(batch.queries), np.int64)
    offsets = np.frombuffer(offset_buffer, np.int32)[docs.offset :][: len(docs) + 1]
    data = np.frombuffer(data_buffer, np.uint8)
    starts = offsets[:-1]
    first_bytes = data.take(starts, mode="clip")
    lengths = np.diff(offsets)
    short_rows = np.flatnonzero(lengths <= MAX_WORD_LENGTH)
    is_candidate = first_bytes <= ord("9")
    # Compiling the pattern is expensive, so ids such as d12345 are excluded first: no word that
    # the pattern matches has a digit as its second character.
    is_candidate[short_rows[data.take(starts[short_rows] + 1, mode="clip") > ord("9")]] = True
    if np.count_nonzero(is_candidate) > len(docs) // 16:  # Short integers are common, and valid.
        is_integer = pc.ascii_is_decimal(docs).fill_null(False).to_numpy(zero_copy_only=False)
        is_candidate &= ~(is_integer & (first_bytes != ord("0")) & (lengths <= 15))
    candidates = np.flatnonzero(is_candidate)
    if len(candidates):
        # Ids are matched as bytes, because they need not be valid UTF-8.
        matches = pc.match_substring_regex(
            docs.take(candidates).view(pa.binary()), SUSPECT_ID_PATTERN
        )
        candidates = candidates[matches.fill_null(False).to_numpy(zero_copy_only=False)]
    return batch.count_by_group(candidates)


def conform_counters(
    spec: RankingSpec, counters: dict[str, np.ndarray], group_count: int
) -> dict[str, np.ndarray]:
    """Return exactly the counters of `spec` in their declared types, with 0 for a missing one."""
    dtypes = {"int": np.int32, "long": np.int64, "double": np.float64}
    conformed: dict[str, np.ndarray] = {}
    for name, data_type in spec.counters.items():
        if name in counters:
            conformed[name] = counters[name].astype(dtypes[data_type])
        else:
            conformed[name] = np.zeros(group_count, dtypes[data_type])
    return conformed


def _count_rank_conflicts(
    batch: GroupedBatch, spec: RankingSpec, order: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return `inversions` and `rank_ties`, or no counters if the stated ranks strictly increase.

    In each group, a score's highest stated rank is compared with the next score's lowest.
    """
    scores = batch.rows["score"].to_numpy()
    is_ordered_by_rank = spec.rank_check == "order"
    if is_ordered_by_rank:
        stated_ranks = -scores
    else:
        stated_ranks = batch.rows["stated_rank"].to_numpy(zero_copy_only=False)
    if order is not None:
        scores, stated_ranks = scores[order], stated_ranks[order]
    group_indices = batch.compute_group_indices()
    has_rank = ~np.isnan(stated_ranks)
    if not has_rank.all():
        scores = scores[has_rank]
        stated_ranks = stated_ranks[has_rank]
        group_indices = group_indices[has_rank]
    is_same_group = group_indices[1:] == group_indices[:-1]
    if not (is_same_group & (stated_ranks[1:] <= stated_ranks[:-1])).any():
        return {}
    is_start = ~is_same_group | (scores[1:] != scores[:-1]) | is_ordered_by_rank
    starts = np.flatnonzero(np.concatenate(([True], is_start)))
    max_ranks = np.maximum.reduceat(stated_ranks, starts)
    min_ranks = np.minimum.reduceat(stated_ranks, starts)
    conflicts = {
        "inversions": max_ranks[:-1] > min_ranks[1:],
        "rank_ties": max_ranks[:-1] == min_ranks[1:],
    }
    counters = {}
    for name, is_conflict in conflicts.items():
        conflict_rows = starts[1:][is_conflict & is_same_group[starts[1:] - 1]]
        counters[name] = np.bincount(group_indices[conflict_rows], minlength=len(batch.queries))
    return counters
