"""The job for one date: evaluate, compare with two baselines, run the checks, and publish."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from irspark.comparison.delta import COMPARISON_SCHEMA
from irspark.comparison.operands import ComparedRun
from irspark.comparison.verdict import CLICKS_HINT
from irspark.dataframe_utils import compute_fingerprint
from irspark.engine import Engine
from irspark.nightly.annotation_queue import (
    PAIR_SORT_COLUMNS,
    PAIRS_DIRECTORY,
    select_pairs_to_judge,
)
from irspark.nightly.baselines.comparison import Baseline, compare_with_baselines
from irspark.nightly.baselines.loader import BaselineLoader
from irspark.nightly.checkpoints import checkpoint_result, enable_checkpoints
from irspark.nightly.checks import lost_queries
from irspark.nightly.checks.results import CHECK_METRIC_KEYS, describe_basis
from irspark.nightly.checks.root_cause import describe_cause
from irspark.nightly.checks.runner import run_checks
from irspark.nightly.config import NightlyConfig
from irspark.nightly.dates import substitute_date
from irspark.nightly.ranking_tables import RankingTables, build_ranking_tables
from irspark.nightly.status import CheckStatus
from irspark.nightly.store import history, idempotency
from irspark.nightly.store.repository import Commit, Store
from irspark.paths import join_path
from irspark.results import migrations, result_writer
from irspark.results.gate_records import BaselineRecord, CheckRecord
from irspark.results.manifest import GateRecord, Manifest, Row, RunRecord
from irspark.results.output_target import verify_row_count
from irspark.results.retrieval import Result
from irspark.retrieval.evaluator import RunEvaluator, create_evaluator
from irspark.retrieval.rankings import select_query_ids
from irspark.retrieval.replay import compute_run_fingerprint
from irspark.sources.resolver import is_path

log = logging.getLogger("irspark")

ReportWriter = Callable[[Store, Commit], None]


def publish_evaluation(
    engine: Engine, config: NightlyConfig, evaluation_date: date, write_report: ReportWriter
) -> dict[str, Any]:
    """Evaluate `evaluation_date`, commit it to the store, and return its gate result.

    If `config.report` is set, `write_report` is called before the commit.
    """
    with engine.open_scoped_engine() as scoped_engine:
        store = Store(scoped_engine, config.store)
        history.validate_commits(store, evaluation_date)
        attempt = store.create_attempt_id(evaluation_date)
        enable_checkpoints(store, attempt)
        evaluator = _create_evaluator(scoped_engine, config, evaluation_date)
        result, pairs_to_judge = _evaluate_date(evaluator, config, store, evaluation_date)

        log.info("Publishing %s", evaluation_date)
        _write_attempt(store, attempt, result, pairs_to_judge)
        manifest = result.manifest
        commit = Commit(
            date=str(evaluation_date),
            attempt=attempt,
            sequence=0,  # Store.commit assigns the sequence number and the write time.
            written_at="",
            idempotency_key=idempotency.resolve_idempotency_key(store, result),
            verdict=manifest["night"]["verdict"],
            qrels_fingerprint=manifest["qrels"]["fingerprint"],
            rows=result.rows,
            basis=describe_basis(manifest["night"]["checks"]),
            new_anchors=set(manifest["night"]["new_anchors"]),
        )
        store.mark_accepted([commit])
        if config.report:
            try:
                write_report(store, commit)
            except Exception as error:  # A failed report must not prevent the commit.
                log.warning("The report was not written: %s", error)
        store.commit(commit)
        store.refresh()
        return describe_gate_result(store, store.commits[attempt], manifest)


def describe_gate_result(store: Store, commit: Commit, manifest: Manifest) -> dict[str, Any]:
    """Return the gate result of `commit`, as `irspark gate --format json` prints it."""
    gate_record = manifest["night"]
    pair_count = migrations.get_pair_count(gate_record)
    attempt_directory = store.get_attempt_directory(commit.attempt)
    return {
        "date": commit.date,
        "verdict": commit.verdict,
        "accepted": commit.accepted,
        "reason": commit.reason,
        "passed": commit.passed,
        "basis": describe_basis(gate_record["checks"]),
        "cause": describe_cause(gate_record),
        "checks": [
            migrations.fill_check_metrics(check, CHECK_METRIC_KEYS)
            for check in gate_record["checks"]
        ],
        "baselines": gate_record["baselines"],
        "notes": migrations.get_notes(gate_record),
        "estimates": migrations.get_estimates(gate_record),
        "pairs_to_judge": pair_count,
        "to_judge": join_path(attempt_directory, PAIRS_DIRECTORY) if pair_count else None,
        "notices": manifest["notices"],
        "folder": attempt_directory,
    }


def _write_attempt(
    store: Store, attempt: str, result: Result, pairs_to_judge: DataFrame | None
) -> None:
    attempt_directory = store.get_attempt_directory(attempt)
    if pairs_to_judge is not None:
        # The pairs are not a table of the result, so users may edit or delete them.
        pairs_directory = join_path(attempt_directory, PAIRS_DIRECTORY)
        store.storage.write_sorted(pairs_directory, pairs_to_judge, PAIR_SORT_COLUMNS)
        verify_row_count(store.storage, pairs_directory, result.manifest["night"]["pairs_to_judge"])
    result_writer.write_new_result(result, store.storage, attempt_directory)


def _evaluate_date(
    evaluator: RunEvaluator, config: NightlyConfig, store: Store, evaluation_date: date
) -> tuple[Result, DataFrame | None]:
    """Return the result with its gate record, and the pairs to judge if there are any."""
    result, candidates = _score_runs(evaluator, config, store, evaluation_date)
    run_records = result.manifest["runs"]
    history.validate_rerun(store, config, evaluation_date, run_records)

    loaders = [
        BaselineLoader(evaluator, config, store, evaluation_date, candidate)
        for candidate in candidates
    ]
    baselines: list[Baseline] = []
    recent, summaries = {}, {}
    for run, loader in zip(run_records, loaders, strict=True):
        recent[run] = lost_queries.read_recent_nights(loader.previous_result, run, loader.min_date)
        run_baselines = compare_with_baselines(loader, recent[run])
        baselines += run_baselines
        summary = lost_queries.summarize_night(result, run, str(evaluation_date), run_baselines)
        summaries[run] = [*recent[run], summary][-lost_queries.RECENT_NIGHT_COUNT :]
    outcome = run_checks(
        config,
        result,
        baselines,
        recent,
        removed_runs=history.find_removed_runs(store, evaluation_date, run_records),
        missing_splits=history.find_missing_splits(store, config, evaluation_date, run_records),
    )

    undecided_checks = [
        check for check in outcome.checks if check["status"] == CheckStatus.UNDECIDED
    ]
    pairs_to_judge = None
    if undecided_checks:
        pairs_to_judge = select_pairs_to_judge(evaluator, result, baselines, undecided_checks)
    pair_count = 0 if pairs_to_judge is None else pairs_to_judge.count()

    notes = history.list_notes(store, config, evaluation_date, run_records)
    notes += [
        f"{run} clearly beat its anchor, so this night is its new anchor."
        for run in outcome.new_anchors
    ]
    if undecided_checks and pair_count and not result.judges_non_relevant:
        notes.append(CLICKS_HINT)
    for run in outcome.new_anchors:
        summaries[run][-1]["changes"] = {}  # A real gain is no noise.
    ranking_tables = build_ranking_tables(evaluator.engine, loaders)
    gate_record: GateRecord = {
        "date": str(evaluation_date),
        "verdict": outcome.verdict.value,
        "checks": outcome.checks,
        "baselines": _build_baseline_records(config, baselines, outcome.checks),
        "notes": notes,
        "testing": asdict(config.significance),
        "configured": [check.to_record() for check in config.checks],
        "min_overlap": config.min_overlap,
        "estimates": result.estimates,
        "pairs_to_judge": pair_count,
        "recent": summaries,
        "carried": ranking_tables.carried,
        "new_anchors": outcome.new_anchors,
    }
    result = _attach_gate_data(result, gate_record, outcome.comparison_rows, ranking_tables)
    return result, pairs_to_judge if pair_count else None


def _build_baseline_records(
    config: NightlyConfig, baselines: Sequence[Baseline], checks: Sequence[CheckRecord]
) -> list[BaselineRecord]:
    """Return the stored baselines. Causes are found for the one that explains a run's failure."""
    explained_labels: dict[str, str | None] = {}
    for check in checks:  # worst first
        if check["status"] not in (CheckStatus.PASS, CheckStatus.NO_BASELINE):
            explained_labels[check["run"]] = explained_labels.get(check["run"]) or check["baseline"]
    records = []
    for baseline in baselines:
        if baseline.run in explained_labels and baseline.deltas:
            explained_labels[baseline.run] = explained_labels[baseline.run] or baseline.label
        with_causes = explained_labels.get(baseline.run) == baseline.label
        records.append(baseline.to_record(config.get_checks(baseline.run), with_causes))
    return records


def _create_evaluator(engine: Engine, config: NightlyConfig, evaluation_date: date) -> RunEvaluator:
    checked_measures = [check.measure for check in config.checks if check.measure]
    sources = {
        key: substitute_date(source, evaluation_date) for key, source in config.sources.items()
    }
    settings = replace(config.settings, exclude=sources.get("exclude"))
    return create_evaluator(
        engine,
        sources["qrels"],
        settings,
        queries=sources.get("queries"),
        extra_measures=checked_measures,
        model_qrels=sources.get("model_qrels"),
    )


def _score_runs(
    evaluator: RunEvaluator, config: NightlyConfig, store: Store, evaluation_date: date
) -> tuple[Result, list[ComparedRun]]:
    """Return the result and each run with its rankings.

    The result's run records also hold what a later date needs to find and rescore each run.
    """
    sources = {
        name: substitute_date(source, evaluation_date) for name, source in config.runs.items()
    }
    datasets = evaluator.load_runs(sources, will_reread=True)
    result = evaluator.evaluate_datasets(
        datasets,
        partial(history.open_previous_result, store, evaluation_date),
        config.ranking_depth,
    )
    result = checkpoint_result(result)
    run_records: dict[str, RunRecord] = {}
    for run, dataset in datasets.items():
        query_ids = select_query_ids(result.get_scores(run), result.rankings_by_run[run])
        fingerprint = compute_run_fingerprint(dataset)
        location = dataset.snapshot.location or None
        if location is None and is_path(sources[dataset.origin].source):
            location = dataset.source_name
        run_records[run] = {
            **result.manifest["runs"][run],
            "location": location,
            "origin": dataset.origin,
            "fingerprint": fingerprint,
            "query_set": compute_fingerprint(query_ids),
            "repeats": history.count_unchanged_days(store, evaluation_date, run, fingerprint),
        }
    result = replace(result, manifest={**result.manifest, "runs": run_records})
    return result, [ComparedRun(run, result, run, evaluator=evaluator) for run in datasets]


def _attach_gate_data(
    result: Result,
    gate_record: GateRecord,
    comparison_rows: Sequence[Row],
    ranking_tables: RankingTables,
) -> Result:
    """Return `result` with `gate_record`, and the tables that only a night has."""
    tables = dict(result.tables)
    if comparison_rows:
        tables["comparison"] = pa.Table.from_pylist(comparison_rows, COMPARISON_SCHEMA)
    judged_query_count = next(iter(result.coverage.values()))["queries_judged"]
    manifest: Manifest = {
        **result.manifest,
        "rows": {
            **result.manifest["rows"],
            "judgments": judged_query_count,
            **ranking_tables.row_counts,
        },
        "night": gate_record,
    }
    assert result.judgment_fingerprints is not None
    frames = {**result.frames, "judgments": result.judgment_fingerprints, **ranking_tables.frames}
    return replace(result, manifest=manifest, frames=frames, tables=tables)
