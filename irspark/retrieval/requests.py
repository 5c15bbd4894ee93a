"""From a row for each request's list to a row for each query.

Measures are averaged over a query's requests, and counts are summed. A query with no request has
one list, which is empty.
"""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import alias_columns
from irspark.datasets.dataset import extract_query
from irspark.measures.scorer import Scorer
from irspark.ranking.sql.join import (
    NON_CONTIGUOUS,
    RANK_FLAGS,
    REQUEST_COUNT,
    RESULT_COUNT,
    RETRIEVED_COUNT,
    SUSPECT_IDS,
)
from irspark.retrieval import query_counts
from irspark.retrieval.diagnostic_aggregates import (
    FINGERPRINT,
    JUDGED_COUNT,
    MAX_DOCUMENTS,
    RETRIEVED_COPIES,
    TOP_GRADE,
)
from irspark.retrieval.summary import HIGH_BITS, SummaryAggregates, split_fixed_point

_QRELS_COLUMNS = ("_judgments", "_oddity", TOP_GRADE, FINGERPRINT)
_LOW_BITS = 26  # with HIGH_BITS, within the precision of the double that combines the two sums


def merge_requests(
    lists: DataFrame, scorer: Scorer, totals: SummaryAggregates, depths: Sequence[int]
) -> DataFrame:
    """Merge the rows of `lists` that belong to one query's requests."""
    weight = F.greatest(REQUEST_COUNT, F.lit(1))

    def weighted_sum(value: Column) -> Column:
        return F.sum(value * weight)

    def weighted_mean(value: Column) -> Column:
        high, low = map(weighted_sum, split_fixed_point(value, _LOW_BITS))
        return (high + low / 2.0**_LOW_BITS) / 2.0**HIGH_BITS / F.sum(weight)

    summed_columns = [
        RESULT_COUNT,
        RETRIEVED_COUNT,
        JUDGED_COUNT,
        NON_CONTIGUOUS,
        SUSPECT_IDS,
        "_faults",
        "_repeats",
    ]
    optional = {RETRIEVED_COPIES, *(f"_{name}" for name in RANK_FLAGS)}
    summed_columns += [name for name in lists.columns if name in optional]
    summed_columns += [f"_{name}" for name in query_counts.list_count_names(depths, True)]
    columns = {
        **{name: F.max(name) for name in _QRELS_COLUMNS},
        **{name: weighted_sum(F.col(name)) for name in summed_columns},
        **{name: weighted_sum(value) for name, value in totals.counts.items()},
        REQUEST_COUNT: F.sum(REQUEST_COUNT),
        MAX_DOCUMENTS: F.max(F.col("tp") + F.col("fp") + F.col("fn")),
    }
    for measure in scorer.measures:
        merge = {"macro": weighted_mean, "sum": weighted_sum}.get(measure.family.average, F.first)
        columns[measure.field] = merge(F.col(measure.field))
    return lists.groupBy(extract_query(F.col("query")).alias("query")).agg(*alias_columns(columns))
