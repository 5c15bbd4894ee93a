"""Choosing the implementation of the window functions that `WindowSpec` describes.

With many queries, Sail's windows take about ten times as long as the rest of the job. The local
engine therefore always uses arrow/windows.py, and other engines use sql/windows.py.
"""

from collections.abc import Mapping

from pyspark.sql import DataFrame

from irspark.engine import Engine
from irspark.ranking.spec import WindowSpec
from irspark.ranking.sql.windows import add_sql_windows


def add_windows(
    engine: Engine,
    frame: DataFrame,
    windows: Mapping[str, WindowSpec],
    column_types: Mapping[str, str],
) -> DataFrame:
    """Return the columns of `frame` that `column_types` names, and a double for each window."""
    if engine.workers_in_process:
        from irspark.ranking.arrow.backend import add_arrow_windows

        return add_arrow_windows(engine, frame, windows, column_types)
    return add_sql_windows(frame, windows).select(*column_types, *windows)
