"""The evaluators that irspark is timed against. Each prints its means as a JSON object.

python peers.py PEER QRELS RUN [OUTPUT]
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

Means = dict[str, float]
Nested = dict[str, dict[str, Any]]

TREC_NAMES = {
    "set_P": "precision",
    "set_recall": "recall",
    "set_F": "f1",
    "map": "AP",
    "recip_rank": "RR",
    "ndcg_cut_10": "nDCG@10",
    "P_10": "P@10",
    "recall_100": "R@100",
}


def _nested(path: str) -> Nested:
    import pyarrow.parquet as pq

    nested: Nested = {}
    for file in sorted(Path(path).glob("*.parquet")):
        for batch in pq.ParquetFile(file).iter_batches(1 << 16):
            # NumPy makes Python objects several times faster than to_pylist does.
            columns = (column.to_numpy(zero_copy_only=False).tolist() for column in batch.columns)
            last, documents = None, {}
            for query, doc, value in zip(*columns, strict=True):
                if query != last:
                    last, documents = query, nested.setdefault(query, {})
                documents[doc] = value
    return nested


def pytrec(qrels_path: str, run_path: str, measures: set[str] | None = None) -> Means:
    import pytrec_eval

    if Path(run_path).is_dir():
        qrels, run = _nested(qrels_path), _nested(run_path)
    else:
        with Path(qrels_path).open() as qrels_lines, Path(run_path).open() as run_lines:
            qrels, run = pytrec_eval.parse_qrel(qrels_lines), pytrec_eval.parse_run(run_lines)
    scores = pytrec_eval.RelevanceEvaluator(qrels, measures or set(TREC_NAMES)).evaluate(run)
    return {
        ours: sum(query[theirs] for query in scores.values()) / len(qrels)
        for theirs, ours in TREC_NAMES.items()
    }


def pytrec_all(qrels: str, run: str) -> Means:
    return pytrec(qrels, run, {"all_trec"})


def duckdb_window(qrels: str, run: str, files: str = "*.parquet") -> Means:
    """Three measures, and no checks."""
    import duckdb

    duckdb.execute("SET enable_progress_bar = false")
    query = """
        WITH relevant AS (SELECT query_id, doc_id FROM read_parquet($qrels) WHERE relevance >= 1),
        ranked AS (
            SELECT query_id, doc_id,
                row_number() OVER (PARTITION BY query_id ORDER BY score DESC, doc_id DESC) AS rank
            FROM read_parquet($run)),
        hits AS (
            SELECT query_id, rank, row_number() OVER (PARTITION BY query_id ORDER BY rank) AS hits
            FROM ranked JOIN relevant USING (query_id, doc_id)),
        sums AS (
            SELECT query_id, sum(hits / rank) AS precisions, 1 / min(rank) AS rr,
                count(*) FILTER (rank <= 10) / 10 AS p10
            FROM hits GROUP BY query_id),
        totals AS (
            SELECT query_id, count(*) FILTER (relevance >= 1) AS r
            FROM read_parquet($qrels) GROUP BY query_id)
        SELECT sum(precisions / r) / count(*), sum(rr) / count(*), sum(p10) / count(*)
        FROM totals LEFT JOIN sums USING (query_id)
    """
    row = duckdb.execute(query, {"qrels": f"{qrels}/{files}", "run": f"{run}/{files}"}).fetchone()
    return dict(zip(["AP", "RR", "P@10"], row, strict=True))


def duckdb_by_file(qrels: str, run: str) -> Means:
    """For a workload whose files pair up by name, with equally many whole queries in each."""
    item = [duckdb_window(qrels, run, file.name) for file in Path(run).glob("*.parquet")]
    return {name: fmean(means[name] for means in item) for name in item[0]}


def mllib(qrels_path: str, run_path: str) -> Means:
    """Four means, and no checks. Its nDCG has binary gains, so it is computed but not compared."""
    from pyspark.ml.evaluation import RankingEvaluator
    from pyspark.sql import SparkSession
    from pyspark.sql import functions as F

    spark = SparkSession.builder.getOrCreate()
    table_format = "delta" if run_path.endswith(".delta") else "parquet"
    qrels, run = (spark.read.format(table_format).load(item) for item in (qrels_path, run_path))
    number = F.substring("doc_id", 2, 40).cast("double")  # the evaluator takes only doubles
    entries = F.collect_list(F.struct("score", "doc_id", number.alias("number")))
    ranked = run.groupBy("query_id").agg(
        F.sort_array(entries, asc=False)["number"].alias("prediction")
    )
    labels = qrels.groupBy("query_id").agg(
        F.collect_list(F.when(F.col("relevance") >= 1, number)).alias("label")
    )
    lists = ranked.join(labels, "query_id").cache()
    asked = {
        "AP": ("meanAveragePrecision", 10),
        "P@10": ("precisionAtK", 10),
        "R@100": ("recallAtK", 100),
        "binary nDCG@10": ("ndcgAtK", 10),
    }
    return {
        name: RankingEvaluator(metricName=m, k=k).evaluate(lists) for name, (m, k) in asked.items()
    }


def frames(qrels: str, run: str, output: str) -> Means:
    """irspark itself, given DataFrames."""
    from pyspark.sql import SparkSession

    import irspark

    read = SparkSession.builder.getOrCreate().read.parquet
    result = irspark.evaluate(read(qrels), read(run), output=output, overwrite=True)
    return {row["measure"]: row["value"] for row in result.rows if row["average"] == "macro"}


def bare_spark(qrels: str, run: str, output: str) -> Means:
    """Start Spark and write one row."""
    from pyspark.sql import SparkSession

    SparkSession.builder.getOrCreate().range(1).write.mode("overwrite").parquet(output)
    return {}


def bare_start(qrels: str, run: str) -> Means:
    """Start the local engine and ask it for one row."""
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    spark = SparkSession.builder.remote(
        f"sc://127.0.0.1:{server.listening_address[1]}"
    ).getOrCreate()
    spark.range(1).collect()
    spark.stop()
    return {}


PEERS: dict[str, Callable[..., Means]] = {
    "pytrec_eval": pytrec,
    "pytrec_eval-all": pytrec_all,
    "duckdb": duckdb_window,
    "duckdb-by-file": duckdb_by_file,
    "mllib": mllib,
    "frames": frames,
    "bare-spark": bare_spark,
    "bare-start": bare_start,
}

if __name__ == "__main__":
    print(json.dumps(PEERS[sys.argv[1]](*sys.argv[2:])), flush=True)
