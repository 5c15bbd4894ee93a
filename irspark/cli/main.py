"""The command line: arguments, terminal output and exit statuses."""

import argparse
import gc
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from irspark import __version__
from irspark.cli.progress import report_progress
from irspark.cli.streams import reopen_standard_streams
from irspark.errors import InputError, Interface, redact_credentials
from irspark.formatting import escape_control_characters

COMMANDS = {
    "evaluate": "score runs against judgments",
    "classify": "score a classifier: the confusion matrix, with intervals",
    "compare": "test whether runs differ from a baseline",
    "thresholds": "precision and recall at every score threshold, and the best one",
    "explain": "show one query's ranking, or export unjudged documents",
    "report": "write an HTML page from a result or a nightly store",
    "nightly": "evaluate a night, check it against earlier ones, and store the verdict",
    "gate": "print a night's verdict, and exit 0, 3 or 4",
    "history": "print the stored nights",
    "accept": "accept a night, and make it the anchor",
    "prune": "remove abandoned and superseded attempts from a store",
    "convert": "write any qrels or run as clean Parquet",
    "measures": "list the measures",
    "trec-eval": "take trec_eval's flags and print its output",
}


class _StoreOnce(argparse.Action):
    """An option that takes one value, which a repeat must not silently replace."""

    def __call__(self, parser: Any, args: Any, value: Any, option: str | None = None) -> None:
        if value == "":
            parser.error(f"{option} is empty; check the variable that it came from")
        if repr(args.explicit.setdefault(self.dest, value)) != repr(value):  # NaN != NaN
            parser.error(f"{option} is given twice, and takes only one value")
        setattr(args, self.dest, value)


class Parser(argparse.ArgumentParser):
    usage_status = 2

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)
        self.set_defaults(explicit={})
        # Otherwise -1e-05, as a threshold is printed, is taken for an option.
        self._negative_number_matcher = re.compile(r"-(\d|\.\d|inf)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        self.exit(
            self.usage_status,
            f"{self.prog}: {redact_credentials(message)}. See `{self.prog} --help`.\n",
        )


def main(argv: Sequence[str], submitted: bool = False) -> int:
    """Run a command and return its status. `submitted` means that the platform has the session."""
    listing = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    root_parser = Parser(
        prog="irspark",
        description="Measure how good a search system's results are.",
        epilog=f"commands:\n{listing}\n\n`irspark COMMAND --help` describes each.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    root_parser.add_argument("--version", action="version", version=f"irspark {__version__}")
    root_parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    try:
        name = root_parser.parse_args(argv[:1]).command
        module = import_module(f"irspark.cli.commands.{name.replace('-', '_')}")
        parser = Parser(
            prog=f"irspark {name}",
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(parser)
        args = parser.parse_args(argv[1:], argparse.Namespace(submitted=submitted))
        with report_progress(lambda: _would_corrupt_output(name, args)):
            return module.run_command(args) or 0
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except InputError as error:
        return report_input_error(
            error, Interface.TOML if name == "nightly" else Interface.COMMAND_LINE
        )
    except (NotADirectoryError, FileExistsError) as error:
        return _report_failure(f"{error.filename}: is a file, but a directory is required.", 2)
    except BrokenPipeError:
        return 1
    except KeyboardInterrupt:
        return _report_failure("Interrupted.", 1)
    except Exception as error:
        return _report_failure(_describe_error(error), 1)


def _would_corrupt_output(name: str, args: argparse.Namespace) -> bool:
    """spark-submit mixes standard error into standard output, which may be meant for a program."""
    values = vars(args)
    is_pairs = values.get("unjudged") and not values.get("output")
    is_machine_readable = (
        name == "trec-eval" or is_pairs or values.get("format") not in (None, "table")
    )
    with suppress(OSError, ValueError):  # a notebook's streams are not files
        is_same_stream = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        return bool(args.submitted and is_machine_readable and is_same_stream)
    return False


def command() -> NoReturn:
    """The `irspark` command."""
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin as NumPy loads
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    reopen_standard_streams()
    status = main(sys.argv[1:])
    if module := sys.modules.get("irspark.engine.sail.temporary_directory"):
        module.exit_if_used(status)
    sys.exit(status)


def job(*command: str) -> None:
    """Under spark-submit or as a wheel task, where exiting even with 0 can count as a failure."""
    if status := main([*command, *sys.argv[1:]], submitted=True):
        sys.exit(status)


def _describe_error(error: Exception) -> str:
    if any(text in str(error) for text in ("No space left", "Disk quota", "quota is exceeded")):
        return (
            "The disk is full (no space left). Free some, or move --output or the temporary "
            "directory: TMPDIR on the local engine, spark.local.dir on Spark."
        )
    if "Resources exhausted" in str(error):
        return (
            "The local engine ran out of working memory. Set "
            "SAIL_RUNTIME__MEMORY_POOL__GREEDY__MAX_SIZE to more bytes than its 2.5 GiB, or use "
            "Spark."
        )
    if os.environ.get("IRSPARK_DEBUG"):
        print(redact_credentials("".join(traceback.format_exception(error))), file=sys.stderr)
    message = " ".join(str(error).strip().splitlines()[:3])[:800]
    return f"{type(error).__name__}: {message} (IRSPARK_DEBUG=1 shows the traceback.)"


def report_input_error(error: InputError, interface: Interface) -> int:
    return _report_failure(error.render(interface), 2)


def _report_failure(message: str, status: int) -> int:
    print(f"irspark: {escape_control_characters(redact_credentials(message))}", file=sys.stderr)
    return status
