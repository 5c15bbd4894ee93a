"""Detecting a spreadsheet's total row in a classifier's table.

The class counts, which are already aggregated, select the suspect labels. The table is read again
only if it is small, or if one label equals an aggregate of the others.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.classification.class_values import (
    BIT_BY_KEY,
    build_exclusion_filter,
    normalize_class,
    parse_number,
)
from irspark.dataframe_utils import collect_checked, count_where, union_all
from irspark.datasets import Dataset
from irspark.datasets.casting import CastFragment, cast_fragment
from irspark.errors import ErrorCode, InputError

MAX_SEARCHED_ROWS = 50_000
_TOTAL_PATTERN = (
    r"(?:grand |sub ?|overall )?totals?|totale|totaal|gesamt(?:ergebnis)?|合计|总计|合計|итого"
)
_AGGREGATE_PATTERN = rf"{_TOTAL_PATTERN}|sum|summe|suma|somme|all|overall|average|avg|mean|count"
# Matches captions such as `Total:`, `Total (all sites)` and `North total`.
_CAPTION_PATTERN = (
    rf"^[ *_(]*(?:(?:{_AGGREGATE_PATTERN})(?:[ :*_()].{{0,30}})?|.{{1,30}} (?:{_TOTAL_PATTERN}):?)$"
)


class ClassCount(NamedTuple):
    row_count: int
    weight: float


def validate_no_total_row(dataset: Dataset, counts: Mapping[str, Mapping[str, ClassCount]]) -> None:
    """Raise InputError if a row appears to aggregate the other rows.

    `counts` maps each role to the count of each value in that role's column.
    """
    for role in counts:
        for text in counts[role]:
            if _is_caption_class(text, role, counts):
                _raise_total_error(dataset, dataset.roles[role], [text])

    label_counts = counts["label"]
    aggregates = _find_aggregates(label_counts)
    numbers = [text for text in label_counts if parse_number(normalize_class(text)) is not None]
    is_small = sum(count.row_count for count in label_counts.values()) <= MAX_SEARCHED_ROWS
    if aggregates or (is_small and numbers and len(label_counts) > 2):
        _validate_captions(dataset, numbers, aggregates)
    # Without a caption, a row is a total only if every class column has an outlying aggregate.
    if all(map(_find_outlying_aggregate, counts.values())):
        _raise_total_error(dataset, dataset.roles["label"], _find_outlying_aggregate(label_counts))


def _parse_value(text: str) -> float | None:
    """Return the value of a number, a percentage or a boolean word, or else None."""
    key = normalize_class(text)
    if key.endswith("%") and (percentage := parse_number(key[:-1].strip())) is not None:
        return percentage / 100
    return parse_number(BIT_BY_KEY.get(key, key))


def _is_caption_class(text: str, role: str, counts: Mapping[str, Mapping[str, ClassCount]]) -> bool:
    """Return whether a value such as `Total` is a caption. On receipts, it can be a real class."""
    key = normalize_class(text).rstrip(":")
    if not re.fullmatch(_AGGREGATE_PATTERN, key):
        return False
    count = counts[role][text]
    others = {other: value for other, value in counts[role].items() if other not in (text, "")}
    may_sum_weights = count.weight != count.row_count and key != "average" and len(others) > 1
    if may_sum_weights and math.isclose(
        count.weight, sum(other.weight for other in others.values())
    ):
        return True
    if len(others) > 1 and all(
        parse_number(normalize_class(other)) is not None for other in others
    ):
        return True
    row_counts = [column[text].row_count for column in counts.values() if text in column]
    return role == "label" and max(row_counts) == 1 and bool(re.fullmatch(_TOTAL_PATTERN, key))


def _find_aggregates(counts: Mapping[str, ClassCount]) -> list[str]:
    """Return the values that equal the sum, mean or count of the values in the other rows."""
    values = {text: _parse_value(text) for text in counts}
    row_count = sum(count.row_count for count in counts.values()) - 1
    total = sum((values[text] or 0) * count.row_count for text, count in counts.items())
    matches = []
    for text, value in values.items():
        if not value or not row_count:
            continue
        # Subtotals double the sum of the other rows.
        is_sum = total - value in (value, 2 * value)
        is_mean = not value.is_integer() and abs(value - (total - value) / row_count) < 0.0051
        is_unique = counts[text].row_count == 1
        if (is_sum and counts[text].row_count <= 2) or (
            is_unique and (is_mean or value == row_count)
        ):
            matches.append(text)
    return matches


def _find_outlying_aggregate(counts: Mapping[str, ClassCount]) -> list[str]:
    """Return the aggregate that exceeds twice every other value, or is the only fraction."""
    if sum(count.row_count for count in counts.values()) < 5:
        return []
    for text in _find_aggregates(counts):
        value = _parse_value(text) or 0.0
        others = [_parse_value(other) or 0.0 for other in counts if other != text]
        is_only_fraction = not value.is_integer() and all(map(float.is_integer, others))
        if counts[text].row_count == 1 and (value > 2 * max([1, *others]) or is_only_fraction):
            return [text]
    return []


def _validate_captions(
    dataset: Dataset, numbers: Collection[str], aggregates: Collection[str]
) -> None:
    """Raise InputError if a row with a caption in a text column has a suspect label.

    A label is suspect if it is in `aggregates`, or is in `numbers` and occurs only with captions.
    """
    frames = []
    for fragment in dataset.fragments:
        columns = _select_caption_columns(fragment)
        if not columns:
            continue
        roles = {f"text_{index}": column for index, column in enumerate(columns)}
        rows = cast_fragment(
            dataset.engine,
            fragment.fragment,
            {"label": fragment.roles["label"], **roles},
            fragment.read_options,
        ).rows
        # Each caption is prefixed with its column's name.
        captions = (
            F.when(F.lower(role).rlike(_CAPTION_PATTERN), F.concat(F.lit(f"{column}\n"), role))
            for role, column in roles.items()
        )
        frames.append(rows.select("raw_label", F.coalesce(*captions).alias("caption")))
    if not frames:
        return
    groups = (
        union_all(frames)
        .groupBy("raw_label")
        .agg(
            F.min("caption").alias("caption"),
            count_where(F.col("caption").isNull()).alias("uncaptioned_count"),
        )
    )
    number_keys = {normalize_class(text) for text in numbers}
    aggregate_keys = {normalize_class(text) for text in aggregates}
    for row in sorted(collect_checked(groups.where(F.col("caption").isNotNull()))):
        key = normalize_class(row.raw_label.strip())
        if key in aggregate_keys or (key in number_keys and not row.uncaptioned_count):
            column, caption = row.caption.split("\n", 1)
            _raise_total_error(dataset, column, [caption])


def _select_caption_columns(fragment: CastFragment) -> list[str]:
    """Return the text columns that are searched for captions.

    Of those with no class, score or weight, these are the first two and the last before the label.
    """
    all_columns = fragment.fragment.columns
    role_columns = {fragment.roles.get(role) for role in ("label", "predicted", "score", "weight")}
    text_columns = []
    for column in all_columns:
        if column in role_columns:
            continue
        with suppress(InputError):  # an unsupported type
            if isinstance(fragment.fragment.get_type(column), T.StringType):
                text_columns.append(column)
    before_label = all_columns[: all_columns.index(fragment.roles["label"])]
    text_before_label = [column for column in text_columns if column in before_label]
    return list(dict.fromkeys([*text_columns[:2], *text_before_label[-1:]]))


def _raise_total_error(dataset: Dataset, column: str, values: Sequence[str]) -> NoReturn:
    raise InputError(
        ErrorCode.AGGREGATED_ROWS,
        "{source}: the row whose {column!r} is {value!r} looks like a total of other rows. "
        "Remove it, or exclude it with {option:table_where={filter}}. "
        "If it is an ordinary row, use {option:spellings=keep}.",
        source=dataset.source_name,
        column=column,
        value=values[0],
        filter=build_exclusion_filter(dataset, column, values),
    )
