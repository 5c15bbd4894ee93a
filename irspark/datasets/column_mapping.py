"""Assigning roles, such as query, doc and score, to columns by their names."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from irspark.datasets.ambiguous_columns import (
    build_ambiguity_error,
    find_plausible_role,
    validate_guesses,
)
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.column_names import ROLE_NAMES, find_column, normalize_column_name
from irspark.sources.read_options import NO_COLUMN, ReadOptions

# Normalised names of pandas' index columns and TREC's placeholder fields, which hold no data.
_PLACEHOLDER_COLUMNS = {"", "indexlevel0", "unnamed:0", "iteration", "q0"}
_NUMERIC_ROLES_BY_DATASET = (("run", "score"), ("run", "rank"), ("qrels", "grade"))
_MEANING_OF_NONE = {
    "query": "the table is a single query",
    "grade": "every listed pair is relevant",
    "score": "the run is an unranked set",
}


def assign_roles(
    source_name: str, columns: Sequence[str], read_options: ReadOptions
) -> dict[str, str]:
    """Return the column of each role, omitting an optional role that no column could fill.

    Raise InputError if a role is ambiguous, or is missing while some column could fill it.
    """
    roles = {
        role: find_column(source_name, columns, name, read_options.columns_option)
        for role, name in read_options.named_columns.items()
        if name != NO_COLUMN
    }
    available_columns = _list_available_columns(columns, roles, read_options)
    for role in ROLE_NAMES[read_options.dataset_role]:
        if role in read_options.named_columns:
            continue
        candidates = read_options.list_candidates(role, available_columns)
        if len(candidates) > 1:
            raise build_ambiguity_error(source_name, role, candidates, read_options)
        if candidates:
            roles[role] = candidates[0]
    text_may_be_id = normalize_column_name(roles.get("text", "")) in ("query", "question")
    if read_options.dataset_role == "queries" and text_may_be_id:
        roles.setdefault("query", roles["text"])

    unused_columns = [
        name
        for name in available_columns
        if name not in roles.values() and normalize_column_name(name) not in _PLACEHOLDER_COLUMNS
    ]
    validate_guesses(source_name, roles, unused_columns, read_options)
    missing_roles = _list_missing_roles(columns, unused_columns, roles, read_options)
    if missing_roles:
        candidates = list(unused_columns or columns)
        hints = _list_missing_role_hints(missing_roles, candidates, read_options)
        expects_queries = read_options.dataset_role != "table"
        if expects_queries and "query" not in roles and _has_classifier_columns(columns):
            hints.append(format_classify_hint(source_name))
        raise _build_missing_roles_error(
            source_name, missing_roles, candidates, read_options, hints
        )
    return roles


def format_classify_hint(source_name: str) -> str:
    """Return a hint to use `classify`, in the Python or shell form that suits `source_name`."""
    if re.fullmatch(r"the \w+ (table|DataFrame)", source_name):
        command = "irspark.classify(table)"
    else:
        command = shlex.join(["irspark", "classify", source_name])
    return f"For a classifier's labels and predictions or scores, use `{command}`."


def _list_available_columns(
    columns: Sequence[str], roles: Mapping[str, str], read_options: ReadOptions
) -> list[str]:
    """Return the `columns` that are not in `roles`, not in a composite id and not ignored."""
    id_components = {
        normalize_column_name(component)
        for name in roles.values()
        if "+" in name
        for component in name.split("+")
    }
    return [
        name
        for name in columns
        if name not in roles.values()
        and normalize_column_name(name) not in id_components
        and not read_options.is_ignored(name)
    ]


def _list_missing_roles(
    columns: Sequence[str],
    unused_columns: Sequence[str],
    roles: Mapping[str, str],
    read_options: ReadOptions,
) -> list[str]:
    """Return the unassigned roles that are required, or that an unused column could fill."""
    # Neither a classifier's score nor its label is a candidate for the query.
    query_candidates = [name for name in unused_columns if not _has_numeric_role_name(name)]
    candidates_by_dataset_role: dict[str, dict[str, Collection[str]]] = {
        "queries": {"query": columns},
        "qrels": {"query": query_candidates, "doc": columns, "grade": unused_columns},
        "run": {"query": query_candidates, "doc": columns, "score": unused_columns},
        "table": {"label": columns, "predicted": () if "score" in roles else columns},
    }
    resolved_roles = set(roles)
    if "rank" in roles:
        resolved_roles.add("score")
    if read_options.dataset_role != "table":
        # ROLE=none resolves any role but the required one.
        required_role = "query" if read_options.dataset_role == "queries" else "doc"
        resolved_roles |= read_options.named_columns.keys() - {required_role}
    return [
        role
        for role, candidates in candidates_by_dataset_role[read_options.dataset_role].items()
        if candidates and role not in resolved_roles
    ]


def _has_numeric_role_name(column: str) -> bool:
    return any(
        ReadOptions(dataset_role).list_candidates(role, [column])
        for dataset_role, role in _NUMERIC_ROLES_BY_DATASET
    )


def _has_classifier_columns(columns: Sequence[str]) -> bool:
    def has_role(role: str) -> bool:
        return bool(ReadOptions("table").list_candidates(role, columns))

    return has_role("label") and (has_role("predicted") or has_role("score"))


def _suggest_columns(missing_roles: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """Return a column for each missing role, or COLUMN unless exactly one is plausible.

    Users may paste a suggestion without checking it, so it must not be a guess among several.
    """
    suggestions: dict[str, str] = {}
    for missing_role in missing_roles:
        accepted_roles = ("score", "rank") if missing_role == "score" else (missing_role,)
        matches = {
            (role, name)
            for role in accepted_roles
            for name in columns
            if find_plausible_role(name) == role
        }
        suggestions |= dict(matches) if len(matches) == 1 else {missing_role: "COLUMN"}
    return suggestions


def _build_missing_roles_error(
    source_name: str,
    missing_roles: Sequence[str],
    columns: Sequence[str],
    read_options: ReadOptions,
    hints: Sequence[Message | str],
) -> InputError:
    joined_hints: Message | str = ""
    for hint in reversed(hints):
        joined_hints = Message("{first} {rest}", first=hint, rest=joined_hints)
    return InputError(
        ErrorCode.MISSING_COLUMN,
        "{source}: no column has a conventional name for the {role}{other_roles}. "
        "If it is one of {columns:quoted}, name it with {columns_option}. {hint}",
        source=source_name,
        role=missing_roles[0],
        other_roles="".join(f" or the {role}" for role in missing_roles[1:]),
        columns=list(columns),
        columns_option=read_options.format_columns_option(_suggest_columns(missing_roles, columns)),
        hint=joined_hints,
    )


def _list_missing_role_hints(
    missing_roles: Sequence[str], columns: Sequence[str], read_options: ReadOptions
) -> list[Message | str]:
    hints: list[Message | str] = []
    if read_options.dataset_role != "queries":
        hints += [
            f"Give {role}={NO_COLUMN} only if {_MEANING_OF_NONE[role]}."
            for role in missing_roles
            if role in _MEANING_OF_NONE
        ]
    if "predicted" in missing_roles:
        hints.append("For scores instead of predicted classes, give score=COLUMN.")
    if "score" in missing_roles:
        hints.append("A score sorts highest first, and rank=COLUMN lowest first.")
        if ReadOptions("run", order="distance").list_candidates("score", columns):
            hints.append(Message("For distances, give {option:order=distance}."))
        if ReadOptions("qrels").list_candidates("grade", columns):
            hints.append(
                Message(
                    "If this table holds judgments, {option:qrels} and {option:run} are swapped."
                )
            )
    return hints
