"""Read any file, table or DataFrame as qrels or a run with fixed columns.

1. `irspark.sources` opens the source as a snapshot and one fragment per schema.
2. `fragment_roles` and `column_mapping` assign a role, such as query or score, to each column.
3. `casting` converts those columns to string ids and double values.
4. `loaders` combines the cast fragments into `Qrels` or a `Run`.
"""

from irspark.datasets.casting import LIST_KEY_SEPARATOR
from irspark.datasets.dataset import Dataset, Qrels
from irspark.datasets.loaders import read_model_qrels, read_qrels, read_runs
from irspark.datasets.query_attributes import read_queries
from irspark.datasets.run import Run
from irspark.sources.formats.parquet import read_stored_table

__all__ = [
    "LIST_KEY_SEPARATOR",
    "Dataset",
    "Qrels",
    "Run",
    "read_model_qrels",
    "read_qrels",
    "read_queries",
    "read_runs",
    "read_stored_table",
]
