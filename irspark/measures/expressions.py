"""The expressions from which measures are defined.

All measures read one frame, which has a row for each judgment: its `grade`, and its `rank` if it
was retrieved. A measure aggregates per-row expressions by query, and combines the aggregates into
a value. Nothing is executed here. An `AggregationPlan` collects what all measures need, so that
one aggregation computes them all.

Many methods take a `key` that identifies their expression. Calls with equal keys share one column,
so different expressions must have different keys.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.measures.parameters import Gain
from irspark.ranking.spec import EVERY_RANK, WindowSpec, WindowStage


@dataclass
class AggregationPlan:
    """Two stages of windows, of which stage 1 may read stage 0, followed by the aggregates.

    The inputs of stage 0 may be computed before the join, as if every document were retrieved.

    Attributes:
        retrieved_count: The number of retrieved documents, per query.
        relevance_level: The default lowest relevant grade.
        collection_size: The number of documents in the collection, if it is known.
        keeps_duplicates: Whether the later copies of a document keep their ranks.
        stages: The windows and their inputs.
        shared_columns: Per-row columns that are computed after the windows.
        aggregates: The per-query aggregates, by column name.
        counts: The names of the aggregates that are kept after the measures are computed.
    """

    retrieved_count: Column
    relevance_level: float
    collection_size: int | None = None
    keeps_duplicates: bool = False
    stages: tuple[WindowStage, WindowStage] = field(
        default_factory=lambda: (WindowStage(), WindowStage())
    )
    shared_columns: dict[str, Column] = field(default_factory=dict)
    aggregates: dict[str, Column] = field(default_factory=dict)
    counts: set[str] = field(default_factory=set)
    _column_names: dict[Hashable, str] = field(default_factory=dict)

    def get_column_name(self, key: Hashable) -> str:
        """Return the column name for `key`, allocating one on first use."""
        return self._column_names.setdefault(key, f"_{len(self._column_names)}")

    def add_aggregate(self, expression: Column, key: Hashable = None) -> str:
        """Register `expression`, and return its column name. With no `key`, it is never shared."""
        name = self.get_column_name(("aggregate", object() if key is None else key))
        self.aggregates.setdefault(name, expression)
        return name


@dataclass(frozen=True)
class IdealRanking:
    """The judged documents in descending order of gain. `gain` and `rank` are per row."""

    key: Gain
    gain: Column
    rank: Column  # Null if the gain is not positive.


class Ranking:
    """Builds expressions over a query's judgments, and registers them in `plan`.

    `rel` overrides the plan's relevance level. With `judged_only`, unjudged documents are removed
    from the ranking, and the remaining ones move up.
    """

    def __init__(
        self, plan: AggregationPlan, rel: float | None = None, judged_only: bool = False
    ) -> None:
        level = plan.relevance_level if rel is None else rel
        self.has_explicit_level = rel is not None
        self._plan = plan
        self._key = (level, judged_only)
        self.judged_only = judged_only
        self.collection_size = plan.collection_size
        self.grade = F.col("grade")
        self.relevant = self.grade >= level
        self.judged = self.grade >= 0  # A negative grade means pooled but not judged.
        self.nonrelevant = self.judged & (self.grade < level)

    # Per-row expressions

    @cached_property
    def rank(self) -> Column:
        """The document's rank, or null if it was not retrieved."""
        if not self.judged_only:
            return F.col("rank")
        return F.when(self.judged, self.cumulative_count("judged", self.judged))

    @cached_property
    def is_hit(self) -> Column:
        """Whether the document is relevant and retrieved."""
        return self.relevant & self.is_in_top(None)

    def is_in_top(self, k: float | Column | None) -> Column:
        """Return whether the document is in the top `k`, or is retrieved at all if `k` is None."""
        if k is not None:
            return self.rank <= k
        is_retrieved = F.col("rank").isNotNull()
        return is_retrieved & self.judged if self.judged_only else is_retrieved

    @cached_property
    def cumulative_hits(self) -> Column:
        """The number of relevant documents up to and including this rank."""
        return self.cumulative_count("hits", self.is_hit)

    @cached_property
    def total_relevant(self) -> Column:
        """The query's number of relevant documents. This is `relevant_count` on every row."""
        return self.total_count("relevant", self.relevant)

    def cumulative_sum(self, key: Hashable, value: Column, stage: int = 0) -> Column:
        """Return the sum of `value` up to this rank. In `stage` 1, it may read stage 0 windows."""
        value_name = self._add_input(stage, (self._key, key), value)
        return self._add_window(stage, WindowSpec("running", value_name, by="rank"))

    def cumulative_count(self, key: Hashable, where: Column) -> Column:
        """Return the number of rows up to and including this rank that satisfy `where`."""
        return self._add_window(0, WindowSpec("running", self._add_flag(key, where), by="rank"))

    def total_count(self, key: Hashable, where: Column) -> Column:
        """Return the number of the query's rows that satisfy `where`, retrieved or not."""
        return self._add_window(0, WindowSpec("total", self._add_flag(key, where)))

    def share_column(self, key: Hashable, value: Column) -> Column:
        """Compute `value` once for the aggregates of all cutoffs. It must be valid on every row."""
        name = self._plan.get_column_name(("shared", self._key, key))
        self._plan.shared_columns.setdefault(name, value)
        return F.col(name)

    def compute_gain(self, gain: Gain) -> Column:
        """Return the document's gain. By default it is the grade, or 0 if that is negative."""
        value = F.greatest(self.grade, F.lit(0.0))
        if gain == "exp":
            return F.pow(2.0, value) - 1
        if isinstance(gain, tuple):
            for grade, mapped_gain in gain:
                value = F.when(self.grade == grade, mapped_gain).otherwise(value)
        return value

    def build_ideal_ranking(self, gain: Gain) -> IdealRanking:
        rank = self._add_window(0, WindowSpec("position", by=self._add_gain_sort_key(gain)))
        return IdealRanking(key=gain, gain=self.compute_gain(gain), rank=rank)

    def count_gains_at_least(self, gain: Gain) -> Column:
        """Return the number of the query's rows whose gain is at least this row's positive gain."""
        ones = self._add_flag("all", F.lit(True))
        return self._add_window(0, WindowSpec("running", ones, by=self._add_gain_sort_key(gain)))

    def sum_ideal_to_run_rank(self, key: Hashable, ideal: IdealRanking, value: Column) -> Column:
        """Return the sum of `value` over `ideal`, to the depth of this row's rank in the run."""
        value_name = self._add_input(1, ("ideal value", key, ideal.key), value)
        ideal_rank, run_rank = self._add_rank_inputs(ideal)
        return self._add_window(1, WindowSpec("running", value_name, by=ideal_rank, up_to=run_rank))

    def sum_ideal_to_ideal_rank(self, key: Hashable, ideal: IdealRanking, value: Column) -> Column:
        """Return the sum of `value` over `ideal`, to the depth of this row's rank in `ideal`."""
        value_name = self._add_input(1, ("ideal value", key, ideal.key), value)
        ideal_rank, _ = self._add_rank_inputs(ideal)
        return self._add_window(1, WindowSpec("running", value_name, by=ideal_rank))

    def sum_run_to_ideal_rank(self, key: Hashable, ideal: IdealRanking, value: Column) -> Column:
        """Return the sum of `value` over the run, to the depth of this row's rank in `ideal`."""
        ideal_rank, run_rank = self._add_rank_inputs(ideal)
        value_name = self._add_input(1, (self._key, key, ideal.key), value)
        return self._add_window(1, WindowSpec("running", value_name, by=run_rank, up_to=ideal_rank))

    # Per-query expressions

    def sum(self, value: Column, where: Column, key: Hashable = None) -> Column:
        """Return the sum of `value` over the rows that satisfy `where`, or 0 if none does."""
        return F.coalesce(self._add_aggregate(F.sum(F.when(where, value)), key), F.lit(0.0))

    def max(self, value: Column, where: Column, key: Hashable = None) -> Column:
        """Return the maximum of `value` over the rows that satisfy `where`, or 0 if none does."""
        return F.coalesce(self._add_aggregate(F.max(F.when(where, value)), key), F.lit(0.0))

    def count(self, where: Column, key: Hashable = None) -> Column:
        """Return the number of judgments that satisfy `where`. The summary can read this column."""
        name = self._add_aggregate(F.count(F.when(where, self.grade)), key)
        self._plan.counts.add(name)
        return F.col(name)

    def collect(self, value: Column, where: Column) -> Column:
        """Return an unordered array of `value` for the rows that satisfy `where`."""
        return F.col(self._add_aggregate(F.collect_list(F.when(where, value)), None))

    def count_hits(self, k: float | None = None) -> Column:
        """Return the number of relevant documents in the top `k`, or retrieved if `k` is None."""
        return self.count(self.relevant & self.is_in_top(k), ("hits", k))

    @cached_property
    def relevant_count(self) -> Column:
        return self.count(self.relevant, "relevant")

    @cached_property
    def retrieved_count(self) -> Column:
        if self.judged_only:
            return self.count(self.is_in_top(None), "retrieved")
        return self._plan.retrieved_count

    def count_at_k(self, k: float | None) -> Column:
        """Return the number of documents in the top `k`: min(k, `retrieved_count`)."""
        return self.retrieved_count if k is None else F.least(self.retrieved_count, F.lit(k))

    def count_copies(self, k: int | None) -> Column:
        """Return the number of duplicates in the top `k`. Only coverage measures may call this."""
        if self.judged_only or not self._plan.keeps_duplicates:
            return F.lit(0)
        return F.col(f"_copies_{min(k or EVERY_RANK, EVERY_RANK)}")

    # Registration in the plan

    def _add_aggregate(self, expression: Column, key: Hashable) -> str:
        return self._plan.add_aggregate(expression, None if key is None else (self._key, key))

    def _add_gain_sort_key(self, gain: Gain) -> str:
        value = self.compute_gain(gain)
        return self._add_input(0, ("gain sort key", gain), F.when(value > 0, -value))

    def _add_rank_inputs(self, ideal: IdealRanking) -> tuple[str, str]:
        """Return the names of the stage 1 inputs for a row's rank in `ideal` and in the run."""
        run_rank = self._add_input(1, ("run rank", self.judged_only), self.rank)
        ideal_rank = self._add_input(1, ("ideal rank", ideal.key), ideal.rank)
        return ideal_rank, run_rank

    def _add_flag(self, key: Hashable, where: Column) -> str:
        return self._add_input(0, ("flag", self._key, key), where, data_type="tinyint")

    def _add_input(
        self, stage: int, key: Hashable, value: Column, data_type: str = "double"
    ) -> str:
        name = self._plan.get_column_name(("input", stage, key))
        self._plan.stages[stage].inputs.setdefault(name, value.cast(data_type))
        return name

    def _add_window(self, stage: int, window: WindowSpec) -> Column:
        name = self._plan.get_column_name((stage, window))
        self._plan.stages[stage].windows[name] = window
        return F.col(name)
