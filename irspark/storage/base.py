"""The file system interface that every storage implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from irspark.engine.base import Engine
from irspark.errors import ErrorCode, InputError
from irspark.paths import FileInfo
from irspark.storage.locking import WORK_DIRECTORY as WORK_DIRECTORY
from irspark.storage.locking import hold_lease

T = TypeVar("T")

HEAD_LINE_COUNT = 2000
LEASE_SECONDS = 900
# Hidden names that irspark, Spark's committers and the operating system create beside data files.
SIDECAR_PATTERNS = (
    WORK_DIRECTORY,
    f"{WORK_DIRECTORY}.json",
    ".irspark-*",
    "_SUCCESS",
    "._SUCCESS.crc",
    ".part-*",
    "_committed_*",
    "_started_*",
    ".nfs*",
    ".DS_Store",
)
# The messages with which file systems, object stores and Unity Catalog deny access to a path.
_ACCESS_DENIED_PATTERN = re.compile(
    r"denied|forbidden|not permitted|(un|not )authori[sz]ed|SecurityException|SQLSTATE: 42501"
    r"|insufficient.(permission|privilege)|does not have .{0,99}(permission|access)"
    r"|NO_PARENT_EXTERNAL_LOCATION|LOCATION_OVERLAP|UC_VOLUME_NOT_FOUND|DBFS_DISABLED"
    r"|missing a (catalog|schema|volume) name|Cannot access the UC Volume"
    r"|fs\.azure\.account\.key|NotInMount",
    re.IGNORECASE,
)


class Storage(ABC):
    """A file system, as `engine` accesses it."""

    # The function with which a Python worker opens a path, or None if workers have no access.
    opener: Callable[[str], pa.NativeFile] | None = None
    supports_rename = False  # whether `move` is fast and atomic

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @abstractmethod
    def normalize_path(self, path: str) -> str:
        """Return the absolute form of a path that the user provided."""

    def to_uri(self, path: str) -> str:
        """Return `path` in the form that the engine's readers and writers accept."""
        return path

    def resolve_links(self, paths: Iterable[str]) -> list[str]:
        """Return `paths` with symbolic links resolved."""
        return list(paths)

    def canonicalize_paths(self, paths: Iterable[str]) -> list[str]:
        """Return `paths` in a form that is equal for one location, on every type of storage."""
        return self.resolve_links(paths)

    # Reading

    @abstractmethod
    def list_files(self, path: str) -> list[FileInfo]:
        """Return the file at `path`, or the non-hidden files at any depth under it, sorted."""

    @abstractmethod
    def list_matching_files(self, glob: str) -> list[FileInfo]:
        """Return `list_files` of every path that `glob` matches, including hidden directories."""

    @abstractmethod
    def find_first_match(self, globs: Sequence[str]) -> str | None:
        """Return the first of `globs` that matches any entry, even a hidden or empty one.

        A glob in a directory that this user cannot list matches nothing.
        """

    @abstractmethod
    def open_file(self, file: FileInfo) -> IO[bytes]: ...

    def open_head(self, file: FileInfo) -> IO[bytes]:
        """Return a stream of the start of `file`, which may have only HEAD_LINE_COUNT lines."""
        return self.open_file(file)

    def map_files(self, function: Callable[[FileInfo], T], files: Sequence[FileInfo]) -> list[T]:
        """Apply `function` to each of `files`, concurrently on storage where that is faster."""
        return list(map(function, files))

    @abstractmethod
    def read_footers(
        self, files: Sequence[FileInfo]
    ) -> dict[FileInfo, pq.FileMetaData | pa.Schema | StructType]:
        """Return each Parquet file's footer, or only its schema if the engine reads the footers."""

    @abstractmethod
    def count_rows(self, files: Sequence[FileInfo]) -> int: ...

    @abstractmethod
    def read_records(self, path: str, schema: pa.Schema) -> list[dict[str, Any]]:
        """Return the rows of the small Parquet files under `path`, in order within each file."""

    def read_bytes(self, file: FileInfo) -> bytes:
        with self.open_file(file) as stream:
            return stream.read()

    def read_text(self, path: str) -> str | None:
        """Return the concatenated text of the files at or under `path`, or None if none exists."""
        files = self.list_files(path)
        return b"".join(map(self.read_bytes, files)).decode() if files else None

    def read_table(self, files: Sequence[FileInfo]) -> pa.Table:
        """Read small Parquet files into one table in the driver."""
        buffers = (pa.BufferReader(self.read_bytes(file)) for file in files)
        return pa.concat_tables(pq.ParquetFile(buffer).read() for buffer in buffers)

    def list_directories(self, path: str) -> set[str]:
        """Return the names directly under `path`. Directories with no file may be omitted."""
        return {file.relative_to(path).partition("/")[0] for file in self.list_files(path)}

    @abstractmethod
    def find_hidden_entry(
        self, directories: Sequence[str], ignored_patterns: Sequence[str] = ()
    ) -> str | None:
        """Describe a subdirectory or hidden entry of `directories`, for an error message.

        Names that match `SIDECAR_PATTERNS` or a pattern in `ignored_patterns` are ignored.
        """

    # Writing

    @abstractmethod
    def write_bytes(self, path: str, content: bytes) -> None:
        """Write `content` to `path` atomically."""

    @abstractmethod
    def write_table(self, path: str, table: pa.Table) -> None:
        """Write `table` atomically, as a new Parquet directory with one file."""

    def write_frame(self, path: str, frame: DataFrame) -> None:
        """Append `frame` to the Parquet directory `path`."""
        frame.write.mode("append").parquet(self.to_uri(path))

    def write_sorted(self, path: str, frame: DataFrame, keys: Sequence[str]) -> None:
        """Write `frame` so that its files, read in name order, are sorted by `keys`.

        The values of `keys[0]` must be distributed between 0 and 1.
        """
        self.write_frame(path, frame.repartition(1).sortWithinPartitions(*keys))

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copy the rows of the Parquet directory `source`. The file names may change."""

    def move(self, source: str, target: str) -> None:
        self.copy(source, target)
        self.remove(source)

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @contextmanager
    def lock_directory(self, directory: str) -> Iterator[Callable[[], None]]:
        """Exclude other writers from `directory`.

        Yield a function that renews the lock, which the writer must call before each step.
        """
        with hold_lease(self, directory, LEASE_SECONDS) as renew_lease:
            yield renew_lease


def is_inaccessible(error: Exception) -> bool:
    """Return whether `error` means that this user is denied access to a path.

    After any other error, such as a timeout, the path may still be the root of a table whose log
    determines which files are live.
    """
    message_without_paths = re.sub(r"/[^\s'\"]*", "", str(error))
    return _ACCESS_DENIED_PATTERN.search(message_without_paths) is not None


def build_not_parquet_error(file: FileInfo, error: Exception) -> InputError:
    return InputError(
        ErrorCode.UNREADABLE_SOURCE,
        "{path}: is not a valid Parquet file ({cause}). If it is truncated or corrupt, write it "
        "again. If it is text, rename it.",
        path=file.path,
        cause=str(error).strip()[:200],
    )
