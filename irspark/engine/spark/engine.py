"""The `Engine` implementations for Apache Spark: classic, and through Spark Connect."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from irspark.dataframe_utils import create_strict_reader, union_all
from irspark.engine.base import (
    BackendChoice,
    Batches,
    BatchFunction,
    Engine,
    FileAccess,
    FileReader,
    TaskRunner,
    count_usable_cores,
)
from irspark.engine.cache import CacheScope
from irspark.engine.record_batches import drop_column
from irspark.engine.shuffle import BlockWriter, Shuffle
from irspark.engine.spark.background_jobs import run_scheduler_keepalive
from irspark.engine.spark.cache import SparkCacheScope, can_persist
from irspark.engine.spark.shuffle import CHUNK_SCHEMA, ChunkShuffle, split_into_chunks
from irspark.engine.spark.worker_requirements import get_library_requirement, get_memory_requirement
from irspark.engine.spool import defer_output
from irspark.errors import ErrorCode, InputError, get_first_line
from irspark.paths import FileInfo, escape_glob, is_hidden, strip_scheme

if TYPE_CHECKING:
    from typing_extensions import Self

# For a smaller run, starting Python workers costs more time than the Arrow backend saves.
MIN_ARROW_BACKEND_BYTES = 48 << 20
# With more distinct tuples of partition values, `load_files` uses a join instead of a union.
MAX_UNION_BRANCHES = 32
# The maximum size of a batch of shuffle chunks that Spark sends to a worker.
_BATCH_BYTES = 128 << 20
_ROWS_PER_TASK = 20_000_000
# With more paths, Spark starts a listing task for each one.
_MAX_DRIVER_LISTED_PATHS = 32

_IGNORE_FILES_SETTINGS = (
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
)
# Substrings of the errors that a missing or incompatible Delta or Iceberg package causes.
_MISSING_PACKAGE_ERRORS = (
    "DATA_SOURCE_NOT_FOUND",
    "DELTA_CONFIGURE",
    "ClassChangeError",
    "NoClassDef",
)


class SparkConnectEngine(Engine):
    """A Spark Connect server, whose machines and files this process cannot access directly."""

    name = "spark"
    has_trusted_readers = True

    # Storage

    def get_file_access(self, scheme: str | None) -> FileAccess:
        return FileAccess.HADOOP

    def to_uri(self, path: str) -> str:
        return f"file:{path}"

    def can_load(self, file: FileInfo) -> bool:
        # Spark skips hidden files even if they are requested by name. On a local disk it also looks
        # for a checksum file, and parses that file's name as a URI if the name contains a colon.
        is_local = file.path == strip_scheme(file.path)
        return not is_local or not (is_hidden(file.name) or ":" in file.name)

    def load_files(
        self,
        storage: FileReader,
        files: Mapping[FileInfo, Sequence[str | None]],
        schema: StructType | None,
        root: str | None = None,
    ) -> DataFrame:
        partitions = {tuple(values) for values in files.values()} - {()}
        if 0 < len(partitions) <= MAX_UNION_BRANCHES:
            # A literal has no cost per row, and lets a filter skip entire files.
            branches = [
                self._load_partition(storage, files, schema, partition_values)
                for partition_values in sorted(partitions, key=repr)
            ]
            return union_all(branches)

        frame = None
        if root and len(files) > _MAX_DRIVER_LISTED_PATHS:
            frame = self._read_paths(storage, [root], schema)
        if frame is None or len(frame.inputFiles()) != len(files):
            frame = self._read_paths(storage, [file.path for file in files], schema)
        if schema is None:
            data_column = _mark_invalid_utf8(F.col("value")).alias("value")
        else:
            data_column = frame["*"]
        partition_columns = _name_partition_columns(list(zip(*files.values(), strict=True)))
        if not partition_columns:
            return frame.select(data_column)

        lookup_columns = {"_file": [strip_scheme(file.path) for file in files], **partition_columns}
        lookup_table = pa.table(
            {name: pa.array(values, pa.string()) for name, values in lookup_columns.items()}
        )
        values_by_file = self.create_dataframe(lookup_table)
        rows = frame.select(data_column, _decode_file_path().alias("_file"))
        return rows.join(F.broadcast(values_by_file), "_file", "left").drop("_file")

    def _load_partition(
        self,
        storage: FileReader,
        files: Mapping[FileInfo, Sequence[str | None]],
        schema: StructType | None,
        partition_values: tuple[str | None, ...],
    ) -> DataFrame:
        """Read the `files` that have `partition_values`, and append those values as literals."""
        partition_files = {
            file: () for file, values in files.items() if tuple(values) == partition_values
        }
        literals = [F.lit(value).cast("string") for value in partition_values]
        frame = self.load_files(storage, partition_files, schema)
        return frame.withColumns(_name_partition_columns(literals))

    def _read_paths(
        self, storage: FileReader, paths: Sequence[str], schema: StructType | None
    ) -> DataFrame:
        # This option disables partition discovery, which overrides stored columns and corrupts
        # UTF-8 in the names of column=value directories.
        reader = create_strict_reader(self.spark).option("recursiveFileLookup", "true")
        globs = [escape_glob(storage.to_uri(path)) for path in paths]
        return reader.text(globs) if schema is None else reader.schema(schema).parquet(*globs)

    def read_catalog_table(self, name: str) -> DataFrame:
        ignore_setting = next(filter(self._is_enabled, _IGNORE_FILES_SETTINGS), None)
        if not ignore_setting:
            return create_strict_reader(self.spark).table(name)
        self.spark.table(name).schema  # noqa: B018  # Report an unknown table name first.
        if not self._accepts_reader_options(name):
            raise InputError(
                ErrorCode.UNSUPPORTED_BY_ENGINE,
                "{source}: the session has {setting} on, so Spark would silently drop the rows "
                "of a corrupt or missing file. Turn that off, or give the table's path.",
                source=f"table:{name}",
                setting=ignore_setting,
            )
        # Spark 3.5 caches a table's relation with the options of its first reader.
        self._refresh_table(name)
        frame = create_strict_reader(self.spark).table(name)
        self._refresh_table(name)
        return frame

    def _accepts_reader_options(self, name: str) -> bool:
        """Return False for a view or a Hive table, whose scans ignore the reader's options."""
        provider = self.describe_table(name).get("Provider", "hive")
        return name.lower().startswith("parquet.`") or provider.lower() != "hive"

    def _refresh_table(self, name: str) -> None:
        with suppress(AnalysisException):  # A table that is named by its path has no catalog entry.
            self.spark.catalog.refreshTable(name)

    def read_delta_table(
        self, storage: FileReader, root: str, version: int
    ) -> tuple[DataFrame, Callable[[], bool]]:
        reader = create_strict_reader(self.spark).format("delta").option("versionAsOf", version)
        spark_version, scala_version = self._get_artifact_versions()
        artifact = "delta-spark"
        if spark_version not in ("3.5", "4.0"):
            artifact += f"_{spark_version}"
        frame = self._load_package_table(
            lambda: reader.load(storage.to_uri(root)),
            f"--packages io.delta:{artifact}_{scala_version}:VERSION "
            "--conf spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension "
            "--conf spark.sql.catalog.spark_catalog="
            "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        )
        return frame, lambda: True

    def read_iceberg_table(self, storage: FileReader, root: str, metadata_path: str) -> DataFrame:
        spark_version, scala_version = self._get_artifact_versions()
        artifact = f"iceberg-spark-runtime-{spark_version}_{scala_version}"
        return self._load_package_table(
            lambda: self.spark.read.format("iceberg").load(storage.to_uri(metadata_path)),
            f"--packages org.apache.iceberg:{artifact}:VERSION",
        )

    def get_iceberg_branch(self) -> str | None:
        return self._get_setting("spark.wap.branch")

    def _get_artifact_versions(self) -> tuple[str, str]:
        """Return the major.minor versions of Spark and Scala, which Maven artifact names use."""
        spark_version = ".".join(self.spark.version.split(".")[:2])
        scala_version = "2.12" if spark_version.startswith("3") else "2.13"
        return spark_version, scala_version

    def _load_package_table(
        self, load_table: Callable[[], DataFrame], submit_options: str
    ) -> DataFrame:
        """Return `load_table()`, for a table format that requires a Spark package.

        Raise InputError, which recommends `submit_options`, if the package is not configured.
        """
        try:
            frame = load_table()
            frame.schema  # noqa: B018  # Spark Connect resolves the table lazily.
        except Exception as error:
            if re.search("CATALOG_(MANAGED|OWNED)|[Cc]atalog-(Managed|Owned)", str(error)):
                raise InputError(
                    ErrorCode.UNSUPPORTED_FORMAT,
                    "Only its catalog knows the newest commits of a catalog-managed Delta table. "
                    "Give table:NAME. ({cause})",
                    cause=get_first_line(error),
                ) from error
            if not any(substring in str(error) for substring in _MISSING_PACKAGE_ERRORS):
                raise
            raise InputError(
                ErrorCode.MISSING_DEPENDENCY,
                "Spark {version} is not set up for this table's format. Start it with "
                "{submit_options}, or use the local engine. ({cause})",
                version=self.spark.version,
                submit_options=submit_options,
                cause=get_first_line(error, 120),
            ) from error
        return frame

    # Python workers

    def choose_task_count(self, row_count: int) -> int:
        return max(self._count_cores(), row_count // _ROWS_PER_TASK)

    def _count_cores(self) -> int:
        return count_usable_cores()

    def choose_backend(self, size_bytes: int | None) -> BackendChoice:
        if size_bytes is not None and size_bytes < MIN_ARROW_BACKEND_BYTES:
            return BackendChoice(uses_arrow=False)
        requirement = get_memory_requirement(self._get_setting) or get_library_requirement(
            self.spark
        )
        return BackendChoice(uses_arrow=requirement is None, missing_requirement=requirement)

    def map_batches(
        self, frame: DataFrame, function: BatchFunction, schema: StructType | str
    ) -> DataFrame:
        return super().map_batches(frame, partial(defer_output, function), schema)

    def map_files(self, frame: DataFrame, function: BatchFunction, schema: str) -> DataFrame:
        # PySpark 4.0 and later log an AnalysisException even if the caller catches it.
        with suppress(ImportError):
            from pyspark.logger import PySparkLogger

            logger = PySparkLogger.getLogger("DataFrameQueryContextLogger")
            logger.addFilter(_is_unrelated_to_splits)
        try:
            # The length of a file split distinguishes it from the next split. A collision only
            # costs a second pass.
            split_id = F.input_file_block_length().bitwiseAND(0x7FFF).cast("short")
            rows = frame.withColumn("_split", split_id)
            rows.schema  # noqa: B018  # Spark Connect analyzes the plan lazily.
        except AnalysisException:  # For example, `frame` is a join of two files.
            return self.map_batches(frame, function, schema)
        return self.map_batches(rows, lambda batches: function(_slice_by_split(batches)), schema)

    # Shuffle of serialized blocks

    def choose_bucket_count(self, size_bytes: int | None = None) -> int:
        setting = self._get_setting("spark.sql.shuffle.partitions") or ""
        partition_count = int(setting) if setting.isdecimal() else 0
        return max(partition_count, super().choose_bucket_count())

    def write_shuffle(
        self, scope: CacheScope, run_tasks: TaskRunner, write_blocks: BlockWriter, is_reused: bool
    ) -> Shuffle:
        batch_rows = int(
            self._get_setting("spark.sql.execution.arrow.maxRecordsPerBatch") or 10_000
        )
        max_chunk_bytes = max(_BATCH_BYTES // max(batch_rows, 1), 1024) // 8 * 8
        chunks = run_tasks(
            lambda batches: split_into_chunks(write_blocks(batches), max_chunk_bytes), CHUNK_SCHEMA
        )
        return ChunkShuffle(self, scope.cache(chunks) if is_reused else chunks)

    # Caching

    @cached_property
    def supports_caching(self) -> bool:  # type: ignore[override]
        return can_persist(self.spark)

    def create_cache_scope(self) -> CacheScope:
        return SparkCacheScope(lambda: self.supports_caching)

    @contextmanager
    def open_cache_scope(self) -> Iterator[CacheScope]:
        with (
            super().open_cache_scope() as scope,
            run_scheduler_keepalive(self.spark) if self._needs_keepalive else nullcontext(),
        ):
            yield scope

    def with_cache_scope(self, scope: CacheScope) -> "Self":
        engine = super().with_cache_scope(scope)
        engine._needs_keepalive = False  # Nested scopes share the keepalive of `scope`.
        return engine

    @cached_property
    def _needs_keepalive(self) -> bool:
        is_local_master = bool(
            re.fullmatch(r"local(\[.*)?", self._get_setting("spark.master") or "")
        )
        return is_local_master and self._get_setting("spark.locality.wait") not in ("0", "0s")

    # DataFrame operations

    def union_and_coalesce(self, frames: Sequence[DataFrame], file_count: int) -> DataFrame:
        return union_all(frames).coalesce(file_count)

    def partition_by_query(self, frame: DataFrame, is_small: bool) -> DataFrame:
        return frame.coalesce(1) if is_small else frame.repartition("query")

    def add_optimizer_barrier(self, frame: DataFrame) -> DataFrame:
        # Spark pushes a filter through every projection, and each one multiplies the plan's size.
        return frame.select(F.inline(F.array(F.struct(*frame.columns))))

    def add_parsed_number(self, frame: DataFrame, name: str, text: Column) -> DataFrame:
        # Java also parses 1d, 2f and 0x1p3 as numbers.
        is_java_literal = text.rlike(r"[0-9.][dDfF]\s*$|[xX]")
        return super().add_parsed_number(frame, name, F.when(~is_java_literal, text))

    # Session settings

    def _is_enabled(self, name: str) -> bool:
        return str(self._get_setting(name)).lower() == "true"

    def _get_setting(self, name: str) -> str | None:
        try:
            return self.spark.conf.get(name)
        except Exception:  # The setting has no value, or a serverless session hides it.
            return None


class ClassicSparkEngine(SparkConnectEngine):
    """Classic Spark, whose driver is this process."""

    def get_file_access(self, scheme: str | None) -> FileAccess:
        is_local = (scheme or self._default_scheme) == "file"
        return FileAccess.LOCAL_DISK if is_local else FileAccess.HADOOP

    def _count_cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    @cached_property
    def _default_scheme(self) -> str:
        # Unlike spark.conf, SET also searches Hadoop's configuration.
        default_uri: str = self.spark.sql("SET fs.defaultFS").collect()[0].value
        return default_uri.partition(":")[0]


def _name_partition_columns(columns: Sequence[Any]) -> dict[str, Any]:
    return {f"_partition_value{index}": column for index, column in enumerate(columns)}


def _decode_file_path() -> Column:
    """Return the path of each row's file, without its scheme, authority and percent-encoding."""
    encoded_path = F.regexp_replace(F.col("_metadata.file_path"), r"^[^/]*(//[^/]*)?", "")
    # url_decode would convert a literal + to a space.
    return F.url_decode(F.replace(encoded_path, F.lit("+"), F.lit("%2B")))


def _mark_invalid_utf8(line: Column) -> Column:
    """Insert NUL characters if `line` is not valid UTF-8, so that line validation rejects it.

    Spark's text reader does not validate the encoding.
    """
    replacement = "\N{REPLACEMENT CHARACTER}"  # A regular expression sees invalid bytes as this.
    is_invalid = line.rlike(replacement) & (
        F.regexp_replace(line, replacement, replacement) != line
    )
    marked_line = F.regexp_replace(line, replacement, f"{replacement}\0")
    return F.when(is_invalid, marked_line).otherwise(line)


def _is_unrelated_to_splits(record: logging.LogRecord) -> bool:
    return "input_file_block_length" not in record.getMessage()


def _slice_by_split(batches: Batches) -> Batches:
    """Slice each batch wherever its `_split` column changes, and drop that column."""
    for batch in batches:
        run_ends = pc.run_end_encode(batch["_split"]).run_ends.to_pylist()
        for start, stop in pairwise([0, *run_ends]):
            yield drop_column(batch, "_split")[start:stop]
