"""The NumPy implementation of the per-bucket cumulative sums in ranking/threshold_curve.py."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from irspark.engine import Batches, Engine
from irspark.engine.shuffle import ShuffleBlocks
from irspark.ranking.arrow.grouped_batch import stable_argsort
from irspark.ranking.arrow.windows import cumulative_sum_by_group

PACKED_ROWS = 1 << 20  # A writer buffers this many rows before it splits them into buckets.
_SUMMED_COLUMNS = ("hit", "miss")


def accumulate_buckets(
    engine: Engine, events: DataFrame, boundaries: Sequence[float], row_count: int
) -> tuple[DataFrame, DataFrame]:
    """Split `events` into buckets at the descending scores in `boundaries`, and accumulate each.

    Return the curve points, with `tp` and `fp` counted within their `bucket`, and subtotals that
    add up to each bucket's `hit` and `miss`.
    """
    write_blocks = partial(_write_blocks, np.negative(boundaries, dtype=float))
    run_tasks = partial(engine.map_batches, events)
    shuffle = engine.write_shuffle(engine.cache_scope, run_tasks, write_blocks, is_reused=True)
    subtotal_schema = "hit double, miss double, bucket long"
    if "slice" in events.columns:
        subtotal_schema = f"slice string, {subtotal_schema}"
    point_schema = f"{subtotal_schema}, score double, tp double, fp double"
    points = shuffle.read(_compute_points, point_schema)
    task_count = engine.choose_task_count(row_count)
    return points, shuffle.scan(_compute_subtotals, subtotal_schema, task_count)


def _write_blocks(negated_boundaries: np.ndarray, batches: Batches) -> ShuffleBlocks:
    for rows in map(_merge_equal_scores, _buffer_batches(batches)):
        buckets = np.searchsorted(negated_boundaries, -rows["score"].to_numpy())
        if "slice" in rows.schema.names:
            order = stable_argsort(buckets)
            rows, buckets = rows.take(order), buckets[order]
        offsets = np.searchsorted(buckets, np.arange(len(negated_boundaries) + 2))
        for bucket, (start, stop) in enumerate(pairwise(offsets)):
            if stop > start:
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, rows.schema) as writer:
                    writer.write_batch(rows[start:stop])
                yield bucket, sink.getvalue()


def _buffer_batches(batches: Batches) -> Iterator[pa.Table]:
    buffered: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        buffered.append(batch)
        if sum(map(len, buffered)) >= PACKED_ROWS:
            yield pa.Table.from_batches(buffered)
            buffered = []
    if buffered:
        yield pa.Table.from_batches(buffered)


def _merge_equal_scores(rows: pa.Table) -> pa.RecordBatch:
    """Return one row per slice and score, grouped by slice and in descending order of score."""
    has_slices = "slice" in rows.schema.names
    scores = rows["score"].to_numpy()
    order = np.argsort(scores)[::-1]
    if has_slices:
        slices = rows["slice"].combine_chunks().dictionary_encode()
        order = order[stable_argsort(slices.indices.to_numpy()[order])]
    scores = scores[order]
    is_start = np.append(True, scores[1:] != scores[:-1])
    columns = {}
    if has_slices:
        is_start[1:] |= np.diff(slices.indices.to_numpy()[order]) != 0
        columns["slice"] = slices.dictionary.take(slices.indices.take(order[is_start]))
    starts = np.flatnonzero(is_start)
    for name in _SUMMED_COLUMNS:
        values = rows[name].to_numpy()[order]
        columns[name] = values if is_start.all() else np.add.reduceat(values, starts)
    return pa.RecordBatch.from_pydict(columns | {"score": scores[starts]})


def _read_buckets(blocks: ShuffleBlocks) -> Iterator[tuple[int, pa.Table]]:
    for bucket, bucket_pairs in groupby(blocks, itemgetter(0)):
        tables = (pa.ipc.open_stream(block).read_all() for _, block in bucket_pairs)
        yield bucket, pa.concat_tables(tables)


def _compute_points(blocks: ShuffleBlocks) -> Batches:
    for bucket, rows in _read_buckets(blocks):
        points = _merge_equal_scores(rows)
        slice_indices = np.zeros(len(points), np.int32)
        if "slice" in points.schema.names:
            slice_indices = points["slice"].dictionary_encode().indices.to_numpy()
        slice_count = slice_indices[-1] + 1
        slice_starts = np.searchsorted(slice_indices, np.arange(slice_count))[slice_indices]
        tp, fp = (
            cumulative_sum_by_group(points[name].to_numpy(), slice_indices, slice_starts)
            for name in _SUMMED_COLUMNS
        )
        columns = {name: points[name] for name in points.schema.names if name != "score"}
        columns |= {"bucket": np.full(len(points), bucket), "score": points["score"]}
        yield pa.RecordBatch.from_pydict(columns | {"tp": tp, "fp": fp})


def _compute_subtotals(blocks: ShuffleBlocks) -> Batches:
    aggregations = [(name, "sum") for name in _SUMMED_COLUMNS]
    for bucket, rows in _read_buckets(blocks):
        keys = ["slice"] if "slice" in rows.schema.names else []
        sums = rows.group_by(keys, use_threads=False).aggregate(aggregations)
        columns = {key: sums[key] for key in keys}
        columns |= {name: sums[f"{name}_sum"] for name in _SUMMED_COLUMNS}
        yield from pa.table(columns | {"bucket": np.full(len(sums), bucket)}).to_batches()
