"""Validating the set of classes in a table. `label_encoding` defines variant and key."""

import unicodedata
from collections.abc import Collection, Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.classification.class_values import (
    KEEP_SPELLINGS_HINT,
    MISSING_PREDICTION_HINT,
    KeysByRole,
    build_score_hint,
    parse_number,
)
from irspark.classification.label_encoding import cast_to_text_array
from irspark.dataframe_utils import count_where
from irspark.datasets import Dataset
from irspark.datasets.casting import CLASS_ROLES
from irspark.errors import ErrorCode, InputError, Message, quote_values

MAX_CLASSES = 10_000


def build_class_limit_error(dataset: Dataset) -> InputError:
    return InputError(
        ErrorCode.LIMIT_EXCEEDED,
        "{source}: has over {limit:,} classes, which is the limit. Check that {columns:quoted} "
        "contain classes, and not ids or scores. {option:table_columns} sets each column's role.",
        source=dataset.source_name,
        limit=MAX_CLASSES,
        columns=[dataset.roles[role] for role in CLASS_ROLES if role in dataset.roles],
    )


def validate_no_empty_class(
    dataset: Dataset, keys: KeysByRole, array_roles: Collection[str]
) -> None:
    for role, role_keys in keys.items():
        if "" not in role_keys:
            continue
        hint = Message("Correct those rows, or exclude them with {option:table_where}.")
        if role == "predicted" and role not in array_roles:
            hint = MISSING_PREDICTION_HINT
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: {column!r} contains a class that is null, NaN or empty. {hint}",
            source=dataset.source_name,
            column=dataset.roles[role],
            hint=hint,
        )


def validate_not_multi_hot(dataset: Dataset, array_lengths: Collection[int]) -> None:
    """Raise InputError if arrays of booleans all have one length, as multi-hot vectors do."""
    if len(array_lengths) == 1 and min(array_lengths) > 1:
        raise InputError(
            ErrorCode.AMBIGUOUS_CLASSES,
            "{source}: its arrays look like multi-hot vectors, with a flag for each of {length} "
            "classes. List each row's classes instead, as in [0, 2] for [1, 0, 1].",
            source=dataset.source_name,
            length=min(array_lengths),
        )


def validate_not_sequences(dataset: Dataset, groups: DataFrame) -> None:
    """Raise InputError if the arrays appear to hold one tag per position.

    Evaluated as sets, tags that are all at the wrong positions would score as entirely correct.
    """
    labels, predictions = (cast_to_text_array(groups, role) for role in CLASS_ROLES)
    has_duplicates = F.size(labels) > F.size(F.array_distinct(labels))
    lengths_differ = F.col("predicted").isNotNull() & (F.size(labels) != F.size(predictions))
    duplicate_count, mismatch_count = groups.agg(
        count_where(has_duplicates), count_where(lengths_differ)
    ).collect()[0]
    if duplicate_count and not mismatch_count:
        raise InputError(
            ErrorCode.AMBIGUOUS_CLASSES,
            "{source}: its arrays look like sequences with one class per position, such as the "
            "tags of a text's tokens. Write one row per position or, if the arrays are sets, "
            "remove their duplicate elements.",
            source=dataset.source_name,
        )


def validate_single_variant(
    dataset: Dataset, keys: KeysByRole, bit_by_key: Mapping[str, str]
) -> None:
    """Raise InputError if one column has two variants of a class."""
    for role, role_keys in keys.items():
        first_variants: dict[str, str] = {}
        for variant, key in role_keys.items():
            first_variant = first_variants.setdefault(bit_by_key.get(key, key), variant)
            # Unicode defines a composed and a decomposed accent as the same text.
            is_same_text = unicodedata.normalize("NFC", first_variant) == unicodedata.normalize(
                "NFC", variant
            )
            # Variants of one boolean word, such as TRUE and true, are unambiguous.
            is_same_boolean = bool(bit_by_key) and role_keys[first_variant] == key
            if not is_same_text and not is_same_boolean:
                raise InputError(
                    ErrorCode.AMBIGUOUS_CLASSES,
                    "{source}: {column!r} contains both {values:quoted}. "
                    "If they are one class, use {option:spellings=merge}. {hint}",
                    source=dataset.source_name,
                    column=dataset.roles[role],
                    values=[first_variant, variant],
                    hint=KEEP_SPELLINGS_HINT,
                )


def check_class_overlap(
    dataset: Dataset, keys: KeysByRole, name_by_key: Mapping[str, str], keeps_variants: bool
) -> list[str]:
    """Return a warning about the predicted classes that are never a label.

    Raise InputError if the labels and the predictions appear to use different encodings.
    """
    if "predicted" not in keys:
        return []
    label_keys, predicted_keys = (set(keys[role].values()) for role in CLASS_ROLES)

    def list_examples(selected_keys: set[str]) -> list[str]:
        return [name for key, name in name_by_key.items() if key in selected_keys][:5]

    key_lists = sorted([sorted(label_keys), sorted(predicted_keys)])
    mixes_binary_encodings = key_lists == [["-1", "1"], ["0", "1"]]
    is_disjoint = bool(label_keys and predicted_keys and not label_keys & predicted_keys)
    # With a single true class, every prediction may be wrong. Numbers share one encoding.
    may_be_all_wrong = len(label_keys) == 1 and (
        keeps_variants or _are_numeric(label_keys | predicted_keys)
    )
    if mixes_binary_encodings or (is_disjoint and not may_be_all_wrong):
        hint = Message("Write both in the same terms.")
        if _are_numeric(predicted_keys):
            hint = Message("{hint} {score_hint}", hint=hint, score_hint=build_score_hint(dataset))
        if len(label_keys) == 1:
            hint = Message(
                "{hint} If every prediction is wrong, use {option:spellings=keep}.", hint=hint
            )
        raise InputError(
            ErrorCode.AMBIGUOUS_CLASSES,
            "{source}: the labels are {labels:quoted}, but the predictions are "
            "{predictions:quoted}. {hint}",
            source=dataset.source_name,
            labels=list_examples(label_keys),
            predictions=list_examples(predicted_keys),
            hint=hint,
        )
    if unmatched_keys := predicted_keys - label_keys:
        examples = quote_values(list_examples(unmatched_keys))
        return [f"These classes are predicted but never occur as a label: {examples}."]
    return []


def _are_numeric(keys: Collection[str]) -> bool:
    return all(parse_number(key) is not None for key in keys)
