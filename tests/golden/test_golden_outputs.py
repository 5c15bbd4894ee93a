"""Compare the commands' outputs on examples/ with the stored ones. See README.md."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.golden import snapshots
from tests.support import EXAMPLES, ROOT, local_only

pytestmark = local_only

EXPECTED_DIRECTORY = ROOT / "tests/golden/expected"
UPDATE_EXPECTED = os.environ.get("IRSPARK_UPDATE_GOLDEN") == "1"
MAX_REPORTED_DIFFERENCES = 40

QRELS = "--qrels examples/qrels.parquet"
OLD_RUN, NEW_RUN = "old=examples/run.parquet", "new=examples/run-new.parquet"
RUNS = f"--run {OLD_RUN} --run {NEW_RUN}"
SLICES = "--queries examples/queries.csv --by language"
GAPS_BASELINE = "examples/gaps/run-2027-01-01.parquet"
GAPS_CANDIDATE = "examples/gaps/run-2027-01-02.parquet"
GAPS_RUNS = f"--run {GAPS_BASELINE} --run {GAPS_CANDIDATE}"
GAPS_QRELS = "--qrels build/gaps/qrels"
MODEL_QRELS = "--model-qrels examples/gaps/model.parquet"
MAIL = "examples/classes/mail.parquet --positive spam"

PARSERS = {
    "json": json.loads,
    "csv": snapshots.parse_csv,
    "junit": snapshots.parse_junit,
    "prometheus": snapshots.parse_prometheus,
}


class Recorder:
    """Run commands in `working_directory`, and collect their outputs by command line."""

    def __init__(self, cli, working_directory):
        self.cli = cli
        self.working_directory = working_directory
        self.outputs = {}
        self.report = None

    def run_command(self, command, exit_code=0):
        outcome = self.cli(*shlex.split(command))
        assert outcome.status == exit_code, f"{command}\n{outcome.err}"
        return outcome.out

    def record_value(self, name, value):
        assert name not in self.outputs, f"duplicate output name {name!r}"
        self.outputs[name] = snapshots.normalize_value(value, self.working_directory)

    def record_stdout(self, command, *formats, exit_code=0):
        for output_format in formats:
            command_line = f"{command} --format {output_format}"
            stdout = self.run_command(command_line, exit_code)
            self.record_value(command_line, PARSERS[output_format](stdout))

    def record_directory(self, path):
        contents = snapshots.read_output_directory(self.working_directory / path)
        assert contents, f"{path} has no manifest and no Parquet table"
        self.record_value(path, contents)

    def record_command(self, command, output_directory, *extra_formats):
        """Record the JSON output, the written files, and the output in `extra_formats`."""
        self.record_stdout(f"{command} --output {output_directory}", "json")
        self.record_directory(output_directory)
        self.record_stdout(command, *extra_formats)

    def record_report(self, arguments, result_directory=None):
        """Record the report. The creation date of `result_directory` is removed from it."""
        self.run_command(f"report {arguments} --output report.html")
        html = Path("report.html").read_text(encoding="utf-8")
        if result_directory:
            manifest = json.loads(Path(result_directory, "manifest.json").read_text())
            html = re.sub(manifest["created"][:10] + r"([T ][\d:+]+)?", "", html)
        self.report = snapshots.parse_report(html, self.working_directory)


def copy_gaps_qrels(*names):
    Path("build/gaps/qrels").mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy(EXAMPLES / "gaps" / f"{name}.parquet", "build/gaps/qrels")


def record_evaluate(recorder):
    measures = "-m nDCG@10 -m 'P(rel=2)@5'"
    command = f"evaluate {QRELS} {RUNS} {measures} {SLICES} --weight traffic"
    recorder.record_command(command, "result", "csv")
    recorder.record_report("result", result_directory="result")


def record_all_trec(recorder):
    recorder.record_command(f"evaluate {QRELS} --run {OLD_RUN} -m all_trec", "result")


def record_model_and_audit(recorder):
    copy_gaps_qrels("judged", "graded-for-audit")
    options = f"{GAPS_QRELS} -m nDCG@10"
    recorder.record_command(f"evaluate {options} {GAPS_RUNS} {MODEL_QRELS} --audit 20", "result")
    comparison = f"compare {options} --baseline {GAPS_BASELINE} --run {GAPS_CANDIDATE}"
    recorder.record_stdout(f"{comparison} {MODEL_QRELS}", "json")
    recorder.record_stdout(f"{comparison} --audit 20", "json")


def record_classify(recorder):
    recorder.record_command(f"classify {MAIL} --by language", "mail")
    recorder.record_report("mail", result_directory="mail")
    diagnosis = "examples/classes/diagnosis.csv --table-columns label=confirmed,predicted=model"
    recorder.record_command(f"classify {diagnosis}", "diagnosis")
    review = "examples/classes/review.parquet --table-columns label=responsive,predicted=kept"
    recorder.record_command(f"classify {review} --weight weight", "review", "csv")


def record_compare(recorder):
    command = f"compare {QRELS} --baseline {OLD_RUN} --run {NEW_RUN} -m nDCG@10"
    recorder.record_command(f"{command} {SLICES}", "comparison", "csv")
    three_runs = f"{RUNS} --run copy=examples/run.parquet"
    recorder.record_stdout(f"compare {QRELS} {three_runs} -m AP --all-pairs", "json")


def record_thresholds(recorder):
    command = f"thresholds {QRELS} --run {OLD_RUN}"
    recorder.record_command(f"{command} --min-precision 0.8", "by_score", "csv")
    recorder.record_command(f"{command} --by-rank --beta 2", "by_rank")
    recorder.record_stdout(f"thresholds {MAIL} --min-precision 0.99 --confidence 0.95", "json")


def record_explain(recorder):
    recorder.record_stdout(f"explain {QRELS} {RUNS} --query q1", "json", "csv")
    recorder.record_stdout(f"explain {QRELS} {RUNS} --unjudged 5", "json", "csv")
    recorder.run_command(f"explain {QRELS} {RUNS} --unjudged 5 --output unjudged")
    recorder.record_directory("unjudged")
    copy_gaps_qrels("judged")
    recorder.record_stdout(f"explain {GAPS_QRELS} {GAPS_RUNS} --unjudged 10 --audit 20", "csv")


def record_convert_and_trec_eval(recorder):
    qrels = pq.read_table(EXAMPLES / "qrels.parquet").to_pylist()
    run = pq.read_table(EXAMPLES / "run.parquet").to_pylist()
    Path("qrels.txt").write_text(
        "".join("{query_id} 0 {doc_id} {relevance}\n".format(**row) for row in qrels)
    )
    Path("run.txt").write_text(
        "".join("{query_id} Q0 {doc_id} 0 {score} old\n".format(**row) for row in run)
    )
    for role in ("qrels", "run"):
        recorder.run_command(f"convert --{role} {role}.txt --output {role}/converted")
        recorder.record_directory(role)
    for options in ("-m all_trec", "-q -c -l 2 -M 10 -m map -m ndcg_cut.5"):
        command = f"trec-eval {options} qrels.txt run.txt"
        recorder.record_value(command, recorder.run_command(command).splitlines())


def record_measures(recorder):
    recorder.record_stdout("measures", "json")
    recorder.record_stdout("measures ndcg_cut.10 map 'P(rel=2)@5'", "json", "csv")


def record_nightly_gaps(recorder):
    copy_gaps_qrels("judged")
    config = "--config examples/gaps/nightly.toml"
    for date in ("2027-01-01", "2027-01-02"):
        recorder.record_stdout(f"nightly {config} --date {date}", "json")
    recorder.record_stdout(
        f"gate {config} --date 2027-01-02", "json", "junit", "prometheus", exit_code=3
    )
    recorder.record_stdout(f"history {config}", "json", "csv")
    recorder.record_directory("build/gaps/store")


def record_nightly_week(recorder):
    config = "--config examples/week/nightly.toml"
    for date in ("2027-01-05", "2027-01-06", "2027-01-07"):
        recorder.record_stdout(f"nightly {config} --date {date}", "json")
    formats = ("json", "junit", "prometheus")
    recorder.record_stdout(f"gate {config} --date 2027-01-06", "junit")
    recorder.record_stdout(f"gate {config} --date 2027-01-07", *formats, exit_code=3)
    recorder.record_stdout(f"history {config}", "json")
    recorder.record_directory("build/week")
    recorder.record_report(f"{config} --date 2027-01-07")


SCENARIOS = {
    "evaluate": record_evaluate,
    "all_trec": record_all_trec,
    "model_and_audit": record_model_and_audit,
    "classify": record_classify,
    "compare": record_compare,
    "thresholds": record_thresholds,
    "explain": record_explain,
    "convert_and_trec_eval": record_convert_and_trec_eval,
    "measures": record_measures,
    "nightly_gaps": record_nightly_gaps,
    "nightly_week": record_nightly_week,
}


@pytest.fixture(scope="module")
def recorder_cache():
    return {}


@pytest.fixture
def recorder(scenario, recorder_cache, cli, tmp_path, monkeypatch):
    """The outputs of `scenario`, which runs once for both tests."""
    if scenario not in recorder_cache:
        shutil.copytree(EXAMPLES, tmp_path / "examples")
        monkeypatch.chdir(tmp_path)
        new_recorder = Recorder(cli, tmp_path.resolve())
        SCENARIOS[scenario](new_recorder)
        recorder_cache[scenario] = new_recorder
    return recorder_cache[scenario]


def assert_matches_snapshot(file_name, actual):
    path = EXPECTED_DIRECTORY / file_name
    if UPDATE_EXPECTED:
        snapshots.write_snapshot(path, actual)
    differences = list(snapshots.find_differences(snapshots.read_snapshot(path), actual))
    if differences:
        lines = "\n".join(differences[:MAX_REPORTED_DIFFERENCES])
        pytest.fail(f"{len(differences)} differences from {file_name}:\n{lines}", pytrace=False)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_machine_readable_outputs_match(scenario, recorder):
    assert_matches_snapshot(f"{scenario}.json", recorder.outputs)


@pytest.mark.parametrize("scenario", ["evaluate", "classify", "nightly_week"])
def test_report_content_matches(scenario, recorder):
    assert_matches_snapshot(f"{scenario}.report.json", recorder.report)


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"values": [1 + 1e-10]}, 0),
        ({"values": [1 + 1e-8]}, 1),
        ({"values": [1]}, 1),
        ({"values": []}, 1),
        ({"values": [1.0], "extra": None}, 1),
        ({}, 1),
    ],
)
def test_find_differences_checks_tolerance_types_and_keys(actual, difference_count):
    assert len(list(snapshots.find_differences({"values": [1.0]}, actual))) == difference_count
