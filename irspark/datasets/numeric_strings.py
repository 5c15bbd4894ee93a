"""Parsing numeric strings with the decimal separator that their column's values prove."""

import re
from collections.abc import Iterable, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.sources.text_dialect import TextDialect

EXACT_INTEGER_LIMIT = 2.0**53  # from this value up, two integers can round to the same double
GROUP_SEPARATORS = " '\u00a0\u202f\u2019"  # thousands separators that are never decimal separators
_AMBIGUOUS_PATTERN = "^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 is an integer or a fraction
_OPPOSITE_SEPARATOR = {".": ",", ",": "."}


def _build_grouped_pattern(separators: str, quantifier: str) -> str:
    """Return the pattern of an integer whose thousands are grouped by any of `separators`."""
    return f"[-+]?[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}}){quantifier}"


def _build_evidence_pattern(decimal_separator: str) -> str:
    """Return the pattern of the values that prove `decimal_separator`.

    For example, 0,5 and 1.234,5 and 1.234.567 each prove a decimal comma.
    """
    opposite = _OPPOSITE_SEPARATOR[decimal_separator]
    integer = f"(?:[-+]?[0-9]*|{_build_grouped_pattern(opposite + GROUP_SEPARATORS, '+')})"
    fraction = f"{integer}[{decimal_separator}][0-9]+(?:[eE][-+]?[0-9]+)?"
    return f"^(?:{fraction}|{_build_grouped_pattern(opposite, '{2,}')})$"


def find_decimal_separator(values: Iterable[str]) -> str | None:
    """Return the first decimal separator that one of `values` proves, or None.

    One value suffices, because after `normalize_numeric_string` a value with the other decimal
    separator does not parse.
    """
    for value in values:
        if re.match(_AMBIGUOUS_PATTERN, value):
            continue
        for separator in ".,":
            if re.match(_build_evidence_pattern(separator), value):
                return separator
    return None


def scan_decimal_separator(frame: DataFrame, columns: Sequence[Column]) -> str | None:
    """Like `find_decimal_separator`, but scan all rows of `columns` in one pass over `frame`."""

    def infer_separator(text: Column) -> Column:
        separator = (
            F.when(text.rlike(_AMBIGUOUS_PATTERN), None)
            .when(text.rlike(_build_evidence_pattern(".")), ".")
            .when(text.rlike(_build_evidence_pattern(",")), ",")
        )
        return F.when(text.contains(".") | text.contains(","), separator)

    separators = frame.agg(*(F.max(infer_separator(column)) for column in columns)).collect()[0]
    return next(filter(None, separators), None)


def normalize_numeric_string(
    text: Column, decimal_separator: str | None, dialect: TextDialect | None, is_count: bool
) -> Column:
    """Return `text` with a decimal point and no thousands separators, or null if it is ambiguous.

    Set `is_count` for values such as traffic. Counts are usually grouped in thousands, and other
    numbers seldom are.
    """
    field_separator = dialect.separator if dialect else None
    if not (dialect and dialect.is_trec):
        text = _remove_group_separators(text, decimal_separator, is_count)
    if is_count and not decimal_separator and field_separator in (";", "\t", "|"):
        return F.when(~text.contains("."), text)
    if decimal_separator == ",":
        return F.when(~text.contains("."), F.replace(text, F.lit(","), F.lit(".")))
    if not decimal_separator and field_separator == ";":
        # A spreadsheet separates fields by semicolons when its decimal separator is the comma.
        return F.replace(text, F.lit(","), F.lit("."))
    return text


def _remove_group_separators(text: Column, decimal_separator: str | None, is_count: bool) -> Column:
    group_separators = GROUP_SEPARATORS + _OPPOSITE_SEPARATOR.get(decimal_separator or "", "")
    integer_pattern = _build_grouped_pattern(group_separators, "+")
    is_grouped = text.rlike(f"^{integer_pattern}(?:[{decimal_separator or '.,'}][0-9]+)?$")
    ungrouped = F.regexp_replace(text, f"[{group_separators}]", "")
    if not is_count:
        ungrouped = F.when(~text.rlike(_AMBIGUOUS_PATTERN), ungrouped)
    return F.when(is_grouped, ungrouped).otherwise(text)
