"""How each output shows an undecided night, the basis of a pass, and changes in the history."""

import csv
import html
from xml.etree import ElementTree

import pytest

from irspark.report.gate.text import format_verdict, get_severity
from tests.comparison.shop import Shop
from tests.nightly.support import MAX_DROP_CHECK, CliScenario, format_date
from tests.report.test_cause import write_page
from tests.support import build_qrels_table, build_run_table, local_only, write_parquet

pytestmark = local_only
SHOP = Shop(60)
BASELINE, CANDIDATE = SHOP.run(1.2), SHOP.run(0.6)


def publish_nights(cli, root, settings=""):
    """Publish a baseline, and then a better run whose new documents are unjudged."""
    nightly = CliScenario(root, cli)
    nightly.write_config(MAX_DROP_CHECK.replace("RR", "nDCG@10"), settings)
    qrels = build_qrels_table(SHOP.judged(SHOP.first(BASELINE)))
    for number, run in enumerate([BASELINE, CANDIDATE], start=1):
        write_parquet(nightly.get_run_path(number), build_run_table(run))
        write_parquet(root / "qrels" / format_date(number) / "part.parquet", qrels)
        nightly.run_nightly(number)
    return nightly


def render_outputs(cli, nightly, expected_status):
    outputs = {"html": html.unescape(write_page(cli, nightly).read_text())}
    for style in ("table", "markdown", "junit", "prometheus"):
        outcome = nightly.run_command("gate", "--date", format_date(2), "--format", style)
        assert outcome.status == expected_status
        outputs[style] = outcome.out
    return outputs


def parse_gauges(text):
    return {
        (sample.name, sample.labels.get("basis")): sample.value
        for family in pytest.importorskip(
            "prometheus_client.parser"
        ).text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_undecided_night_has_its_own_mark_and_a_range(cli, tmp_path):
    nightly = publish_nights(cli, tmp_path)
    assert get_severity(nightly.last_result) == "undecided"
    check = nightly.last_result["checks"][0]
    outputs = render_outputs(cli, nightly, expected_status=3)
    gauges = parse_gauges(outputs.pop("prometheus"))
    for output in outputs.values():
        assert f"between {check['range_low']:+.4f} and {check['range_high']:+.4f}" in output
        assert "fell by" not in output
    assert outputs["markdown"].startswith("\N{WHITE QUESTION MARK ORNAMENT}")
    failures = ElementTree.fromstring(outputs["junit"]).iter("failure")
    assert {failure.get("type") for failure in failures} == {"undecided"}
    assert gauges["irspark_check_undecided", None] == 1
    assert gauges["irspark_check_range_low", None] == pytest.approx(check["range_low"])
    page = outputs["html"]
    assert '<header class="undecided">' in page and 'id="undecided-0"' in page
    assert 'id="failed-0"' not in page and 'class="worse"' not in page


def test_pass_on_model_labels_is_named_in_every_output(cli, tmp_path):
    labels = SHOP.judged(SHOP.first(BASELINE) | SHOP.first(CANDIDATE))
    path = write_parquet(tmp_path / "model.parquet", build_qrels_table(labels))
    nightly = publish_nights(cli, tmp_path, f'model_qrels = "{path}"')
    outputs = render_outputs(cli, nightly, expected_status=0)
    gauges = parse_gauges(outputs.pop("prometheus"))
    assert [gauges["irspark_gate_basis", name] for name in ("audit", "model")] == [0, 1]
    for output in [*outputs.values(), nightly.run_command("history").out]:
        assert "on a model's labels" in output
    assert nightly.run_command("history", "--format=json").json[-1]["basis"] == "model"


@pytest.mark.parametrize(
    ("verdict", "basis", "expected"),
    [
        ("pass", None, "pass"),
        ("pass", "audit", "pass (on an audit)"),
        ("warn", "audit and model", "warn (on an audit and a model's labels)"),
        ("fail", "model", "fail"),
    ],
)
def test_only_a_passing_verdict_names_its_basis(verdict, basis, expected):
    assert format_verdict({"verdict": verdict, "basis": basis}) == expected


def test_history_marks_changed_judgments_and_new_anchors(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    nightly.publish_night(1, degraded=range(50))
    nightly.publish_night(2)
    nightly.publish_night(3, rejudged=[99])
    first, second, third = nightly.run_command("history").out.splitlines()[2:]
    assert first.rstrip()[-1].isdigit()
    assert second.endswith("  new anchor") and third.endswith("  judgments changed")
    output = nightly.run_command("history", "--format=csv", "--since", format_date(3)).out
    rows = csv.DictReader(output.lower().splitlines())
    assert {(row["judgments_changed"], row["new_anchor"]) for row in rows} == {("true", "false")}
