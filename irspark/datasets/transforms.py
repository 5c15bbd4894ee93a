"""Splitting a dataset into several runs, and excluding pairs from a dataset."""

from collections.abc import Mapping
from dataclasses import replace

from pyspark.sql import functions as F

from irspark.dataframe_utils import collect_checked
from irspark.datasets.dataset import DatasetT, Qrels
from irspark.datasets.run import Run
from irspark.datasets.validation import validate_rows
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError

MAX_SPLITS = 200
_MAX_UNCACHED_SPLITS = 4  # up to this many, rereading the source per split is faster than caching
MAX_BROADCAST_PAIRS = 100_000


def split_runs(engine: Engine, runs: Mapping[str, Run]) -> dict[str, Run]:
    """Return one run per value of `split`, named VALUE, or NAME/VALUE if `runs` has several."""
    return {
        f"{name}/{split_run.split}" if len(runs) > 1 else str(split_run.split): split_run
        for name, run in runs.items()
        for split_run in _split_run(engine, run)
    }


def _split_run(engine: Engine, run: Run) -> list[Run]:
    frame = run.frame if run.snapshot.is_unchanged else engine.cache_scope.cache(run.frame)
    distinct_splits = frame.select("split").distinct().limit(MAX_SPLITS + 1)
    values = [row[0] for row in collect_checked(distinct_splits)]
    if not values:
        raise run.snapshot.build_no_rows_error()
    if None in values:
        validate_rows(run)
    if len(values) > MAX_SPLITS:
        raise InputError(
            ErrorCode.LIMIT_EXCEEDED,
            "{source}: {option:split_by={column}} gives more than {limit} runs, which is the "
            "limit. That option takes the column that names the system. For requests, give "
            "{option:run_columns=request=COLUMN}.",
            source=run.source_name,
            column=run.roles["split"],
            limit=MAX_SPLITS,
        )
    if run.snapshot.is_unchanged and len(values) > _MAX_UNCACHED_SPLITS:
        frame = engine.cache_scope.cache(frame)
    split_size_bytes = None if run.size_bytes is None else run.size_bytes // len(values)
    datasets = []
    for value in sorted(values):
        is_in_split = F.col("split") == value
        fragments = [replace(cast, rows=cast.rows.where(is_in_split)) for cast in run.fragments]
        datasets.append(
            run.with_frame(
                frame.where(is_in_split).drop("split"),
                fragments=fragments,
                size_bytes=split_size_bytes,
                split=value,
                manifest_fields={"split": value},
            )
        )
    return datasets


def exclude_pairs(dataset: DatasetT, pairs: Qrels) -> DatasetT:
    """Return `dataset` without the rows whose query and document are in `pairs`."""
    excluded = pairs.frame.select(F.col("query").alias("_query"), F.col("doc").alias("_doc"))
    is_same_pair = (dataset.query == F.col("_query")) & (F.col("doc") == F.col("_doc"))
    pair_count = excluded.count()
    is_broadcast = pair_count <= MAX_BROADCAST_PAIRS
    if is_broadcast:
        # With the limit and the hint, neither engine shuffles the rows of `dataset`.
        excluded = F.broadcast(excluded.limit(pair_count))
    # Sail holds a join's left side in memory, which in an anti-join would be the entire run.
    remaining = excluded.join(dataset.frame, is_same_pair, "right").where(F.col("_doc").isNull())
    changes = {"is_reordered": not is_broadcast} if isinstance(dataset, Run) else {}
    frame = remaining.drop(*excluded.columns)
    return dataset.with_frame(frame, frame_before_exclusion=dataset.frame, **changes)
