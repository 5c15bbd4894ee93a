"""The dialect of a delimited text file, and the splitting of its sample lines in the driver."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from irspark.sources.read_options import ReadOptions

SPACE = " "  # As a separator, this means any sequence of spaces and tabs.
# In a headerless run, this column is either a rank or a score.
RANK_OR_SCORE_COLUMN = "third column"
TREC_QRELS_WIDTH = 4
TREC_RUN_WIDTH = 6
# Each string lists one-character separators in the order in which they are tried.
SEPARATORS_BY_FORMAT = {"csv": ",;|", "csv-multiline": ",;|\t", "tsv": "\t", "trec": SPACE}
DEFAULT_SEPARATORS = "\t;,|" + SPACE
_TREC_ITERATION_VALUES = ("0", "Q0", "q0")  # The usual second field in the TREC formats.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TextDialect:
    """The separator and columns of a delimited text file."""

    separator: str
    columns: tuple[str, ...]
    header_lines: tuple[str, ...] = ()  # Any title lines, then the header, if there is one.
    is_trec: bool = False  # Whether the columns are those of a TREC qrels or run file.
    is_multiline: bool = False  # Whether a quoted field may contain line breaks.

    @property
    def has_trec_tag(self) -> bool:
        """Whether this is a six-column TREC run, in which extra fields may follow the tag."""
        return self.is_trec and len(self.columns) == TREC_RUN_WIDTH

    def get_format_names(self) -> set[str]:
        """Return the values of a format option that are compatible with this dialect."""
        format_names = {
            name
            for name, separators in SEPARATORS_BY_FORMAT.items()
            if self.separator in separators
        }
        if self.is_trec:
            format_names.add("trec")
        return format_names

    def describe_line(self) -> str:
        """Return a description of a valid line, for error messages."""
        separator_name = {SPACE: "spaces", "\t": "tabs"}.get(self.separator, repr(self.separator))
        return (
            f"{len(self.columns)} fields separated by {separator_name}: {', '.join(self.columns)}"
        )


def get_format_option(read_options: ReadOptions) -> str | None:
    """Return the keyword of the option that sets the source's format. The queries have none."""
    dataset_role = read_options.dataset_role
    return None if dataset_role == "queries" else f"{dataset_role}_format"


def split_line(line: str, separator: str) -> list[str]:
    """Return the fields of `line`, without quotes or surrounding whitespace."""
    if separator == SPACE:
        fields = [field.strip(" ") for field in line.split("\t") if field.strip(" ")]
        # In a tab-separated TREC line, an id may contain a space.
        if not has_trec_iteration(fields):
            fields = re.findall(r"[^ \t]+", line)
        return [field.strip('"') for field in fields]
    line = line[: csv.field_size_limit()]
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [field.strip(" \t") for field in fields]


def split_and_trim(line: str, separator: str) -> list[str]:
    """Return at least one field of `line`, without the trailing empty fields of a spreadsheet."""
    fields = split_line(line, separator)
    while len(fields) > 1 and not fields[-1]:
        fields = fields[:-1]
    return fields or [""]


def resembles_data_row(
    fields: list[str], body: Sequence[str], separator: str, default: bool = False
) -> bool:
    """Return whether `fields` has a number wherever the first line of `body` has one.

    Return `default` if that line has no number.
    """
    first_row = split_line(body[0], separator) if body else []
    numeric_indices = [
        index for index, field in enumerate(first_row[: len(fields)]) if is_number(field)
    ]
    if not numeric_indices:
        return default
    return all(is_number(fields[index]) for index in numeric_indices)


def has_trec_iteration(fields: Sequence[str]) -> bool:
    return len(fields) >= TREC_QRELS_WIDTH and fields[1] in _TREC_ITERATION_VALUES


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")
