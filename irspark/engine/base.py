"""The `Engine` interface: every operation that differs between Apache Spark and Sail."""

import copy
import os
import pickle
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from irspark.dataframe_utils import union_all
from irspark.engine.cache import CacheScope
from irspark.engine.shuffle import BlockWriter, Shuffle
from irspark.errors import InputError
from irspark.paths import FileInfo

if TYPE_CHECKING:
    from typing_extensions import Self


T = TypeVar("T")
Batches = Iterator[pa.RecordBatch]
BatchFunction = Callable[[Batches], Batches]
# Applies a function to each partition of one input. The string is the function's output schema.
TaskRunner = Callable[[BatchFunction, str], DataFrame]

_TARGET_BUCKET_BYTES = 11 << 20
_SMALL_BUCKET_COUNTS = (1, 16, 64)
_DEFAULT_BUCKET_COUNT = 256
_PICKLE_LOCK = threading.Lock()  # All threads share cloudpickle's by-value registry.


class FileAccess(Enum):
    """How irspark accesses the files under a path."""

    HADOOP = auto()  # Through Spark jobs, on any Hadoop file system.
    ARROW = auto()  # Through PyArrow, on an object store.
    SERVER_DISK = auto()  # On the disk of a remote Sail server.
    LOCAL_DISK = auto()  # On a disk that this process shares with the engine.


@dataclass(frozen=True)
class BackendChoice:
    """Whether to rank with the Arrow backend in Python workers, or else with SQL."""

    uses_arrow: bool
    # What the session lacks, if the Arrow backend would be faster but cannot run.
    missing_requirement: str | None = None


class FileReader(Protocol):
    """The subset of `storage.Storage` that an engine's readers need."""

    engine: "Engine"

    def to_uri(self, path: str) -> str: ...

    def list_files(self, path: str) -> list[FileInfo]: ...

    def read_bytes(self, file: FileInfo) -> bytes: ...


class Engine(ABC):
    """A Spark session, with the operations whose implementation depends on the engine behind it."""

    # The engine's name in the manifest.
    name: str
    # Whether the engine's built-in file readers are reliable. If not, Python workers decode files.
    has_trusted_readers = False
    # Whether `CacheScope.cache` avoids recomputation. If not, each action reads the inputs again.
    supports_caching = False
    # The directory to which Python workers spill. It is set only if they run in this process.
    spill_directory: Path | None = None

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        # Owns what is cached without a more specific scope, such as the tables of a result.
        self.cache_scope = self.create_cache_scope()

    @property
    def workers_in_process(self) -> bool:
        """Whether Python workers are threads of this process."""
        return self.spill_directory is not None

    # Storage

    @abstractmethod
    def get_file_access(self, scheme: str | None) -> FileAccess:
        """Return how this engine accesses a path with the URI `scheme` (None if it has none)."""

    @abstractmethod
    def to_uri(self, path: str) -> str:
        """Return the local `path` in the form that the engine's readers and writers require."""

    def call_on_engine(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, evaluated where paths resolve as the engine's do."""
        return function(*arguments)

    def can_load(self, file: FileInfo) -> bool:
        """Return whether `load_files` can read `file`, and fails if it is missing or corrupt."""
        return False

    def load_files(
        self,
        storage: FileReader,
        files: Mapping[FileInfo, Sequence[str | None]],
        schema: StructType | None,
        root: str | None = None,
    ) -> DataFrame:
        """Read `files` as Parquet with `schema`, or as lines of text if `schema` is None.

        `files` maps each file to its partition values, which become trailing string columns.
        `root` is a directory that may contain exactly these files, and is then read instead.
        """
        raise NotImplementedError

    @abstractmethod
    def read_catalog_table(self, name: str) -> DataFrame:
        """Read the catalog table `name` without skipping corrupt or missing files."""

    def describe_table(self, name: str) -> dict[str, str]:
        """Return the catalog's details of the table `name`, such as Provider and Location."""
        try:
            # Resolve the table first, so that only a valid table name is interpolated into SQL.
            self.spark.table(name).schema  # noqa: B018
            rows = self.spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()
        except Exception:  # Some readable tables do not support DESCRIBE.
            return {}
        details = dropwhile(lambda row: row[0] != "# Detailed Table Information", rows)
        return {row[0]: row[1] for row in details}

    @abstractmethod
    def read_delta_table(
        self, storage: FileReader, root: str, version: int
    ) -> tuple[DataFrame, Callable[[], bool]]:
        """Return the live rows at `version`, and a check that a later action still reads them."""

    def list_scanned_tables(self, frame: DataFrame) -> list[str]:
        """Return the catalog tables in the plan of `frame` that need `verify_delta_scan`."""
        return []

    def list_delta_reads(self, frame: DataFrame) -> list[tuple[str, int | None, DataFrame]]:
        """Return the path, `versionAsOf` and scan of each unverified Delta read in `frame`."""
        return []

    def verify_delta_scan(
        self, scan: DataFrame, storage: FileReader, root: str, version: int
    ) -> bool:
        """Return whether the engine's built-in `scan` is known to have the rows at `version`."""
        return True

    @abstractmethod
    def read_iceberg_table(self, storage: FileReader, root: str, metadata_path: str) -> DataFrame:
        """Read the Iceberg table at `root` in the state that `metadata_path` records."""

    def get_iceberg_branch(self) -> str | None:
        """Return the branch that the session reads, in tables that enable write-audit-publish."""
        return None

    # Python workers

    @abstractmethod
    def choose_task_count(self, row_count: int) -> int:
        """Return the number of tasks for a scan of `row_count` rows."""

    def choose_backend(self, size_bytes: int | None) -> BackendChoice:
        """Return the faster ranking backend for an input of `size_bytes`, which may be unknown."""
        return BackendChoice(uses_arrow=False)

    def map_batches(
        self, frame: DataFrame, function: BatchFunction, schema: StructType | str
    ) -> DataFrame:
        """Apply `function` to the batches of each partition. `schema` describes its output.

        `function` is pickled by value, so that workers do not need irspark installed.
        """
        package = sys.modules["irspark"]
        with _PICKLE_LOCK:
            cloudpickle.register_pickle_by_value(package)  # type: ignore[no-untyped-call]
            try:
                pickled_function = cloudpickle.dumps(partial(run_in_worker, function))  # type: ignore[no-untyped-call]
            finally:
                cloudpickle.unregister_pickle_by_value(package)  # type: ignore[no-untyped-call]
        return frame.mapInArrow(lambda batches: pickle.loads(pickled_function)(batches), schema)

    def map_files(self, frame: DataFrame, function: BatchFunction, schema: str) -> DataFrame:
        """Call `map_batches`, ending a batch at each file boundary that the engine can detect."""
        return self.map_batches(frame, function, schema)

    def broadcast(self, value: T) -> Callable[[], T]:
        """Return a picklable getter through which workers access the large `value`."""
        return lambda: value

    # Shuffle of serialized blocks

    def choose_bucket_count(self, size_bytes: int | None = None) -> int:
        """Return the number of shuffle buckets for an input whose files total `size_bytes`."""
        if size_bytes is not None:
            for bucket_count in _SMALL_BUCKET_COUNTS:
                if size_bytes <= bucket_count * _TARGET_BUCKET_BYTES:
                    return bucket_count
        return _DEFAULT_BUCKET_COUNT

    def write_shuffle(
        self, scope: CacheScope, run_tasks: TaskRunner, write_blocks: BlockWriter, is_reused: bool
    ) -> Shuffle:
        """Apply `write_blocks` in each task, and return the blocks, which `scope` owns.

        `is_reused` is true if the shuffle will be read more than once.
        """
        raise NotImplementedError

    # Caching

    def create_cache_scope(self) -> CacheScope:
        return CacheScope()

    @contextmanager
    def open_cache_scope(self) -> Iterator[CacheScope]:
        """Yield a new scope, and release it when the block exits."""
        scope = self.create_cache_scope()
        try:
            yield scope
        finally:
            scope.release()

    @contextmanager
    def open_scoped_engine(self) -> Iterator["Self"]:
        """Yield an engine for a job whose cached frames are all released when the block exits."""
        with self.open_cache_scope() as scope:
            yield self.with_cache_scope(scope)

    def with_cache_scope(self, scope: CacheScope) -> "Self":
        """Return a copy of this engine whose `cache_scope` is `scope`."""
        engine = copy.copy(self)
        engine.cache_scope = scope
        return engine

    # DataFrame operations

    def create_dataframe(self, table: pa.Table) -> DataFrame:
        schema = from_arrow_schema(table.schema)
        if hasattr(DataFrame, "toArrow") and len(table):
            return self.spark.createDataFrame(table, schema)
        # Spark 3.5 does not accept an Arrow table.
        columns = (column.to_pylist() for column in table.columns)
        return self.spark.createDataFrame(list(zip(*columns, strict=True)), schema)

    def union_and_coalesce(self, frames: Sequence[DataFrame], file_count: int) -> DataFrame:
        """Return the union of any number of `frames`, to be written as about `file_count` files."""
        return union_all(frames)

    def partition_by_query(self, frame: DataFrame, is_small: bool) -> DataFrame:
        """Move each query's rows to one partition, so that later steps need no further shuffle."""
        return frame.repartition("query")

    def strip_field_metadata(self, frame: DataFrame) -> DataFrame:
        """Drop unsupported field metadata from a catalog table or a caller's DataFrame."""
        return frame

    def add_optimizer_barrier(self, frame: DataFrame) -> DataFrame:
        """Prevent the optimizer from inlining the expressions of `frame` into later filters."""
        return frame

    def aggregate_max(self, value: Column) -> Column:
        """Return the maximum of `value`, which is also correct if every value is -inf."""
        return F.max(value)

    def add_parsed_number(self, frame: DataFrame, name: str, text: Column) -> DataFrame:
        """Add the column `name`: `text` as a double, or null if invalid, in any ANSI mode."""
        parsed = F.expr(f"try_cast({name} AS DOUBLE)")  # Column.try_cast requires Spark 4.
        return frame.withColumn(name, text).withColumn(name, parsed)


def run_in_worker(function: BatchFunction, batches: Batches) -> Batches:
    """Apply `function`. Only the text of an error reaches the driver, so serialize InputError."""
    try:
        yield from function(batches)
    except InputError as error:
        raise RuntimeError(error.serialize()) from None


def count_usable_cores() -> int:
    """Return the number of cores in this process's CPU affinity mask, or else in the machine."""
    if get_affinity := getattr(os, "sched_getaffinity", None):
        return len(get_affinity(0))
    return os.cpu_count() or 1
