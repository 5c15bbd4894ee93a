"""Machine-readable output formats, and terminal output."""

import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pyarrow as pa
import pytest

import irspark
from tests.nightly.support import CliScenario, format_date
from tests.support import (
    EXAMPLES,
    build_qrels_table,
    build_run_table,
    local_only,
    require_executable,
    write_parquet,
)

pytestmark = local_only
SPECIAL_NAME = '[a]*b* <i>&amp; "q" \\x|y $5 100% #_{}~^ --z\n\x1b[31m'
ESCAPED_NAME = SPECIAL_NAME.replace("\n", "\\n").replace("\x1b", "\\x1b")
QRELS = ["--qrels", EXAMPLES / "qrels.parquet"]


@pytest.fixture
def failed_store(cli, tmp_path):
    """A store whose second date fails, with special characters in a run name and a slice."""
    store = CliScenario(tmp_path, cli)
    checks = '[[checks]]\nmeasure = "RR"\nmax_drop = 0.03\nby = "part"\n' * 2
    store.write_config(
        checks, store.write_queries(part=lambda n: SPECIAL_NAME if n < 30 else "rest")
    )
    store.edit_config("prod =", f"{json.dumps(SPECIAL_NAME)} =")
    store.publish_night(1)
    assert store.publish_night(2, degraded=range(30)) == "fail"
    return store


def run_gate(store, day_number, style, status):
    outcome = store.run_command("gate", "--date", format_date(day_number), "--format", style)
    assert outcome.status == status, outcome.err
    return outcome.out


def test_prometheus_parser_reads_the_gate(failed_store):
    from prometheus_client.parser import text_string_to_metric_families

    def parse_samples(*arguments):
        families = text_string_to_metric_families(run_gate(failed_store, *arguments))
        return [sample for family in families for sample in family.samples]

    samples = parse_samples(2, "prometheus", 3)
    assert len({(sample.name, *sample.labels.values()) for sample in samples}) == len(samples)
    values = {
        (name, labels.get("run"), labels.get("slice", labels.get("measure"))): value
        for name, labels, value, *_ in samples
    }
    assert values["irspark_gate_passed", None, None] == 0
    assert values["irspark_measure", SPECIAL_NAME, "RR"] == pytest.approx(0.85)
    assert [
        values["irspark_check_passed", SPECIAL_NAME, name] for name in (SPECIAL_NAME, "rest")
    ] == [0, 1]
    assert values["irspark_check_change", SPECIAL_NAME, SPECIAL_NAME] == pytest.approx(-0.5)
    assert parse_samples(1, "prometheus", 0)[0].value == 1
    assert parse_samples(9, "prometheus", 4)[0].value == 0


def test_junit_parser_reads_the_gate(failed_store):
    from junitparser import JUnitXml

    def parse_cases(day_number, status):
        (suite,) = JUnitXml.fromstring(run_gate(failed_store, day_number, "junit", status))
        assert bool(suite.failures) == bool(status)
        return {
            (case.classname, case.name): [type(result).__name__ for result in case.result]
            for case in suite
        }

    case = (
        f"irspark.{ESCAPED_NAME}",
        f"RR macro max_drop 0.03 for part = {ESCAPED_NAME} against previous and anchor",
    )
    assert parse_cases(2, 3)[case] == ["Failure"]
    assert parse_cases(9, 4) == {("irspark", "verdict"): ["Failure"]}
    failed_store.accept_night(2)
    assert parse_cases(2, 0)[case] == ["Skipped"]


def test_markdown_escapes_special_characters(failed_store):
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("js-default", {"html": True}).parse(
        run_gate(failed_store, 2, "markdown", 3)
    )
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    texts = [token.content for token in inline]
    assert f"{format_date(2)}: fail" in texts
    assert texts.count(ESCAPED_NAME) == 4
    assert any(f"for part = {ESCAPED_NAME} fell by 0.5000" in text for text in texts)


@pytest.fixture
def three_runs(tmp_path):
    """The relevant document is first, second, and second but for one query."""
    qrels = [(f"q{index}", doc, int(doc == "a")) for index in range(30) for doc in "ab"]
    arguments = [
        "--qrels",
        write_parquet(tmp_path / "qrels.parquet", build_qrels_table(qrels)),
        "-m",
        "RR",
    ]
    for name, correct_count in (("x", 30), ("y", 0), ("z", 1)):
        rows = [
            (f"q{index}", doc, float((doc == "a") == (index < correct_count)))
            for index in range(30)
            for doc in "ab"
        ]
        arguments += [
            "--run",
            write_parquet(tmp_path / name / "out/run.parquet", build_run_table(rows)),
        ]
    return arguments


def test_all_pairs_annotates_the_best_run_and_significant_wins(cli, three_runs):
    table = cli("compare", *three_runs, "--all-pairs", "--format=markdown").out
    assert [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]
    ] == [
        ["a", "x/out/run", "**1.0000**<sup>bc</sup>"],
        ["b", "y/out/run", "0.5000"],
        ["c", "z/out/run", "0.5167"],
    ]
    rows = cli("compare", *three_runs, "--all-pairs", "--format=json").json
    assert [row["verdict"] for row in rows] == ["worse", "worse", "no difference"]
    errors = cli("compare", *three_runs[:8], "-m", "fp", "--depth=1", "--format=json").json
    assert [(row["change"], row["verdict"]) for row in errors] == [(-1, "worse"), (1, "worse")]
    plain = cli("compare", *three_runs[:6], "--baseline", three_runs[7]).out
    assert re.search(r"x/out/run +y/out/run .* < 0.0001 +< 0.0001", plain)


def test_latex_compiles(three_runs, tmp_path):
    runs = {SPECIAL_NAME: three_runs[5], "*b": three_runs[7]}
    tables = [
        irspark.compare(None, runs, three_runs[1], ["RR"], all_pairs=True).to_latex(),
        irspark.compare(None, runs, three_runs[1], ["RR"]).to_latex(),
        irspark.evaluate(three_runs[1], dict(reversed(runs.items()))).to_latex(),
    ]
    assert r"\textbf{1.0000}\textsuperscript{b}" in tables[0]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\n".join([preamble, *tables, r"\end{document}"]))
    command = [
        require_executable("pdflatex"),
        "-halt-on-error",
        "-interaction=nonstopmode",
        "paper.tex",
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-1000:]


def test_result_supports_indexing_and_conversion(spark):
    runs = {"old": EXAMPLES / "run.parquet", "new": EXAMPLES / "run-new.parquet"}
    result = irspark.evaluate(QRELS[1], runs, ["nDCG@10", "f1"])
    means = result.to_pandas("per_query").groupby("run")["ndcg_at_10"].mean().to_dict()
    assert result["nDCG@10"] == result["ndcg_cut_10"] == pytest.approx(means)
    assert result["new", "nDCG@10"] == irspark.evaluate(QRELS[1], runs["new"])["nDCG@10"]
    assert list(result.to_pandas())[:3] == ["nDCG@10", "f1", "tp"]
    assert result.to_pandas().loc["old", "tp"] == result["old", "tp"]
    assert f"**{means['new']:.4f}**" in result.to_markdown()
    for key in ("AP", "nonsense", ("none", "f1")):
        with pytest.raises(KeyError, match="nDCG@10"):
            result[key]
    classification = irspark.classify(pa.table({"label": [1, 1, 0], "pred": [1, 0, 0]}))
    assert (
        classification["recall"],
        classification[0, "recall"],
        classification["macro", "recall"],
    ) == (0.5, 1, 0.75)


@pytest.mark.parametrize("command", ["compare", "evaluate"])
def test_suggested_command_lists_unjudged_pairs(cli, command):
    directory = EXAMPLES / "gaps"
    baseline, candidate = (directory / f"run-2027-01-0{n}.parquet" for n in (1, 2))
    extra_arguments = ["--baseline", baseline] if command == "compare" else ["--audit=20"]
    outcome = cli(
        command,
        "--qrels",
        directory / "judged.parquet",
        "--run",
        candidate,
        "-m",
        "nDCG@10",
        *extra_arguments,
    )
    pairs_outcome = cli(
        *shlex.split(outcome.err.partition("To list the unjudged pairs, run: irspark ")[2])
    )
    assert pairs_outcome.out.startswith("query_id,doc_id") and pairs_outcome.out.count("\n") > 20


def run_in_terminal(*arguments, setup_code="", progress_delay=3600):
    """The delay is set, so that the machine's load does not decide whether a bar is drawn."""
    controller_fd, terminal_fd = pty.openpty()
    program = f"""import sys
{setup_code}
from irspark.cli import command
sys.modules["irspark.cli.progress"]._FIRST_SECONDS = {progress_delay}
command()"""
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    process = subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        stdout=terminal_fd,
        stderr=terminal_fd,
        env=environment | {"COLUMNS": "70", "TERM": "xterm"},
    )
    os.close(terminal_fd)
    chunks = []
    with os.fdopen(controller_fd, "rb", 0) as stream, contextlib.suppress(OSError):
        while chunk := stream.read(4096):
            chunks.append(chunk)
    process.wait()
    return b"".join(chunks).decode()


@pytest.mark.slow
def test_terminal_output_is_coloured_and_fits_the_width(failed_store, three_runs):
    output = run_in_terminal("gate", "--config", failed_store.config, "--date", format_date(2))
    assert f"\x1b[1;31m{format_date(2)}: fail" in output and "\x1b[32mpass" in output
    output = run_in_terminal("compare", *three_runs)
    table = re.sub(r"\x1b\[[\d;]*m", "", output).partition("The queries that lost")[0]
    assert max(map(len, table.splitlines())) <= 70
    assert all(cell in table for cell in ("-0.4833*", "[-0.5174, -0.4492]", "0/1/29", "worse"))
    plain = run_in_terminal("evaluate", *three_runs, setup_code="sys.modules['rich'] = None")
    assert "\x1b" not in plain and plain.splitlines()[2].startswith("RR ")


def test_long_job_displays_a_progress_bar(tmp_path):
    table = build_qrels_table([(f"q{n}", "a", 1) for n in range(4)])
    path = write_parquet(tmp_path / "qrels.parquet", table, row_group_size=1)
    slow_decode_code = """
import time, irspark.sources.formats.parquet as files
decode = files._decode_batches
files._decode_batches = lambda *args: (time.sleep(0.3) or batch for batch in decode(*args))
"""
    output = run_in_terminal(
        "convert",
        "--qrels",
        path,
        "--output",
        tmp_path / "out",
        setup_code=slow_decode_code,
        progress_delay=0,
    )
    assert re.search(r"━.* (25|50|75)%", output)


def test_submitted_job_prints_only_json():
    program = (
        "from irspark import cli, engine; engine.create_engine('local');"
        "import sys; sys.modules['irspark.cli.progress']._FIRST_SECONDS = 0; cli.job()"
    )
    command = [sys.executable, "-c", program, "evaluate", *QRELS, "--run", EXAMPLES / "run.parquet"]
    process = subprocess.run(
        [*command, "--format=json"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert json.loads(process.stdout)[0]["measure"] == "tp"
