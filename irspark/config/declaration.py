"""How an option is declared. `options.py` has the declarations themselves.

An option is one dataclass field. Its name gives the flag, the TOML key and the Python keyword. Its
ValueType gives the validation and the flag's form, and its description gives the help text and the
entry in docs/reference/options.md.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

from irspark.config import validators


class Stage(Enum):
    """The part of a job that an option configures. Each command accepts the stages that it has."""

    READ_QRELS = auto()
    READ_RUN = auto()
    MATCH = auto()  # between the qrels and the runs
    READ_QUERIES = auto()
    READ_MODEL_QRELS = auto()
    READ_TABLE = auto()  # of a classifier
    COUNT = auto()  # which documents are relevant or retrieved, and which queries count
    THRESHOLD = auto()
    SUMMARIZE = auto()
    AUDIT = auto()
    TEST_SIGNIFICANCE = auto()
    SELECT_THRESHOLD = auto()
    GATE = auto()


@dataclass(frozen=True)
class ValueType:
    validate: Callable[[str, Any], Any]
    annotation: str  # of the Python keyword
    argparse_options: Mapping[str, Any] = field(default_factory=dict)
    choices: Sequence[str] = ()
    roles: Sequence[str] = ()


@dataclass(frozen=True)
class Option:
    value_type: ValueType
    stage: Stage
    description: str
    # Whether two results can be compared only if they agree on this option.
    affects_scores: bool = False


def declare_option(
    default: Any, value_type: ValueType, stage: Stage, description: str, **traits: bool
) -> Any:
    """Return a dataclass field that carries its Option."""
    metadata = {"option": Option(value_type, stage, description, **traits)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def build_number_type(metavar: str, interval: validators.Interval | None = None) -> ValueType:
    validate = partial(validators.validate_number, interval=interval)
    return ValueType(validate, "float", {"type": float, "metavar": metavar})


def build_integer_type(
    metavar: str, minimum: int = 1, maximum: int = validators.MAX_INTEGER
) -> ValueType:
    validate = partial(validators.validate_integer, minimum=minimum, maximum=maximum)
    return ValueType(validate, "int", {"type": int, "metavar": metavar})


def build_choice_type(*choices: str, metavar: str | None = None) -> ValueType:
    """With a `metavar`, --help lists the choices in the description, and not in the usage line."""
    validate = partial(validators.validate_choice, choices=choices)
    argparse_options = {"metavar": metavar} if metavar else {"choices": choices}
    return ValueType(validate, f"Literal{list(choices)}", argparse_options, choices=choices)


def build_list_type(metavar: str) -> ValueType:
    argparse_options = {"action": "append", "metavar": metavar}
    return ValueType(validators.validate_name_list, "str | Sequence[str]", argparse_options)


def build_roles_type(*roles: str, allows_ignoring: bool = False) -> ValueType:
    validate = partial(validators.validate_roles, roles=roles, allows_ignoring=allows_ignoring)
    argparse_options = {"metavar": "ROLE=COLUMN,..."}
    return ValueType(validate, "str | Mapping[str, str]", argparse_options, roles=roles)


# A validation that is on by default, and whose flag is --no-NAME.
CHECK = ValueType(validators.validate_boolean, "bool", {"action": "store_const", "const": False})
SWITCH = ValueType(validators.validate_boolean, "bool", {"action": "store_const", "const": True})
CLASS = ValueType(lambda _, value: str(value).strip(), "str | int | bool", {"metavar": "CLASS"})
COLUMN = ValueType(validators.validate_column_name, "str", {"metavar": "COLUMN"})
FILTER = ValueType(validators.validate_filter, "str", {"metavar": "CONDITION"})
GRADES = ValueType(
    validators.validate_grades, "str | Mapping[str, float]", {"metavar": "WORD=GRADE,..."}
)
SOURCE = ValueType(lambda _, value: value, "Any", {"metavar": "PATH"})  # validated when it is read
