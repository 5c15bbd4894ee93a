"""Delta tables on Sail, whose live rows are defined by the `deltalake` package.

Sail 0.7.2 can skip commits when it replays a log. Its reader prunes columns, which makes it faster
on wide tables, so it is used if its plan scans exactly the data files that `deltalake` lists, under
the same schema. In every other case `deltalake` reads the rows.
"""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from irspark.engine.base import FileReader
from irspark.errors import ErrorCode, InputError, get_first_line
from irspark.paths import join_path, strip_scheme

# Reader features that do not change which rows and columns a data file contributes.
_PASSIVE_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_PUSHED_TYPES = ("string", "integer", "long", "date")


@dataclass(frozen=True)
class _TableState:
    schema_json: str
    partition_columns: list[str]
    # None if the rows also depend on a reader feature, such as deletion vectors or column mapping.
    file_digest: str | None


def read_delta(
    storage: FileReader, root: str, version: int
) -> tuple[DataFrame, Callable[[], bool]]:
    """Return the live rows at `version`, and a check that a later action still reads them."""
    spark = storage.engine.spark
    state, engine_has_library = _load_state(storage, root, version)
    frame = spark.read.format("delta").option("versionAsOf", version).load(format_table_uri(root))
    if _matches_state(frame, root, state):
        # Sail replays the log for each action, so a later log compaction can change its plan.
        return frame, lambda: _matches_state(frame, root, state)
    if not engine_has_library:
        raise InputError(
            ErrorCode.UNSUPPORTED_BY_ENGINE,
            "{source}: Sail's own reader cannot be verified on this Delta table, which has a "
            "compacted log, deletion vectors, column mapping, data files in another directory or "
            "special characters in its path. Install the deltalake package on the Sail server.",
            source=root,
        )
    return _scan_with_library(spark, _get_library_uri(root), version, state), lambda: True


def is_read_correctly(frame: DataFrame, storage: FileReader, root: str, version: int) -> bool:
    """Return whether Sail's built-in scan `frame` has the live rows at `version`."""
    return _matches_state(frame, root, _load_state(storage, root, version)[0])


def list_delta_reads(frame: DataFrame) -> list[tuple[str, int | None, DataFrame]]:
    """Return the path, `versionAsOf` and scan of each Delta table that `frame` loads by path."""
    reads = []
    for node in _list_plan_nodes(frame, "DataSource"):
        if (node._format or "").lower() == "delta":
            options = {key.lower(): value for key, value in (node._options or {}).items()}
            version = int(options["versionasof"]) if "versionasof" in options else None
            scan = frame.sparkSession.read.load(node._paths, "delta", **(node._options or {}))
            reads += [(path, version, scan) for path in node._paths or [options["path"]]]
    return reads


def list_scanned_tables(frame: DataFrame) -> list[str]:
    """Return the catalog tables that `frame` reads, directly or through views."""
    if not _list_plan_nodes(frame, "Read", "SQL"):
        return []
    plan = explain_plan(frame, "extended").partition("== Analyzed Logical Plan ==")[0]
    names = dict.fromkeys(re.findall(r"TableScan: (.*)", plan))
    return [name.replace('"', "`") for name in names if name != "?table?"]


def _list_plan_nodes(frame: DataFrame, *class_names: str) -> list[Any]:
    """Return the nodes in the unresolved plan of `frame` whose class is in `class_names`."""
    from pyspark.sql.connect.plan import LogicalPlan

    nodes: dict[int, Any] = {}
    pending: list[Any] = [frame._plan]
    while pending:
        node = pending.pop()
        if id(node) not in nodes:
            nodes[id(node)] = node
            pending += [value for value in vars(node).values() if isinstance(value, LogicalPlan)]
    return [node for node in nodes.values() if type(node).__name__ in class_names]


def format_table_uri(path: str) -> str:
    """Return `path` as a URI with minimal escaping, because Sail's readers do not decode it."""
    return "file://" + quote(path, safe="/!$&'()*+,;=:@") if path == strip_scheme(path) else path


def explain_plan(frame: DataFrame, mode: str) -> str:
    """Return the text that `frame.explain(mode)` would print."""
    plan: str = frame._explain_string(mode=mode)  # type: ignore[operator]
    return plan


def _matches_state(frame: DataFrame, root: str, state: _TableState) -> bool:
    """Return whether `frame` has the schema of `state` and scans exactly its data files."""
    if state.file_digest is None:
        return False
    try:
        schema = frame.schema
        plan = explain_plan(frame, "formatted")
    except PySparkException:
        return False
    prefix = join_path(strip_scheme(root), "").lstrip("/")
    # A file that is split between tasks is listed once for each byte range.
    paths = {
        re.sub(r":\d+\.\.\d+$", "", entry).removeprefix(prefix)
        for groups in re.findall(r"file_groups=\{\d+ groups?: \[\[(.*?)\]\]\}", plan)
        for entry in re.split(r"\], \[|, ", groups)
    }
    has_same_schema = schema.simpleString() == _parse_schema(state).simpleString()
    return has_same_schema and _compute_digest(paths) == state.file_digest


def _load_state(storage: FileReader, root: str, version: int) -> tuple[_TableState, bool]:
    """Return the state at `version`, and whether the engine's workers can import `deltalake`."""
    if state := storage.engine.call_on_engine(_replay_log, root, _get_library_uri(root), version):
        return state, True
    with tempfile.TemporaryDirectory() as directory:
        _copy_log(storage, root, version, Path(directory))
        if state := _replay_log(root, directory, version):
            return state, False
    raise InputError(
        ErrorCode.MISSING_DEPENDENCY,
        "{source}: reading a Delta table on Sail needs the deltalake package.",
        source=root,
    )


def _copy_log(storage: FileReader, root: str, version: int, target_directory: Path) -> None:
    """Copy the log files from the last single-file checkpoint up to `version`."""
    log_directory = join_path(root, "_delta_log")
    files = [
        file
        for file in storage.list_files(log_directory)
        if re.match(r"\d{20}\.", file.relative_to(log_directory))
    ]
    files = [file for file in files if int(file.name[:20]) <= version]
    checkpoints = (file.name[:20] for file in files if file.name[20:] == ".checkpoint.parquet")
    last_checkpoint = max(checkpoints, default="")
    sidecars = storage.list_files(join_path(log_directory, "_sidecars"))
    for file in [*(file for file in files if file.name >= last_checkpoint), *sidecars]:
        target_path = target_directory / file.relative_to(root)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        target_path.write_bytes(storage.read_bytes(file))


def _replay_log(root: str, uri: str, version: int) -> _TableState | None:
    """Return the state at `version` of the table at `uri`, or None without `deltalake`.

    `root` names the table in error messages.
    """
    try:
        from deltalake import DeltaTable
    except ImportError:
        return None
    try:
        table = DeltaTable(uri, version=version)
        paths = pa.chunked_array(table.get_add_actions().column("path"))
    except Exception as error:
        if re.search("catalog.?(managed|owned)", str(error), re.IGNORECASE):
            raise InputError(
                ErrorCode.UNSUPPORTED_FORMAT,
                "{source}: is a catalog-managed Delta table, whose newest commits only its catalog "
                "knows. Give table:NAME, on an Apache Spark that has that catalog.",
                source=root,
            ) from error
        raise InputError(
            ErrorCode.UNREADABLE_SOURCE,
            "{source}: cannot be read, because the deltalake package fails on its log ({cause}).",
            source=root,
            cause=get_first_line(error),
        ) from error
    protocol = table.protocol()
    features = set(protocol.reader_features or ()) - _PASSIVE_FEATURES
    mapping_mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    relative_paths = [unquote(path) for path in paths.to_pylist()]
    has_absolute_path = any(re.match(r"/|[\w+.-]+:/", path) for path in relative_paths)
    is_verifiable = not (features or mapping_mode != "none" or has_absolute_path)
    return _TableState(
        table.schema().to_json(),
        table.metadata().partition_columns,
        _compute_digest(relative_paths) if is_verifiable else None,
    )


def _compute_digest(paths: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(paths)).encode()).hexdigest()


def _get_library_uri(root: str) -> str:
    return Path(root).as_uri() if root == strip_scheme(root) else root


def _parse_schema(state: _TableState) -> StructType:
    def strip_metadata(node: dict[str, Any]) -> dict[str, Any]:
        return node | {"metadata": {}} if "metadata" in node and "type" in node else node

    return StructType.fromJson(json.loads(state.schema_json, object_hook=strip_metadata))


def _scan_with_library(
    spark: SparkSession, uri: str, version: int, state: _TableState
) -> DataFrame:
    """Stream `DeltaTable.scan`. The classes are local, so a server unpickles them by value."""
    from pyspark.sql import datasource

    schema = _parse_schema(state)
    arrow_schema = to_arrow_schema(schema, timezone="UTC")
    partition_types = {name: schema[name].dataType.typeName() for name in state.partition_columns}
    operators = {
        "EqualTo": "=",
        "In": "IN",
        "LessThan": "<",
        "LessThanOrEqual": "<=",
        "GreaterThan": ">",
        "GreaterThanOrEqual": ">=",
    }

    def format_literal(value: Any, type_name: str | None) -> str | None:
        if type(value) is str and type_name == "string":
            return "'{}'".format(value.replace("'", "''"))
        if type(value) is int and type_name in ("integer", "long"):
            return str(value)
        if type(value) is int and type_name == "date":
            return f"DATE '{date(1970, 1, 1) + timedelta(value)}'"
        return None

    def format_predicate(condition: Any) -> str | None:
        if not (operator := operators.get(type(condition).__name__)):
            return None
        column = condition.attribute[0]
        values = condition.value if operator == "IN" else [condition.value]
        literals = [format_literal(value, partition_types.get(column)) for value in values]
        if None in literals:
            return None
        quoted_column = '"{}"'.format(column.replace('"', '""'))
        return f"{quoted_column} {operator} ({', '.join(map(str, literals))})"

    class Reader(datasource.DataSourceReader):
        predicate: str | None = None

        def pushFilters(self, filters: list[Any]) -> list[Any]:
            self.predicate = " AND ".join(filter(None, map(format_predicate, filters))) or None
            return filters  # the predicate only skips partitions, and Sail applies every filter

        def read(self, partition: Any) -> Iterator[pa.RecordBatch]:
            from deltalake import DeltaTable

            try:
                stream = DeltaTable(uri, version=version).scan(predicate=self.predicate)
                for batch in pa.RecordBatchReader.from_stream(stream):
                    yield batch.select(arrow_schema.names).cast(arrow_schema)
            except Exception as error:
                raise OSError(f"deltalake failed to scan {uri}: {error}") from None

    source_name = f"irspark_delta_{_compute_digest([uri, str(version), state.schema_json])}"

    class Source(datasource.DataSource):
        @classmethod
        def name(cls) -> str:
            return source_name

        def schema(self) -> pa.Schema:
            return arrow_schema  # Sail cannot convert a StructType that has a timestamp

        def reader(self, schema: StructType) -> Reader:
            return Reader()

    spark.dataSource.register(Source)
    # Sail pushes `CAST(column AS INT) = 1` down as `column = 1`. Behind a TRY_CAST to the column's
    # own type, it pushes down only comparisons of the column itself.
    guarded_columns = {
        name: F.col("`{}`".format(name.replace("`", "``"))).try_cast(schema[name].dataType)
        for name, type_name in partition_types.items()
        if type_name in _PUSHED_TYPES
    }
    frame = spark.read.format(source_name).load()
    return frame.withColumns(guarded_columns) if guarded_columns else frame
