"""Measures of graded gain. The relevance level has no effect on gains."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.dataframe_utils import safe_divide
from irspark.measures.expressions import Ranking
from irspark.measures.parameters import GAIN, Gain
from irspark.measures.registry import family

_GRADED_ATTRIBUTES = {"parameters": {"gain": GAIN}, "binary": False}
_DCG_SOURCE = "trec_eval 10, after Järvelin and Kekäläinen (2002)"


def _discount_gain(gain: Column, rank: Column) -> Column:
    return gain / F.log2(rank + 1)


@family("DCG", cutoff="optional", source=_DCG_SOURCE, **_GRADED_ATTRIBUTES)
def dcg(ranking: Ranking, k: int | None, gain: Gain) -> Column:
    """The sum of gain / log2(rank + 1).

    A negative grade gains 0. A grade that a map leaves out gains itself.
    """
    discounted_gain = ranking.share_column(
        ("dcg", gain), _discount_gain(ranking.compute_gain(gain), ranking.rank)
    )
    return ranking.sum(discounted_gain, ranking.is_in_top(k), ("dcg", k, gain))


@family("IDCG", cutoff="optional", source=_DCG_SOURCE, **_GRADED_ATTRIBUTES)
def ideal_dcg(ranking: Ranking, k: int | None, gain: Gain) -> Column:
    """The DCG of all judged documents in their best order.

    It does not depend on the run, so an unanswered query has one too.
    """
    ideal = ranking.build_ideal_ranking(gain)
    is_counted = ideal.rank.isNotNull() if k is None else ideal.rank <= k
    discounted_gain = ranking.share_column(("ideal", gain), _discount_gain(ideal.gain, ideal.rank))
    return ranking.sum(discounted_gain, is_counted, ("ideal", k, gain))


@family("nDCG", cutoff="optional", source=_DCG_SOURCE, **_GRADED_ATTRIBUTES)
def ndcg(ranking: Ranking, k: int | None, gain: Gain) -> Column:
    """DCG / IDCG.

    The ideal list holds all judged documents, and is cut only for @k.
    """
    return safe_divide(dcg(ranking, k, gain), ideal_dcg(ranking, k, gain))


@family("nDCGrel", **_GRADED_ATTRIBUTES)
def ndcg_at_relevant(ranking: Ranking, gain: Gain) -> Column:
    """The mean of nDCG at the rank of each document with a positive gain.

    One that was not retrieved gets the whole run's nDCG.
    """
    ideal = ranking.build_ideal_ranking(gain)
    run_dcg_at_rank = ranking.cumulative_sum(
        ("dcg", gain), _discount_gain(ideal.gain, ranking.rank), stage=1
    )
    ideal_dcg_at_rank = ranking.sum_ideal_to_run_rank(
        "dcg", ideal, _discount_gain(ideal.gain, ideal.rank)
    )
    is_retrieved = (ideal.gain > 0) & ranking.is_in_top(None)
    positive_count = ranking.count(ideal.gain > 0, ("positive", gain))
    retrieved_sum = ranking.sum(safe_divide(run_dcg_at_rank, ideal_dcg_at_rank), is_retrieved)
    missed_count = positive_count - ranking.count(is_retrieved)
    total = retrieved_sum + missed_count * ndcg(ranking, None, gain)
    return safe_divide(F.greatest(total, F.lit(0.0)), positive_count)


@family("RnDCG", parameters={"gain": GAIN})
def ndcg_at_levels(ranking: Ranking, gain: Gain) -> Column:
    """The mean of nDCG at each rank where the ideal list's gain steps down, and at the run's end.

    As in trec_eval, the end counts only if it lies two or more ranks past the last step, and a
    query with no relevant document scores 0.
    """
    ideal = ranking.build_ideal_ranking(gain)
    is_step = ideal.rank == ranking.count_gains_at_least(gain)
    run_dcg_at_rank = ranking.sum_run_to_ideal_rank(
        "dcg", ideal, _discount_gain(ideal.gain, ranking.rank)
    )
    ideal_dcg_at_rank = ranking.sum_ideal_to_ideal_rank(
        "dcg", ideal, _discount_gain(ideal.gain, ideal.rank)
    )
    retrieved_count = ranking.retrieved_count
    positive_count = ranking.count(ideal.gain > 0, ("positive", gain))
    end_weight = (retrieved_count >= positive_count + 2).cast("double")
    total = ranking.sum(
        safe_divide(run_dcg_at_rank, ideal_dcg_at_rank), is_step
    ) + end_weight * ndcg(ranking, None, gain)
    mean = safe_divide(total, ranking.count(is_step) + end_weight)
    return F.when(ranking.relevant_count > 0, mean).otherwise(0.0)


@family("G", **_GRADED_ATTRIBUTES)
def normalized_gain(ranking: Ranking, gain: Gain) -> Column:
    """The sum of gain / log2(2 + the ideal gain so far - the gain so far), over all positive gain.

    Every rank adds at least 1 to the ideal gain so far.
    """
    ideal = ranking.build_ideal_ranking(gain)
    cost = ranking.rank + ranking.sum_ideal_to_run_rank(
        "cost", ideal, F.greatest(ideal.gain - 1, F.lit(0.0))
    )
    shortfall = cost - ranking.cumulative_sum(("gain", gain), ideal.gain)
    total = ranking.sum(ideal.gain / F.log2(2 + shortfall), ranking.is_in_top(None))
    return safe_divide(total, ranking.sum(ideal.gain, ideal.gain > 0))
