"""The validations that need no rows: inputs and settings that are incompatible."""

from collections.abc import Sequence

from irspark.config.options import QUERIES_READ_OPTIONS, Settings
from irspark.datasets import Dataset, Qrels, Run
from irspark.datasets.column_mapping import format_classify_hint
from irspark.errors import ErrorCode, InputError, Message
from irspark.measures import Measure


def validate_settings(
    settings: Settings, has_queries: bool, has_model: bool, excludes: bool = False
) -> None:
    if settings.spellings == "merge":
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "{option:spellings=merge} applies only to a classifier's classes. Ids must match "
            "exactly, so remove it.",
        )
    if settings.model_qrels_columns and not has_model:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "{option:model_qrels_columns} requires {option:model_qrels}, which is missing.",
        )
    if settings.exclude_columns and settings.exclude is None and not excludes:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "{option:exclude_columns} requires {option:exclude}, which is missing.",
        )
    for name in QUERIES_READ_OPTIONS:
        if getattr(settings, name) and not has_queries:
            raise InputError(
                ErrorCode.MISSING_OPTION,
                "{option:{name}} requires a queries table. Give it with {option:queries}.",
                name=name,
            )


def validate_run(qrels: Qrels, run: Run, settings: Settings, has_same_source: bool) -> None:
    if qrels.is_single_query != run.is_single_query:
        dataset, option = (
            (qrels, "qrels_columns") if qrels.is_single_query else (run, "run_columns")
        )
        raise InputError(
            ErrorCode.MISSING_COLUMN,
            "{source}: has no query id column. Add one, or name it with {option:{name}}.",
            source=dataset.source_name,
            name=option,
        )
    grade = qrels.roles.get("grade")
    # A table with no unused column may be scored against itself on purpose.
    is_suspicious = run.is_single_query or len(run.fragments[0].fragment.columns) > len(run.roles)
    if has_same_source and is_suspicious and grade and grade == run.roles.get("score"):
        raise InputError(
            ErrorCode.AMBIGUOUS_COLUMN,
            "{source}: {column!r} would be both the grade and the score. Name the grade column "
            "with {option:qrels_columns=grade=COLUMN}, or the score column with "
            "{option:run_columns}.",
            source=run.source_name,
            column=grade,
        )
    if settings.depth and not run.order:
        raise InputError(
            ErrorCode.UNRANKED_RUN,
            "{source}: is an unranked set, so {option:depth} cannot truncate it. Add a score or "
            "rank column.",
            source=run.source_name,
        )
    if settings.threshold is not None:
        require_scores(run, Message("{option:threshold}"), "depth")


def validate_not_classifier(
    qrels: Qrels, run: Run, settings: Settings, has_same_source: bool
) -> None:
    """Raise for a classifier's table, in which a predicted negative would count as retrieved."""
    has_cutoff = settings.depth or settings.threshold is not None
    has_different_filters = qrels.snapshot.where != run.snapshot.where
    if has_same_source and run.is_single_query and not (has_cutoff or has_different_filters):
        raise InputError(
            ErrorCode.MISSING_COLUMN,
            "{source}: is both the qrels and the run, and has no query column, so every row would "
            "count as predicted positive. {hint} To score it as one query's ranking, give "
            "{option:threshold} or {option:depth}.",
            source=run.source_name,
            hint=format_classify_hint(run.source_name),
        )


def is_same_source(first: Dataset, second: Dataset, sources: Sequence[object]) -> bool:
    first_location, second_location = (
        dataset.snapshot.location or dataset.source_name for dataset in (first, second)
    )
    return sources[0] is sources[1] or first_location == second_location


def require_scores(run: Run, feature: str | Message, rank_option: str) -> None:
    """Raise unless `run` is ordered by score. `rank_option` is the keyword to use for ranks."""
    if run.order not in ("score", "distance"):
        raise InputError(
            ErrorCode.UNRANKED_RUN,
            "{source}: {feature} needs a run that is ordered by score. For ranks, use "
            "{option:{rank_option}}.",
            source=run.source_name,
            feature=feature,
            rank_option=rank_option,
        )


def validate_measures(run: Run, measures: Sequence[Measure]) -> None:
    for measure in measures:
        if measure.ordered and not run.order:
            raise InputError(
                ErrorCode.UNRANKED_RUN,
                "{source}: is an unranked set, and {measure} needs a ranking. Add a score or rank "
                "column, or request only set measures.",
                source=run.source_name,
                measure=measure.name,
            )
