"""Selecting the query-document pairs whose grades would resolve an undecided verdict."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.operands import ComparedRun
from irspark.dataframe_utils import union_all
from irspark.measures.depth import TOP_DEPTH, get_judged_depth
from irspark.measures.parser import parse_measure
from irspark.nightly.baselines.comparison import Baseline
from irspark.results.gate_records import CheckRecord
from irspark.results.retrieval import Result
from irspark.retrieval import pooling
from irspark.retrieval.audit import build_sample_key
from irspark.retrieval.evaluator import RunEvaluator

PAIRS_DIRECTORY = "to_judge"
PAIR_SORT_COLUMNS = ("lot", "query_id", "rank", "doc_id")
# With more queries, the pairs of about this many are listed. That is enough for any audit.
MAX_LISTED_QUERIES = 20_000


def describe_next_step(pair_count: int, pairs_location: str | None) -> str:
    """Return the instructions for resolving an undecided verdict."""
    if not pair_count:
        return (
            "No further judgment of the stored rankings would decide it. Enlarge any audit, or "
            "accept the night if its results are correct."
        )
    problem = "Unjudged documents could explain or hide a drop."
    return (
        f"{problem} Judge the {pair_count:,} pairs in {pairs_location}, add the grades to the "
        "qrels, and run the night again. Or set model_qrels or audit, as "
        "docs/guides/resolve-an-undecided-verdict.md shows. If the qrels were not pooled from "
        'either run, set unjudged_as = "irrelevant".'
    )


def select_pairs_to_judge(
    evaluator: RunEvaluator,
    candidate: Result,
    baselines: Sequence[Baseline],
    undecided_checks: Sequence[CheckRecord],
) -> DataFrame:
    """Return the unjudged top documents of the runs and baselines in `undecided_checks`.

    Both operands are pooled, because judging only one would favour it. The `lot` column is the
    audit's sampling key, so the audited queries sort first.
    """
    engine, lot = evaluator.engine, build_sample_key("query_id", evaluator.settings.seed)
    query_count = max(map(candidate.get_query_count, candidate.runs))
    queries = candidate.per_query.select("query_id").where(lot * query_count < MAX_LISTED_QUERIES)
    if candidate.audit:
        audited_queries = pa.table({"query_id": candidate.tables["audit"]["query_id"].unique()})
        queries = queries.union(engine.create_dataframe(audited_queries))
    queries = engine.cache_scope.checkpoint(queries.distinct())

    comparisons = {(check["run"], check["baseline"]) for check in undecided_checks}
    operands: dict[tuple[str, str], ComparedRun] = {}
    for baseline in baselines:
        if baseline.resolver and (baseline.run, baseline.label) in comparisons:
            operands[baseline.run, ""] = baseline.resolver.candidate
            operands[baseline.run, baseline.label] = baseline.resolver.baseline
    measures = [parse_measure(check["measure"]) for check in undecided_checks if check["measure"]]
    depth = max(TOP_DEPTH, *map(get_judged_depth, measures))
    pools = [
        rankings.documents.where(F.col("rank") <= depth)
        .groupBy(F.col("query_id").alias("query"), F.col("doc_id").alias("doc"))
        .agg(F.min("rank").alias("rank"))
        for operand in operands.values()
        if (rankings := operand.load_rankings(queries, depth))
    ]
    return pooling.select_unjudged_pairs(evaluator, union_all(pools)).withColumn("lot", lot)
