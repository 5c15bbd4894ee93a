"""The base class of retrieval results and classification results."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.sql import DataFrame

from irspark.config.validators import validate_choice
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.formatting import Displayable, DisplayTable
from irspark.paths import Location
from irspark.results.manifest import RETRIEVAL_RESULT, AnyManifest
from irspark.results.result_writer import ResultDirectory
from irspark.sources.snapshot import Snapshot


@dataclass(frozen=True, repr=False, eq=False)
class BaseResult(Displayable):
    """A manifest and a set of named tables.

    Tables whose size grows with the input are DataFrames in `frames`. Small tables are Arrow
    tables in `tables`.
    """

    description: ClassVar[str] = RETRIEVAL_RESULT
    __iter__ = None  # Otherwise Python would iterate by calling __getitem__ with integers.

    engine: Engine
    manifest: AnyManifest
    frames: Mapping[str, DataFrame]
    tables: Mapping[str, pa.Table]
    _: KW_ONLY
    inputs: Sequence[str] = ()  # The input locations, which `write` must not replace.
    live_snapshots: Sequence[Snapshot] = ()  # The sources that each action reads again.

    def list_display_notes(self) -> list[str]:
        return self.notices

    def build_summary_tables(self) -> list[DisplayTable]:
        """Return the tables for a paper or a pull request."""
        return self.build_display_tables()

    def to_markdown(self) -> str:
        return "\n\n".join(table.render("markdown") for table in self.build_summary_tables())

    def to_latex(self) -> str:
        return "\n\n".join(table.render("latex") for table in self.build_summary_tables())

    def to_pandas(self, table: str = "summary") -> Any:
        """Return the table named `table` as a pandas DataFrame."""
        self.validate_readable()
        validate_choice("table", table, [*self.tables, *self.frames])
        if table in self.tables:
            return self.tables[table].to_pandas()
        return self.frames[table].toPandas()

    def validate_readable(self) -> None:
        """Raise InputError if this result was released, or one of `live_snapshots` changed."""
        if self.engine.cache_scope.is_released:
            raise InputError(
                ErrorCode.RESULT_RELEASED,
                "This result was released, so its DataFrames can no longer be read.",
            )
        for snapshot in self.live_snapshots:
            snapshot.verify()

    @property
    def summary(self) -> DataFrame:
        return self.engine.create_dataframe(self.tables["summary"])

    @property
    def slices(self) -> DataFrame | None:
        if "slices" not in self.tables:
            return None
        return self.engine.create_dataframe(self.tables["slices"])

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The summary as one dict per row."""
        rows: list[dict[str, Any]] = self.tables["summary"].to_pylist()
        return rows

    def list_table_rows(self, table_name: str) -> list[dict[str, Any]]:
        """Return the rows of the optional Arrow table `table_name`, or [] if it is absent."""
        return self.tables[table_name].to_pylist() if table_name in self.tables else []

    @property
    def notices(self) -> list[str]:
        """The warning messages of the evaluation."""
        return self.manifest["notices"]

    def write(self, path: Location, overwrite: bool = False) -> None:
        """Write this result to the directory `path`, from which `load` can read it."""
        target = ResultDirectory(self.engine, path, overwrite, self.inputs, result_type=type(self))
        target.write(self)

    def release(self) -> None:
        """Free the cache or temporary files of `frames`, which must not be used afterwards."""
        self.engine.cache_scope.release()
