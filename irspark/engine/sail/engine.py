"""The `Engine` implementations for Sail: on a server, and embedded in this process.

Sail's built-in file readers skip a missing file, verify no page checksums, fail on dictionary
columns and have different glob semantics. Python workers therefore decode every file.
"""

import pickle
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from irspark.dataframe_utils import count_where, union_all
from irspark.engine.base import (
    BackendChoice,
    Batches,
    BatchFunction,
    Engine,
    FileAccess,
    FileReader,
    TaskRunner,
    count_usable_cores,
    run_in_worker,
)
from irspark.engine.cache import CacheScope
from irspark.engine.sail.cache import LocalCacheScope
from irspark.engine.sail.delta import (
    format_table_uri,
    is_read_correctly,
    list_delta_reads,
    list_scanned_tables,
    read_delta,
)
from irspark.engine.sail.shuffle import SpillFileShuffle
from irspark.engine.sail.temporary_directory import TemporaryDirectory
from irspark.engine.shuffle import BlockWriter, Shuffle
from irspark.engine.spill_file import SpillFile
from irspark.errors import ErrorCode, InputError

T = TypeVar("T")

_MAX_INLINE_BYTES = 1 << 16  # A table that is embedded in the plan is copied for every action.
_BATCH_ROWS = 1 << 16
_MAX_UNION_BRANCHES = 16  # Each branch of a union allocates separate buffers.


class SailEngine(Engine):
    """A Sail server. It needs PyArrow and this process's Python version, but not irspark."""

    name = "sail"
    _disk_access = FileAccess.SERVER_DISK

    def get_file_access(self, scheme: str | None) -> FileAccess:
        return self._disk_access if scheme in (None, "file") else FileAccess.ARROW

    def to_uri(self, path: str) -> str:
        return Path(path).as_uri() + "/"

    def call_on_engine(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` in a worker. Any exception but InputError is raised here as OSError."""

        def call_function(batches: Batches) -> Batches:
            # The response is (None, return value) or (error message, None).
            response: tuple[str | None, Any]
            for _ in batches:
                try:
                    response = None, function(*arguments)
                except InputError as error:
                    response = error.serialize(), None
                except Exception as error:
                    response = str(error), None
                pickled_response = cloudpickle.dumps(response)  # type: ignore[no-untyped-call]
                yield pa.RecordBatch.from_pydict({"response": [pickled_response]})

        single_row = self.spark.range(0, 1, 1, 1)
        (row,) = self.map_batches(single_row, call_function, "response binary").collect()
        error_message, payload = pickle.loads(row[0])
        if error_message is not None:
            raise InputError.deserialize(error_message) or OSError(error_message)
        return_value: T = payload
        return return_value

    def read_catalog_table(self, name: str) -> DataFrame:
        return self.spark.table(name)

    def read_delta_table(
        self, storage: FileReader, root: str, version: int
    ) -> tuple[DataFrame, Callable[[], bool]]:
        return read_delta(storage, root, version)

    def list_scanned_tables(self, frame: DataFrame) -> list[str]:
        return list_scanned_tables(frame)

    def list_delta_reads(self, frame: DataFrame) -> list[tuple[str, int | None, DataFrame]]:
        return list_delta_reads(frame)

    def verify_delta_scan(
        self, scan: DataFrame, storage: FileReader, root: str, version: int
    ) -> bool:
        return is_read_correctly(scan, storage, root, version)

    def read_iceberg_table(self, storage: FileReader, root: str, metadata_path: str) -> DataFrame:
        if match := re.search(r'[^!-~]|["#<>?`{}]', root):
            raise InputError(
                ErrorCode.UNSUPPORTED_BY_ENGINE,
                "{source}: Sail cannot open an Iceberg table whose path contains {character!r}. "
                "Use Apache Spark, or write the table to a path without that character.",
                source=root,
                character=match[0],
            )
        # Without `table_type`, Sail selects a metadata file itself.
        options = {"metadata_location": format_table_uri(metadata_path), "table_type": "iceberg"}
        return self.spark.read.format("iceberg").options(**options).load(format_table_uri(root))

    def choose_task_count(self, row_count: int) -> int:
        # Sail runs all tasks concurrently, so additional tasks would only use more memory.
        return count_usable_cores()

    def strip_field_metadata(self, frame: DataFrame) -> DataFrame:
        # Sail cannot group by a column that has an Iceberg field id. A computed copy has none.
        return frame.withColumns(
            {name: F.when(F.col(name).isNotNull(), F.col(name)) for name in frame.columns}
        )

    def aggregate_max(self, value: Column) -> Column:
        # Sail initializes MAX with the lowest finite number, so it never returns -inf.
        negative_infinity = float("-inf")
        has_greater_value = count_where(value > negative_infinity) > 0
        has_any_value = F.count(value) > 0
        return F.when(has_greater_value, F.max(value)).when(has_any_value, negative_infinity)


class LocalSailEngine(SailEngine):
    """The local engine: Sail embedded in this process, with threads as its Python workers."""

    name = "local"
    supports_caching = True
    _disk_access = FileAccess.LOCAL_DISK
    cache_scope: LocalCacheScope

    def __init__(self, spark: SparkSession, temporary_directory: TemporaryDirectory) -> None:
        self._temporary_directory = temporary_directory
        self.spill_directory = temporary_directory.path
        super().__init__(spark)

    call_on_engine = Engine.call_on_engine

    def map_batches(
        self, frame: DataFrame, function: BatchFunction, schema: StructType | str
    ) -> DataFrame:
        return frame.mapInArrow(lambda batches: run_in_worker(function, batches), schema)

    def choose_backend(self, size_bytes: int | None) -> BackendChoice:
        return BackendChoice(uses_arrow=True)

    def broadcast(self, value: T) -> Callable[[], T]:
        return _InProcessBroadcast(value)

    def write_shuffle(
        self, scope: CacheScope, run_tasks: TaskRunner, write_blocks: BlockWriter, is_reused: bool
    ) -> Shuffle:
        get_spill_file = self.broadcast(SpillFile(self._temporary_directory.path))
        scope.add_release_callback(get_spill_file().file.close)

        def spill_blocks(batches: Batches) -> Batches:
            get_spill_file().append_blocks(write_blocks(batches))
            return iter(())

        run_tasks(spill_blocks, "unused int").collect()
        return SpillFileShuffle(self, [get_spill_file])

    def create_cache_scope(self) -> LocalCacheScope:
        return LocalCacheScope(self.spark, self._temporary_directory)

    def create_dataframe(self, table: pa.Table) -> DataFrame:
        if table.nbytes <= _MAX_INLINE_BYTES:
            return super().create_dataframe(table)

        def write_files(directory: str) -> None:
            Path(directory).mkdir()
            rows_per_file = -(-len(table) // count_usable_cores())  # Ceiling division.
            for start in range(0, len(table), rows_per_file):
                with pa.ipc.new_file(f"{directory}/{start:015}.arrow", table.schema) as writer:
                    writer.write_table(table[start : start + rows_per_file], _BATCH_ROWS)

        return self.cache_scope.materialize(write_files, schema_source=None)

    def union_and_coalesce(self, frames: Sequence[DataFrame], file_count: int) -> DataFrame:
        if len(frames) <= _MAX_UNION_BRANCHES:
            return union_all(frames)

        def write_files(directory: str) -> None:
            for start in range(0, len(frames), _MAX_UNION_BRANCHES):
                partial_union = union_all(frames[start : start + _MAX_UNION_BRANCHES]).coalesce(1)
                partial_union.write.mode("append").format("arrow").save(directory)

        return self.cache_scope.materialize(write_files, schema_source=frames[0])


class _InProcessBroadcast:
    """A getter of `value` that is pickled as a key into `_BROADCASTS`, which workers share."""

    def __init__(self, value: Any) -> None:
        self.value = value
        _BROADCASTS[id(self)] = self

    def __call__(self) -> Any:
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_broadcast, (id(self),)


_BROADCASTS: WeakValueDictionary[int, _InProcessBroadcast] = WeakValueDictionary()


def _get_broadcast(key: int) -> _InProcessBroadcast:
    return _BROADCASTS[key]
