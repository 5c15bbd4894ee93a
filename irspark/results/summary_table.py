"""The summary table for a paper, with one row per run and one column per measure."""

from collections.abc import Mapping, Sequence
from string import ascii_lowercase

from irspark.formatting import AnnotatedValue, DisplayTable
from irspark.measures.parser import parse_measure

RUN_LETTERS = ascii_lowercase
_TIE_TOLERANCE = 1e-12

RunMeasure = tuple[str, str]  # A run name and a measure name.


def build_summary_table(
    runs: Sequence[str],
    measures: Sequence[str],
    values: Mapping[RunMeasure, float],
    annotations: Mapping[RunMeasure, str] | None = None,
) -> DisplayTable:
    """Return a table of `values` that highlights each measure's best value among several `runs`.

    `annotations` are superscripts that refer to other runs by letter. If they are provided, the
    first column shows each run's letter.
    """
    rows: list[list[object]] = [[run] for run in runs]
    for measure in measures:
        select_best = min if parse_measure(measure).family.lower_is_better else max
        best_value = select_best(values[run, measure] for run in runs)
        for row, run in zip(rows, runs, strict=True):
            value = values[run, measure]
            is_best = len(runs) > 1 and abs(value - best_value) < _TIE_TOLERANCE
            annotation = annotations.get((run, measure), "") if annotations else ""
            row.append(AnnotatedValue(value, is_best, annotation))
    if annotations is None:
        return DisplayTable(["run", *measures], rows)
    lettered_rows = [[letter, *row] for letter, row in zip(RUN_LETTERS, rows, strict=False)]
    return DisplayTable(["", "run", *measures], lettered_rows)
