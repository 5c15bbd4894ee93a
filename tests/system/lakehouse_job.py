"""Under spark-submit: write real Delta and Iceberg tables, and evaluate them by every address."""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession

import irspark

warehouse, formats, *runs = sys.argv[1:]
catalog = {
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "hadoop",
    "spark.sql.catalog.lake.warehouse": warehouse,
    "spark.databricks.delta.snapshotPartitions": "1",
}
spark = SparkSession.builder.config(map=catalog).getOrCreate()
spark.sparkContext.setLogLevel("ERROR")
# A DELETE then leaves the data files as they are, and only marks the rows.
MERGE_ON_READ_PROPERTIES = {
    "delta": "'delta.enableDeletionVectors' = 'true'",
    "iceberg": "'format-version' = '2', 'write.delete.mode' = 'merge-on-read'",
}


def create_table(table_format, name, columns, clauses=""):
    table = f"lake.iceberg.`{name}`" if table_format == "iceberg" else name.replace("-", "_")
    location = f"LOCATION '{warehouse}/delta/{name}'" if table_format == "delta" else ""
    columns = f"query_id string, doc_id string, score double{columns}"
    spark.sql(f"CREATE TABLE {table} ({columns}) USING {table_format} {location} {clauses}")
    return table


def build_rows_query(*docs):
    days = {"q1": "2027-01-01", "q2": "2027-01-02"}
    values = (f"('{q}', '{d}', {-i}, DATE '{days[q]}')" for q in days for i, d in enumerate(docs))
    return f"SELECT /*+ COALESCE(1) */ * FROM VALUES {', '.join(values)}"


def evaluate_sources(**sources):
    result = irspark.evaluate({"q1": {"a": 1}, "q2": {"a": 1}}, sources, ["RR"])
    return {
        "RR": [row["value"] for row in result.rows if row["measure"] == "RR"],
        "snapshots": [run["snapshot"] for run in result.manifest["runs"].values()],
    }


def evaluate_delta_variants(table):
    """Every variant has the live ranking b, a."""
    spark.sql(f"CREATE TABLE clone SHALLOW CLONE {table} LOCATION '{warehouse}/delta/clone'")
    mapped = create_table("delta", "mapped", ", day date")
    spark.sql(f"INSERT INTO {mapped} {build_rows_query('a', 'b')}")
    protocol = "'delta.minReaderVersion' = '2', 'delta.minWriterVersion' = '5'"
    mapping = f"'delta.columnMapping.mode' = 'name', {protocol}"
    spark.sql(f"ALTER TABLE {mapped} SET TBLPROPERTIES ({mapping})")
    spark.sql(f"ALTER TABLE {mapped} RENAME COLUMN score TO negated")
    spark.sql(f"ALTER TABLE {mapped} ADD COLUMN score double")
    spark.sql(f"UPDATE {mapped} SET score = -negated")
    compacted = Path("compacted").absolute().as_uri()
    spark.sql(f"CREATE TABLE compacted USING delta LOCATION '{compacted}'")
    return evaluate_sources(
        clone=f"{warehouse}/delta/clone", compacted_path=compacted, compacted="table:compacted"
    )


def evaluate_iceberg_variants():
    """Every variant has the live ranking b, a, which `audited` has only on its branch."""
    for name in ("orc", "avro"):
        properties = f"TBLPROPERTIES ('write.format.default' = '{name}')"
        table = create_table("iceberg", name, ", day date", properties)
        spark.sql(f"INSERT INTO {table} {build_rows_query('b', 'a')}")
    table = create_table(
        "iceberg", "audited", ", day date", "TBLPROPERTIES ('write.wap.enabled'='true')"
    )
    spark.sql(f"INSERT INTO {table} {build_rows_query('a')}")
    spark.conf.set("spark.wap.branch", "audit")
    spark.sql(f"INSERT OVERWRITE {table} {build_rows_query('b', 'a')}")
    paths = {name: f"{warehouse}/iceberg/{name}" for name in ("audited", "orc", "avro")}
    result = evaluate_sources(**paths, branch_by_name=f"table:{table}")
    spark.conf.unset("spark.wap.branch")
    refs = dict(spark.sql(f"SELECT name, snapshot_id FROM {table}.refs").collect())
    assert result["snapshots"][0]["version"] == refs["audit"] != refs["main"]
    return result


results = {}
for table_format in formats.split():
    for live, overwritten in zip(runs, runs[1:] + runs[:1], strict=True):
        table = create_table(table_format, Path(live).stem, "")
        spark.sql(f"INSERT INTO {table} SELECT * FROM parquet.`file:{overwritten}`")
        spark.sql(f"INSERT OVERWRITE {table} SELECT * FROM parquet.`file:{live}`")
    table = create_table(
        table_format,
        "served",
        ", day date",
        f"PARTITIONED BY (day) TBLPROPERTIES ({MERGE_ON_READ_PROPERTIES[table_format]})",
    )
    spark.sql(f"INSERT INTO {table} {build_rows_query('dead')}")
    spark.sql(f"INSERT OVERWRITE {table} {build_rows_query('x', 'b', 'a')}")
    spark.sql(f"DELETE FROM {table} WHERE doc_id = 'x'")
    root = f"{warehouse}/{table_format}/served"
    partition = f"{root}/{'data/' if table_format == 'iceberg' else ''}day=2027-01-02"
    results[table_format] = evaluate_sources(name=f"table:{table}", path=root, partition=partition)
    variants = (
        evaluate_delta_variants(table) if table_format == "delta" else evaluate_iceberg_variants()
    )
    results[table_format]["variants"] = variants
print(json.dumps(results, indent=1))
