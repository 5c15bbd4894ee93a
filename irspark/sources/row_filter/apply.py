"""Applying a row filter to a DataFrame or to a fragment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.config.filtered_source import join_conditions
from irspark.config.sql_filter import list_referenced_columns, list_references, split_conjuncts
from irspark.engine import Engine
from irspark.sources.field_paths import Field, FieldPath, add_optimizer_barrier, is_ambiguous
from irspark.sources.formats.text.json_lines import NON_ID_SUFFIX
from irspark.sources.fragment import (
    LINE_VALIDITY,
    Fragment,
    create_frame_fragment,
    quote_name,
    select_field,
)
from irspark.sources.nested_fields import resolve_path, validate_field_exists
from irspark.sources.read_options import ReadOptions
from irspark.sources.row_filter.arrays import (
    DocumentArrays,
    explode_arrays,
    filter_elements,
    list_compared_arrays,
)
from irspark.sources.row_filter.compiler import FilterContext, compile_condition
from irspark.sources.row_filter.messages import format_examples
from irspark.sources.row_filter.partitions import is_partition_condition

_SAMPLE_ROW_COUNT = 10_000


def filter_frame(
    engine: Engine, fragment: Fragment, frame: DataFrame, read_options: ReadOptions
) -> Fragment:
    """Filter the `frame` behind `fragment` directly, so that the engine can prune its files."""
    where = read_options.where or ""
    condition, fields = _resolve_fields(fragment, where)
    array_names = _list_array_names(fragment, fields)
    # Conditions on these fields must not be pushed into the scan: see `add_optimizer_barrier`.
    deferred_names = [name for name in array_names if fields[name] != name]
    deferred_names += [
        name for name, field in fields.items() if is_ambiguous(field, fragment.columns)
    ]
    pushed_conjuncts = []
    deferred_conjuncts = []
    for conjunct in split_conjuncts(condition):
        has_deferred_name = bool(list_referenced_columns(conjunct, deferred_names))
        if has_deferred_name or list_compared_arrays(conjunct, array_names):
            deferred_conjuncts.append(conjunct)
        else:
            pushed_conjuncts.append(conjunct)

    pushed_condition = join_conditions(pushed_conjuncts) if deferred_conjuncts else condition
    if pushed_condition:
        nested_columns = [
            select_field(field, fragment.get_type).alias(name)
            for name, field in fields.items()
            if field != name and name not in deferred_names
        ]
        if nested_columns:
            frame = frame.select("*", *nested_columns)
        context = FilterContext(
            fragment.source_name, where, fragment.columns, checks_date_equality=False
        )
        frame = frame.where(F.expr(compile_condition(frame, pushed_condition, context)))
        if nested_columns:
            frame = frame.select(*map(quote_name, fragment.columns))

    fragment = create_frame_fragment(engine, fragment.source_name, frame, *fragment.formats)
    if deferred_condition := join_conditions(deferred_conjuncts):
        return _apply_condition(fragment, deferred_condition, fields, read_options)
    return fragment


def filter_fragment(fragment: Fragment, read_options: ReadOptions) -> Fragment:
    """Apply the conjuncts of `read_options.where` that `prune_partitions` has not applied."""
    remaining_condition = join_conditions(
        [
            conjunct
            for conjunct in split_conjuncts(read_options.where or "")
            if not is_partition_condition(conjunct, fragment.partition_columns, fragment.columns)
        ]
    )
    if not remaining_condition:
        return fragment
    condition, fields = _resolve_fields(fragment, remaining_condition)
    return _apply_condition(fragment, condition, fields, read_options)


def describe_values(fragments: Sequence[Fragment], where: str) -> str | None:
    """Return example values of the filter's columns before filtering, or None if no row exists."""
    for fragment in fragments:
        _, fields = _resolve_fields(fragment, where)
        fields = fields or _get_fallback_fields(fragment)
        operands = _read_operands(fragment, [], fields).select(*map(quote_name, fields))
        if rows := operands.take(_SAMPLE_ROW_COUNT):
            column_values = zip(*rows, strict=True)
            return format_examples(dict(zip(fields, column_values, strict=True)))
    return None


def _get_fallback_fields(fragment: Fragment) -> dict[str, Field]:
    """Return the field to read for a filter that refers to no column."""
    return {fragment.columns[0]: fragment.columns[0]}


def _apply_condition(
    fragment: Fragment, condition: str, fields: Mapping[str, Field], read_options: ReadOptions
) -> Fragment:
    """Return the filtered fragment. `fields` maps each name in `condition` to its field."""
    fields = fields or _get_fallback_fields(fragment)
    context = FilterContext(
        source_name=fragment.source_name,
        where=read_options.where or "",
        columns=fragment.columns,
        checks_date_equality="parquet" not in fragment.formats,
        nan_is_null="jsonl" in fragment.formats,
    )
    operands = _read_operands(fragment, [], fields)
    array_names = _list_array_names(fragment, fields)
    row_condition, element_condition = _split_by_scope(condition, array_names)
    row_sql = compile_condition(operands, row_condition, context) if row_condition else None
    compared_arrays = list_compared_arrays(element_condition or "", array_names)
    if element_condition:
        document_arrays = DocumentArrays(fragment, read_options)
        for name in compared_arrays:
            document_arrays.validate_field(fields[name], name, context.where)
        if row_sql:
            operands = operands.where(F.expr(row_sql))
        elements = explode_arrays(operands, compared_arrays)
        element_sql = compile_condition(elements, element_condition, context)

    def read_filtered(requested_fields: Sequence[Field]) -> DataFrame:
        frame = _read_operands(fragment, requested_fields, fields)
        if row_sql:
            is_selected = F.expr(row_sql)
            if fragment.line_description:
                # A malformed line has only null fields. Keep it, so that validation reports it.
                is_selected = is_selected | F.col("_validity").isNull()
            frame = frame.where(is_selected)
        if element_condition and any(field in document_arrays for field in requested_fields):
            fields_by_alias = {f"_c{index}": field for index, field in enumerate(requested_fields)}
            target_arrays = _list_array_names(fragment, fields_by_alias)
            frame = filter_elements(frame, element_sql, compared_arrays, target_arrays)
        output_names = [f"c{index}" for index in range(len(requested_fields))]
        if fragment.line_description:
            output_names.append("line")
        frame = frame.select(*(F.col(f"_{name}").alias(name) for name in output_names))
        return add_optimizer_barrier(frame) if element_condition else frame

    return replace(fragment, read=read_filtered, row_groups=None)


def _read_operands(
    fragment: Fragment, requested_fields: Sequence[Field], filter_fields: Mapping[str, Field]
) -> DataFrame:
    """Read `requested_fields` as _c0, _c1, ..., and `filter_fields` under their keys.

    A text fragment also gives the columns _validity and _line.
    """
    validity_fields = [LINE_VALIDITY] if fragment.line_description else []
    frame = fragment.read([*requested_fields, *filter_fields.values(), *validity_fields])
    columns = [F.col(f"c{index}").alias(f"_c{index}") for index in range(len(requested_fields))]
    for index, (name, field) in enumerate(filter_fields.items(), len(requested_fields)):
        column = F.col(f"c{index}")
        if "jsonl" in fragment.formats:
            is_array = isinstance(fragment.get_type(field), T.ArrayType)
            column = F.transform(column, _strip_marker) if is_array else _strip_marker(column)
        columns.append(column.alias(name))
    if validity_fields:
        columns += [F.col(f"c{len(columns)}").alias("_validity"), F.col("line").alias("_line")]
    return frame.select(*columns)


def _strip_marker(text: Column) -> Column:
    """Remove the suffix that the JSON Lines reader adds to values that cannot be ids."""
    return F.replace(text, F.lit(NON_ID_SUFFIX), F.lit(""))


def _resolve_fields(fragment: Fragment, condition: str) -> tuple[str, dict[str, Field]]:
    """Return `condition` with one quoted name for each nested field, and the field of each name."""
    paths: dict[str, FieldPath] = {}
    for start, end, keys in reversed(list_references(condition)):
        dotted_name = ".".join(keys)
        root_columns = [name for name in fragment.columns if name.lower() == keys[0].lower()]
        # As in SQL, a nested field takes precedence over a column whose name contains the dots.
        path = resolve_path(replace(fragment, columns=root_columns), dotted_name)
        path = path or resolve_path(fragment, dotted_name)
        if path is None:
            validate_field_exists(fragment, dotted_name, option=None)
            continue  # it may be a field of a lambda's parameter
        alias = ".".join(path)
        if len(path) > 1:
            if alias.lower() in map(str.lower, fragment.columns):
                alias += " (nested)"
            paths[alias] = path
        condition = condition[:start] + quote_name(alias) + condition[end:]
    columns = {name: name for name in list_referenced_columns(condition, fragment.columns)}
    return condition, {**columns, **paths}


def _list_array_names(fragment: Fragment, fields: Mapping[str, Field]) -> list[str]:
    return [
        name for name, field in fields.items() if isinstance(fragment.get_type(field), T.ArrayType)
    ]


def _split_by_scope(condition: str, array_names: Sequence[str]) -> tuple[str | None, str | None]:
    """Split `condition` into the condition on rows and the condition on array elements."""
    conjuncts = split_conjuncts(condition)
    element_conjuncts = [
        conjunct for conjunct in conjuncts if list_compared_arrays(conjunct, array_names)
    ]
    if not element_conjuncts:
        return condition, None
    row_conjuncts = [conjunct for conjunct in conjuncts if conjunct not in element_conjuncts]
    return join_conditions(row_conjuncts), join_conditions(element_conjuncts)
