"""Detect each text file's format from its first lines, and dispatch it to the matching parser."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from irspark.errors import ErrorCode, InputError, build_empty_error
from irspark.paths import FileInfo
from irspark.sources.field_paths import Field
from irspark.sources.file_listing import FileListing
from irspark.sources.formats.in_memory import list_table_keys
from irspark.sources.formats.text import json_lines
from irspark.sources.formats.text.delimited import parse_delimited_lines
from irspark.sources.formats.text.header import MAX_PREAMBLE_LINES, detect_from_header
from irspark.sources.formats.text.headerless import detect_from_rows
from irspark.sources.formats.text.json_document import read_json_fragments
from irspark.sources.formats.text.line_reader import (
    BOM,
    IS_VALID_COLUMN,
    decode_utf8,
    detect_codec,
    open_decompressed,
    read_lines,
)
from irspark.sources.formats.text.multiline import join_multiline_records
from irspark.sources.fragment import LINE_VALIDITY, Fragment
from irspark.sources.nested_fields import is_column_name, is_path_root
from irspark.sources.read_options import ReadOptions
from irspark.sources.text_dialect import (
    DEFAULT_SEPARATORS,
    SEPARATORS_BY_FORMAT,
    TextDialect,
    get_format_option,
    is_comment,
)
from irspark.storage import Storage
from irspark.storage.base import HEAD_LINE_COUNT

_INITIAL_HEAD_BYTES = 1 << 16
_MAX_HEAD_BYTES = 4 << 20
_MIN_HEAD_LINES = 100  # If the initial read has fewer lines, it is extended to _MAX_HEAD_BYTES.
_NON_ASCII_BYTES = bytes(range(128, 256))
_LETOR_LINE = re.compile(r"\S+[ \t]+qid:\S+[ \t]+\d+:")


class _Format(Enum):
    """The formats other than delimited text, which a TextDialect describes."""

    EMPTY = auto()
    JSON_DOCUMENT = auto()
    JSON_LINES = auto()
    BULK_JSON_LINES = auto()  # JSON Lines with OpenSearch or Elasticsearch bulk actions.


_TextFormat = TextDialect | _Format
_FileGroupKey = tuple[_TextFormat, tuple[str, ...]]  # The format and the partition columns.


class _FileSample(NamedTuple):
    codec: str | None
    text_format: _TextFormat
    head_lines: Sequence[str] = ()


def read_text_fragments(listing: FileListing, read_options: ReadOptions) -> list[Fragment]:
    """Return the fragments of the text files in `listing`.

    Line-based files with the same format and partition columns form one fragment. Each JSON
    document gives separate fragments, and an empty file gives none.
    """
    storage, files = listing.storage, listing.files
    source_names = {file: listing.source_name if len(files) == 1 else file.path for file in files}
    head_lines_by_format: dict[_TextFormat, Sequence[str]] = {}

    def detect_file_format(file: FileInfo) -> tuple[str | None, _TextFormat]:
        sample = _sample_file(storage, source_names[file], file, read_options)
        # Only one file's lines are retained for each format.
        head_lines_by_format.setdefault(sample.text_format, sample.head_lines)
        return sample.codec, sample.text_format

    fragments: list[Fragment] = []
    file_groups: dict[_FileGroupKey, dict[FileInfo, str | None]] = defaultdict(dict)
    detected_formats = storage.map_files(detect_file_format, files)
    for file, (codec, text_format) in zip(files, detected_formats, strict=True):
        source_name = source_names[file]
        partition_columns = tuple(listing.get_partition_values(file, ()))
        if _has_implicit_columns(text_format):
            _validate_no_role_partitions(source_name, partition_columns, read_options)
        if text_format is _Format.JSON_DOCUMENT:
            with open_decompressed(source_name, storage.open_file(file), codec) as stream:
                fragments += read_json_fragments(storage.engine, source_name, stream, read_options)
        elif text_format is not _Format.EMPTY:
            file_groups[text_format, partition_columns][file] = codec

    has_several_fragments = len(file_groups) + len(fragments) > 1
    for (text_format, _), codecs in file_groups.items():
        first_file = next(iter(codecs))
        fragment = _create_line_fragment(
            listing,
            source_name=source_names[first_file] if has_several_fragments else listing.source_name,
            codecs=codecs,
            text_format=text_format,
            head_lines=head_lines_by_format[text_format],
            read_options=read_options,
        )
        fragments.append(fragment)
    return fragments


def _has_implicit_columns(text_format: _TextFormat) -> bool:
    """Return whether neither a header nor the TREC format says what the columns are."""
    if isinstance(text_format, TextDialect):
        return not text_format.header_lines and not text_format.is_trec
    return text_format is _Format.JSON_DOCUMENT


def _validate_no_role_partitions(
    source_name: str, partition_columns: Sequence[str], read_options: ReadOptions
) -> None:
    """Raise InputError if one of `partition_columns` is a query, grade or score column."""
    roles_by_dataset = {"qrels": ["query", "grade"], "run": ["query", "score"]}
    roles = roles_by_dataset.get(read_options.dataset_role, ["query"])
    role_columns = [
        name for role in roles for name in read_options.list_candidates(role, partition_columns)
    ]
    if role_columns:
        raise InputError(
            ErrorCode.AMBIGUOUS_FORMAT,
            "{source}: is in a partition directory for the column {column!r}, and has no header "
            "that names its other columns. Save it as CSV with a header, JSON Lines or Parquet.",
            source=source_name,
            column=role_columns[0],
        )


def _read_head(
    storage: Storage, source_name: str, file: FileInfo
) -> tuple[str | None, bytes, bool]:
    """Return the codec of `file`, its first decompressed bytes, and whether they are all of it."""
    stream = io.BufferedReader(storage.open_head(file))  # type: ignore[type-var]
    codec = detect_codec(file.name, stream.peek(16))
    if codec and not file.name.endswith(".gz"):
        # open_head may have let the engine read the compressed bytes as lines.
        stream = io.BufferedReader(storage.open_file(file))  # type: ignore[type-var]
    with open_decompressed(source_name, stream, codec) as decompressed:
        head = decompressed.read(_INITIAL_HEAD_BYTES)
        is_complete = len(head) < _INITIAL_HEAD_BYTES
        if not is_complete and len(re.findall(rb"[\r\n]+", head)) < _MIN_HEAD_LINES:
            head += decompressed.read(_MAX_HEAD_BYTES - len(head))
            is_complete = len(head) < _MAX_HEAD_BYTES
    return codec, head, is_complete


def _sample_file(
    storage: Storage, source_name: str, file: FileInfo, read_options: ReadOptions
) -> _FileSample:
    """Return the codec, format and first lines of `file`. Raise InputError if it is not text."""
    codec, head, is_complete = _read_head(storage, source_name, file)
    if not head:
        return _FileSample(codec, _Format.EMPTY)
    # This is the end offset of the last complete line, or 0 if there is none.
    lines_end = len(head) if is_complete else max(head.rfind(b"\n"), head.rfind(b"\r"), 0)
    is_long_json_line = not lines_end and re.match(rb'\W{0,9}[{\[]\s*["{]', head)
    if read_options.format == "json" or is_long_json_line:
        is_json_lines = read_options.format == "jsonl"
        return _FileSample(codec, _Format.JSON_LINES if is_json_lines else _Format.JSON_DOCUMENT)
    # An incomplete line may end within a multibyte character.
    content = decode_utf8(source_name, head[:lines_end] or head.rstrip(_NON_ASCII_BYTES))
    if "\0" in content:
        raise InputError(
            ErrorCode.INVALID_ENCODING,
            "{source}: contains NUL bytes, so it is UTF-16 or corrupt. Save it as UTF-8.",
            source=source_name,
        )
    if not lines_end:
        raise InputError(
            ErrorCode.LIMIT_EXCEEDED,
            "{source}: its first line is over the limit of {limit} MiB. "
            "Write one row per line, or save it as Parquet.",
            source=source_name,
            limit=_MAX_HEAD_BYTES >> 20,
        )
    lines = [line.lstrip(BOM) for line in re.split(r"\r\n|\r|\n", content)[:HEAD_LINE_COUNT]]
    if is_complete and len(lines) < HEAD_LINE_COUNT and not content.strip():
        return _FileSample(codec, _Format.EMPTY)
    return _FileSample(codec, _detect_format(source_name, lines, read_options), lines)


def _detect_format(
    source_name: str, lines: Sequence[str], read_options: ReadOptions
) -> _TextFormat:
    data_lines = [line for line in lines if line.strip() and not line.startswith("#")]
    starts_as_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\[\]])', "".join(data_lines[:9]))
    if read_options.format == "jsonl" or starts_as_json:
        return _detect_json_format(source_name, data_lines, read_options)
    # If JSON follows some other text, the JSON parser reports that text as the error.
    record_count = sum(bool(json_lines.parse_record(line)) for line in data_lines[:5])
    if record_count > 1:
        return _Format.JSON_LINES
    if record_count or any(line.strip() in ("{", "[") for line in data_lines[:5]):
        return _Format.JSON_DOCUMENT
    return _detect_dialect(source_name, lines, read_options)


def _detect_dialect(
    source_name: str, lines: Sequence[str], read_options: ReadOptions
) -> TextDialect:
    """Return the dialect of a file that starts with `lines`.

    Raise InputError if the file has no data, or its columns cannot be determined.
    """
    nonempty_lines = [line for line in lines if line.strip(" \t,;")]
    if not nonempty_lines:
        raise build_empty_error(source_name)
    if any(_LETOR_LINE.match(line) for line in nonempty_lines[:MAX_PREAMBLE_LINES]):
        raise InputError(
            ErrorCode.UNSUPPORTED_FORMAT,
            "{source}: contains LETOR (SVMlight) feature lines, which have no column of "
            "document ids. Write a table of query, document, and grade or score.",
            source=source_name,
        )
    separators = SEPARATORS_BY_FORMAT.get(read_options.format or "", DEFAULT_SEPARATORS)
    if dialect := detect_from_header(source_name, nonempty_lines, separators, read_options):
        return dialect
    data_lines = [line for line in nonempty_lines if not is_comment(line)]
    if not data_lines:
        raise InputError(
            ErrorCode.EMPTY_SOURCE,
            "{source}: is empty except for comments. Check the job that wrote it.",
            source=source_name,
        )
    return detect_from_rows(source_name, data_lines, separators, read_options)


def _detect_json_format(
    source_name: str, lines: Sequence[str], read_options: ReadOptions
) -> _Format:
    """Return which JSON format `lines` has. `lines` contains no blank lines or comments."""
    if len(lines) > 1 and json_lines.is_bulk_action(lines[0]):
        return _Format.BULK_JSON_LINES
    records = [record for record in map(json_lines.parse_record, lines[:20]) if record]
    if records and lines[0].lstrip().startswith("{") and lines[0].strip() != "{":
        # A JSON document has no second top-level value.
        has_several = len(records) > 1 and json_lines.parse_record(lines[0]) is not None
        if has_several or read_options.format == "jsonl" or _is_row(records[0], read_options):
            return _Format.JSON_LINES
    if read_options.format == "jsonl":
        raise InputError(
            ErrorCode.MALFORMED_RECORD,
            "{source}: its first line, {lines:quoted}, is not a JSON record.",
            source=source_name,
            lines=list(lines[:1]),
        )
    return _Format.JSON_DOCUMENT


def _is_row(record: Mapping[str, Any], read_options: ReadOptions) -> bool:
    """Return whether `record`, a file's only JSON object, is one row and not an entire table."""
    if all(isinstance(value, dict | list) for value in record.values()):
        # pandas writes each column as an object whose keys are row numbers.
        has_row_numbers = all(isinstance(value, list) or "0" in value for value in record.values())
        return not has_row_numbers and any(is_path_root(read_options, key) for key in record)
    column_count = sum(is_column_name(read_options, key) for key in record)
    return column_count > 1 or not list_table_keys(record.items(), read_options)


def _create_line_fragment(
    listing: FileListing,
    *,
    source_name: str,
    codecs: Mapping[FileInfo, str | None],
    text_format: _TextFormat,
    head_lines: Sequence[str],
    read_options: ReadOptions,
) -> Fragment:
    """Return one fragment for the files in `codecs`, which all have `text_format`."""
    join_records = None
    if isinstance(text_format, TextDialect) and text_format.is_multiline:
        join_records = partial(
            join_multiline_records,
            dialect=text_format,
            is_declared_multiline=read_options.format == "csv-multiline",
            format_option=get_format_option(read_options),
        )
    partition_values = {file: listing.get_partition_values(file, ()) for file in codecs}
    lines = read_lines(
        listing.storage,
        codecs,
        partition_values={file: list(values.values()) for file, values in partition_values.items()},
        root=None if listing.is_glob else listing.path,
        join_records=join_records,
    )

    parse_lines: Callable[[Any], DataFrame]  # Takes column names, and for JSON Lines also paths.
    stored_columns: Sequence[str]
    if isinstance(text_format, TextDialect):
        stored_columns = text_format.columns
        parse_lines = partial(parse_delimited_lines, lines, text_format)
    else:
        if text_format is _Format.BULK_JSON_LINES:
            schema = json_lines.read_bulk_schema(source_name, lines, head_lines)
        else:
            schema = json_lines.JsonLinesSchema(source_name, lines, head_lines)
        stored_columns = schema.columns
        parse_lines = schema.parse_lines

    # read_lines names the partition columns k0, k1, ... A stored column overrides one of them.
    first_file = next(iter(codecs))
    partition_names = list(partition_values[first_file])
    partition_aliases = {
        name: f"k{partition_names.index(name)}"
        for name in listing.get_partition_values(first_file, stored_columns)
    }

    def read_fields(fields: Sequence[Field]) -> DataFrame:
        columns: dict[Field, Column] = {
            name: F.col(alias) for name, alias in partition_aliases.items()
        }
        columns[LINE_VALIDITY] = F.lit("")
        stored_fields: list[Any] = [field for field in fields if field not in columns]
        if not stored_fields:
            stored_fields = list(stored_columns[:1])
        columns |= {field: F.col(f"f{stored_fields.index(field)}") for field in stored_fields}
        valid_values = (
            F.when(F.col(IS_VALID_COLUMN), columns[field]).alias(f"c{index}")
            for index, field in enumerate(fields)
        )
        frame = parse_lines(stored_fields).select(*valid_values, "line")
        return listing.storage.engine.add_optimizer_barrier(frame)

    fragment = Fragment(
        source_name,
        columns=[*stored_columns, *partition_aliases],
        get_type=lambda field: StringType(),
        read=read_fields,
        head=head_lines,
        size_bytes=sum(file.size for file in codecs),
        partition_columns=list(partition_aliases),
    )
    if isinstance(text_format, TextDialect):
        return replace(
            fragment,
            formats=text_format.get_format_names(),
            line_description=text_format.describe_line(),
            dialect=text_format,
        )
    return replace(
        fragment,
        get_type=schema.get_type,
        formats={"jsonl"},
        line_description=f"one JSON object, with the keys {', '.join(stored_columns)}",
        list_children=schema.list_children,
    )
