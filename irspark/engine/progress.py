"""The completed fraction of the current pass over the data, for the progress bar."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from pyspark import SparkContext

WorkItem = TypeVar("WorkItem")

_STALE_SECONDS = 5
# Maps the id of each incomplete pass to its last update time and its completed fraction.
_progress_by_pass: dict[str, tuple[float, float]] = {}


def track_progress(
    sizes: Mapping[WorkItem, int],
) -> Callable[[Sequence[WorkItem]], Iterator[WorkItem]]:
    """Return a function that iterates over a worker's items and records each one's completion.

    `sizes` gives the weight of every item in the pass. Only workers in this process are observed.
    """
    return partial(_iterate_with_progress, uuid.uuid4().hex, sizes)


def _iterate_with_progress(
    pass_id: str, sizes: Mapping[WorkItem, int], items: Sequence[WorkItem]
) -> Iterator[WorkItem]:
    total_size = sum(sizes.values()) or 1
    for item in items:
        yield item
        _, fraction = _progress_by_pass.pop(pass_id, (0.0, 0.0))
        fraction += sizes[item] / total_size
        if fraction < 1 - 1e-9:
            _progress_by_pass[pass_id] = time.monotonic(), fraction


def get_completed_fraction() -> float | None:
    """Return the current pass's completed fraction, or None between passes and on a server."""
    with suppress(Exception):  # The context may be starting or stopping, or have no active stage.
        if context := SparkContext._active_spark_context:
            tracker = context.statusTracker()
            stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
            completed_task_count = sum(stage.numCompletedTasks for stage in stages)
            task_count = sum(stage.numTasks for stage in stages)
            return completed_task_count / task_count or None
    updated_at, fraction = max(list(_progress_by_pass.values()), default=(0.0, None))
    return fraction if time.monotonic() - updated_at < _STALE_SECONDS else None
