"""Casting a fragment's columns to string ids and double values. Invalid values become null."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.dataframe_utils import alias_columns
from irspark.datasets import numeric_strings
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError, Message
from irspark.sources.column_names import normalize_column_name
from irspark.sources.formats.arrow_types import normalize_arrow_type
from irspark.sources.formats.text.json_lines import NON_ID_SUFFIX
from irspark.sources.fragment import Fragment
from irspark.sources.read_options import ReadOptions
from irspark.spreadsheet import ESCAPED_ID

SINGLE_QUERY_ID = "all"  # the query id of every row in a source with no query column
ID_ROLES = ("query", "doc")
LIST_KEY_SEPARATOR = "\x1f"  # between the request id and the query id in the key of a ranked list
CLASS_ROLES = ("label", "predicted")
NUMERIC_ROLES = ("grade", "score", "rank", "weight")
_ID_TYPES = (T.StringType, T.VarcharType, T.CharType, T.BinaryType, T.IntegralType, T.DecimalType)
# Matches a list as pandas or Spark serialises it into one cell.
LIST_LITERAL_PATTERN = r"""(?s)^(?:[\[{]\s*['"].*[\]}]|\[(?:.*,.*|[0-9]+\s[0-9\s]*)?\])$"""
# Matches anything that resembles a list. It applies where the column name implies several ids.
_LOOSE_LIST_PATTERN = r"^[\[({]|[,;|\s]"
_PLURAL_NAME_PATTERN = re.compile(r".*s|retrieved")


@dataclass(frozen=True)
class CastFragment:
    """A fragment whose columns are cast and named by role.

    For error messages, `rows` also has `raw_ROLE` for each role and, for a text source, `line`.
    If the documents are arrays, `rows` has each document's `position`, and `empty_lists` has the
    non-numeric roles of the rows whose array is empty.
    """

    fragment: Fragment
    roles: Mapping[str, str]
    rows: DataFrame
    is_directly_readable: bool  # whether `cast_record_batch` gives the same rows as `rows`
    read_options: ReadOptions
    empty_lists: DataFrame | None = None

    @property
    def has_arrays(self) -> bool:
        return has_arrays(self.fragment, self.roles)


def has_arrays(fragment: Fragment, roles: Mapping[str, str]) -> bool:
    """Return whether each row of `fragment` holds an array of documents."""
    return "doc" in roles and isinstance(fragment.get_type(roles["doc"]), T.ArrayType)


def get_element_type(data_type: T.DataType) -> T.DataType:
    """Return the element type of an array type, and any other `data_type` unchanged."""
    return data_type.elementType if isinstance(data_type, T.ArrayType) else data_type


def cast_fragment(
    engine: Engine,
    fragment: Fragment,
    roles: Mapping[str, str],
    read_options: ReadOptions,
    widen: bool = False,
) -> CastFragment:
    """Read and cast the columns of `fragment` that `roles` names.

    If `widen` is true, a float32 score is converted through its decimal string, so that it ties
    with the same decimal value stored as float64.
    """
    _validate_not_nested(fragment, roles, read_options)
    raw_rows = fragment.read(list(roles.values()))
    data_types = {role: fragment.get_type(name) for role, name in roles.items()}
    cells = {role: F.col(f"c{index}") for index, role in enumerate(roles)}
    line_columns = ["line"] if fragment.line_description else []
    has_doc_arrays = has_arrays(fragment, roles)
    is_json = bool({"json", "jsonl"} & set(fragment.formats))
    has_plural_doc_name = _has_plural_doc_name(roles, read_options)
    mapped_roles = ["grade"] if read_options.grades else []
    is_directly_readable = all(
        _is_directly_readable_type(role, data_type) for role, data_type in data_types.items()
    ) and not (has_plural_doc_name or widen or mapped_roles)

    empty_lists = None
    if has_doc_arrays:
        empty_lists = _select_empty_lists(raw_rows, cells)
        raw_rows = _explode_documents(fragment, raw_rows, cells, data_types, line_columns)
        data_types = {role: get_element_type(data_type) for role, data_type in data_types.items()}
    else:
        raw_rows = raw_rows.select(*alias_columns(cells), *line_columns)
    if (
        "grade" in roles
        and "query" in roles
        and not (has_doc_arrays or is_json or fragment.is_trec)
    ):
        # Rating tools export a row with only a query id for a query that is not yet rated.
        raw_rows = raw_rows.where(
            F.col("query").isNull() | F.col("doc").isNotNull() | F.col("grade").isNotNull()
        )

    numeric_string_columns = {
        role: roles[role]
        for role in NUMERIC_ROLES
        if isinstance(data_types.get(role), T.StringType) and role not in mapped_roles
    }
    decimal_separator: str | None = "."
    if numeric_string_columns and not (is_json or has_doc_arrays):
        decimal_separator = _detect_decimal_separator(fragment, raw_rows, numeric_string_columns)

    doc_list_pattern = None
    if not (has_doc_arrays or fragment.is_trec):
        doc_list_pattern = _LOOSE_LIST_PATTERN if has_plural_doc_name else LIST_LITERAL_PATTERN

    columns = {"query": F.lit(SINGLE_QUERY_ID)}
    for role, data_type in data_types.items():
        source_column = _SourceColumn(fragment, role, roles[role], data_type)
        if role in ID_ROLES:
            columns[role] = _cast_id(source_column, doc_list_pattern if role == "doc" else None)
        elif role in mapped_roles:
            columns[role] = _map_grades(_cast_string(fragment, role), read_options.grades)
        elif role in NUMERIC_ROLES:
            raw_rows, columns[role] = _cast_number(
                engine, raw_rows, source_column, decimal_separator=decimal_separator, widen=widen
            )
        elif role in CLASS_ROLES:
            columns[role] = _cast_class(source_column)
        else:
            columns[role] = _cast_string(fragment, role)
    if fragment.is_trec and {"rank", "score"} <= columns.keys():
        # A non-numeric rank means that the line's fields have shifted, so its score is invalid.
        has_valid_rank = columns["rank"].isNotNull() | (F.col("rank") == "-")
        columns["score"] = F.when(has_valid_rank, columns["score"])
    if has_doc_arrays:
        columns["position"] = F.col("position") + 1.0
    columns |= {f"raw_{role}": _cast_string(fragment, role) for role in roles}
    return CastFragment(
        fragment=fragment,
        roles=roles,
        rows=raw_rows.select(*alias_columns(columns), *line_columns),
        is_directly_readable=is_directly_readable,
        read_options=read_options,
        empty_lists=empty_lists,
    )


def cast_record_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Cast directly readable columns as `cast_fragment` does, in workers that decode the files."""
    columns = {}
    for role, column in zip(batch.schema.names, batch.columns, strict=True):
        if role == "doc":
            column = column.cast(pa.string())
            content = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
            if b"[" in content or b"{" in content:
                column = pc.if_else(
                    pc.match_substring_regex(column, LIST_LITERAL_PATTERN), None, column
                )
        elif role in NUMERIC_ROLES and pa.types.is_integer(column.type):
            column = column.cast(pa.float64(), safe=False)
            column = pc.if_else(
                pc.less(pc.abs(column), numeric_strings.EXACT_INTEGER_LIMIT), column, None
            )
        elif role in NUMERIC_ROLES:
            column = normalize_arrow_type(column, T.DoubleType())
        columns[role] = column
    return pa.RecordBatch.from_pydict(columns)


@dataclass(frozen=True)
class _SourceColumn:
    """A column to cast. The raw rows have it as `role`, and the source has it as `name`."""

    fragment: Fragment
    role: str
    name: str
    data_type: T.DataType


def _validate_not_nested(
    fragment: Fragment, roles: Mapping[str, str], read_options: ReadOptions
) -> None:
    """Raise if a role's column holds objects, or holds arrays where one value is required."""
    for role in (*ID_ROLES, *NUMERIC_ROLES, *CLASS_ROLES):
        if role in roles:
            _validate_not_object(fragment, role, roles[role], read_options)
    for role in {"query", "request", "split"} & roles.keys():
        if isinstance(fragment.get_type(roles[role]), T.ArrayType):
            raise InputError(
                ErrorCode.INVALID_COLUMN_TYPE,
                "{source}: the {role} column {column!r} is an array. "
                "Give each row one {role} value.",
                source=fragment.source_name,
                role=role,
                column=roles[role],
            )


def _validate_not_object(
    fragment: Fragment, role: str, name: str, read_options: ReadOptions
) -> None:
    keys = fragment.list_children(name, False).names
    if not keys:
        return
    field_option = (
        Message("{option:weight}")
        if role == "weight"
        else read_options.format_columns_option({role: f"{name}.FIELD"})
    )
    raise InputError(
        ErrorCode.INVALID_COLUMN_TYPE,
        "{source}: the {role} column {column!r} holds objects, with keys such as {keys:quoted}. "
        "If one of those fields is the {role}, name it with {field_option}. "
        "If the keys are ids, write one row per document.",
        source=fragment.source_name,
        role=role,
        column=name,
        keys=list(keys[:10]),
        field_option=field_option,
    )


def _has_plural_doc_name(roles: Mapping[str, str], read_options: ReadOptions) -> bool:
    """Return whether the doc column was inferred and its name implies several ids per row."""
    if "doc" in read_options.named_columns:
        return False
    return bool(_PLURAL_NAME_PATTERN.fullmatch(normalize_column_name(roles.get("doc", ""))))


def _is_directly_readable_type(role: str, data_type: T.DataType) -> bool:
    if role in NUMERIC_ROLES:
        return isinstance(data_type, T.IntegralType | T.FloatType | T.DoubleType)
    return isinstance(data_type, T.IntegralType | T.StringType)


def _select_empty_lists(raw_rows: DataFrame, cells: Mapping[str, Column]) -> DataFrame:
    key_columns = {"query": F.lit(SINGLE_QUERY_ID)} | {
        role: cell.cast("string")
        for role, cell in cells.items()
        if role not in (*NUMERIC_ROLES, "doc")
    }
    return raw_rows.where(F.size(cells["doc"]) == 0).select(*alias_columns(key_columns))


def _explode_documents(
    fragment: Fragment,
    raw_rows: DataFrame,
    cells: Mapping[str, Column],
    data_types: Mapping[str, T.DataType],
    line_columns: Sequence[str],
) -> DataFrame:
    """Return one row per document, with its 0-based `position` and its numeric values."""
    numeric_roles = [role for role in cells if role in NUMERIC_ROLES]
    if any(not isinstance(data_types[role], T.ArrayType) for role in numeric_roles):
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: has an array of documents but a single {role} per row. Make the {role} an "
            "array too, or ignore it with {role}=none in the columns option.",
            source=fragment.source_name,
            role=numeric_roles[0],
        )
    docs = cells["doc"]
    is_valid = docs.isNotNull()
    for role in numeric_roles:
        is_valid &= cells[role].isNotNull() & (F.size(cells[role]) == F.size(docs))
    # An empty array is a query with no results, and gives no row. A null array, or arrays of
    # different lengths, give one row with a null document.
    other_cells = [cell.alias(role) for role, cell in cells.items() if role != "doc"]
    rows = raw_rows.where(~is_valid | (F.size(docs) > 0)).select(
        *other_cells, *line_columns, F.when(is_valid, docs).alias("docs")
    )
    if not numeric_roles:
        return rows.select("*", F.posexplode_outer("docs").alias("position", "doc"))
    # Without zipping, each exploded row would carry a copy of every numeric array.
    entries = F.when(F.col("docs").isNotNull(), F.arrays_zip("docs", *numeric_roles))
    scalar_roles = [role for role in cells if role not in (*numeric_roles, "doc")]
    rows = rows.select(
        *scalar_roles, *line_columns, F.posexplode_outer(entries).alias("position", "entry")
    )
    values = (F.col("entry").getField(role).alias(role) for role in numeric_roles)
    return rows.select(
        *scalar_roles, *line_columns, "position", F.col("entry.docs").alias("doc"), *values
    )


def _detect_decimal_separator(
    fragment: Fragment, raw_rows: DataFrame, roles: Mapping[str, str]
) -> str | None:
    """Return the decimal separator of the columns in `roles`, or None if no value proves one.

    This runs a job only if the first rows are inconclusive.
    """
    first_values = (
        value for row in fragment.list_first_rows(list(roles.values())) for value in row
    )
    if separator := numeric_strings.find_decimal_separator(first_values):
        return separator
    if fragment.is_trec:
        return "."  # as in trec_eval
    return numeric_strings.scan_decimal_separator(raw_rows, [F.col(role) for role in roles])


def _map_grades(text: Column, grades: Mapping[str, float]) -> Column:
    """Return the grade that `grades` gives the label in `text`, or null if it has none."""
    normalized = F.regexp_replace(F.lower(F.trim(text)), r"^(-?\d+)\.0$", "$1")
    return F.coalesce(*(F.when(normalized == label, grade) for label, grade in grades.items()))


def _cast_string(fragment: Fragment, cell: str | Column) -> Column:
    text = (F.col(cell) if isinstance(cell, str) else cell).cast("string")
    return F.replace(text, F.lit(NON_ID_SUFFIX), F.lit("")) if "jsonl" in fragment.formats else text


def _cast_class(column: _SourceColumn) -> Column:
    """Cast class labels to strings, except numbers: formatting those after grouping is cheaper."""
    fragment = column.fragment
    element_type = get_element_type(column.data_type)
    if not isinstance(element_type, T.AtomicType):
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: the column {column!r} has the type {data_type}. "
            "Write classes as strings, numbers or booleans, or as arrays of those.",
            source=fragment.source_name,
            column=column.name,
            data_type=column.data_type.simpleString(),
        )
    if isinstance(element_type, T.NumericType | T.BooleanType) and not fragment.line_description:
        return F.col(column.role)
    if isinstance(column.data_type, T.ArrayType):
        return F.transform(column.role, lambda element: _cast_string(fragment, element))
    return _cast_string(fragment, column.role)


def _cast_id(column: _SourceColumn, list_pattern: str | None) -> Column:
    """Cast an id to a string. A value that matches `list_pattern` becomes null."""
    fragment = column.fragment
    if isinstance(column.data_type, T.FloatType | T.DoubleType):
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: the id column {column!r} is floating-point, so long ids may already be "
            "rounded and 7 would read as 7.0. Write it as strings or integers.",
            source=fragment.source_name,
            column=column.name,
        )
    if not isinstance(column.data_type, _ID_TYPES):
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: the id column {column!r} has the type {data_type}. "
            "Write it as strings or integers.",
            source=fragment.source_name,
            column=column.name,
            data_type=column.data_type.simpleString(),
        )
    text = F.col(column.role).cast("string")
    if "jsonl" in fragment.formats:
        text = F.when(~text.endswith(NON_ID_SUFFIX), text)
    if fragment.dialect and fragment.dialect.header_lines:
        text = _unescape_id(text)
    if list_pattern is None or isinstance(column.data_type, T.NumericType):
        return text
    single_id = F.when(~text.rlike(list_pattern), text)
    if list_pattern != LIST_LITERAL_PATTERN:
        return single_id
    # The prefix test spares most ids the regular expression.
    return F.when(text.startswith("[") | text.startswith("{"), single_id).otherwise(text)


def _unescape_id(text: Column) -> Column:
    """Undo `escape_id`, so that the CSV which irspark writes reads back with the same ids."""
    return F.when(text.startswith("'"), F.regexp_replace(text, ESCAPED_ID, "$1$2")).otherwise(text)


def _cast_number(
    engine: Engine,
    raw_rows: DataFrame,
    column: _SourceColumn,
    decimal_separator: str | None,
    widen: bool,
) -> tuple[DataFrame, Column]:
    """Return `raw_rows`, extended by a parsed column if necessary, and `column` as a double."""
    fragment = column.fragment
    role = column.role
    data_type = column.data_type
    if not isinstance(data_type, T.StringType | T.NumericType | T.BooleanType):
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: the {role} column {column!r} has the type {data_type}. Write it as numbers.",
            source=fragment.source_name,
            role=role,
            column=column.name,
            data_type=data_type.simpleString(),
        )
    text = _cast_string(fragment, role)
    value = F.col(role).cast("double")
    # Converted through its decimal string, a float32 grade of 0.7 reaches a level of 0.7.
    converts_via_string = isinstance(data_type, T.FloatType) and (role == "grade" or widen)
    if converts_via_string or fragment.line_description or isinstance(data_type, T.StringType):
        numeric_string = numeric_strings.normalize_numeric_string(
            text, decimal_separator, fragment.dialect, is_count=role == "weight"
        )
        if role == "grade":
            lowercase = F.lower(text)
            boolean_grade = F.when(lowercase == "true", "1").when(lowercase == "false", "0")
            numeric_string = boolean_grade.otherwise(numeric_string)
        raw_rows = engine.add_parsed_number(raw_rows, f"{role}_number", numeric_string)
        value = F.col(f"{role}_number")
    # An integer too large for an exact double becomes null, except in TREC files, because
    # trec_eval itself rounds what it reads.
    allows_rounding = fragment.is_trec or isinstance(data_type, T.FloatType | T.DoubleType)
    if role in ("score", "rank") and not allows_rounding:
        is_exact = F.abs(value) < numeric_strings.EXACT_INTEGER_LIMIT
        value = F.when(is_exact, value).when(~text.rlike("^[-+]?[0-9]+$"), value)
    return raw_rows, value
