"""Translating an engine's failure to read a source into an InputError that names the cause."""

import re
from collections.abc import Sequence

from irspark.errors import ErrorCode, InputError, build_unreadable_error

_FILE_READ_FAILURE = re.compile(
    r"(?:FAILED_READ_FILE|while reading file|could not be (?:converted|read) in file)"
    r".*?(\w+:/\S+?)\.?(?:\s|$)"
)
_EXPRESSION_FAILURE = re.compile(
    r"(CAST_INVALID|CANNOT_PARSE|DIVIDE_BY|Cast error|Cannot cast|Parser error"
    r"|too large to store in a Decimal|plan does not support|[Dd]ivi\w+ by zero).*"
)
_MISSING_FOOTER = re.compile(r"(\w+:/\S+) is not a Parquet file")  # Spark 3.5's message
# The EOFException that accompanies this message does not mean that the input is corrupt.
_WORKER_CRASH_MESSAGE = "Python worker exited unexpectedly"
_CORRUPT_INPUT = re.compile(
    r"(?:EOFException|ChecksumException|ZipException|Parquet error|Object at location"
    r"|deltalake failed to scan \S+: ).*"
)
# Sail's errors on intact Iceberg tables, and their causes. Each pattern captures a data file.
_SAIL_LIMITATIONS = {
    r"Failed to fetch metadata for file (\S+\.(?:orc|avro)):": (
        "Sail reads only Parquet data files of an Iceberg table, not ORC or Avro. "
        "Use Apache Spark, or rewrite the table as Parquet."
    ),
    r"Object at location (\S+/data/\S*%25[0-9A-F]{2}\S*) not found": (
        "Sail escapes a partition value such as a timestamp twice if the Iceberg table's location "
        "has no scheme. Use Apache Spark, or create the table with a file:// location."
    ),
}


def translate_read_error(
    error: Exception, source_names: Sequence[str], filters: Sequence[str]
) -> InputError | None:
    """Return an InputError that explains `error`, or None if `error` must propagate unchanged.

    `source_names` are the sources that were being read, and `filters` are their row filters.
    """
    message = str(error)
    if (
        isinstance(error, InputError)
        or "No space left" in message
        or _WORKER_CRASH_MESSAGE in message
    ):
        return None
    sources = " or ".join(dict.fromkeys(source_names))
    if filters and (match := _EXPRESSION_FAILURE.search(message)):
        return InputError(
            ErrorCode.INVALID_FILTER,
            "{source}: the filter {filters:quoted} fails on a row: {cause}",
            source=sources,
            filters=list(filters),
            cause=match[0][:200],
        )
    if isinstance(error, RecursionError):
        return InputError(
            ErrorCode.MALFORMED_RECORD,
            "{source}: is nested too deeply to be qrels or a run.",
            source=sources,
        )
    if worker_error := InputError.deserialize(message):
        return worker_error
    if "Relative path in absolute URI" in message:
        return InputError(
            ErrorCode.INVALID_PATH,
            "{source}: Hadoop cannot open a file with a colon (:) in its name. Rename it.",
            source=sources,
        )
    for pattern, cause in _SAIL_LIMITATIONS.items():
        if match := re.search(pattern, message):
            return InputError(
                ErrorCode.UNSUPPORTED_BY_ENGINE,
                "{source}: cannot open {path}. {cause}",
                source=sources,
                path=match[1],
                cause=cause,
            )
    if match := _FILE_READ_FAILURE.search(message) or _MISSING_FOOTER.search(message):
        return build_unreadable_error(match[1], "Spark failed to decode it")
    if match := _CORRUPT_INPUT.search(message):
        return build_unreadable_error(sources, match[0])
    return None
