"""Infer a delimited file's dialect from a header that has known column names."""

from collections.abc import Sequence

from irspark.errors import ErrorCode, InputError
from irspark.sources.formats.text.multiline import has_multiline_field
from irspark.sources.read_options import ReadOptions
from irspark.sources.text_dialect import (
    SPACE,
    TextDialect,
    is_comment,
    is_number,
    resembles_data_row,
    split_and_trim,
    split_line,
)

MAX_PREAMBLE_LINES = 50  # The header is searched for within this many lines.
_SAMPLE_ROW_COUNT = 20


def detect_from_header(
    source_name: str, lines: Sequence[str], separators: str, read_options: ReadOptions
) -> TextDialect | None:
    """Return the dialect of the first header with known column names, or None if there is none."""
    for index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
        body = lines[index + 1 :]
        for separator in separators:
            names = _parse_header(line, body, separator, read_options)
            if names is None:
                continue
            _validate_title_lines(source_name, lines, index, len(names), separator)
            names = _name_index_columns(names, body, separator)
            is_declared_multiline = read_options.format == "csv-multiline"
            return TextDialect(
                separator,
                columns=tuple(names),
                header_lines=tuple(lines[: index + 1]),
                is_multiline=is_declared_multiline or has_multiline_field(body, separator, names),
            )
    return None


def _parse_header(
    line: str, body: Sequence[str], separator: str, read_options: ReadOptions
) -> list[str] | None:
    """Return the column names in `line`, or None if it is not a header for the lines in `body`."""
    if is_comment(line):
        names = split_and_trim(line.lstrip("# \t"), separator)
        # In the TREC formats such a line is a comment, and the column positions are fixed.
        is_trec_comment = separator == SPACE and len(names) != 3
        if is_trec_comment or not read_options.is_known_column(names[0]):
            return None
    else:
        names = split_and_trim(line, separator)
    return names if _is_header(names, body, separator, read_options) else None


def _is_header(
    names: list[str], body: Sequence[str], separator: str, read_options: ReadOptions
) -> bool:
    known_count = sum(map(read_options.is_known_column, names))
    min_known_count = 1 if read_options.dataset_role == "queries" and separator != SPACE else 2
    if known_count < min_known_count or len(names) < 2:
        return False
    # A title may also contain the words "query" and "score", but the rows' widths do not match it.
    row_widths = [len(split_line(line, separator)) for line in body[:_SAMPLE_ROW_COUNT]]
    if separator == SPACE:
        return known_count * 2 >= len(names) and (not row_widths or len(names) in row_widths)
    if known_count < 2 and any(map(is_number, names)):
        return False
    return not row_widths or max(row_widths) > 1


def _validate_title_lines(
    source_name: str, lines: Sequence[str], header_index: int, column_count: int, separator: str
) -> None:
    """Raise InputError if a line before `header_index`, which is skipped, resembles a row."""
    body = lines[header_index + 1 :]
    for title in lines[:header_index]:
        fields = split_and_trim(title, separator)
        if len(fields) != column_count:
            continue
        if resembles_data_row(fields, body, separator, default=not title.startswith("#")):
            raise InputError(
                ErrorCode.MALFORMED_RECORD,
                "{source}: the line {lines:quoted} looks like a data row, but is above the header "
                "{header_lines:quoted}. Move the header to the top.",
                source=source_name,
                lines=[title],
                header_lines=[lines[header_index]],
            )


def _name_index_columns(names: list[str], body: Sequence[str], separator: str) -> list[str]:
    """Return `names` with "column N" for each unnamed column that is not just a row number.

    pandas writes its index without a name, and that index may contain the query ids.
    """
    rows = [split_line(line, separator) for line in body[:_SAMPLE_ROW_COUNT]]
    has_multi_index = names[:2] == ["", ""]
    column_names = list(names)
    for index, name in enumerate(names):
        if name:
            continue
        values = [row[index] for row in rows if index < len(row) and row[index]]
        if values and (has_multi_index or not all(map(str.isdecimal, values))):
            column_names[index] = f"column {index + 1}"
    return column_names
