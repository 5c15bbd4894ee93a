"""The tables in which a night stores its rankings, and those that it carries forward."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import union_aligned
from irspark.engine import Engine
from irspark.nightly.baselines.loader import BaselineLoader
from irspark.results.gate_records import CarriedRecord
from irspark.retrieval.result_builder import union_runs


class RankingTables(NamedTuple):
    frames: dict[str, DataFrame]
    row_counts: dict[str, int]
    carried: dict[str, CarriedRecord]  # by run


def build_ranking_tables(engine: Engine, loaders: Sequence[BaselineLoader]) -> RankingTables:
    """Return the tables for the runs of `loaders`. A table of carried rows is omitted if empty."""
    lists, documents, row_counts = {}, {}, {"lists": 0, "rankings": 0}
    carried_frames: dict[str, list[DataFrame]] = {}
    carried_records = {}
    for loader in loaders:
        run, rankings = loader.candidate.run, loader.candidate.rankings
        assert rankings
        lists[run], documents[run] = rankings.lists, rankings.documents
        row_counts["lists"] += rankings.lists.count()
        row_counts["rankings"] += rankings.documents.count()

        record = CarriedRecord(
            previous=0, anchor=0, anchor_attempt=loader.anchor.attempt if loader.anchor else None
        )
        for role, history in loader.select_carried_rows().items():
            record[role] = history.queries.count()
            tables = {"carried_queries": history.queries}
            if history.rankings:
                tables |= {
                    "carried_lists": history.rankings.lists,
                    "carried_rankings": history.rankings.documents,
                }
            for name, frame in tables.items() if record[role] else ():
                keys = F.lit(run).alias("run"), F.lit(role).alias("role")
                carried_frames.setdefault(name, []).append(frame.select(*keys, "*"))
        carried_records[run] = record

    frames = {
        "lists": union_runs(engine, lists, row_counts["lists"] // len(lists)),
        "rankings": union_runs(engine, documents, row_counts["rankings"] // len(lists)),
    }
    for name, parts in carried_frames.items():
        frames[name] = engine.cache_scope.checkpoint(union_aligned(parts))
        row_counts[name] = frames[name].count()
    return RankingTables(frames, row_counts, carried_records)
