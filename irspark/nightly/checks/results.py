"""The result of one check on one slice, and the verdict that a date's results add up to."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from irspark.comparison.delta import COMPARISON_SCHEMA, TIE_TOLERANCE, Basis, Decision, MeasureDelta
from irspark.comparison.verdict import describe_undecided, format_range
from irspark.nightly.check_config import Check
from irspark.nightly.checks import false_alarms
from irspark.nightly.status import CheckStatus, Verdict
from irspark.results.gate_records import CheckRecord
from irspark.results.manifest import Row

MIN_SLICE_QUERIES = 10  # A slice with fewer queries on both dates can only warn.
# Every check record has these keys. A value is None where it does not apply.
CHECK_METRIC_KEYS = (
    *("average", "baseline", "queries", "added", "lost", "baseline_value", "change"),
    *("low", "high", "p", "p_holm", "p_size", "p_noise"),
    *COMPARISON_SCHEMA.names[COMPARISON_SCHEMA.names.index("verdict") :],
)
_STATUS_BY_DECISION = {
    Decision.WITHIN: CheckStatus.PASS,
    Decision.BEYOND: CheckStatus.FAIL,
    Decision.NOISE: CheckStatus.WARN,
    Decision.UNDECIDED: CheckStatus.UNDECIDED,
}
BASIS_CLAUSES: dict[str | None, str] = {
    Basis.MODEL.value: "on the model's labels",
    Basis.AUDIT.value: "by the audit",
}


@dataclass(frozen=True)
class CheckResult:
    """The result of `check` for one run and slice, against at most one baseline."""

    check: Check
    run: str
    slice: str | None
    # FAIL, NOT_COMPARABLE or NO_BASELINE, before severity, slice size and significance are
    # considered. None if the check is satisfied.
    raw_status: CheckStatus | None
    detail: str
    metrics: Mapping[str, Any]
    is_small_slice: bool = False
    delta: MeasureDelta | None = None
    is_implicit: bool = False  # Not configured, so it is listed only if it reports a problem.

    @property
    def can_fail(self) -> bool:
        return self.check.severity == "fail" and not self.is_small_slice

    @property
    def exceeds_limit(self) -> bool:
        """Whether the result has a delta whose regression is above the check's limit."""
        return bool(self.delta and self.delta.regression > self.check.limit + TIE_TOLERANCE)

    @property
    def status(self) -> CheckStatus:
        """The final status. If there is a delta, its p-value must already be corrected."""
        if self.raw_status is None:
            return CheckStatus.PASS
        if self.raw_status == CheckStatus.NO_BASELINE:
            return CheckStatus.NO_BASELINE
        if not self.can_fail:
            return CheckStatus.WARN
        if not self.delta:
            return CheckStatus(self.raw_status)
        return _STATUS_BY_DECISION[self.delta.decide(self.check.limit)]

    def to_record(self) -> CheckRecord:
        """Return the form that the manifest stores."""
        metrics = dict(self.metrics)
        if self.delta:
            metrics |= {
                **self.delta.to_dict(),
                "p_size": self.delta.p_size,
                "p_noise": self.delta.p_noise,
            }
        record = {
            "status": self.status.value,
            "run": self.run,
            "check": self.check.check_type,
            "measure": self.check.measure_name,
            "by": self.check.by,
            "slice": self.slice,
            "value": metrics.get("value"),
            "limit": self.check.limit,
            "detail": self._format_detail(metrics),
            **{key: metrics.get(key) for key in CHECK_METRIC_KEYS},
            "average": self.check.average if self.check.measure else None,
        }
        return cast(CheckRecord, record)

    def _format_detail(self, metrics: Row) -> str:
        detail = self.detail
        decision = self.delta.decide(self.check.limit) if self.delta else None
        if self.delta and decision is not Decision.WITHIN:
            qualifier = "possibly " if decision is Decision.UNDECIDED else ""
            direction = "a rise" if self.delta.measure.family.lower_is_better else "a drop"
            detail += f", {qualifier}{direction} of over {self.check.limit:g}"
        if self.delta and self.delta.basis is not Basis.JUDGMENTS:
            detail += f"; {BASIS_CLAUSES[self.delta.basis.value]}"
        if decision in (Decision.BEYOND, Decision.NOISE):
            p_value = min(
                metrics[key] for key in ("p_holm", "p_size", "p_noise") if metrics[key] is not None
            )
            p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
            significance = "significant" if metrics["significant"] else "not significant"
            detail += f"; {significance} (corrected {p_text})"
        if self.delta and decision is Decision.UNDECIDED:
            detail += f"; {format_range(metrics)}"
            if uncompared_count := self.delta.aggregates.get("uncompared_count"):
                detail += f"; {uncompared_count:,} queries cannot be compared"
            elif self.delta.basis is Basis.JUDGMENTS:
                detail += f"; {describe_undecided(metrics)}"
        if self.is_small_slice and self.raw_status:
            detail += f"; the slice has under {MIN_SLICE_QUERIES} queries"
        return detail


def compute_verdict(
    results: Sequence[CheckResult],
    corrected_deltas: Mapping[MeasureDelta, MeasureDelta],
    has_baseline: bool,
) -> tuple[Verdict, list[CheckRecord]]:
    """Return the verdict and the check records, worst first.

    `corrected_deltas` is what `adjust_checked_deltas` returns for `results`.
    """
    corrected_results = [
        replace(result, delta=corrected_deltas[result.delta]) if result.delta else result
        for result in results
    ]
    listed_results = _select_listed_results(corrected_results)
    listed_results.sort(key=lambda result: result.status.sort_key)
    statuses = {result.status for result in listed_results}
    statuses.add(CheckStatus.PASS if has_baseline else CheckStatus.NO_BASELINE)
    worst_status = min(statuses, key=lambda status: status.sort_key)
    return Verdict(worst_status.value), [result.to_record() for result in listed_results]


def describe_basis(checks: Sequence[CheckRecord]) -> str | None:
    """Return "model", "audit" or "audit and model" if a passing check rests on such labels."""
    bases = {
        check.get("basis")
        for check in checks
        if check["status"] in (CheckStatus.PASS, CheckStatus.WARN)
    }
    return " and ".join(sorted(filter(None, bases - {Basis.JUDGMENTS.value}))) or None


def adjust_checked_deltas(
    results: Sequence[CheckResult], alpha: float
) -> dict[MeasureDelta, MeasureDelta]:
    """Map the delta of each of `results` to a copy that is corrected for multiple testing.

    The tests that can fail are one family, and the remaining tests are another. `alpha` then
    bounds the probability that a date fails by chance.
    """
    blocking_deltas = dict.fromkeys(
        result.delta for result in results if result.delta and result.can_fail
    )
    warning_deltas = dict.fromkeys(
        result.delta for result in results if result.delta and result.delta not in blocking_deltas
    )
    corrected_deltas: dict[MeasureDelta, MeasureDelta] = {}
    for family, can_fail in ((blocking_deltas, True), (warning_deltas, False)):
        deltas_over_limit = {
            result.delta
            for result in results
            if result.delta and result.exceeds_limit and result.can_fail == can_fail
        }
        corrected_deltas |= false_alarms.adjust_family(list(family), deltas_over_limit, alpha)
    return corrected_deltas


def _select_listed_results(results: Sequence[CheckResult]) -> list[CheckResult]:
    """Return the configured results, and the implicit ones that report an additional problem."""
    listed_results = [result for result in results if not result.is_implicit]
    listed_keys = set(map(_get_deduplication_key, listed_results))
    for result in results:
        if result.is_implicit and _reports_problem(result):
            key = _get_deduplication_key(result)
            if key not in listed_keys:
                listed_keys.add(key)
                listed_results.append(result)
    return listed_results


def _reports_problem(result: CheckResult) -> bool:
    if result.delta:
        return result.status in (CheckStatus.FAIL, CheckStatus.UNDECIDED)
    return result.raw_status is not None


def _get_deduplication_key(result: CheckResult) -> Hashable:
    baseline_label = result.metrics.get("baseline")
    return result.run, result.check.by, result.slice, baseline_label, result.status, result.delta
