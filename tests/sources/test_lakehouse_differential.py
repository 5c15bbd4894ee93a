"""Random table histories, after which irspark must read the rows that the format's library does."""

import random
import tempfile
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyiceberg.catalog.sql import SqlCatalog

from irspark import InputError
from irspark.config.filtered_source import FilteredSource
from irspark.config.options import Settings
from irspark.errors import ErrorCode
from tests.support import local_only, read_run, seeds

pytestmark = local_only

DAYS = ["2027-01-01", "2027-01-02", "é 1+1%"]
SCHEMA = pa.schema(
    {"query_id": pa.string(), "doc_id": pa.string(), "score": pa.float64(), "day": pa.string()}
)
WRITES = ["append", "overwrite", "delete"]


class History:
    """A table, and a model of the live rows at each of its versions."""

    def __init__(self, root, seed, partitioned):
        self.root, self.partitioned = root, partitioned
        self.rng, self.row_ids = random.Random(seed), count()
        self.rows, self.rows_by_version = [], {}

    def apply(self, operation):
        getattr(self, operation)()
        self.rows_by_version[self.get_version()] = self.rows

    def generate_rows(self):
        """Every write has three rows, so that a row count cannot tell two versions apart."""
        row_ids = [next(self.row_ids) for _ in range(3)]
        days = self.rng.choices(DAYS, k=3)
        rows = [(f"q{i % 3}", f"d{i}", float(i), day) for i, day in zip(row_ids, days, strict=True)]
        return rows, pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)

    def append(self):
        rows, table = self.generate_rows()
        self.write(table, "append")
        self.rows = self.rows + rows

    def overwrite(self):
        self.rows, table = self.generate_rows()
        self.write(table, "overwrite")

    def delete(self):
        query = f"q{self.rng.randrange(3)}"
        self.open_table().delete(f"query_id = '{query}'")
        self.rows = [row for row in self.rows if row[0] != query]

    def choose_earlier_version(self):
        versions = [version for version in self.rows_by_version if version != self.get_version()]
        return self.rng.choice(versions) if versions else None


class DeltaHistory(History):
    format = "delta"
    operations = (
        *WRITES,
        *["create_checkpoint", "compact_logs"] * 2,
        *["restore", "cleanup_metadata", "vacuum", "optimize"],
    )

    def __init__(self, root, seed, partitioned):
        super().__init__(root, seed, partitioned)
        self.data_directory = root
        DeltaTable.create(
            root,
            SCHEMA,
            partition_by=["day"] if partitioned else None,
            configuration={
                "delta.logRetentionDuration": "interval 0 seconds",
                "delta.enableExpiredLogCleanup": "false",
            },
        )

    def open_table(self):
        return DeltaTable(self.root)

    def get_version(self):
        return self.open_table().version()

    def read_with_library(self):
        return pa.table(self.open_table().scan())

    def write(self, table, mode):
        write_deltalake(self.root, table, mode=mode)

    def create_checkpoint(self):
        self.open_table().create_checkpoint()

    def compact_logs(self):
        log = self.root / "_delta_log"
        versions = sorted(int(file.stem) for file in log.glob("[0-9]" * 20 + ".json"))
        checkpoints = [int(file.name[:20]) for file in log.glob("*.checkpoint.parquet")]
        recent = [version for version in versions if version > max(checkpoints, default=0)]
        # Usually start at the last checkpoint, as a writer does. Otherwise take any range.
        if len(recent) > 1 and self.rng.random() < 0.7:
            self.open_table().compact_logs(recent[0], self.rng.choice(recent[1:]))
        elif len(versions) > 1:
            self.open_table().compact_logs(*sorted(self.rng.sample(versions, 2)))

    def restore(self):
        if (version := self.choose_earlier_version()) is not None:
            self.open_table().restore(version)
            self.rows = self.rows_by_version[version]

    def cleanup_metadata(self):
        self.open_table().cleanup_metadata()
        self.rows_by_version.clear()

    def vacuum(self):
        self.open_table().vacuum(0, dry_run=False, enforce_retention_duration=False)
        self.rows_by_version.clear()

    def optimize(self):
        self.open_table().optimize.compact()


class IcebergHistory(History):
    format = "iceberg"
    operations = (*WRITES, "rollback", "rollback", "expire_snapshots", "append_to_branch")

    def __init__(self, root, seed, partitioned):
        super().__init__(root, seed, partitioned)
        self.data_directory = root / "data"
        catalog = SqlCatalog("tests", uri="sqlite:///:memory:")
        catalog.create_namespace("search")
        properties = {"commit.manifest-merge.enabled": str(seed % 2 == 0)}
        properties["commit.manifest.min-count-to-merge"] = "2"
        self.table = catalog.create_table("search.t", SCHEMA, root.as_uri(), properties=properties)
        if partitioned:
            with self.table.update_spec() as spec:
                spec.add_identity("day")

    def open_table(self):
        return self.table

    def get_version(self):
        return self.table.metadata.current_snapshot_id

    def read_with_library(self):
        return self.table.scan().to_arrow()

    def write(self, table, mode):
        getattr(self.table, mode)(table)

    def rollback(self):
        if (version := self.choose_earlier_version()) is not None:
            self.table.manage_snapshots().set_current_snapshot(snapshot_id=version).commit()
            self.rows = self.rows_by_version[version]

    def expire_snapshots(self):
        heads = {ref.snapshot_id for ref in self.table.refs().values()}
        if (version := self.choose_earlier_version()) not in (None, *heads):
            self.table.maintenance.expire_snapshots().by_id(version).commit()
            del self.rows_by_version[version]

    def append_to_branch(self):
        self.table.manage_snapshots().create_branch(self.get_version(), "audit").commit()
        self.table.append(self.generate_rows()[1], branch="audit")


def assert_rows_equal(engine, source, expected_rows):
    try:
        frame = read_run(engine, source, Settings()).frame
        rows = sorted(map(tuple, frame.select("query", "doc", "score").collect()))
    except InputError as error:
        assert error.code in (ErrorCode.EMPTY_SOURCE, ErrorCode.NO_MATCHING_ROWS), error
        rows = []
    assert rows == sorted(row[:3] for row in expected_rows)


def check_history(engine, history_type, operations, seed, partitioned):
    with tempfile.TemporaryDirectory() as directory:
        history = history_type(Path(directory) / "run", seed, partitioned)
        for operation in ["append", *operations]:
            history.apply(operation)
        rows = [tuple(row.values()) for row in history.read_with_library().to_pylist()]
        assert sorted(rows) == sorted(history.rows)

        assert_rows_equal(engine, history.root, rows)
        day = DAYS[seed % 2]
        rows_of_day = [row for row in rows if row[3] == day]
        if partitioned:
            assert_rows_equal(engine, history.data_directory / f"day={day}", rows_of_day)
        create = f"CREATE TABLE history USING {history.format} LOCATION '{history.root}'"
        engine.spark.sql(create).collect()
        try:
            assert_rows_equal(
                engine, FilteredSource("table:history", f"day = '{day}'"), rows_of_day
            )
        finally:
            engine.spark.sql("DROP TABLE history").collect()


def generate_operations(history_type):
    """Each operation is followed by up to two writes."""
    step = st.tuples(
        st.sampled_from(history_type.operations), st.lists(st.sampled_from(WRITES), max_size=2)
    )
    steps = st.lists(step, min_size=4, max_size=8)
    return steps.map(lambda pairs: [name for first, rest in pairs for name in (first, *rest)])


@given(generate_operations(DeltaHistory), seeds, st.booleans())
@example(["create_checkpoint", "overwrite", "overwrite", "compact_logs", "append"], 2, True)
def test_delta_rows_equal_those_of_deltalake(engine, operations, seed, partitioned):
    check_history(engine, DeltaHistory, operations, seed, partitioned)


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
@settings(max_examples=(settings().max_examples + 1) // 2)  # pyiceberg commits slowly
@given(generate_operations(IcebergHistory), seeds, st.booleans())
def test_iceberg_rows_equal_those_of_pyiceberg(engine, operations, seed, partitioned):
    check_history(engine, IcebergHistory, operations, seed, partitioned)
