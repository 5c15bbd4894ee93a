"""Helpers for building inputs and reading results."""

import gzip
import os
import random
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import strategies

from irspark import InputError
from irspark.datasets import read_runs

ENGINE = os.environ.get("IRSPARK_TEST_ENGINE", "local")
FULL = bool(os.environ.get("IRSPARK_TEST_FULL"))
ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("IRSPARK_SHARED", ROOT.parent / "shared"))
EXAMPLES = ROOT / "examples"

seeds = strategies.integers(1, 2**32)
local_only = pytest.mark.skipif(ENGINE != "local", reason="concerns the local engine alone")
spark_only = pytest.mark.skipif(ENGINE == "local", reason="concerns Apache Spark alone")
classic_only = pytest.mark.skipif(ENGINE != "spark", reason="concerns classic Spark alone")
full_only = pytest.mark.slow  # only `scripts/test --full` runs these


def assert_error_matches(error, code, *options, **details):
    """Assert that `error` has `code`, names each of `options`, and has these `details`."""
    assert error is not None
    assert error.code is code, error
    assert set(options) <= set(error.options), error
    assert {name: error.details.get(name) for name in details} == details, error


@contextmanager
def raises_error(code, *options, **details):
    with pytest.raises(InputError) as caught:
        yield caught
    assert_error_matches(caught.value, code, *options, **details)


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_executable(program):
    return shutil.which(program) or skip_or_fail(f"{program} is not installed")


@contextmanager
def override_session_settings(spark, settings):
    before = {key: spark.conf.get(key) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, value in before.items():
            spark.conf.set(key, value)


def get_public_data_path(name):
    path = SHARED / "data" / name
    return path if path.exists() else skip_or_fail(f"the public test data is not at {path}")


def build_qrels_table(rows):
    return pa.table(list(zip(*rows, strict=True)), names=["query_id", "doc_id", "relevance"])


def build_run_table(rows):
    return pa.table(list(zip(*rows, strict=True)), names=["query_id", "doc_id", "score"])


def write_parquet(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def write_input_pair(directory, qrels, run):
    return write_parquet(directory / "qrels.parquet", build_qrels_table(qrels)), write_parquet(
        directory / "run.parquet", build_run_table(run)
    )


def index_by_measure(rows):
    return {
        row["measure"] + ("" if row["average"] == "macro" else f"/{row['average']}"): row["value"]
        for row in rows
    }


def collect_per_query(result):
    return {row.query_id: row.asDict() for row in result.per_query.collect()}


def group_by_query(rows):
    by_query = {}
    for query, doc, value in rows:
        by_query.setdefault(query, {})[doc] = value
    return by_query


def rank_documents(run):
    """Each query's documents in trec_eval's order, worked out in plain Python."""
    return {
        query: sorted(scores, key=lambda doc: (scores[doc], doc.encode()), reverse=True)
        for query, scores in group_by_query(run).items()
    }


def generate_evaluation(seed, queries=30, grades=(0, 0, 1, 1, 2, 3), docs=None):
    """With ties, unanswered and unjudged queries, and scores that are exact in single precision."""
    rng = random.Random(seed)
    docs = docs or [
        *map(str, range(5, 30)),
        "é",
        "z",
        "Z",
        "\uff5e",
        "\U0001f600",
        "a" * 70,
        "a" * 71,
    ]
    qrels, run = [("q0", docs[0], max(grades))], [("q0", docs[0], 1.0), ("q0", docs[1], 1.5)]
    for number in range(1, queries):
        query = f"q{number}"
        if rng.random() < 0.9:
            judged = rng.sample(docs, rng.randint(1, min(15, len(docs))))
            # The references misbehave when a query has only negative grades.
            qrels += [
                (query, doc, rng.choice(grades) if i else abs(rng.choice(grades)))
                for i, doc in enumerate(judged)
            ]
        if rng.random() < 0.9:
            levels = rng.choice([1, 4, 400])
            listed = rng.sample(docs, rng.randint(1, len(docs)))
            run += [(query, doc, (rng.randrange(levels) - 2) / 4) for doc in listed]
    return qrels, run


def read_trec_rows(path, fields):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        words = [line.split() for line in lines]
    return [
        (line_fields[fields[0]], line_fields[fields[1]], float(line_fields[fields[2]]))
        for line_fields in words
    ]


DL19_RUNS = ["bm25base_p", "bm25base_rm3_p", "ICT-BERT2", "ICT-CKNRM_B50", "test1"]


def write_dl19_parquet(directory):
    qrels = write_parquet(
        directory / "qrels.parquet",
        build_qrels_table(
            read_trec_rows(get_public_data_path("dl19/qrels.dl19-passage.txt"), (0, 2, 3))
        ),
    )
    runs = [
        write_parquet(
            directory / f"{name}.parquet",
            build_run_table(read_trec_rows(get_public_data_path(f"dl19/{name}.gz"), (0, 2, 4))),
        )
        for name in DL19_RUNS
    ]
    return qrels, runs


def read_nist_scores(level):
    """{(run, trec_eval's name): value as printed}"""
    rows = (
        line.split("\t")
        for line in get_public_data_path("dl19/nist-published-scores.tsv").read_text().splitlines()
    )
    summary = {1: "trec_eval", 2: "passages-eval"}[level]
    return {(run, measure): value for run, kind, measure, value in rows if kind == summary}


def assert_matches_nist(rows, level):
    from irspark.measures import parse_measures

    values = {
        (row["run"], row["measure"]): row["value"] for row in rows if row["average"] == "macro"
    }
    published = read_nist_scores(level)
    assert len(published) == 13 * len(DL19_RUNS)
    actual = {
        (run, name): f"{values[run, parse_measures(name)[0].name]:.4f}" for run, name in published
    }
    assert actual == {key: f"{float(value):.4f}" for key, value in published.items()}


def build_nist_arguments(qrels, runs, level):
    measures = sorted({name for _, name in read_nist_scores(level)})
    repeated = [f"--run={run}" for run in runs] + [f"--measure={name}" for name in measures]
    return ["--qrels", qrels, *repeated, "--relevance-level", str(level), "--format", "json"]


def read_run(engine, source, settings):
    return read_runs(engine, {"run": source}, settings)["run"]


def run_documented_commands(page, cli, directory, monkeypatch):
    """Run a page's commands. A comment holds part of what one prints, and is returned."""
    shutil.copytree(EXAMPLES, directory / "examples")
    monkeypatch.chdir(directory)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    expected_outputs = []
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        words, (_, _, expected) = shlex.split(line, comments=True), line.partition("# ")
        if words[0] != "irspark":
            subprocess.run(words, check=True)
            continue
        result = cli(*words[1:])
        assert result.status in (0, 3) and expected in result.out, result
        expected_outputs.append(expected)
    return expected_outputs
