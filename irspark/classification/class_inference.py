"""Inferring the classes of a table and its positive class from the values in its columns.

The terms variant and key are defined in `label_encoding`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.classification.class_validation import (
    MAX_CLASSES,
    build_class_limit_error,
    check_class_overlap,
    validate_no_empty_class,
    validate_not_multi_hot,
    validate_not_sequences,
    validate_single_variant,
)
from irspark.classification.class_values import (
    BIT_BY_KEY,
    POSITIVE_BY_NEGATIVE,
    KeysByRole,
    find_placeholders,
    normalize_class,
    validate_class_values,
)
from irspark.classification.label_encoding import LabelEncoding, cast_to_text_array
from irspark.classification.total_rows import ClassCount, validate_no_total_row
from irspark.config.options import ClassificationSettings
from irspark.dataframe_utils import collect_checked, union_all
from irspark.datasets import Dataset
from irspark.datasets.casting import CLASS_ROLES
from irspark.errors import ErrorCode, InputError, format_suggestion, quote_values


def build_label_encoding(
    dataset: Dataset, groups: DataFrame, settings: ClassificationSettings
) -> LabelEncoding:
    """Validate the class values and return their encoding.

    `groups` has each value of `dataset` at least once, with `row_count` and `weight`.
    """
    roles = [role for role in CLASS_ROLES if role in groups.columns]
    is_multi_label = any(isinstance(groups.schema[role].dataType, T.ArrayType) for role in roles)
    keeps_variants = settings.spellings == "keep"
    variant_counts, array_lengths = _count_variants(dataset, groups, roles)
    keys = {
        role: {
            variant: variant if keeps_variants else normalize_class(variant)
            for variant in variant_counts[role]
        }
        for role in roles
    }
    missing_predictions = _find_missing_predictions(groups, keys, settings)
    for variant in missing_predictions:
        keys["predicted"].pop(variant, None)

    array_roles = _list_array_roles(groups)
    validate_no_empty_class(dataset, keys, array_roles)
    all_keys = {key for role_keys in keys.values() for key in role_keys.values()}
    if len(all_keys) > MAX_CLASSES:
        raise build_class_limit_error(dataset)
    if not keeps_variants:
        if not is_multi_label:
            validate_no_total_row(dataset, variant_counts)
        validate_class_values(dataset, keys, array_roles)
    is_boolean = all_keys <= BIT_BY_KEY.keys()
    if is_multi_label and is_boolean:
        validate_not_multi_hot(dataset, array_lengths)
    if is_multi_label and len(roles) > 1:
        validate_not_sequences(dataset, groups)

    # Boolean words such as `yes` and `true` are variants of the keys 0 and 1.
    bit_by_key = BIT_BY_KEY if is_boolean and not keeps_variants else {}
    if not settings.spellings:
        validate_single_variant(dataset, keys, bit_by_key)
    keys = {
        role: {variant: bit_by_key.get(key, key) for variant, key in role_keys.items()}
        for role, role_keys in keys.items()
    }
    encoding = _encode_keys(dataset, keys, settings, is_multi_label)
    return replace(encoding, missing_predictions=missing_predictions)


def _count_variants(
    dataset: Dataset, groups: DataFrame, roles: Sequence[str]
) -> tuple[dict[str, dict[str, ClassCount]], set[int]]:
    """Return each role's count by variant, and the variants' minimum and maximum array lengths."""
    summed_columns = ("row_count", "weight")
    arrays = union_all(
        [
            groups.select(
                F.lit(role).alias("role"),
                cast_to_text_array(groups, role).alias("variants"),
                *summed_columns,
            )
            for role in roles
        ]
    )
    elements = arrays.select(
        "role",
        *summed_columns,
        F.size("variants").alias("length"),
        F.explode("variants").alias("variant"),
    )
    variants = elements.groupBy("role", F.coalesce("variant", F.lit("")).alias("variant")).agg(
        F.min("length").alias("min_length"),
        F.max("length").alias("max_length"),
        *(F.sum(column).alias(column) for column in summed_columns),
    )
    max_variants = 4 * MAX_CLASSES
    rows = collect_checked(variants.limit(max_variants + 1))
    if len(rows) > max_variants:
        raise build_class_limit_error(dataset)
    counts: dict[str, dict[str, ClassCount]] = {role: {} for role in roles}
    for row in sorted(rows, key=lambda row: row.variant):
        counts[row.role][row.variant] = ClassCount(row.row_count, row.weight)
    return counts, {length for row in rows for length in (row.min_length, row.max_length)}


def _list_array_roles(groups: DataFrame) -> list[str]:
    return [field.name for field in groups.schema if isinstance(field.dataType, T.ArrayType)]


def _find_missing_predictions(
    groups: DataFrame, keys: KeysByRole, settings: ClassificationSettings
) -> list[str]:
    """Return the predicted variants that `--missing-prediction wrong` treats as null."""
    is_scalar = "predicted" in keys and "predicted" not in _list_array_roles(groups)
    if settings.missing_prediction != "wrong" or not is_scalar:
        return []
    if settings.spellings == "keep":
        return [""]
    return ["", *find_placeholders(keys, "predicted")]


def _encode_keys(
    dataset: Dataset, keys: KeysByRole, settings: ClassificationSettings, is_multi_label: bool
) -> LabelEncoding:
    """Name a class for each key. With a positive class, merge all other classes into one."""
    keeps_variants = settings.spellings == "keep"
    name_by_key = _name_classes(keys)
    if not name_by_key:
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: every array is empty, so there are no classes.",
            source=dataset.source_name,
        )
    warnings = check_class_overlap(dataset, keys, name_by_key, keeps_variants)
    positive_key = None
    if not is_multi_label:
        positive_key = _find_positive_key(
            dataset, settings.positive, keys, name_by_key, keeps_variants
        )
    elif settings.positive is not None:
        raise InputError(
            ErrorCode.UNUSED_OPTION,
            "{option:positive} would have no effect on arrays of classes. Remove it.",
        )
    if positive_key is not None and positive_key not in name_by_key:
        # No row has the positive class, so it is named after the only class that occurs.
        name_by_key[positive_key] = _get_opposite_name(*name_by_key.values())
    name_by_variant = {
        variant: name_by_key[key]
        for role_keys in keys.values()
        for variant, key in role_keys.items()
        if variant != name_by_key[key]
    }
    if positive_key is None:
        return LabelEncoding(
            class_names=list(name_by_key.values()),
            class_count=len(name_by_key),
            is_multi_label=is_multi_label,
            name_by_variant=name_by_variant,
            warnings=warnings,
        )

    positive_class = name_by_key.pop(positive_key)
    other_classes = list(name_by_key.values()) or [_get_opposite_name(positive_class)]
    negative_class = other_classes[0]
    if len(other_classes) > 1:
        negative_class = f"not {positive_class}"
        warnings.append(
            f"'{negative_class}' combines {len(other_classes):,} classes: "
            f"{quote_values(other_classes[:10])}."
        )
    return LabelEncoding(
        class_names=[positive_class, negative_class],
        class_count=len(other_classes) + 1,
        is_multi_label=False,
        name_by_variant=name_by_variant,
        positive_class=positive_class,
        warnings=warnings,
    )


def _name_classes(keys: KeysByRole) -> dict[str, str]:
    """Return the first variant of each key, preferring the labels', in display order."""
    name_by_key: dict[str, str] = {}
    for role_keys in keys.values():
        for variant, key in role_keys.items():
            name_by_key.setdefault(key, variant)
    return dict(sorted(name_by_key.items(), key=lambda item: _get_sort_key(item[1])))


def _get_sort_key(class_name: str) -> tuple[float, str]:
    """Return a key that sorts numeric names by value, before all other names."""
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", class_name)
    return float(class_name) if is_number else float("inf"), class_name


def _find_positive_key(
    dataset: Dataset,
    requested_class: str | None,
    keys: KeysByRole,
    name_by_key: Mapping[str, str],
    keeps_variants: bool,
) -> str | None:
    """Return the key of `requested_class`, which defaults to "1" for binary classes.

    The key may be absent from `name_by_key` if the table has only one of two binary classes.
    """
    is_binary = name_by_key.keys() <= {"0", "1"} or name_by_key.keys() <= {"-1", "1"}
    if requested_class is None:
        return "1" if is_binary else None
    requested_key = requested_class if keeps_variants else normalize_class(requested_class)
    if is_binary:
        requested_key = BIT_BY_KEY.get(requested_key, requested_key)
    key_by_variant = {
        variant: key for role_keys in keys.values() for variant, key in role_keys.items()
    }
    positive_key = key_by_variant.get(requested_class, requested_key)
    may_be_absent = is_binary and len(name_by_key) == 1 and positive_key in ("0", "1")
    if positive_key not in name_by_key and not may_be_absent:
        raise InputError(
            ErrorCode.UNKNOWN_CLASS,
            "{option:positive} is {value!r}, but no row of {source} has that class.{suggestion} "
            "Its classes include {values:quoted}.",
            value=requested_class,
            source=dataset.source_name,
            suggestion=format_suggestion(requested_class, name_by_key.values()),
            values=list(name_by_key.values())[:10],
        )
    return positive_key


def _get_opposite_name(class_name: str) -> str:
    negative_by_positive = {
        positive: negative for negative, positive in POSITIVE_BY_NEGATIVE.items()
    }
    opposites = POSITIVE_BY_NEGATIVE | negative_by_positive | {"-1": "1"}
    return opposites.get(class_name.lower(), f"not {class_name}")
