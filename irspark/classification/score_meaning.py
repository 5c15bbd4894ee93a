"""Distinguishing a score of the positive class from the confidence in the predicted class."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from irspark.classification.label_encoding import LabelEncoding
from irspark.datasets import Dataset
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.read_options import NO_COLUMN

_SCALES = (1, 100)  # probabilities and percentages
# With more classes than this, ordinary scores also satisfy the lower bound of 1 / class count.
_MAX_CLASSES_BY_LABEL = 4


class ScoreRange(NamedTuple):
    min_score: float
    max_score: float


ScoreRanges = Mapping[bool | str, ScoreRange]


def validate_score_meaning(
    dataset: Dataset,
    encoding: LabelEncoding,
    score_ranges: ScoreRanges,
    *,
    grouping_role: str,
    is_score_named: bool,
    by_score: bool,
) -> None:
    """Raise InputError if the score column may not be a score of the positive class.

    `score_ranges` groups the scores by the column of `grouping_role`. Its keys are either that
    column's values, or whether the value is the positive class; the latter is required unless
    `is_score_named`. A score column that the user named is rejected only on stronger evidence.
    """
    class_count = max(encoding.class_count, 2)
    if grouping_role == "label":
        class_count = min(class_count, _MAX_CLASSES_BY_LABEL)
    scale = _find_confidence_scale(score_ranges, class_count)
    positive, negative = score_ranges.get(True), score_ranges.get(False)
    if is_score_named:
        # The score of one class can exceed one half only where that class is predicted.
        high_ranges = sorted(
            score_range
            for score_range in score_ranges.values()
            if scale and score_range.max_score > scale / 2
        )
        is_suspect = any(
            lower.max_score > higher.min_score for lower, higher in pairwise(high_ranges)
        )
    elif not negative or (positive and negative.max_score <= positive.min_score):
        is_suspect = False
    else:
        is_inverted = (
            grouping_role == "predicted" and positive and positive.max_score <= negative.min_score
        )
        is_suspect = bool(is_inverted or (scale and negative.max_score > scale / 2))
    if is_suspect:
        raise _build_confidence_error(dataset, encoding, score_ranges, grouping_role, by_score)


def _find_confidence_scale(score_ranges: ScoreRanges, class_count: int) -> int | None:
    """Return the scale on which every score could be the highest of `class_count` probabilities."""
    for scale in _SCALES:
        if all(
            scale / class_count <= min_score and max_score <= scale
            for min_score, max_score in score_ranges.values()
        ):
            return scale
    return None


def _build_confidence_error(
    dataset: Dataset,
    encoding: LabelEncoding,
    score_ranges: ScoreRanges,
    grouping_role: str,
    by_score: bool,
) -> InputError:
    read_options = dataset.fragments[0].read_options
    column = dataset.roles["score"]
    if grouping_role == "label":
        min_score = min(score_range.min_score for score_range in score_ranges.values())
        cause = f"it is never below {min_score:g}, like the confidence in a predicted class"
        roles_if_score = {"score": column}
        if "label" in read_options.named_columns:
            roles_if_confidence = {"predicted": "COLUMN", "score": NO_COLUMN}
        else:
            roles_if_confidence = {
                "label": "COLUMN",
                "predicted": dataset.roles["label"],
                "score": NO_COLUMN,
            }
    else:
        cause = "it is high where another class is predicted"
        roles_if_score = {"score": column, "predicted": NO_COLUMN}
        roles_if_confidence = {"score": NO_COLUMN}
    hint = (
        Message(
            "no threshold applies to it; run `irspark classify` without {option:threshold}, with"
        )
        if by_score
        else Message("evaluate the predicted classes with")
    )
    return InputError(
        ErrorCode.AMBIGUOUS_SCORES,
        "{source}: {column!r} may not be a score of the class {positive_class!r}, because {cause}. "
        "If it is the confidence in the prediction, {hint} {option_if_confidence}. "
        "If it is the score of {positive_class!r}, use {option_if_score}.",
        source=dataset.source_name,
        column=column,
        positive_class=encoding.positive_class,
        cause=cause,
        hint=hint,
        option_if_confidence=read_options.format_columns_option(roles_if_confidence),
        option_if_score=read_options.format_columns_option(roles_if_score),
    )
