"""Reading a TOML file of options."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from irspark.errors import ErrorCode, InputError, Interface, format_suggestion

ENGINE_KEYS = ("engine", "master", "remote")
# The inputs of an evaluation, apart from the runs.
SOURCE_KEYS = ("qrels", "queries", "model_qrels", "exclude")
_PLURAL_KEYS = {"measure": "measures", "run": "runs"}


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the file's top-level table, with its keys normalised."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ImportError as error:
            raise InputError(
                ErrorCode.MISSING_DEPENDENCY,
                "{config}: reading TOML on Python 3.10 requires tomli. Run `pip install tomli`.",
                config=str(path),
            ) from error
    try:
        config = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            ErrorCode.UNREADABLE_SOURCE,
            "{config}: cannot be read ({cause}). Check the path.",
            config=str(path),
            cause=error.strerror,
        ) from error
    except ValueError as error:
        raise InputError(
            ErrorCode.INVALID_CONFIG,
            "{config}: is not valid TOML in UTF-8 ({cause}).",
            config=str(path),
            cause=str(error),
        ) from error
    with locate_errors(path):
        return normalize_config(config)


@contextmanager
def locate_errors(location: object) -> Iterator[None]:
    """Prefix an InputError with `location`, a config or a part of one, and name options as keys."""
    try:
        yield
    except InputError as error:
        details = {**error.details, "location": str(location)}
        details["problem"] = error.render(Interface.TOML)
        located_error = InputError(error.code, "{location}: {problem}", **details)
        located_error.options = error.options
        raise located_error from None


def normalize_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Accept keys that are written as flags are, with hyphens or in the singular."""
    normalized: dict[str, Any] = {}
    for key, value in config.items():
        name = _PLURAL_KEYS.get(key, key.replace("-", "_"))
        if name in normalized:
            raise InputError(
                ErrorCode.INVALID_CONFIG,
                "{option:{name}} is given twice, under two spellings. Keep one.",
                name=name,
            )
        normalized[name] = value
    return normalized


def validate_keys(keys: Collection[str], known_keys: Collection[str]) -> None:
    for key in keys:
        if key not in known_keys:
            raise InputError(
                ErrorCode.UNKNOWN_OPTION,
                "unknown key {name!r}.{suggestion} The keys are {known_keys}.",
                name=key,
                suggestion=format_suggestion(key, known_keys),
                known_keys=", ".join(sorted(known_keys)),
            )


def validate_source(key: str, value: Any, is_run: bool = False) -> None:
    """Raise unless `value` is a path, or a table with a `source` and an optional `where`."""
    is_table = isinstance(value, dict) and value.keys() - {"where"} == {"source"}
    if not all(isinstance(text, str) for text in (value.values() if is_table else [value])):
        raise InputError(
            ErrorCode.INVALID_CONFIG,
            '{name} must be a quoted string or {{ source = "...", where = "..." }}, '
            "not {value!r}. {hint}",
            name=key,
            value=value,
            hint="Options go above [runs]." if is_run else "",
        )
