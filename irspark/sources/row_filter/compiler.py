"""Compiling a filter against a frame, so that both engines cast string columns identically."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.config.sql_filter import list_lowercase_tokens, tokenize_condition, unquote_name
from irspark.errors import ErrorCode, InputError, get_first_line

# Functions whose arguments are numbers, and those whose arguments share one type.
NUMERIC_FUNCTIONS = re.compile(
    r"isnan|nanvl|abs|b?round|rint|floor|ceil(ing)?|sign(um)?|sqrt|exp|ln|log(2|10|1p)?|pow(er)?"
    r"|p?mod"
)
_GENERIC_FUNCTIONS = re.compile(r"coalesce|nvl|ifnull|nullif|greatest|least")
_OPERATOR = re.compile(r"[<>=!]+|[-+*/%(]|not|in|is|between|div")
_NUMBER = re.compile(r"\.?\d[\d.]*(e[-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:([ t]).*)?")
_QUOTED_DATE = re.compile(r"""['"](\d{4})-(\d\d)-(\d\d)['"]""")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905


@dataclass(frozen=True)
class FilterContext:
    """The options for compiling a filter, and the values that its error messages include."""

    source_name: str
    where: str  # the filter as the user wrote it
    columns: Sequence[str]  # the source's columns
    # Checking `dt = '2027-01-02'` takes a scan, which would defeat a columnar source's pruning.
    checks_date_equality: bool = True
    nan_is_null: bool = False  # whether the reader returns NaN as null, as for JSON Lines


class FunctionCall(NamedTuple):
    """The call that encloses a token. `name` is empty if there is none."""

    name: str
    argument_tokens: list[str]  # of the other arguments, outside any nested parentheses


# SQL predicates that every non-null value must satisfy, by column name and expected type.
_ValueChecks = dict[tuple[str, str], str]


def compile_condition(frame: DataFrame, condition: str, context: FilterContext) -> str:
    """Return SQL in which each string column is cast to the type that its use implies.

    Raise InputError if the SQL is invalid, or if a value does not have that type.
    """
    string_columns = {
        field.name.lower() for field in frame.schema if isinstance(field.dataType, T.StringType)
    }
    sql, checks = _insert_casts(condition, string_columns, context)
    _validate_predicate(frame, sql, context)
    _validate_values(frame, checks, context)
    return sql


def _insert_casts(
    condition: str, string_columns: Collection[str], context: FilterContext
) -> tuple[str, _ValueChecks]:
    """Return `condition` in parentheses with `string_columns` cast, and checks on their values."""
    tokens = list_lowercase_tokens(condition)
    checks: _ValueChecks = {}
    sql = condition
    # Edit from right to left, so that the offsets of the remaining tokens stay valid.
    for index, (name, start, end) in reversed(list(enumerate(tokenize_condition(condition)))):
        before = tokens[:index][::-1]  # nearest first
        after = tokens[index + 1 :]
        is_call_or_path = before[:1] == ["."] or after[:1] in (["("], ["."])
        if unquote_name(name) not in string_columns or is_call_or_path:
            continue
        literal = (
            _find_compared_literal(after)
            or _find_compared_literal(list(takewhile(lambda token: token != "(", before)))
            or ""
        )
        call = find_call(tokens, index)
        is_number = _is_numeric_argument(call) or _is_factor(before, after)
        is_condition = _is_condition(before, after)
        if date := _DATE.fullmatch(literal):
            pattern = _build_iso_date_pattern(time_separator=date[1])
            checks[name, f"a date written like {literal.upper()}"] = f"{name} RLIKE '{pattern}'"
        elif literal or is_condition or is_number:
            sql_type = _select_cast_type(literal, is_condition)
            cast = f"try_cast({name} AS {sql_type})"
            expected_type = "true or false" if sql_type == "BOOLEAN" else "a number"
            checks[name, expected_type] = f"{cast} IS NOT NULL"
            if call.name == "isnan" and context.nan_is_null:
                cast = f"coalesce({cast}, CAST('NaN' AS DOUBLE))"
            sql = sql[:start] + cast + sql[end:]
        elif context.checks_date_equality or _is_negated(before, after):
            # The same date in another format would compare as unequal, with no error.
            for date in _list_equal_dates(before, after):
                checks[name, f"a date written like {date[0][1:-1]}"] = (
                    f"{name} = {date[0]} OR NOT lower({name}) RLIKE '{_build_date_pattern(date)}'"
                )
    return f"({sql})", checks


def _select_cast_type(literal: str, is_condition: bool) -> str:
    if is_condition or literal in ("true", "false"):
        return "BOOLEAN"
    # A double cannot represent every integer of 16 or more digits.
    return "DECIMAL(38, 0)" if re.fullmatch(r"\d{16,}", literal) else "DOUBLE"


def _validate_predicate(frame: DataFrame, sql: str, context: FilterContext) -> None:
    """Raise InputError unless `sql` is a boolean expression on one row of `frame`."""
    with _translate_filter_errors(context):
        column = F.expr(sql)
        if not isinstance(frame.select(column).schema[0].dataType, T.BooleanType):
            raise InputError(
                ErrorCode.INVALID_FILTER,
                "{source}: the filter {filter!r} is a value, not a boolean condition.",
                source=context.source_name,
                filter=context.where,
            )
        try:  # an aggregate cannot be selected together with ungrouped columns
            frame.select("*", column.alias("_condition")).schema  # noqa: B018
        except PySparkException as error:
            raise InputError(
                ErrorCode.INVALID_FILTER,
                "{source}: the filter {filter!r} contains an aggregate function, but a filter "
                "tests one row at a time. Replace the function with its value.",
                source=context.source_name,
                filter=context.where,
            ) from error
        frame.where(column).schema  # noqa: B018


def _validate_values(frame: DataFrame, checks: _ValueChecks, context: FilterContext) -> None:
    """Raise InputError if a value in `frame` fails one of `checks`. Each check runs a job."""
    for (name, expected_type), predicate in checks.items():
        failures = frame.where(F.expr(f"{name} IS NOT NULL AND NOT ({predicate})"))
        if rows := failures.select(F.expr(name)).take(1):
            hint = "To compare it as a string, use = with a value in single quotes."
            if predicate.startswith(f"{name} = "):
                hint = "Dates are compared as strings, so the filter and rows need one format."
            raise InputError(
                ErrorCode.INVALID_FILTER,
                "{source}: the filter {filter!r} requires {column} to be {expected}, "
                "but it has the value {values:quoted}. {hint}",
                source=context.source_name,
                filter=context.where,
                column=name,
                expected=expected_type,
                values=list(rows[0]),
                hint=hint,
            )


def find_call(tokens: Sequence[str], index: int) -> FunctionCall:
    """Return the function call in which `tokens[index]` is an entire argument."""
    padded_tokens = ["", *tokens, ""]
    if padded_tokens[index] not in ("(", ",") or padded_tokens[index + 2] not in (")", ","):
        return FunctionCall("", [])
    _, right_tokens = _scan_to_parenthesis(tokens, index, step=1)
    open_index, left_tokens = _scan_to_parenthesis(tokens, index, step=-1)
    name = tokens[open_index - 1] if open_index > 0 else ""
    return FunctionCall(name, right_tokens + left_tokens)


def _scan_to_parenthesis(tokens: Sequence[str], start: int, step: int) -> tuple[int, list[str]]:
    """Scan right (`step` 1) or left (`step` -1) from `start` to the enclosing parenthesis.

    Return its index, and the scanned tokens that are outside nested parentheses.
    """
    opening, closing = ("(", ")") if step > 0 else (")", "(")
    scanned_tokens = []
    depth = 0
    index = start + step
    while 0 <= index < len(tokens) and (depth or tokens[index] != closing):
        if tokens[index] == opening:
            depth += 1
        elif tokens[index] == closing:
            depth -= 1
        if not depth:
            scanned_tokens.append(tokens[index])
        index += step
    return index, scanned_tokens


def _is_numeric_argument(call: FunctionCall) -> bool:
    if _GENERIC_FUNCTIONS.fullmatch(call.name):
        return any(map(_NUMBER.fullmatch, call.argument_tokens))
    return NUMERIC_FUNCTIONS.fullmatch(call.name) is not None


def _is_condition(before: Sequence[str], after: Sequence[str]) -> bool:
    """Return whether a name stands alone as an operand of AND, OR or NOT, or as the filter."""
    previous = next((token for token in before if token != "("), "and")
    following = next((token for token in after if token != ")"), "and")
    ends_operand = following in ("and", "or") or (after[0] == ")" and before[:1] != ["("])
    return previous in ("and", "or", "not") and ends_operand


def _is_negated(before: Sequence[str], after: Sequence[str]) -> bool:
    previous = next((token for token in before if token != "("), "")
    return bool({previous, *after[:1]} & {"!=", "<>", "not", "!"})


def _is_factor(before: Sequence[str], after: Sequence[str]) -> bool:
    return bool({*before[:1], *after[:1]} & {"*", "/", "%"})


def _find_compared_literal(adjacent_tokens: Sequence[str]) -> str | None:
    """Return the number, boolean or date after the operators that `adjacent_tokens` start with.

    A quoted literal counts only in an ordering comparison, since string equality needs no cast.
    """
    operators = list(takewhile(_OPERATOR.fullmatch, adjacent_tokens))
    if not operators or len(operators) == len(adjacent_tokens):
        return None
    literal = adjacent_tokens[len(operators)]
    if {"<", ">", "<=", ">=", "between"} & set(operators):
        literal = literal.strip("'\"")
    if _NUMBER.fullmatch(literal) or _DATE.fullmatch(literal) or literal in ("true", "false"):
        return literal
    return None


def _list_equal_dates(before: Sequence[str], after: Sequence[str]) -> list[re.Match[str]]:
    """Return the quoted dates that a column is compared with by =, != or IN."""
    operands = [
        tokens[1]
        for tokens in (before, after)
        if len(tokens) > 1 and tokens[0] in ("=", "==", "!=", "<>", "<=>")
    ]
    if "in" in after[:2]:
        operands += takewhile(lambda token: token != ")", after)
    return [date for operand in operands if (date := _QUOTED_DATE.fullmatch(operand))]


def _build_iso_date_pattern(time_separator: str | None) -> str:
    """Return a regular expression for an ISO date, with an optional time after `time_separator`."""
    time = f"{time_separator.upper()}[0-9]{{2}}:[0-9]{{2}}.*" if time_separator else "[ T].*"
    return f"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}({time})?$"


def _build_date_pattern(date: re.Match[str]) -> str:
    """Return a regular expression for the date in any usual field order, with an optional time."""
    year = date[1]
    month = int(date[2])
    day_pattern = f"0?{int(date[3])}"
    month_pattern = f"(0?{month}|{_MONTHS[(month - 1) % 12]}[a-z]*)"
    year_pattern = f"({year[:2]})?{year[2:]}"
    field_orders = (
        (year, month_pattern, day_pattern),
        (month_pattern, day_pattern, year_pattern),
        (day_pattern, month_pattern, year_pattern),
    )
    alternatives = ["[-/., ]+".join(fields) for fields in field_orders]
    alternatives.append("".join(date.groups()))
    return f"^ *({'|'.join(alternatives)})([ t].*)?$"


@contextmanager
def _translate_filter_errors(context: FilterContext) -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        # Sail may append a dump of its own data structures.
        cause = re.sub(
            r"[:\s]*\b[A-Z]\w+(\(| \{ )[A-Za-z]\w*(\(|:| \{).*", "", get_first_line(error)
        )
        raise InputError(
            ErrorCode.INVALID_FILTER,
            "{source}: cannot apply the filter {filter!r} ({cause}). "
            "The columns are {columns:quoted}, and a string literal needs single quotes.",
            source=context.source_name,
            filter=context.where,
            cause=cause[:200],
            columns=list(context.columns),
        ) from error
