"""Parse a single JSON document in the driver, one chunk of top-level entries at a time."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.sources.formats.in_memory import create_memory_fragment
from irspark.sources.formats.object_columns import JsonObject
from irspark.sources.formats.text import line_reader
from irspark.sources.fragment import Fragment
from irspark.sources.nested_fields import is_column_name
from irspark.sources.read_options import ReadOptions

# Both are in characters. Parsed objects take up to twenty times the memory of their text.
MAX_ENTRY_LENGTH = 96 << 20
CHUNK_LENGTH = 16 << 20
_KEY = re.compile(r'\s*("[^"\\]*(?:\\.[^"\\]*)*")\s*:\s*')
_WHITESPACE = re.compile(r"\s*")
_COMMA_BEFORE_ENTRY = re.compile(r"\s*,(?=\s*[^\s\]}])")
_DECODER = json.JSONDecoder(object_pairs_hook=JsonObject)


def read_json_fragments(
    engine: Engine, source_name: str, stream: IO[bytes], read_options: ReadOptions
) -> list[Fragment]:
    """Return a fragment for each nonempty chunk of the JSON document in `stream`."""
    try:
        chunks = _parse_chunks(source_name, io.TextIOWrapper(stream, "utf-8-sig"), read_options)
        fragments = [
            create_memory_fragment(engine, source_name, chunk, read_options) for chunk in chunks
        ]
    except UnicodeDecodeError as error:
        line_reader.decode_utf8(source_name, error.object)  # Raises a more specific InputError.
        raise
    return [replace(fragment, formats=["json"]) for fragment in fragments if fragment]


def _parse_chunks(source_name: str, stream: IO[str], read_options: ReadOptions) -> Iterator[Any]:
    """Yield the document's top-level array or object as several shorter arrays or objects."""
    text = stream.read(MAX_ENTRY_LENGTH + 1)
    start = _WHITESPACE.match(text).end()  # type: ignore[union-attr]
    opening_bracket = text[start : start + 1]
    first_key = _KEY.match(text, start + 1)
    # A column-oriented table cannot be split, because each row needs all of the columns.
    is_keyed_by_query = (
        first_key is not None
        and read_options.dataset_role != "table"
        and not is_column_name(read_options, first_key[1][1:-1])
    )
    is_splittable = opening_bracket == "[" or is_keyed_by_query
    parsed_length = 0
    parsed_line_count = 0
    while is_splittable and CHUNK_LENGTH < len(text) <= line_reader.MEMORY_LIMIT - parsed_length:
        entries, end = _parse_entries(
            text, position=text.index(opening_bracket) + 1, has_keys=opening_bracket == "{"
        )
        if not entries:
            break
        yield entries
        del entries  # Release this chunk before the next one is parsed.
        parsed_length += end
        parsed_line_count += text.count("\n", 0, end)
        text = opening_bracket + text[end:] + stream.read(end - 1)
    if parsed_length + len(text) > line_reader.MEMORY_LIMIT:
        raise line_reader.build_too_large_error(source_name, "a single JSON document")
    if len(text) > MAX_ENTRY_LENGTH:
        raise InputError(
            ErrorCode.LIMIT_EXCEEDED,
            "{source}: starting at line {line_number}, one entry of this JSON document is "
            "malformed or is over the limit of {limit} MiB. Save it as Parquet or as JSON Lines.",
            source=source_name,
            line_number=parsed_line_count + 1,
            limit=MAX_ENTRY_LENGTH >> 20,
        )
    try:
        yield _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            ErrorCode.MALFORMED_RECORD,
            "{source}: is not valid JSON at line {line_number} ({cause}), near {excerpt!r}. "
            "If it is truncated, write it again.",
            source=source_name,
            line_number=parsed_line_count + error.lineno,
            cause=error.msg,
            excerpt=text[max(0, error.pos - 40) : error.pos + 20],
        ) from error


def _parse_entries(text: str, position: int, has_keys: bool) -> tuple[list[Any], int]:
    """Parse about one chunk of entries from `position`, and return them with the next offset.

    An entry is consumed only if another one follows it, so the remaining text is never empty.
    """
    entries: list[Any] = JsonObject() if has_keys else []
    prefix_pattern = _KEY if has_keys else _WHITESPACE
    while position < CHUNK_LENGTH and (prefix := prefix_pattern.match(text, position)):
        try:
            value, end = _DECODER.raw_decode(text, prefix.end())
            entry = (json.loads(prefix[1]), value) if has_keys else value
        except json.JSONDecodeError:
            break
        if not (comma := _COMMA_BEFORE_ENTRY.match(text, end)):
            break
        entries.append(entry)
        position = comma.end()
    return entries, position
