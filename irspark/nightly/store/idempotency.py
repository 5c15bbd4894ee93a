"""The idempotency key, which distinguishes an unchanged retry from a changed evaluation.

An acceptance applies to every attempt of its date that has the same key. Keys are stored, so every
string and key order that enters the digest is part of the store's format.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from irspark import dataframe_utils
from irspark.config.options import NightlyOptions, Settings, SignificanceOptions
from irspark.errors import InputError
from irspark.formatting import format_json
from irspark.nightly.status import CheckStatus
from irspark.nightly.store.repository import PASSING_STATUSES, Store
from irspark.results import migrations
from irspark.results.retrieval import Result

_KEY_LENGTH = 32


def resolve_idempotency_key(store: Store, result: Result) -> str:
    """Return the idempotency key of `result`.

    If an accepted attempt of the same date has the same key fields and includes every failure of
    `result`, return its key. Otherwise return a digest of the key fields and failures of `result`.
    """
    key_fields = _build_key_fields(result)
    failures = _collect_failures(result)
    for acceptance in reversed(store.acceptances):
        if acceptance["date"] != result.manifest["night"]["date"]:
            continue
        with suppress(InputError):  # The acceptance of a deleted attempt does not apply.
            accepted_result = store.open_result(acceptance["attempt"])
            is_retry = migrations.key_fields_match(key_fields, _build_key_fields(accepted_result))
            if is_retry and failures <= _collect_failures(accepted_result):
                accepted_key: str = acceptance["identity"]
                return accepted_key
    digest = hashlib.sha256(format_json([key_fields, sorted(failures)]).encode())
    return digest.hexdigest()[:_KEY_LENGTH]


def _build_key_fields(result: Result) -> dict[str, Any]:
    """Return the input fingerprints, settings and checks, without input paths or the engine."""
    manifest = result.manifest
    gate_record = manifest["night"]
    key_fields: dict[str, Any] = {
        "judgments": manifest["qrels"]["fingerprint"],
        "runs": sorted(
            (name, run["fingerprint"], run["order"]) for name, run in manifest["runs"].items()
        ),
        "queries": _compute_queries_fingerprint(result),
        "excluded": result.exclusion_fingerprint,
        "model": result.model_fingerprint,
        "settings": {
            **migrations.fill_default_options(manifest["settings"], Settings().to_dict()),
            "seed": gate_record["testing"]["seed"],
        },
        "testing": migrations.fill_default_options(
            gate_record["testing"], asdict(SignificanceOptions())
        ),
        "min_overlap": migrations.get_min_overlap(gate_record, NightlyOptions().min_overlap),
        "limits": _serialize_limits(result),
    }
    configured_checks = migrations.get_configured_checks(gate_record)
    if configured_checks is not None:
        key_fields["checks"] = sorted(map(format_json, configured_checks))
    # The JSON round trip makes in-memory values compare equal to those read from a manifest.
    normalized_fields: dict[str, Any] = json.loads(format_json(key_fields))
    return normalized_fields


def _compute_queries_fingerprint(result: Result) -> str | None:
    queries = result.frames.get("queries")
    if queries is None:
        return None
    return dataframe_utils.compute_fingerprint(queries.select(*sorted(queries.columns)))


def _serialize_limits(result: Result) -> list[str]:
    """Return the distinct check limits, in the form that every release can reproduce."""
    serialized_limits = set()
    for values in migrations.list_check_limits(result.manifest["night"], result.runs):
        _, check_type, _, _, limit = values
        # `min_judged = 0` is also the implicit check, which has a result without being configured.
        if (check_type, limit) != ("min_judged", 0):
            serialized_limits.add(repr(values))
    return sorted(serialized_limits)


def _collect_failures(result: Result) -> set[str]:
    """Return the serialised checks that did not pass.

    With equal key fields, only a different baseline can change them. Every such check has a "doubt"
    entry and a failed one also has a "fail" entry, so accepting a failure also accepts an undecided
    or not comparable status of the same check.
    """
    failures = set()
    for check in result.manifest["night"]["checks"]:
        if check["status"] in PASSING_STATUSES:
            continue
        check_key = [check.get(key) for key in (*migrations.CHECK_LIMIT_KEYS, "slice")]
        failures.add(repr([*check_key, "doubt"]))
        if check["status"] == CheckStatus.FAIL:
            failures.add(repr([*check_key, "fail"]))
    return failures
