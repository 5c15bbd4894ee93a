"""Classifiers' tables of 100 million rows, and the peers that score them.

python classifiers.py write|scikit-learn|mllib FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILES, FILE_ROWS = 40, 2_500_000
TABLES = ("classes", "words", "rounded", "distinct")


def write(directory: Path) -> dict[str, float]:
    """Ten classes, as numbers or as words; or two, with scores of four decimals or all distinct."""
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(FILES) if len(list(directory.iterdir())) < FILES else ():
        if directory.name in ("classes", "words"):
            label, other = rng.integers(0, 10, (2, FILE_ROWS))
            columns = {
                "label": label,
                "predicted": np.where(rng.random(FILE_ROWS) < 0.8, label, other),
            }
        else:
            score = rng.beta(0.5, 3, FILE_ROWS)
            label = (rng.random(FILE_ROWS) < score).astype(int)
            columns = {
                "label": label,
                "score": score.round(4) if directory.name == "rounded" else score,
            }
        if directory.name == "words":
            words = pa.array([f"class {letter}" for letter in "abcdefghij"])
            columns = {name: words.take(value) for name, value in columns.items()}
        pq.write_table(pa.table(columns), directory / f"part-{number:05}.parquet")
    return {}


def scikit_learn(directory: Path) -> dict[str, float]:
    """Its report; or from scores only its curve, from which AP follows."""
    from sklearn import metrics

    label, other = (column.to_numpy() for column in pq.read_table(directory).columns)
    if other.dtype.kind == "f":
        precision, recall, _ = metrics.precision_recall_curve(label, other)
        return {"AP": float(-np.diff(recall) @ precision[:-1])}
    report = metrics.classification_report(label, other, output_dict=True)
    return {"f1": report["macro avg"]["f1-score"], "accuracy": report["accuracy"]}


def mllib(directory: Path) -> dict[str, float]:
    """An evaluator reads the table for each figure, so it is asked only for the overall ones."""
    from pyspark.ml import evaluation
    from pyspark.sql import SparkSession
    from pyspark.sql import functions as F

    table = SparkSession.builder.getOrCreate().read.parquet(str(directory))
    evaluators = {
        name: evaluation.MulticlassClassificationEvaluator(metricName=name)
        for name in ("accuracy", "weightedPrecision", "weightedRecall", "weightedFMeasure")
    }
    scored = "score" in table.columns
    for name, area in {"ROC_AUC": "areaUnderROC", "PR": "areaUnderPR"}.items() if scored else ():
        evaluators[name] = evaluation.BinaryClassificationEvaluator(
            metricName=area,
            rawPredictionCol="score",
            numBins=0,  # with bins it is not exact
        )
    predicted = F.col("score") >= 0.5 if scored else F.col("predicted")
    table = table.withColumn("prediction", predicted.cast("double"))
    return {name: value.evaluate(table) for name, value in evaluators.items()}


if __name__ == "__main__":
    job = {"write": write, "scikit-learn": scikit_learn, "mllib": mllib}[sys.argv[1]]
    print(json.dumps(job(Path(sys.argv[2]))), flush=True)
