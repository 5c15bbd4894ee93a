"""Validation of --qrels-format and --run-format against the datasets that were read."""

from collections.abc import Sequence

from irspark.datasets.dataset import Dataset
from irspark.datasets.run import Run
from irspark.errors import ErrorCode, InputError
from irspark.sources.read_options import ReadOptions


def validate_format_option(datasets: Sequence[Dataset], read_options: ReadOptions) -> None:
    """Raise if `read_options.format` describes none of `datasets`.

    One option applies to all runs of a call, so it needs to describe only one of them.
    """
    format_name = read_options.format
    if not format_name or not datasets:
        return
    if any(_matches_format(dataset, format_name) for dataset in datasets):
        return
    raise InputError(
        ErrorCode.INVALID_OPTION,
        "{source}: does not match {option:{dataset_role}_format={value}}. Its columns are "
        "{columns:quoted}. Remove that option, and describe the columns with "
        "{option:{columns_option}} and {option:order}.",
        source=datasets[0].source_name,
        dataset_role=read_options.dataset_role,
        value=format_name,
        columns=list(datasets[0].fragments[0].fragment.columns),
        columns_option=read_options.columns_option,
    )


def _matches_format(dataset: Dataset, format_name: str) -> bool:
    """Return whether `format_name` describes the content or the file format of `dataset`."""
    order = dataset.order if isinstance(dataset, Run) else None
    content_matches = {
        "ranks": order == "rank",
        "scores": order in ("score", "distance"),
        "grades": "grade" in dataset.roles,
        "pairs": dataset.roles.keys() <= {"query", "doc"},
    }
    if format_name in content_matches:
        return content_matches[format_name]
    return any(format_name in cast.fragment.formats for cast in dataset.fragments)
