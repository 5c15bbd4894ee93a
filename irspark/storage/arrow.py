"""Storage that PyArrow accesses: a local disk and, for Sail, object stores."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.engine.base import Engine
from irspark.paths import FileInfo, Location, join_path
from irspark.storage import local_disk
from irspark.storage.base import SIDECAR_PATTERNS, Storage, build_not_parquet_error
from irspark.storage.locking import hold_flock

T = TypeVar("T")

SORTED_FILE_ROW_COUNT = 1_000_000  # the approximate limit on the rows in one file of `write_sorted`


class ArrowStorage(Storage):
    """Storage whose file operations run through PyArrow, on the engine's machine."""

    opener = staticmethod(local_disk.open_file)

    def run_operation(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, called on the machine that has access to the files."""
        return self.engine.call_on_engine(function, *arguments)

    def normalize_path(self, path: str) -> str:
        return re.sub(r"^s3[an]:", "s3:", path).rstrip("/")

    def resolve_links(self, paths: Iterable[str]) -> list[str]:
        return self.run_operation(local_disk.resolve_links, list(paths))

    def list_files(self, path: str) -> list[FileInfo]:
        return self.run_operation(local_disk.list_files, [path])

    def list_matching_files(self, glob: str) -> list[FileInfo]:
        return self.run_operation(local_disk.list_matching_files, glob)

    def find_first_match(self, globs: Sequence[str]) -> str | None:
        return self.run_operation(local_disk.find_first_match, globs)

    def list_directories(self, path: str) -> set[str]:
        return set(self.run_operation(local_disk.list_entry_names, path))

    def find_hidden_entry(
        self, directories: Sequence[str], ignored_patterns: Sequence[str] = ()
    ) -> str | None:
        return self.run_operation(
            local_disk.find_hidden_entry, directories, [*SIDECAR_PATTERNS, *ignored_patterns]
        )

    def open_file(self, file: FileInfo) -> IO[bytes]:
        return io.BufferedReader(_RangeReader(self, file), 1 << 16)

    def read_footers(self, files: Sequence[FileInfo]) -> dict[FileInfo, Any]:
        return dict(zip(files, self.run_operation(_read_footers, files), strict=True))

    def count_rows(self, files: Sequence[FileInfo]) -> int:
        return sum(footer.num_rows for footer in self.read_footers(files).values())

    def read_records(self, path: str, schema: pa.Schema) -> list[dict[str, Any]]:
        null_row = dict.fromkeys(schema.names)
        return [null_row | row for row in self.run_operation(_read_records, path)]

    def write_bytes(self, path: str, content: bytes) -> None:
        self.run_operation(local_disk.write_bytes, path, content)

    def write_table(self, path: str, table: pa.Table, file_index: int = 0) -> None:
        sink = io.BytesIO()
        pq.write_table(table, sink)
        self.write_bytes(join_path(path, f"part-{file_index:05}.parquet"), sink.getvalue())

    def write_frame(self, path: str, frame: DataFrame) -> None:
        super().write_frame(path, frame)
        if not self.list_files(path) and frame.isEmpty():  # Sail writes nothing for an empty frame
            self.write_table(path, frame.toArrow())

    def write_sorted(self, path: str, frame: DataFrame, keys: Sequence[str]) -> None:
        if self.engine.has_trusted_readers:
            return super().write_sorted(path, frame, keys)
        # Sail distributes batches to files round-robin, so the driver writes each key range.
        with self.engine.open_cache_scope() as scope:
            frame = scope.cache(frame)
            file_count = frame.count() // SORTED_FILE_ROW_COUNT + 1
            for file_index in range(file_count):
                key_range = F.least(F.floor(F.col(keys[0]) * file_count), F.lit(file_count - 1))
                table = frame.where(key_range == file_index).orderBy(*keys).toArrow()
                self.write_table(path, table, file_index)
        return None

    def copy(self, source: str, target: str) -> None:
        self.run_operation(local_disk.copy_files, source, target)

    def remove(self, path: str) -> None:
        self.run_operation(local_disk.remove_path, path)


class DiskStorage(ArrowStorage):
    """The disk of the machine on which `Engine.call_on_engine` runs functions."""

    supports_rename = True

    def normalize_path(self, path: str) -> str:
        return self.run_operation(local_disk.to_absolute_path, path)

    def to_uri(self, path: str) -> str:
        return self.engine.to_uri(path)

    def move(self, source: str, target: str) -> None:
        self.run_operation(local_disk.rename_path, source, target)


class LocalDiskStorage(DiskStorage):
    """This process's disk, where a lock is released when its holder exits."""

    def run_operation(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    @contextmanager
    def lock_directory(self, directory: str) -> Iterator[Callable[[], None]]:
        with hold_flock(Path(directory)):
            yield lambda: None  # an flock does not expire, so it needs no renewal


def locate_local_path(engine: Engine, location: Location) -> tuple[Storage, str]:
    """Return this process's disk and the absolute path of `location` on it.

    Use it for output that no engine can write, such as an image.
    """
    storage = LocalDiskStorage(engine)
    return storage, storage.normalize_path(os.fspath(location))


class _RangeReader(io.RawIOBase):
    """A sequential stream that fetches only the byte ranges of `file` that are read."""

    def __init__(self, storage: ArrowStorage, file: FileInfo) -> None:
        self._storage = storage
        self._file = file
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readall(self) -> bytes:
        return self._read_chunk(self._file.size)

    def readinto(self, buffer: Any) -> int:
        chunk = self._read_chunk(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _read_chunk(self, max_bytes: int) -> bytes:
        size = min(max_bytes, self._file.size - self._offset)
        if not size:
            return b""
        chunk = self._storage.run_operation(
            local_disk.read_range, self._file.path, self._offset, size
        )
        self._offset += len(chunk)
        return chunk


def _read_footers(files: Sequence[FileInfo]) -> list[pq.FileMetaData]:
    footers = []
    for file in files:
        try:
            with local_disk.open_file(file.path) as stream:
                footers.append(pq.read_metadata(stream))
        except (OSError, pa.ArrowException) as error:
            raise build_not_parquet_error(file, error) from error
    return footers


def _read_records(path: str) -> list[dict[str, Any]]:
    files = (
        pq.ParquetFile(local_disk.open_file(file.path)) for file in local_disk.list_files([path])
    )
    return [row for file in files for row in file.read(use_threads=False).to_pylist()]
