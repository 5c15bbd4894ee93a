"""Detecting a classifier's table whose `label` column holds predictions instead of true classes."""

from itertools import pairwise

from irspark.classification.count_columns import collect_head_as_strings
from irspark.datasets import Dataset
from irspark.errors import ErrorCode, InputError
from irspark.sources.read_options import NO_COLUMN

_MAX_COMPARED_COLUMNS = 200
_BINARY_VALUES = {"0", "1", "-1", "true", "false", "yes", "no"}


def validate_label_column(dataset: Dataset) -> None:
    """Raise InputError if the label column was inferred and an unused column has similar classes.

    Many features are binary, so binary labels are checked only if the score separates them.
    """
    fragment = dataset.fragments[0]
    read_options = fragment.read_options
    label_column = dataset.roles["label"]
    if "predicted" in dataset.roles or {"label", "predicted"} & read_options.named_columns.keys():
        return
    unused_columns = [
        column
        for column in fragment.fragment.columns
        if column not in dataset.roles.values() and not read_options.is_ignored(column)
    ]
    if not unused_columns:
        return
    head = collect_head_as_strings(dataset, unused_columns[:_MAX_COMPARED_COLUMNS])
    values = {
        column: [(text or "").lower().removesuffix(".0") for text in texts]
        for column, texts in head.items()
    }
    classes = set(values[label_column])
    if classes <= _BINARY_VALUES and not _is_separable(
        values[dataset.roles["score"]], values[label_column]
    ):
        return
    for column in unused_columns:
        if column not in values:
            continue
        other_classes = set(values[column])
        shares_most_classes = 2 * len(classes & other_classes) > len(classes | other_classes)
        if len(other_classes) > 1 and shares_most_classes:
            roles = {"label": column, "predicted": label_column, "score": NO_COLUMN}
            raise InputError(
                ErrorCode.AMBIGUOUS_COLUMN,
                "{source}: {column!r} contains the same classes as {label_column!r}, so either "
                "could be the true class. If {label_column!r} contains the predictions, use "
                "{option_if_predicted}. If it is the true class, use {option_if_label}.",
                source=dataset.source_name,
                column=column,
                label_column=label_column,
                option_if_predicted=read_options.format_columns_option(roles),
                option_if_label=read_options.format_columns_option({"label": label_column}),
            )


def _is_separable(scores: list[str], labels: list[str]) -> bool:
    """Return whether a single threshold on `scores` reproduces `labels` exactly."""
    try:
        rows = sorted(zip((float(text.replace(",", ".")) for text in scores), labels, strict=True))
    except ValueError:  # a missing or invalid score, which is reported later
        return False
    sorted_labels = [label for _, label in rows]
    return sum(label != next_label for label, next_label in pairwise(sorted_labels)) == 1
