import re

import duckdb
import pytest

import irspark
from irspark.errors import ErrorCode
from irspark.nightly.store.repository import Store
from tests.nightly.support import MAX_DROP_CHECK, format_date
from tests.support import ROOT, local_only


def test_failed_night_does_not_become_a_baseline(nightly):
    assert [nightly.publish_night(1), nightly.publish_night(2, degraded=range(20))] == [
        "no baseline",
        "fail",
    ]
    assert nightly.publish_night(3, degraded=range(20)) == "fail"
    assert nightly.get_baselines() == {"previous and anchor": (format_date(1), "stored")}
    assert [nightly.get_gate_status(number) for number in (1, 3, 4)] == [0, 3, 4]
    assert nightly.read_history() == [
        (format_date(1), 1),
        (format_date(2), 0.9),
        (format_date(3), 0.9),
    ]


def test_anchor_detects_gradual_regression_until_accepted(nightly):
    assert [nightly.publish_night(n, degraded=range(5 * (n - 1))) for n in (1, 2, 3)] == [
        "no baseline",
        "pass",
        "fail",
    ]
    assert [
        (check["status"], "anchor" in check["detail"]) for check in nightly.last_result["checks"]
    ] == [
        ("fail", True),
        ("pass", False),
    ]
    assert (
        nightly.run_command("accept", "--date", format_date(3)).status
        == nightly.get_gate_status(3)
        == 0
    )
    assert nightly.publish_night(4, degraded=range(12)) == "pass"
    assert nightly.get_baselines() == {"previous and anchor": (format_date(3), "stored")}


def test_insignificant_drop_warns(nightly):
    nightly.write_config(MAX_DROP_CHECK.replace("0.03", "0.001"))
    assert [
        nightly.publish_night(1),
        nightly.publish_night(2, degraded=[7]),
        nightly.get_gate_status(2),
    ] == ["no baseline", "warn", 0]


def test_new_judgments_do_not_hide_a_regression(nightly):
    nightly.publish_night(1, degraded=range(50, 80))
    assert (
        nightly.publish_night(2, degraded=[*range(20), *range(50, 80)], rejudged=range(50, 80))
        == "fail"
    )
    assert nightly.read_history() == [
        (format_date(1), 0.85),
        (format_date(2), 0.9),
    ]  # the mean rose
    assert nightly.get_baselines() == {"previous and anchor": (format_date(1), "rescored")}


def test_stored_rankings_are_rescored_without_the_baseline_run(nightly):
    nightly.publish_night(1)
    nightly.write_inputs(1, degraded=range(20))  # Rescoring this modified run would hide the drop.
    assert nightly.publish_night(2, degraded=range(20), rejudged=range(90, 100)) == "fail"
    assert "10 of its rankings" in nightly.last_result["baselines"][0]["note"]
    nightly.get_run_path(1).unlink()
    assert nightly.publish_night(3, rejudged=range(100)) == "pass"


@local_only
def test_measure_deeper_than_the_stored_rankings_reads_the_baseline_run(nightly):
    nightly.write_config(settings="ranking_depth = 1")
    nightly.publish_night(1, degraded=range(50))
    assert nightly.publish_night(2, degraded=range(60), rejudged=range(40, 50)) == "fail"
    assert nightly.last_result["checks"][0]["change"] == pytest.approx(-0.05)
    assert nightly.get_baselines() == {"previous and anchor": (format_date(1), "rescored")}


def test_changed_settings_are_not_comparable(nightly):
    nightly.publish_night(1)
    nightly.write_config(settings="depth = 1")
    assert nightly.publish_night(2) == "not comparable"
    assert "depth was None and is 1" in nightly.last_result["checks"][0]["detail"]


@local_only
def test_newly_checked_measure_is_computed_for_the_baseline(nightly):
    nightly.publish_night(1)
    nightly.write_config(MAX_DROP_CHECK.replace("RR", "P@1"))
    assert (
        nightly.publish_night(2, degraded=range(20)),
        nightly.get_baselines()["previous and anchor"][1],
    ) == (
        "fail",
        "rescored",
    )


def test_night_with_no_judged_results_fails_by_default(nightly):
    nightly.write_config(checks="")
    assert nightly.publish_night(1, prefix="v2-") == "fail"


def test_floor_coverage_and_slice_checks(nightly):
    checks = """
    [[checks]]
    measure = "RR"
    floor = 0.8
    max_drop = 0.2
    by = "language"
    [[checks]]
    min_answered = 1
    min_judged = 0.6
    severity = "warn"
    """
    nightly.write_config(checks, f'queries = "{nightly.root}/queries.parquet"')
    assert [nightly.publish_night(1), nightly.publish_night(2, degraded=range(20))] == [
        "warn",
        "fail",
    ]
    assert {
        (check["check"], check["slice"]): check["status"] for check in nightly.last_result["checks"]
    } == {
        ("floor", "fa"): "fail",
        ("floor", "en"): "pass",
        ("max_drop", "fa"): "fail",
        ("max_drop", "en"): "pass",
        ("min_answered", None): "pass",
        ("min_judged", None): "warn",
    }


def test_backfill_rerun_and_prune(nightly, spark):
    nightly.publish_night(4, degraded=range(2))
    for number in (1, 3):
        nightly.write_inputs(number)
    nightly.run_command(
        "nightly", "--date", format_date(1), "--until", format_date(3)
    ).assert_error(
        ErrorCode.UNPUBLISHED_DATES, examples=format_date(2), failed_count=1, date_count=3
    )
    assert nightly.get_gate_status(2) == 4
    nightly.publish_night(3, degraded=range(4))
    nightly.publish_night(5)
    assert nightly.get_baselines() == {
        "previous and anchor": (format_date(4), "stored")
    }  # The backfill did not move the anchor.
    expected = [
        (format_date(1), 1),
        (format_date(3), 0.98),
        (format_date(4), 0.99),
        (format_date(5), 1),
    ]
    assert nightly.read_history() == expected

    attempts = nightly.root / "store" / "attempts"
    (attempts / f"{format_date(2)}_20200101T000000000000Z_{'0' * 12}").mkdir()
    (attempts / "notes").mkdir()
    assert re.findall(r"\((\w+)\)", nightly.run_command("prune").out) == ["abandoned"]
    assert re.findall(r"\((\w+)\)", nightly.run_command("prune", "--grace-hours", 0).out) == [
        "superseded"
    ]
    assert (len(list(attempts.iterdir())), nightly.read_history(), nightly.get_gate_status(3)) == (
        5,
        expected,
        0,
    )

    for query in re.findall(
        r"```sql\n(.*?)```", (ROOT / "docs/reference/store.md").read_text(), re.DOTALL
    ):
        query = query.replace("/search/evaluation", f"{nightly.root}/store").replace(
            "nDCG@10", "RR"
        )
        if "read_parquet" in query:
            assert duckdb.sql(query).fetchall() == expected
        else:
            assert list(map(tuple, spark.sql(query).collect())) == expected


def test_crash_before_commit_publishes_nothing(nightly, monkeypatch):
    nightly.publish_night(1)
    nightly.write_inputs(1, degraded=range(20))
    monkeypatch.setattr(Store, "commit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        irspark.run_nightly(nightly.config, format_date(1))
    assert nightly.read_history() == [(format_date(1), 1)]
    assert nightly.prune_store() == ["kept"]  # It is indistinguishable from a lost commit.


def test_config_error_exits_with_its_location_and_toml_key(nightly):
    nightly.write_config(MAX_DROP_CHECK + '\nrun = "staging"')
    result = nightly.run_command("nightly", "--date", format_date(1))
    result.assert_error(ErrorCode.INVALID_OPTION, "run", value="staging")
    assert f"{nightly.config}, check 1: `run` must be one of prod" in result.err


def test_gate_normalizes_and_validates_the_date(nightly):
    assert nightly.run_command("gate", "--date", "2027/1/2").out[:10] == format_date(2)
    result = nightly.run_command("gate", "--date", "01/02/2027")
    result.assert_error(ErrorCode.INVALID_OPTION, value="01/02/2027")


def test_run_format_for_one_run_does_not_prevent_rescoring_another(spark, tmp_path):
    (tmp_path / "bare").write_text("q1 a 10\nq1 b 20\n")
    (tmp_path / "trec").write_text("q1 Q0 a 1 2.5 t\n")
    runs = "".join(f'{name} = "{tmp_path}/{name}"\n' for name in ("bare", "trec"))
    (config := tmp_path / "night.toml").write_text(
        f'store = "{tmp_path}/store"\nqrels = "{tmp_path}/qrels"\n'
        f'run_format = "ranks"\n[runs]\n{runs}'
    )
    for number, judged_doc in enumerate(["a", "b"], 1):
        (tmp_path / "qrels").write_text(f"q1 0 a 1\nq1 0 {judged_doc} 1\n")
        gate_result = irspark.run_nightly(config, format_date(number))
    assert [baseline["method"] for baseline in gate_result["baselines"]] == ["rescored"] * 2
