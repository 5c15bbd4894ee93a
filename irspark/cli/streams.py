"""Standard output that may be closed, or whose reader may stop early."""

import io
import os
import sys
from typing import Any


class _DiscardingFile(io.FileIO):
    """Discards what a closed pipe cannot take, so the exit status stays that of the command."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def reopen_standard_streams() -> None:
    """Make standard output UTF-8, and tolerate `>&-`, `2>&-` and `| head`."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115
        file = io.BufferedWriter(_DiscardingFile(stream.fileno(), "w", closefd=False))
        encoding = "utf-8" if name == "stdout" else stream.encoding
        setattr(sys, f"__{name}__", stream)  # which keeps its file descriptor open
        line_buffering = stream.line_buffering or stream.write_through
        setattr(sys, name, io.TextIOWrapper(file, encoding, stream.errors, None, line_buffering))
