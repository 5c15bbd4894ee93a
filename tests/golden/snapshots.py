"""Parse, normalise, serialise and compare the outputs that the golden tests record."""

import csv
import io
import json
import math
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pyarrow.parquet as pq

RELATIVE_TOLERANCE = 1e-9
SIGNIFICANT_DIGITS = 12
MAX_LINE_LENGTH = 240

# The values of these keys are messages. Only the presence of the key is compared.
MESSAGE_KEYS = {"notices", "detail", "cause", "note", "notes", "formula", "awkward case"}
# `identity` is a digest that includes the inputs' paths and modification times.
VOLATILE_KEYS = {"created", "written", "identity"}
# The row order of these tables depends on partitioning.
UNORDERED_TABLES = {
    "counts",
    "lists",
    "rankings",
    "carried_queries",
    "carried_lists",
    "carried_rankings",
    "per_query",
    "model_per_query",
    "top",
    "queries",
    "judgments",
    "confusion_matrix",
    "converted",
}

ATTEMPT_SUFFIX = re.compile(r"_\d{8}T\d{12}Z_[0-9a-f]{12}")
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(\+00:00)?")
VERSION = re.compile(r"\b\d+\.\d+\.\d+[\w.+]*")
FLOAT = re.compile(r"-?\d+(\.\d+(e[-+]?\d+)?|e[-+]\d+)")
NUMBER = re.compile(r"\d{4}-\d\d-\d\d|[-+\N{MINUS SIGN}]?\d+(?:[,.]\d+)*%?")


def normalize_text(text, working_directory):
    return ATTEMPT_SUFFIX.sub("_<attempt>", text.replace(str(working_directory), "<cwd>"))


def normalize_value(value, working_directory, key=None):
    """Replace messages and values that vary between executions with placeholders."""
    if key in MESSAGE_KEYS:
        return "<message>"
    if key in VOLATILE_KEYS:
        return "<volatile>"
    if key == "versions":
        return dict.fromkeys(value, "<volatile>")
    if key == "files" and isinstance(value, dict):  # file names by table
        return dict.fromkeys(sorted(value), "<volatile>")
    if key == "files" and isinstance(value, list):  # [name, size, modification time] per input
        return [[name, size, "<volatile>"] for name, size, _ in value]
    if isinstance(value, dict):
        return {
            name: normalize_value(item, working_directory, name) for name, item in value.items()
        }
    if isinstance(value, list):
        return [normalize_value(item, working_directory) for item in value]
    if isinstance(value, str):
        return normalize_text(value, working_directory)
    return value


def parse_csv(text):
    header, *rows = csv.reader(io.StringIO(text))
    cells = [[float(cell) if FLOAT.fullmatch(cell) else cell for cell in row] for row in rows]
    return {"header": header, "rows": [dict(zip(header, row, strict=True)) for row in cells]}


def parse_junit(text):
    """Return each element's tag and attributes in document order, without messages."""
    return [
        [element.tag, {name: value for name, value in element.items() if name != "message"}]
        for element in ElementTree.fromstring(text).iter()
    ]


def parse_prometheus(text):
    """Return the TYPE lines and the samples. HELP lines are messages."""
    entries = []
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            entries.append(line)
        elif not line.startswith("# HELP"):
            series, value = line.rsplit(" ", 1)
            entries.append([series, float(value)])
    return entries


def read_table(directory):
    table = pq.read_table(sorted(map(str, directory.glob("*.parquet"))), partitioning=None)
    rows = table.to_pylist()
    if directory.name in UNORDERED_TABLES:
        rows.sort(
            key=lambda row: [str(value) for value in row.values() if isinstance(value, str | int)]
        )
    return {"schema": [f"{field.name}: {field.type}" for field in table.schema], "rows": rows}


def read_output_directory(directory):
    """Return every manifest and Parquet table below `directory`, by relative path."""
    contents = {path: json.loads(path.read_text()) for path in directory.rglob("manifest.json")}
    for table_directory in {path.parent for path in directory.rglob("*.parquet")}:
        contents[table_directory] = read_table(table_directory)
    by_name = {
        ATTEMPT_SUFFIX.sub("", path.relative_to(directory).as_posix()): contents[path]
        for path in sorted(contents)
    }
    assert len(by_name) == len(contents), f"{directory} has two attempts for one date"
    return by_name


class ReportParser(HTMLParser):
    """Collect table cells, and the text outside tables by section id. Charts are skipped."""

    def __init__(self):
        super().__init__()
        self.tables = []
        self.text_by_section = {}
        self.section_id = "header"
        self.skipped_depth = 0
        self.in_cell = False

    def handle_starttag(self, tag, attributes):
        if tag in ("svg", "style"):
            self.skipped_depth += 1
        elif tag in ("section", "footer"):
            self.section_id = dict(attributes).get("id", tag)
        elif tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        if tag in ("svg", "style"):
            self.skipped_depth -= 1
        elif tag in ("td", "th"):
            self.in_cell = False

    def handle_data(self, data):
        if self.skipped_depth:
            return
        if self.in_cell:
            self.tables[-1][-1][-1] += data
        else:
            self.text_by_section.setdefault(self.section_id, []).append(data)


def parse_report(html, working_directory):
    """Return the report's table rows, and the numbers in its other text."""
    parser = ReportParser()
    parser.feed(VERSION.sub("", TIMESTAMP.sub("", normalize_text(html, working_directory))))
    return {
        "tables": [
            [" | ".join(" ".join(cell.split()) for cell in row) for row in table]
            for table in parser.tables
        ],
        "numbers": {
            section_id: " ".join(NUMBER.findall(" ".join(texts)))
            for section_id, texts in parser.text_by_section.items()
        },
    }


def compact_value(value):
    """Round floats, and store a list of dicts that share their keys as $columns and $rows."""
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    if isinstance(value, dict):
        return {key: compact_value(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > 1 and all(
        isinstance(row, dict) and list(row) == list(value[0]) for row in value
    ):
        rows = [[compact_value(cell) for cell in row.values()] for row in value]
        return {"$columns": list(value[0]), "$rows": rows}
    return [compact_value(item) for item in value]


def expand_rows(mapping):
    if "$columns" not in mapping:
        return mapping
    return [dict(zip(mapping["$columns"], row, strict=True)) for row in mapping["$rows"]]


def format_json(value):
    """Format `value` with about one table row per line, so that diffs are readable."""
    line = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if len(line) <= MAX_LINE_LENGTH or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        entries = (f"{json.dumps(key)}:{format_json(item)}" for key, item in value.items())
        return "{\n" + ",\n".join(entries) + "\n}"
    if all(isinstance(item, str) for item in value) or any(
        isinstance(item, dict | list) for item in value
    ):
        return "[\n" + ",\n".join(map(format_json, value)) + "\n]"
    return line


def write_snapshot(path, value):
    path.write_text(format_json(compact_value(value)) + "\n", encoding="utf-8")


def read_snapshot(path):
    return json.loads(path.read_text(encoding="utf-8"), object_hook=expand_rows)


def find_differences(expected, actual, path=("$",)):
    """Yield one message for each difference between `expected` and `actual`."""
    location = " > ".join(map(str, path))
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted(actual.keys() - expected.keys()):
            yield f"{location}: unexpected key {key!r} with value {actual[key]!r}"
        for key, item in expected.items():
            if key in actual:
                yield from find_differences(item, actual[key], (*path, key))
            else:
                yield f"{location}: missing key {key!r}"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{location}: expected {len(expected)} items, got {len(actual)}"
        for index, items in enumerate(zip(expected, actual, strict=False)):
            yield from find_differences(*items, (*path, index))
    elif not is_equal(expected, actual):
        yield f"{location}: expected {expected!r}, got {actual!r}"


def is_equal(expected, actual):
    if type(expected) is not type(actual):
        return False
    if isinstance(expected, float):
        both_nan = math.isnan(expected) and math.isnan(actual)
        return both_nan or math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE)
    return expected == actual
