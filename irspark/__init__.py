"""Retrieval evaluation on Spark. `docs/reference/python.md` describes these functions."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

# An older Python cannot import any other module of the package, so it must be able to parse this.
if sys.version_info < (3, 10):  # noqa: UP036
    raise SystemExit(
        f"irspark: Python 3.10 or later is required, and {sys.executable} is "
        f"{sys.version.split()[0]}. Under spark-submit, set PYSPARK_PYTHON to a later one."
    )

from irspark.errors import ErrorCode, InputError

__version__ = "0.3.0"
__all__ = [
    "Classification",
    "ErrorCode",
    "Evaluator",
    "InputError",
    "Result",
    "classify",
    "compare",
    "convert",
    "evaluate",
    "explain",
    "load",
    "run_nightly",
    "thresholds",
    "unjudged",
    "write_report",
]

if TYPE_CHECKING:
    from irspark.api import (
        Evaluator,
        classify,
        compare,
        convert,
        evaluate,
        explain,
        load,
        run_nightly,
        thresholds,
        unjudged,
        write_report,
    )
    from irspark.results.classification import Classification
    from irspark.results.retrieval import Result

# Imported on first use: a Python worker imports this package, and needs none of the interface.
_RESULT_MODULES = {"Classification": "results.classification", "Result": "results.retrieval"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'irspark' has no attribute {name!r}")
    return getattr(import_module(f"irspark.{_RESULT_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
