"""Reading a classifier's table, which has a label and a predicted class or a score in each row."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.classification.class_validation import MAX_CLASSES, build_class_limit_error
from irspark.classification.class_values import (
    FRACTION_PATTERN,
    MISSING_PREDICTION_HINT,
    NULL_WORDS,
    SPREADSHEET_ERROR_PATTERN,
    VECTOR_PATTERN,
    build_score_hint,
    build_vector_hint,
)
from irspark.classification.count_columns import check_count_columns
from irspark.classification.label_ambiguity import validate_label_column
from irspark.classification.label_encoding import cast_to_text
from irspark.config.options import ClassificationSettings
from irspark.dataframe_utils import alias_columns, collect_checked, count_where, union_all
from irspark.datasets import Dataset
from irspark.datasets.casting import CLASS_ROLES, CastFragment
from irspark.datasets.dataset import ScoredDataset
from irspark.datasets.loaders import read_dataset
from irspark.datasets.mixed_runs import validate_ignored_columns, validate_single_source
from irspark.datasets.query_attributes import (
    MAX_SLICES,
    MISSING_SLICE_VALUE,
    build_slice_limit_error,
    get_attribute_columns,
    get_role_option,
)
from irspark.datasets.validation import is_valid_weight, validate_fragment_rows
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.sources.column_names import normalize_column_name
from irspark.sources.read_options import NO_COLUMN, ReadOptions
from irspark.sources.resolver import open_source
from irspark.sources.snapshot import guard_source_read

HEAD_ROWS = 50_000  # the number of leading rows that are profiled
# The column of predicted classes when a score that the user named determines the predictions
# instead. It is read only to detect a score that is the confidence in the predicted class.
UNSCORED_PREDICTION = "unscored_prediction"
_PREDICTION_ROLES = ("predicted", "score")


@dataclass(frozen=True)
class Predictions(ScoredDataset):
    """A classifier's table, whose rows have not been validated yet.

    `frame` has `label`, `invalid_count` (0 or 1), and any of `predicted`, `score`,
    `weight` and `by_N`.
    """

    has_frequent_ties: bool = False  # whether grouping by score leaves far fewer rows
    warnings: Sequence[str] = ()
    allows_missing: bool = False  # whether a row may have no prediction

    def raise_invalid_row_error(self) -> NoReturn:
        """Read the table again, and raise an InputError that describes an invalid row."""
        roles = self.frame.columns
        for fragment in self.fragments:
            conditions = _build_invalid_conditions(fragment, roles, allows_missing=True)
            validate_fragment_rows(fragment, conditions)
        if not self.allows_missing:
            for fragment in self.fragments:
                try:
                    conditions = _build_invalid_conditions(fragment, roles, allows_missing=False)
                    validate_fragment_rows(fragment, conditions)
                except InputError as error:
                    raise InputError(
                        error.code,
                        "{row_error} {missing_prediction_hint}",
                        row_error=error.message,
                        missing_prediction_hint=MISSING_PREDICTION_HINT,
                        **error.details,
                    ) from None
        raise InputError(
            ErrorCode.SOURCE_CHANGED,
            "{source}: changed while it was being read. Try again.",
            source=self.source_name,
        )


@dataclass(frozen=True)
class _HeadProfile:
    """Statistics of the first `HEAD_ROWS` rows. A counter gives 0 for an absent or array role."""

    row_count: int
    distinct_counts: Counter[str]  # by role
    fraction_counts: Counter[str]  # by class role: values that match `FRACTION_PATTERN`
    comma_pair_counts: Counter[str]  # by class role: the fractions of the form `1,2`
    score_vector_count: int


def translate_read_errors(dataset: Dataset) -> AbstractContextManager[None]:
    """Return `guard_source_read` for `dataset`, without the `is_unchanged` check."""
    return guard_source_read([replace(dataset.snapshot, is_unchanged=None)])


def read_predictions(
    engine: Engine, source: Any, settings: ClassificationSettings, by_score: bool
) -> Predictions:
    """Read `source`, and validate its columns and its first rows.

    With `by_score`, the scores determine the predictions instead of a column of predicted classes.
    """
    named_columns = settings.table_columns
    if by_score and named_columns.get("predicted", NO_COLUMN) != NO_COLUMN:
        raise InputError(
            ErrorCode.UNUSED_OPTION,
            "A threshold applies to a score, so predicted={column} in {option:table_columns} would "
            "have no effect. If that column contains scores, name it with score={column}. "
            "Otherwise remove it.",
            column=named_columns["predicted"],
        )
    dataset, profile, warnings = _read_with_inferred_roles(engine, source, settings, by_score)
    aliases = {role: role for role in dataset.roles}
    if by_score and "score" in named_columns and "predicted" in aliases:
        del aliases["predicted"]
        class_count = profile.distinct_counts["predicted"]
        if 0 < class_count <= MAX_CLASSES and not profile.fraction_counts["predicted"]:
            # Several fragments are read as text, so that their types need not match.
            is_fragmented = len(dataset.fragments) > 1
            aliases[UNSCORED_PREDICTION] = "raw_predicted" if is_fragmented else "predicted"
    allows_missing = settings.missing_prediction == "wrong"
    dataset = replace(dataset, frame=_build_frame(dataset, aliases, allows_missing))

    if max(profile.distinct_counts[role] for role in CLASS_ROLES if role in aliases) > MAX_CLASSES:
        raise build_class_limit_error(dataset)
    for index, column in enumerate(settings.by):
        if profile.distinct_counts[f"by_{index}"] > MAX_SLICES:
            raise build_slice_limit_error(column)
    _validate_distinct_columns(dataset)
    with translate_read_errors(dataset):
        validate_label_column(dataset)
        if not settings.weight:
            warnings += check_count_columns(dataset, profile.row_count)
    return Predictions.from_dataset(
        dataset,
        order="score",
        has_frequent_ties=profile.distinct_counts["score"] < 0.98 * HEAD_ROWS,
        warnings=warnings,
        allows_missing=allows_missing,
    )


def _read_with_inferred_roles(
    engine: Engine, source: Any, settings: ClassificationSettings, by_score: bool
) -> tuple[Dataset, _HeadProfile, list[str]]:
    """Return the dataset, its profile and the warnings.

    The source is read again if the profile contradicts a role that a column's name suggested.
    """
    named_columns = settings.table_columns
    extra_columns = {
        role: (column, get_role_option(role))
        for role, column in get_attribute_columns(settings).items()
    }

    def read_and_profile(**role_overrides: str) -> tuple[Dataset, _HeadProfile]:
        read_options = ReadOptions(
            "table",
            {**named_columns, **role_overrides},
            settings.table_format,
            "score" if by_score else None,
            where=settings.table_where,
        )
        try:
            dataset = read_dataset(engine, source, read_options, extra_columns)
        except InputError:
            _validate_score_type(engine, source, read_options)
            raise
        with translate_read_errors(dataset):
            return dataset, _profile_head(dataset)

    dataset, profile = read_and_profile()
    if not profile.row_count:
        raise dataset.snapshot.build_no_rows_error()
    validate_ignored_columns([dataset])
    with translate_read_errors(dataset):
        validate_single_source(dataset)
    if profile.score_vector_count and not profile.distinct_counts["score"]:
        if "score" in named_columns or "predicted" not in dataset.roles:
            raise _build_vector_error(dataset.source_name, dataset.roles["score"])
        dataset, profile = read_and_profile(score=NO_COLUMN)
    if "score" in dataset.roles:
        return dataset, profile, []

    warnings = [] if "score" in named_columns else _list_vector_warnings(dataset)
    if "predicted" not in named_columns and _has_fractional_predictions(dataset, profile):
        # The `prediction` column of a regression model is a score.
        dataset, profile = read_and_profile(score=dataset.roles["predicted"], predicted=NO_COLUMN)
    elif by_score:
        raise InputError(
            ErrorCode.MISSING_COLUMN,
            "{source}: a threshold requires a score, but {column!r} appears to contain classes. "
            "{hint}",
            source=dataset.source_name,
            column=dataset.roles["predicted"],
            hint=" ".join(warnings) or build_score_hint(dataset),
        )
    return dataset, profile, warnings


def _list_vector_warnings(dataset: Dataset) -> list[str]:
    """Return a warning for each column that is named like a score but was not read as one."""
    unused_columns = [
        column
        for column in dataset.fragments[0].fragment.columns
        if column not in dataset.roles.values()
    ]
    vector_columns = ReadOptions("table").list_candidates("score", unused_columns)
    return [str(build_vector_hint(column)) for column in vector_columns]


def _build_vector_error(source_name: str, column: str) -> InputError:
    hint = build_vector_hint(column)
    return InputError(
        ErrorCode.INVALID_COLUMN_TYPE,
        "{source}: {hint}",
        source=source_name,
        hint=hint,
        **hint.details,
    )


def _validate_distinct_columns(dataset: Dataset) -> None:
    columns = [column for role, column in dataset.roles.items() if role in (*CLASS_ROLES, "score")]
    if len(set(columns)) < len(columns):
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "{option:table_columns} assigns two roles to one column: {values:quoted}.",
            values=columns,
        )


def _validate_score_type(engine: Engine, source: Any, read_options: ReadOptions) -> None:
    """After a failed read, raise InputError if the only possible prediction is a score vector."""
    vector_error = None
    named_columns = read_options.named_columns
    with suppress(InputError):  # the caller reports the original error
        fragment = open_source(engine, source, read_options)[1][0]
        score_name = normalize_column_name(named_columns.get("score", NO_COLUMN))
        score_columns = [
            column for column in fragment.columns if normalize_column_name(column) == score_name
        ]
        if "predicted" in named_columns:
            has_predicted = named_columns["predicted"] != NO_COLUMN
        else:
            has_predicted = bool(read_options.list_candidates("predicted", fragment.columns))
        if "score" not in named_columns and not has_predicted:
            score_columns = read_options.list_candidates("score", fragment.columns)
        if len(score_columns) == 1:
            (column,) = score_columns
            if not isinstance(fragment.get_type(column), T.AtomicType):
                vector_error = _build_vector_error(fragment.source_name, column)
    if vector_error:
        raise vector_error from None


def _has_fractional_predictions(dataset: Dataset, profile: _HeadProfile) -> bool:
    """Return whether the predictions contain fractions and the labels do not.

    A value such as `1,2` is a list of classes, and not a fraction, if both numbers are labels.
    """
    if not profile.fraction_counts["predicted"] or profile.fraction_counts["label"]:
        return False
    if profile.fraction_counts["predicted"] > profile.comma_pair_counts["predicted"]:
        return True
    rows = union_all(
        [fragment.rows.select("raw_label", "raw_predicted") for fragment in dataset.fragments]
    )
    with translate_read_errors(dataset):
        pairs = collect_checked(rows.limit(HEAD_ROWS).distinct())
    labels = {label for label, _ in pairs}
    class_lists = [predicted.split(",") for _, predicted in pairs if "," in (predicted or "")]
    return not all(labels.issuperset(classes) for classes in class_lists)


def _build_frame(dataset: Dataset, aliases: Mapping[str, str], allows_missing: bool) -> DataFrame:
    """Return the frame of `Predictions`. `aliases` maps its columns to the fragments' columns."""
    columns = {alias: F.col(name) for alias, name in aliases.items()}
    columns |= {
        alias: F.coalesce(alias, F.lit(MISSING_SLICE_VALUE))
        for alias in columns
        if alias.startswith("by_")
    }
    if "score" in columns:
        columns["score"] += 0.0  # normalises -0.0 to 0.0
        if allows_missing:
            columns["score"] = F.when(~F.isnan("score"), columns["score"])
    frames = []
    for fragment in dataset.fragments:
        conditions = _build_invalid_conditions(fragment, aliases, allows_missing)
        invalid_count = F.greatest(F.lit(False), *conditions.values()).cast("int")
        frames.append(
            fragment.rows.select(*alias_columns(columns), invalid_count.alias("invalid_count"))
        )
    return _union_fragments(dataset, frames)


def _union_fragments(dataset: Dataset, frames: Sequence[DataFrame]) -> DataFrame:
    """Union `frames`, after casting to text each class column whose type differs among them."""
    for role in {*CLASS_ROLES} & {*frames[0].columns}:
        type_names = {frame.schema[role].dataType.simpleString() for frame in frames}
        if len(type_names) == 1:
            continue
        if len({type_name.startswith("array") for type_name in type_names}) > 1:
            raise InputError(
                ErrorCode.INCONSISTENT_SOURCE,
                "{source}: {column!r} is an array in only some files. "
                "Write it with the same type in every file.",
                source=dataset.source_name,
                column=dataset.roles[role],
            )
        frames = [frame.withColumn(role, cast_to_text(frame, role)) for frame in frames]
    return union_all(frames)


def _profile_head(dataset: Dataset) -> _HeadProfile:
    """Profile the first rows, so that a column of ids is rejected before the table is grouped."""
    roles = [role for role in dataset.roles if role != "weight"]
    columns = [*roles, "raw_score"] if "score" in roles else roles
    frame = _union_fragments(
        dataset, [fragment.rows.select(*columns) for fragment in dataset.fragments]
    )
    aggregates = {"row_count": F.count("*")}
    for role in roles:
        if isinstance(frame.schema[role].dataType, T.ArrayType):
            continue
        aggregates[f"{role}_distinct"] = F.count_distinct(role)
        if role in CLASS_ROLES:
            text = F.col(role).cast("string")
            is_fraction = text.rlike(FRACTION_PATTERN)
            aggregates[f"{role}_fractions"] = count_where(is_fraction)
            aggregates[f"{role}_pairs"] = count_where(is_fraction & text.rlike("^[0-9]+,[0-9]+$"))
    if "score" in roles:
        aggregates["score_vectors"] = count_where(F.col("raw_score").rlike(VECTOR_PATTERN))
    values = Counter(frame.limit(HEAD_ROWS).agg(*alias_columns(aggregates)).collect()[0].asDict())
    return _HeadProfile(
        row_count=values["row_count"],
        distinct_counts=Counter({role: values[f"{role}_distinct"] for role in roles}),
        fraction_counts=Counter({role: values[f"{role}_fractions"] for role in roles}),
        comma_pair_counts=Counter({role: values[f"{role}_pairs"] for role in roles}),
        score_vector_count=values["score_vectors"],
    )


def _build_invalid_conditions(
    fragment: CastFragment, roles: Collection[str], allows_missing: bool
) -> dict[str, Column]:
    """Return, for each of `roles` that is validated, the condition under which it is invalid."""
    conditions = {role: F.col(role).isNull() for role in (*CLASS_ROLES, "score") if role in roles}
    for role in conditions:
        if isinstance(fragment.rows.schema[role].dataType, T.FloatType | T.DoubleType):
            conditions[role] |= F.isnan(role)
        if allows_missing and role in _PREDICTION_ROLES:
            conditions[role] &= _has_source_value(fragment, role)
    if "weight" in roles:
        conditions["weight"] = ~is_valid_weight()
    return conditions


def _has_source_value(fragment: CastFragment, role: str) -> Column:
    """Return whether the source has a value. An unparsable value is invalid, and not missing."""
    text = F.col(f"raw_{role}")
    if "jsonl" in fragment.fragment.formats:
        text = F.get_json_object("line", f"$['{fragment.roles[role]}']")
    text = F.lower(F.trim(F.coalesce(text, F.lit(""))))
    return ~text.isin("", "none", *NULL_WORDS) & ~text.rlike(f"^(?:{SPREADSHEET_ERROR_PATTERN})$")
