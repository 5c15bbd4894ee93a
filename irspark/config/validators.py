"""Validators for option values. Each takes the option's keyword, and returns the value."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

from irspark.config.sql_filter import validate_condition
from irspark.errors import ErrorCode, InputError

MAX_INTEGER = 2**63 - 1
_CHOICE_ALIASES = {"randomization": "randomisation"}


@dataclass(frozen=True)
class Interval:
    minimum: float
    maximum: float
    includes_minimum: bool = True
    includes_maximum: bool = True

    def __contains__(self, value: float) -> bool:
        return (
            self.minimum < value < self.maximum
            or (self.includes_minimum and value == self.minimum)
            or (self.includes_maximum and value == self.maximum)
        )

    def __str__(self) -> str:
        lower = "at least" if self.includes_minimum else "above"
        upper = "at most" if self.includes_maximum else "below"
        return f"{lower} {self.minimum:,} and {upper} {self.maximum:,}"


FRACTION = Interval(0, 1)


def build_value_error(name: str, value: Any, expected: str) -> InputError:
    """Return the error for the option `name`, whose `value` is not what `expected` describes."""
    return InputError(
        ErrorCode.INVALID_OPTION,
        "{option:{name}} must be {expected}, not {value!r}.",
        name=name,
        expected=expected,
        value=value,
    )


def build_unused_error(name: str) -> InputError:
    return InputError(
        ErrorCode.UNUSED_OPTION, "{option:{name}} would have no effect here. Remove it.", name=name
    )


def validate_number(name: str, value: Any, interval: Interval | None = None) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    overflows = isinstance(value, int) and abs(value) > sys.float_info.max
    if not is_number or overflows or math.isnan(value):
        raise build_value_error(name, value, "a number")
    if interval and value not in interval:
        raise build_value_error(name, value, str(interval))
    return float(value)


def validate_integer(name: str, value: Any, minimum: int, maximum: int = MAX_INTEGER) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value <= maximum:
        upper_bound = "up" if maximum == MAX_INTEGER else f"to {maximum:,}"
        raise build_value_error(name, value, f"an integer from {minimum} {upper_bound}")
    return value


def validate_positive_integer(name: str, value: Any) -> int:
    return validate_integer(name, value, minimum=1)


def validate_boolean(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise build_value_error(name, value, "true or false")
    return bool(value)


def validate_string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise build_value_error(name, value, "a quoted string")
    return value


def validate_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    choice = value if value in choices else _CHOICE_ALIASES.get(str(value))
    if choice not in choices:
        raise build_value_error(name, value, f"one of {', '.join(choices)}")
    return str(choice)


def validate_column_name(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise build_value_error(name, value, "a column name")
    return value


def validate_name_list(name: str, value: Any) -> tuple[str, ...]:
    """Accept one name or several, and drop duplicates."""
    names = value if isinstance(value, list | tuple | set) else [value]
    return tuple(dict.fromkeys(map(str, names)))


def validate_filter(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise build_value_error(name, value, "a condition such as system = 'prod'")
    validate_condition(name, value)
    return value


def validate_grades(name: str, value: Any) -> dict[str, float]:
    """Return the grade of each label, in lower case, from a mapping or `LABEL=GRADE,...`."""
    pairs = _parse_pairs(value)
    with suppress(TypeError, ValueError):
        grades = {str(label).strip().lower(): float(grade) for label, grade in pairs}
        has_unique_labels = len(grades) == len(pairs) > 0 and all(grades)
        if has_unique_labels and all(map(math.isfinite, grades.values())):
            return grades
    expected = "a number for each distinct label, as in Exact=2,Partial=1,Irrelevant=0"
    raise build_value_error(name, value, expected)


def validate_roles(
    name: str, value: Any, roles: Sequence[str], allows_ignoring: bool
) -> dict[str, str]:
    """Return the column of each role, from a mapping or `ROLE=COLUMN,...`.

    With `allows_ignoring`, a key that is no role is valid in the form `COLUMN=none`.
    """
    pairs = _parse_pairs(value)
    columns = {str(role).strip().lower(): str(column).strip() for role, column in pairs}
    ignored_columns = {key for key in columns if allows_ignoring and columns[key] == "none"}
    unknown_roles = columns.keys() - ignored_columns - set(roles)
    if len(columns) < len(pairs) or not all(columns.values()) or unknown_roles:
        expected = (
            f"ROLE=COLUMN pairs such as {roles[0]}=my_column, "
            f"with each role ({', '.join(roles)}) at most once"
        )
        raise build_value_error(name, value, expected)
    return columns


def _parse_pairs(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    return [pair.partition("=")[::2] for pair in str(value).split(",")]
