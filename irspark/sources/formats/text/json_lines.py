"""Parse JSON Lines in the engine. Every value is extracted as text, so that no id is rounded."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.dataframe_utils import collect_checked
from irspark.errors import ErrorCode, InputError, build_empty_error
from irspark.sources.field_paths import Children, Field, FieldPath, to_path
from irspark.sources.formats.text.line_reader import IS_VALID_COLUMN, has_nul_byte

MAX_KEY_COUNT = 1000
# This suffix marks a value that is neither a string nor an integer, and so cannot be an id.
NON_ID_SUFFIX = "\x01"
_JSON_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_ADJACENT_OBJECTS = r"\}\s*,?\s*\{"
_BULK_ACTION_TEMPLATE = (
    r'\s*\{{\s*"(?:{})"\s*:\s*\{{\s*(?:[^{{}}]*"_(?:index|id|type)"[^{{}}]*)?\}}\s*\}}\s*'
)
_BULK_ACTION = _BULK_ACTION_TEMPLATE.format("index|create|update|delete")
_BULK_INSERT_ACTION = _BULK_ACTION_TEMPLATE.format("index|create")


def parse_record(line: str) -> dict[str, Any] | None:
    """Return the JSON object in `line`, or None if `line` is anything else."""
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


class JsonLinesSchema:
    """The keys and types of the records in `lines`, inferred from example records.

    The constructor scans every line for top-level keys, because a key that is absent from
    `head_lines` can still change what the rows mean. The keys of a nested object need another
    scan, which runs on demand.
    """

    def __init__(self, source_name: str, lines: DataFrame, head_lines: Sequence[str]) -> None:
        self._source_name = source_name
        self._lines = lines
        self._examples = [record for line in head_lines if (record := parse_record(line))]
        self._scanned_paths: set[FieldPath] = set()
        self.columns = self.list_children((), scan=True).names

    def list_children(self, field: Field, scan: bool) -> Children:
        """Return the keys below `field`: of all lines if `scan`, or else of the examples."""
        path = to_path(field)
        if scan and path not in self._scanned_paths:
            self._scanned_paths.add(path)
            self._add_missing_examples(path)
        array_depth = self._find_array_depth(path)
        values = self._list_values(path, array_depth)
        if array_depth == len(path):
            values = _flatten_lists(values)
        keys = dict.fromkeys(key for value in values if isinstance(value, dict) for key in value)
        if len(keys) > MAX_KEY_COUNT and scan:
            subject = f"the objects in {'.'.join(path)!r}" if path else "its records"
            raise InputError(
                ErrorCode.LIMIT_EXCEEDED,
                "{source}: {subject} have more than the limit of {limit:,} distinct keys. "
                "Each line should be one row, with the same keys as the others.",
                source=self._source_name,
                subject=subject,
                limit=MAX_KEY_COUNT,
            )
        return Children(list(keys), bool(keys and array_depth))

    def get_type(self, field: Field) -> T.DataType:
        """Return the type of `field` in the examples. A field within an array is an array."""
        path = to_path(field)
        if self._find_array_depth(path[:-1]):
            return T.ArrayType(T.StringType())
        return _infer_type(self._list_values(path))

    def parse_lines(self, fields: Sequence[Field]) -> DataFrame:
        """Return the record lines, with `fields` as f0, f1, ... and IS_VALID_COLUMN."""
        line = F.col("line")
        # The first projection extracts JSON text, and the second converts that text to values.
        text_columns: dict[str, Column] = {}
        value_columns: dict[str, Column] = {}
        parent_aliases: dict[FieldPath, str] = {(): "line"}
        for index, field in enumerate(fields):
            path = to_path(field)
            alias = f"f{index}"
            array_depth = self._find_array_depth(path[:-1])
            outer_path = path[:array_depth] if array_depth else path
            for depth in range(1, len(outer_path)):
                parent_aliases.setdefault(path[:depth], f"parent{len(parent_aliases)}")
            text_columns[alias] = _get_text(line, outer_path)
            if array_depth:
                value_columns[alias] = _get_element_values(F.col(alias), path[array_depth:])
            else:
                parent = F.col(parent_aliases[path[:-1]])
                value_columns[alias] = _convert_value(
                    F.col(alias), parent=parent, key=path[-1], data_type=self.get_type(path)
                )
        # A duplicate key in a nested object that is read also invalidates the line.
        del parent_aliases[()]
        is_valid = F.col(IS_VALID_COLUMN)
        for path, alias in parent_aliases.items():
            text_columns[alias] = _get_text(line, path)
            is_valid &= _has_distinct_keys(F.col(alias)) | F.json_object_keys(alias).isNull()
        if parent_aliases:
            value_columns[IS_VALID_COLUMN] = is_valid
        text_columns[IS_VALID_COLUMN] = _is_valid_record(line)
        return _normalize_lines(self._lines).withColumns(text_columns).withColumns(value_columns)

    def _list_values(self, path: FieldPath, array_depth: int | None = None) -> list[Any]:
        """Return the examples' values at `path`, which enters an array after `array_depth` keys."""
        values: list[Any] = self._examples
        for depth, key in enumerate(path):
            if depth == array_depth:
                values = _flatten_lists(values)
            values = [value[key] for value in values if isinstance(value, dict) and key in value]
        return values

    def _find_array_depth(self, path: FieldPath) -> int | None:
        """Return the length of the shortest prefix of `path` that is an array."""
        for depth in range(1, len(path) + 1):
            if _is_mostly_lists(self._list_values(path[:depth])):
                return depth
        return None

    def _add_missing_examples(self, path: FieldPath) -> None:
        """Scan all lines, and add an example for each key below `path` that no example has."""
        records = _normalize_lines(self._lines)
        line = F.col("line")
        if array_depth := self._find_array_depth(path):
            elements = _split_array(_get_text(line, path[:array_depth]))
            records = records.select("line", F.explode(elements).alias("element"))
            text = _get_text(F.col("element"), path[array_depth:])
        else:
            text = _get_text(line, path)
        keys = records.select("line", F.explode(F.json_object_keys(text)).alias("key"))
        if known_keys := self.list_children(path, scan=False).names:
            keys = keys.where(~F.col("key").isin(*known_keys))
        rows = collect_checked(keys.groupBy("key").agg(F.min("line")).limit(MAX_KEY_COUNT + 1))
        example_lines = dict.fromkeys(example_line for _, example_line in sorted(rows))
        self._examples += [record for record in map(parse_record, example_lines) if record]


def is_bulk_action(line: str) -> bool:
    """Return whether `line` is an action of the OpenSearch or Elasticsearch bulk format."""
    return re.fullmatch(_BULK_ACTION, line) is not None


def read_bulk_schema(
    source_name: str, lines: DataFrame, head_lines: Sequence[str]
) -> JsonLinesSchema:
    """Return the schema of a bulk file's documents, without the actions that insert them.

    Raise InputError if the file has no documents, or has update or delete actions.
    """
    documents = lines.where(~F.col("line").rlike(f"^{_BULK_INSERT_ACTION}$"))
    head_documents = [line for line in head_lines if not re.fullmatch(_BULK_INSERT_ACTION, line)]
    schema = JsonLinesSchema(source_name, documents, head_documents)
    if not schema.columns:
        raise build_empty_error(source_name)
    for action in ("update", "delete"):
        if "_id" in schema.list_children(action, scan=False).names:
            raise InputError(
                ErrorCode.UNSUPPORTED_FORMAT,
                "{source}: is a bulk file that contains {value!r} actions, so its lines are not "
                "the final documents. Export the documents from the index instead.",
                source=source_name,
                value=action,
            )
    return schema


def _is_valid_record(line: Column) -> Column:
    """Return whether `line` is exactly one complete JSON object with distinct keys.

    get_json_object accepts a truncated line, and Spark also accepts a second record on the line.
    """
    without_strings = F.regexp_replace(line, _JSON_STRING, "")
    without_arrays = F.regexp_replace(without_strings, r"\[.*\]", "")
    has_second_record = F.when(
        line.rlike(_ADJACENT_OBJECTS), without_arrays.rlike(_ADJACENT_OBJECTS)
    ).otherwise(False)
    is_closed = line.rlike(r"\}\s*$")
    return _has_distinct_keys(line) & is_closed & ~has_nul_byte(line) & ~has_second_record


def _has_distinct_keys(text: Column) -> Column:
    keys = F.json_object_keys(text)
    return (F.size(F.array_distinct(keys)) == F.size(keys)) & keys.isNotNull()


def _get_text(text: Column, keys: Sequence[str]) -> Column:
    """Return the text of the value at `keys` in the JSON `text`."""
    if not keys:
        return text
    return F.get_json_object(text, "$" + "".join(f"['{key}']" for key in keys))


def _split_array(text: Column) -> Column:
    """Return a JSON array's elements as JSON text, in which every scalar is a string.

    Numbers are quoted first, since Sail's from_json would round them. Valid JSON has no control
    characters, so two of them can delimit the unquoted tokens.
    """
    delimited = F.regexp_replace(text, rf'({_JSON_STRING})|([^"\s,:\[\]{{}}]+)', "$1\x02$2\x03")
    delimited = F.regexp_replace(delimited, "\x02(null)?\x03", "$1")
    delimited = F.regexp_replace(delimited, "\x02(-?[0-9]+)\x03", '"$1"')
    # The remaining tokens are floats and booleans, which end with the escaped non-id suffix.
    suffix_and_quote = json.dumps(NON_ID_SUFFIX)[1:]
    all_strings = F.replace(delimited, F.lit("\x02"), F.lit('"'))
    all_strings = F.replace(all_strings, F.lit("\x03"), F.lit(suffix_and_quote))
    return F.from_json(F.when(text.startswith("["), all_strings), T.ArrayType(T.StringType()))


def _get_element_values(text: Column, keys: Sequence[str]) -> Column:
    """Return the value at `keys` in each object of the JSON array `text`."""

    def mark_containers(value: Column) -> Column:
        is_container = value.rlike(r'^(?:\{["}]|\[(?:["\[{\]]|null))')
        return F.when(is_container, _mark_non_id(value)).otherwise(value)

    values = F.transform(_split_array(text), lambda element: _get_text(element, keys))
    return F.transform(values, mark_containers)


def _mark_non_id(value: Column) -> Column:
    return F.concat(value, F.lit(NON_ID_SUFFIX))


def _normalize_lines(lines: DataFrame) -> DataFrame:
    """Drop blank lines and comments, quote Infinity, and replace NaN with null.

    Python writes those two words unquoted, which is invalid JSON that only Spark accepts.
    """
    line = F.col("line")
    has_non_finite = line.contains("NaN") | line.contains("Infinity")
    normalized = F.regexp_replace(line, r'(" *: *)(-?Infinity)( *[,}])', '$1"$2"$3')
    normalized = F.regexp_replace(normalized, r'(" *: *)NaN( *[,}])', "$1 null$2")
    data_lines = lines.where(~line.rlike("^[ \t]*(#|$)") | has_nul_byte(line))
    return data_lines.withColumn("line", F.when(has_non_finite, normalized).otherwise(line))


def _flatten_lists(values: Sequence[Any]) -> list[Any]:
    """Return the elements of the lists in `values`, ignoring the other values."""
    return [element for value in values if isinstance(value, list) for element in value]


def _is_mostly_lists(values: Sequence[Any]) -> bool:
    list_count = sum(isinstance(value, list) for value in values)
    return 2 * list_count > sum(value is not None for value in values)


def _infer_type(values: Sequence[Any]) -> T.DataType:
    """Return an array type if most `values` are lists, or else the string type."""
    if not _is_mostly_lists(values):
        return T.StringType()
    elements = _flatten_lists(values)
    if any(isinstance(element, list | dict) for element in elements):
        return T.ArrayType(T.MapType(T.StringType(), T.StringType()))
    if any(isinstance(element, float) for element in elements):
        return T.ArrayType(T.DoubleType())
    return T.ArrayType(T.StringType())


def _convert_value(text: Column, parent: Column, key: str, data_type: T.DataType) -> Column:
    """Convert `text`, the value of `key` in the object `parent`, to a string or array of them."""
    if not isinstance(data_type, T.ArrayType):
        return _convert_scalar(text, parent, key)
    if isinstance(data_type.elementType, T.MapType):  # For a filter such as size(results) > 0.
        return _split_array(text)
    if isinstance(data_type.elementType, T.DoubleType):  # Sail's from_json rounds the last digit.
        return F.when(text.startswith("["), F.regexp_extract_all(text, F.lit(r'[^\[\],"\s]+'), 0))
    return _convert_id_array(text)


def _convert_scalar(text: Column, parent: Column, key: str) -> Column:
    """Return `text`, with the non-id suffix unless it is a JSON string or integer in `parent`."""
    encoded_keys = {json.dumps(key), json.dumps(key, ensure_ascii=False)}
    key_pattern = "|".join(
        re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", encoded_key) for encoded_key in encoded_keys
    )
    value_prefix = f"(?:{key_pattern})\\s*:\\s*"
    has_quoted_value = parent.rlike(value_prefix + '"')
    has_unquoted_value = parent.rlike(value_prefix + '[^"\\s]')
    # A nested object may have the same key. If both patterns match, `text` itself decides.
    resembles_non_string = text.rlike(r"^(?:[\[{]|true$|false$|[-0-9.eE+]+$)")
    is_string = has_quoted_value & ~(has_unquoted_value & resembles_non_string)
    return F.when(is_string | text.rlike("^-?[0-9]+$"), text).otherwise(_mark_non_id(text))


def _convert_id_array(text: Column) -> Column:
    """Return the elements of `text`, a JSON array of strings and integers.

    In any other flat array without strings, every element gets the non-id suffix. The result is
    null for all remaining values.
    """
    without_strings = F.regexp_replace(text, _JSON_STRING, "")
    # Sail's from_json reads an integer of over 64 bits as a float, so 20 digits are excluded.
    has_only_ids = ~without_strings.rlike(r"[.{eEtf]|.\[|[0-9]{20}")
    is_flat_without_strings = text.rlike(r'^\[[^"\[{]*\]$')
    tokens = F.regexp_extract_all(text, F.lit(r"[^\[\],\s]+"), 0)
    parsed_ids = F.from_json(text, T.ArrayType(T.StringType()))
    marked_tokens = F.transform(tokens, _mark_non_id)
    return F.when(has_only_ids, parsed_ids).when(is_flat_without_strings, marked_tokens)
