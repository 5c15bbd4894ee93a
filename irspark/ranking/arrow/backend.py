"""The Arrow implementation of `RankingBackend`, which sets up the shuffles from the driver."""

import ctypes
import platform
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from irspark.dataframe_utils import alias_columns, collect_checked
from irspark.datasets import Qrels, Run
from irspark.engine import Batches, CacheScope, Engine
from irspark.engine.record_batches import cast_batch
from irspark.engine.shuffle import Shuffle, ShuffleBlocks
from irspark.ranking.arrow import reduce_stage
from irspark.ranking.arrow.bloom_filter import BloomFilter
from irspark.ranking.arrow.grouped_batch import GroupedBatch
from irspark.ranking.arrow.map_stage import BroadcastFilter, stream_batches
from irspark.ranking.arrow.partitioning import (
    EMPTY_LISTS,
    JUDGMENTS,
    UNRANKED_ROWS,
    Partition,
    Partitioner,
    TaggedBatches,
)
from irspark.ranking.spec import (
    EVERY_RANK,
    JUDGMENT_COLUMNS,
    RankingSpec,
    WindowSpec,
    WindowStage,
    format_schema,
)
from irspark.ranking.sql.join import RankedJudgments, build_row_hash, flag_invalid_judgments

_FILTER_TASK_COUNT = 2  # Each task builds a full-size Bloom filter, and the driver merges them.
_FILTER_CHUNK_WORDS = 1 << 18
_JUDGMENT_BYTES = 32  # The shuffled size of a judgment with a short document id.
_MALLOC_OPTIONS = {
    -1: 96 << 20,  # M_TRIM_THRESHOLD
    -2: 32 << 20,  # M_TOP_PAD
    -3: 32 << 20,  # M_MMAP_THRESHOLD
}
_ARROW_TYPES = {
    "string": "string",
    "boolean": "bool",
    "int": "int32",
    "long": "int64",
    "double": "double",
}
_MERGE_LOCK = threading.Lock()

_MapFunction = Callable[[Batches], TaggedBatches]
_ReduceFunction = Callable[[Partition], Batches]


class ArrowBackend:
    """Ranks in Python workers. The labels are shuffled once, and reused for every run.

    `join_labels` also computes the windows of `stage`.
    """

    def __init__(
        self, engine: Engine, labels: Sequence[Qrels], stage: WindowStage, bucket_count: int
    ) -> None:
        self.engine = engine
        self.windows = stage.windows
        self.partitioner = Partitioner.from_bucket_count(bucket_count, engine.spill_directory)
        frames = [_prepare_judgments(qrels, stage) for qrels in labels]
        self.label_shuffles = [
            _shuffle_frame(
                engine, engine.cache_scope, frame, self.partitioner, JUDGMENTS, is_reused=True
            )
            for frame in frames
        ]
        self.label_schemas = [to_arrow_schema(frame.drop("query").schema) for frame in frames]

    def rank(self, scope: CacheScope, run: Run, spec: RankingSpec) -> DataFrame:
        if spec.is_streaming:
            ranks = scope.cache(self._compute_ranks(scope, run, spec))
            has_non_contiguous_lists = collect_checked(ranks.agg(F.max("scattered")))[0][0]
            if not has_non_contiguous_lists:
                return ranks.drop("scattered")
        return scope.cache(self._compute_ranks(scope, run, replace(spec, is_streaming=False)))

    def join_labels(self, scope: CacheScope, run: Run, spec: RankingSpec) -> list[RankedJudgments]:
        partitioner = self._get_partitioner(spec)
        run_shuffle, get_filter = self._shuffle_run(
            scope, run, spec, is_reused=len(self.label_shuffles) > 1 or spec.pool_depth > 0
        )
        empty_list_shuffles = []
        if spec.counts_empty_lists and (empty_lists := run.empty_lists) is not None:
            # A GroupedBatch needs at least one column besides the query.
            frame = empty_lists.withColumn("placeholder", F.lit(0))
            empty_list_shuffles.append(
                _shuffle_frame(self.engine, scope, frame, partitioner, EMPTY_LISTS, is_reused=False)
            )
        extra_columns = {**dict.fromkeys(self.windows, "double"), **spec.counters, "served": "int"}
        results = []
        for label_shuffle, schema in zip(self.label_shuffles, self.label_schemas, strict=True):
            empty_judgments = GroupedBatch(
                queries=pa.array([], pa.string()),
                offsets=np.zeros(1, np.int64),
                rows=pa.RecordBatch.from_pylist([], schema),
            )
            reduce_function = partial(
                reduce_stage.reduce_to_judgments,
                spec=spec,
                windows=self.windows,
                empty_judgments=empty_judgments,
                get_filter=get_filter,
            )
            rows = _reduce_shuffle(
                run_shuffle.union(*empty_list_shuffles, label_shuffle),
                partitioner,
                reduce_function,
                column_types=JUDGMENT_COLUMNS | extra_columns,
            )
            pool = None
            if spec.pool_depth:
                pool = _reduce_shuffle(
                    run_shuffle.union(label_shuffle),
                    partitioner,
                    partial(
                        reduce_stage.reduce_to_ranks,
                        spec=spec,
                        get_filter=get_filter,
                        empty_judgments=empty_judgments,
                    ),
                    column_types=spec.columns | {"grade": "double"},
                )
            results.append(RankedJudgments(rows, None, extra_columns, "arrow", pool))
        return results

    def _compute_ranks(self, scope: CacheScope, run: Run, spec: RankingSpec) -> DataFrame:
        run_shuffle, get_filter = self._shuffle_run(scope, run, spec, is_reused=False)
        return _reduce_shuffle(
            run_shuffle.union(*self.label_shuffles),
            self._get_partitioner(spec),
            partial(reduce_stage.reduce_to_ranks, spec=spec, get_filter=get_filter),
            column_types=spec.columns,
        )

    def _get_partitioner(self, spec: RankingSpec) -> Partitioner:
        return replace(self.partitioner, has_requests=spec.has_requests)

    def _shuffle_run(
        self, scope: CacheScope, run: Run, spec: RankingSpec, is_reused: bool
    ) -> tuple[Shuffle, BroadcastFilter | None]:
        """Return the shuffle of `run`, and the Bloom filter that its map stage uses, if any."""
        get_filter = (
            self._broadcast_filter if spec.is_streaming and spec.pool_depth < EVERY_RANK else None
        )
        map_function: _MapFunction
        if spec.is_streaming:
            map_function = partial(stream_batches, spec, get_filter)
        else:
            map_function = partial(_tag_batches, UNRANKED_ROWS)
        write_blocks = partial(_run_map_task, self._get_partitioner(spec), map_function)
        return self.engine.write_shuffle(
            scope, run.map_batches, write_blocks, is_reused
        ), get_filter

    @cached_property
    def _broadcast_filter(self) -> BroadcastFilter:
        """The broadcast Bloom filter of the judged pairs in all label sets."""
        if not self.label_shuffles:
            return self.engine.broadcast(BloomFilter(0))
        labels = self.label_shuffles[0].union(*self.label_shuffles[1:])
        pair_count = labels.count_bytes() // _JUDGMENT_BYTES
        get_filter = self.engine.broadcast(BloomFilter(pair_count))
        # Workers in this process update the filter directly. Others send their words to the driver.
        is_in_process = self.engine.workers_in_process
        emit_words = partial(_merge_words, get_filter) if is_in_process else _chunk_words
        build_filter = partial(_run_filter_task, self.partitioner, pair_count, emit_words)
        chunks = labels.scan(build_filter, "start long, words binary", _FILTER_TASK_COUNT)
        # If `collect` loses a chunk, the reduce stage detects that the filter is incomplete.
        for start, data in chunks.collect():
            stop = start + _FILTER_CHUNK_WORDS
            get_filter().words[start:stop] |= np.frombuffer(data, np.uint32)
        return get_filter


def add_arrow_windows(
    engine: Engine,
    frame: DataFrame,
    windows: Mapping[str, WindowSpec],
    column_types: Mapping[str, str],
) -> DataFrame:
    """Return the columns of `frame` that `column_types` names, and a double for each window."""
    input_names = [
        name
        for window in windows.values()
        for name in (window.value, window.by, window.up_to)
        if name
    ]
    inputs = frame.select(*dict.fromkeys([*column_types, *input_names]))
    bucket_count = engine.choose_bucket_count()
    partitioner = Partitioner.from_bucket_count(bucket_count, engine.spill_directory)
    return _reduce_shuffle(
        _shuffle_frame(
            engine, engine.cache_scope, inputs, partitioner, UNRANKED_ROWS, is_reused=False
        ),
        partitioner,
        partial(reduce_stage.reduce_to_windows, windows=windows, column_names=list(column_types)),
        column_types={**column_types, **dict.fromkeys(windows, "double")},
    )


def _shuffle_frame(
    engine: Engine,
    scope: CacheScope,
    frame: DataFrame,
    partitioner: Partitioner,
    tag: str,
    is_reused: bool,
) -> Shuffle:
    """Shuffle the rows of `frame` by query. Set `is_reused` if they are read more than once."""
    write_blocks = partial(_run_map_task, partitioner, partial(_tag_batches, tag))
    return engine.write_shuffle(scope, partial(engine.map_batches, frame), write_blocks, is_reused)


def _reduce_shuffle(
    shuffle: Shuffle,
    partitioner: Partitioner,
    reduce_function: _ReduceFunction,
    column_types: Mapping[str, str],
) -> DataFrame:
    """Apply `reduce_function` to each partition of `shuffle`.

    Its output is cast to `column_types`, because Spark assumes the declared types without casting.
    """
    schema = pa.schema({name: _ARROW_TYPES[data_type] for name, data_type in column_types.items()})
    read_blocks = partial(_run_reduce_task, partitioner, reduce_function, schema)
    return shuffle.read(read_blocks, format_schema(column_types))


def _prepare_judgments(qrels: Qrels, stage: WindowStage) -> DataFrame:
    """Return the judgments with `stage.inputs`.

    Those inputs are the same at every rank, so they are computed before the join, with rank 1.
    """
    is_invalid = F.col("grade") == float("inf")
    columns = {"flawed": is_invalid, "grade": F.when(is_invalid, 0.0).otherwise(F.col("grade"))}
    rows = flag_invalid_judgments(qrels.frame).select(
        "query", "doc", *alias_columns(columns), F.lit(1).alias("rank")
    )
    derived_columns = alias_columns({"mark": build_row_hash(), **stage.inputs})
    return rows.select("query", "doc", "grade", "flawed", *derived_columns)


# The remaining functions run in workers.


def _tag_batches(tag: str, batches: Batches) -> TaggedBatches:
    return ((tag, GroupedBatch.from_batch(batch)) for batch in batches if len(batch))


def _run_map_task(
    partitioner: Partitioner, map_function: _MapFunction, batches: Batches
) -> ShuffleBlocks:
    _configure_malloc()
    return partitioner.write_blocks(map_function(batches))


def _run_reduce_task(
    partitioner: Partitioner,
    reduce_function: _ReduceFunction,
    schema: pa.Schema,
    blocks: ShuffleBlocks,
) -> Batches:
    _configure_malloc()
    for partition in partitioner.read_partitions(blocks):
        yield from (cast_batch(batch, schema) for batch in reduce_function(partition) if len(batch))


def _run_filter_task(
    partitioner: Partitioner,
    pair_count: int,
    emit_words: Callable[[np.ndarray], Batches],
    blocks: ShuffleBlocks,
) -> Batches:
    """Build a Bloom filter of the judgments in `blocks`, and pass its words to `emit_words`."""
    bloom_filter = BloomFilter(pair_count)
    for partition in partitioner.read_partitions(blocks):
        bloom_filter.add(partition[JUDGMENTS])
    return emit_words(bloom_filter.words)


def _merge_words(get_filter: BroadcastFilter, words: np.ndarray) -> Batches:
    with _MERGE_LOCK:
        get_filter().words |= words
    return iter(())


def _chunk_words(words: np.ndarray) -> Batches:
    for start in range(0, len(words), _FILTER_CHUNK_WORDS):
        chunk = words[start : start + _FILTER_CHUNK_WORDS]
        yield pa.RecordBatch.from_pydict({"start": [start], "words": [chunk.tobytes()]})


def _configure_malloc() -> None:
    """Make glibc reuse freed memory.

    By default, it returns each large NumPy temporary to the OS, and the next one page-faults.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size_bytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size_bytes)
