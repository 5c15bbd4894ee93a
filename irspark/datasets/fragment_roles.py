"""Assigning consistent roles to the columns of all fragments of a source.

`column_mapping` decides by column names alone. This module also uses types and values.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.dataframe_utils import count_where, union_all
from irspark.datasets.casting import cast_fragment, has_arrays
from irspark.datasets.column_mapping import assign_roles
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.sources.fragment import Fragment
from irspark.sources.nested_fields import expand_objects
from irspark.sources.read_options import NO_COLUMN, ReadOptions
from irspark.sources.text_dialect import RANK_OR_SCORE_COLUMN


def assign_fragment_roles(
    engine: Engine, source_name: str, fragments: Sequence[Fragment], read_options: ReadOptions
) -> list[dict[str, str]]:
    """Return a mapping of role to column for each fragment, with only the roles that all have.

    Raise InputError if the layouts of `fragments` are incompatible.
    """
    undecided_fragments = [
        fragment
        for fragment in fragments
        if RANK_OR_SCORE_COLUMN in fragment.columns and not read_options.named_columns
    ]
    positional_roles = {"query": "query_id", "doc": "doc_id"}
    if undecided_fragments:
        trial_roles = positional_roles | {"score": RANK_OR_SCORE_COLUMN}
        frames = [
            cast_fragment(engine, fragment, trial_roles, read_options).rows
            for fragment in undecided_fragments
        ]
        third_role = _infer_third_column_role(undecided_fragments[0], union_all(frames))
        positional_roles[third_role] = RANK_OR_SCORE_COLUMN
    role_maps = [
        positional_roles
        if fragment in undecided_fragments
        else _assign_roles_by_name(fragment, read_options)
        for fragment in fragments
    ]
    _validate_same_layout(source_name, fragments, role_maps)
    common_roles = set.intersection(*(set(roles) for roles in role_maps))
    return [
        {role: name for role, name in roles.items() if role in common_roles} for roles in role_maps
    ]


def _assign_roles_by_name(fragment: Fragment, read_options: ReadOptions) -> dict[str, str]:
    def assign_columns(columns: Sequence[str]) -> dict[str, str]:
        options = _disable_unusable_score(fragment, read_options)
        return assign_roles(fragment.source_name, columns, options)

    try:
        return assign_columns(fragment.columns)
    except InputError:
        # An object column is not unused if all its fields have roles. Otherwise the second
        # attempt raises an error that lists its fields.
        expanded_columns = expand_objects(fragment, read_options).columns
        if expanded_columns == list(fragment.columns):
            raise
    return assign_columns(expanded_columns)


def _disable_unusable_score(fragment: Fragment, read_options: ReadOptions) -> ReadOptions:
    """Make score=none the default if the column types show that no column can be the score."""
    if read_options.dataset_role == "table":
        # A classifier's vector of probabilities is not a single score.
        is_unusable = any(
            not isinstance(fragment.get_type(name), T.AtomicType)
            for name in read_options.list_candidates("score", fragment.columns)
        )
    elif read_options.dataset_role == "run":
        # The scores of an array of documents would have to be a second array.
        is_unusable = _is_doc_the_only_array(fragment, read_options) and not (
            read_options.list_candidates("score", fragment.columns)
        )
    else:
        is_unusable = False
    if not is_unusable:
        return read_options
    return replace(read_options, named_columns={"score": NO_COLUMN, **read_options.named_columns})


def _is_doc_the_only_array(fragment: Fragment, read_options: ReadOptions) -> bool:
    named_doc = read_options.named_columns.get("doc")
    doc_columns = [name for name in fragment.columns if name == named_doc]
    doc_columns = doc_columns or read_options.list_candidates("doc", fragment.columns)
    if not doc_columns or not isinstance(fragment.get_type(doc_columns[0]), T.ArrayType):
        return False
    array_count = 0
    for name in fragment.columns:
        with suppress(InputError):  # the column has an unsupported type
            if isinstance(fragment.get_type(name), T.ArrayType):
                array_count += 1
    return array_count == 1


def _validate_same_layout(
    source_name: str, fragments: Sequence[Fragment], role_maps: Sequence[Mapping[str, str]]
) -> None:
    """Raise if `fragments` differ in their required roles or in whether documents are arrays."""
    # A file without a header may continue one that has a header, so the column order must match.
    has_headerless_file = any(
        fragment.dialect and not fragment.dialect.header_lines and not fragment.is_trec
        for fragment in fragments
    )

    def describe_layout(fragment: Fragment, roles: Mapping[str, str]) -> object:
        required_roles = [role for role in roles if role != "rank" or "score" not in roles]
        column_indices = {
            role: fragment.columns.index(roles[role]) if has_headerless_file else None
            for role in required_roles
        }
        return column_indices, has_arrays(fragment, roles)

    first_fragment = fragments[0]
    expected_layout = describe_layout(first_fragment, role_maps[0])
    for fragment, roles in zip(fragments, role_maps, strict=True):
        if describe_layout(fragment, roles) != expected_layout:
            raise InputError(
                ErrorCode.INCONSISTENT_SOURCE,
                "{source}: {path} has the columns {columns:quoted} but {first_path} has "
                "{first_columns:quoted}. Write all files with the same schema.",
                source=source_name,
                path=fragment.source_name,
                columns=list(fragment.columns),
                first_path=first_fragment.source_name,
                first_columns=list(first_fragment.columns),
            )


def _infer_third_column_role(fragment: Fragment, rows: DataFrame) -> str:
    """Return "rank" or "score" for RANK_OR_SCORE_COLUMN, which `rows` has as `score`.

    A wrong guess would reverse the ranking, so raise InputError unless the values are conclusive.
    """
    first_rows = list(fragment.list_first_rows(["query_id", RANK_OR_SCORE_COLUMN]))
    if any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text) for _, text in first_rows):
        return "score"
    # An unparsable value proves nothing, but its line is later reported under either role.
    value = F.col("score")
    non_integer_count = count_where(value.isNull() | F.isnan(value) | (value != F.rint(value)))
    if rows.agg(non_integer_count).collect()[0][0]:
        return "score"

    is_sequence = (F.count_distinct(value) == F.count(value)) & F.min(value).isin(0.0, 1.0)
    is_sequence &= F.max(value) - F.min(value) + 1 == F.count(value)
    queries = rows.groupBy("query").agg(is_sequence.alias("is_sequence"))
    irregular_queries = queries.where(~F.col("is_sequence")).take(1)
    if irregular_queries:
        reason = f"for query {irregular_queries[0].query!r} they do not count up"
    elif _is_mostly_descending(first_rows):
        # A reranker's scores often count down to 1, and are listed best first like ranks.
        reason = "they count down, not up"
    else:
        return "rank"
    raise InputError(
        ErrorCode.AMBIGUOUS_ORDER,
        "{source}: its third column could be a rank or a score. It holds integers, but {reason} "
        "from 0 or 1. Give {option:run_format=ranks} (lowest first) or "
        "{option:run_format=scores} (highest first).",
        source=fragment.source_name,
        reason=reason,
    )


def _is_mostly_descending(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether most adjacent (query, value) `rows` of one query decrease by exactly 1."""
    integer_rows = [(query, int(text)) for query, text in rows if text.isdecimal()]
    steps = [
        next_value - value
        for (query, value), (next_query, next_value) in pairwise(integer_rows)
        if query == next_query
    ]
    return 2 * steps.count(-1) > len(steps)
