"""Split delimited lines into fields, with SQL expressions that the engine evaluates.

The engines' CSV readers differ on malformed lines, and drop some or turn them into nulls. This
parser flags a malformed line instead, so that validation can report its text. Every rule depends
on a single line only.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.sources.formats.text.line_reader import IS_VALID_COLUMN, has_nul_byte
from irspark.sources.text_dialect import SPACE, TextDialect

_WHITESPACE = " \t"
_NORMALIZED_COLUMN = "normalized_line"


class _SplitLines(NamedTuple):
    frame: DataFrame
    get_field: Callable[[int], Column]  # Returns the text of the field at a zero-based index.
    is_well_formed: Column  # Whether the line has the dialect's number of fields.


def parse_delimited_lines(
    lines: DataFrame, dialect: TextDialect, column_names: Sequence[str]
) -> DataFrame:
    """Return the data rows of `lines`, with `column_names` as f0, f1, ... and IS_VALID_COLUMN.

    An empty field becomes null.
    """
    line = F.col("line")
    if dialect.header_lines:  # This also drops the repeated headers of concatenated files.
        lines = lines.where(~line.isin(*dialect.header_lines))
    lines = lines.where(~_is_blank_or_comment(line, dialect))
    split_lines = _split_on_whitespace if dialect.separator == SPACE else _split_on_separator
    lines, get_field, is_valid = split_lines(lines, dialect)
    if dialect.has_trec_tag:
        is_valid &= _has_aligned_trec_fields(get_field)
    is_valid &= ~has_nul_byte(line)
    if dialect.header_lines:  # Sail may apply a user's filter before it drops the header.
        is_valid &= F.when(line.isin(*dialect.header_lines), "header").isNull()
    if not dialect.is_trec:
        is_valid &= ~line.rlike("^[ \t]*#")
    if dialect.header_lines and len(column_names) < 3:
        # With no numeric column to fail its cast, another file's header would pass as a row.
        is_valid &= ~(get_field(0).isin(*dialect.columns) & get_field(1).isin(*dialect.columns))
    fields = {
        f"f{index}": get_field(dialect.columns.index(name))
        for index, name in enumerate(column_names)
    }
    empty_as_null = {alias: F.when(F.col(alias) != "", F.col(alias)) for alias in fields}
    return lines.withColumns({**fields, IS_VALID_COLUMN: is_valid}).withColumns(empty_as_null)


def _has_aligned_trec_fields(get_field: Callable[[int], Column]) -> Column:
    """Return false if fields after a TREC run's tag indicate a space in an id, or a second row.

    Any other text may follow the tag.
    """
    has_numeric_tag = get_field(5).rlike(r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$")
    is_shifted = has_numeric_tag | (get_field(6) == get_field(1)) | (get_field(2) == "Q0")
    # The branches are strings, because Sail evaluates every branch of a boolean conditional.
    return F.when(get_field(6) != "", F.when(is_shifted, "shifted")).isNull()


def _split_on_whitespace(lines: DataFrame, dialect: TextDialect) -> _SplitLines:
    """Normalize each line to unquoted fields separated by single tabs, and split on those."""
    line = F.col("line")
    width = len(dialect.columns)
    spaces_as_tabs = F.replace(line, F.lit(" "), F.lit("\t"))
    lines = lines.withColumn(
        _NORMALIZED_COLUMN, F.when(line.contains("\t"), line).otherwise(spaces_as_tabs)
    )
    tabbed = F.col(_NORMALIZED_COLUMN)
    # If tabs alone separate all the fields, a space belongs to a field.
    is_tab_separated = tabbed.rlike(f"^(?:[ \t]*[^ \t][^\t]*\t){{{width - 1}}}[ \t]*[^ \t]")
    collapsed = F.when(is_tab_separated, F.regexp_replace(tabbed, " *\t[ \t]*", "\t")).otherwise(
        F.regexp_replace(tabbed, "[ \t]+", "\t")
    )
    trimmed = F.btrim(collapsed, F.lit(_WHITESPACE))
    unquoted = F.regexp_replace(trimmed, '(^|\t)"([^"\t]*)"', "$1$2")
    # The regular expressions cost more than all other parsing, so they run only where needed.
    has_extra_whitespace = tabbed.contains(" ") | tabbed.contains("\t\t") | tabbed.startswith("\t")
    needs_cleanup = has_extra_whitespace | line.contains('"')
    lines = lines.withColumn(_NORMALIZED_COLUMN, F.when(needs_cleanup, unquoted).otherwise(tabbed))

    def get_field(index: int) -> Column:
        return F.split_part(_NORMALIZED_COLUMN, F.lit("\t"), F.lit(index + 1))

    is_well_formed = get_field(width - 1) != ""
    if not dialect.has_trec_tag:
        is_well_formed &= get_field(width) == ""
    return _SplitLines(lines, get_field, is_well_formed)


def _split_on_separator(lines: DataFrame, dialect: TextDialect) -> _SplitLines:
    """Split each line on the dialect's one-character separator, with CSV quoting."""
    line = F.col("line")
    width = len(dialect.columns)
    separator = re.escape(dialect.separator) if dialect.separator == "|" else dialect.separator
    if dialect.separator == "\t":
        padding = "[ ]*"
        # Text in a TSV is often not quoted at all, so an unmatched quote is an ordinary character.
        unquoted_field = f"[^{separator}]*"
    else:
        padding = "[ \t]*"
        unquoted_field = f'{padding}(?:[^" \t{separator}][^{separator}]*)?'
    quoted_field = f'{padding}"[^"]*(?:""[^"]*)*"{padding}'
    any_field = f"(?:{quoted_field}|{unquoted_field})"
    if dialect.has_trec_tag:
        extra_fields = f"(?:{separator}.*)?"
    else:
        extra_fields = f'(?:[ \t{separator}]|{separator}"")*'  # They must be empty.

    def build_pattern(index: int) -> str:
        """Return a regular expression for a valid line that captures the field at `index`."""
        pattern = f"^(?:{any_field}{separator}){{{index}}}({any_field})"
        if index < width:
            pattern += f"(?:{separator}{any_field}){{{width - 1 - index}}}{extra_fields}$"
        return pattern

    def get_field(index: int) -> Column:
        raw = F.btrim(F.regexp_extract(line, build_pattern(index), 1), F.lit(_WHITESPACE))
        unescaped = F.replace(raw.substr(F.lit(2), F.length(raw) - 2), F.lit('""'), F.lit('"'))
        parsed_field = F.when(raw.rlike(f"^{quoted_field}$"), unescaped).otherwise(raw)
        split_field = F.split_part(line, F.lit(dialect.separator), F.lit(index + 1))
        field = F.when(line.contains('"'), parsed_field).otherwise(split_field)
        return F.btrim(field, F.lit(_WHITESPACE))

    return _SplitLines(lines, get_field, is_well_formed=line.rlike(build_pattern(0)))


def _is_blank_or_comment(line: Column, dialect: TextDialect) -> Column:
    """Return whether `line` is an empty row or a comment.

    Outside the TREC formats, a line that starts with # and has a row's fields is not a comment.
    It is retained, and reported as malformed.
    """
    if dialect.separator == SPACE:
        separator = "[ \t]+"
        field = "[^ \t]+"
        last_field = "[ \t]+[-+0-9.,eE]+[ \t]*$"
        empty_row = "[ \t]*"
    else:
        separator = f"[{dialect.separator}]"
        field = f"[^{dialect.separator}]*"
        last_field = separator
        empty_row = f'(?:[ \t{dialect.separator}]|"")*'
    # NUL bytes may have overwritten rows, so a line that contains one is not a comment.
    is_ignored = line.rlike(f"^(?:[ \t]*#[^\\x00]*|{empty_row})$")
    if dialect.is_trec:
        return is_ignored
    middle_fields = f"(?:{separator}{field}){{{len(dialect.columns) - 2}}}"
    return is_ignored & ~line.rlike(f"^[ \t]*#{field}{middle_fields}{last_field}")
