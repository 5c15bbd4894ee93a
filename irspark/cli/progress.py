"""Notices and progress, on standard error. Quick jobs show no progress at all."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from irspark.cli.terminal import get_console
from irspark.errors import redact_credentials
from irspark.formatting import escape_control_characters

_FIRST_SECONDS = 2
_INTERVAL_SECONDS = 15


class _Reporter(logging.Handler):
    """Progress is shown from the start of a stage until something is printed."""

    def __init__(self, is_silent: Callable[[], bool]) -> None:
        super().__init__()
        self.is_silent = is_silent
        self.addFilter(lambda record: record.levelno >= logging.ERROR or not is_silent())
        self.start_time, self.stage = time.monotonic(), "Working"
        self._pause: Callable[[], None] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        text = escape_control_characters(redact_credentials(record.getMessage()))
        if record.levelno > logging.INFO:
            self.pause()
            print(text, file=sys.stderr)
        else:
            self.stage = text
            self.resume()

    def resume(self) -> None:
        if not self._pause:
            stop_event = threading.Event()
            thread = threading.Thread(target=self._report_progress, args=[stop_event], daemon=True)
            self._pause = lambda: stop_event.set() or thread.join()  # type: ignore[func-returns-value]
            thread.start()

    def pause(self) -> None:
        if pause := self._pause:
            self._pause = None
            pause()

    def _report_progress(self, stop_event: threading.Event) -> None:
        if stop_event.wait(_FIRST_SECONDS) or self.is_silent():
            return
        if screen := get_console(sys.stderr):
            self._render_progress(screen, stop_event)
        last_stage, last_time = "", 0.0
        while not stop_event.wait(1):
            elapsed = time.monotonic() - self.start_time
            if self.stage != last_stage or elapsed - last_time >= _INTERVAL_SECONDS:
                last_stage, last_time = self.stage, elapsed
                print(f"[{elapsed:.0f} s] {last_stage}", file=sys.stderr)

    def _render_progress(self, screen: Any, stop_event: threading.Event) -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        from irspark.engine.progress import get_completed_fraction

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        display_options = {
            "redirect_stdout": False,
            "redirect_stderr": False,
            "auto_refresh": False,
        }
        with Progress(*columns, console=screen, transient=True, **display_options) as bar:  # type: ignore[arg-type]
            while not stop_event.is_set():
                description, fraction = (
                    f"[{time.monotonic() - self.start_time:.0f} s] {self.stage}",
                    get_completed_fraction(),
                )
                # Between passes over the data, there is nothing to measure and the bar pulses.
                task = bar.add_task(
                    description, total=fraction and 100, completed=int(100 * (fraction or 0))
                )
                stop_event.wait(0.2)
                bar.remove_task(task)


class _PausingStream:
    """Standard output, which removes the progress bar before it writes."""

    def __init__(self, reporter: _Reporter) -> None:
        self._reporter, self._stream = reporter, sys.stdout

    def write(self, text: str) -> int:
        self._reporter.pause()
        return self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def report_progress(is_silent: Callable[[], bool]) -> Iterator[None]:
    """While it `is_silent`, only errors are printed."""
    log, reporter = logging.getLogger("irspark"), _Reporter(is_silent)
    previous_level, previous_propagate = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(reporter)
    try:
        with redirect_stdout(_PausingStream(reporter)):
            log.info("Working")
            yield
    finally:
        reporter.pause()
        log.removeHandler(reporter)
        log.setLevel(previous_level)
        log.propagate = previous_propagate
