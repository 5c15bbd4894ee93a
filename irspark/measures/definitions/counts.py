"""The confusion matrix and other counts. The summary sums those with `average="sum"`."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.errors import ErrorCode, InputError
from irspark.measures.expressions import Ranking
from irspark.measures.parameters import Parameter, build_float_parser
from irspark.measures.registry import Ratio, family

_COUNT_ATTRIBUTES = {"average": "sum", "ordered": False}
_CONFUSION_MATRIX_SOURCE = "the confusion matrix"


@family("tp", aliases=("NumRelRet",), **_COUNT_ATTRIBUTES)
def true_positives(ranking: Ranking) -> Column:
    """Documents retrieved and relevant."""
    return ranking.count_hits()


@family("fp", source=_CONFUSION_MATRIX_SOURCE, lower_is_better=True, **_COUNT_ATTRIBUTES)
def false_positives(ranking: Ranking) -> Column:
    """Documents retrieved and not relevant.

    An unjudged document is a false positive.
    """
    return ranking.retrieved_count - ranking.count_hits()


@family("fn", source=_CONFUSION_MATRIX_SOURCE, lower_is_better=True, **_COUNT_ATTRIBUTES)
def false_negatives(ranking: Ranking) -> Column:
    """Documents relevant and not retrieved."""
    return ranking.relevant_count - ranking.count_hits()


@family("tn", source=_CONFUSION_MATRIX_SOURCE, **_COUNT_ATTRIBUTES)
def true_negatives(ranking: Ranking) -> Column:
    """The collection's size less TP, FP and FN.

    Needs --collection-size.
    """
    if ranking.collection_size is None:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "TN, Fallout, Accuracy and Utility with a weight for TN need the number of documents "
            "in the collection. Give it with {option:collection_size}.",
        )
    return F.lit(ranking.collection_size) - ranking.retrieved_count - false_negatives(ranking)


@family(
    "Fallout",
    aliases=("fall-out", "FPR"),
    source=_CONFUSION_MATRIX_SOURCE,
    ordered=False,
    lower_is_better=True,
)
def fallout(ranking: Ranking) -> Ratio:
    """FP / (FP + TN). Lower is better.

    Needs --collection-size.
    """
    return Ratio(false_positives(ranking), false_positives(ranking) + true_negatives(ranking))


@family("Accuracy", source=_CONFUSION_MATRIX_SOURCE, ordered=False)
def accuracy(ranking: Ranking) -> Ratio:
    """(TP + TN) / the collection's size.

    Needs --collection-size. An unanswered query still earns its true negatives.
    """
    return Ratio(ranking.count_hits() + true_negatives(ranking), F.lit(ranking.collection_size))


@family("NumQ", binary=False, **_COUNT_ATTRIBUTES)
def query_count(ranking: Ranking) -> Column:
    """1 for each query."""
    return F.lit(1)


@family("NumRet", binary=False, **_COUNT_ATTRIBUTES)
def retrieved_count(ranking: Ranking) -> Column:
    """n, the number of documents retrieved."""
    return ranking.retrieved_count


@family("NumRel", **_COUNT_ATTRIBUTES)
def relevant_count(ranking: Ranking) -> Column:
    """R, the number of relevant documents."""
    return ranking.relevant_count


@family("NumNonrelJudgedRet", lower_is_better=True, **_COUNT_ATTRIBUTES)
def judged_false_positives(ranking: Ranking) -> Column:
    """Documents retrieved and judged not relevant.

    A negative grade counts as unjudged.
    """
    return ranking.count(ranking.nonrelevant & ranking.is_in_top(None))


@family("Hits", cutoff="required", source="ranx")
def hits(ranking: Ranking, k: int) -> Column:
    """Relevant documents among the first k, averaged over queries."""
    return ranking.count_hits(k)


_DEFAULT_UTILITY_WEIGHTS = {"tp": 1.0, "fp": -1.0, "fn": 0.0, "tn": 0.0}


@family(
    "Utility",
    parameters={
        outcome: Parameter(build_float_parser(), weight, "a weight")
        for outcome, weight in _DEFAULT_UTILITY_WEIGHTS.items()
    },
    ordered=False,
)
def utility(ranking: Ranking, tp: float, fp: float, fn: float, tn: float) -> Column:
    """The weighted sum of TP, FP, FN and TN.

    A query with nothing retrieved scores 0, which can beat a poor answer.
    """
    total = (
        tp * ranking.count_hits() + fp * false_positives(ranking) + fn * false_negatives(ranking)
    )
    # True negatives need the collection size, so they are computed only if they have a weight.
    total += tn * true_negatives(ranking) if tn else 0.0
    return F.when(ranking.retrieved_count > 0, total).otherwise(0.0)
