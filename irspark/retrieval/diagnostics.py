"""One run's validation counts, its coverage, and the warnings that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import alias_columns
from irspark.datasets import Qrels, Run
from irspark.datasets.validation import format_example_ids
from irspark.ranking.spec import RankingSpec
from irspark.ranking.sql.join import RANK_FLAGS, RESULT_COUNT
from irspark.results.manifest import Coverage
from irspark.retrieval.diagnostic_aggregates import (
    FRACTIONAL,
    build_judged_aggregates,
    build_query_counts,
    is_judged,
)


@dataclass(frozen=True)
class RunDiagnostics:
    """The aggregates over the judged queries, and the counts over the queries of either input."""

    judged_totals: Mapping[str, Any]
    counts: Mapping[str, int]
    frame: DataFrame  # one row for each query of either input
    skips_missing: bool  # whether a query that the run lacks is left out

    @classmethod
    def from_frame(
        cls, frame: DataFrame, spec: RankingSpec, totals: Sequence[Column], skips_missing: bool
    ) -> "RunDiagnostics":
        """Aggregate the per-query `frame`. `totals` are extra aggregates for the judged queries."""
        query_counts = build_query_counts(spec)
        prefixed_counts = alias_columns(
            {f"both_{name}": aggregate for name, aggregate in query_counts.items()}
        )
        values = (
            frame.agg(*totals, *alias_columns(build_judged_aggregates(spec)), *prefixed_counts)
            .collect()[0]
            .asDict()
        )
        counts = dict.fromkeys(RANK_FLAGS, 0) | {
            name: values.pop(f"both_{name}") or 0 for name in query_counts
        }
        return cls(values, counts, frame, skips_missing)

    def find_example_query(self, condition: Column) -> str:
        """Run a separate job, since a string aggregate would slow the main one severalfold."""
        return self.frame.where(condition).agg(F.min("query")).collect()[0][0] or ""

    def find_first_unanswered(self) -> str | None:
        if self.judged_totals["answered"] == self.judged_totals["queries"]:
            return None
        return self.find_example_query(is_judged() & (F.col(RESULT_COUNT) == 0))

    @property
    def unjudged_query_count(self) -> int:
        """The number of the run's queries that have no judgment."""
        return self.counts["queries"] - int(self.judged_totals["queries"])

    @property
    def has_fractional_grades(self) -> bool:
        return bool(self.judged_totals["oddity"] == FRACTIONAL)

    def compute_coverage(self) -> Coverage:
        judged = self.judged_totals
        return {
            "queries_judged": judged["queries"],
            "queries_unanswered": judged["queries"] - judged["answered"],
            "queries_unjudged": self.unjudged_query_count,
            "share_answered": judged["answered"] / judged["queries"],
            "results": judged["retrieved"],
            "results_judged": judged["retrieved_judged"],
            "share_judged": judged["retrieved_judged"] / max(judged["retrieved"], 1),
        }

    def list_warnings(self, name: str, qrels: Qrels, run: Run) -> list[str]:
        coverage = self.compute_coverage()
        warnings = []
        if not coverage["results"]:
            warnings.append(
                f"WARNING: {name}: no document passes the threshold, so every score is 0."
            )
        elif coverage["results_judged"] == self.judged_totals["retrieved_copies"]:
            warnings.append(
                f"WARNING: {name}: no retrieved document is judged, so every score is 0. The "
                f"qrels have document ids such as {format_example_ids(qrels, 'doc')}, and the run "
                f"{format_example_ids(run, 'doc')}. Check that both use the same ids."
            )
        if count := coverage["queries_unanswered"]:
            treatment = (
                "are omitted unless they have a request," if self.skips_missing else "score 0,"
            )
            warnings.append(
                f"{name}: {count:,} of {coverage['queries_judged']:,} "
                "judged queries are unanswered "
                f"and {treatment} such as {self.find_first_unanswered()!r}."
            )
        if count := coverage["queries_unjudged"]:
            warnings.append(
                f"{name}: {count:,} of the run's {self.counts['answered']:,} queries are unjudged "
                f"and left out, such as {self.find_example_query(~is_judged())!r}."
            )
        return warnings
