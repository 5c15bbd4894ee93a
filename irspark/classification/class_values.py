"""Normalising class values, and detecting those that are placeholders, lists or scores.

The terms variant and key are defined in `label_encoding`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping

from irspark.datasets import Dataset
from irspark.datasets.casting import LIST_LITERAL_PATTERN
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.read_options import NO_COLUMN

FRACTION_PATTERN = r"^\s*[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*([eE]-[0-9]+)?\s*$"
# Several numbers in one text value, with or without brackets.
VECTOR_PATTERN = r"[\[({].*[0-9]|[0-9]\.[0-9]+[\s,;|]+[-+]?[0-9]*\.[0-9]"
POSITIVE_BY_NEGATIVE = {
    "0": "1",
    "false": "true",
    "no": "yes",
    "f": "t",
    "n": "y",
    "neg": "pos",
    "negative": "positive",
}
BIT_BY_KEY = dict.fromkeys(POSITIVE_BY_NEGATIVE, "0") | dict.fromkeys(
    POSITIVE_BY_NEGATIVE.values(), "1"
)
NULL_WORDS = ("nan", "null", "n/a", "<na>", "na", "\\n", "n.a", "(blank)", "(null)", "<null>")
# Matches lower-case errors in any locale: #ref!, #name?, #n/a, #nv, LibreOffice's err:502, ####.
SPREADSHEET_ERROR_PATTERN = (
    r"#[^ #]{2,20}[!?]|#n[/.]?[abdv]|#n\.?v\.?t|#getting.data|#{3,}|(?:err|fehler): ?[0-9]{3}"
)
KEEP_SPELLINGS_HINT = Message(
    "If they are classes exactly as written, use {option:spellings=keep}."
)
MISSING_PREDICTION_HINT = Message(
    "To count a row with no prediction as wrong, use {option:missing_prediction=wrong}."
)

# These words are classes only if both the labels and the predictions have them.
_UNASSIGNED_WORDS = ("undefined", "unlabeled", "unlabelled", "tbd", "todo")
_INTEGER_PATTERN = r"^\+?(-?)0*([0-9]+)(\.0+|,0)?$"
_NUMBER_PATTERN = r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?"
_BRACKETED_LIST_PATTERN = r"\{.*,.*\}|\(.*,.*\)"
_SEPARATOR_PATTERN = r"[^\w\s]+|_|\s+and\s+|\s"
_WORD_SEPARATORS = (" ", "_", "-")  # these also join the words of one class name

KeysByRole = Mapping[str, Mapping[str, str]]  # role -> variant -> key


def normalize_class(text: str) -> str:
    """Return the key of `text`, which is independent of letter case, spacing and number format."""
    visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
    lowered = unicodedata.normalize("NFKC", visible).lower()
    spaced = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", lowered)
    return re.sub(_INTEGER_PATTERN, r"\1\2", re.sub(r"(?<=\w)\.$", "", spaced))


def parse_number(key: str) -> float | None:
    """Return `key` as a number, accepting a decimal comma, or None if it is not a number."""
    return float(key.replace(",", ".")) if re.fullmatch(_NUMBER_PATTERN, key) else None


def validate_class_values(dataset: Dataset, keys: KeysByRole, array_roles: Collection[str]) -> None:
    """Raise InputError for a value that is probably not a single class."""
    list_keys = _find_list_keys({key for role_keys in keys.values() for key in role_keys.values()})
    label_keys = set(keys["label"].values())
    for role, role_keys in keys.items():
        if placeholders := find_placeholders(keys, role):
            cause = _describe_placeholders(dataset, role, placeholders, role in array_roles)
            raise _build_value_error(ErrorCode.INVALID_VALUE, dataset, role, placeholders, cause)
        if undecodable := [variant for variant in role_keys if "\ufffd" in variant]:
            cause = Message("which may not be encoded as UTF-8.")
            raise _build_value_error(ErrorCode.INVALID_ENCODING, dataset, role, undecodable, cause)
        if lists := [variant for variant, key in role_keys.items() if key in list_keys]:
            cause = Message(
                "which may be a list of classes. Write lists as arrays, in Parquet or JSON."
            )
            raise _build_value_error(ErrorCode.AMBIGUOUS_CLASSES, dataset, role, lists, cause)
        if fractions := [
            variant
            for variant, key in role_keys.items()
            if re.match(FRACTION_PATTERN, key) and key not in label_keys
        ]:
            cause = _describe_fractions(dataset, role, role in array_roles)
            raise _build_value_error(ErrorCode.AMBIGUOUS_SCORES, dataset, role, fractions, cause)


def _build_value_error(
    code: ErrorCode, dataset: Dataset, role: str, variants: list[str], cause: Message
) -> InputError:
    return InputError(
        code,
        "{source}: {column!r} contains {values:quoted}, {cause} {hint}",
        source=dataset.source_name,
        column=dataset.roles[role],
        values=variants[:3],
        cause=cause,
        hint=KEEP_SPELLINGS_HINT,
    )


def _describe_placeholders(
    dataset: Dataset, role: str, placeholders: list[str], is_array: bool
) -> Message:
    if is_array:
        hint = Message("Correct those arrays.")
    elif role == "predicted":
        hint = MISSING_PREDICTION_HINT
    else:
        hint = Message(
            "Correct those rows, or exclude them with {option:table_where={filter}}.",
            filter=build_exclusion_filter(dataset, dataset.roles[role], placeholders[:20]),
        )
    return Message("which may mean that the class is missing. {hint}", hint=hint)


def _describe_fractions(dataset: Dataset, role: str, is_array: bool) -> Message:
    hint = build_vector_hint(dataset.roles[role]) if is_array else build_score_hint(dataset)
    return Message("which is never a label and may be a score. {hint}", hint=hint)


def find_placeholders(keys: KeysByRole, role: str) -> list[str]:
    """Return the variants in the column of `role` that represent a missing class."""
    all_keys = {key for role_keys in keys.values() for key in role_keys.values()}
    shared_keys = all_keys.intersection(*(role_keys.values() for role_keys in keys.values()))
    shared_variants = set.intersection(*map(set, keys.values()))
    # If a symbol such as `+` or `,` is a class, then `-` and `?` are classes too.
    symbols = {key for key in all_keys if not any(map(str.isalnum, key))}
    blank_symbols = {key for key in symbols if re.fullmatch(r"[-?.\u2013\u2014]*", key)}
    has_symbol_classes = any(
        not re.fullmatch(SPREADSHEET_ERROR_PATTERN, key) for key in symbols - blank_symbols
    )
    return [
        variant
        for variant, key in keys[role].items()
        if key in NULL_WORDS
        or re.fullmatch(SPREADSHEET_ERROR_PATTERN, key)
        or (key in blank_symbols and not has_symbol_classes)
        or (key in _UNASSIGNED_WORDS and (key not in shared_keys or len(keys) == 1))
        or (variant == "None" and variant not in shared_variants)
    ]


def build_vector_hint(column: str) -> Message:
    """Return the message that explains how to extract a score from the vectors in `column`."""
    return Message(
        "{column!r} is not a single number per row, so it cannot be the score. Add a column with "
        "the positive class's element, such as {column}[1] or Spark ML's "
        "vector_to_array({column})[1], and name it with score=COLUMN.",
        column=column,
    )


def build_score_hint(dataset: Dataset) -> Message:
    """Return the hint to read the column of predictions as scores."""
    read_options = dataset.fragments[0].read_options
    roles = {"score": dataset.roles["predicted"]}
    if "predicted" in read_options.named_columns:
        roles["predicted"] = NO_COLUMN
    return Message(
        "If the predictions are scores, use {columns_option}.",
        columns_option=read_options.format_columns_option(roles),
    )


def build_exclusion_filter(dataset: Dataset, column: str, values: Collection[str]) -> str:
    """Return the current `table_where` condition, extended to exclude `values` of `column`."""
    identifier = (
        column if re.fullmatch(r"[A-Za-z_]\w*", column) else f"`{column.replace('`', '``')}`"
    )
    escaped = (value.replace("\\", "\\\\").replace("'", "\\'") for value in values)
    literals = ", ".join(f"'{value}'" for value in escaped)
    condition = f"{identifier} IS NULL OR {identifier} NOT IN ({literals})"
    if dataset.snapshot.where:
        return f"({dataset.snapshot.where}) AND ({condition})"
    return condition


def _find_list_keys(keys: Collection[str]) -> set[str]:
    """Return the keys that look like several classes joined by any separator."""
    list_keys = {
        key
        for key in keys
        if re.match(LIST_LITERAL_PATTERN, key) or re.fullmatch(_BRACKETED_LIST_PATTERN, key)
    }
    tokens_by_separator: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for key in keys:
        if re.fullmatch(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?", key):  # a number, or a code such as 1.2.3
            continue
        for separator in set(re.findall(_SEPARATOR_PATTERN, key)):
            tokens = [normalize_class(token.strip()) for token in key.split(separator)]
            tokens = [token for token in tokens if token]
            if len(set(tokens)) > 1 or (tokens[1:] and separator not in _WORD_SEPARATORS):
                tokens_by_separator[separator][key] = tokens
    for separator, tokens_by_key in tokens_by_separator.items():
        matches = _find_joined_classes(separator, tokens_by_key, keys)
        # Among many names of several words, a few consist of other classes by chance.
        if separator not in _WORD_SEPARATORS or 2 * len(matches) >= len(tokens_by_key):
            list_keys |= matches
    return list_keys


def _find_joined_classes(
    separator: str, tokens_by_key: Mapping[str, list[str]], keys: Collection[str]
) -> set[str]:
    """Return the keys whose tokens are classes, or occur in another order in another key."""
    token_orders = defaultdict(set)
    for tokens in tokens_by_key.values():
        token_orders[frozenset(tokens)].add(tuple(tokens))
    matches = set()
    for key, tokens in tokens_by_key.items():
        is_class = [token in keys for token in tokens]
        is_numeric = all(token.isdecimal() for token in tokens)
        # These separators are so rare within a class name that one known class is sufficient.
        is_list_separator = (
            separator in (";", "|", "||", "#", "\t", "\n")
            or (separator == " " and is_numeric)
            or (separator == "," and ", " not in key and not re.match(FRACTION_PATTERN, key))
        )
        # A hyphen or a slash often indicates a direction, as in en-de and de-en.
        is_reordered = len(token_orders[frozenset(tokens)]) > 1 and (
            is_list_separator or separator in (",", "+", "&")
        )
        if all(is_class) or (is_list_separator and any(is_class)) or is_reordered:
            matches.add(key)
    return matches
