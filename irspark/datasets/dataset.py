"""Datasets with fixed columns, independent of the source's format."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType

from irspark.dataframe_utils import union_all
from irspark.datasets.casting import (
    LIST_KEY_SEPARATOR,
    CastFragment,
    cast_fragment,
    get_element_type,
)
from irspark.engine import CacheScope, Engine
from irspark.sources.column_names import find_column, normalize_column_name
from irspark.sources.fragment import BatchSource
from irspark.sources.snapshot import Snapshot

if TYPE_CHECKING:
    from typing_extensions import Self

SMALL_BYTES = 4 << 20


@dataclass(frozen=True)
class Dataset:
    """The rows of one source, which are not yet validated. Each subclass fixes their columns."""

    engine: Engine
    snapshot: Snapshot
    frame: DataFrame
    fragments: Sequence[CastFragment]  # these keep the raw values for error messages
    size_bytes: int | None  # known if the source is files or in memory
    split: str | None = None  # this run's value in the --split-by column
    manifest_fields: Mapping[str, Any] = field(default_factory=dict)
    frame_before_exclusion: DataFrame | None = None  # `frame` before any pairs were excluded
    _row_groups: BatchSource | None = None  # set only while `frame` has exactly their rows

    @property
    def source_name(self) -> str:
        return self.snapshot.source_name

    @property
    def roles(self) -> Mapping[str, str]:
        """The source column of each role, in the first fragment."""
        return self.fragments[0].roles

    @property
    def is_single_query(self) -> bool:
        return "query" not in self.roles

    @property
    def has_requests(self) -> bool:
        return "request" in self.roles

    @property
    def value_role(self) -> str:
        """The role of the number in each row."""
        return "grade"

    @property
    def is_trec(self) -> bool:
        return all(cast.fragment.is_trec for cast in self.fragments)

    @property
    def is_small(self) -> bool:
        """Whether the source is known to be so small that one task is faster than several."""
        return self.size_bytes is not None and self.size_bytes < SMALL_BYTES

    @property
    def query(self) -> Column:
        """The query id of a row of `frame`, or of a DataFrame derived from it."""
        return extract_query(F.col("query")) if self.has_requests else F.col("query")

    def has_column(self, name: str) -> bool:
        """Return whether every fragment has the column `name`, comparing normalised names."""
        return all(
            normalize_column_name(name) in map(normalize_column_name, cast.fragment.columns)
            for cast in self.fragments
        )

    def read_columns(self, roles: Sequence[str], columns: Mapping[str, str]) -> DataFrame:
        """Read `query`, `split` if present, those of `roles` that exist, and `columns`.

        `columns` maps each extra role to the name of a source column.
        """
        frames = []
        for cast in self.fragments:
            fragment = cast.fragment
            requested_columns = {
                role: name for role, name in cast.roles.items() if role in (*roles, "split")
            }
            requested_columns |= {
                role: find_column(fragment.source_name, fragment.columns, name, None)
                for role, name in columns.items()
            }
            rows = cast_fragment(self.engine, fragment, requested_columns, cast.read_options).rows
            output_columns = dict.fromkeys(["query", *requested_columns])
            frames.append(self._filter_by_split(rows).select(*output_columns))
        return union_all(frames)

    @classmethod
    def from_dataset(cls, dataset: "Dataset", **changes: Any) -> "Self":
        """Return `dataset` as this type, with `changes` to its fields."""
        return cls(**{**vars(dataset), **changes})

    def with_frame(self, frame: DataFrame, **changes: Any) -> "Self":
        """Return a copy with the rows of `frame`, which workers cannot read from the files."""
        return replace(self, frame=frame, _row_groups=None, **changes)

    def filter_queries(self, scope: CacheScope, queries: Sequence[str]) -> "Self":
        """Return the rows of `queries`, cached in `scope`.

        A row with a null query id is kept, because it may belong to one of `queries`.
        """
        frame = scope.cache(self.frame.where(F.col("query").isNull() | self.query.isin(*queries)))
        return self.with_frame(frame, size_bytes=0)

    def pin(self, scope: CacheScope) -> "Self":
        """Return the dataset prepared for a job that reads it more than once."""
        if self.snapshot.is_unchanged:
            return self
        frame, is_unchanged = scope.pin(self.frame)
        snapshot = replace(self.snapshot, is_unchanged=is_unchanged)
        return replace(self, frame=frame, snapshot=snapshot)

    def _filter_by_split(self, rows: DataFrame) -> DataFrame:
        return rows if self.split is None else rows.where(F.col("split") == self.split)


DatasetT = TypeVar("DatasetT", bound=Dataset)


@dataclass(frozen=True)
class Qrels(Dataset):
    """Judgments, with the columns `query`, `doc` and `grade`."""


@dataclass(frozen=True)
class ScoredDataset(Dataset):
    """A dataset with a `score`, which is better if higher: distances and ranks are negated."""

    order: str | None = None  # score, distance or rank; None if the rows are unranked

    @property
    def value_role(self) -> str:
        return "rank" if self.order == "rank" else "score"

    def round_threshold(self, threshold: float) -> float:
        """Round `threshold` to float32 if the scores are float32 and it denotes such a value.

        A float32 0.7 is slightly less than 0.7, but must still reach a threshold of 0.7.
        """
        if not self._has_float32_scores:
            return threshold
        with suppress(OverflowError):
            rounded = _round_to_float32(threshold)
            decimals = (float(f"{rounded:.{digit_count}g}") for digit_count in range(1, 10))
            shortest = next(value for value in decimals if _round_to_float32(value) == rounded)
            if threshold == shortest or min(rounded, shortest) < threshold < max(rounded, shortest):
                return rounded
        return threshold

    def restore_score(self, score: Column) -> Column:
        """Return `score` with the sign and the decimal digits that it has in the source."""
        value = score if self.order == "score" else 0.0 - score
        if self._has_float32_scores:
            return value.cast("float").cast("string").cast("double")
        return value

    @property
    def _has_float32_scores(self) -> bool:
        score_types = {
            get_element_type(cast.fragment.get_type(cast.roles["score"]))
            for cast in self.fragments
            if "score" in cast.roles
        }
        return score_types == {FloatType()}


def build_list_key(roles: Mapping[str, str]) -> Column:
    """Return the key of a ranked list: the query id, prefixed by the request id if there is one.

    The key is null if the request id contains LIST_KEY_SEPARATOR.
    """
    if "request" not in roles:
        return F.col("query")
    request_id = F.when(~F.col("request").contains(LIST_KEY_SEPARATOR), F.col("request"))
    return F.concat(request_id, F.lit(LIST_KEY_SEPARATOR), "query")


def extract_query(key: Column) -> Column:
    """Return the query id in a `key` from `build_list_key`."""
    return key.substr(F.instr(key, LIST_KEY_SEPARATOR) + 1, F.length(key))


def _round_to_float32(value: float) -> float:
    rounded: float = struct.unpack("<f", struct.pack("<f", value))[0]
    return rounded
