"""Detecting a `split_by` column that separates the queries, and not the systems."""

from collections.abc import Mapping
from itertools import groupby

from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import union_all
from irspark.errors import ErrorCode, InputError
from irspark.ranking.sql.join import RESULT_COUNT
from irspark.retrieval.result_builder import ScoredRun


def validate_splits(runs: Mapping[str, ScoredRun], settings: Settings) -> None:
    """Raise if the runs of one source share no judged query, so each scores 0 on the others'."""
    if not (settings.split_by and settings.list_check) or settings.missing == "skip":
        return
    for _, group in groupby(runs.values(), lambda run: run.dataset.origin):
        splits = list(group)
        answered_count = sum(run.diagnostics.judged_totals["answered"] for run in splits)
        if len(splits) == 1 or answered_count > splits[0].diagnostics.judged_totals["queries"]:
            continue
        answered = union_all(
            [run.judged_queries.where(F.col(RESULT_COUNT) > 0).select("query") for run in splits]
        )
        if answered.distinct().count() == answered_count:
            raise InputError(
                ErrorCode.NO_COMMON_IDS,
                "{source}: the values of {option:split_by={column}} share no judged query, so "
                "each run would score 0 on the queries of the others. To score each on its own "
                "queries, give {option:by={column}} instead of {option:split_by}, or add "
                "{option:missing=skip}. To count those zeros, give {option:list_check=False}.",
                source=splits[0].dataset.source_name,
                column=settings.split_by,
            )
