"""Record batches whose rows are grouped by query, and the index arithmetic for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.engine.record_batches import drop_column


@dataclass(frozen=True)
class GroupedBatch:
    """Rows in groups of consecutive rows with one query. A query may have several groups."""

    queries: pa.Array  # The query id of each group.
    offsets: np.ndarray  # Group i is rows[offsets[i] : offsets[i + 1]].
    rows: pa.RecordBatch  # Every column except the query.
    counters: Mapping[str, np.ndarray] = field(default_factory=dict)  # One value per group.

    @classmethod
    def from_batch(cls, batch: pa.RecordBatch) -> "GroupedBatch":
        """Start a new group at each row of `batch` whose query differs from the previous row's."""
        column = batch["query"]
        codes = column.indices if pa.types.is_dictionary(column.type) else column
        differs = pc.not_equal(codes[1:], codes[:-1])
        changes = pc.indices_nonzero(differs.fill_null(True) if differs.null_count else differs)
        offsets = np.concatenate(([0], changes.to_numpy().view(np.int64) + 1, [len(batch)]))
        queries = column if len(offsets) > len(batch) else column.take(offsets[:-1])
        rows = drop_column(batch, "query")
        # Spark can be configured to send strings with 64-bit offsets.
        if pa.large_string() in rows.schema.types:
            arrays = [
                array.cast(pa.string()) if array.type == pa.large_string() else array
                for array in rows.columns
            ]
            rows = pa.RecordBatch.from_arrays(arrays, names=rows.schema.names)
        return cls(queries.cast(pa.string()), offsets, rows)

    @classmethod
    def concatenate(cls, batches: Sequence["GroupedBatch"]) -> "GroupedBatch":
        """Return the groups of all `batches` in order, without merging any."""
        if len(batches) == 1:
            return batches[0]
        names = batches[0].rows.schema.names
        columns = [pa.concat_arrays([batch.rows[name] for batch in batches]) for name in names]
        return cls(
            queries=pa.concat_arrays([batch.queries for batch in batches]),
            offsets=sizes_to_offsets(np.concatenate([batch.sizes for batch in batches])),
            rows=pa.RecordBatch.from_arrays(columns, names=names),
            counters={
                name: np.concatenate([batch.counters[name] for batch in batches])
                for name in batches[0].counters
            },
        )

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group."""
        return np.diff(self.offsets)

    @property
    def nbytes(self) -> int:
        return int(
            self.rows.nbytes + self.queries.nbytes + self.offsets.nbytes * (1 + len(self.counters))
        )

    def compute_group_indices(self) -> np.ndarray:
        """Return the group index of every row."""
        return np.repeat(np.arange(len(self.queries), dtype=np.int32), self.sizes)

    def find_group_indices(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the group index of each of `row_indices`, which must be sorted."""
        counts = np.diff(np.searchsorted(row_indices, self.offsets))
        return np.repeat(np.arange(len(self.queries)), counts)

    def count_by_group(self, row_indices: np.ndarray) -> np.ndarray:
        """Return how many of `row_indices`, which must be sorted, are in each group."""
        return np.bincount(self.find_group_indices(row_indices), minlength=len(self.queries))

    def slice_groups(self, start: int, stop: int) -> "GroupedBatch":
        """Return the groups from `start` up to `stop`, without copying their rows."""
        start_row, stop_row = self.offsets[start], self.offsets[stop]
        offsets = self.offsets[start : stop + 1] - start_row
        counters = {name: values[start:stop] for name, values in self.counters.items()}
        rows = self.rows[start_row:stop_row]
        return GroupedBatch(self.queries[start:stop], offsets, rows, counters)

    def take_groups(self, indices: np.ndarray) -> "GroupedBatch":
        sizes = self.sizes[indices]
        rows = self.rows.take(expand_ranges(self.offsets[indices], sizes))
        counters = {name: values[indices] for name, values in self.counters.items()}
        return GroupedBatch(self.queries.take(indices), sizes_to_offsets(sizes), rows, counters)

    def merge_groups(self, codes: np.ndarray, queries: pa.Array) -> "GroupedBatch":
        """Return one group for each of `queries`, into which group i is merged at `codes[i]`."""
        order = stable_argsort(codes)
        if len(self.rows) == len(codes):
            offsets = sizes_to_offsets(np.bincount(codes))
            return GroupedBatch(queries, offsets, self.rows.take(order))
        rows = self.rows.take(expand_ranges(self.offsets[order], self.sizes[order]))
        offsets = sizes_to_offsets(np.bincount(codes, self.sizes).astype(np.int64))
        return GroupedBatch(queries, offsets, rows)

    def merge_by_query(self) -> "GroupedBatch":
        """Return the rows with exactly one group per query."""
        codes, queries = factorize(self.queries)
        return self if len(queries) == len(codes) else self.merge_groups(codes, queries)


def factorize(values: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return a code for each of `values`, and the distinct values in order of first appearance."""
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def sizes_to_offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(sizes)))


def expand_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(start, start + size) for each start and size."""
    offsets = sizes_to_offsets(sizes)
    indices: np.ndarray = np.repeat(starts - offsets[:-1], sizes)
    indices += np.arange(offsets[-1])
    return indices


def split_groups(offsets: np.ndarray, target_rows: int) -> list[tuple[int, int]]:
    """Return (start, stop) ranges of groups that have about `target_rows` rows each."""
    row_limits = np.arange(target_rows, offsets[-1], target_rows)
    split_points = np.unique(np.searchsorted(offsets, row_limits)).tolist()
    return list(pairwise(dict.fromkeys([0, *split_points, len(offsets) - 1])))


def stable_argsort(codes: np.ndarray) -> np.ndarray:
    """Return the indices that stably sort `codes`, which are integers in [0, 2**32).

    NumPy's sort is several times faster than its argsort, so each index is packed into the low
    bits of its value.
    """
    packed = codes.astype(np.uint64) << np.uint64(32)
    packed |= np.arange(len(codes), dtype=np.uint64)
    packed.sort()
    return np.asarray(packed.view(np.int64) & 0xFFFFFFFF)
