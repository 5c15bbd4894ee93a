"""The parameters that a measure's name can have, and their parsers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Gain = str | tuple[tuple[float, float], ...]  # "linear", "exp", or sorted (grade, gain) pairs.


@dataclass(frozen=True)
class Parameter:
    parse: Callable[[str], Any]  # Raises ValueError for an invalid value.
    default: Any
    value_description: str  # Describes the valid values, for help text and error messages.
    always_named: bool = False  # Whether the canonical name includes it even at its default.


def build_float_parser(
    low: float = -1e100, high: float = 1e100, exclusive: bool = False
) -> Callable[[str], float]:
    """Return a parser of finite numbers from `low` to `high`, including both unless `exclusive`."""

    def parse_float(text: str) -> float:
        value = float(text)
        is_in_range = low < value < high if exclusive else low <= value <= high
        if not (math.isfinite(value) and is_in_range):
            raise ValueError(text)
        return value

    return parse_float


def build_choice_parameter(*choices: str) -> Parameter:
    """Return a parameter that accepts `choices` in any letter case, and defaults to the first."""

    def parse_choice(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(text)
        return text.lower()

    return Parameter(parse_choice, choices[0], " or ".join(choices))


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("false", "true", "0", "1"):
        raise ValueError(text)
    return text.lower() in ("true", "1")


def _parse_gain(text: str) -> Gain:
    if text in ("linear", "exp"):
        return text
    parse_grade = build_float_parser(low=0)
    parse_value = build_float_parser()
    pairs = (entry.split(":") for entry in text.strip("{}").split(","))
    gains = {parse_grade(grade): parse_value(gain) for grade, gain in pairs}
    return tuple(sorted(gains.items()))


def _parse_recall_levels(text: str) -> tuple[float, ...]:
    return tuple(sorted(map(build_float_parser(0, 1), text.strip("[]").split(","))))


REL = Parameter(build_float_parser(), None, "the lowest relevant grade")
JUDGED_ONLY = Parameter(_parse_boolean, False, "True or False")
GAIN = Parameter(_parse_gain, "linear", "linear, exp (2^grade - 1), or a map such as {1:1,2:5}")
LEVELS = Parameter(
    _parse_recall_levels,
    tuple(tenths / 10 for tenths in range(11)),
    "recall levels, such as [0.25,0.5,0.75]",
)
