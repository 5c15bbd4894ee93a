"""A temporary file of shuffle blocks."""

import os
import threading
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from irspark.engine.shuffle import ShuffleBlocks
from irspark.engine.spool import create_scratch_file


class SpillFile:
    """Shuffle blocks in an unnamed file, which the operating system deletes when it is closed."""

    def __init__(self, directory: Path | None) -> None:
        self.file = create_scratch_file(directory)
        # Maps each bucket to the offset and size of each of its blocks.
        self.extents: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.size = 0
        self._lock = threading.Lock()

    def append_blocks(self, blocks: ShuffleBlocks) -> None:
        """Append `blocks`. Several threads may call this concurrently."""
        for bucket, block in blocks:
            with self._lock:
                offset = self.size
                self.size += block.size
                self.extents[bucket].append((offset, block.size))
            bytes_written = 0
            while bytes_written < block.size:
                remainder = block[bytes_written:]
                bytes_written += os.pwrite(self.file.fileno(), remainder, offset + bytes_written)

    def read_bucket(self, bucket: int) -> ShuffleBlocks:
        """Yield the blocks of `bucket` in the order in which they were added."""
        for offset, size in self.extents.get(bucket, ()):
            yield bucket, self._read_extent(offset, size)

    def _read_extent(self, offset: int, size: int) -> pa.Buffer:
        block = pa.allocate_buffer(size)
        bytes_read = 0
        while bytes_read < size:
            remainder = memoryview(block)[bytes_read:]
            byte_count = os.preadv(self.file.fileno(), [remainder], offset + bytes_read)
            if not byte_count:
                raise OSError("A scratch file is truncated.")
            bytes_read += byte_count
        return block
