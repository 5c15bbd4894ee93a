"""The report of a night, from what the store has."""

import re
import shutil

import pytest

from tests.nightly.support import CliScenario, format_date
from tests.report.test_cause import extract_documents, write_page
from tests.support import ROOT, local_only

pytestmark = local_only


def test_worst_and_best_queries_show_documents_without_the_inputs(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    nightly.publish_night(1, degraded=[99])
    nightly.publish_night(2, degraded=[99], query_ids=range(1, 100))
    assert nightly.publish_night(3, degraded=range(30)) == "fail"
    for name in ("runs", "qrels"):
        shutil.rmtree(tmp_path / name)

    page = write_page(cli, nightly).read_text()
    regressions, gains = page.split("largest regressions in RR")[1].split("largest gains in RR")
    healthy = [("TP", "good"), ("unjudged", "other")]
    assert extract_documents(regressions)[:4] == [*healthy, *reversed(healthy)]
    assert extract_documents(gains)[:4] == [*reversed(healthy), *healthy]
    titles = re.findall("<h4><bdi>(.*?)</bdi>", regressions)
    assert [title[:10] for title in titles[:4]] == list(map(format_date, (1, 3, 2, 3)))
    assert '<b class="better">+0.5000</b>' in gains
    assert "Some rankings are omitted" not in page


def test_micro_average_is_named(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    nightly.write_config('[[checks]]\nmeasure = "recall"\naverage = "micro"\nmax_drop = 0.03')
    nightly.publish_night(1)
    assert nightly.publish_night(2, unanswered=range(30)) == "fail"
    assert "recall, micro" in nightly.run_command("gate", "--date", format_date(2)).out
    page = write_page(cli, nightly).read_text()
    for text in ("recall, micro</b>", 'card">recall, micro', "<figcaption>recall, micro"):
        assert text in page
    assert "The change in micro recall of prod" in page and "the mean over queries" in page


@pytest.mark.parametrize("directory", ["format-1", "format-1-346d692"])
def test_format_1_night_renders(cli, tmp_path, directory):
    path = tmp_path / "report.html"
    outcome = cli("report", ROOT / "tests/results" / directory / "store", "--output", path)
    assert outcome.status == 0, outcome.err
    assert "<h2>Worst queries</h2>" in path.read_text()
