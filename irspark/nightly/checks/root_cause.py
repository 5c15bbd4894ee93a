"""Selecting the comparison that explains why an evaluation date did not pass."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irspark.comparison.attribution import describe_attribution, is_improvement
from irspark.comparison.verdict import format_range
from irspark.nightly.checks.results import BASIS_CLAUSES
from irspark.nightly.status import CheckStatus
from irspark.results import migrations
from irspark.results.gate_records import (
    Attribution,
    BaselineRecord,
    CheckRecord,
    GroupAttribution,
    SliceAttribution,
)
from irspark.results.manifest import GateRecord

# For each coverage check, the category of queries in an attribution that corresponds to it.
_COVERAGE_CATEGORIES = {"min_answered": "unanswered", "min_judged": "unjudged"}


class PrimaryCause(NamedTuple):
    """A failed check, with the baseline and the attribution that relate to it."""

    check: CheckRecord
    baseline: BaselineRecord
    attribution: Attribution  # The attribution of one measure's change against `baseline`.
    failed_slice: SliceAttribution | None  # None if the failure is overall.

    @property
    def failed_group(self) -> GroupAttribution:
        """The attribution within the failed slice, or else over all queries."""
        return self.failed_slice or self.attribution

    @property
    def explains_failure(self) -> bool:
        """Whether the change against the baseline accounts for the failure.

        For a floor, the compared scores must cross it, which changed judgments can prevent.
        """
        group, check_type = self.failed_group, self.check["check"]
        change = group["change"]
        if is_improvement({"measure": self.attribution["measure"], "change": change}):
            return False
        if check_type in _COVERAGE_CATEGORIES:
            category = group["kinds"].get(_COVERAGE_CATEGORIES[check_type])
            # The category must contribute more than half of the change, with the same sign.
            return category is not None and 2 * category["part"] * change > change**2
        baseline_value = group["baseline_value"]
        return (
            check_type != "floor" or baseline_value >= self.check["limit"] > baseline_value + change
        )


def list_failed_checks(gate_record: GateRecord) -> list[CheckRecord]:
    """Return the checks that failed, warned, or were undecided or not comparable, worst first."""
    return [
        check
        for check in gate_record["checks"]
        if check["status"] not in (CheckStatus.PASS, CheckStatus.NO_BASELINE)
    ]


def find_baseline(gate_record: GateRecord, run: str) -> BaselineRecord | None:
    """Return the baseline of the worst failed check of `run`, or else its previous baseline.

    Only a baseline with comparable scores, whose record has `worst` queries, is returned.
    """
    baselines = [
        baseline
        for baseline in gate_record["baselines"]
        if baseline["run"] == run and "worst" in baseline
    ]
    for check in list_failed_checks(gate_record):
        for baseline in baselines:
            if check["run"] == run and baseline["label"] == migrations.get_check_baseline(check):
                return baseline
    return baselines[0] if baselines else None


def find_primary_cause(gate_record: GateRecord) -> PrimaryCause | None:
    """Return the cause of the failed checks that have the worst check's status and run.

    A cause that explains its failure is preferred. Next comes an overall cause, and then the slice
    with the largest contribution to the change.
    """
    checks = [
        check
        for check in list_failed_checks(gate_record)
        if check["status"] != CheckStatus.NOT_COMPARABLE
    ]
    if not checks:
        return None
    status, run = checks[0]["status"], checks[0]["run"]
    baseline = find_baseline(gate_record, run)
    if not baseline:
        return None
    candidates = [
        cause
        for check in checks
        if (check["status"], check["run"]) == (status, run)
        for cause in _find_check_causes(check, baseline)
    ]
    primary_cause = max(candidates, key=_get_cause_priority, default=None)
    if primary_cause and _is_widespread(primary_cause, candidates):
        return primary_cause._replace(failed_slice=None)
    return primary_cause


def describe_cause(gate_record: GateRecord) -> list[str]:
    """Return sentences that explain the worst failed check, or an empty list if none applies."""
    sentences = _describe_unanswered_queries(gate_record)
    cause = find_primary_cause(gate_record)
    if not cause:
        return sentences
    run, label = cause.baseline["run"], cause.baseline["label"]
    check, average = cause.check, migrations.get_check_average(cause.check)
    measure = check["measure"] if average == "macro" else f"{average} {check['measure']}"
    slice_clause = f" for {check['by']} = {check['slice']}" if check["by"] else ""
    subject = f"The change in {measure} of {run}{slice_clause} against {label}"
    if (
        CheckStatus.UNDECIDED in (check["status"], check.get("verdict"))
        and check["status"] != CheckStatus.FAIL
    ):
        return [*sentences, f"{subject} is undecided: {format_range(check)}."]
    if (basis := check.get("basis")) in BASIS_CLAUSES:  # The breakdown uses the judgments.
        return [*sentences, f"{subject} is {check['change']:+.4f}, {BASIS_CLAUSES[basis]}."]
    if average == "micro" and check["check"] == "max_drop":
        sentences.append(f"{subject} is {check['change']:+.4f}.")
        if cause.explains_failure:
            sentences.append("The following figures describe the mean over queries.")
    if cause.explains_failure:
        return [
            *sentences,
            *describe_attribution(cause.attribution, run, label, cause.failed_slice),
        ]
    baseline_value = cause.failed_group["baseline_value"]
    if check["check"] == "floor":
        note = f"; {cause.baseline['note']}" if cause.baseline["note"] else ""
        if baseline_value < check["limit"]:
            return [f"The run of {label} is below the floor too, at {baseline_value:.4f}{note}."]
        value = baseline_value + cause.failed_group["change"]
        return [f"In the comparison with {label}, {run} meets the floor, at {value:.4f}{note}."]
    return sentences


def _find_check_causes(check: CheckRecord, baseline: BaselineRecord) -> Iterator[PrimaryCause]:
    """Yield a cause for each attribution of `baseline` that matches the measure of `check`.

    A coverage check has no measure, so it matches every attribution.
    """
    if migrations.get_check_baseline(check) not in (None, baseline["label"]):
        return
    is_coverage_check = check["check"] in _COVERAGE_CATEGORIES
    average = migrations.get_check_average(check)  # The macro average explains a micro one.
    measure_key = check["measure"], "macro" if average == "micro" else average
    for attribution in migrations.get_attributions(baseline):
        if (
            not is_coverage_check
            and (attribution["measure"], attribution["average"]) != measure_key
        ):
            continue
        if not check["by"]:
            yield PrimaryCause(check, baseline, attribution, None)
            continue
        for slice_row in attribution["slices"]:
            if (slice_row["by"], slice_row["slice"]) == (check["by"], check["slice"]):
                yield PrimaryCause(check, baseline, attribution, slice_row)


def _get_cause_priority(cause: PrimaryCause) -> tuple[bool, float]:
    contribution = abs(cause.failed_slice["part"]) if cause.failed_slice else math.inf
    return cause.explains_failure, contribution


def _is_widespread(cause: PrimaryCause, candidates: Sequence[PrimaryCause]) -> bool:
    """Return whether several failed slices hold most of the weight, so none alone is the cause."""
    if not (cause.failed_slice and cause.explains_failure):
        return False
    slice_fractions = {
        candidate.failed_slice["slice"]: candidate.failed_slice["share"]
        for candidate in candidates
        if candidate.failed_slice
        and candidate.attribution is cause.attribution
        and candidate.failed_slice["by"] == cause.check["by"]
    }
    return (
        len(slice_fractions) > 1
        and sum(slice_fractions.values()) > 0.5
        and not is_improvement(cause.attribution)
    )


def _describe_unanswered_queries(gate_record: GateRecord) -> list[str]:
    """Return one sentence if the worst failed check is `min_answered`, or else an empty list."""
    failed_checks = list_failed_checks(gate_record)
    if not failed_checks:
        return []
    check = failed_checks[0]
    if check["check"] != "min_answered" or check["value"] is None:
        return []
    slice_clause = f", for {check['by']} = {check['slice']}" if check["by"] else ""
    return [
        f"{check['run']} left {1 - check['value']:.0%} of the judged queries "
        f"unanswered{slice_clause}."
    ]
