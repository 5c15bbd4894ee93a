"""Applying a row filter to column=value directory names, to skip files without opening them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import functions as F

from irspark.config.filtered_source import join_conditions
from irspark.config.sql_filter import (
    list_referenced_columns,
    split_conjuncts,
    tokenize_condition,
    unquote_name,
)
from irspark.dataframe_utils import collect_checked
from irspark.sources.file_listing import FileListing
from irspark.sources.row_filter.compiler import FilterContext, compile_condition
from irspark.sources.row_filter.messages import format_examples

_IDENTIFIER = re.compile(r"[^\W\d]\w*|`.*`")
_KEYWORDS = {
    "and",
    "or",
    "not",
    "in",
    "between",
    "is",
    "null",
    "like",
    "rlike",
    "true",
    "false",
    "date",
}


def prune_partitions(listing: FileListing, where: str) -> FileListing:
    """Return `listing` without the files whose partition values fail the filter `where`.

    A file is kept if its path lacks one of the partition columns that the filter uses.
    """
    values_by_file = [listing.get_partition_values(file, ()) for file in listing.files]
    columns = list(dict.fromkeys(name for values in values_by_file for name in values))
    condition = join_conditions(
        [
            conjunct
            for conjunct in split_conjuncts(where)
            if is_partition_condition(conjunct, columns, source_columns=())
        ]
    )
    if not condition:
        return listing
    partitions = list(dict.fromkeys(tuple(map(values.get, columns)) for values in values_by_file))
    arrays = [pa.array(values, pa.string()) for values in zip(*partitions, strict=True)]
    frame = listing.storage.engine.create_dataframe(pa.table(arrays, columns))
    sql = compile_condition(
        frame, condition, FilterContext(listing.source_name, condition, columns)
    )
    selected_partitions = set(map(tuple, collect_checked(frame.where(F.expr(sql)))))
    referenced_columns = set(list_referenced_columns(condition, columns))
    files = [
        file
        for file, values in zip(listing.files, values_by_file, strict=True)
        if tuple(map(values.get, columns)) in selected_partitions
        or not referenced_columns <= values.keys()
    ]
    return replace(listing, files=files)


def describe_partitions(listing: FileListing, where: str) -> str:
    """Return example values of the partition columns that the filter `where` uses."""
    values_by_file = [listing.get_partition_values(file, ()) for file in listing.files]
    columns = list_referenced_columns(where, [name for values in values_by_file for name in values])
    return format_examples(
        {name: [values.get(name) for values in values_by_file] for name in columns}
    )


def is_partition_condition(
    condition: str, partition_columns: Sequence[str], source_columns: Sequence[str]
) -> bool:
    """Return whether `condition` certainly refers to `partition_columns` and to no other column.

    A SQL keyword counts as another column if one of `source_columns` has that name.
    """
    partition_names = {name.lower() for name in partition_columns}
    tokens = [token.text for token in tokenize_condition(condition)]
    names = set()
    for token, next_token in zip(tokens, [*tokens[1:], ""], strict=True):
        # An identifier before "(" is a function, and one before a string is a literal's type.
        is_name = _IDENTIFIER.fullmatch(token) and next_token != "(" and next_token[:1] != "'"
        if is_name or token.lower() in partition_names:
            names.add(unquote_name(token))
    other_names = {name.lower() for name in source_columns} - partition_names
    return bool(names & partition_names) and names <= partition_names | (_KEYWORDS - other_names)
