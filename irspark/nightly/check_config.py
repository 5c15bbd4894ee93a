"""Parsing and validating one [[checks]] table of the nightly config."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from irspark.config.options import Settings
from irspark.config.toml import validate_keys
from irspark.config.validators import build_value_error, validate_choice, validate_number
from irspark.errors import ErrorCode, InputError
from irspark.measures import Measure, parse_measures
from irspark.measures.parser import normalize_relevance_level

_CHECK_TYPES = ("floor", "max_drop", "min_answered", "min_judged", "max_repeats")
_MEASURE_CHECK_TYPES = {"floor", "max_drop"}
_CHECK_KEYS = (*_CHECK_TYPES, "measure", "average", "run", "by", "slice", "severity")


@dataclass(frozen=True)
class Check:
    """One limit of a [[checks]] table."""

    check_type: str  # One of _CHECK_TYPES, or "min_overlap" for the implicit overlap check.
    limit: float
    measure: Measure | None = None
    average: str = "macro"
    run: str | None = None  # None means every run.
    by: str | None = None
    slice: str | None = None  # None means every slice of `by`.
    severity: str = "fail"

    @property
    def measure_name(self) -> str | None:
        return self.measure.name if self.measure else None

    def to_record(self) -> dict[str, Any]:
        """Return the stored form. The idempotency key depends on its keys and on their order."""
        return {
            "kind": self.check_type,
            "limit": self.limit,
            "measure": self.measure_name,
            "average": self.average,
            "run": self.run,
            "by": self.by,
            "slice": self.slice,
            "severity": self.severity,
        }


def parse_checks(
    table: Mapping[str, Any], run_names: Collection[str], settings: Settings
) -> list[Check]:
    """Return one check for each limit in a [[checks]] `table`."""
    limits = _parse_limits(table)
    _validate_key_combination(table, limits)
    measure = _parse_measure(table, limits, settings)

    allowed_averages = ["macro", "micro"]
    if settings.weight:
        allowed_averages.append("weighted")
    if "max_drop" not in limits:
        allowed_averages.append("geometric")
    requested_average = table.get("average", "geometric" if measure.geometric else "macro")
    average = validate_choice("average", requested_average, allowed_averages)

    run = None
    if "run" in table:
        # With `split_by`, run names come from the data, so any name is valid here.
        allowed_runs = [str(table["run"])] if settings.split_by else list(run_names)
        run = validate_choice("run", table["run"], allowed_runs)
    severity = validate_choice("severity", table.get("severity", "fail"), ("fail", "warn"))
    measure = replace(measure, geometric=requested_average == "geometric")
    return [
        Check(
            check_type=check_type,
            limit=limit,
            measure=measure if check_type in _MEASURE_CHECK_TYPES else None,
            average=average,
            run=run,
            by=str(table["by"]) if "by" in table else None,
            slice=_format_slice_value(table["slice"]) if "slice" in table else None,
            severity=severity,
        )
        for check_type, limit in limits.items()
    ]


def _parse_limits(table: Mapping[str, Any]) -> dict[str, float]:
    """Validate the keys of `table`, and return its limits by check type."""
    if "min_overlap" in table:
        raise InputError(
            ErrorCode.INVALID_CONFIG,
            "{option:min_overlap} applies to every check. Move it above [runs].",
        )
    validate_keys(table, _CHECK_KEYS)
    limits = {
        check_type: _parse_limit(check_type, table[check_type])
        for check_type in _CHECK_TYPES
        if check_type in table
    }
    if not limits:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "sets no limit. Set one of {check_types}.",
            check_types=", ".join(_CHECK_TYPES),
        )
    return limits


def _parse_limit(check_type: str, value: Any) -> float:
    limit = validate_number(check_type, value)
    if check_type == "max_repeats" and (limit < 0 or not limit.is_integer()):
        raise build_value_error(check_type, value, "an integer number of nights, from 0 up")
    is_invalid_fraction = check_type.startswith("min_") and not 0 <= limit <= 1
    if is_invalid_fraction or (check_type == "max_drop" and limit < 0):
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "{option:{name}} cannot be {value:g}. Write 1% as 0.01.",
            name=check_type,
            value=limit,
        )
    return limit


def _validate_key_combination(table: Mapping[str, Any], limits: Mapping[str, float]) -> None:
    needs_measure = not _MEASURE_CHECK_TYPES.isdisjoint(limits)
    if ("measure" in table) != needs_measure:
        raise InputError(
            ErrorCode.MISSING_OPTION if needs_measure else ErrorCode.UNUSED_OPTION,
            "{option:floor} and {option:max_drop} require {option:measure}, and the other limits "
            "do not accept it.",
        )
    if "by" in table and not table["by"]:
        raise build_value_error("by", table["by"], "a column name")
    if "by" in table and "max_repeats" in limits:
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "{option:max_repeats} applies to the entire run, so it does not accept {option:by}.",
        )
    if "average" in table and "measure" not in table:
        raise InputError(ErrorCode.MISSING_OPTION, "{option:average} requires {option:measure}.")
    if "slice" in table and "by" not in table:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "{option:slice} requires {option:by}, the column that contains that value.",
        )


def _parse_measure(
    table: Mapping[str, Any], limits: Mapping[str, float], settings: Settings
) -> Measure:
    """Return the measure of `table`, or AP as a placeholder if its limits take no measure."""
    measures = [
        normalize_relevance_level(measure, settings.relevance_level)
        for measure in parse_measures(str(table.get("measure", "AP")))
    ]
    measure = measures[0]
    if len(measures) > 1 or measure.family.average != "macro":
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "{measure} must be a single measure that is averaged over queries, such as nDCG@10.",
            measure=str(table["measure"]),
        )
    if "floor" in limits and measure.family.lower_is_better:
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "lower is better for {measure}, so {option:floor} does not apply. "
            "Use {option:max_drop}.",
            measure=measure.name,
        )
    return measure


def _format_slice_value(value: Any) -> str:
    """Format `value` as the engines cast it to a string, with Booleans in lower case."""
    return str(value).lower() if isinstance(value, bool) else str(value)
