"""Measures of the ranks of the relevant documents."""

from functools import reduce
from operator import add

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.dataframe_utils import safe_divide
from irspark.measures.expressions import Ranking
from irspark.measures.parameters import LEVELS, build_choice_parameter
from irspark.measures.registry import family

_ROUNDING = build_choice_parameter("none", "nearest")


def _get_precision_at_rank(ranking: Ranking) -> Column:
    return ranking.share_column("precision", ranking.cumulative_hits / ranking.rank)


@family(
    "AP",
    cutoff="optional",
    parameters={"over": build_choice_parameter("all", "min")},
    aliases=("MAP",),
)
def average_precision(ranking: Ranking, k: int | None, over: str) -> Column:
    """The sum of the precision at each relevant document retrieved, over R.

    AP@k still divides by R. With over=min it divides by min(R, k), as MLlib does.
    """
    total = ranking.sum(
        _get_precision_at_rank(ranking), ranking.relevant & ranking.is_in_top(k), ("precisions", k)
    )
    is_capped = over == "min" and k is not None
    denominator = F.least(ranking.relevant_count, F.lit(k)) if is_capped else ranking.relevant_count
    return safe_divide(total, denominator)


@family("RR", cutoff="optional", aliases=("MRR",))
def reciprocal_rank(ranking: Ranking, k: int | None) -> Column:
    """1 / the rank of the first relevant document.

    0 if there is none, or none among the first k.
    """
    return ranking.max(
        ranking.share_column("reciprocal", 1.0 / ranking.rank),
        ranking.relevant & ranking.is_in_top(k),
    )


@family("Success", cutoff="optional", aliases=("hit_rate",), ordered=False)
def success(ranking: Ranking, k: int | None) -> Column:
    """1 if a relevant document is retrieved, or is among the first k; otherwise 0."""
    return (ranking.count_hits(k) > 0).cast("double")


@family("IPrec", cutoff="recall", parameters={"rounding": _ROUNDING})
def interpolated_precision(ranking: Ranking, recall_level: float, rounding: str) -> Column:
    """The best precision at any rank whose recall is at least r.

    With rounding=nearest, r x R is first rounded to a number of documents, as in trec_eval 10.
    """
    if rounding == "nearest":
        reaches_level = ranking.cumulative_hits >= F.floor(
            recall_level * ranking.total_relevant + 0.5
        )
    else:
        reaches_level = safe_divide(ranking.cumulative_hits, ranking.total_relevant) >= recall_level
    return ranking.max(
        _get_precision_at_rank(ranking),
        ranking.is_hit & reaches_level,
        ("interpolated", recall_level, rounding),
    )


@family("IPrecAvg", parameters={"levels": LEVELS, "rounding": _ROUNDING})
def eleven_point_average(ranking: Ranking, levels: tuple[float, ...], rounding: str) -> Column:
    """The mean of IPrec at recall 0, 0.1, ... 1: the 11-point average."""
    points = [interpolated_precision(ranking, level, rounding) for level in reversed(levels)]
    return reduce(add, points) / len(points)


@family("BinG")
def binary_g(ranking: Ranking) -> Column:
    """The sum of 1 / log2(2 + the other documents above) at each relevant one retrieved, over R."""
    return safe_divide(
        ranking.sum(1.0 / F.log2(2 + ranking.rank - ranking.cumulative_hits), ranking.is_hit),
        ranking.relevant_count,
    )
