"""Reloading the inputs of a stored result, and detecting whether they have changed."""

from dataclasses import replace
from typing import Any

from irspark.config.filtered_source import FilteredSource
from irspark.config.options import READ_OPTIONS, SCORING_OPTIONS, Settings
from irspark.dataframe_utils import compute_fingerprint
from irspark.datasets import Dataset, Run
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.formatting import format_json
from irspark.results.manifest import OriginRecord
from irspark.results.retrieval import Result
from irspark.retrieval.diagnostic_aggregates import compute_qrels_fingerprint
from irspark.retrieval.evaluator import RunEvaluator, create_evaluator
from irspark.retrieval.exclusion import get_unexcluded
from irspark.retrieval.inputs import ValidationPolicy
from irspark.sources.snapshot import guard_source_read


def compute_run_fingerprint(run: Run) -> str:
    with guard_source_read([run.snapshot]):
        return compute_fingerprint(get_unexcluded(run).select("query", "doc", "score"))


def restore_evaluator(engine: Engine, result: Result) -> RunEvaluator:
    """Return an evaluator with the settings and measures of `result`, on the current qrels."""
    manifest = result.manifest
    # Each source's record has its own filter.
    names = {*READ_OPTIONS, *SCORING_OPTIONS} - {"qrels_where", "run_where"}
    options = {
        name: value for name, value in manifest["settings"].items() if name in names and value != {}
    }
    if "exclude" in manifest:
        options["exclude"] = _restore_source(manifest["exclude"])
    settings = Settings.from_options(options | {"measures": result.measures, "missing": "zero"})
    qrels = _restore_source(manifest["qrels"])
    return create_evaluator(engine, qrels, settings, policy=ValidationPolicy.REPLAY)


def has_same_judgments(evaluator: RunEvaluator, result: Result) -> bool:
    qrels, record = evaluator.qrels, result.manifest["qrels"]
    if _has_same_snapshot(qrels, record) and not result.exclusion_fingerprint:
        return True
    with guard_source_read([qrels.snapshot]):
        return compute_qrels_fingerprint(qrels) == record["fingerprint"]


def reload_run(
    evaluator: RunEvaluator,
    earlier: Result,
    run_name: str,
    fallback_source: Any = None,
    trusts_snapshot: bool = False,
) -> tuple[RunEvaluator, Run]:
    """Return an evaluator with the run options of `earlier`, and its run. Raise if that changed.

    A caller's table has no recorded location, but `fallback_source` may still hold its rows. With
    `trusts_snapshot`, files of the same names, sizes and times are not fingerprinted.
    """
    record, stored_settings = earlier.manifest["runs"][run_name], earlier.manifest["settings"]
    settings = replace(
        evaluator.settings,
        run_columns=stored_settings["run_columns"],
        run_format=stored_settings["run_format"],
        order=stored_settings["order"],
        split_by=stored_settings.get("split_by"),
        queries_columns={},
        by=(),
        weight=None,
    )
    evaluator = replace(evaluator, settings=settings, queries_source=None)
    sources = {run_name: _restore_source(record, fallback_source)}
    # REPLAY applies only to loading. The run is scored under the policy of `evaluator`.
    loader = replace(evaluator, policy=ValidationPolicy.REPLAY)
    splits = loader.load_runs(sources, will_reread=True).values()
    run = next((split for split in splits if split.split == record.get("split")), None)
    if run is None:
        raise InputError(
            ErrorCode.SOURCE_CHANGED,
            "{source}: no longer has the rows of this run.",
            source=run_name,
        )
    if trusts_snapshot and _has_same_snapshot(run, record):
        return evaluator, run
    if "fingerprint" not in record or compute_run_fingerprint(run) != record["fingerprint"]:
        raise InputError(
            ErrorCode.SOURCE_CHANGED,
            "{source}: its rows have changed since it was evaluated.",
            source=run.source_name,
        )
    return evaluator, run


def _restore_source(record: OriginRecord, fallback_source: Any = None) -> FilteredSource:
    default_source = record["source"] if fallback_source is None else fallback_source
    return FilteredSource(record.get("location") or default_source, record.get("where"))


def _has_same_snapshot(dataset: Dataset, record: OriginRecord) -> bool:
    snapshot = dataset.snapshot.record
    return bool(snapshot) and format_json(snapshot) == format_json(record.get("snapshot"))
