"""Detecting the count column of a classifier's table whose rows are already aggregated."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.dataframe_utils import union_all
from irspark.datasets import Dataset
from irspark.datasets.casting import cast_fragment
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.column_names import normalize_column_name, split_words
from irspark.sources.read_options import NO_COLUMN

MAX_HEAD_ROWS = 2_000
MAX_UNUSED_COLUMNS = 8  # a table with more columns holds features, and is not aggregated

_UNIT_PATTERN = r"(row|record|sample|example|case|item|obs|observation|instance|occurrence)s?"
_COUNT_NAME_PATTERN = (
    rf"(total |{_UNIT_PATTERN} )?(count|counts|cnt|freq|frequency)( (1|star|all|of .*))?"
    rf"|((n|num|no|number|total)( of)? ?)?{_UNIT_PATTERN}(?<=s)|(n|num) ?obs"
    r"|n|num|total|support|tally|proportion|sum of count"
)
_ID_NAME_PATTERN = r"(.* )?(id|uuid|key|index|idx|row|no)"
_STATISTIC_NAME_PATTERN = r"(.* )?(avg|mean|sum|min|max|pct|percent|percentage|share|rate)( .*)?"
_INDEX_NAMES = ("", "unnamed:0", "indexlevel0", "index")
_COUNT_VALUE_PATTERN = r"[0-9]+(\.0)?|[0-9]{1,3}([, .'][0-9]{3})+"

HeadValues = Mapping[str, Sequence[str | None]]  # the first values of each column, as text


def check_count_columns(dataset: Dataset, row_count: int) -> list[str]:
    """Raise InputError if an unused column holds each row's number of cases. Return the warnings.

    At most `MAX_HEAD_ROWS` rows are read, and only if a name or `row_count` suggests counts.
    """
    fragment = dataset.fragments[0]
    unused_columns = [
        column
        for column in fragment.fragment.columns
        if column not in dataset.roles.values()
        and normalize_column_name(column) not in _INDEX_NAMES
    ]
    candidates = [
        column for column in unused_columns if not fragment.read_options.is_ignored(column)
    ]
    named_counts = [column for column in candidates if _matches_name(_COUNT_NAME_PATTERN, column)]
    may_be_matrix = (
        "predicted" in dataset.roles
        and 4 <= row_count <= MAX_HEAD_ROWS
        and not any(_matches_name(_ID_NAME_PATTERN, column) for column in unused_columns)
    )
    if candidates and len(unused_columns) <= MAX_UNUSED_COLUMNS and (named_counts or may_be_matrix):
        head = collect_head_as_strings(dataset, unused_columns)
        for column in dict.fromkeys([*named_counts, *candidates]):
            if column not in head:
                continue
            if column in named_counts:
                is_count = _is_named_count(dataset, head, column)
            else:
                is_count = may_be_matrix and _is_matrix_count(dataset, head, column)
            if is_count:
                raise _build_count_error(dataset, column)
    weight_columns = [
        column
        for column in candidates
        if normalize_column_name(column) in ("weight", "sampleweight")
    ]
    return [
        str(
            Message(
                "Every row counts once. To weight the rows, use {option:weight={column}}.",
                column=column,
            )
        )
        for column in [*weight_columns, *named_counts][:1]
    ]


def _build_count_error(dataset: Dataset, column: str) -> InputError:
    read_options = dataset.fragments[0].read_options
    return InputError(
        ErrorCode.AGGREGATED_ROWS,
        "{source}: {column!r} looks like the number of cases that each row represents. If it is, "
        "use {option:weight={column}}. To count each row once, use {columns_option}.",
        source=dataset.source_name,
        column=column,
        columns_option=read_options.format_columns_option({column: NO_COLUMN}),
    )


def _matches_name(pattern: str, column: str) -> bool:
    return bool(re.fullmatch(pattern, split_words(column)))


def collect_head_as_strings(dataset: Dataset, unused_columns: Sequence[str]) -> HeadValues:
    """Return the first `MAX_HEAD_ROWS` values of each role column and scalar unused column."""
    scalar_columns = [column for column in unused_columns if _is_scalar_column(dataset, column)]
    columns = [*dataset.roles.values(), *scalar_columns]
    frames = []
    for fragment in dataset.fragments:
        names = [fragment.roles[role] for role in dataset.roles] + scalar_columns
        roles = {f"text_{index}": name for index, name in enumerate(names)}
        rows = cast_fragment(dataset.engine, fragment.fragment, roles, fragment.read_options).rows
        frames.append(rows.select(*(F.substring(role, 1, 200).alias(role) for role in roles)))
    records = union_all(frames).take(MAX_HEAD_ROWS)
    return {column: [record[index] for record in records] for index, column in enumerate(columns)}


def _is_scalar_column(dataset: Dataset, column: str) -> bool:
    """Return whether every fragment has `column`, with an atomic type other than binary."""
    with suppress(InputError):  # an unsupported type
        return all(
            column in fragment.fragment.columns
            and isinstance(data_type := fragment.fragment.get_type(column), T.AtomicType)
            and not isinstance(data_type, T.BinaryType)
            for fragment in dataset.fragments
        )
    return False


def _count_distinct(head: HeadValues, columns: Sequence[str]) -> int:
    return len(set(zip(*(head[column] for column in columns), strict=True))) if columns else 1


def _are_counts(values: Sequence[str | None], pattern: str) -> bool:
    """Return whether the non-empty `values` all match `pattern`, and are not all 1."""
    texts = {value.removesuffix(".0") for value in values if value}
    return bool(texts - {"1"}) and all(re.fullmatch(pattern, text) for text in texts)


def _are_row_numbers(values: Sequence[str | None]) -> bool:
    return any(values == [str(start + i) for i in range(len(values))] for start in (0, 1))


def _is_named_count(dataset: Dataset, head: HeadValues, column: str) -> bool:
    """Return whether `column`, which is named like a count, holds counts.

    It does not if another column identifies individual cases.
    """
    values = head[column]
    role_columns = list(dataset.roles.values())
    if not _are_counts(values, rf"{_COUNT_VALUE_PATTERN}|[0-9]*[.,][0-9]+"):
        return False
    if normalize_column_name(column) in ("n", "num") and _are_row_numbers(values):
        return False
    if "score" not in dataset.roles and _count_distinct(head, role_columns) == len(values):
        return True
    return not any(
        2 * len(set(head[other_column])) > len(values)
        for other_column in head.keys() - {column, *role_columns}
        if not _matches_name(f"{_STATISTIC_NAME_PATTERN}|{_COUNT_NAME_PATTERN}", other_column)
    )


def _is_matrix_count(dataset: Dataset, head: HeadValues, column: str) -> bool:
    """Return whether `column` holds the cell counts of one confusion matrix per slice."""
    values = head[column]
    class_columns = [dataset.roles["label"], dataset.roles["predicted"]]
    slice_columns = [
        other_column
        for other_column in head
        if other_column not in (column, *class_columns)
        and not _matches_name(_STATISTIC_NAME_PATTERN, other_column)
    ]
    slice_count = _count_distinct(head, slice_columns)
    return (
        _are_counts(values, _COUNT_VALUE_PATTERN)
        and not _are_row_numbers(values)
        and len(set(values)) > 2
        and 3 * slice_count <= len(values)
        and _count_distinct(head, [*class_columns, *slice_columns]) == len(values)
        and all(_count_distinct(head, [name]) < len(values) for name in class_columns)
    )
