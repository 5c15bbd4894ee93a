"""Formatting of values and tables for the terminal, Markdown, LaTeX, HTML and JSON."""

import html
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_TABULATE_FORMATS = {
    "table": "simple",
    "markdown": "pipe",
    "latex": "latex_booktabs",
    "html": "html",
}

# Placeholders for markup that tabulate would escape. They cannot occur in user-provided text,
# because `format_cell` escapes its control characters.
_PLACEHOLDERS = ("\x01", "\x02", "\x03", "\x04", "\x05", "\x06")
_BOLD, _END_BOLD, _SUPERSCRIPT, _END_SUPERSCRIPT, _EMPTY_GROUP, _VERTICAL_BAR = _PLACEHOLDERS
# The replacement for each placeholder, by style.
_MARKUP = {
    "table": ("", "*", " ^", "", "", ""),
    "markdown": ("**", "**", "<sup>", "</sup>", "", ""),
    "html": ("<b>", "</b>", "<sup>", "</sup>", "", ""),
    "latex": (r"\textbf{", "}", r"\textsuperscript{", "}", "{}", r"\textbar{}"),
}
_MARKDOWN_SPECIAL_PATTERN = r"([\\|<>*`\[\]&~$]|(?<![^\W_])_|_(?![^\W_]))"

# The severity of each verdict or outcome, which determines its colour.
SEVERITIES = {
    **dict.fromkeys(["pass", "no baseline", "better", "TP"], "good"),
    **dict.fromkeys(["warn", "unjudged"], "warn"),
    "undecided": "undecided",
    **dict.fromkeys(["fail", "not comparable", "no result", "worse", "FP"], "bad"),
}


@dataclass(frozen=True)
class AnnotatedValue:
    """A number in a summary table: bold if `is_best`, with `annotations` as its superscript."""

    value: float
    is_best: bool
    annotations: str = ""


@dataclass(frozen=True)
class DisplayTable:
    """A table of unformatted values that can be rendered in several styles."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    run_names: Sequence[str] = ()  # The headers that are names of runs.

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, Any]]) -> "DisplayTable":
        headers = list(records[0]) if records else []
        return cls(headers, [list(record.values()) for record in records])

    @property
    def alignments(self) -> list[str]:
        """The alignment of each column: "right" if it contains a number, and otherwise "left"."""
        return [
            "right" if any(isinstance(value, int | float) for value in column) else "left"
            for column in zip(*self.rows, strict=True)
        ]

    def render(self, style: str) -> str:
        """Return the table in `style`: "table", "markdown", "latex" or "html"."""
        from tabulate import tabulate

        markup = str.maketrans(dict(zip(_PLACEHOLDERS, _MARKUP[style], strict=True)))
        rows = [[format_cell(value, style) for value in row] for row in [self.headers, *self.rows]]
        if style in ("table", "markdown"):  # Markup counts towards these styles' column widths.
            rows = [[cell.translate(markup) for cell in row] for row in rows]
        return tabulate(
            rows[1:],
            headers=rows[0],
            tablefmt=_TABULATE_FORMATS[style],
            disable_numparse=True,
            colalign=self.alignments or None,
        ).translate(markup)

    def to_html(self, notes: Iterable[str] = ()) -> str:
        """Return the table as HTML, followed by one paragraph for each of `notes`."""
        return self.render("html") + "".join(f"<p>{html.escape(note)}</p>" for note in notes)


class Displayable(ABC):
    """A mixin that displays an object as tables, in a terminal and in a notebook.

    A dataclass must set `repr=False` to inherit `__repr__`.
    """

    @abstractmethod
    def build_display_tables(self) -> list[DisplayTable]:
        """Return at least one table."""

    @abstractmethod
    def list_display_notes(self) -> list[str]:
        """Return the paragraphs that follow the tables in HTML."""

    def __repr__(self) -> str:
        return "\n\n".join(table.render("table") for table in self.build_display_tables())

    def _repr_html_(self) -> str:
        *leading_tables, last_table = self.build_display_tables()
        leading_html = "".join(table.to_html() for table in leading_tables)
        return leading_html + last_table.to_html(self.list_display_notes())


def format_cell(value: Any, style: str = "table") -> str:
    """Return `value` as the text of a table cell, escaped for `style`."""
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, AnnotatedValue):
        return _format_annotated_value(value)
    text = escape_control_characters("" if value is None else str(value))
    if style == "latex":
        # After a row's \\, LaTeX parses a leading [ or * as an option. It also joins -- to a dash.
        text = re.sub(r"^(?=[\[*])|(?<=-)(?=-)", _EMPTY_GROUP, text.strip())
        return text.replace("|", _VERTICAL_BAR)
    if style == "markdown":
        return re.sub(_MARKDOWN_SPECIAL_PATTERN, r"\\\1", text)
    return text


def _format_annotated_value(value: AnnotatedValue) -> str:
    text = format_cell(value.value)
    if value.is_best:
        text = f"{_BOLD}{text}{_END_BOLD}"
    if value.annotations:
        text += f"{_SUPERSCRIPT}{value.annotations}{_END_SUPERSCRIPT}"
    return text


def format_p_value(p_value: float) -> str:
    return "< 0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def format_with_interval(value: Any, low: float | None, high: float | None) -> Any:
    """Return the text `value [low, high]`, or `value` unchanged if `low` is None."""
    return value if low is None else f"{value:.4f} [{low:.4f}, {high:.4f}]"


def escape_control_characters(text: str) -> str:
    """Escape the control characters in user-provided `text`, so that a terminal ignores them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def format_json(value: Any) -> str:
    return json.dumps(_stringify_non_finite(value), indent=2, ensure_ascii=False, default=str)


def _stringify_non_finite(value: Any) -> Any:
    """Recursively convert infinities and NaNs, which JSON cannot represent, to strings."""
    if isinstance(value, Mapping):
        return {key: _stringify_non_finite(element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return [_stringify_non_finite(element) for element in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def format_value(value: Any) -> str:
    """Format a parameter's value: a tuple of pairs as `{k:v}`, a tuple as `[a,b]`, 2.0 as `2`."""
    if isinstance(value, tuple) and value and isinstance(value[0], tuple):
        entries = (f"{format_value(key)}:{format_value(element)}" for key, element in value)
        return "{" + ",".join(entries) + "}"
    if isinstance(value, tuple):
        return "[" + ",".join(map(format_value, value)) + "]"
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")  # Adding 0.0 converts -0.0 to 0.0.
    return str(value)
