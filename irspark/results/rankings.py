"""A run's top documents for each query, as a nightly store keeps them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import select_queries, union_aligned
from irspark.ranking.spec import EVERY_RANK


@dataclass(frozen=True)
class Rankings:
    """Each query's distinct ranked lists. A query has several only if the run has requests.

    Attributes:
        lists: `query_id`, `list_id`, the number of `requests` that were served this list, its full
            `length`, and the `depth` down to which `documents` has it.
        documents: `query_id`, `list_id`, `rank` and `doc_id`. Stored rankings also have the `grade`
            that the document had on their night. A document's later copies have no row.
    """

    lists: DataFrame
    documents: DataFrame

    @classmethod
    def union(cls, parts: Sequence["Rankings"]) -> "Rankings":
        lists = union_aligned([part.lists for part in parts])
        return cls(lists, union_aligned([part.documents for part in parts]))

    def transform(self, function: Callable[[DataFrame], DataFrame]) -> "Rankings":
        """Apply `function` to both frames."""
        return Rankings(function(self.lists), function(self.documents))

    def compute_known_depths(self) -> DataFrame:
        """Return each `query_id`, and the `known_depth` down to which all its lists are stored."""
        depth = F.when(F.col("length") > F.col("depth"), F.col("depth")).otherwise(EVERY_RANK)
        return self.lists.groupBy("query_id").agg(F.min(depth).alias("known_depth"))

    def select_queries(self, queries: DataFrame) -> "Rankings":
        return self.transform(lambda frame: select_queries(frame, queries))
