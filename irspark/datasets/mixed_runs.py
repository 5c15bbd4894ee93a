"""Detecting a column that shows several systems, datasets, days or requests in one table."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.datasets.dataset import Dataset, build_list_key
from irspark.datasets.run import Run
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.column_names import LOG_COLUMN_PATTERNS, normalize_column_name
from irspark.sources.nested_fields import add_object_fields
from irspark.sources.read_options import NO_COLUMN

MIXED_RUNS_HINT = Message(
    "If the table holds several systems, days or requests, separate them with {option:split_by}, "
    "{option:run_where} or {option:run_columns=request=COLUMN}."
)

_PURPOSE_PREFIX = (
    "(search|rank|ranking|ranker|retrieval|rec|ab|test|exp|experiment|embedding|ml|serving)?"
)
_SUFFIX = "(id|name|tag|key|type|version)?"
_MODEL_NAMES = (
    "system|model|algo|algorithm|method|approach|variant|config|configuration|pipeline|run"
    "|classifier|estimator|checkpoint"
)
_RANKER_NAMES = (
    "(re)?ranker|retriever|recommender|engine|encoder|embedder|scorer|indexname"
    "|experiment|treatment|bucket|arm|strategy|policy"
)
# Normalised names of the columns that must be constant within a ranked list, by category.
# LOG_COLUMN_PATTERNS is broader, and applies only to a duplicate document, because a column such
# as `car_model` may describe the document.
_RUN_PATTERNS = {
    "system": rf"{_PURPOSE_PREFIX}({_MODEL_NAMES}|{_RANKER_NAMES}){_SUFFIX}"
    r"|(ab|test|exp|experiment)(group|test)",
    "dataset": r"(dataset|benchmark|task|split|fold)(id|name)?",
    "request": r"(search|serp)?(request|req|impression|session)(id|uuid|key)?"
    r"|(search|serp|trace)(id|uuid|key)",
}
_PATTERNS_BY_DATASET_ROLE = {
    "run": _RUN_PATTERNS,
    "qrels": {"dataset": _RUN_PATTERNS["dataset"]},
    "table": {"system": rf"(ml)?({_MODEL_NAMES}|epoch){_SUFFIX}", "dataset": "split|dataset"},
}


def validate_single_source(dataset: Dataset) -> None:
    """Raise if a column for the system, dataset or request varies within a query.

    A classifier's table counts as one query. A column with a role, such as a --by column, may vary.
    """
    dataset = _expose_nested_fields(dataset)
    patterns = _PATTERNS_BY_DATASET_ROLE[dataset.fragments[0].read_options.dataset_role]
    _validate_constant(dataset, patterns, within_document=False)


def _expose_nested_fields(dataset: Dataset) -> Dataset:
    """Return `dataset` with a column, such as meta.model, for each field of its object columns."""
    fragments = [
        replace(cast, fragment=add_object_fields(cast.fragment)) for cast in dataset.fragments
    ]
    return replace(dataset, fragments=fragments)


def validate_trec_tag(run: Run) -> None:
    """Raise if a TREC run's tag, which names its system, varies within a query."""
    _validate_constant(run, {"system": "tag"}, within_document=False)


def validate_duplicate_origin(run: Run) -> None:
    """Raise if a column for the system, date or request varies among a document's duplicates."""
    _validate_constant(run, LOG_COLUMN_PATTERNS, within_document=True)


def validate_ignored_columns(datasets: Sequence[Dataset]) -> None:
    """Raise if COLUMN=none names neither a category nor a column of any of `datasets`."""
    if not datasets:
        return
    read_options = datasets[0].fragments[0].read_options
    columns = [name for dataset in datasets for name in dataset.fragments[0].fragment.columns]
    known_names = {
        *_PATTERNS_BY_DATASET_ROLE[read_options.dataset_role],
        *LOG_COLUMN_PATTERNS,
        *map(normalize_column_name, columns),
    }
    for key in filter(read_options.is_ignored, read_options.named_columns):
        top_level_name = key.partition(".")[0]
        if known_names.isdisjoint(map(normalize_column_name, (key, top_level_name))):
            raise InputError(
                ErrorCode.MISSING_COLUMN,
                "{source}: {option:{columns_option}} has {column}=none, but {column!r} is neither "
                "a role nor a column. The columns are {columns:quoted}.",
                source=datasets[0].source_name,
                columns_option=read_options.columns_option,
                column=key,
                columns=columns,
            )


def _categorize_columns(dataset: Dataset, patterns: Mapping[str, str]) -> dict[str, str]:
    """Return the category of each matching column that has no role and is not set to `none`."""
    fragment = dataset.fragments[0].fragment
    read_options = dataset.fragments[0].read_options
    if read_options.trec_first:
        return {}
    categories: dict[str, str] = {}
    for category, pattern in patterns.items():
        if category in read_options.named_columns:
            continue
        for name in fragment.columns:
            is_unused = name not in dataset.roles.values() and not read_options.is_ignored(name)
            field_name = normalize_column_name(name.rpartition(".")[2])
            if is_unused and re.fullmatch(pattern, field_name) and dataset.has_column(name):
                with suppress(InputError):  # the column has an unsupported type
                    if isinstance(fragment.get_type(name), T.AtomicType):
                        categories.setdefault(name, category)
    return categories


def _validate_constant(
    dataset: Dataset, patterns: Mapping[str, str], within_document: bool
) -> None:
    """Raise if a column that matches `patterns` varies within a query.

    If `within_document` is true, compare only the rows of one document in one ranked list.
    """
    for name, category in _categorize_columns(dataset, patterns).items():
        if not _has_several_values(dataset, name):
            continue
        id_roles = ["query", "doc", "request"] if within_document else ["query"]
        rows = dataset.read_columns(id_roles, {"value": name}).where(F.col("query").isNotNull())
        keys = (
            [build_list_key(dataset.roles), F.col("doc")] if within_document else [F.col("query")]
        )
        if "split" in rows.columns:
            keys.append(F.col("split"))
        # Spark aggregates numbers several times faster than strings.
        rows = rows.withColumns({"key": F.xxhash64(*keys), "hash": _hash_value()})
        groups = rows.groupBy("key").agg((F.min("hash") != F.max("hash")).alias("varies"))
        varying_key = groups.where("varies").agg(F.min("key")).collect()[0][0]
        if varying_key is None:
            continue
        if category == "request" and not within_document:
            # Several dates are the more likely cause, so report them first.
            _validate_constant(dataset, {"date": LOG_COLUMN_PATTERNS["date"]}, within_document=True)
        group_rows = rows.where(F.col("key") == varying_key)
        example = group_rows.agg(F.min("query"), F.min("value"), F.max("value"))
        query, min_value, max_value = example.collect()[0]
        # The aggregates skip nulls, so if they are equal, the other value is null.
        values = [None if min_value == max_value else min_value, max_value]
        raise _build_mixed_error(dataset, name=name, category=category, query=query, values=values)


def _hash_value() -> Column:
    return F.xxhash64(F.coalesce("value", F.lit("\0")))


def _has_several_values(dataset: Dataset, name: str) -> bool:
    """Return whether the column `name` varies. It is read alone, since it is usually constant."""
    hashes = dataset.read_columns([], {"value": name}).select(_hash_value().alias("hash"))
    return bool(hashes.agg(F.min("hash") != F.max("hash")).collect()[0][0])


def _build_mixed_error(
    dataset: Dataset, name: str, category: str, query: str, values: Sequence[str | None]
) -> InputError:
    """Return the error for the column `name`, which has both `values` within `query`."""
    read_options = dataset.fragments[0].read_options
    is_model = read_options.dataset_role == "table" and category == "system"
    return InputError(
        ErrorCode.MIXED_RUNS,
        "{source}: the column {column!r} has the values {values:quoted}{scope}, so one score "
        "would mix several {category}s. To separate them, {hint}. "
        "If these rows belong together, give {ignore_option}.",
        source=dataset.source_name,
        column=name,
        values=list(values),
        scope="" if dataset.is_single_query else Message(" within query {query!r}", query=query),
        category="model" if is_model else category,
        hint=_build_separation_hint(dataset, name, category, value=str(values[1])),
        ignore_option=read_options.format_columns_option({name.lower(): NO_COLUMN}),
    )


def _build_separation_hint(dataset: Dataset, name: str, category: str, value: str) -> Message:
    """Return the options that separate rows by the column `name`, of which `value` is one value."""
    read_options = dataset.fragments[0].read_options
    literal = "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    column = name if all(map(str.isidentifier, name.split("."))) else f"`{name}`"
    filter_hint = Message(
        "select one with {option:{dataset_role}_where={filter}}",
        dataset_role=read_options.dataset_role,
        filter=f"{column} = {literal}",
    )
    if read_options.dataset_role == "table":
        return filter_hint
    if category == "system":
        return Message("give {option:split_by={column}}, or {hint}", column=name, hint=filter_hint)
    if category == "dataset":
        return Message(
            "{hint}, or give {composite_id} in both {option:qrels_columns} and "
            "{option:run_columns}",
            hint=filter_hint,
            composite_id=shlex.quote(f"query={name}+{dataset.roles.get('query')}"),
        )
    request_hint = Message(
        "score each separately with {columns_option}",
        columns_option=read_options.format_columns_option({"request": name}),
    )
    if category == "date":
        return Message("{first}, or {second}", first=filter_hint, second=request_hint)
    return request_hint
