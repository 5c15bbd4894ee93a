"""Measures for incomplete judgments."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.dataframe_utils import safe_divide
from irspark.measures.expressions import Ranking
from irspark.measures.registry import Ratio, family

_SMOOTHING = 0.00001  # The value that trec_eval uses.


@family("Bpref", source="trec_eval 10, after Buckley and Voorhees (2004)")
def bpref(ranking: Ranking) -> Column:
    """The sum of 1 - min(a, R) / min(N, R) at each relevant document retrieved, over R. N documents
    are judged not relevant, and a of them stand above it.

    With N = 0, each counts 1. A negative grade counts as unjudged.
    """
    nonrelevant_above = F.least(
        ranking.cumulative_count("nonrelevant", ranking.nonrelevant), ranking.total_relevant
    )
    max_nonrelevant = F.least(
        ranking.total_count("nonrelevant", ranking.nonrelevant), ranking.total_relevant
    )
    return safe_divide(
        ranking.sum(1 - safe_divide(nonrelevant_above, max_nonrelevant), ranking.is_hit),
        ranking.relevant_count,
    )


@family("infAP", source="trec_eval 10, after Yilmaz and Aslam (2006)")
def inferred_average_precision(ranking: Ranking) -> Column:
    """AP, with the precision above each relevant document estimated from a sampled pool.

    A negative grade means pooled but not judged. A document outside the qrels is not relevant.
    """
    relevant_above = ranking.cumulative_hits - 1
    judged_above = relevant_above + ranking.cumulative_count("nonrelevant", ranking.nonrelevant)
    pooled_above = (
        ranking.cumulative_count("pooled", ranking.grade.isNotNull() & ranking.is_in_top(None)) - 1
    )
    estimated_hits = 1 + pooled_above * (relevant_above + _SMOOTHING) / (
        judged_above + 2 * _SMOOTHING
    )
    return safe_divide(
        ranking.sum(estimated_hits / ranking.rank, ranking.is_hit), ranking.relevant_count
    )


@family(
    "Judged",
    cutoff="optional",
    source="ir_measures",
    binary=False,
    ordered=False,
    measures_coverage=True,
)
def judged(ranking: Ranking, k: int | None) -> Ratio:
    """The share of the documents retrieved, or of the first k, that are in the qrels.

    It divides by min(k, n).
    """
    judged_count = ranking.count(ranking.grade.isNotNull() & ranking.is_in_top(k))
    return Ratio(judged_count + ranking.count_copies(k), ranking.count_at_k(k))


@family("Unjudged", cutoff="required", binary=False, lower_is_better=True, measures_coverage=True)
def unjudged(ranking: Ranking, k: int) -> Ratio:
    """Unjudged documents among the first k, over k. Lower is better.

    A negative grade counts as unjudged.
    """
    return Ratio(
        ranking.count_at_k(k)
        - ranking.count(ranking.judged & ranking.is_in_top(k))
        - ranking.count_copies(k),
        F.lit(k),
    )
