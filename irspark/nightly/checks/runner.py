"""Applying each check to each slice of the candidate result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from irspark.comparison.delta import TIE_TOLERANCE, MeasureDelta, adjust_p_values
from irspark.datasets.query_attributes import MISSING_SLICE_VALUE
from irspark.errors import ErrorCode, InputError
from irspark.nightly.baselines.comparison import Baseline
from irspark.nightly.baselines.scores import BaselineMethod
from irspark.nightly.check_config import Check
from irspark.nightly.checks.lost_queries import find_losses, summarize_night
from irspark.nightly.checks.results import (
    MIN_SLICE_QUERIES,
    CheckResult,
    adjust_checked_deltas,
    compute_verdict,
)
from irspark.nightly.config import NightlyConfig
from irspark.nightly.status import CheckStatus, Verdict
from irspark.results.gate_records import CheckRecord, NightSummary
from irspark.results.manifest import Row
from irspark.results.retrieval import Result

# For each coverage check, the key of the coverage record that holds its value.
_COVERAGE_KEYS = {"min_answered": "share_answered", "min_judged": "share_judged"}
# A gain moves the anchor only at this fraction of alpha, so that a lucky night seldom does.
_ANCHOR_ALPHA_FRACTION = 0.1

SliceKey = tuple[str | None, str | None]  # A column of the queries table, and one of its values.
OVERALL: SliceKey = None, None


class GateOutcome(NamedTuple):
    verdict: Verdict
    checks: list[CheckRecord]  # worst first
    comparison_rows: list[Row]  # one for each delta of each baseline, with its verdict
    new_anchors: list[str]  # the runs whose anchor this night replaces


def run_checks(
    config: NightlyConfig,
    candidate: Result,
    baselines: Sequence[Baseline],
    recent: Mapping[str, Sequence[NightSummary]],
    *,
    removed_runs: Sequence[str],
    missing_splits: Sequence[str],
) -> GateOutcome:
    """Apply the checks to `candidate`, and correct the p-values of every delta of `baselines`.

    `removed_runs` have an anchor but are absent from `candidate`. `missing_splits` are the
    `split_by` runs that `candidate` is expected to have and does not.
    """
    results = [
        CheckResult(
            check=Check("min_overlap", config.min_overlap),
            run=run,
            slice=None,
            raw_status=CheckStatus.NOT_COMPARABLE,
            detail="the table no longer has rows for this run",
            metrics={"queries": 0},
        )
        for run in missing_splits
    ]
    for run in candidate.runs:
        run_baselines = [baseline for baseline in baselines if baseline.run == run]
        results += _RunChecker(config, candidate, run, run_baselines, recent[run]).apply_checks(
            removed_runs
        )

    alpha = config.significance.alpha
    corrected_deltas = adjust_checked_deltas(results, alpha)
    verdict, check_records = compute_verdict(
        results, corrected_deltas, has_baseline=bool(baselines)
    )
    # The deltas that no check tested are corrected as a separate family.
    deltas = [delta for baseline in baselines for delta in baseline.deltas]
    unchecked_deltas = [delta for delta in deltas if delta not in corrected_deltas]
    corrected_deltas |= adjust_p_values(unchecked_deltas, alpha)
    comparison_rows = [
        {"run": baseline.run, "baseline": baseline.label, **corrected_deltas[delta].to_dict()}
        for baseline in baselines
        for delta in baseline.deltas
    ]
    anchor_labels = {
        (baseline.run, baseline.label) for baseline in baselines if "anchor" in baseline.role
    }
    improved_runs, worsened_runs = set(), set()
    for result in results:
        if result.delta and (result.run, result.metrics["baseline"]) in anchor_labels:
            delta = corrected_deltas[result.delta]
            if _is_clear_gain(delta, result.check.limit, alpha) and not result.is_small_slice:
                improved_runs.add(result.run)
            elif delta.is_significant and delta.regression > 0:  # A new anchor would forgive this.
                worsened_runs.add(result.run)
    new_anchors = sorted(improved_runs - worsened_runs) if verdict is Verdict.PASS else []
    return GateOutcome(verdict, check_records, comparison_rows, new_anchors)


def _is_clear_gain(delta: MeasureDelta, limit: float, alpha: float) -> bool:
    smallest_gain = min(-delta.regression, -delta.worst_regression)
    is_significant = delta.p_holm is not None and delta.p_holm < alpha * _ANCHOR_ALPHA_FRACTION
    return is_significant and smallest_gain > limit + TIE_TOLERANCE


class _RunChecker:
    """Applies the configured and implicit checks to one run."""

    def __init__(
        self,
        config: NightlyConfig,
        candidate: Result,
        run: str,
        baselines: Sequence[Baseline],
        recent: Sequence[NightSummary],
    ) -> None:
        self.recent = recent
        self.config = config
        self.candidate = candidate
        self.run = run
        self.baselines = baselines
        self.checks = config.get_checks(run)
        self.coverage = candidate.coverage[run]
        self.slice_coverage = self.coverage.get("slices", [])
        slice_rows = candidate.tables["slices"].to_pylist() if "slices" in candidate.tables else []
        self.summary_rows = [row for row in [*candidate.rows, *slice_rows] if row["run"] == run]
        # A slice whose queries were all skipped has a coverage row but no summary row.
        self.query_counts = dict.fromkeys(map(_get_slice_key, self.slice_coverage), 0)
        self.query_counts |= {_get_slice_key(row): row["queries"] for row in self.summary_rows}
        self.judged_counts = {_get_slice_key(row): row["queries"] for row in self.slice_coverage}

    def apply_checks(self, removed_runs: Sequence[str]) -> Iterator[CheckResult]:
        allows_no_judged_results = any(
            check.check_type == "min_judged" and not check.limit for check in self.checks
        )
        if not (self.coverage["results_judged"] or allows_no_judged_results):
            detail = "no retrieved document is judged"
            yield self._build_result(Check("min_judged", 0), OVERALL, CheckStatus.FAIL, detail)
        for check in self.checks:
            yield from self._apply_configured_check(check)
        yield from self._apply_overlap_checks(removed_runs)

    def _apply_configured_check(self, check: Check) -> Iterator[CheckResult]:
        if not self._list_slices(check):
            slice_key = check.by, check.slice
            # Whether a slice that existed may be empty tonight is for `find_losses` to say.
            status = CheckStatus.NOT_COMPARABLE if self._was_seen(slice_key) else CheckStatus.FAIL
            result = self._build_result(check, slice_key, status, "no query is in this slice")
            yield replace(result, is_small_slice=self._was_seen(slice_key))
            return
        if check.check_type == "max_repeats":
            yield self._check_max_repeats(check)
            return
        apply_check = (
            self._check_max_drop if check.check_type == "max_drop" else self._check_minimum
        )
        results = list(apply_check(check))
        yield from results
        # A small slice can only warn. If the small slices that would fail have enough queries in
        # total, the check is also applied overall.
        failed_small_slices = {
            (check.by, result.slice)
            for result in results
            if result.is_small_slice and result.raw_status is CheckStatus.FAIL
        }
        if (
            sum(self._count_checked_queries(check, key) for key in failed_small_slices)
            >= MIN_SLICE_QUERIES
        ):
            for result in apply_check(replace(check, by=None)):
                yield replace(result, is_implicit=True)

    def _apply_overlap_checks(self, removed_runs: Sequence[str]) -> Iterator[CheckResult]:
        """Check that enough queries have a baseline, and that no slice has lost its queries."""
        can_fail = not self.config.checks or any(check.severity == "fail" for check in self.checks)
        overall_check = Check(
            "min_overlap", self.config.min_overlap, severity="fail" if can_fail else "warn"
        )
        if removed_runs and not self.baselines:  # The run may have been renamed.
            run_names = ", ".join(removed_runs[:5])
            detail = f"it has no baseline, and {run_names}, which had one, is no longer evaluated"
            yield self._build_result(overall_check, OVERALL, CheckStatus.NOT_COMPARABLE, detail)
        for baseline in self.baselines:
            if reason := self._describe_low_overlap(baseline):
                result = self._build_not_comparable_result(overall_check, OVERALL, baseline, reason)
                yield replace(result, is_implicit=True)
        follows_traffic = self.config.settings.missing == "skip" or any(
            baseline.method is BaselineMethod.OWN_LABELS for baseline in self.baselines
        )
        current = summarize_night(self.candidate, self.run, "")
        for by, value, detail in find_losses(
            current, self.recent, overall_check.limit, follows_traffic
        ):
            check = replace(overall_check, by=by)
            yield self._build_result(check, (by, value), CheckStatus.NOT_COMPARABLE, detail)

    def _describe_low_overlap(self, baseline: Baseline) -> str | None:
        """Return why too few queries are shared, as a fraction of the side that has fewer.

        After a quiet night most of tonight's queries may be new, so only half that fraction of them
        must be shared.
        """
        if not baseline.counts:
            return None
        added, lost = baseline.counts["added"], baseline.counts["lost"]
        shared = baseline.counts["compared"] + baseline.counts["rejudged"]
        if shared >= self.config.min_overlap * max(shared + min(added, lost), (shared + added) / 2):
            return None
        return (
            f"only {shared:,} queries are shared, of {shared + lost:,} in the baseline and "
            f"{shared + added:,} now, under min_overlap = {self.config.min_overlap:g}"
        )

    def _check_max_repeats(self, check: Check) -> CheckResult:
        day_count = self.candidate.manifest["runs"][self.run]["repeats"]
        detail = "the rows differ from the previous date's"
        if day_count:
            detail = f"the rows equal those of the previous {day_count:,} date(s)"
        raw_status = CheckStatus.FAIL if day_count > check.limit else None
        return self._build_result(check, OVERALL, raw_status, detail, value=day_count)

    def _check_minimum(self, check: Check) -> Iterator[CheckResult]:
        """Apply a `floor`, `min_answered` or `min_judged` check."""
        values = self._get_checked_values(check)
        for slice_key in self._list_slices(check):
            is_small_slice = self._is_small_slice(check, slice_key)
            if slice_key in values:
                value = values[slice_key]
                is_met = value >= check.limit - TIE_TOLERANCE
                raw_status = None if is_met else CheckStatus.FAIL
                detail = _describe_minimum(check, value, is_met)
                result = self._build_result(check, slice_key, raw_status, detail, value=value)
                # A minimum that names its slice can fail however small that slice is.
                yield replace(result, is_small_slice=is_small_slice and check.slice is None)
            else:
                detail = "no query of the slice was served"
                result = self._build_result(check, slice_key, CheckStatus.NOT_COMPARABLE, detail)
                yield replace(result, is_small_slice=True)

    def _get_checked_values(self, check: Check) -> dict[SliceKey, float]:
        """Return the measure value or coverage fraction that `check` limits, by slice."""
        if not check.measure:
            coverage_key = _COVERAGE_KEYS[check.check_type]
            coverage_rows: list[Mapping[str, Any]] = [self.coverage, *self.slice_coverage]
            return {_get_slice_key(row): row[coverage_key] for row in coverage_rows}
        values = {
            _get_slice_key(row): row["value"]
            for row in self.summary_rows
            if (row["measure"], row["average"]) == (check.measure.name, check.average)
        }
        if not values:
            raise InputError(
                ErrorCode.INVALID_MEASURE,
                "A check uses the {average} average of {measure}, but that measure has none.",
                average=check.average,
                measure=check.measure.name,
            )
        return values

    def _check_max_drop(self, check: Check) -> Iterator[CheckResult]:
        assert check.measure
        self._get_checked_values(check)  # raises if the measure lacks this average
        if not self.baselines:
            detail = "no earlier night has passed"
            for slice_key in self._list_slices(check):
                yield self._build_result(check, slice_key, CheckStatus.NO_BASELINE, detail)
        for baseline in self.baselines:
            deltas = {
                (delta.by, delta.slice): delta
                for delta in baseline.deltas
                if (delta.measure.name, delta.average) == (check.measure.name, check.average)
            }
            for slice_key in self._list_slices(check):
                yield self._check_slice_drop(check, slice_key, baseline, deltas.get(slice_key))

    def _check_slice_drop(
        self, check: Check, slice_key: SliceKey, baseline: Baseline, delta: MeasureDelta | None
    ) -> CheckResult:
        if baseline.method is BaselineMethod.NOT_COMPARABLE:
            result = self._build_not_comparable_result(check, slice_key, baseline, baseline.note)
            return replace(result, is_small_slice=False)
        if reason := self._describe_low_overlap(baseline):
            result = self._build_not_comparable_result(check, slice_key, baseline, reason)
            return replace(result, is_small_slice=False)
        if check.average == "weighted" and baseline.kept_weight < self.config.min_overlap / 2:
            reason = f"only {baseline.kept_weight:.1%} of its weight can be compared"
            return self._build_not_comparable_result(check, slice_key, baseline, reason)
        if not delta:
            if slice_key != OVERALL and not self._was_seen(slice_key):
                return self._build_result(
                    check, slice_key, CheckStatus.NO_BASELINE, "the slice is new"
                )
            reason = "no query has a baseline, or all that do have a weight of 0"
            return self._build_not_comparable_result(check, slice_key, baseline, reason)

        detail = f"{delta.change:+.4f} against {baseline.label}"
        is_within_limit = delta.worst_regression <= check.limit + TIE_TOLERANCE
        raw_status = None if is_within_limit else CheckStatus.FAIL
        result = self._build_baseline_result(check, slice_key, baseline, raw_status, detail)
        return replace(result, delta=delta)

    def _list_slices(self, check: Check) -> list[SliceKey]:
        """Return tonight's slices that `check` covers."""
        # If only the runs have a slice column, an unanswered query has no value in it. The missing
        # value's slice of such a column is ignored unless it also has answered queries.
        answered_slices = {
            _get_slice_key(row) for row in self.slice_coverage if row["share_answered"]
        }
        no_value_slices = {
            (by, MISSING_SLICE_VALUE) for by in self.candidate.manifest["slices_of_runs"]
        }
        return sorted(
            (by, slice_value)
            for by, slice_value in self.query_counts.keys() - (no_value_slices - answered_slices)
            if by == check.by and check.slice in (None, slice_value)
        )

    def _was_seen(self, slice_key: SliceKey) -> bool:
        by, value = slice_key
        return any(value in night["slices"].get(by or "", {}) for night in self.recent)

    def _count_checked_queries(self, check: Check, slice_key: SliceKey) -> int:
        """`min_answered` concerns all judged queries, and other checks those that are scored."""
        counts = self.judged_counts if check.check_type == "min_answered" else self.query_counts
        query_count: int = counts.get(slice_key, 0)
        return query_count

    def _is_small_slice(self, check: Check, slice_key: SliceKey) -> bool:
        return (
            slice_key != OVERALL
            and self._count_checked_queries(check, slice_key) < MIN_SLICE_QUERIES
        )

    def _build_result(
        self,
        check: Check,
        slice_key: SliceKey,
        raw_status: CheckStatus | None,
        detail: str,
        **metrics: Any,
    ) -> CheckResult:
        _, slice_value = slice_key
        return CheckResult(
            check=check,
            run=self.run,
            slice=slice_value,
            raw_status=raw_status,
            detail=detail,
            metrics={"queries": self.query_counts.get(slice_key, 0), **metrics},
        )

    def _build_baseline_result(
        self,
        check: Check,
        slice_key: SliceKey,
        baseline: Baseline,
        raw_status: CheckStatus | None,
        detail: str,
    ) -> CheckResult:
        metrics: Row = {"baseline": baseline.label}
        if slice_key == OVERALL and baseline.counts:
            metrics |= {"added": baseline.counts["added"], "lost": baseline.counts["lost"]}
        result = self._build_result(check, slice_key, raw_status, detail, **metrics)
        return replace(result, is_small_slice=self._is_small_slice(check, slice_key))

    def _build_not_comparable_result(
        self, check: Check, slice_key: SliceKey, baseline: Baseline, reason: str
    ) -> CheckResult:
        detail = f"against {baseline.label}: {reason}"
        return self._build_baseline_result(
            check, slice_key, baseline, CheckStatus.NOT_COMPARABLE, detail
        )


def _describe_minimum(check: Check, value: float, is_met: bool) -> str:
    relation = "not below" if is_met else "below"
    if check.measure:
        return f"{value:.4f} is {relation} the floor of {check.limit:g}"
    subject = (
        "queries were answered" if check.check_type == "min_answered" else "results are judged"
    )
    return f"{value:.2%} of the {subject}, which is {relation} the limit of {check.limit:.2%}"


def _get_slice_key(row: Mapping[str, Any]) -> SliceKey:
    return row.get("by"), row.get("slice")
