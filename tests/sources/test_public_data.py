import gzip
import json

import pyarrow.parquet as pq
import pytest

from irspark.config.options import Settings
from irspark.datasets import read_qrels
from irspark.datasets.validation import validate_rows
from irspark.errors import ErrorCode
from tests.support import get_public_data_path, read_run

QRELS = """
cranfield/cranqrel cranfield/qrel dl19/qrels.dl19-passage.txt odd/cwl.gain_file
msmarco-dev/qrels.msmarco-passage.dev-subset.txt odd/hf-layout-qrels.parquet
odd/qrels.covid-round5.txt odd/qrels.beir-v1.0.0-signal1m.test.txt
odd/qrels.miracl-v1.0-fa-dev.tsv ranx/qrels.json ranx/qrels.parquet ranx/qrels.trec
ranx/qrels.trec.gz scifact/test.tsv trec_eval/qrels-302.test
"""
RUNS = """
dl19/colbert_rankzephyr.run dl19/ICT-BERT2.gz dl19/ICT-CKNRM_B50.gz dl19/test1.gz
dl19/bm25base_p.gz dl19/bm25base_rm3_p.gz msmarco-dev/bm25_first_docs_dev.tsv odd/cwl.result_file
ranx/run.json ranx/run.parquet ranx/run.trec ranx/run.trec.gz scifact/dense_results.json
trec_eval/results-302.test
"""


def count_rows(path):
    if path.suffix == ".parquet":
        return pq.read_metadata(path).num_rows
    if path.suffix == ".json":
        return sum(map(len, json.loads(path.read_text()).values()))
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return sum(bool(line.strip()) for line in content.splitlines()) - (path.name == "test.tsv")


@pytest.mark.parametrize("name", [*QRELS.split(), *RUNS.split()])
@pytest.mark.sampled(5)
def test_every_row_is_loaded(engine, name):
    path = get_public_data_path(name)
    read_dataset = read_qrels if name in QRELS.split() else read_run
    dataset = read_dataset(engine, path, Settings())
    validate_rows(dataset)
    assert dataset.frame.count() == count_rows(path)


@pytest.mark.parametrize(
    ("qrels", "run", "code"),
    [
        ("trec_eval/qrels.123", "trec_eval/results.test", ErrorCode.CONFLICTING_VALUES),
        ("trec_eval/qrels.comments.123", "trec_eval/results.test", ErrorCode.CONFLICTING_VALUES),
        ("cranfield/qrel", "cranfield/cranfield-duplicate-docs.run", ErrorCode.DUPLICATE_DOCUMENT),
    ],
)
def test_duplicate_pairs_raise(cli, qrels, run, code):
    result = cli(
        "evaluate", "--qrels", get_public_data_path(qrels), "--run", get_public_data_path(run)
    )
    result.assert_error(code)


def test_malformed_grade_raises(cli):
    qrels = get_public_data_path("odd/qrels.test.with-floats")
    result = cli(
        "evaluate", "--qrels", qrels, "--run", get_public_data_path("trec_eval/results.test")
    )
    result.assert_error(ErrorCode.INVALID_VALUE)
    assert "1.1.11" in result.err


@pytest.mark.parametrize(
    ("run", "published"),
    [("sparse", [0.66563, 0.62822, 0.87972]), ("dense", [0.64840, 0.60547, 0.92500])],
)
def test_scifact_matches_published_metrics(score, run, published):
    names = ["nDCG@10", "AP@100", "R@100"]
    metrics = score(
        get_public_data_path("scifact/test.tsv"),
        get_public_data_path(f"scifact/{run}_results.json"),
        *(f"-m{name}" for name in names),
    )
    assert [round(metrics[name], 5) for name in names] == published


def test_cranfield_matches_trec_eval_output(cli):
    output = cli(
        "trec-eval",
        get_public_data_path("cranfield/qrel"),
        get_public_data_path("cranfield/results_standard_boolean.txt"),
    ).out
    actual, expected = (
        [line for line in text.splitlines() if not line.startswith("iprec")]
        for text in (
            output,
            get_public_data_path("cranfield/metrics_standard_boolean.txt").read_text(),
        )
    )
    assert actual == expected
