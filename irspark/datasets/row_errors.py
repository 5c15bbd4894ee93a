"""Error messages that explain why a row or a line of a source is invalid."""

import re

from pyspark.sql import Row
from pyspark.sql import functions as F

from irspark.datasets.casting import CLASS_ROLES, ID_ROLES, CastFragment
from irspark.datasets.numeric_strings import GROUP_SEPARATORS
from irspark.errors import ErrorCode, InputError, Message, truncate_text
from irspark.sources.formats.text.line_reader import LONG_LINE_PLACEHOLDER, build_long_line_error
from irspark.sources.fragment import Fragment

_MAX_LISTED_LABELS = 30
_MAX_ROW_LENGTH = 158


def build_row_error(cast: CastFragment, row: Row) -> InputError:
    """Return the error for an invalid `row` of `cast`.

    `row` has the invalid `role`, `raw_ROLE` for each role and, for a text source, `line`.
    """
    fragment = cast.fragment
    raw_values = {name: row[f"raw_{role}"] for role, name in cast.roles.items()}
    column = cast.roles[row.role]
    reason = _describe_invalid_value(fragment, row.role, column, raw_values[column])
    is_unmapped = row.role == "grade" and _is_unmapped_label(cast, raw_values[column])
    grades_hint = _build_grades_hint(cast) if is_unmapped else ""
    if not fragment.line_description:
        cells = ", ".join(
            f"{name}={'null' if value is None else value}" for name, value in raw_values.items()
        )
        return InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: in the row {row!r}, the {role} column {column!r} {reason}.{hint}",
            source=fragment.source_name,
            row=truncate_text(cells, _MAX_ROW_LENGTH),
            role=row.role,
            column=column,
            reason=reason,
            hint=grades_hint,
        )
    if row.line == LONG_LINE_PLACEHOLDER:
        return build_long_line_error(fragment.source_name)
    line = truncate_text(row.line.replace("\ufffd\0", "\ufffd"), _MAX_ROW_LENGTH)
    line_hint = Message(
        "Each line should be {description}. Correct it, or remove it.",
        description=fragment.line_description,
    )
    if not any(raw_values.values()):
        return InputError(
            ErrorCode.MALFORMED_RECORD,
            "{source}: cannot read the line {line!r}: {reason}. {line_hint}",
            source=fragment.source_name,
            line=line,
            reason=_describe_malformed_line(row.line, is_json="jsonl" in fragment.formats),
            line_hint=line_hint,
        )
    return InputError(
        ErrorCode.INVALID_VALUE,
        "{source}: cannot read the line {line!r}: the {role} column {column!r} {reason}.{hint} "
        "{line_hint}",
        source=fragment.source_name,
        line=line,
        role=row.role,
        column=column,
        reason=reason,
        hint=grades_hint,
        line_hint=line_hint,
    )


def _is_unmapped_label(cast: CastFragment, raw_grade: str | None) -> bool:
    """Return whether the invalid `raw_grade` is a label that --grades could map to a number."""
    if not raw_grade:
        return False
    if cast.read_options.grades:
        return True
    return bool(re.match(r"\s*(?!(nan|null|inf|infinity)$)[^\W\d]", raw_grade, re.IGNORECASE))


def _build_grades_hint(cast: CastFragment) -> Message:
    unmapped = cast.rows.where(F.col("grade").isNull()).select("raw_grade").dropna().distinct()
    labels = sorted(row[0] for row in unmapped.take(_MAX_LISTED_LABELS))
    return Message(
        " The {qualifier} labels are {values:quoted}. Map each to a number with "
        "{option:grades={example}}.",
        qualifier="unmapped" if cast.read_options.grades else "non-numeric",
        values=labels,
        example=",".join(f"{label[:40]}=NUMBER" for label in labels),
    )


def _describe_invalid_value(
    fragment: Fragment, role: str, column: str, raw_value: str | None
) -> str:
    """Return the predicate of a sentence whose subject is `column`."""
    if role in ("request", "split", *CLASS_ROLES) or (role in ID_ROLES and raw_value is None):
        return "is missing or null"
    if role in ID_ROLES:
        return _describe_invalid_id(role, column, raw_value or "")
    return _describe_invalid_number(fragment, role, raw_value or "")


def _describe_invalid_id(role: str, column: str, text: str) -> str:
    if re.fullmatch(r"[-+0-9.eE]+|NaN|-?Infinity", text):
        return "is floating-point, and an id must be a string or an integer"
    reason = "holds a list or another value that is not one id. Write one row per document"
    may_be_id = role == "doc" and not re.search(r"^[\[{]|^(true|false)$", text)
    return f"{reason} or, if it is one id, name the column as doc={column}" if may_be_id else reason


def _describe_invalid_number(fragment: Fragment, role: str, text: str) -> str:
    if role in ("score", "rank") and re.fullmatch(r"[-+]?\d{16,}", text):
        return "is an integer of 2^53 or more, which would tie with adjacent integers"
    if role == "score" and fragment.is_trec and re.fullmatch(r"[-+]?\d*\.?\d+", text):
        return "is unusable, because the rank is not a number or the file mixes decimal separators"
    is_negative_weight = role == "weight" and text.startswith("-")
    if re.fullmatch(rf"[-+]?\d*([.,{GROUP_SEPARATORS}]\d+)+", text) and not is_negative_weight:
        return (
            "cannot be parsed as a number: its separator could mark decimals or "
            "thousands, or differs from that of other rows. Use a decimal point and no "
            "other separator"
        )
    return f"is null, NaN or not a {'non-negative ' if role == 'weight' else ''}number"


def _describe_malformed_line(line: str, is_json: bool) -> str:
    if "\ufffd\0" in line:
        return "its encoding is not UTF-8"
    if "\0" in line:
        return "it contains NUL bytes, as a UTF-16 or corrupt file does"
    if is_json:
        return "it is not one valid JSON object, or a key is missing or duplicated"
    if line.lstrip().startswith("#"):
        return "it could be a comment or a row; remove it, or put the id in quotes"
    if line.count('"') % 2:
        return "a quote is not closed; if fields hold line breaks, the format is csv-multiline"
    if re.search(r",\d{3}\b", line):
        return "a field is missing or extra, or a number holds a thousands separator"
    return "a field is missing or extra"
