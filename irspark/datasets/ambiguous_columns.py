"""Detecting ambiguity: an unused column that fits a role which was assigned by a guess."""

import re
from collections.abc import Mapping, Sequence

from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.column_names import (
    LOG_COLUMN_PATTERNS,
    RATER_COLUMN_PATTERNS,
    ROLE_NAMES,
    normalize_column_name,
    split_words,
)
from irspark.sources.read_options import NO_COLUMN, ReadOptions

# An error message suggests a column for the first role whose pattern matches the column's name.
_PLAUSIBLE_NAME_PATTERNS = {
    "rank": r"^(doc|document|item|result|search|final|served|hit)?(rank|position|pos)$",
    "score": r"^(?!.*(dist|loss|err))(.*(score|sim|similarity|proba?|logit|bm25)s?|pred.*)$",
    "grade": r"^(is|human|gold|true|final)?(relevance|relevant|grade|label|rating|judge?ment)s?$",
    "query": r"^(search)?(query|question|topic|term|keyword|prompt)s?(id|no|num|number|text|key)?$",
    "doc": r"^(doc|document|item|product|passage|chunk|page|article|url|sku|asin)(id|no|key|url)?$",
}
# If a role was guessed from one of these names, any column that ends in one of the role's
# _ALTERNATIVE_SUFFIXES makes the guess ambiguous.
_GENERIC_NAMES = {"id", "user", "userid", "score", "scores", "rating"}
_ALTERNATIVE_SUFFIXES = {
    "query": r"(query|question|keyword|topic|qid)( (id|no|text|string))?",
    "doc": r"\w+ (id|url)|url|uri|sku|isbn",
    "grade": r"(relevance|relevant|rel|grade|label|rating|judge?ment)s?( (score|level|value))?"
    r"|gold|truth|true|target|click(s|ed)?",
    "score": r"(score|sim|similarity|proba?|logit|distance|pred|predicted|prediction)s?"
    r"|est|estimate|y ?hat|rank|position",
}
_SCORE_WORDS = r"(score|prob|proba|probability|logit|confidence|conf)s?"
_PREDICTION_WORDS = r"(pred|predict|predicted|prediction|hat|guess)s?"
_TRUE_LABEL_WORDS = r"true|truth|gold|actual|expected|target|gt|y test"


def is_guess(role: str, column: str, read_options: ReadOptions) -> bool:
    """Return whether `column` has `role` by a second-choice name that the user did not confirm."""
    if role in read_options.named_columns or read_options.dataset_role == "queries":
        return False
    first_choice_names = ROLE_NAMES[read_options.dataset_role][role][0]
    usual_names = (first_choice_names - {"userid"}) | {"distance", "distances"}
    return normalize_column_name(column) not in usual_names


def validate_guesses(
    source_name: str,
    roles: Mapping[str, str],
    unused_columns: Sequence[str],
    read_options: ReadOptions,
) -> None:
    """Raise if a role is filled by a guess while an unused column could fill it.

    A guess is a second-choice name, or predicted classes that are derived from a score.
    """
    for role, column in roles.items():
        if is_guess(role, column, read_options):
            alternatives = [name for name in unused_columns if _is_alternative(name, role, column)]
            if alternatives:
                raise build_ambiguity_error(
                    source_name, role, [column, *alternatives], read_options
                )
    is_prediction_resolved = "predicted" in roles or "predicted" in read_options.named_columns
    if {"label", "score"} <= roles.keys() and not is_prediction_resolved:
        alternatives = [name for name in unused_columns if _is_class_column(name)]
        if alternatives:
            raise _build_prediction_error(source_name, roles, alternatives, read_options)


def _is_alternative(column: str, role: str, guessed_column: str) -> bool:
    """Return whether `column` could fill `role` instead of `guessed_column`."""
    if find_plausible_role(column) == role:
        return True
    if normalize_column_name(guessed_column) not in _GENERIC_NAMES:
        return False
    non_document_patterns = (
        *LOG_COLUMN_PATTERNS.values(),
        *RATER_COLUMN_PATTERNS.values(),
        _PLAUSIBLE_NAME_PATTERNS["query"],
    )
    if role == "doc" and any(
        re.fullmatch(pattern, normalize_column_name(column)) for pattern in non_document_patterns
    ):
        return False
    return bool(re.search(rf"\b({_ALTERNATIVE_SUFFIXES[role]})$", split_words(column)))


def _contains_words(column: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", split_words(column)))


def _is_class_column(column: str) -> bool:
    """Return whether the name `column` suggests true or predicted classes."""
    if any(ReadOptions("table").list_candidates(role, [column]) for role in ("label", "predicted")):
        return True
    if _contains_words(column, rf"{_SCORE_WORDS}|(id|date|time|at|ts|timestamp|ms)$"):
        return _contains_words(column, rf"({_PREDICTION_WORDS}) (label |class )?id$")
    return _contains_words(
        column, rf"{_PREDICTION_WORDS}|^({_TRUE_LABEL_WORDS})|(label|class|truth)$"
    )


def build_ambiguity_error(
    source_name: str, role: str, columns: Sequence[str], read_options: ReadOptions
) -> InputError:
    """Return the error for several `columns` that could each fill `role`."""
    hint: Message | str = ""
    if role == "score" and read_options.dataset_role == "run":
        hint = Message(
            "A score sorts highest first. For ranks give rank=COLUMN,score=none, and for "
            "distances add {option:order=distance}."
        )
    return InputError(
        ErrorCode.AMBIGUOUS_COLUMN,
        "{source}: more than one column could be the {role}: {columns:quoted}. "
        "Choose one with {columns_option}. {hint}",
        source=source_name,
        role=role,
        columns=list(columns),
        columns_option=read_options.format_columns_option({role: "COLUMN"}),
        hint=hint,
    )


def _build_prediction_error(
    source_name: str,
    roles: Mapping[str, str],
    alternatives: Sequence[str],
    read_options: ReadOptions,
) -> InputError:
    """Return the error for unused `alternatives` that may hold the true or predicted classes."""
    label_column = roles["label"]
    score_column = roles["score"]
    alternative = alternatives[0] if len(alternatives) == 1 else "COLUMN"
    if "label" in read_options.named_columns or _contains_words(alternative, _PREDICTION_WORDS):
        suggested_roles = {"predicted": alternative}
    elif _contains_words(alternative, _TRUE_LABEL_WORDS):
        suggested_roles = {"label": alternative, "predicted": label_column}
    else:
        suggested_roles = {"label": "COLUMN", "predicted": "COLUMN"}
    if read_options.order == "score":
        hint = Message(
            "A threshold cannot apply to a confidence; `irspark classify` without "
            "{option:threshold} scores the predicted classes with"
        )
    else:
        hint = Message("To score the predicted classes, give")
    return InputError(
        ErrorCode.AMBIGUOUS_COLUMN,
        "{source}: {columns:quoted} could be the true and the predicted classes, and "
        "{score_column!r} the confidence in the prediction. {hint} {predicted_option}. "
        "If {column!r} is the true class and {score_column!r} scores the positive class, "
        "give {score_option}.",
        source=source_name,
        columns=[label_column, *alternatives],
        score_column=score_column,
        hint=hint,
        predicted_option=read_options.format_columns_option(suggested_roles),
        column=label_column,
        score_option=read_options.format_columns_option({"predicted": NO_COLUMN}),
    )


def find_plausible_role(name: str) -> str | None:
    """Return the first role that the column or nested field `name` suggests, or None."""
    field_name = normalize_column_name(name.rpartition(".")[2])
    for role, pattern in _PLAUSIBLE_NAME_PATTERNS.items():
        if re.search(pattern, field_name):
            return role
    return None
