"""Filters on the elements of a list of documents, as in `items != -1`."""

import re
from collections.abc import Collection, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.config.sql_filter import list_lowercase_tokens, tokenize_condition, unquote_name
from irspark.errors import ErrorCode, InputError
from irspark.sources.field_paths import Field, to_path
from irspark.sources.fragment import Fragment, quote_name
from irspark.sources.nested_fields import find_object_array, list_role_paths
from irspark.sources.read_options import ReadOptions
from irspark.sources.row_filter.compiler import NUMERIC_FUNCTIONS, find_call

_SCALAR_OPERATOR = re.compile(r"[<>=!]+|[-+*/%]|in|between|[ir]?like|regexp")


def list_compared_arrays(condition: str, array_names: Collection[str]) -> list[str]:
    """Return those of `array_names` that `condition` uses where a single value is expected."""
    arrays_by_name = {name.lower(): name for name in array_names}
    tokens = list_lowercase_tokens(condition)
    padded_tokens = ["", "", *tokens, "", ""]
    compared_arrays = []
    for index, token in enumerate(tokens):
        name = unquote_name(token)
        # The two tokens on each side, nearest first: a possible operator and its other operand.
        before = padded_tokens[index : index + 2][::-1]
        after = padded_tokens[index + 3 : index + 5]
        if name not in arrays_by_name or before[0] == "." or after[0] in ("(", "[", "."):
            continue
        if after[0] == "not":  # as in NOT IN or NOT LIKE
            after = [after[1], ""]
        has_scalar_operand = any(
            _SCALAR_OPERATOR.fullmatch(operator)
            and operand != "array"
            and not (operand and unquote_name(operand) in arrays_by_name)
            for operator, operand in (before, after)
        )
        if has_scalar_operand or NUMERIC_FUNCTIONS.fullmatch(find_call(tokens, index).name):
            compared_arrays.append(arrays_by_name[name])
    return list(dict.fromkeys(compared_arrays))


class DocumentArrays:
    """The arrays of a fragment that have one element for each document."""

    def __init__(self, fragment: Fragment, read_options: ReadOptions) -> None:
        self._source_name = fragment.source_name
        self._object_array = find_object_array(fragment, read_options)
        doc_paths = list_role_paths(fragment, read_options, "doc")
        has_lists = any(isinstance(fragment.get_type(path), T.ArrayType) for path in doc_paths)
        roles = ("doc", "score", "rank", "grade") if has_lists else ()
        self._paths = {
            path for role in roles for path in list_role_paths(fragment, read_options, role)
        }

    def __contains__(self, field: Field) -> bool:
        path = to_path(field)
        root = self._object_array
        return path in self._paths or (root is not None and path[: len(root)] == root)

    def validate_field(self, field: Field, name: str, where: str) -> None:
        """Raise InputError unless `field`, which `where` calls `name`, is a document array."""
        if field not in self:
            raise InputError(
                ErrorCode.INVALID_FILTER,
                "{source}: the filter {filter!r} compares the array {column!r} with a single "
                "value, which works only for the documents and their scores, ranks or grades. To "
                "select the rows whose array has a value, use array_contains({column}, VALUE).",
                source=self._source_name,
                filter=where,
                column=name,
            )


def explode_arrays(frame: DataFrame, array_names: Sequence[str]) -> DataFrame:
    """Return a row for each element, in which the arrays' names denote the elements."""
    zipped = F.arrays_zip(
        *(F.col(quote_name(name)).alias(f"e{index}") for index, name in enumerate(array_names))
    )
    rows = frame.select("*", F.explode(zipped).alias("_entry"))
    return rows.select(
        *(F.col(quote_name(name)) for name in frame.columns if name not in array_names),
        *(F.col(f"_entry.e{index}").alias(name) for index, name in enumerate(array_names)),
    )


def filter_elements(
    frame: DataFrame, condition: str, compared_arrays: Sequence[str], target_arrays: Sequence[str]
) -> DataFrame:
    """Keep the elements of `target_arrays` at the indices where `condition` holds.

    In `condition`, each of `compared_arrays` denotes one element. If the arrays of a row differ in
    length, they become null, so that validation reports the row.
    """
    array_indices = {name.lower(): index for index, name in enumerate(compared_arrays)}
    tokens = tokenize_condition(condition)
    for index, token in reversed(list(enumerate(tokens))):
        name = unquote_name(token.text)
        is_member = index > 0 and tokens[index - 1].text == "."
        is_call = condition[token.end :].lstrip().startswith("(")
        if name in array_indices and not (is_member or is_call):
            element = f"_entry._e{array_indices[name]}"
            condition = condition[: token.start] + element + condition[token.end :]
    array_names = [*compared_arrays, *target_arrays]
    arrays = {f"_e{index}": F.col(quote_name(name)) for index, name in enumerate(array_names)}
    same_sizes = " AND ".join(f"size({name}) = size(_e0)" for name in arrays)
    entries = f"filter(arrays_zip({', '.join(arrays)}), _entry -> coalesce({condition}, false))"
    frame = frame.withColumns(arrays).withColumn(
        "_entries", F.expr(f"CASE WHEN _e0 IS NOT NULL AND {same_sizes} THEN {entries} END")
    )
    return frame.withColumns(
        {
            name: F.expr(f"transform(_entries, _entry -> _entry._e{len(compared_arrays) + index})")
            for index, name in enumerate(target_arrays)
        }
    )
