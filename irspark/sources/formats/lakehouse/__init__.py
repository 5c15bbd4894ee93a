"""Open Delta, Iceberg and catalog tables.

A table's log or metadata determines which rows are current. Its directory also contains deleted
and uncommitted rows, so its data files must never be read as plain Parquet.
"""

from irspark.sources.formats.lakehouse.catalog_table import describe_table, open_catalog_table
from irspark.sources.formats.lakehouse.delta import validate_delta_scans
from irspark.sources.formats.lakehouse.path_table import open_table_at_path
from irspark.sources.formats.lakehouse.table_root import TABLE_PREFIX, validate_not_table_files

__all__ = [
    "TABLE_PREFIX",
    "describe_table",
    "open_catalog_table",
    "open_table_at_path",
    "validate_delta_scans",
    "validate_not_table_files",
]
