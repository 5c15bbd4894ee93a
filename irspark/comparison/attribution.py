"""Attribution of a change in a measure to slices and to causes.

The causes' contributions sum to the overall change, and so do those of one column's slices.
`causes.py` splits a query's change among the causes.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import Row as SparkRow
from pyspark.sql import functions as F

from irspark.comparison.causes import DOCUMENT_CAUSES, CauseAnalyzer
from irspark.comparison.delta import TIE_TOLERANCE
from irspark.comparison.paired_scores import SIDES, PairedScores, select_slice_value
from irspark.comparison.sample import QuerySample
from irspark.dataframe_utils import alias_columns, collect_checked
from irspark.measures import Measure
from irspark.measures.depth import TOP_DEPTH, get_required_depth
from irspark.measures.parser import parse_measure
from irspark.results.gate_records import (
    Attribution,
    Contribution,
    GroupAttribution,
    MovedDocument,
    SliceAttribution,
)

MAX_SLICES = 30  # per column; those with the largest contributions are kept
CAUSE_DESCRIPTIONS = {
    "unanswered": "unanswered queries",
    "lost": "documents lost",
    "gained": "documents gained",
    "reordered": "reordering",
    "unjudged": "unjudged documents",
    "unexplained": "deeper ranks or changed labels",
    "resized": "lists that got shorter or longer",  # only in format 1
}
_MAX_NAMED_SLICES = 3
_MAX_SHARED_REMAINDER = 0.25  # as a fraction of the documents' parts


def attribute_changes(
    paired: PairedScores,
    averages: Sequence[tuple[Measure, str]],
    by: Sequence[str],
    sample: QuerySample | None,
) -> list[Attribution]:
    """Attribute the change in each (measure, average) to causes, and to the slices of `by`.

    The causes are omitted without a `sample`.
    """
    measures = list({measure.name: measure for measure, _ in averages}.values())
    frame, documents = paired.frame, []
    if sample and f"old_shown_{TOP_DEPTH}" in frame.columns:
        analyzer = CauseAnalyzer(sample, max(TOP_DEPTH, *map(get_required_depth, measures)))
        parts = analyzer.compute_parts(measures)
        parts = sample.queries.select("query_id", "probability").join(parts, "query_id")
        frame = parts.join(frame, "query_id", "right")
        change = F.col(f"change_{paired.get_measure_index(measures[0])}")
        is_regressed = change > 0 if measures[0].family.lower_is_better else change < 0
        documents = analyzer.find_moved_documents(
            is_regressed, sample.scorer.settings.relevance_level
        )
    return [
        _attribute_change(
            paired,
            frame,
            measure,
            average,
            by,
            documents if measure.name == measures[0].name else [],
        )
        for measure, average in averages
    ]


def _attribute_change(
    paired: PairedScores,
    frame: DataFrame,
    measure: Measure,
    average: str,
    by: Sequence[str],
    documents: list[MovedDocument],
) -> Attribution:
    """`frame` is `paired.frame`, with each sampled query's causes if they were computed."""
    index = paired.get_measure_index(measure)
    weight = paired.get_weight(average == "weighted")
    delta = F.col(f"change_{index}")
    aggregates = {
        "query_count": F.count("*"),
        "weight_sum": F.sum(weight),
        "baseline_sum": F.sum(F.col(f"old_{index}") * weight),
        "delta_sum": F.sum(delta * weight),
    }
    causes = _build_cause_parts(measure, delta) if "probability" in frame.columns else {}
    for cause, (part, multiplier) in causes.items():
        aggregates[f"{cause}_delta_sum"] = F.sum(part * multiplier * weight)
        is_counted = part.isNotNull() if cause == "unanswered" else F.abs(part) > TIE_TOLERANCE
        aggregates[f"{cause}_query_count"] = F.sum(F.when(is_counted, multiplier))

    # Column number 0 is the overall group, and number n is the column by[n - 1].
    slice_values = [F.lit(""), *map(select_slice_value, enumerate(by))]
    exploded = frame.select("*", F.posexplode(F.array(*slice_values)).alias("column", "slice"))
    rows = collect_checked(exploded.groupBy("column", "slice").agg(*alias_columns(aggregates)))
    overall, *slice_rows = sorted(
        rows, key=lambda row: (row.column, -abs(row.delta_sum or 0), row.slice)
    )

    slices: list[SliceAttribution] = []
    for column_number, column_rows in groupby(slice_rows, lambda row: row.column):
        weighted_rows = [row for row in column_rows if row.weight_sum]
        slices += [
            {
                "by": by[column_number - 1],
                "slice": row.slice,
                "queries": row.query_count,
                "share": row.weight_sum / overall.weight_sum,
                "part": row.delta_sum / overall.weight_sum,
                **_summarize_group(row, causes),
            }
            for row in weighted_rows[:MAX_SLICES]
        ]
    return {
        "measure": measure.name,
        "average": average,
        **_summarize_group(overall, causes),
        "slices": slices,
        "documents": documents,
    }


def describe_attribution(
    attribution: Attribution, run: str, baseline: str, within: SliceAttribution | None = None
) -> list[str]:
    """Return sentences that describe `attribution`, or only its slice `within` if provided.

    Return an empty list if the change is a tie.
    """
    group: GroupAttribution = within or attribution
    change = group["change"]
    if abs(change) <= TIE_TOLERANCE:
        return []
    measure = attribution["measure"]
    if attribution["average"] == "weighted":
        measure = f"weighted {measure}"
    slice_clause = f" for {within['by']} = {within['slice'][:60]}" if within else ""
    direction = "fell" if change < 0 else "rose"
    sentences = [
        f"The {measure} of {run}{slice_clause} {direction} by {abs(change):.4f} against {baseline}."
    ]
    if not within:
        if is_improvement(attribution):
            sentences += _describe_regressed_slice(attribution)
        sentences += _describe_dominant_slices(attribution)
    elif within["part"] * attribution["change"] > 0:
        fraction = _format_fraction(within["part"] / attribution["change"])
        sentences.append(
            f"That slice has {within['share']:.0%} of the {_get_unit(attribution)}, "
            f"and {fraction} of the overall change."
        )
    if group["kinds"]:
        sentences.append(_describe_causes(group, is_slice=bool(within)))
    if not is_improvement({**attribution, **group}):
        sentences += map(_describe_moved_document, attribution.get("documents", []))
    return sentences


def is_improvement(row: Mapping[str, Any]) -> bool:
    """Return whether the "change" of `row` is in the better direction for its "measure"."""
    change: float = row["change"]
    return (change < 0) == parse_measure(row["measure"]).family.lower_is_better


def _summarize_group(row: SparkRow, causes: Iterable[str]) -> GroupAttribution:
    """Convert the sums of one slice, or of all queries, to means and contributions by cause."""
    weight_sum, delta_sum = row.weight_sum or 1.0, row.delta_sum or 0.0
    sums = {cause: row[f"{cause}_delta_sum"] or 0.0 for cause in causes}
    if sums:
        # Sampling leaves a small remainder, which is shared by magnitude.
        remainder = delta_sum - sum(sums.values())
        sizes = {cause: abs(sums[cause]) for cause in DOCUMENT_CAUSES}
        if (
            abs(remainder)
            > _MAX_SHARED_REMAINDER * sum(sizes.values()) + TIE_TOLERANCE * weight_sum
        ):
            sums["unexplained"] = remainder
        elif any(sizes.values()):
            for cause, size in sizes.items():
                sums[cause] += remainder * size / sum(sizes.values())
    contributions: dict[str, Contribution] = {
        cause: {
            "part": total / weight_sum,
            "queries": round(row.asDict().get(f"{cause}_query_count") or 0),
        }
        for cause, total in sums.items()
    }
    return {
        "baseline_value": (row.baseline_sum or 0.0) / weight_sum,
        "change": delta_sum / weight_sum,
        "kinds": contributions,
    }


def _build_cause_parts(measure: Measure, delta: Column) -> dict[str, tuple[Column, Column]]:
    """Return each cause's part of a query's change, and how many queries that query stands for."""
    baseline_shown, candidate_shown = (F.col(f"{side}_shown_{TOP_DEPTH}") for side in SIDES)
    is_unanswered = F.coalesce((baseline_shown == 0) != (candidate_shown == 0), F.lit(False))
    parts = {"unanswered": (F.when(is_unanswered, delta), F.lit(1.0))}
    for cause in DOCUMENT_CAUSES:
        part = F.when(~is_unanswered, F.col(f"{cause}_{measure.field}"))
        parts[cause] = part, 1 / F.col("probability")
    return parts


def _describe_causes(group: GroupAttribution, is_slice: bool) -> str:
    """List the causes of the change of `group` with their parts, the main one first."""
    causes, change = group["kinds"], group["change"]
    descriptions = {}
    for cause in sorted(causes, key=lambda cause: -causes[cause]["part"] / change):
        part = causes[cause]["part"]
        if abs(part / change) >= 0.005:
            count = f" ({causes[cause]['queries']:,} of them)" if cause == "unanswered" else ""
            descriptions[f"{CAUSE_DESCRIPTIONS[cause]}{count}"] = part
    determiner = "its" if is_slice else "the"
    if len(descriptions) == 1:
        return f"All of {determiner} change comes from {next(iter(descriptions))}."
    listing = ", ".join(f"{part:+.4f} from {name}" for name, part in descriptions.items())
    return f"The parts of {determiner} change are {listing}."


def _describe_moved_document(document: MovedDocument) -> str:
    counts = (
        f"{document['queries']:,} of the {document['regressed_queries']:,} queries that got worse"
    )
    name = f"The document {document['doc_id'][:80]}"
    if document["movement"] == "rose":
        return f"{name} rose to the top ranks in {counts}, as if it were pinned."
    return f"{name} vanished from the top results in {counts}."


def _describe_dominant_slices(attribution: Attribution) -> Iterator[str]:
    """Name each column's slices whose fraction of the change far exceeds that of the queries."""
    for column, rows in groupby(attribution["slices"], lambda row: row["by"]):
        change_fractions, query_fractions = {}, {}
        for row in rows:
            change_fractions[row["slice"]] = row["part"] / attribution["change"]
            query_fractions[row["slice"]] = row["share"]
        excess = {name: change_fractions[name] - query_fractions[name] for name in query_fractions}
        largest = sorted(excess, key=excess.__getitem__, reverse=True)[:_MAX_NAMED_SLICES]
        selected = [name for name in largest if excess[name] > 0.1]
        change_fraction = sum(change_fractions[name] for name in selected)
        query_fraction = sum(query_fractions[name] for name in selected)
        if change_fraction - query_fraction >= 0.25:
            names = ", ".join(name[:60] for name in selected)
            yield (
                f"{column} = {names} has {query_fraction:.0%} of the {_get_unit(attribution)}, "
                f"and {_format_fraction(change_fraction)} of the change."
            )


def _describe_regressed_slice(attribution: Attribution) -> list[str]:
    """Name the regressed slice with the largest contribution, which an overall gain can hide."""
    regressed = [
        row
        for row in attribution["slices"]
        if row["change"] and not is_improvement({**attribution, **row})
    ]
    if not regressed:
        return []
    worst = max(regressed, key=lambda row: abs(row["part"]))
    return [
        f"However, for {worst['by']} = {worst['slice'][:60]} it changed by {worst['change']:+.4f}."
    ]


def _get_unit(attribution: Attribution) -> str:
    return "weight" if attribution["average"] == "weighted" else "queries"


def _format_fraction(fraction: float) -> str:
    return "all" if fraction >= 0.995 else f"{fraction:.0%}"
