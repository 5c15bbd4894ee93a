"""Grouping a classifier's rows by label, prediction and slice values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from irspark.classification.class_inference import build_label_encoding
from irspark.classification.label_encoding import LabelEncoding
from irspark.classification.predictions import (
    UNSCORED_PREDICTION,
    Predictions,
    read_predictions,
    translate_read_errors,
)
from irspark.classification.score_meaning import ScoreRange, validate_score_meaning
from irspark.config.options import ClassificationSettings
from irspark.dataframe_utils import alias_columns, collect_checked
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.snapshot import guard_source_read

DEFAULT_THRESHOLD = 0.5
# The statistics of a group of rows, each with the function that merges it across groups.
_MERGE_FUNCTIONS = {
    "row_count": F.sum,
    "invalid_count": F.sum,
    "missing_score_count": F.sum,
    "weight": F.sum,
    "squared_weight": F.sum,
    "min_weight": F.min,  # ignores weights of 0
    "max_weight": F.max,
    "min_score": F.min,
    "max_score": F.max,
}


@dataclass(frozen=True)
class GroupedCounts:
    """A classifier's table, with one row per combination of label, prediction and slice values."""

    dataset: Predictions
    encoding: LabelEncoding
    # Has the arrays `true_classes` and `predicted_classes`, `is_missing` (for the prediction),
    # `by_N`, and the statistics of `_MERGE_FUNCTIONS`.
    frame: DataFrame
    row_count: int  # the row count of the table
    missing_score_count: int
    threshold: float | None  # set if the predicted classes were derived from the scores
    has_predictions: bool
    warnings: Sequence[str]
    raw_groups: DataFrame  # the groups, with their labels as the table stores them
    scored_rows: DataFrame | None  # set if the table has scores of the positive class
    are_scores_merged: bool  # whether `scored_rows` is grouped by score

    @property
    def has_scores(self) -> bool:
        return self.scored_rows is not None

    @property
    def unmerged_row_count(self) -> int | None:
        """The row count of `scored_rows`, or None if they are grouped by score."""
        return None if self.are_scores_merged else self.row_count

    def sum_positive_weights(self) -> float:
        positive_groups = self.frame.where(self.encoding.is_positive(F.col("true_classes")))
        return positive_groups.agg(F.sum("weight")).collect()[0][0] or 0.0

    def build_events(self) -> DataFrame:
        """Return the events for `threshold_curve`, with `by_N`, `is_positive` and the weights."""
        assert self.scored_rows is not None
        true_classes = self.encoding.encode_column(self.raw_groups, "label")
        positive_groups = self.raw_groups.where(self.encoding.is_positive(true_classes))
        positive_labels = [
            row.label for row in collect_checked(positive_groups.select("label").distinct())
        ]
        is_positive = F.col("label").isin(positive_labels) if positive_labels else F.lit(False)
        weight = F.col("weight")
        hit = F.when(is_positive, weight).otherwise(0.0)
        return _add_default_weights(self.scored_rows).withColumns(
            {"is_positive": is_positive, "hit": hit, "miss": weight - hit}
        )


def count_groups(
    engine: Engine, source: Any, settings: ClassificationSettings, needs_scores: bool = False
) -> GroupedCounts:
    """Read, validate and group a classifier's table.

    With `needs_scores` or `settings.threshold`, the scores determine the predicted classes even if
    the table has a column of predictions.
    """
    by_score = needs_scores or settings.threshold is not None
    threshold = DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold
    predictions = read_predictions(engine, source, settings, by_score)
    dataset = predictions
    has_score_column = "score" in dataset.frame.columns
    is_thresholded = by_score or "predicted" not in dataset.frame.columns
    if not (predictions.has_frequent_ties and engine.supports_caching):
        with translate_read_errors(dataset):
            dataset = dataset.pin(engine.cache_scope)

    with guard_source_read([dataset.snapshot]):
        rows, groups = _group_rows(engine, dataset, threshold, predictions.has_frequent_ties)
        (totals,) = _merge_groups(groups, []).collect()
        _validate_totals(predictions, totals, settings)
        encoding = build_label_encoding(dataset, groups, settings)
        warnings = [*predictions.warnings, *encoding.warnings]

        has_scores = has_score_column and encoding.positive_class is not None
        if has_scores:
            _validate_scores(dataset, encoding, groups, settings, by_score)
        elif has_score_column:
            warnings.append(_check_unusable_score(dataset, encoding, settings, is_thresholded))
        frame = _add_class_columns(groups, encoding, is_thresholded)
        if settings.missing_prediction == "wrong":
            missing_count = frame.where("is_missing").agg(F.sum("row_count")).collect()[0][0]
            if missing_count:
                warnings.append(
                    f"{missing_count:,} of {totals.row_count:,} rows have no prediction. Each "
                    "counts as an FN of its true class, and as an FP of none."
                )

    # The default threshold applies only to probabilities.
    has_predictions = (
        not is_thresholded
        or settings.threshold is not None
        or 0 <= totals.min_score <= totals.max_score <= 1
    )
    if is_thresholded and not by_score:
        warnings.append(_format_threshold_warning(encoding, has_predictions))
    return GroupedCounts(
        dataset=dataset,
        encoding=encoding,
        frame=frame,
        row_count=totals.row_count,
        missing_score_count=totals.missing_score_count if has_score_column else 0,
        threshold=threshold if is_thresholded and has_predictions else None,
        has_predictions=has_predictions,
        warnings=warnings,
        raw_groups=groups,
        scored_rows=rows if has_scores else None,
        are_scores_merged=predictions.has_frequent_ties,
    )


def _format_threshold_warning(encoding: LabelEncoding, uses_default: bool) -> str:
    """Return the warning for scores that determine the predictions, with no `threshold` set."""
    if uses_default:
        message = Message(
            "A score of {threshold} or more counts as {positive_class!r}. "
            "{option:threshold} changes that.",
            threshold=DEFAULT_THRESHOLD,
            positive_class=encoding.positive_class,
        )
    else:
        message = Message(
            "The scores are not probabilities, so the confusion matrix needs a {option:threshold}."
        )
    return str(message)


def _group_rows(
    engine: Engine, dataset: Predictions, threshold: float, merges_scores: bool
) -> tuple[DataFrame, DataFrame]:
    """Return the rows, which are grouped by score if `merges_scores`, and the cached groups."""
    columns = dataset.frame.columns
    keys = [name for name in ("label", "predicted", UNSCORED_PREDICTION) if name in columns]
    keys += [name for name in columns if name.startswith("by_")]
    rows = _add_row_statistics(dataset.frame)
    if "score" not in columns:
        groups = _merge_groups(rows, keys)
    else:
        if merges_scores:
            rows = engine.cache_scope.cache(_merge_groups(rows, [*keys, "score"]))
        score = F.col("score")
        score_columns = {
            "meets_threshold": score >= dataset.round_threshold(threshold),
            "min_score": score,
            "max_score": score,
            "missing_score_count": F.when(score.isNull(), F.col("row_count")).otherwise(0),
        }
        groups = _merge_groups(rows.withColumns(score_columns), [*keys, "meets_threshold"])
    return rows, engine.cache_scope.cache(_add_default_weights(groups))


def _add_row_statistics(rows: DataFrame) -> DataFrame:
    statistics = {"row_count": F.lit(1)}
    if "weight" in rows.columns:
        weight = F.col("weight")
        statistics |= {
            "squared_weight": weight * weight,
            "min_weight": F.when(weight > 0, weight),
            "max_weight": weight,
        }
    return rows.withColumns(statistics)


def _merge_groups(frame: DataFrame, keys: Sequence[str]) -> DataFrame:
    aggregates = {
        name: merge(name) for name, merge in _MERGE_FUNCTIONS.items() if name in frame.columns
    }
    return frame.groupBy(*keys).agg(*alias_columns(aggregates))


def _add_default_weights(frame: DataFrame) -> DataFrame:
    """Derive the weight statistics of an unweighted `frame` from its row counts."""
    if "weight" in frame.columns:
        return frame
    row_count = F.col("row_count").cast("double")
    return frame.withColumns(
        {
            "weight": row_count,
            "squared_weight": row_count,
            "min_weight": F.lit(1.0),
            "max_weight": F.lit(1.0),
        }
    )


def _add_class_columns(
    groups: DataFrame, encoding: LabelEncoding, is_thresholded: bool
) -> DataFrame:
    """Add `true_classes`, `predicted_classes` and `is_missing`."""
    if is_thresholded:
        predicted_classes = F.array(encoding.select_binary_class(F.col("meets_threshold")))
        is_missing = F.col("meets_threshold").isNull()
    else:
        predicted_classes = encoding.encode_column(groups, "predicted")
        is_missing = encoding.is_prediction_missing(groups)
    return groups.withColumns(
        {
            "true_classes": encoding.encode_column(groups, "label"),
            "predicted_classes": _clear_where(
                is_missing, predicted_classes, encoding.is_multi_label
            ),
            "is_missing": is_missing,
        }
    )


def _clear_where(condition: Column, classes: Column, is_multi_label: bool) -> Column:
    """Return `classes`, or an empty array where `condition` holds."""
    if is_multi_label:
        return F.coalesce(F.when(~condition, classes), F.array().cast("array<string>"))
    # Sail cannot choose between two arrays whose elements differ in nullability.
    return F.array_compact(F.array(F.when(~condition, classes[0])))


def _validate_totals(
    predictions: Predictions, totals: Row, settings: ClassificationSettings
) -> None:
    """Raise InputError if a row is invalid, all weights are 0, or all scores are missing."""
    if totals.invalid_count:
        predictions.raise_invalid_row_error()
    if not totals.weight:
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: {column!r} is 0 in every row. Check {option:weight}.",
            source=predictions.source_name,
            column=settings.weight,
        )
    if "score" in predictions.frame.columns and totals.min_score is None:
        raise InputError(
            ErrorCode.INVALID_VALUE,
            "{source}: the score {column!r} is missing in every row.",
            source=predictions.source_name,
            column=predictions.roles["score"],
        )


def _check_unusable_score(
    dataset: Predictions,
    encoding: LabelEncoding,
    settings: ClassificationSettings,
    is_thresholded: bool,
) -> str:
    """Return the warning for a score column without a positive class.

    Raise InputError instead if the predictions depend on the score, or the user named its column.
    """
    column = dataset.roles["score"]
    if encoding.is_multi_label:
        code = ErrorCode.AMBIGUOUS_SCORES
        cause = Message("a single {column!r} cannot score several labels", column=column)
    else:
        code = ErrorCode.MISSING_OPTION
        cause = Message(
            "set {option:positive} to the class that a high {column!r} indicates: {values:quoted}",
            column=column,
            values=list(encoding.class_names[:10]),
        )
    if is_thresholded or "score" in settings.table_columns:
        raise InputError(
            code, "{source}: {cause}.", source=dataset.source_name, cause=cause, **cause.details
        )
    return f"AP and ROC AUC are omitted; {cause}."


def _validate_scores(
    dataset: Predictions,
    encoding: LabelEncoding,
    groups: DataFrame,
    settings: ClassificationSettings,
    by_score: bool,
) -> None:
    """Run `validate_score_meaning` on the score ranges by prediction, or else by label."""
    is_score_named = "score" in settings.table_columns
    if UNSCORED_PREDICTION in groups.columns:
        grouping_role = "predicted"
        group_key = F.col(UNSCORED_PREDICTION)
    elif "predicted" in groups.columns:
        grouping_role = "predicted"
        is_positive = encoding.is_positive(encoding.encode_column(groups, "predicted"))
        group_key = F.when(~encoding.is_prediction_missing(groups), is_positive)
    elif not is_score_named:
        grouping_role = "label"
        group_key = encoding.is_positive(encoding.encode_column(groups, "label"))
    else:
        return
    rows = collect_checked(_merge_groups(groups.withColumn("group", group_key), ["group"]))
    score_ranges = {
        row.group: ScoreRange(row.min_score, row.max_score)
        for row in rows
        if row.group is not None and row.min_score is not None
    }
    validate_score_meaning(
        dataset,
        encoding,
        score_ranges,
        grouping_role=grouping_role,
        is_score_named=is_score_named,
        by_score=by_score,
    )
