"""Compatibility with the results and nightly stores that earlier releases wrote.

A store is append-only, so earlier records are adapted on read and never rewritten. Two releases
wrote format 1. The first is recognised by its short idempotency key or by the keys that it lacks.
Format 1 has no `counts`, `rankings` or carried rows, and its `top` table is no longer read.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from irspark.results.gate_records import Attribution, BaselineRecord, CarriedRecord, CheckRecord
from irspark.results.manifest import Coverage, GateRecord, Manifest, Row, RunRecord

# The keys of a check result that identify its check. The first release stored nothing else of it.
CHECK_LIMIT_KEYS = ("run", "check", "measure", "by", "limit")
_FIRST_RELEASE_KEY_LENGTH = 16


def is_first_release_key(idempotency_key: str) -> bool:
    """Return whether the first release, which used shorter digests, wrote `idempotency_key`."""
    return len(idempotency_key) == _FIRST_RELEASE_KEY_LENGTH


def key_fields_match(current_fields: Mapping[str, Any], stored_fields: Mapping[str, Any]) -> bool:
    """Return whether `current_fields` has the same value for every key of `stored_fields`.

    An earlier release recorded fewer inputs of the idempotency key, so extra keys are ignored.
    """
    return all(current_fields[name] == value for name, value in stored_fields.items())


def fill_default_options(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> Row:
    """Return `stored` with the `defaults` of options added since, in the order of `defaults`."""
    return {**defaults, **stored}


def count_non_relevant_judgments(manifest: Manifest, summary_rows: Sequence[Row]) -> float:
    """Return the number of non-relevant judgments in the qrels.

    If the release did not record it, subtract the relevant judgments, which are any run's tp + fn.
    """
    qrels = manifest["qrels"]
    if "non_relevant" in qrels:
        return qrels["non_relevant"]
    first_run = next(iter(manifest["runs"]))
    counts: dict[str, float] = {
        row["measure"]: row["value"] for row in summary_rows if row["run"] == first_run
    }
    return qrels["rows"] - (counts["tp"] + counts["fn"])


def get_audit_parameters(manifest: Manifest) -> tuple[int, int] | None:
    """Return the sample size and seed, or None if there is no audit or the release had none."""
    settings = manifest["settings"]
    return (settings["audit"], settings["seed"]) if settings.get("audit") else None


def get_min_overlap(gate_record: GateRecord, default: float) -> float:
    """Return the stored `min_overlap`, or `default` if the release did not record it."""
    return gate_record.get("min_overlap", default)


def get_configured_checks(gate_record: GateRecord) -> list[Row] | None:
    """Return the checks as configured, or None for the first release, which did not store them."""
    return gate_record.get("configured")


def list_check_limits(gate_record: GateRecord, runs: Sequence[str]) -> list[list[Any]]:
    """Return the values of `CHECK_LIMIT_KEYS` for each check of each run, for any release.

    The first release stored no `configured` key, so its checks are read from their results.
    """
    configured_checks = get_configured_checks(gate_record)
    if configured_checks is None:
        return [list(itemgetter(*CHECK_LIMIT_KEYS)(check)) for check in gate_record["checks"]]
    return [
        [run, check["kind"], check["measure"], check["by"], check["limit"]]
        for check in configured_checks
        for run in runs
        if check["run"] in (None, run)
    ]


def get_carried(gate_record: GateRecord, run: str) -> CarriedRecord:
    """Return the counts of the queries that a night carries for `run`."""
    return gate_record.get("carried", {}).get(
        run, CarriedRecord(previous=0, anchor=0, anchor_attempt=None)
    )


def get_pair_count(gate_record: GateRecord) -> int:
    """Return the number of pairs to judge, or 0 if the release did not record it."""
    return gate_record.get("pairs_to_judge", 0)


def get_notes(gate_record: GateRecord) -> list[str]:
    """Return the notes, or an empty list if the release did not record them."""
    return gate_record.get("notes", [])


def get_estimates(gate_record: GateRecord) -> list[Row]:
    """Return the audit estimates, or an empty list if the release did not record them."""
    return gate_record.get("estimates", [])


def fill_check_metrics(check_record: CheckRecord, metric_keys: Iterable[str]) -> Row:
    """Return a copy of `check_record` with None for each of `metric_keys` that it lacks."""
    return {**check_record, **{key: check_record.get(key) for key in metric_keys}}


def get_check_baseline(check_record: CheckRecord) -> str | None:
    """Return the label of the check's baseline, or None if it has none or none was recorded."""
    return check_record.get("baseline")


def get_check_average(check_record: CheckRecord) -> str | None:
    """Return the check's averaging method, or None if it has none or none was recorded."""
    return check_record.get("average")


def has_overlap_counts(baseline_record: BaselineRecord) -> bool:
    """Return whether `baseline_record` has the counts of compared, added and lost queries.

    They are absent in an earlier release's record, and if the baseline's tables were unreadable.
    """
    return "compared" in baseline_record


def get_attributions(baseline_record: BaselineRecord) -> list[Attribution]:
    """Return the attribution of each measure's change, or an empty list if none was recorded."""
    return baseline_record.get("causes", [])


def get_unchanged_day_count(run_record: RunRecord) -> int:
    """Return how many preceding dates had the same rows, or 0 if that was not recorded."""
    return run_record.get("repeats", 0)


def get_run_origin(run_record: RunRecord, run: str) -> str:
    """Return the run's name in the config, or `run` if the release did not record it."""
    return run_record.get("origin", run)


def fill_comparison_row(row: Row, is_improvement: bool) -> Row:
    """Return a comparison `row` with the columns that the first release did not store."""
    is_significant = row["p"] < 0.05 if row["significant"] is None else row["significant"]
    verdict = "no difference"
    if is_significant:
        verdict = "better" if is_improvement else "worse"
    return {"verdict": verdict, "basis": "judgments", "judged": None} | row


def is_worse_run_less_judged(baseline: Coverage, candidate: Coverage, regression: float) -> bool:
    """Return whether the worse of two runs has the lower judged fraction.

    Format 1 has no `counts` table, so this is its only evidence of coverage bias.
    """
    worse, better = (candidate, baseline) if regression > 0 else (baseline, candidate)
    return worse["share_judged"] < better["share_judged"]
