"""Defer a Python worker's output on Apache Spark until it has read all of its input.

The JVM and the worker share one TCP connection. While the worker computes, the JVM fills the
worker's receive buffer. Linux then drops the JVM's further segments, and with them the
acknowledgements that the worker's own writes depend on. A worker that blocks in a write never
drains its receive buffer, so the two processes deadlock. A worker that has read all of its input
has an empty receive buffer, and cannot reach that state.
"""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa

MAX_PREFETCH_BYTES = 1 << 20

Batches = Iterator[pa.RecordBatch]


def create_scratch_file(directory: Path | None = None) -> IO[bytes]:
    """Return an unnamed file in `directory`, or on the executor's local disk."""
    executor_directory = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    return tempfile.TemporaryFile(dir=directory or executor_directory or None)


def defer_output(process: Callable[[Batches], Batches], batches: Batches) -> Batches:
    """Yield `process(batches)`, but only once `batches` is exhausted.

    Input under MAX_PREFETCH_BYTES is read ahead. Otherwise the output is spooled to disk.
    """
    prefetched: deque[pa.RecordBatch] = deque()
    prefetched_bytes = 0
    while prefetched_bytes < MAX_PREFETCH_BYTES:
        # No local variable references the batch, so that it is freed once it has been processed.
        prefetched.append(next(batches, None))
        if prefetched[-1] is None:
            prefetched.pop()
            yield from process(iter(prefetched))
            return
        prefetched_bytes += prefetched[-1].nbytes

    prefetched_batches = (prefetched.popleft() for _ in range(len(prefetched)))
    with create_scratch_file() as spool:
        batch_count = _write_batches(spool, process(chain(prefetched_batches, batches)))
        deque(batches, maxlen=0)  # Drain the input, because `process` may have stopped early.
        spool.seek(0)
        for _ in range(batch_count):
            yield from pa.ipc.open_stream(spool)


def _write_batches(spool: IO[bytes], batches: Batches) -> int:
    """Write each batch as a separate IPC stream, and return the number of batches."""
    batch_count = 0
    for batch in batches:
        with pa.ipc.new_stream(spool, batch.schema) as writer:
            writer.write_batch(batch)
        batch_count += 1
    return batch_count
