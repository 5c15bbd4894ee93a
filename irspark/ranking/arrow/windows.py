"""The NumPy implementation of the window functions that `WindowSpec` describes."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.ranking.arrow.grouped_batch import GroupedBatch, stable_argsort
from irspark.ranking.spec import WindowSpec


def compute_windows(
    batch: GroupedBatch, windows: Mapping[str, WindowSpec], column_names: Sequence[str]
) -> dict[str, pa.Array]:
    """Return the columns in `column_names`, which must include `query`, and then the windows."""
    group_indices = batch.compute_group_indices()
    group_starts = batch.offsets[:-1][group_indices]
    # Sort the rows, so that floating-point sums do not depend on their order of arrival.
    sort_keys = [
        _encode_sort_keys(batch.rows[name])[0] for name in ("rank", "grade") if name in column_names
    ]
    rows = batch.rows.take(_argsort_keys(group_indices, *sort_keys)) if sort_keys else batch.rows

    @cache
    def compute_frames(by: str, up_to: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the sort order of `by`, and where each row's window frame ends in that order."""
        if by == "rank" and not up_to:  # The rows are sorted by rank, and ranks are unique.
            return np.arange(len(rows)), np.arange(1, len(rows) + 1)
        if up_to:
            by_codes, limit_codes = _encode_sort_keys(rows[by], rows[up_to])
        else:
            by_codes = limit_codes = _encode_sort_keys(rows[by])[0]
        order = _argsort_keys(group_indices, by_codes)
        group_bits = group_indices.astype(np.int64) << 32
        sorted_keys = (group_bits | by_codes)[order]
        return order, np.searchsorted(sorted_keys, group_bits | limit_codes, "right")

    columns = {name: rows[name] for name in column_names if name != "query"}
    for name, window in windows.items():
        values = rows[window.value].fill_null(0).to_numpy() if window.value else np.empty(0)
        if window.function == "total":
            columns[name] = pa.array(np.add.reduceat(values, batch.offsets[:-1])[group_indices])
            continue
        if window.function == "position":
            result = np.empty(len(rows))
            order = _argsort_keys(group_indices, *_encode_sort_keys(rows[window.by]))
            result[order] = np.arange(1, len(rows) + 1) - group_starts
        else:
            order, frame_ends = compute_frames(window.by, window.up_to)
            sums = cumulative_sum_by_group(values[order], group_indices, group_starts)
            result = np.where(frame_ends > group_starts, sums[frame_ends - 1], 0.0)
        is_null = rows[window.up_to or window.by].is_null().to_numpy(zero_copy_only=False)
        columns[name] = pa.array(result, mask=is_null)
    columns["query"] = batch.queries.take(group_indices)
    return {name: columns[name] for name in [*column_names, *windows]}


def _encode_sort_keys(*columns: pa.Array) -> list[np.ndarray]:
    """Return small integers that sort like the values of `columns`, with nulls last.

    All `columns` share one encoding, so their codes can be compared with each other.
    """
    values = pa.concat_arrays([column.cast(pa.float64()) for column in columns])
    low, high = (bound.as_py() or 0 for bound in pc.min_max(values).values())
    numbers = values.fill_null(high + 1).to_numpy()
    codes = (numbers - low).astype(np.int64) if high - low < 1 << 16 else None
    if codes is None or not np.array_equal(codes + low, numbers):
        encoded = values.dictionary_encode(null_encoding="encode")
        ranks = pc.rank(encoded.dictionary, tiebreaker="dense").to_numpy().astype(np.int64)
        codes = ranks[encoded.indices.to_numpy()]
    return np.split(codes, len(columns))


def _argsort_keys(*keys: np.ndarray) -> np.ndarray:
    """Return the indices that stably sort by the integer `keys`, the most significant first."""
    radixes = [int(key.max()) + 1 for key in keys]
    if math.prod(radixes) >= 1 << 32:
        return np.asarray(np.lexsort(keys[::-1]))
    combined = keys[0].astype(np.int64)
    for key, radix in zip(keys[1:], radixes[1:], strict=True):
        combined *= radix
        combined += key
    return stable_argsort(combined)


def cumulative_sum_by_group(
    values: np.ndarray, group_indices: np.ndarray, group_starts: np.ndarray
) -> np.ndarray:
    """Return cumulative sums of `values` that restart in each group.

    For each row, `group_indices` has its group, and `group_starts` the first row of that group.
    """
    # With integers, subtracting the sum of the earlier groups is exact.
    if np.array_equal(values, values.astype(np.int32)):
        sums = np.cumsum(values)
        return np.asarray(sums - (sums - values)[group_starts])
    import pandas as pd

    return np.asarray(pd.Series(values).groupby(group_indices, sort=False).cumsum().to_numpy())
