"""Assigning a unique name to each run of one call."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from irspark.config.filtered_source import FilteredSource, is_filtered
from irspark.errors import ErrorCode, InputError, validate_no_credentials
from irspark.sources.formats.lakehouse import TABLE_PREFIX
from irspark.sources.resolver import is_path

_MAX_PATH_DEPTH = 30
_EXTENSION_PATTERN = re.compile(
    r"(?<=.)(\.(gz|parquet|txt|run|res|trec|tsv|csv|jsonl?))+$", re.IGNORECASE
)


def name_runs(run: Any) -> dict[str, Any]:
    """Return sources by name, where `run` is one run, a list of runs or a dict of runs by name."""
    is_mapping = isinstance(run, Mapping) and not is_filtered(run)
    if is_mapping and run and all(map(_is_run_source, run.values())):
        return _assign_names([(str(name), source) for name, source in run.items()])
    if isinstance(run, list | tuple) and run and all(map(_is_run_source, run)):
        return _assign_names([(None, source) for source in run])
    return _assign_names([(None, run)])


def parse_run_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    """Return paths by name, from `arguments` of the form `[NAME=]PATH`.

    An = after a /, as in runs/date=2027-01-02, belongs to the path.
    """
    named_sources: list[tuple[str | None, Any]] = []
    for argument in arguments:
        name, equals_sign, path = argument.partition("=")
        has_name = equals_sign and name and "/" not in name and not Path(argument).exists()
        named_sources.append((name, path) if has_name else (None, argument))
    return _assign_names(named_sources)


def disambiguate_names(*groups: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Rename the runs in different `groups` whose different paths gave them the same name."""
    sources_by_path = {
        _derive_name(source, _MAX_PATH_DEPTH): source
        for group in groups
        for name, source in group.items()
        if _is_named_by_path(name, source)
    }
    distinct_names = _derive_distinct_names(list(sources_by_path.values()), reserved_names=[])
    names_by_path = dict(zip(sources_by_path, distinct_names, strict=True))

    def resolve_name(name: str, source: Any) -> str:
        if _is_named_by_path(name, source):
            return names_by_path[_derive_name(source, _MAX_PATH_DEPTH)]
        return name

    return [
        {resolve_name(name, source): source for name, source in group.items()} for group in groups
    ]


def _is_run_source(value: Any) -> bool:
    """Return whether `value` is an entire run, as opposed to one of a run's rows or queries."""
    if is_filtered(value):
        return True
    if isinstance(value, Mapping):  # {query: {document: score}}, not one query's documents
        return bool(value) and isinstance(next(iter(value.values())), Mapping)
    return is_path(value) or hasattr(type(value), "columns") or hasattr(type(value), "per_query")


def _is_named_by_path(name: str, source: Any) -> bool:
    return is_path(source) and name == _derive_name(source, depth=name.count("/") + 1)


def _assign_names(named_sources: Sequence[tuple[str | None, Any]]) -> dict[str, Any]:
    """Return sources by name, deriving each name that is missing. Raise for a duplicate name."""
    provided_names = [name for name, _ in named_sources if name]
    unnamed_sources = [source for name, source in named_sources if not name]
    derived_names = iter(_derive_distinct_names(unnamed_sources, reserved_names=provided_names))
    names = [name or next(derived_names) for name, _ in named_sources]
    runs = {}
    for index, (provided_name, source) in enumerate(named_sources):
        name = names[index]
        if names.count(name) > 1 and not (provided_name or is_path(source)):
            name = f"run{index + 1}"
        if name in runs:
            raise InputError(
                ErrorCode.DUPLICATE_RUN_NAME,
                "Two runs are named {value!r}. Give each a distinct name in {option:run}: "
                "NAME=PATH on the command line, or a dict of runs by name in Python.",
                value=name,
            )
        runs[name] = source
    return runs


def _derive_distinct_names(sources: Sequence[Any], reserved_names: Sequence[str]) -> list[str]:
    """Name each source after its file, with as many parent directories as make it unique."""
    names = [_derive_name(source, depth=1) for source in sources]
    for depth in range(2, _MAX_PATH_DEPTH):
        name_counts = Counter([*names, *reserved_names])
        names = [
            _derive_name(source, depth) if name_counts[name] > 1 else name
            for name, source in zip(names, sources, strict=True)
        ]
    return names


def _derive_name(source: Any, depth: int) -> str:
    """Return the last `depth` segments of a path without its extensions, or else "run"."""
    source = FilteredSource.from_source(source).source
    if not is_path(source):
        return "run"
    validate_no_credentials(os.fspath(source))
    segments = os.fspath(source).removeprefix(TABLE_PREFIX).split("/")
    segments = [segment for segment in segments if segment.strip(".") and "*" not in segment]
    return _EXTENSION_PATTERN.sub("", "/".join(segments[-depth:])) or "run"
