"""The `counts` table: what a comparison needs for each query, beside its scores.

judgments               the number of the query's judgments
unjudged_K              the number of unjudged documents among the first K results
shown_K                 the number of results among the first K; stored only with requests
discounted_unjudged_K   the sum of 1000 / log2(rank + 1), rounded, over those unjudged documents
numerator_M, denominator_M   the terms of the micro average of the measure whose column is M

K is `all` for the whole list. With requests, the counts at a depth are means over the requests,
and the terms of a micro average are sums.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import count_where, shift_bits
from irspark.measures import Measure
from irspark.measures.depth import TOP_DEPTH, get_judged_depth, get_top_depth
from irspark.measures.scorer import ALWAYS_COMPUTED, Scorer
from irspark.ranking.spec import COPY_BITS, EVERY_RANK
from irspark.ranking.sql.join import REQUEST_COUNT, RETRIEVED_COUNT
from irspark.retrieval.diagnostic_aggregates import JUDGED_COUNT, RETRIEVED_COPIES

# Qrels were collected from a run if nearly all of them are within this many of its results.
POOL_DEPTH = 30
_DISCOUNT_SCALE = 1000  # Integer discounts have exact sums.


def format_count_name(prefix: str, depth: int) -> str:
    return f"{prefix}_{'all' if depth == EVERY_RANK else depth}"


def list_depths(measures: Iterable[Measure]) -> list[int]:
    """Return the depths at which the unjudged documents are counted for `measures`."""
    depths = {TOP_DEPTH, POOL_DEPTH}
    for measure in measures:
        depths |= {get_judged_depth(measure), get_top_depth(measure)}
    return sorted(depths)


def list_count_names(depths: Sequence[int], has_requests: bool) -> list[str]:
    """Return the stored counts. The per-query frame has each with a leading underscore."""
    prefixes = ("unjudged", "shown") if has_requests else ("unjudged",)
    names = [format_count_name(prefix, depth) for depth in depths for prefix in prefixes]
    return names + [f"discounted_unjudged_{depth}" for depth in depths if depth <= TOP_DEPTH]


def build_aggregates(depths: Sequence[int]) -> dict[str, Column]:
    """Return the aggregates over a list's judgments that `add_counts` reads."""
    rank = F.col("rank")
    discount = F.rint(_DISCOUNT_SCALE / F.log2(rank + 1)).cast("int")
    aggregates = {}
    for depth in depths:
        if depth < EVERY_RANK:
            aggregates[f"_judged_{depth}"] = count_where(rank <= depth)
        if depth <= TOP_DEPTH:
            aggregates[f"_discounted_{depth}"] = F.sum(F.when(rank <= depth, discount))
    return aggregates


def add_counts(
    lists: DataFrame, depths: Sequence[int], keeps_duplicates: bool, has_requests: bool
) -> DataFrame:
    """Replace the columns of `build_aggregates` with the counts of each list.

    A document's later copies count as judged, since no grade could change them.
    """
    all_judged = F.coalesce(JUDGED_COUNT, F.lit(0))
    columns = {}
    if keeps_duplicates:
        columns[JUDGED_COUNT] = all_judged = all_judged + F.col(RETRIEVED_COPIES)
    for depth in depths:
        shown = F.least(RETRIEVED_COUNT, F.lit(depth))
        judged = all_judged if depth == EVERY_RANK else F.coalesce(f"_judged_{depth}", F.lit(0))
        if keeps_duplicates and depth < EVERY_RANK:
            mask = shift_bits("left", F.lit(1), F.least(shown, F.lit(COPY_BITS))) - 1
            judged += F.bit_count(F.col("_copies").bitwiseAND(mask))
        if has_requests:
            columns[format_count_name("_shown", depth)] = shown
        columns[format_count_name("_unjudged", depth)] = shown - judged
        if depth <= TOP_DEPTH:
            judged_discount = F.coalesce(f"_discounted_{depth}", F.lit(0))
            total_discount = _sum_discounts(depth, keeps_duplicates)
            columns[f"_discounted_unjudged_{depth}"] = total_discount - judged_discount
    return lists.withColumns(columns).drop(*build_aggregates(depths))


def select_stored_counts(scorer: Scorer, has_requests: bool) -> dict[str, Column]:
    """Return the columns of the `counts` table, from the per-query frame."""
    columns = {"judgments": F.col("_judgments")}
    for name in list_count_names(list_depths(scorer.measures), has_requests):
        count = F.col(f"_{name}")
        columns[name] = count / F.greatest(REQUEST_COUNT, F.lit(1)) if has_requests else count
    for field, ratio in scorer.ratios.items():
        if field not in ALWAYS_COMPUTED:  # Those terms follow from tp, fp and fn.
            terms = {"numerator": ratio.numerator, "denominator": ratio.denominator}
            for name, term in terms.items():
                summed_term = F.col(f"_of_{name}_{field}")
                columns[f"{name}_{field}"] = summed_term if has_requests else term
    return columns


def _sum_discounts(depth: int, keeps_duplicates: bool) -> Column:
    """Return the total discount of the list's first `depth` ranks, except those of copies."""
    discounts = []
    for rank in range(1, depth + 1):
        is_counted = F.col(RETRIEVED_COUNT) >= rank
        if keeps_duplicates:
            is_counted &= F.col("_copies").bitwiseAND(1 << (rank - 1)) == 0
        discount = round(_DISCOUNT_SCALE / math.log2(rank + 1))
        discounts.append(F.when(is_counted, discount).otherwise(0))
    return reduce(add, discounts)
