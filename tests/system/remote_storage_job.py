"""Many commands in one driver, since each start of Spark takes longer than they do."""

import contextlib
import io
import json
import sys

from pyspark.sql import SparkSession

from irspark import load
from irspark.cli.main import main
from irspark.engine import resolve_engine

local, remote, config = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
spark.sparkContext.setLogLevel("ERROR")


def run_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = main(arguments, submitted=True)
    return status, out.getvalue()


for name in (
    "qrels/2027-01-01",
    "qrels/2027-01-02",
    "runs/date=2027-01-01",
    "runs/date=2027-01-02",
):
    spark.read.parquet(f"file:{local}/{name}").write.parquet(f"{remote}/{name}")
spark.read.parquet(f"{remote}/runs/date=2027-01-02").write.csv(
    f"{remote}/text", header=True, compression="gzip"
)
evaluate = [
    "evaluate",
    "--qrels",
    f"{remote}/qrels/2027-01-01",
    "--output",
    f"{remote}/result",
    "--format=json",
]
results = {
    "first": run_command(*evaluate, "--run", f"{remote}/runs/date=2027-01-01"),
    "again": run_command(*evaluate, "--run", f"{remote}/text"),
    "replaced": run_command(*evaluate, "--run", f"{remote}/text", "--overwrite"),
    "stored": spark.read.parquet(f"{remote}/result/per_query")
    .selectExpr("count(*)", "sum(rr)")
    .first(),
    "nightly": run_command(
        "nightly", "--config", config, "--date", "2027-01-01", "--until", "2027-01-03", "--report"
    ),
    "rerun": run_command("nightly", "--config", config, "--date", "2027-01-02"),
    "prune": run_command("prune", "--config", config, "--grace-hours", "0"),
    "gate": run_command("gate", "--config", config, "--date", "2027-01-02"),
    "accept": run_command("accept", "--config", config, "--date", "2027-01-02"),
    "accepted": run_command("gate", "--config", config, "--date", "2027-01-02"),
    "history": run_command("history", "--config", config, "--format=json"),
}
for name in ("qrels", "run"):
    spark.read.parquet(f"file:{local}/marco/{name}").write.parquet(f"{remote}/large/{name}")
large = ["--qrels", f"{remote}/large/qrels", "--run", f"{remote}/large/run"]
results["large"] = run_command(
    "evaluate", *large, "--output", f"{remote}/large/result", "--format=json"
)
results["path"] = 0, load(f"{remote}/large/result").manifest["runs"]["run"]["path"]
with resolve_engine(
    spark=spark
).open_cache_scope() as scope:  # a stage of cached tasks, then remote ones
    cached = scope.cache(spark.range(4))
    remote_rows = spark.read.parquet(f"{remote}/large/qrels").selectExpr("length(doc_id) AS id")
    results["mixed"] = 0, [cached.count(), cached.union(remote_rows).count()]
print(json.dumps(results, indent=1))
