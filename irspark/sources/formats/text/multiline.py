"""CSV records that span several lines, because a quoted field contains a line break."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile

from irspark.errors import ErrorCode, InputError, Message, quote_values
from irspark.sources.text_dialect import SPACE, TextDialect, resembles_data_row

_MAX_FIELD_LENGTH = 1 << 26


def has_multiline_field(body: Sequence[str], separator: str, names: Sequence[str]) -> bool:
    """Return whether a quoted field in `body` continues past the end of its line."""
    if separator == SPACE:
        return False
    unclosed_field = re.compile(rf'(^|{re.escape(separator)}) *"([^"]|"")*$')
    if not any(line.count('"') % 2 and unclosed_field.search(line) for line in body):
        return False
    # In a TSV whose lines are all complete rows, an unclosed quote is an ordinary character.
    return separator != "\t" or any(line.count("\t") < len(names) - 1 for line in body)


def join_multiline_records(
    source_name: str,
    lines: Iterable[str],
    dialect: TextDialect,
    is_declared_multiline: bool,
    format_option: str | None,
) -> Iterator[str]:
    """Yield one string for each CSV record, from the header on, joining the lines that it spans.

    Unless the user gave the format csv-multiline (`is_declared_multiline`), raise InputError if a
    continuation line resembles a row, because an unclosed quote may have caused it.
    """
    record_lines: list[str] = []

    def iterate_lines() -> Iterator[str]:
        for line in dropwhile(
            lambda line: line.lstrip("\ufeff") != dialect.header_lines[-1], lines
        ):
            record_lines.append(line)
            yield line.lstrip("\ufeff") + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_LENGTH))
    reader = csv.reader(
        iterate_lines(), delimiter=dialect.separator, skipinitialspace=True, strict=True
    )
    try:
        for _ in reader:
            if not is_declared_multiline and len(record_lines) > 1:
                _validate_continuation_lines(source_name, record_lines, dialect, format_option)
            yield "\n".join(record_lines)
            record_lines.clear()
    except csv.Error as error:
        raise InputError(
            ErrorCode.MALFORMED_RECORD,
            "{source}: the record that starts with {line} is not valid CSV ({cause}). "
            "Check its quotes.",
            source=source_name,
            line=quote_values(record_lines[:1]),
            cause=str(error),
        ) from error


def _validate_continuation_lines(
    source_name: str, record_lines: Sequence[str], dialect: TextDialect, format_option: str | None
) -> None:
    """Raise InputError if any of `record_lines` after the first resembles a complete row."""
    for line in record_lines[1:]:
        fields = line.split(dialect.separator)
        has_row_width = len(fields) == len(dialect.columns)
        if has_row_width and resembles_data_row(fields, record_lines, dialect.separator):
            hint = Message(
                "If that line is part of the field, give {option:{name}=csv-multiline}.",
                name=format_option,
            )
            raise InputError(
                ErrorCode.MALFORMED_RECORD,
                "{source}: in the record that starts with {line}, a quoted field includes the line "
                "{continuation_line}, which looks like a row. Check for an unclosed quote. {hint}",
                source=source_name,
                line=quote_values(record_lines[:1]),
                continuation_line=quote_values([line]),
                hint=hint if format_option else "",
            )
