"""`InputError`, and the errors that several packages raise."""

import json
import re
from contextlib import suppress
from typing import Any

from irspark.errors.codes import ErrorCode
from irspark.errors.message import Interface, Message
from irspark.errors.redaction import get_first_line, redact_credentials

_SERIALIZED_PREFIX = "irspark input error: "


class InputError(ValueError):
    """Invalid input or usage. The message gives the location, the cause, an example and the fix.

    `str(error)` names options as Python keywords. `message.py` describes the template's syntax.

    Attributes:
        code: The cause.
        details: The values in the message by name, such as `source` and `column`.
        options: The keywords of the options that the message names.
    """

    def __init__(self, code: ErrorCode, template: str, /, **details: Any) -> None:
        self.code = code
        self.details = {
            name: redact_credentials(value) if isinstance(value, str) else value
            for name, value in details.items()
        }
        self.message = Message(template, **self.details)
        self.options = self.message.list_options()
        super().__init__(self.render(Interface.PYTHON))

    def render(self, interface: Interface) -> str:
        """Return the message, with its options as a user of `interface` would type them."""
        return redact_credentials(self.message.render(interface))

    def serialize(self) -> str:
        """Return one line from which `deserialize` rebuilds this error in another process.

        Sail truncates a worker's traceback at 2,500 bytes, so a worker must truncate users' text.
        """
        payload = json.dumps([self.code, self.message], default=_encode_detail, ensure_ascii=False)
        return _SERIALIZED_PREFIX + payload.encode(errors="backslashreplace").decode()

    @classmethod
    def deserialize(cls, text: str) -> "InputError | None":
        """Return the error that is serialized within `text`, such as a worker's traceback."""
        decoder = json.JSONDecoder(object_hook=_decode_detail)
        for payload in text.split(_SERIALIZED_PREFIX)[1:]:
            with suppress(json.JSONDecodeError):  # an engine may quote it truncated, and then whole
                (code, message), _ = decoder.raw_decode(payload)
                return cls(ErrorCode(code), message.template, **message.details)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError.deserialize, (self.serialize(),)


def _encode_detail(value: Any) -> Any:
    if isinstance(value, Message):
        return {"$template": value.template, **value.details}
    return str(value)


def _decode_detail(record: dict[str, Any]) -> Any:
    return Message(record.pop("$template"), **record) if "$template" in record else record


def validate_no_credentials(path: str) -> None:
    """Raise InputError if `path` contains credentials."""
    # A password may contain whitespace, at which the patterns would stop matching.
    normalized_path = re.sub(r"\s", "_", path)
    if redact_credentials(normalized_path) != normalized_path:
        raise InputError(
            ErrorCode.CREDENTIALS_IN_PATH,
            "{path} contains credentials, which Spark would copy into its logs. "
            "Set them in the Hadoop configuration or the environment instead.",
            path=normalized_path,
        )


def build_unreadable_error(source_name: str, cause: object) -> InputError:
    return InputError(
        ErrorCode.UNREADABLE_SOURCE,
        "{source}: cannot be read ({cause}). If it is truncated or corrupt, write it again.",
        source=source_name,
        cause=get_first_line(cause),
    )


def build_empty_error(source_name: str) -> InputError:
    return InputError(
        ErrorCode.EMPTY_SOURCE,
        "{source}: is empty. Check the job that wrote it.",
        source=source_name,
    )


def build_no_rows_error(
    source_name: str, where: str | None, examples: str | None = ""
) -> InputError:
    """Return the error for a source that has no rows after the filter `where`, if any.

    `examples` describes the values of the filter's columns, and is None for an empty source.
    """
    if not where or examples is None:
        return build_empty_error(source_name)
    return InputError(
        ErrorCode.NO_MATCHING_ROWS,
        "{source}: no row meets the filter {filter!r}. {examples}"
        "Check the filter, and the job that writes the rows.",
        source=source_name,
        filter=where,
        examples=f"{examples} " if examples else "",
    )
