from pathlib import Path

import pytest

import irspark
from irspark.errors import ErrorCode
from tests.nightly.support import NightlyScenario, format_date
from tests.support import (
    ENGINE,
    EXAMPLES,
    build_qrels_table,
    build_run_table,
    generate_evaluation,
    local_only,
    raises_error,
)


@pytest.fixture(scope="module")
def nightly(spark, tmp_path_factory):
    root = tmp_path_factory.mktemp("nightly")
    nightly = NightlyScenario(
        root, settings=f'queries = "{root}/queries.parquet"\nby = ["language"]\nreport = true'
    )
    nightly.write_inputs(1)
    nightly.write_inputs(2, degraded=range(10), rejudged=[99])
    irspark.run_nightly(nightly.config, format_date(1))
    nightly.gate_result = irspark.run_nightly(nightly.config, format_date(2))
    return nightly


@local_only
def test_page_escapes_user_text_and_makes_no_requests(nightly, cli, browser):
    path = nightly.root / "report.html"
    assert cli("report", "--config", nightly.config, "--output", path).status == 0
    page, events = browser.new_page(viewport={"width": 375, "height": 700}), []
    for event_type in ("console", "pageerror", "dialog"):
        page.on(event_type, lambda event: events.append(event))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    assert page.inner_text("h1") == "Failed"
    assert page.locator("script").count() == 0
    texts = page.locator(".query > summary div")
    directions = dict(
        texts.evaluate_all("all => all.map(e => [e.textContent, getComputedStyle(e).direction])")
    )
    assert [directions[text] for text in ("کفش کوهنوردی", "<script>alert(1)</script>", "=1+1")] == [
        "rtl",
        "ltr",
        "ltr",
    ]
    assert page.locator("#trend svg").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_nightly_writes_the_report_in_the_attempt_directory(nightly):
    page = Path(nightly.gate_result["folder"], "report.html").read_text()
    assert (
        page.index("Failed")
        < page.index("<h2>Trend")
        < page.index("Changes from the baselines")
        < page.index("Confusion counts")
        < page.index("By <bdi>language")
    )
    assert "of its rankings were scored again" in page


def test_multi_run_report_overwrites_only_a_report(spark, tmp_path):
    runs = {"<old>": EXAMPLES / "run.parquet", "$new$": EXAMPLES / "run-new.parquet"}
    result = irspark.evaluate(EXAMPLES / "qrels.parquet", runs)
    assert "&lt;old&gt;" in result._repr_html_()
    path = tmp_path / "page.html"
    for _ in range(2 if ENGINE == "local" else 1):
        irspark.write_report(result, path, queries=EXAMPLES / "queries.csv")
    page = path.read_text()
    assert "$new$</bdi> has the best nDCG@10" in page
    assert "<old>" not in page
    assert "two person tent" in page
    path.write_text("unmanaged content")
    with raises_error(ErrorCode.UNSAFE_OUTPUT):
        irspark.write_report(result, path)


@local_only
def test_page_size_is_independent_of_query_count(spark, tmp_path):
    sizes = []
    for queries in (100, 5000):
        qrels, run = generate_evaluation(1, queries)
        irspark.write_report(
            irspark.evaluate(build_qrels_table(qrels), build_run_table(run)), tmp_path / "page.html"
        )
        sizes.append((tmp_path / "page.html").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]
