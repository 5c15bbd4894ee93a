"""The objective and the constraints that select the best threshold."""

import math
from dataclasses import dataclass
from importlib.util import find_spec

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import ThresholdSelectionOptions
from irspark.dataframe_utils import safe_divide
from irspark.errors import ErrorCode, InputError
from irspark.stats.set_metrics import build_f_beta
from irspark.threshold_selection.points import CurvePoint


@dataclass(frozen=True)
class Objective(ThresholdSelectionOptions):
    """Maximise F-beta, subject to `min_precision` and `min_recall`.

    With exactly one of those minimums and no `beta`, the other ratio is maximised instead. With
    `confidence`, the minimums must hold on new data with that probability.
    """

    def __post_init__(self) -> None:
        if self.confidence is not None and not self.constraints:
            raise InputError(
                ErrorCode.MISSING_OPTION,
                "{option:confidence} applies to a constraint. "
                "Add {option:min_precision} or {option:min_recall}.",
            )
        if self.confidence is not None and not find_spec("scipy"):
            raise InputError(
                ErrorCode.MISSING_DEPENDENCY,
                "{option:confidence} requires SciPy. Install it on the driver.",
            )

    @property
    def constraints(self) -> dict[str, float]:
        """The non-zero minimums, by the name of their ratio."""
        minimums = {"precision": self.min_precision, "recall": self.min_recall}
        return {ratio: minimum for ratio, minimum in minimums.items() if minimum}

    def find_best_point(self, points: DataFrame) -> CurvePoint | None:
        """Return the best of the `points` that satisfy the constraints, or None if none does.

        Ties go to the highest score, which retrieves the fewest documents.
        """
        has_precision = F.col("precision") >= (self.min_precision or 0)
        has_recall = F.col("recall") >= (self.min_recall or 0)
        order = [*(key.desc() for key in self._build_sort_keys()), F.desc("score")]
        rows = points.where(has_precision & has_recall).orderBy(*order).take(1)
        return CurvePoint(**rows[0].asDict()) if rows else None

    def format_infeasible_warning(self, run_name: str, points: DataFrame) -> str:
        """Return the warning that none of the `points` satisfies the constraints."""
        (maximums,) = points.agg(
            F.max("precision").alias("precision"), F.max("recall").alias("recall")
        ).collect()
        return (
            f"{run_name}: the constraints cannot be met: no threshold reaches "
            f"{self._format_constraints()}. The highest precision is {maximums.precision:.4f}, "
            f"and the highest recall is {maximums.recall:.4f}."
        )

    def format_sample_size_warning(
        self, run_name: str, min_sample_size: float, unit_name: str
    ) -> str:
        """Return the warning that the sample is too small for `confidence`."""
        sample_size = (
            f"{math.ceil(min_sample_size):,}" if min_sample_size < math.inf else "infinitely many"
        )
        return (
            f"{run_name}: there is too little data to guarantee {self._format_constraints()} on "
            f"new data with confidence {self.confidence:g}. A threshold reaches it on this data, "
            f"possibly by chance. The test requires a threshold that retrieves {sample_size} "
            f"{unit_name} with no errors, or more if there are errors."
        )

    def _build_sort_keys(self) -> list[Column]:
        """Return the expressions to maximise, in order of priority."""
        tp, fp, fn = F.col("tp"), F.col("fp"), F.col("fn")
        has_one_minimum = (self.min_precision is None) != (self.min_recall is None)
        if self.beta is None and has_one_minimum:
            return [tp] if self.min_recall is None else [F.col("precision"), tp]
        beta = 1.0 if self.beta is None else self.beta
        return [safe_divide(*build_f_beta(tp, fp, fn, beta))]

    def _format_constraints(self) -> str:
        return " and ".join(f"{ratio} {minimum:g}" for ratio, minimum in self.constraints.items())
