"""A source together with a filter on its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from irspark.config.validators import validate_filter


@dataclass(frozen=True, eq=False)
class FilteredSource:
    """The rows of `source` that meet the Spark SQL condition `where`."""

    source: Any
    where: str | None = None

    @classmethod
    def from_source(cls, source: Any, *extra_conditions: str | None) -> "FilteredSource":
        """Wrap any source, or a mapping with the keys `source` and `where`."""
        where = None
        if isinstance(source, cls):
            source, where = source.source, source.where
        elif is_filtered(source):
            where = validate_filter("where", source["where"]) if "where" in source else None
            source = source["source"]
        return cls(source, join_conditions(list(filter(None, (where, *extra_conditions)))))


def is_filtered(source: Any) -> bool:
    """Return whether `source` is a FilteredSource or its mapping form, and not a dict of data."""
    if not isinstance(source, Mapping):
        return isinstance(source, FilteredSource)
    if len(source) == 1:
        return isinstance(source.get("source"), str)
    return source.keys() == {"source", "where"} and isinstance(source["where"], str)


def join_conditions(conditions: Sequence[str]) -> str | None:
    """Return the conjunction of `conditions`, or None if there are none."""
    if len(conditions) > 1:
        conditions = [f"({condition})" for condition in conditions]
    return " AND ".join(conditions) or None
