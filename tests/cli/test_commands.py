import csv
import errno
import os
import shutil

import pytest

from irspark.cli.main import COMMANDS, main
from irspark.datasets.run_names import parse_run_arguments
from irspark.errors import ErrorCode, redact_credentials
from irspark.formatting import DisplayTable
from irspark.spreadsheet import format_csv_row
from tests.support import EXAMPLES, ROOT

INPUTS = ["--qrels", EXAMPLES / "qrels.parquet", "--run", EXAMPLES / "run.parquet"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"usage: irspark {command}" in capsys.readouterr().out


@pytest.mark.core
def test_results_go_to_stdout_and_warnings_to_stderr(cli):
    outcome = cli("evaluate", *INPUTS, "--format", "csv")
    rows = list(csv.DictReader(outcome.out.splitlines()))
    assert list(rows[0]) == ["run", "measure", "average", "value", "queries", "field"]
    assert "12 queries" in outcome.err
    assert "nDCG@10" in cli("evaluate", *INPUTS).out


def test_flag_overrides_the_config(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    rows = cli("evaluate", "--config", "examples/evaluate.toml", "-m", "RR", "--format=json").json
    assert {row["run"] for row in rows} == {"old", "new"}
    assert {row["measure"] for row in rows if row["average"] == "weighted"} == {
        "precision",
        "recall",
        "f1",
        "RR",
    }


@pytest.mark.parametrize(
    ("toml", "code", "details"),
    [
        (
            "relevence_level = 2",
            ErrorCode.UNKNOWN_OPTION,
            {"suggestion": " Did you mean relevance_level?"},
        ),
        ('relevance-level = "high"', ErrorCode.INVALID_OPTION, {"expected": "a number"}),
        ("depth = 0", ErrorCode.INVALID_OPTION, {"expected": "an integer from 1 up"}),
        ("overwrite = 'no'", ErrorCode.INVALID_OPTION, {"expected": "true or false"}),
        ("measures = [", ErrorCode.INVALID_CONFIG, {}),
    ],
)
def test_invalid_config_raises(cli, tmp_path, toml, code, details):
    (tmp_path / "c.toml").write_text(toml)
    cli("evaluate", *INPUTS, "--config", tmp_path / "c.toml").assert_error(code, **details)


def test_invalid_usage_exits_with_status_2(cli):
    cli("evaluate", "--run", "x").assert_error(ErrorCode.MISSING_OPTION, "qrels")
    cli("evaluate", *INPUTS, "--frobnicate").assert_message_contains("--frobnicate")
    outcome = cli("evaluate", *INPUTS, "--run-columns", "docs=x")
    outcome.assert_error(ErrorCode.INVALID_OPTION, "run_columns")
    assert "query, doc, score, rank" in outcome.error.details["expected"]
    cli("evaluate", *INPUTS, *INPUTS[2:]).assert_error(ErrorCode.DUPLICATE_RUN_NAME)


def test_runs_are_named_after_their_files():
    paths = [
        "a/run.txt.gz",
        "b/run.parquet",
        "x=c/d.trec",
        "runs/date=2027-01-02/",
        "e/bm25/*.parquet",
    ]
    assert list(parse_run_arguments(paths)) == ["a/run", "b/run", "x", "date=2027-01-02", "bm25"]


@pytest.mark.parametrize(
    "uri",
    [
        "s3a://AKIA:hun/ter2@bucket/run",
        "s3a://AKIA:7/hunter2@bucket/run",
        "table:delta.`gs://AKIA:80/hunter2@bucket/run`",
        "file://user:hun@ter2@host/run",
        "file://host/run?pwd=hunter2",
        "https://hunter2@host/run",
        "abfss://c@host/run?sv=1&sig=hunter2",
        "sc://host:1/;token=hunter2",
    ],
)
def test_credentials_are_redacted(cli, uri):
    outcome = cli("evaluate", *INPUTS[:3], uri)
    outcome.assert_error(ErrorCode.CREDENTIALS_IN_PATH)
    assert "ter2" not in outcome.err + outcome.out + redact_credentials(f"cannot open {uri}.")


@pytest.mark.parametrize(
    "uri", ["abfss://runs@account.dfs.core.windows.net/a", "hdfs://namenode:8020/user/a@b/run"]
)
def test_azure_container_and_port_are_not_redacted(uri):
    assert redact_credentials(uri) == uri


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["evaluate", *INPUTS, "--depth", "3", "--depth=5"], "--depth is given twice"),
        (["evaluate", *INPUTS, "--run-columns", "doc=a", "--run-columns", "query=b"], "twice"),
        (["compare", *INPUTS, "--baseline", ""], "--baseline is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_repeated_or_empty_flag_is_a_usage_error(cli, arguments, words):
    cli(*arguments).assert_message_contains(words)


@pytest.mark.parametrize(
    ("role", "format_name"), [("run", "csv"), ("run", "ranks"), ("qrels", "pairs")]
)
def test_mismatched_format_option_raises(cli, role, format_name):
    outcome = cli("evaluate", *INPUTS, f"--{role}-format", format_name)
    outcome.assert_error(ErrorCode.INVALID_OPTION, f"{role}_format", value=format_name)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["convert", *INPUTS[:2], "--output", "x", "--duplicates", "best"], ["duplicates"]),
        (["convert", *INPUTS[2:], "--output", "x", "--qrels-format", "csv"], ["qrels_format"]),
        (["explain", *INPUTS, "--unjudged", "3", "--top", "2"], ["top", "query"]),
        (["explain", *INPUTS, "--unjudged", "3", "-m", "AP"], ["measures"]),
        (["explain", *INPUTS, "--query", "q1", "--by", "language"], ["by"]),
    ],
)
def test_unused_flag_raises(cli, tmp_path, monkeypatch, arguments, options):
    monkeypatch.chdir(tmp_path)
    cli(*arguments).assert_error(ErrorCode.UNUSED_OPTION, *options)


def test_queries_columns_requires_queries(cli):
    outcome = cli("evaluate", *INPUTS, "--queries-columns", "text=a")
    outcome.assert_error(ErrorCode.MISSING_OPTION, "queries")


def test_date_range_conflicts_with_until(cli):
    outcome = cli("nightly", "--config", "x", "--date=2027-01-01..2027-01-02", "--until=2027-01-03")
    outcome.assert_error(ErrorCode.CONFLICTING_OPTIONS)
    assert "--until" in outcome.err


def test_flag_that_cannot_affect_scores_warns(cli):
    assert "--overwrite has no effect" in cli("evaluate", *INPUTS, "--overwrite").err
    outcome = cli("compare", *INPUTS, "--run", EXAMPLES / "run-new.parquet", "--seed", 1)
    assert (outcome.status, "--seed has no effect" in outcome.err) == (0, True)


def test_one_config_serves_commands_that_use_only_part_of_it(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command in (["thresholds"], ["explain", "--query", "q1"], ["explain", "--unjudged", "2"]):
        assert cli(*command, "--config", "examples/evaluate.toml").status == 0


def test_user_text_is_escaped():
    assert (
        format_csv_row(dict(enumerate(["=1+1", "@x", "-2", -2, "a,b"])))
        == "'=1+1,'@x,'-2,-2,\"a,b\""
    )
    table = DisplayTable(["run"], [["<b>|_x\x1b[0m 5%"]])
    assert "&lt;b&gt;" in table.to_html()
    assert r"\<b\>\|" in table.render("markdown")
    assert r"5\%" in table.render("latex")
    assert "\x1b" not in table.render("table")


def test_full_disk_is_reported(cli, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    outcome = cli("thresholds", *INPUTS, "--plot", tmp_path / "page.png")
    assert list(tmp_path.iterdir()) == []
    assert (outcome.status, "The disk is full" in outcome.err) == (1, True)


def test_readme_commands_succeed(cli, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text = "".join((ROOT / "README.md").read_text().split("```")[1::2])
    commands = [line.split()[1:] for line in text.splitlines() if line.startswith("irspark ")]
    assert len(commands) > 3
    assert [cli(*command).status for command in commands] == [0] * len(commands)


def test_python_reference_example_succeeds(spark, tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec((ROOT / "docs/reference/python.md").read_text().split("```")[1].removeprefix("python"), {})
    assert "win/tie/loss" in capsys.readouterr().out
    assert (tmp_path / "report.html").exists()
