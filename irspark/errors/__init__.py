"""Structured errors for invalid input, and the redaction of credentials in messages."""

from irspark.errors.codes import ErrorCode
from irspark.errors.input_error import (
    InputError,
    build_empty_error,
    build_no_rows_error,
    build_unreadable_error,
    validate_no_credentials,
)
from irspark.errors.message import (
    Interface,
    Message,
    format_flag,
    format_suggestion,
    quote_values,
    truncate_text,
)
from irspark.errors.redaction import get_first_line, redact_credentials

__all__ = [
    "ErrorCode",
    "InputError",
    "Interface",
    "Message",
    "build_empty_error",
    "build_no_rows_error",
    "build_unreadable_error",
    "format_flag",
    "format_suggestion",
    "get_first_line",
    "quote_values",
    "redact_credentials",
    "truncate_text",
    "validate_no_credentials",
]
