"""Error messages whose option names are formatted for the interface that displays them.

A message is a `str.format` template and its named details. The template is always a literal, so
users' text is never parsed. It has three additions to the standard syntax:

- `{option:depth}` names an option, and `{option:order=distance}` gives it a value. Either part may
  be a detail, as in `{option:{role}_where={condition}}`.
- `{ids:quoted}` joins a list of users' values, truncated and with control characters escaped.
- A detail may itself be a `Message`, for a sentence that is optional or shared.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from enum import Enum, auto
from string import Formatter
from typing import Any

_MAX_QUOTED_LENGTH = 160
_OPTION_FIELD = object()
_SWITCH_FIELD = object()


class Interface(Enum):
    """Where a user gives options, which decides how a message writes them."""

    COMMAND_LINE = auto()  # --order distance
    PYTHON = auto()  # order='distance'
    TOML = auto()  # order = "distance"


class Message:
    """A template, and the details that fill it."""

    def __init__(self, template: str, /, **details: Any) -> None:
        self.template = template
        self.details = details

    def render(self, interface: Interface) -> str:
        return _MessageFormatter(interface).format_message(self)

    def list_options(self) -> tuple[str, ...]:
        """Return the Python keywords of the options that the message names."""
        formatter = _MessageFormatter(Interface.PYTHON)
        formatter.format_message(self)
        return tuple(dict.fromkeys(formatter.option_names))

    def __str__(self) -> str:
        """Return the text for a warning or a stored record, in which options are flags."""
        return self.render(Interface.COMMAND_LINE)


class _MessageFormatter(Formatter):
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.option_names: list[str] = []

    def format_message(self, message: Message) -> str:
        fields = {**message.details, "option": _OPTION_FIELD, "switch": _SWITCH_FIELD}
        return self.vformat(message.template, (), fields).rstrip(" ")  # A last detail may be empty.

    def parse(self, format_string: str) -> Iterator[tuple[str, str | None, str | None, str | None]]:
        # Only a literal True or False is a Boolean. A class or a column may have that name too.
        for text, name, format_spec, conversion in super().parse(format_string):
            is_switch = name == "option" and (format_spec or "").endswith(("=True", "=False"))
            yield text, "switch" if is_switch else name, format_spec, conversion

    def format_field(self, value: Any, format_spec: str) -> str:
        if value is _OPTION_FIELD or value is _SWITCH_FIELD:
            name, has_value, option_value = format_spec.partition("=")
            self.option_names.append(name)
            if value is _SWITCH_FIELD:
                return _format_switch(self.interface, name, is_on=option_value == "True")
            return _format_option(self.interface, name, option_value if has_value else None)
        if isinstance(value, Message):
            return self.format_message(value)
        return quote_values(value) if format_spec == "quoted" else format(value, format_spec)


def format_flag(name: str) -> str:
    """Return the flag of the option or input `name`. A repeatable one is singular."""
    return "--" + {"measures": "measure", "runs": "run"}.get(name, name).replace("_", "-")


def _format_option(interface: Interface, name: str, value: str | None) -> str:
    """Return the option `name`, with any `value`, as a user of `interface` would type it."""
    if interface is Interface.COMMAND_LINE:
        flag = format_flag(name)
        return flag if value is None else f"{flag} {_quote_for_shell(value)}"
    if value is None:
        return f"`{name}`"
    is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value)
    if interface is Interface.PYTHON:
        return f"{name}={value if is_number else repr(value)}"
    return f"{name} = {value if is_number else json.dumps(value, ensure_ascii=False)}"


def _format_switch(interface: Interface, name: str, is_on: bool) -> str:
    return {
        Interface.COMMAND_LINE: format_flag(name if is_on else f"no_{name}"),
        Interface.PYTHON: f"{name}={is_on}",
        Interface.TOML: f"{name} = {json.dumps(is_on)}",
    }[interface]


def _quote_for_shell(value: str) -> str:
    # Double quotes keep an SQL condition readable, because it contains single quotes.
    if "'" in value and not re.search(r'["$`\\!]', value):
        return f'"{value}"'
    return shlex.quote(value)


def quote_values(values: Iterable[object]) -> str:
    """Join user-provided `values` for a message, truncated and with control characters escaped."""
    return ", ".join(truncate_text(repr(value), _MAX_QUOTED_LENGTH) for value in values)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the `valid_names` closest to `name`, or "" if none is."""
    # Of names that differ only in case, the first takes precedence.
    by_lowercase = {valid_name.lower(): valid_name for valid_name in reversed(list(valid_names))}
    matches = get_close_matches(name.lower(), by_lowercase, cutoff=0.5)
    suggestions = [by_lowercase[match] for match in matches]
    return f" Did you mean {' or '.join(suggestions)}?" if suggestions else ""
