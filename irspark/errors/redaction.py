"""Removal of credentials from text that reaches a log, a manifest or a report."""

import re

# In each pattern, group 1 is the text that precedes the secret.
_CREDENTIAL_PATTERNS = [
    # user:password@host. A name with no password before the @ is an Azure container, not a secret.
    re.compile(r"(://)[^/\s:@]*:(?!\d+/)\S*(?=@)"),
    # A password that starts with digits resembles a port. Only the excluded schemes have ports.
    re.compile(r"((?<![\w+.-])(?!s?(?:web)?hdfs:|o3?fs:|alluxio:)[\w+.-]+://)[^/\s:@]*:\S*(?=@)"),
    re.compile(r"(https?://)[^/\s@]+(?=@)"),
    re.compile(
        r"([?&;](?:[\w.-]*(?:token|secret|passw|pwd|auth|credential|signature|key)[\w.-]*|sig)=)[^&;\s'\"]+",
        re.IGNORECASE,
    ),
]


def redact_credentials(text: str) -> str:
    """Replace the passwords, tokens and keys in the URIs of `text` with `***`."""
    for pattern in _CREDENTIAL_PATTERNS:
        text = pattern.sub(r"\1***", text)
    return text


def get_first_line(error: object, max_length: int = 300) -> str:
    """Return the first line of `error` after Py4J's header, redacted and at most `max_length`."""
    lines = [line for line in str(error).strip().splitlines() if "while calling o" not in line]
    return redact_credentials(lines[0] if lines else type(error).__name__)[:max_length]
