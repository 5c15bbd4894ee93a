"""A run, and the conversion of its source columns to `query`, `doc` and `score`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import union_all
from irspark.datasets.casting import (
    ID_ROLES,
    LIST_KEY_SEPARATOR,
    cast_record_batch,
)
from irspark.datasets.dataset import ScoredDataset, build_list_key
from irspark.engine import Batches, CacheScope


@dataclass(frozen=True)
class Run(ScoredDataset):
    """A system's results, with the columns `query`, `doc` and `score`.

    If `checks_rank` is true, `frame` also has `stated_rank`, the rank that the source gives beside
    each score. With requests, `query` holds the key of one ranked list: see `build_list_key`.
    """

    checks_rank: bool = False
    validates_ranks: bool = False  # whether the stated ranks must be unique and start at the top
    origin: str = ""  # the name of the source that the run came from
    is_reordered: bool = False  # whether a join has made each query's rows non-contiguous

    @property
    def empty_lists(self) -> DataFrame | None:
        """The key of each ranked list that has no results, and possibly of other lists too.

        A list is empty only if its array is empty or all of its rows were excluded.
        """
        list_key = build_list_key(self.roles).alias("query")
        frames = [
            self._filter_by_split(cast.empty_lists).select(list_key)
            for cast in self.fragments
            if cast.empty_lists is not None
        ]
        if self.frame_before_exclusion is not None:
            frames.append(self.frame_before_exclusion.select("query").distinct())
        return union_all(frames) if frames else None

    def map_batches(self, process: Callable[[Batches], Batches], schema: str) -> DataFrame:
        """Apply `process` to a run's Arrow batches, where `query` may be dictionary-encoded."""
        if not self._row_groups:
            return self.engine.map_files(self.frame, process, schema)
        return self._row_groups.map_batches(
            self.roles, self._build_batch_converter(), process, schema
        )

    def filter_queries(self, scope: CacheScope, queries: Sequence[str]) -> "Run":
        run = self
        can_skip_rows = self.order and not self.has_requests and not self.engine.has_trusted_readers
        if self._row_groups and can_skip_rows:
            schema = ", ".join(
                f"{name} {'string' if name in ID_ROLES else 'double'}"
                for name in self.frame.columns
            )
            convert_batch = self._build_batch_converter(decode_queries=True)
            run = self.with_frame(
                self._row_groups.map_batches(self.roles, convert_batch, iter, schema, only=queries)
            )
        return super(Run, run).filter_queries(scope, queries)

    def drop_stated_ranks(self) -> "Run":
        """Return the run without `stated_rank`, and with its rank checks disabled."""
        return replace(
            self, frame=self.frame.drop("stated_rank"), checks_rank=False, validates_ranks=False
        )

    def _build_batch_converter(
        self, decode_queries: bool = False
    ) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
        """Return the Arrow equivalent of `build_run_columns`.

        If `decode_queries` is true, `query` is a string array and never a dictionary array.
        """
        # The converter is pickled for Python workers, so it must not capture `self`.
        order = self.order
        checks_rank = self.checks_rank

        def convert_batch(stored_batch: pa.RecordBatch) -> pa.RecordBatch:
            batch = cast_record_batch(stored_batch)
            if not order:
                score = pa.repeat(0.0, len(batch))
            elif order == "score":
                score = batch["score"]
            else:
                score = pc.negate(batch["rank" if order == "rank" else "score"])
            has_requests = "request" in batch.schema.names
            query = _build_arrow_list_keys(batch) if has_requests else batch["query"]
            columns = {
                "query": query.cast(pa.string()) if decode_queries else query,
                "doc": batch["doc"],
                "score": score,
            }
            if checks_rank:
                columns["stated_rank"] = batch["rank"]
            return pa.RecordBatch.from_pydict(columns)

        return convert_batch


def _build_arrow_list_keys(batch: pa.RecordBatch) -> pa.Array:
    """Return the Arrow equivalent of `build_list_key`, built once per contiguous group of rows."""
    query = batch["query"]
    request = batch["request"]
    query_codes = query.indices if pa.types.is_dictionary(query.type) else query
    query_changes = pc.not_equal(query_codes[1:], query_codes[:-1]).fill_null(True)
    request_changes = pc.not_equal(request[1:], request[:-1]).fill_null(True)
    first_row = pa.array([True] if len(batch) else [], pa.bool_())
    is_group_start = pa.concat_arrays([first_row, pc.or_(query_changes, request_changes)])

    request_ids = request.filter(is_group_start).cast(pa.string())
    query_ids = query.filter(is_group_start).cast(pa.string())
    request_ids = pc.if_else(pc.match_substring(request_ids, LIST_KEY_SEPARATOR), None, request_ids)
    keys = pc.binary_join_element_wise(request_ids, query_ids, LIST_KEY_SEPARATOR)
    group_indices = pc.cumulative_sum(
        is_group_start.cast(pa.int32()), start=pa.scalar(-1, pa.int32())
    )
    if keys.null_count:
        return keys.take(group_indices)
    return pa.DictionaryArray.from_arrays(group_indices, keys)


def build_run_columns(
    roles: Mapping[str, str], order: str | None, rank_column: str, checks_rank: bool
) -> list[Column]:
    """Return a run's `query`, `doc` and `score`, and `stated_rank` if `checks_rank` is true."""
    score_by_order = {
        "score": F.col("score"),
        "distance": -F.col("score"),
        "rank": -F.col(rank_column),
    }
    score = score_by_order.get(order or "", F.lit(0.0)) + 0.0  # adding 0.0 turns -0.0 into 0.0
    columns = [build_list_key(roles).alias("query"), F.col("doc"), score.alias("score")]
    if checks_rank:
        columns.append(F.col(rank_column).alias("stated_rank"))
    return columns
