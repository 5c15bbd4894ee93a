"""Tokenizing a SQL row filter, to validate it and to split it into conjuncts.

sqlglot's parser is not used: it lacks some of Spark's syntax, and the engine must receive the
user's own text. sqlglot is imported only when a filter is given, because the import is slow.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from irspark.errors import ErrorCode, InputError, Message

if TYPE_CHECKING:
    from sqlglot.tokens import Tokenizer

# Adjacent sqlglot tokens that form one token: an operator such as <=>, or a number such as .5.
_COMPOUND_TOKEN = re.compile(r"[<>=!]+|\.\d+([eE][-+]?\d+)?")
_SUFFIXED_DECIMAL = re.compile(r"(\d+)(\.)(.*[^\W\d])")  # as in 1.5D
_IDENTIFIER = re.compile(r"[^\W\d]\w*|`.*`", re.DOTALL)
_SUBQUERY_KEYWORDS = {"select", "table", "from", "values", "with"}
# These functions run code, generate rows, or select different rows on each read of the source.
_FORBIDDEN_FUNCTIONS = re.compile(
    r"(try_)?reflect|java_method|identifier|secret|try_secret|rand(n|om|str)?|uniform|uuid|shuffle"
    r"|monotonically_increasing_id|spark_partition_id|input_file_\w+|now|curdate|getdate"
    r"|(pos)?explode(_outer)?|inline(_outer)?|stack|json_tuple"
)
_CURRENT_TIME_KEYWORDS = re.compile(r"current_(date|time|timestamp)|localtimestamp")
# A statement separator, comments and variable substitution. sqlglot reads {# as a comment.
_FORBIDDEN_TOKENS = {";", "--", "/*", "{#", "$"}
_UNQUOTED_DATE = re.compile(r"(?<![\w.])\d{4} ([-/]) \d\d? \1 \d\d?\b")  # in space-joined tokens


class Token(NamedTuple):
    """A token as it is written, and its character offsets in a condition."""

    text: str
    start: int
    end: int


class Reference(NamedTuple):
    """A dotted name such as a.b.c, and its character offsets in a condition."""

    start: int
    end: int
    identifiers: list[str]


@cache
def _create_tokenizer_class() -> "type[Tokenizer]":
    """Return sqlglot's Spark tokenizer, configured to give one token for each word."""
    from sqlglot.dialects.spark import Spark

    class FilterTokenizer(Spark.Tokenizer):
        # Without keywords, ORDER BY is two tokens, and a column named `show` starts no command.
        KEYWORDS = {}  # noqa: RUF012

    return FilterTokenizer


def tokenize_condition(condition: str) -> list[Token]:
    """Return the tokens of `condition`. A comment is represented by its opening delimiter.

    Raise sqlglot's TokenError for an unterminated literal, which `validate_condition` rejects.
    """
    tokens: list[Token] = []
    previous_end = 0
    for sqlglot_token in _create_tokenizer_class()(dialect="spark").tokenize(condition):
        start, end = sqlglot_token.start, sqlglot_token.end + 1
        tokens += _tokenize_comment(condition, previous_end, start)
        if tokens and (match := _COMPOUND_TOKEN.fullmatch(condition, tokens[-1].start, end)):
            tokens[-1] = Token(match[0], *match.span())
        elif match := _SUFFIXED_DECIMAL.fullmatch(condition, start, end):
            # The integer part is a token, so that a string column compared with it is cast.
            tokens += [Token(match[group], *match.span(group)) for group in (1, 2, 3)]
        else:
            tokens.append(Token(condition[start:end], start, end))
        previous_end = end
    return tokens + _tokenize_comment(condition, previous_end, len(condition))


def _tokenize_comment(condition: str, start: int, end: int) -> list[Token]:
    """Return the delimiter of any comment in `condition[start:end]`, which sqlglot skipped."""
    comment = condition[start:end].lstrip()
    comment_start = end - len(comment)
    return [Token(comment[:2], comment_start, comment_start + 2)] if comment else []


def list_lowercase_tokens(condition: str) -> list[str]:
    return [token.text.lower() for token in tokenize_condition(condition)]


def unquote_name(token: str) -> str:
    """Return an identifier without its backticks, in lower case."""
    return _strip_backticks(token).lower()


def _strip_backticks(token: str) -> str:
    return token[1:-1].replace("``", "`") if token[0] == "`" else token


def list_references(condition: str) -> list[Reference]:
    """Return the names in `condition` that have at least two dot-separated identifiers."""
    references: list[Reference] = []
    tokens = tokenize_condition(condition)
    for index, token in enumerate(tokens):
        if not _IDENTIFIER.fullmatch(token.text):
            continue
        name = _strip_backticks(token.text)
        if index == 0 or tokens[index - 1].text != ".":
            references.append(Reference(token.start, token.end, [name]))
        elif references and index > 1 and references[-1].end == tokens[index - 2].end:
            parent = references.pop()
            references.append(Reference(parent.start, token.end, [*parent.identifiers, name]))
    return [reference for reference in references if len(reference.identifiers) > 1]


def list_referenced_columns(condition: str, columns: Sequence[str]) -> list[str]:
    """Return the distinct `columns` that occur as a token of `condition`, ignoring case."""
    names = {unquote_name(token.text) for token in tokenize_condition(condition)}
    return [column for column in dict.fromkeys(columns) if column.lower() in names]


def validate_condition(option: str | None, condition: str) -> None:
    """Raise InputError unless `condition` is one deterministic expression on a single row.

    `option` is the keyword of the option that gave `condition`, or None if no single option did.
    """
    if problem := _find_problem(condition):
        raise InputError(
            ErrorCode.INVALID_FILTER,
            "{origin} {filter!r}: {problem}",
            origin=Message("{option:{name}}", name=option) if option else "The filter",
            filter=condition,
            problem=problem,
        )


def _find_problem(condition: str) -> Message | None:
    """Return the reason that `condition` is not a valid filter, or None."""
    from sqlglot.errors import TokenError

    try:
        tokens = list_lowercase_tokens(condition)
    except TokenError:
        return Message("a quote or a comment is not closed, or a hexadecimal literal is invalid.")
    padded_tokens = ["", *tokens, ""]
    depth = 0
    for index in range(len(tokens)):
        previous_token, token, next_token = padded_tokens[index : index + 3]
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if token == "over" and previous_token in (")", "nulls"):
            return Message(
                "a filter tests one row at a time, so it cannot contain a window function (OVER). "
                "Store the function's value as a column, and filter on it."
            )
        if _lacks_operand(previous_token, token, next_token):
            return Message("a condition is missing beside {token!r}.", token=token)
        if depth < 0 or _is_forbidden_token(previous_token, token, next_token):
            return Message(
                "a filter is one deterministic condition on the source's columns, so it cannot "
                "contain {token!r} there. In a nightly config, {{date}} is the evaluation date.",
                token=token,
            )
    unquoted_text = " ".join(token for token in tokens if token[-1] not in "'\"`")
    if match := _UNQUOTED_DATE.search(unquoted_text):
        return Message(
            "the date {date} is unquoted, so SQL evaluates it as the arithmetic {expression}. "
            "Put it in single quotes: '{date}'.",
            date=match[0].replace(" ", ""),
            expression=match[0],
        )
    return Message("a parenthesis is not closed.") if depth else None


def _lacks_operand(previous_token: str, token: str, next_token: str) -> bool:
    """Return whether `token` is an AND, an OR or a parenthesis with nothing where it needs it."""
    starts_condition = previous_token in ("", "(", "and", "or")
    if token == "(":
        return starts_condition and next_token == ")"
    is_operator = token in ("and", "or") and previous_token != "."
    return is_operator and (starts_condition or next_token in ("", ")"))


def _is_forbidden_token(previous_token: str, token: str, next_token: str) -> bool:
    if next_token == "(" and _FORBIDDEN_FUNCTIONS.fullmatch(token.strip("`")):
        return True
    if token == "select" or (previous_token == "(" and token in _SUBQUERY_KEYWORDS):
        return True
    return token in _FORBIDDEN_TOKENS or _CURRENT_TIME_KEYWORDS.fullmatch(token) is not None


def split_conjuncts(condition: str) -> list[str]:
    """Split `condition` at its top-level ANDs, into conditions whose conjunction equals it."""
    tokens = tokenize_condition(condition)
    depth = 0  # of parentheses and CASE ... END
    top_level_count = 0  # of the tokens after which `depth` is 0
    in_between = False  # whether the next top-level AND belongs to a BETWEEN
    separators = []
    for token in tokens:
        word = token.text.lower()
        if word in ("(", "case"):
            depth += 1
        elif word in (")", "end"):
            depth -= 1
        if depth:
            continue
        top_level_count += 1
        if word == "or":
            return [condition]
        if word == "between":
            in_between = True
        elif word == "and" and in_between:
            in_between = False
        elif word == "and":
            separators.append(token)
    is_parenthesized = top_level_count == 1 and tokens[0].text == "("
    if is_parenthesized:
        return split_conjuncts(condition[tokens[0].end : tokens[-1].start])
    if depth or not separators:
        return [condition]
    starts = [0, *(separator.end for separator in separators)]
    ends = [*(separator.start for separator in separators), len(condition)]
    return [
        conjunct
        for start, end in zip(starts, ends, strict=True)
        for conjunct in split_conjuncts(condition[start:end].strip())
    ]
