"""Infer a delimited file's dialect from its rows, when no header has known column names."""

import re
from collections import Counter
from collections.abc import Sequence

from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.read_options import ReadOptions
from irspark.sources.text_dialect import (
    RANK_OR_SCORE_COLUMN,
    SPACE,
    TREC_QRELS_WIDTH,
    TREC_RUN_WIDTH,
    TextDialect,
    get_format_option,
    has_trec_iteration,
    is_number,
    resembles_data_row,
    split_and_trim,
    split_line,
)

_ID_COLUMNS = ("query_id", "doc_id")
_TREC_QRELS_COLUMNS = ("query_id", "iteration", "doc_id", "relevance")
_TREC_RUN_COLUMNS = ("query_id", "Q0", "doc_id", "rank", "score", "tag")
_ID_COLUMN_NAME = re.compile(
    r"(^|[\W_])(query|question|search|term|keyword|topic|user|doc|document|item|product|result"
    r"|page|passage|title|url|link|sku|asin|name)s?[ _-]?(id|no|text)?$|[ _-]id$"
)
_LAYOUT_DESCRIPTIONS = {
    "qrels": "Qrels have 4 (query 0 doc grade) or 3 (query doc grade).",
    "run": "A run has 6 (query Q0 doc rank score tag) or 3 (query doc rank-or-score).",
    "queries": "Add a header line.",
}


def detect_from_rows(
    source_name: str, lines: Sequence[str], separators: str, read_options: ReadOptions
) -> TextDialect:
    """Return the dialect of a file that has no header, or a header of unknown column names."""
    separator, width = _detect_separator(source_name, lines, separators, read_options)
    rows = [split_and_trim(line, separator) for line in lines]
    first_row = rows[0]
    first_row_has_number = any(map(is_number, first_row))
    if read_options.dataset_role == "table":  # Its columns have no conventional order.
        if first_row_has_number or len(set(first_row)) < width:
            raise InputError(
                ErrorCode.MISSING_COLUMN,
                "{source}: has no header above {lines:quoted}. Add one, such as "
                "label,predicted or label,score.",
                source=source_name,
                lines=[lines[0]],
            )
        return TextDialect(separator, columns=tuple(first_row), header_lines=(lines[0],))
    may_be_header = not first_row_has_number and len(first_row) == width
    if may_be_header and _has_unknown_header(lines, separator, read_options):
        # Column mapping later asks the user about the unknown names.
        return TextDialect(separator, columns=tuple(first_row), header_lines=(lines[0],))
    example_index = [_get_capped_width(row) for row in rows].index(width)
    columns = _infer_positional_columns(
        source_name, lines[example_index], rows[example_index], read_options
    )
    is_trec = width >= TREC_QRELS_WIDTH
    if is_trec and read_options.format != "trec" and not read_options.trec_first:
        trec_rows = [row for row in rows if len(row) >= TREC_QRELS_WIDTH]
        _validate_unambiguous_trec(source_name, trec_rows, read_options)
    return TextDialect(separator, columns, is_trec=is_trec)


def _detect_separator(
    source_name: str, lines: Sequence[str], separators: str, read_options: ReadOptions
) -> tuple[str, int]:
    """Return the first of `separators` that gives most `lines` the same width, and that width.

    The width must exceed 1. For the last separator, the most common width need not be a majority.
    """
    trec_line_count = sum(has_trec_iteration(split_line(line, SPACE)) for line in lines)
    is_mostly_trec = 2 * trec_line_count > len(lines)
    if SPACE in separators and is_mostly_trec and read_options.dataset_role != "queries":
        separators = SPACE
    for separator in separators:
        widths = Counter(_get_capped_width(split_and_trim(line, separator)) for line in lines)
        width, line_count = widths.most_common(1)[0]
        if width > 1 and (2 * line_count > len(lines) or separator == separators[-1]):
            return separator, width
    hint: Message | str = ""
    if format_option := get_format_option(read_options):
        hint = Message("To specify the format, give {option:{name}}.", name=format_option)
    raise InputError(
        ErrorCode.UNSUPPORTED_FORMAT,
        "{source}: found no separator in the line {lines:quoted}. Separate the fields with spaces, "
        "tabs, commas or semicolons. {hint}",
        source=source_name,
        lines=[lines[0]],
        hint=hint,
    )


def _has_unknown_header(lines: Sequence[str], separator: str, read_options: ReadOptions) -> bool:
    """Return whether a first line without numbers, and with at most one known name, is a header."""
    if read_options.dataset_role == "queries":
        return False
    first_row, *other_rows = (split_and_trim(line, separator) for line in lines)
    body = lines[1:]
    ends_with_grade = first_row[-1].lower() in read_options.grades
    may_name_values = len(first_row) > 2 and bool(other_rows) and not ends_with_grade
    if may_name_values and not resembles_data_row(first_row, body, separator, default=True):
        return True  # The first row has a word where the second row has a number.
    # A name does not recur in its own column, unless the entire header is repeated.
    recurring_indices = {
        index
        for row in other_rows
        if row != first_row
        for index, (field, name) in enumerate(zip(row, first_row, strict=False))
        if field == name
    }
    if recurring_indices & {0, 1}:
        return False
    if any(map(read_options.is_known_column, first_row[:2] if ends_with_grade else first_row)):
        return True
    if ends_with_grade or recurring_indices:
        # This suggests a data row, but a header may also end in a word such as Relevant.
        return any(_ID_COLUMN_NAME.search(name.lower()) for name in first_row[:2])
    return may_name_values and not resembles_data_row(first_row, body, separator)


def _validate_unambiguous_trec(
    source_name: str, rows: Sequence[Sequence[str]], read_options: ReadOptions
) -> None:
    """Raise InputError if `rows` could also be a table such as user, item, rating, time.

    The second TREC field may hold any value, so the width alone does not identify the format.
    """
    is_mostly_trec = 2 * sum(map(has_trec_iteration, rows)) > len(rows)
    has_mostly_unique_pairs = 10 * len({(row[0], row[1]) for row in rows}) > 9 * len(rows)
    if has_mostly_unique_pairs and not is_mostly_trec and all(is_number(row[2]) for row in rows):
        raise InputError(
            ErrorCode.AMBIGUOUS_FORMAT,
            "{source}: has no header, and in {lines:quoted} the document id could be in the second "
            "column or, as in the TREC formats, the third. Add a header line that names the "
            "columns, or give {option:{format_option}=trec} if it is the third.",
            source=source_name,
            lines=[" ".join(rows[0])],
            format_option=get_format_option(read_options),
        )


def _infer_positional_columns(
    source_name: str, line: str, fields: Sequence[str], read_options: ReadOptions
) -> tuple[str, ...]:
    """Return the column names of a headerless file, in which `line` has the typical `fields`."""
    width = _get_capped_width(fields)
    for columns in _list_positional_layouts(read_options):
        if len(columns) == width:
            return columns
    raise InputError(
        ErrorCode.AMBIGUOUS_FORMAT,
        "{source}: has no header, and its lines have {field_count} fields, as in {lines:quoted}. "
        "{layouts} {hint}",
        source=source_name,
        field_count=width,
        lines=[line],
        layouts=_LAYOUT_DESCRIPTIONS[read_options.dataset_role],
        hint=_build_width_hint(fields, read_options),
    )


def _list_positional_layouts(read_options: ReadOptions) -> list[tuple[str, ...]]:
    """Return the column names that a headerless file may have, one tuple for each width."""
    if read_options.format == "pairs":
        return [_ID_COLUMNS]
    if read_options.dataset_role == "queries":
        return [("query_id", "text")]
    if read_options.dataset_role == "qrels":
        return [(*_ID_COLUMNS, "relevance"), _TREC_QRELS_COLUMNS]
    column_by_format = {"ranks": "rank", "scores": "score"}
    column_by_order = {"rank": "rank", "score": "score", "distance": "score"}
    third_column = (
        column_by_format.get(read_options.format or "")
        or column_by_order.get(read_options.order or "")
        or RANK_OR_SCORE_COLUMN
    )
    return [(*_ID_COLUMNS, third_column), _TREC_RUN_COLUMNS[:-1], _TREC_RUN_COLUMNS]


def _build_width_hint(fields: Sequence[str], read_options: ReadOptions) -> Message | str:
    """Return advice for a headerless file whose `fields` match no positional layout."""
    dataset_role = read_options.dataset_role
    if dataset_role == "queries" or read_options.format == "pairs":
        return ""
    if len(fields) == 2:
        pairs_hint = Message(
            "If the lines are pairs of ids, add a header or give {option:{name}=pairs}.",
            name=get_format_option(read_options),
        )
        if any(map(is_number, fields)):
            return pairs_hint
        return Message(
            "If that line is a header, give its names with {columns_option}. {pairs_hint}",
            columns_option=read_options.format_columns_option({"query": "COLUMN", "doc": "COLUMN"}),
            pairs_hint=pairs_hint,
        )
    if dataset_role == "run" or _is_trec_run_row(fields):
        return Message("Are {option:qrels} and {option:run} swapped? If not, add a header line.")
    if len(fields) == 5 and is_number(fields[4]):
        return (
            "These may be trec_eval's preference judgments (query group subgroup doc level), "
            "which irspark does not score. If they are not, add a header line."
        )
    return "Add a header line."


def _is_trec_run_row(fields: Sequence[str]) -> bool:
    """Return whether `fields` has a rank and a score, and a tag, Q0 or a non-integer score."""
    if len(fields) < 5 or not all(map(is_number, fields[3:5])):
        return False
    return len(fields) > 5 or fields[1].upper() == "Q0" or not fields[4].isdecimal()


def _get_capped_width(fields: Sequence[str]) -> int:
    """Return the number of `fields`, not counting any that follow the tag of a TREC run."""
    return min(len(fields), TREC_RUN_WIDTH)
