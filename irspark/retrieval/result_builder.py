"""Building a result from scored runs, with its slices and its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import format_fingerprint, union_all
from irspark.datasets import Qrels, Run
from irspark.datasets.query_attributes import MISSING_SLICE_VALUE, REQUESTS_COLUMN, QueryAttributes
from irspark.datasets.rater_aggregation import format_rater_agreement
from irspark.engine import Engine
from irspark.measures.scorer import Scorer
from irspark.ranking.sql.join import REQUEST_COUNT
from irspark.results.manifest import Coverage, Manifest, QrelsRecord, RunRecord
from irspark.results.provenance import build_origin_record, build_source_record, build_version_stamp
from irspark.results.rankings import Rankings
from irspark.results.retrieval import Result
from irspark.retrieval import slices
from irspark.retrieval.diagnostic_aggregates import FINGERPRINT, is_counted, is_judged, is_served
from irspark.retrieval.diagnostics import RunDiagnostics
from irspark.retrieval.per_query import select_scores
from irspark.retrieval.summary import (
    SLICES_SCHEMA,
    SUMMARY_SCHEMA,
    SummaryAggregates,
    SummaryMetrics,
)

_ROWS_PER_FILE = 500_000


@dataclass(frozen=True)
class ScoredRun:
    dataset: Run
    metrics: SummaryMetrics
    diagnostics: RunDiagnostics
    lists: DataFrame  # as `diagnostics.frame`, but with a row for each request if the run has them
    backend_name: str
    settings: Settings
    rankings: Rankings | None = None

    @property
    def served_queries(self) -> DataFrame:
        """A row per query, judged or not: `query`, the measures, and the counts behind them."""
        return self.diagnostics.frame.where(is_served(self.settings))

    @property
    def frame(self) -> DataFrame:
        """The queries that count towards the means."""
        return self.diagnostics.frame.where(is_counted(self.settings))

    @property
    def judged_queries(self) -> DataFrame:
        """Every judged query, including those that `missing = "skip"` leaves out."""
        return self.diagnostics.frame.where(is_judged())

    @property
    def query_count(self) -> int:
        return int(self.diagnostics.judged_totals["t"])

    def select_scores(self, scorer: Scorer) -> DataFrame:
        return select_scores(self.frame, scorer, self.dataset.has_requests)

    def build_run_record(self) -> RunRecord:
        return {
            **build_source_record(self.dataset, self.diagnostics.counts["listed"]),  # type: ignore[typeddict-item]
            "order": self.dataset.order,
            "path": self.backend_name,
            "curve": self.metrics.curve,
        }

    def build_qrels_record(self, qrels: Qrels) -> QrelsRecord:
        return {
            **build_source_record(qrels, self.diagnostics.counts["judgments"]),  # type: ignore[typeddict-item]
            "fingerprint": format_fingerprint(self.diagnostics.judged_totals["fingerprint"]),
            "non_relevant": self.diagnostics.judged_totals["non_relevant"],
            "top_grade": self.diagnostics.judged_totals["top"],
        }


def union_runs(engine: Engine, frames: Mapping[str, DataFrame], query_count: int) -> DataFrame:
    """Return one frame with a `run` column, from a frame for each run's name."""
    named_frames = [frame.select(F.lit(name).alias("run"), "*") for name, frame in frames.items()]
    file_count = 1 + query_count * len(frames) // _ROWS_PER_FILE
    return engine.union_and_coalesce(named_frames, file_count)


def build_result(
    engine: Engine,
    qrels: Qrels,
    runs: Mapping[str, ScoredRun],
    scorer: Scorer,
    settings: Settings,
    attributes: QueryAttributes | None,
    exclusions: Qrels | None,
) -> Result:
    first_run = next(iter(runs.values()))
    judged_count = first_run.diagnostics.judged_totals["queries"]
    scores = {name: run.select_scores(scorer) for name, run in runs.items()}
    frames = _separate_counts(union_runs(engine, scores, judged_count), scorer)
    has_weight_column = attributes is not None and "weight" in attributes.frame.columns
    weighs_requests = bool(settings.weight) and not has_weight_column
    if attributes or weighs_requests:
        request_counts = _count_requests(runs, weighs_requests or settings.missing == "skip")
        frames["queries"] = slices.join_query_attributes(
            engine, request_counts, attributes.frame if attributes else None, settings
        )

    summary_rows, slice_rows, coverage = [], [], {}
    for name, run in runs.items():
        summary = _summarize_run(run, frames.get("queries"), scorer, settings, weighs_requests)
        summary_rows += [{"run": name, **row} for row in summary.rows]
        slice_rows += [{"run": name, **row} for row in summary.slice_rows]
        coverage[name] = summary.coverage
    tables = {"summary": pa.Table.from_pylist(summary_rows, SUMMARY_SCHEMA)}
    if settings.by:
        tables["slices"] = pa.Table.from_pylist(slice_rows, SLICES_SCHEMA)

    run_only_slices = [
        column
        for index, column in enumerate(settings.by)
        if attributes and f"by_{index}" in attributes.run_only_columns
    ]
    scored_count = sum(run.query_count for run in runs.values())
    row_counts = {name: judged_count if name == "queries" else scored_count for name in frames}
    manifest = Manifest(
        **build_version_stamp(engine),  # type: ignore[typeddict-item]
        settings=settings.to_dict(),
        measures=[
            {"measure": measure.name, "field": measure.field, "parameters": measure.arguments}
            for measure in scorer.measures
        ],
        qrels=first_run.build_qrels_record(qrels),
        runs={name: run.build_run_record() for name, run in runs.items()},
        coverage=coverage,
        slices_of_runs=run_only_slices,
        weighs_requests=weighs_requests,
        notices=_list_warnings(qrels, runs, run_only_slices),
        rows=row_counts | {name: len(table) for name, table in tables.items()},
    )
    snapshots = [qrels.snapshot, *(run.dataset.snapshot for run in runs.values())]
    if attributes and attributes.snapshot:
        manifest["queries"] = build_origin_record(attributes.snapshot)
        snapshots.append(attributes.snapshot)
    if exclusions:
        fingerprint = exclusions.manifest_fields["fingerprint"]
        origin = build_origin_record(exclusions.snapshot)
        manifest["exclude"] = {**origin, "fingerprint": fingerprint}
        snapshots.append(exclusions.snapshot)
    return Result(
        engine,
        manifest,
        frames,
        tables,
        first_run.judged_queries.select(
            _select_query_id(), F.col(FINGERPRINT).alias("fingerprint")
        ),
        inputs=[snapshot.location for snapshot in snapshots if snapshot.location],
        live_snapshots=() if engine.supports_caching else snapshots,
        scores_by_run=scores,
        rankings_by_run={name: run.rankings for name, run in runs.items() if run.rankings},
    )


class _RunSummary(NamedTuple):
    rows: list[dict[str, Any]]
    slice_rows: list[dict[str, Any]]
    coverage: Coverage


def _summarize_run(
    run: ScoredRun,
    attributes: DataFrame | None,
    scorer: Scorer,
    settings: Settings,
    weighs_requests: bool,
) -> _RunSummary:
    """Add the weighted means and the slices, which need the queries' `attributes`."""
    rows, coverage = run.metrics.rows, run.diagnostics.compute_coverage()
    if not (settings.by or settings.weight):
        return _RunSummary(rows, [], coverage)
    assert attributes is not None
    judged = run.judged_queries.withColumn("query_id", _select_query_id()).join(
        attributes, "query_id"
    )
    if weighs_requests:
        judged = judged.withColumn("weight", F.col(REQUEST_COUNT) * 1.0)
    counted = judged.where(is_counted(settings))
    totals = SummaryAggregates(scorer, bool(settings.weight), summed=run.dataset.has_requests)
    if settings.weight:
        rows = totals.read_metrics(counted.agg(*totals.columns).collect()[0].asDict()).rows
    slice_rows, coverage["slices"] = slices.summarize_slices(judged, counted, totals, settings)
    return _RunSummary(rows, slice_rows, coverage)


def _separate_counts(scores: DataFrame, scorer: Scorer) -> dict[str, DataFrame]:
    """Return the tables `per_query` and `counts`."""
    score_names = {
        "run",
        "query_id",
        REQUESTS_COLUMN,
        *(measure.field for measure in scorer.measures),
    }
    count_names = [name for name in scores.columns if name not in score_names]
    return {
        "per_query": scores.drop(*count_names),
        "counts": scores.select("run", "query_id", *count_names),
    }


def _count_requests(runs: Mapping[str, ScoredRun], sums_runs: bool) -> DataFrame:
    """Return each judged query's requests, in all runs if `sums_runs` and else in the first."""
    counts = [
        run.judged_queries.select(_select_query_id(), F.col(REQUEST_COUNT).alias(REQUESTS_COLUMN))
        for run in runs.values()
    ]
    if len(counts) > 1 and sums_runs:
        return (
            union_all(counts).groupBy("query_id").agg(F.sum(REQUESTS_COLUMN).alias(REQUESTS_COLUMN))
        )
    return counts[0]


def _list_warnings(
    qrels: Qrels, runs: Mapping[str, ScoredRun], run_only_slices: Sequence[str]
) -> list[str]:
    warnings = list(format_rater_agreement(qrels))
    for name, run in runs.items():
        if (excluded_count := run.dataset.manifest_fields.get("excluded_rows")) is not None:
            warnings.append(
                f"{name}: --exclude removed {excluded_count:,} rows from the run and "
                f"{qrels.manifest_fields['excluded_rows']:,} from the qrels."
            )
    if any(run.diagnostics.compute_coverage()["queries_unanswered"] for run in runs.values()):
        warnings += [
            f"Only the runs have the column {column}, so a query that they have never answered is "
            f"in the slice {MISSING_SLICE_VALUE}."
            for column in run_only_slices
        ]
    for name, run in runs.items():
        warnings += run.diagnostics.list_warnings(name, qrels, run.dataset)
    return warnings


def _select_query_id() -> Column:
    return F.col("query").alias("query_id")
