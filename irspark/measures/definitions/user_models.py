"""Measures that model a user who reads the ranking in order and may stop at any rank."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.measures.expressions import Ranking
from irspark.measures.parameters import GAIN, Gain, Parameter, build_float_parser
from irspark.measures.registry import family

# The name always includes p, because its default is 0.9 in trec_eval and 0.8 in ir_measures.
_PERSISTENCE = Parameter(
    build_float_parser(0, 1, exclusive=True), 0.8, "the chance of reading on", always_named=True
)
_RBP_SOURCE = "trec_eval 10, after Moffat and Zobel (2008)"


@family("RBP", cutoff="optional", parameters={"p": _PERSISTENCE, "gain": GAIN}, source=_RBP_SOURCE)
def rank_biased_precision(ranking: Ranking, k: int | None, p: float, gain: Gain) -> Column:
    """(1 - p) times the sum of gain x p^(rank - 1).

    Gains are divided by the query's top gain where that is over 1. Given rel=, gains are 1 or 0.
    """
    value = (
        ranking.relevant.cast("double")
        if ranking.has_explicit_level
        else ranking.compute_gain(gain)
    )
    max_gain = F.greatest(ranking.max(value, ranking.judged), F.lit(1.0))
    return (
        (1 - p) * ranking.sum(value * F.pow(p, ranking.rank - 1), ranking.is_in_top(k)) / max_gain
    )


@family(
    "RBPResidual",
    parameters={"p": _PERSISTENCE},
    source=_RBP_SOURCE,
    binary=False,
    lower_is_better=True,
    measures_coverage=True,
)
def rank_biased_residual(ranking: Ranking, p: float) -> Column:
    """How far RBP could rise if every unjudged document, and all past the run's end, were relevant.

    As in trec_eval, it is 0 when every retrieved document is judged.
    """
    is_judged = ranking.judged & ranking.is_in_top(None)
    residual = F.greatest(
        1 - (1 - p) * ranking.sum(F.pow(p, ranking.rank - 1), is_judged), F.lit(0.0)
    )
    return F.when(ranking.count(is_judged) < ranking.retrieved_count, residual).otherwise(0.0)


@family(
    "ERR",
    cutoff="optional",
    parameters={"top": Parameter(build_float_parser(0, 50), 4.0, "the highest grade on the scale")},
    source="ir_measures, after Chapelle et al. (2009)",
    binary=False,
)
def expected_reciprocal_rank(ranking: Ranking, k: int | None, top: float) -> Column:
    """The expected 1 / rank at which a reader stops, who stops with chance (2^grade - 1) / 2^top.

    A grade above top is refused.
    """
    stop_probability = F.least(ranking.compute_gain("exp"), F.lit(2**top - 1)) / 2**top
    log_continue = F.log(1 - stop_probability)
    reach_probability = F.exp(
        ranking.cumulative_sum(("log continue", top), log_continue) - log_continue
    )
    return ranking.sum(stop_probability * reach_probability / ranking.rank, ranking.is_in_top(k))
