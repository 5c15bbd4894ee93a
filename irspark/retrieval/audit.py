"""An audit: a fixed random sample of the queries, which people judge in full.

Each query gets a sample key from its id and the seed, and the lowest keys are audited. So the
sample stays the same from one date to the next, except for queries that are added or removed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import alias_columns, collect_checked
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.measures import Measure
from irspark.measures.depth import get_judged_depth
from irspark.results.manifest import Manifest, Row
from irspark.results.retrieval import Result, filter_by_run
from irspark.retrieval.query_counts import format_count_name
from irspark.retrieval.result_builder import ScoredRun
from irspark.retrieval.summary import SUMMARY_SCHEMA
from irspark.stats.prediction_powered import Estimate, estimate_mean

_ALPHA = 0.05
_AUDIT_SCHEMA = pa.schema(
    {"run": pa.string(), "query_id": pa.string(), "depth": pa.int64(), "gaps": pa.int64()}
)
_ESTIMATES_SCHEMA = pa.schema(
    [
        *SUMMARY_SCHEMA,
        *pa.schema(dict.fromkeys(["low", "high", "model_weight"], pa.float64())),
        *pa.schema(dict.fromkeys(["depth", "gaps"], pa.int64())),
    ]
)


class _EstimateRow(TypedDict):
    """A row of the `estimates` table. The optional values are None until the audit is complete."""

    run: str
    measure: str
    average: str
    value: float | None
    queries: int
    field: str
    low: float | None
    high: float | None
    model_weight: float | None
    depth: int  # the rank down to which the measure needs judgments
    gaps: int  # the number of unjudged pairs down to `depth`


def build_sample_key(query: str, seed: int) -> Column:
    """Return a number from 0 to 1 for the id in the column `query`, the same on every engine."""
    hashed = F.xxhash64(F.concat(F.lit(f"{seed}:"), F.col(query)))
    return F.shiftright(hashed, 11).cast("double") / 2.0**53 + 0.5


def sample_queries(queries: DataFrame, settings: Settings) -> DataFrame:
    """Return the audited rows of `queries`, which has one row for each `query`."""
    assert settings.audit
    return queries.orderBy(build_sample_key("query", settings.seed), "query").limit(settings.audit)


def _collect_sample(queries: DataFrame, settings: Settings) -> list[Any]:
    stored = sample_queries(queries, settings).withColumn("stored", F.col("query").cast("binary"))
    rows = sorted(collect_checked(stored))
    if row := next((row for row in rows if row.query.encode() != row.stored), None):
        raise InputError(
            ErrorCode.INVALID_ENCODING,
            "{option:audit} lists the ids of its queries, and the id {value} (in hexadecimal) is "
            "not valid UTF-8. Write the ids as UTF-8 strings.",
            value=row.stored.hex(),
        )
    return rows


def _select_estimable(measures: Sequence[Measure]) -> list[Measure]:
    return [
        measure
        for measure in measures
        if measure.family.average == "macro" and not measure.family.measures_coverage
    ]


def list_audit_depths(measures: Sequence[Measure]) -> list[int]:
    return sorted(set(map(get_judged_depth, _select_estimable(measures))))


def get_unjudged_counts(result: Result, run: str, depth: int) -> dict[str, int]:
    """Return the number of unjudged documents of each audited query, down to `depth`."""
    rows = result.tables["audit"].to_pylist()
    return {
        row["query_id"]: row["gaps"] for row in rows if (row["run"], row["depth"]) == (run, depth)
    }


def select_answered(scores: DataFrame) -> DataFrame:
    """Omit unanswered queries, because those without judgments cannot be counted."""
    return scores.where(F.col("tp") + F.col("fp") > 0)


def estimate_means(
    engine: Engine,
    audited: Sequence[str],
    human_scores: DataFrame,
    model: DataFrame | None,
    fields: Sequence[str],
    alpha: float,
) -> dict[str, Estimate]:
    """Estimate each field's mean over all queries from the `audited` ones.

    A query that `human_scores` lacks scores 0, and one that `model` lacks gets no correction.
    """
    sample = engine.create_dataframe(pa.table({"query_id": audited}))

    def collect_scores(frame: DataFrame) -> dict[str, Row]:
        sampled = collect_checked(frame.select("query_id", *fields).join(sample, "query_id"))
        return {row.query_id: row.asDict() for row in sampled}

    judged, labelled, means = collect_scores(human_scores), {}, {}
    if model is not None:
        labelled = collect_scores(model)
        means = (
            model.agg(*alias_columns({name: F.avg(name) for name in fields})).collect()[0].asDict()
        )
    return {
        name: estimate_mean(
            [judged[query][name] if query in judged else 0.0 for query in audited],
            [
                labelled[query][name] - means[name] if query in labelled else 0.0
                for query in audited
            ],
            alpha,
        )
        for name in fields
    }


def add_audit(
    result: Result, runs: Mapping[str, ScoredRun], measures: Sequence[Measure], settings: Settings
) -> Result:
    columns = {k: format_count_name("_unjudged", k) for k in list_audit_depths(measures)}
    audit_rows = [
        {"run": name, "query_id": row.query, "depth": k, "gaps": row[column]}
        for name, run in runs.items()
        for row in _collect_sample(run.served_queries.select("query", *columns.values()), settings)
        for k, column in columns.items()
    ]
    result = replace(
        result, tables={**result.tables, "audit": pa.Table.from_pylist(audit_rows, _AUDIT_SCHEMA)}
    )
    rows = [
        row
        for name in runs
        for row in _build_estimate_rows(result, name, _select_estimable(measures))
    ]
    manifest: Manifest = {
        **result.manifest,
        "rows": {**result.manifest["rows"], "audit": len(audit_rows), "estimates": len(rows)},
        "notices": [*result.notices, *_list_warnings(rows, settings)],
    }
    tables = {**result.tables, "estimates": pa.Table.from_pylist(rows, _ESTIMATES_SCHEMA)}
    return replace(result, manifest=manifest, tables=tables)


def _build_estimate_rows(
    result: Result, run: str, measures: Sequence[Measure]
) -> list[_EstimateRow]:
    unjudged_counts = {k: get_unjudged_counts(result, run, k) for k in list_audit_depths(measures)}
    audited = list(next(iter(unjudged_counts.values())))
    complete_fields = [
        measure.field
        for measure in measures
        if not any(unjudged_counts[get_judged_depth(measure)].values()) and len(audited) > 1
    ]
    model = None
    if "model_qrels" in result.manifest:
        model = select_answered(filter_by_run(result.frames["model_per_query"], run))
    estimates = {}
    if complete_fields:
        estimates = estimate_means(
            result.engine, audited, result.get_scores(run), model, complete_fields, _ALPHA
        )
    rows = []
    for measure in measures:
        depth = get_judged_depth(measure)
        estimate = estimates.get(measure.field)
        rows.append(
            _EstimateRow(
                run=run,
                measure=measure.name,
                average="audit",
                value=estimate.value if estimate else None,
                queries=len(audited),
                field=measure.field,
                low=estimate.low if estimate else None,
                high=estimate.high if estimate else None,
                model_weight=estimate.model_weight if estimate else None,
                depth=depth,
                gaps=sum(unjudged_counts[depth].values()),
            )
        )
    return rows


def _list_warnings(rows: Sequence[_EstimateRow], settings: Settings) -> list[str]:
    pending_measures: dict[tuple[str, int, int], list[str]] = {}
    for row in rows:
        if row["gaps"]:
            pending_measures.setdefault((row["run"], row["depth"], row["gaps"]), []).append(
                row["measure"]
            )
    seed = f" --seed {settings.seed}" if settings.seed else ""
    return [
        f"{run}: the audit has {gaps:,} unjudged pairs left, so there is "
        f"no estimate of {', '.join(names)}. They are the pairs that explain lists with "
        f"--unjudged {depth} --audit {settings.audit}{seed}."
        for (run, depth, gaps), names in pending_measures.items()
    ]
