import html
import re
import shlex

import pytest

import irspark
from tests.nightly.support import MAX_DROP_CHECK, CliScenario, format_date
from tests.report.retail_scenario import RetailScenario, generate_scores
from tests.support import local_only, run_documented_commands

CAUSES = {
    "locale": ["locale = de-DE has 10% of the queries", "from documents lost"],
    "unanswered": ["comes from unanswered queries (30 of them)"],
    "pinned": ["as if it were pinned", "The document gift-card rose to the top ranks in"],
}


def write_page(cli, scenario, *options):
    path = scenario.root / "report.html"
    assert cli("report", "--config", scenario.config, "--output", path, *options).status == 0
    return path


def extract_documents(page):
    return re.findall(r'<li value="\d+".*?badge">(\w+)</span><bdi>(.*?)</bdi>', page)


def extract_commands(page):
    return [
        shlex.split(html.unescape(command)) for command in re.findall("<code>(.*?)</code>", page)
    ]


@local_only
@pytest.mark.parametrize("fault", CAUSES)
@pytest.mark.sampled(5)
def test_cause_is_visible_without_scrolling(cli, browser, tmp_path, fault):
    scenario = RetailScenario(tmp_path)
    scenario.publish_night(1)
    gate_result = scenario.publish_night(2, prod=fault)
    assert gate_result["verdict"] == "fail"
    (causes,) = gate_result["baselines"][0]["causes"]
    locales = [row for row in causes["slices"] if row["by"] == "locale"]
    for contributions in (causes["kinds"].values(), locales):
        assert sum(row["part"] for row in contributions) == pytest.approx(
            gate_result["checks"][0]["change"]
        )

    path = write_page(cli, scenario)
    for width, height in ((1280, 720), (375, 667)):
        page = browser.new_page(viewport={"width": width, "height": height})
        page.goto(path.as_uri())
        cause, box = page.inner_text("#cause"), page.locator("#cause").bounding_box()
        assert box["y"] + box["height"] < height
        assert [name for name, phrases in CAUSES.items() if phrases[0] in cause] == [fault]
        assert all(phrase in cause for phrase in CAUSES[fault]), cause
        assert "device" not in cause
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("section").first.get_attribute("id") == "trend"
        assert not page.locator("#checks li").first.is_visible()
        links = page.locator("nav a").evaluate_all("links => links.map(link => link.hash)")
        assert [page.locator(link).count() for link in links] == [1] * 9


def test_worst_query_shows_both_rankings_and_a_working_command(cli, tmp_path, monkeypatch):
    scenario = RetailScenario(tmp_path)
    scenario.publish_night(1)
    query = scenario.publish_night(2, prod="pinned")["baselines"][0]["worst"][0]["query_id"]
    page = write_page(cli, scenario).read_text()
    expected = []
    for seed, fault in (("prod1", None), ("prod2", "pinned")):
        scores = generate_scores(int(query[1:]), seed, fault)
        expected += sorted(scores, key=scores.get, reverse=True)[:10]
    displayed = extract_documents(page)[:20]
    assert [doc for _, doc in displayed] == expected
    assert displayed[10] == ("FP", "gift-card")

    monkeypatch.chdir("/")
    rows = cli(*extract_commands(page)[0][1:], "--top=10", "--format=json").json
    rows = [row for row in rows if (row["rank"] or 99) <= 10]
    assert [(row["mark"], row["doc_id"]) for row in rows] == displayed
    assert {row["run"] for row in rows} == {f"prod {format_date(1)}", f"prod {format_date(2)}"}

    # An overwritten run must not be displayed as the run that was scored.
    (tmp_path / "prod" / f"{format_date(2)}.parquet").replace(
        tmp_path / "prod" / f"{format_date(1)}.parquet"
    )
    page = write_page(cli, scenario).read_text()
    assert extract_documents(page)[:20] == displayed
    outcome = cli(*extract_commands(page)[0][1:], "--top=10", "--format=json")
    assert [(row["mark"], row["doc_id"]) for row in outcome.json] == displayed
    assert outcome.err.count("cannot be reloaded unchanged") == 2


@local_only
def test_trend_markers_are_per_run_and_runs_are_compared(cli, tmp_path):
    scenario = RetailScenario(tmp_path, ["prod", "next"], 'weight = "traffic"')
    scenario.publish_night(1)
    gate_result = scenario.publish_night(2, next="locale")
    assert cli("accept", "--config", scenario.config, "--date", format_date(2)).status == 0
    page = write_page(cli, scenario).read_text()
    assert set(re.findall(r'id="((?:failed|accepted)-\d)"', page)) == {"failed-1", "accepted-1"}
    run_comparison = page[page.index('id="runs"') : page.index('id="counts"')]
    assert all(
        text in run_comparison for text in ("nDCG@10, weighted", ">worse<", "p (Holm): &lt; 0.0001")
    )
    scores = irspark.load(gate_result["folder"])
    weighted = next(r for r in scores.rows if (r["measure"], r["average"]) == ("RR", "weighted"))
    assert f"<td>{weighted['value']:.4f}</td>" in page
    assert (
        ">20</text>"
        in page[
            page.index("Precision and recall by rank cutoff") : page.index('id="distributions"')
        ]
    )
    explained = cli(
        "explain", "--config", scenario.config, "--date", format_date(2), "--query", "q8"
    ).out
    assert all(f"{run} {format_date(n)}" in explained for run in ("prod", "next") for n in (1, 2))


@local_only
def test_documented_commands_print_the_expected_output(cli, tmp_path, monkeypatch):
    comments = run_documented_commands(
        "guides/diagnose-a-failed-night.md", cli, tmp_path, monkeypatch
    )
    assert len([comment for comment in comments if comment]) == 5


@local_only
def test_slice_check_cause_describes_that_slice(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    nightly.write_config(
        f'{MAX_DROP_CHECK}\nby = "language"\nslice = "fa"',
        f'queries = "{tmp_path}/queries.parquet"',
    )
    nightly.publish_night(1, unanswered=range(50, 100))
    assert nightly.publish_night(2, degraded=range(20)) == "fail"
    first, second, *_ = nightly.last_result["cause"]
    assert "for language = fa fell by 0.5000" in first
    assert second == "All of its change comes from reordering."


@local_only
def test_floor_failure_is_attributed_to_changed_judgments(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    nightly.write_config('[[checks]]\nmeasure = "RR"\nfloor = 0.9')
    nightly.publish_night(1, degraded=range(50), rejudged=range(50))
    assert nightly.publish_night(2, degraded=range(51)) == "fail"
    (cause,) = nightly.last_result["cause"]
    assert "meets the floor, at 0.9950; 50 queries lost judgments" in cause
    nightly.accept_night(2)
    assert nightly.publish_night(3, degraded=range(52)) == "fail"
    assert "below the floor too, at 0.7450" in nightly.last_result["cause"][0]


@local_only
def test_weighted_check_lists_the_highest_weight_queries(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    settings = nightly.write_queries(traffic=lambda n: 9 if n >= 20 else 1) + 'weight = "traffic"'
    nightly.write_config(f'{MAX_DROP_CHECK}\naverage = "weighted"', settings)
    nightly.publish_night(1)
    nightly.publish_night(2, degraded=range(30))
    assert {int(row["query_id"]) for row in nightly.last_result["baselines"][0]["worst"]} == {
        *range(20, 30)
    }
