"""A model's labels: the runs' scores on them alone, and their agreement with human labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.dataframe_utils import add_null_columns, alias_columns, collect_checked, union_all
from irspark.datasets import Qrels
from irspark.engine import Engine
from irspark.measures.scorer import Scorer
from irspark.results.manifest import Manifest
from irspark.results.retrieval import Result
from irspark.retrieval.result_builder import ScoredRun, union_runs
from irspark.stats.agreement import compute_kappa, compute_slope

_MAX_GRADE_CLASS = 100.0

GradeCounts = Sequence[tuple[float, float, int]]  # human grade, model grade, pair count


class Agreement(TypedDict):
    shared_pairs: int
    agreement: float | None
    kappa: float | None
    relevance_kappa: float | None
    slope: float | None
    relevance_slope: float | None


def compute_agreement(engine: Engine, human: Qrels, model: Qrels, level: float) -> Agreement:
    """Compare the labels as grades rounded to integers, and as relevant or not at `level`."""
    sides = [
        add_null_columns(
            dataset.frame.withColumnRenamed("grade", column), **{other_column: "double"}
        )
        for dataset, column, other_column in (
            (human, "people", "model"),
            (model, "model", "people"),
        )
    ]
    pairs = (
        engine.partition_by_query(union_all(sides), human.is_small and model.is_small)
        .groupBy("query", "doc")
        .agg(F.max("people").alias("people"), F.max("model").alias("model"))
    )
    classes: dict[str, Column] = {}
    for side in ("people", "model"):
        bounded = F.greatest(F.least(side, F.lit(_MAX_GRADE_CLASS)), F.lit(0.0))
        classes |= {f"{side}_grade": F.rint(bounded), f"{side}_relevant": F.col(side) >= level}
    grade_counts = collect_checked(pairs.dropna().groupBy(*alias_columns(classes)).count())
    graded, binary = (
        [(row[f"people_{scale}"], row[f"model_{scale}"], row["count"]) for row in grade_counts]
        for scale in ("grade", "relevant")
    )
    shared_count = sum(row["count"] for row in grade_counts)
    return {
        "shared_pairs": shared_count,
        "agreement": _count_agreeing(graded) / shared_count if shared_count else None,
        "kappa": _compute_kappa(graded),
        "relevance_kappa": _compute_kappa(binary),
        "slope": compute_slope(graded),
        "relevance_slope": compute_slope(binary),
    }


def _count_agreeing(grade_counts: GradeCounts) -> int:
    return sum(
        count for human_grade, model_grade, count in grade_counts if human_grade == model_grade
    )


def _compute_kappa(grade_counts: GradeCounts) -> float | None:
    """Return Cohen's kappa, or None if the human grades are constant, which would force it to 0."""
    human: Counter[float] = Counter()
    model: Counter[float] = Counter()
    for human_grade, model_grade, count in grade_counts:
        human[human_grade] += count
        model[model_grade] += count
    margins = ([counts[grade] for grade in human | model] for counts in (human, model))
    return compute_kappa(_count_agreeing(grade_counts), *margins) if len(human) > 1 else None


def add_model_scores(
    result: Result,
    model: Qrels,
    runs: Mapping[str, ScoredRun],
    scorer: Scorer,
    label_agreement: Agreement,
) -> Result:
    first_run = next(iter(runs.values()))
    query_count = first_run.query_count
    scores = union_runs(
        result.engine, {name: run.select_scores(scorer) for name, run in runs.items()}, query_count
    )
    manifest: Manifest = {
        **result.manifest,
        "model_qrels": {**first_run.build_qrels_record(model), **label_agreement},
        "rows": {
            **result.manifest["rows"],
            "model_per_query": sum(run.query_count for run in runs.values()),
        },
        "notices": [*result.notices, _describe_agreement(label_agreement)],
    }
    return replace(
        result,
        manifest=manifest,
        frames={**result.frames, "model_per_query": scores},
        inputs=[*result.inputs, *filter(None, [model.snapshot.location])],
        live_snapshots=result.live_snapshots and [*result.live_snapshots, model.snapshot],
    )


def _describe_agreement(label_agreement: Agreement) -> str:
    if not label_agreement["shared_pairs"]:
        return "No pair has both a model label and a human judgment, so their agreement is unknown."
    kappa = (
        ""
        if label_agreement["kappa"] is None
        else f"; Cohen's kappa is {label_agreement['kappa']:.2f}"
    )
    return (
        f"The model's labels agree with human judgments on {label_agreement['agreement']:.1%} of "
        f"{label_agreement['shared_pairs']:,} shared pairs{kappa}."
    )
