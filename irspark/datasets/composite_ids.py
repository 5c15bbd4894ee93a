"""Ids that are composed of several columns, as in query=text+locale."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.errors import ErrorCode, InputError
from irspark.sources.column_names import find_column
from irspark.sources.field_paths import Children, Field, to_path
from irspark.sources.fragment import Fragment
from irspark.sources.read_options import ReadOptions

_UNSUPPORTED_COMPONENT_TYPES = (T.FloatType, T.DoubleType, T.ArrayType, T.MapType, T.StructType)


def add_composite_ids(fragment: Fragment, read_options: ReadOptions) -> Fragment:
    """Return `fragment` with a column for each id that `read_options` names as COLUMN+COLUMN."""
    for role in ("query", "doc", "request"):
        name = read_options.named_columns.get(role, "")
        if "+" in name and name not in fragment.columns:
            option = read_options.columns_option
            components = [
                find_column(fragment.source_name, fragment.columns, component.strip(), option)
                for component in name.split("+")
            ]
            fragment = _add_composite_column(fragment, name, components)
    return fragment


def _add_composite_column(fragment: Fragment, name: str, components: Sequence[str]) -> Fragment:
    """Return `fragment` with the string column `name`, which joins `components` with |."""
    for component in components:
        data_type = fragment.get_type(component)
        if isinstance(data_type, _UNSUPPORTED_COMPONENT_TYPES):
            raise InputError(
                ErrorCode.INVALID_COLUMN_TYPE,
                "{source}: the column {column!r} has the type {data_type}, so it cannot be part "
                "of an id. Write it as strings or integers.",
                source=fragment.source_name,
                column=component,
                data_type=data_type.simpleString(),
            )

    def read_fields(fields: Sequence[Field]) -> DataFrame:
        expanded_fields: list[Field] = []
        for field in fields:
            expanded_fields.extend(components if field == name else [field])
        stored_fields = list(dict.fromkeys(expanded_fields))
        frame = fragment.read(stored_fields)
        cells = {field: F.col(f"c{index}") for index, field in enumerate(stored_fields)}
        if name in fields:
            cells[name] = _join_components([cells[component] for component in components])
        selected_cells = (cells[field].alias(f"c{index}") for index, field in enumerate(fields))
        return frame.select(*selected_cells, *frame.columns[len(stored_fields) :])

    def get_type(field: Field) -> T.DataType:
        return T.StringType() if field == name else fragment.get_type(field)

    def list_children(field: Field, scan: bool) -> Children:
        return Children() if to_path(field) == (name,) else fragment.list_children(field, scan)

    return replace(
        fragment,
        columns=[*fragment.columns, name],
        get_type=get_type,
        read=read_fields,
        list_children=list_children,
        row_groups=None,
    )


def _join_components(cells: Sequence[Column]) -> Column:
    operands = [_escape_component(cells[0])]
    for cell in cells[1:]:
        operands += [F.lit("|"), _escape_component(cell)]
    return F.concat(*operands)


def _escape_component(cell: Column) -> Column:
    """Escape the separator, so that the components (a|b, c) and (a, b|c) give different ids."""
    text = F.replace(cell.cast("string"), F.lit("\\"), F.lit("\\\\"))
    return F.replace(text, F.lit("|"), F.lit("\\|"))
