"""The queries whose documents a comparison inspects, to impute grades and to find causes.

Up to SAMPLE_SIZE queries, the sample has them all. Beyond that, a query is more likely to be
sampled if it has a large weight, a large change or a small slice, and it is weighted by the inverse
of its `probability`, so that sums over the sample estimate sums over all queries.
"""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.paired_scores import PairedScores
from irspark.dataframe_utils import safe_divide
from irspark.results.rankings import Rankings
from irspark.retrieval.audit import build_sample_key
from irspark.retrieval.rescoring import RankingScorer

SAMPLE_SIZE = 4000
_SLICE_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class QuerySample:
    queries: DataFrame  # rows of `PairedScores.frame`, with their `probability`
    baseline: Rankings
    candidate: Rankings
    judgments: DataFrame
    scorer: RankingScorer
    is_fully_judged: bool  # whether a document with no label is known not to be relevant


def sample_paired_queries(paired: PairedScores) -> DataFrame:
    """Return the sampled rows of `paired.frame`, with their `probability`."""
    frame = paired.frame
    sizes = [F.lit(1.0), F.abs("change_0")]
    if "weight" in frame.columns:
        sizes.append(F.coalesce("weight", F.lit(0.0)))
    (totals,) = frame.agg(
        *(F.sum(size).alias(f"total_{index}") for index, size in enumerate(sizes))
    ).collect()
    if (totals[0] or 0) <= SAMPLE_SIZE:
        return frame.withColumn("probability", F.lit(1.0))
    probabilities = [
        safe_divide(size * SAMPLE_SIZE, total) for size, total in zip(sizes, totals, strict=True)
    ]
    for column in [name for name in frame.columns if name.startswith("by_")]:
        slice_sizes = frame.groupBy(column).agg(F.count("*").alias(f"size_{column}"))
        frame = slice_sizes.join(frame, column, "right")
        probabilities.append(_SLICE_SAMPLE_SIZE / F.col(f"size_{column}"))
    frame = frame.withColumn("probability", F.least(F.greatest(*probabilities), F.lit(1.0)))
    return frame.where(build_sample_key("query_id", 0) < F.col("probability"))
