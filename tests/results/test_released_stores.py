"""Open the store and results that 346d692 wrote. These fixtures are never regenerated.

They were written in /srv/irspark, which held examples/, the fixture's nightly.toml, and
runs/2027-01-01.parquet and runs/2027-01-02.parquet (copies of run-new.parquet and run.parquet):

    irspark nightly --config nightly.toml --date 2027-01-01
    irspark nightly --config nightly.toml --date 2027-01-02
    irspark accept --config nightly.toml --date 2027-01-02 --reason "Planned rollback"
    irspark evaluate --config examples/evaluate.toml --output result
    irspark classify examples/classes/mail.parquet --positive spam --by language \\
        --output classification
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import irspark
from tests.support import EXAMPLES, ROOT, local_only

pytestmark = local_only

FIXTURE_DIRECTORY = ROOT / "tests/results/format-1-346d692"
CONFIG = ("--config", "nightly.toml")
NDCG_BY_DATE = {"2027-01-01": 0.8628, "2027-01-02": 0.7513}
RESULT_TABLES = {"per_query", "top", "queries", "summary", "slices"}
TABLES_BY_PATTERN = {
    "result": RESULT_TABLES,
    "classification": {"confusion_matrix", "curve_points", "summary", "slices"},
    "store/attempts/2027-01-01_*": RESULT_TABLES | {"judgments"},
    "store/attempts/2027-01-02_*": RESULT_TABLES | {"judgments", "comparison"},
}


@pytest.fixture(autouse=True)
def _use_fixture_copy(engine, tmp_path, monkeypatch):
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def get_ndcg_history(cli):
    rows = cli("history", *CONFIG, "--format", "json").json
    return {row["date"]: round(row["value"], 4) for row in rows if row["measure"] == "nDCG@10"}


@pytest.mark.parametrize("pattern", TABLES_BY_PATTERN)
def test_every_table_loads(pattern):
    (directory,) = Path.cwd().glob(pattern)
    result = irspark.load(directory)
    assert result.manifest == json.loads((directory / "manifest.json").read_text())
    assert set(result.manifest["files"]) == TABLES_BY_PATTERN[pattern]
    # `judgments` has no public reader. `nightly` reads it when it compares with a stored baseline.
    for table_name in TABLES_BY_PATTERN[pattern] - {"judgments"}:
        expected = pq.read_table(directory / table_name).to_pandas()
        actual = result.to_pandas(table_name)
        assert len(expected) > 0, table_name
        assert sorted(actual.to_csv(index=False).splitlines()) == sorted(
            expected.to_csv(index=False).splitlines()
        ), table_name


def test_retrieval_result_has_its_scores():
    result = irspark.load("result")
    assert isinstance(result, irspark.Result)
    assert result["nDCG@10"] == pytest.approx({"old": 0.7513, "new": 0.8628}, abs=5e-5)
    row_counts = (result.per_query.count(), result.summary.count(), result.slices.count())
    assert row_counts == (24, 34, 102)


def test_classification_has_its_scores():
    result = irspark.load("classification")
    assert isinstance(result, irspark.Classification)
    assert result["spam", "precision"] == pytest.approx(5715 / (5715 + 252))
    assert (result.confusion_matrix.count(), result.slices.count()) == (4, 96)


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("2027-01-01", ("no baseline", True, False, None)),
        ("2027-01-02", ("warn", True, True, "Planned rollback")),
    ],
)
def test_gate_returns_the_stored_verdict(cli, date, expected):
    gate = cli("gate", *CONFIG, "--date", date, "--format", "json").json
    assert (gate["verdict"], gate["passed"], gate["accepted"], gate["reason"]) == expected


def test_history_lists_both_dates(cli):
    assert get_ndcg_history(cli) == NDCG_BY_DATE


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        (["result"], ["0.7513", "0.8628", "language"]),
        (["classification"], ["0.9578", "5,715", "language"]),
        ([*CONFIG, "--date", "2027-01-02"], ["0.7513", "0.1115", "Planned rollback", "language"]),
    ],
    ids=["result", "classification", "store"],
)
def test_report_renders_without_the_original_inputs(cli, arguments, expected_texts):
    outcome = cli("report", *arguments, "--output", "report.html")
    assert outcome.status == 0, outcome.err
    html = Path("report.html").read_text(encoding="utf-8")
    assert [text for text in expected_texts if text not in html] == []


def test_next_date_uses_the_accepted_date_as_its_baseline(cli):
    shutil.copytree(EXAMPLES, "examples")
    Path("runs").mkdir()
    shutil.copy(EXAMPLES / "run-new.parquet", "runs/2027-01-03.parquet")
    gate = cli("nightly", *CONFIG, "--date", "2027-01-03", "--format", "json").json
    assert gate["verdict"] == "pass"
    baselines = [(row["role"], row["date"], row["method"]) for row in gate["baselines"]]
    assert baselines == [("previous and anchor", "2027-01-02", "stored")]
    assert gate["checks"][0]["change"] == pytest.approx(0.1115, abs=5e-5)
    assert get_ndcg_history(cli) == {**NDCG_BY_DATE, "2027-01-03": 0.8628}
