"""The record of one paired test, and the rule by which `compare` and the gate decide on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import pyarrow as pa

from irspark.measures import Measure
from irspark.results.manifest import Row
from irspark.stats.paired_tests import adjust_holm
from irspark.stats.prediction_powered import Estimate

TIE_TOLERANCE = 1e-12  # Engines can differ in the last digit, which must count as a tie.
COMPARISON_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["run", "baseline", "measure", "average", "by", "slice"], pa.string()),
        "queries": pa.int64(),
        **dict.fromkeys(
            ["baseline_value", "value", "change", "low", "high", "p", "p_holm"], pa.float64()
        ),
        "significant": pa.bool_(),
        **dict.fromkeys(["wins", "ties", "losses"], pa.int64()),
        **dict.fromkeys(["verdict", "basis"], pa.string()),
        **dict.fromkeys(["baseline_judged", "judged", "change_on_judgments"], pa.float64()),
        **dict.fromkeys(["model_labelled", "kappa"], pa.float64()),
        **dict.fromkeys(["estimate", "estimate_low", "estimate_high"], pa.float64()),
        "audit_gaps": pa.int64(),
        **dict.fromkeys(["range_low", "range_high"], pa.float64()),
    }
)


class DeltaVerdict(str, Enum):
    """How the candidate compares with the baseline. Store and format a member's `.value`."""

    BETTER = "better"
    WORSE = "worse"
    NO_DIFFERENCE = "no difference"
    UNDECIDED = "undecided"  # Unjudged documents could explain the change, or hide one.


class Basis(str, Enum):
    """The labels from which a delta was computed. Store and format a member's `.value`."""

    JUDGMENTS = "judgments"
    MODEL = "model"
    AUDIT = "audit"


class JudgedFractions(NamedTuple):
    """The judged fraction of each run's top results, or None for a run with no results."""

    baseline: float | None
    candidate: float | None


class Decision(Enum):
    """How a regression relates to a limit."""

    WITHIN = auto()
    BEYOND = auto()
    NOISE = auto()  # It exceeds the limit, but is not significant, and cannot be larger.
    UNDECIDED = auto()  # Indirect evidence neither proves nor rules out that it exceeds the limit.


@dataclass(frozen=True)
class SensitivityBounds:
    """How far unjudged documents, or uncompared queries, could move a regression."""

    max_decrease: float = 0.0
    max_increase: float = 0.0

    def widen(self, decrease: float, increase: float) -> "SensitivityBounds":
        return SensitivityBounds(self.max_decrease + decrease, self.max_increase + increase)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasureDelta:
    """One measure's mean difference, candidate minus baseline, over a set of queries.

    Instances hash by identity, so two tests with equal statistics are distinct dictionary keys.
    """

    measure: Measure
    average: str  # "macro", "weighted" or "micro"
    by: str | None  # the slice column, or None for all queries
    slice: str | None

    # The paired test.
    query_count: int
    baseline_value: float
    change: float
    low: float | None
    high: float | None
    p_value: float
    wins: int
    losses: int
    changed_count: int  # queries with a positive weight that did not tie
    null_std: float  # the standard deviation of the mean under random sign flips
    mean_abs_delta: float  # the mean if every difference had the same sign
    aggregates: Mapping[str, Any]  # the Spark aggregates that the test was computed from

    # The coverage of the labels. `VerdictResolver` provides these.
    basis: Basis = Basis.JUDGMENTS
    bounds: SensitivityBounds = field(default_factory=SensitivityBounds)
    # On a model's labels or an audit: the interval of the change on full human judgments.
    estimated_range: tuple[float, float] | None = None
    judged_fractions: JudgedFractions | None = None  # None without the `counts` table
    change_on_judgments: float | None = None
    model_labelled_fraction: float | None = None
    kappa: float | None = None  # the agreement of the model's labels with the judgments
    audit_estimate: Estimate | None = None
    audit_unjudged_count: int | None = None

    # The correction for multiple testing. These are None until it is applied.
    p_holm: float | None = None
    p_size: float | None = None  # Only the nightly gate computes it. See `false_alarms.py`.
    p_noise: float | None = None  # Only the nightly gate computes it. See `noise.py`.
    is_significant: bool | None = None

    @property
    def regression(self) -> float:
        """The change, with its sign such that it is positive if the candidate is worse."""
        return self.change if self.measure.family.lower_is_better else -self.change

    @property
    def change_range(self) -> tuple[float, float] | None:
        """The interval of the change on indirect evidence, or None if the evidence is direct."""
        decrease, increase = self.bounds.max_decrease, self.bounds.max_increase
        if not (self.estimated_range or decrease or increase):
            return None
        low, high = self.estimated_range or (self.change, self.change)
        if self.measure.family.lower_is_better:
            return low - decrease, high + increase
        return low - increase, high + decrease

    @property
    def worst_regression(self) -> float:
        """The largest regression that the evidence allows. Direct evidence allows only one."""
        low, high = self.change_range or (self.change, self.change)
        return high if self.measure.family.lower_is_better else -low

    def decide(self, limit: float) -> Decision:
        """Return whether the regression is within `limit`. `is_significant` must be set."""
        if self.worst_regression <= limit + TIE_TOLERANCE:
            return Decision.WITHIN
        if self._is_proven(self.regression, self.bounds.max_decrease, limit):
            return Decision.BEYOND
        # If the change can only be better than it looks, and looks like noise, that is all it is.
        could_be_worse = self.estimated_range or self.bounds.max_increase
        return Decision.UNDECIDED if could_be_worse or self.is_significant else Decision.NOISE

    @property
    def verdict(self) -> DeltaVerdict | None:
        """The decision for a limit of 0, in both directions. None until `is_significant` is set."""
        if self.is_significant is None:
            return None
        decrease, increase = self.bounds.max_decrease, self.bounds.max_increase
        if self._is_proven(self.regression, decrease, 0.0):
            return DeltaVerdict.WORSE
        if self._is_proven(-self.regression, increase, 0.0):
            return DeltaVerdict.BETTER
        reaches = [decrease and decrease - self.regression, increase and increase + self.regression]
        is_hidden = max(reaches) > self._margin + TIE_TOLERANCE
        is_explained = self.is_significant and (decrease or increase)
        return DeltaVerdict.UNDECIDED if is_hidden or is_explained else DeltaVerdict.NO_DIFFERENCE

    @property
    def _margin(self) -> float:
        return 0.0 if self.low is None or self.high is None else (self.high - self.low) / 2

    def _is_proven(self, difference: float, max_shift: float, limit: float) -> bool:
        """Return whether `difference` is significant, and exceeds `limit` after `max_shift`.

        The p-value is that of the whole difference, so a shifted one must also clear the margin.
        """
        threshold = limit + self._margin if max_shift else limit
        return bool(self.is_significant) and difference - max_shift > threshold + TIE_TOLERANCE

    def to_dict(self) -> Row:
        """Return every column of COMPARISON_SCHEMA but `run` and `baseline`, in output order."""
        baseline_judged, candidate_judged = self.judged_fractions or (None, None)
        coverage = {"baseline_judged": baseline_judged, "judged": candidate_judged}
        estimate = self.audit_estimate
        range_low, range_high = (
            end if math.isfinite(end) else None for end in self.change_range or (math.nan, math.nan)
        )
        return {
            "measure": self.measure.name,
            "average": self.average,
            "by": self.by,
            "slice": self.slice,
            "queries": self.query_count,
            "baseline_value": self.baseline_value,
            "value": self.baseline_value + self.change,
            "change": self.change,
            "low": self.low,
            "high": self.high,
            "p": self.p_value,
            "wins": self.wins,
            "ties": self.query_count - self.wins - self.losses,
            "losses": self.losses,
            **(coverage if self.judged_fractions else {}),
            "p_holm": self.p_holm,
            "significant": self.is_significant,
            "verdict": self.verdict.value if self.verdict else None,
            "basis": self.basis.value,
            **({} if self.judged_fractions else coverage),
            "change_on_judgments": self.change_on_judgments,
            "model_labelled": self.model_labelled_fraction,
            "kappa": self.kappa,
            "estimate": estimate.value if estimate else None,
            "estimate_low": estimate.low if estimate else None,
            "estimate_high": estimate.high if estimate else None,
            "audit_gaps": self.audit_unjudged_count,
            "range_low": range_low,
            "range_high": range_high,
        }


def adjust_p_values(
    deltas: Sequence[MeasureDelta], alpha: float, p_values: Sequence[float] | None = None
) -> dict[MeasureDelta, MeasureDelta]:
    """Apply Holm's correction to `deltas` as one family, and map each to its corrected copy.

    `p_values`, if provided, are corrected in place of each delta's `p_value`.
    """
    if p_values is None:
        p_values = [delta.p_value for delta in deltas]
    return {
        delta: replace(delta, p_holm=p_holm, is_significant=p_holm < alpha)
        for delta, p_holm in zip(deltas, adjust_holm(p_values), strict=True)
    }
