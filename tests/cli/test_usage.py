"""Variants of measure names, arguments and standard streams."""

import subprocess
import sys

import pytest

import irspark
from irspark.errors import ErrorCode
from irspark.measures import parse_measures
from irspark.retrieval.evaluator import RunEvaluator
from tests.support import EXAMPLES, ROOT, local_only, raises_error

QRELS, RUN = EXAMPLES / "qrels.parquet", EXAMPLES / "run.parquet"


def test_one_run_option_takes_the_paths_of_a_shell_glob(cli):
    runs = sorted(EXAMPLES.glob("run*.parquet"))
    rows = cli("evaluate", "--run", *runs, "--qrels", QRELS, "-mRR", "--format=json").json
    assert {row["run"] for row in rows} == {"run", "run-new"}


@pytest.mark.parametrize(
    "name",
    ["nDCG@10", "P(rel=2)@5", "RBP(p=0.95)", "IPrec@0.5", "nDCG(gain=exp,judged_only=true)@5"],
)
def test_measure_parses_from_its_column_name(name):
    assert parse_measures(parse_measures(name)[0].field) == parse_measures(name)


def test_separators_in_measure_names_are_ignored():
    assert (
        parse_measures("HitRate@10")
        == parse_measures("hit-rate@10")
        == parse_measures("Success@10")
    )


def test_too_many_runs_for_all_pairs_raises_before_scoring(cli, monkeypatch):
    monkeypatch.delattr(RunEvaluator, "evaluate_datasets")
    runs = [f"--run=r{number}={RUN}" for number in range(27)]
    outcome = cli("compare", "--qrels", QRELS, *runs, "--all-pairs")
    outcome.assert_error(ErrorCode.LIMIT_EXCEEDED, "all_pairs", limit=26, value=27)


def test_python_errors_name_the_keyword_and_the_command_names_the_flag(cli):
    with raises_error(ErrorCode.INVALID_OPTION, "relevance_level") as caught:
        irspark.evaluate(QRELS, RUN, relevance_level="high")
    assert str(caught.value).startswith("`relevance_level` must be a number")
    outcome = cli("evaluate", "--qrels", QRELS, "--run", RUN, "--depth=0")
    outcome.assert_error(ErrorCode.INVALID_OPTION, "depth")
    assert "--depth must be" in outcome.err
    assert set(irspark.__all__) <= set(dir(irspark))


@pytest.mark.parametrize(
    ("qrels_text", "run_text"),
    [("q 0 a 1\n", "q Q0 a 1 2 t\nq Q0 a 2 1 t\n"), ("q 0 a 1\nq 0 a 2\n", "q Q0 a 1 2 t\n")],
)
def test_trec_eval_suggests_no_unsupported_option(cli, tmp_path, qrels_text, run_text):
    (qrels := tmp_path / "qrels").write_text(qrels_text)
    (run := tmp_path / "run").write_text(run_text)
    outcome = cli("trec-eval", qrels, run)
    assert outcome.status == 4 and "'a'" in outcome.err and " --" not in outcome.err


@local_only
@pytest.mark.parametrize("redirection", [">&-", "| true"])
@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        (["gate", "--config", "{}", "--date", "2027-01-02"], 4),
        (["explain", "--qrels", str(QRELS), "--run", str(RUN), "--unjudged=10"], 0),
    ],
)
@pytest.mark.sampled(5)
def test_closed_stdout_does_not_change_the_exit_status(
    tmp_path, redirection, arguments, expected_status
):
    config = tmp_path / "nightly.toml"
    config.write_text(f'store = "{tmp_path}/store"\nqrels = "{QRELS}"\n[runs]\nprod = "{RUN}"\n')
    command = [
        sys.executable,
        "-m",
        "irspark",
        *(argument.format(config) for argument in arguments),
    ]
    shell = ["bash", "-o", "pipefail", "-c", f'"$@" {redirection}', "bash"]
    process = subprocess.run([*shell, *command], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == expected_status and "Error" not in process.stderr
