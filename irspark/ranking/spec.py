"""The parameters and the output schema that both ranking backends implement.

A backend returns `query`, `doc`, `score` and `rank` for at least the judged documents. Its rows
also have counters, whose sums over a query describe the entire ranked list. A row whose `doc` is
null has only counters.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pyspark.sql import Column

# The sort order of a ranked list. Strings are compared by their UTF-8 bytes.
SORT_KEYS = (("score", "descending"), ("doc", "descending"))
SCORE_BOUND = 1e150  # Scores are clipped to this magnitude, so that their sums are finite.
# The columns of a judgment that measures and checks read. `flawed` is true for an invalid or
# conflicting grade, and `mark` is a hash of the document id and the grade.
JUDGMENT_COLUMNS = {
    "query": "string",
    "grade": "double",
    "rank": "int",
    "flawed": "boolean",
    "mark": "int",
}
EVERY_RANK = 999_999_999  # As a pool depth or a cutoff, this means no limit.
COPY_BITS = 62  # The number of ranks that the `copies` bit mask covers.
# The counters from which the covariance of scores and stated ranks is computed.
TREND_COUNTERS = ("sum_score", "sum_rank", "sum_product")

RankCheck = Literal["trend", "inversions", "order"]
WindowFunction = Literal["total", "position", "running"]


@dataclass(frozen=True)
class RankingSpec:
    """How to rank a run, and which counters to compute.

    Attributes:
        duplicates: The `duplicates` option. With `error`, too, a document keeps its best score.
        threshold: The lowest score that counts as retrieved.
        rank_check: How to check the ranks that the run states. `trend` and `inversions` compare
            them with the scores. With `order`, they are the negated scores.
        has_requests: Whether `query` holds the key of a request's list rather than a query id.
        pool: How many top documents of each query are returned even if they are unjudged.
        depth: The last rank that counts as retrieved.
        counts_empty_lists: Whether a list with no results differs from a missing list.
        streams: Whether lists may be ranked while they are read. The `scattered` counter then
            identifies the lists whose rows were not contiguous.
        copy_cutoffs: The cutoffs at which duplicates of a higher-ranked document are counted.
    """

    duplicates: str
    threshold: float | None = None
    rank_check: RankCheck | None = None
    has_requests: bool = False
    pool_depth: int = 0
    depth: int | None = None
    counts_empty_lists: bool = False
    is_streaming: bool = False
    copy_cutoffs: tuple[int, ...] = ()

    @property
    def counters(self) -> dict[str, str]:
        """The Spark type of each counter, by name.

        listed:       the number of documents
        faults:       the number of invalid rows
        repeats:      the number of duplicate documents
        suspect_ids:  positive if a document id matches SUSPECT_ID
        kept:         the number of documents whose score reaches `threshold`
        first_ranks:  the number of stated ranks that equal 1
        inversions:   positive if the stated ranks put a lower score above a higher one
        rank_ties:    where `inversions` is 0, positive if two stated ranks are equal, unless their
                      scores are equal too
        scattered:    positive if streaming saw only some of the list's rows
        copies:       a bit mask in which bit r - 1 is set if rank r holds a duplicate
        copies_K:     the number of duplicates that are retrieved in the top K
        """
        integer_counters = ["listed", "faults", "repeats", "suspect_ids"]
        if self.threshold is not None:
            integer_counters.append("kept")
        if self.rank_check:
            integer_counters.append("first_ranks")
        if self.rank_check in ("inversions", "order"):
            integer_counters.append("rank_ties")
        if self.rank_check == "inversions":
            integer_counters.append("inversions")
        if self.is_streaming:
            integer_counters.append("scattered")
        integer_counters += [f"copies_{cutoff}" for cutoff in self.copy_cutoffs]

        counter_types = dict.fromkeys(integer_counters, "int")
        if self.duplicates == "first":
            counter_types["copies"] = "long"
        if self.rank_check == "trend":
            counter_types |= dict.fromkeys(TREND_COUNTERS, "double")
        elif self.rank_check:
            counter_types["sum_rank"] = "double"
        return counter_types

    def get_copy_limit(self, cutoff: int) -> int:
        """Return the last rank at which a duplicate counts for `cutoff`, given `depth`."""
        return min(cutoff, self.depth or cutoff)

    @property
    def columns(self) -> dict[str, str]:
        """The Spark type of each output column, by name."""
        document_types = {"query": "string", "doc": "string", "score": "double", "rank": "int"}
        return document_types | self.counters


@dataclass(frozen=True)
class WindowSpec:
    """A window function over one query's rows. `value`, `by` and `up_to` are column names.

    total:    the sum of `value` over the query
    position: the row number in the order of `by`, with ties ordered by rank and then by grade
    running:  the sum of `value` over the rows whose `by` is at most this row's `up_to`, which
              defaults to `by`

    Results are doubles, and a null `value` counts as 0. A row whose `by` is null adds nothing to a
    cumulative sum. The result is null for a row whose `up_to` (by default `by`) is null.
    """

    function: WindowFunction
    value: str = ""
    by: str = ""
    up_to: str = ""


@dataclass
class WindowStage:
    """Windows that are computed together, and the input columns that they read."""

    inputs: dict[str, Column] = field(default_factory=dict)
    windows: dict[str, WindowSpec] = field(default_factory=dict)


def format_schema(column_types: Mapping[str, str]) -> str:
    """Return `column_types` as a Spark DDL string."""
    return ", ".join(f"{name} {data_type}" for name, data_type in column_types.items())
