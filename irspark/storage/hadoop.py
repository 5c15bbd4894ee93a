"""Storage that only Apache Spark can access, through Hadoop's file systems.

PyArrow does not support s3a:// and uses different credentials, so it never accesses a cluster's
storage.
"""

import gzip
import io
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import IO, Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql.pandas.types import from_arrow_schema

from irspark.dataframe_utils import collect_checked, create_strict_reader
from irspark.errors import ErrorCode, InputError
from irspark.paths import (
    COMPRESSED_NAME,
    FileInfo,
    build_exclusion_globs,
    escape_glob,
    expand_braces,
    get_uri_prefix,
    has_scheme,
    join_path,
    strip_scheme,
)
from irspark.storage.base import (
    HEAD_LINE_COUNT,
    SIDECAR_PATTERNS,
    Storage,
    build_not_parquet_error,
    is_inaccessible,
)

T = TypeVar("T")

MAX_FETCH_BYTES = 512 << 20
CHUNK_BYTES = 32 << 20  # a Connect client receives at most 128 MiB in one message
# Hadoop cannot expand a glob in a directory where a name contains a colon, and HDFS raises an
# error for a path that continues below a file.
_UNMATCHABLE_GLOB_PATTERN = re.compile(r"in absolute URI|\(is not a directory\)")


class HadoopStorage(Storage):
    """Storage whose file operations all use Spark's DataFrame API."""

    def normalize_path(self, path: str) -> str:
        if not has_scheme(path) and not path.startswith("/"):
            path = f"{self._working_directory}/{path}"
        return get_uri_prefix(path) + posixpath.normpath(strip_scheme(path) or "/")

    def canonicalize_paths(self, paths: Iterable[str]) -> list[str]:
        """Omit the host where it is optional, so paths on different hosts may compare equal."""
        default_prefix = get_uri_prefix(self._working_directory)
        uris = (path if has_scheme(path) else default_prefix + path for path in paths)
        return [re.sub(r"^file:/+|^((?:hdfs|viewfs):)(?://[^/]*)?/", r"\1/", uri) for uri in uris]

    def list_files(self, path: str) -> list[FileInfo]:
        return self.list_matching_files(escape_glob(path))

    def list_matching_files(self, glob: str, max_attempts: int = 4) -> list[FileInfo]:
        if (listing := self._load_listing(expand_braces(glob))) is None:
            return []
        metadata = listing.selectExpr("path", "length", "unix_micros(modificationTime)")
        try:
            rows = collect_checked(metadata)
        except Exception as error:
            # Spark accesses each file twice. A file, such as another writer's lease, may be
            # deleted in between.
            if max_attempts == 1 or not re.search("FILE_NOT_EXIST|FileNotFound", str(error)):
                raise
            return self.list_matching_files(glob, max_attempts - 1)
        files = {
            path: FileInfo(path, size, modified_ns=modified_us * 1000)
            for path, size, modified_us in rows
        }
        # The binaryFile format returns no row for an empty file.
        listed_paths = set(map(strip_scheme, files))
        empty_files = [
            FileInfo(path, size=0, modified_ns=0)
            for path in map(unquote, listing.inputFiles())
            if strip_scheme(path) not in listed_paths
        ]
        return sorted([*files.values(), *empty_files])

    def find_first_match(self, globs: Sequence[str]) -> str | None:
        if not globs:
            return None
        try:
            if self._load_listing(globs) is None:
                return None
        except Exception as error:
            if not (is_inaccessible(error) or _UNMATCHABLE_GLOB_PATTERN.search(str(error))):
                raise
            if len(globs) == 1:
                return None
        if len(globs) == 1:
            return globs[0]
        half = len(globs) // 2
        return self.find_first_match(globs[:half]) or self.find_first_match(globs[half:])

    def find_hidden_entry(
        self, directories: Sequence[str], ignored_patterns: Sequence[str] = ()
    ) -> str | None:
        """Spark lists no hidden names, and only reports whether a glob matches one."""
        hidden_globs = [
            glob
            for prefix in "_."
            for glob in build_exclusion_globs([*SIDECAR_PATTERNS, *ignored_patterns], prefix)
        ]
        entry_types = {
            "{" + ",".join(hidden_globs) + "}": "a hidden name",
            "[^_.]*/*": "a subdirectory",
        }
        descriptions_by_glob = {
            join_path(escape_glob(directory), pattern): f"{entry_type} in {directory}/"
            for directory in directories
            for pattern, entry_type in entry_types.items()
        }
        return descriptions_by_glob.get(self.find_first_match(list(descriptions_by_glob)) or "")

    def open_file(self, file: FileInfo) -> IO[bytes]:
        if file.size > MAX_FETCH_BYTES:
            raise InputError(
                ErrorCode.LIMIT_EXCEEDED,
                "{path}: must be fetched to the driver in full, and exceeds the limit of {limit} "
                "MiB. Save it as Parquet, or in a line-based format, uncompressed or gzipped.",
                path=file.path,
                limit=MAX_FETCH_BYTES >> 20,
            )
        if not file.size:
            return io.BytesIO()
        source = self._create_reader().format("binaryFile").load(escape_glob(file.path))
        offsets = f"sequence(1, cast(length AS INT), {CHUNK_BYTES})"
        chunks = f"transform({offsets}, start -> substring(content, start, {CHUNK_BYTES}))"
        rows = source.selectExpr("length", f"posexplode({chunks}) AS (index, chunk)").collect()
        content = b"".join(chunk for _, _, chunk in sorted(rows))
        if not rows or len(content) != rows[0]["length"]:  # `collect` can omit rows with no error
            raise OSError(f"{file.path}: Spark returned {len(content)} of {file.size} bytes.")
        return io.BytesIO(content)

    def open_head(self, file: FileInfo) -> IO[bytes]:
        is_gzip = file.name.endswith(".gz")
        if COMPRESSED_NAME.fullmatch(file.name) and not is_gzip:
            return self.open_file(file)
        lines = self._create_reader().text(escape_glob(file.path))
        try:
            rows = lines.selectExpr("substring(cast(value AS BINARY), 1, 5000000)").take(
                HEAD_LINE_COUNT
            )
        except Exception:
            if is_gzip and file.size <= MAX_FETCH_BYTES:  # decompressing it gives a clearer error
                return self.open_file(file)
            raise
        text = b"".join(bytes(row[0]) + b"\n" for row in rows)
        return io.BytesIO(gzip.compress(text, 0) if is_gzip else text)

    def map_files(self, function: Callable[[FileInfo], T], files: Sequence[FileInfo]) -> list[T]:
        with ThreadPoolExecutor(8) as pool:  # each call runs a Spark job
            return list(pool.map(function, files))

    def read_footers(self, files: Sequence[FileInfo]) -> dict[FileInfo, Any]:
        """Spark infers one schema for all `files`, so bisect them until each group shares one."""
        try:
            reader = self._create_reader().option("mergeSchema", "true")
            schema = reader.parquet(*(escape_glob(file.path) for file in files)).schema
            if len(files) == 1 or schema == reader.parquet(escape_glob(files[0].path)).schema:
                return dict.fromkeys(files, schema)
        except Exception:
            if len(files) == 1:  # damaged, or with a type that Spark cannot infer
                try:
                    return {files[0]: pq.read_schema(self.open_file(files[0]))}
                except (OSError, pa.ArrowException) as error:
                    raise build_not_parquet_error(files[0], error) from error
        half = len(files) // 2
        return self.read_footers(files[:half]) | self.read_footers(files[half:])

    def count_rows(self, files: Sequence[FileInfo]) -> int:
        reader = self._create_reader().schema("unused int")
        return reader.parquet(*(escape_glob(file.path) for file in files)).count() if files else 0

    def read_records(self, path: str, schema: pa.Schema) -> list[dict[str, Any]]:
        if self._load_listing([escape_glob(path)]) is None:
            return []
        rows = self._create_reader().schema(from_arrow_schema(schema)).parquet(escape_glob(path))
        return [row.asDict() for row in collect_checked(rows)]

    def write_bytes(self, path: str, content: bytes) -> None:
        """Write a directory with one text file, since Spark cannot write a single file."""
        lines = self.engine.create_dataframe(
            pa.table({"value": [content.decode().removesuffix("\n")]})
        )
        lines.coalesce(1).write.mode("overwrite").option("compression", "none").text(path)

    def write_table(self, path: str, table: pa.Table) -> None:
        self.write_frame(path, self.engine.create_dataframe(table).coalesce(1))

    def copy(self, source: str, target: str) -> None:
        self.write_frame(target, self._create_reader().parquet(escape_glob(source)))

    def remove(self, path: str) -> None:
        # The DataFrame API can only delete by overwriting. With a partition column, an empty
        # frame writes no file, so an empty directory remains.
        empty_frame = self.engine.spark.range(0).selectExpr("id", "id AS part")
        writer = empty_frame.write.mode("overwrite").option("partitionOverwriteMode", "static")
        writer.partitionBy("part").parquet(path)

    def _create_reader(self) -> DataFrameReader:
        return create_strict_reader(self.engine.spark).option("recursiveFileLookup", "true")

    def _load_listing(self, globs: Sequence[str]) -> DataFrame | None:
        """Return a binaryFile frame of the files that any of `globs` matches, or None.

        Spark fails unless each of several paths matches, so `globs` are joined into one.
        """
        glob = globs[0]
        if len(globs) > 1:
            # Brace expansion consumes one level of escaping.
            alternatives = (
                re.sub(r"\\(.)", r"\\\\\\\1", strip_scheme(pattern)[1:]) for pattern in globs
            )
            glob = f"{get_uri_prefix(globs[0])}/{{{','.join(alternatives)}}}"
        try:
            listing = self._create_reader().format("binaryFile").load(glob)
            listing.schema  # noqa: B018  # Connect resolves the path only on schema access
        except AnalysisException as error:
            if "PATH_NOT_FOUND" in str(error):
                return None
            raise
        return listing

    @cached_property
    def _working_directory(self) -> str:
        """The base of relative paths, which Spark reveals only in a path-not-found error."""
        missing_name = uuid.uuid4().hex
        try:
            self._create_reader().format("binaryFile").load(missing_name).schema  # noqa: B018
        except AnalysisException as error:
            if match := re.search(f"exist: (.*)/{missing_name}", str(error)):
                return match[1]
        raise InputError(
            ErrorCode.INVALID_PATH,
            "Spark does not report its working directory, so a relative path cannot be resolved. "
            "Give absolute paths.",
        )
