"""Precision, recall and their combinations, for the entire run or its top k."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.dataframe_utils import safe_divide
from irspark.measures.expressions import Ranking
from irspark.measures.parameters import Parameter, build_float_parser
from irspark.measures.registry import Ratio, family
from irspark.stats.set_metrics import build_f_beta_from_totals

_SET_ATTRIBUTES = {"cutoff": "optional", "ordered": False}


def _get_precision_denominator(ranking: Ranking, k: int | None) -> Column:
    return ranking.retrieved_count if k is None else F.lit(k)


@family("P", uncut="precision", aliases=("SetP",), **_SET_ATTRIBUTES)
def precision(ranking: Ranking, k: int | None) -> Ratio:
    """TP / n. At a cutoff, the relevant documents among the first k, over k.

    P@k divides by k even when fewer were retrieved.
    """
    return Ratio(ranking.count_hits(k), _get_precision_denominator(ranking, k))


@family("R", uncut="recall", aliases=("SetR",), **_SET_ATTRIBUTES)
def recall(ranking: Ranking, k: int | None) -> Ratio:
    """TP / R. At a cutoff, the relevant documents among the first k, over R.

    A query with no relevant document scores 0, and stays in the mean.
    """
    return Ratio(ranking.count_hits(k), ranking.relevant_count)


@family("F1", uncut="f1", source="the textbook definition", **_SET_ATTRIBUTES)
def f1(ranking: Ranking, k: int | None) -> Ratio:
    """The harmonic mean of precision and recall: 2 TP / (n + R), or with k for n.

    Macro F1 is the mean of the queries' F1, not the F1 of the two means.
    """
    tp, retrieved = ranking.count_hits(k), _get_precision_denominator(ranking, k)
    return Ratio(*build_f_beta_from_totals(tp, retrieved, ranking.relevant_count))


@family(
    "F",
    parameters={
        "beta": Parameter(
            build_float_parser(0, 1e6), 1.0, "how many times more recall matters", always_named=True
        )
    },
    source="the textbook definition",
    **_SET_ATTRIBUTES,
)
def f_beta(ranking: Ranking, k: int | None, beta: float) -> Ratio:
    """(1 + beta^2) precision recall / (beta^2 precision + recall).

    The parameter of trec_eval's set_F and of ir_measures' SetF is beta squared.
    """
    tp, retrieved = ranking.count_hits(k), _get_precision_denominator(ranking, k)
    precision_value = safe_divide(tp, retrieved)
    recall_value = safe_divide(tp, ranking.relevant_count)
    weight = beta**2
    # This follows trec_eval's order of operations, so that borderline values round the same way.
    value = safe_divide(
        (weight + 1) * precision_value * recall_value, weight * precision_value + recall_value
    )
    numerator, denominator = build_f_beta_from_totals(tp, retrieved, ranking.relevant_count, beta)
    return Ratio(numerator, denominator, value)


@family("RelP", aliases=("SetRelP",), **_SET_ATTRIBUTES)
def relative_precision(ranking: Ranking, k: int | None) -> Ratio:
    """TP / min(n, R), or with k for n: the share of the most that could be found."""
    return Ratio(
        ranking.count_hits(k),
        F.least(_get_precision_denominator(ranking, k), ranking.relevant_count),
    )


@family("SetAP", ordered=False)
def set_average_precision(ranking: Ranking) -> Column:
    """Precision times recall."""
    return safe_divide(
        ranking.count_hits() * ranking.count_hits(),
        ranking.retrieved_count * ranking.relevant_count,
    )


@family(
    "Rprec",
    parameters={"mult": Parameter(build_float_parser(0, 1e9), 1.0, "a multiple of R")},
    aliases=("r-precision",),
)
def r_precision(ranking: Ranking, mult: float) -> Ratio:
    """Precision at rank R, or at mult x R.

    The rank is mult x R + 0.9, rounded down.
    """
    hit_count = ranking.count(
        ranking.relevant & ranking.is_in_top(F.floor(mult * ranking.total_relevant + 0.9))
    )
    return Ratio(hit_count, F.floor(mult * ranking.relevant_count + 0.9))
