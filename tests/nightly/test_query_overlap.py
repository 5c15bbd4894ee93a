"""The query overlap that checks require between two nights. A degraded query loses 0.5."""

import shutil

import pytest
from scipy import stats

from irspark.errors import ErrorCode
from tests.nightly.support import MAX_DROP_CHECK, format_date
from tests.support import local_only

LANGUAGE_CHECK = MAX_DROP_CHECK + '\nby = "language"'
FLOOR_CHECK = '[[checks]]\nmeasure = "RR"\nfloor = 0.6'


def configure_slices(nightly, checks=LANGUAGE_CHECK, persian_query_count=20, settings=""):
    queries_setting = nightly.write_queries(
        130, language=lambda query: "fa" if query < persian_query_count else "en"
    )
    nightly.write_config(checks, queries_setting + settings)


def test_drop_is_measured_on_common_queries(nightly):
    nightly.publish_night(1)
    assert nightly.publish_night(2, query_ids=range(20, 120), degraded=range(20, 40)) == "fail"
    (check,) = nightly.last_result["checks"]
    expected = stats.ttest_1samp([-0.5] * 20 + [0] * 60, 0)
    assert [check[key] for key in ("queries", "added", "lost")] == [80, 20, 20]
    assert [check[key] for key in ("change", "low", "high", "p")] == pytest.approx(
        [-0.125, *expected.confidence_interval(), expected.pvalue]
    )
    assert (
        "80 queries compared, 20 added, 20 lost"
        in nightly.run_command("gate", "--date", format_date(2)).out
    )


@local_only
@pytest.mark.parametrize("is_run_kept", [True, False])
def test_new_queries_neither_hide_nor_cause_a_failure(nightly, is_run_kept):
    nightly.publish_night(1)
    if not is_run_kept:
        nightly.get_run_path(1).unlink()
    assert nightly.publish_night(2, query_ids=range(20, 120), degraded=range(20, 40)) == "fail"
    assert nightly.publish_night(2, query_ids=range(20, 120), unanswered=range(20, 30)) == "fail"
    assert nightly.last_result["checks"][0]["change"] == -10 / 80
    assert nightly.publish_night(2, query_ids=range(20, 120), degraded=range(100, 120)) == "pass"


@local_only
def test_query_is_present_if_judged_or_answered(nightly):
    nightly.write_config(settings="threshold = 1.5")  # A degraded query retrieves nothing.
    nightly.publish_night(1, unjudged=range(60), degraded=range(5), unanswered=[99])
    assert nightly.publish_night(2) == "pass"
    assert [nightly.last_result["checks"][0][key] for key in ("queries", "added", "change")] == [
        100,
        0,
        0.06,
    ]


@local_only
@pytest.mark.parametrize(
    "checks", [MAX_DROP_CHECK, "[[checks]]\nmin_answered = 0.99", FLOOR_CHECK, ""]
)
@pytest.mark.parametrize("query_ids", [range(1), range(3), range(49), range(401), range(100, 200)])
@pytest.mark.sampled(5)
def test_low_overlap_is_not_comparable(nightly, checks, query_ids):
    nightly.write_config(checks)
    nightly.publish_night(1)
    assert (nightly.publish_night(2, query_ids=query_ids), nightly.get_gate_status(2)) == (
        "not comparable",
        3,
    )
    assert "min_overlap" in nightly.last_result["checks"][0]["detail"]


@local_only
def test_min_overlap_is_configurable(nightly):
    nightly.publish_night(1)
    assert nightly.publish_night(2, query_ids=range(50)) == "pass"
    nightly.write_config(settings="min_overlap = 0.9")
    assert nightly.run_nightly(2) == "not comparable"
    nightly.write_config(MAX_DROP_CHECK + '\nseverity = "warn"', "min_overlap = 0.9")
    assert nightly.run_nightly(2) == "warn"
    nightly.write_config(settings="min_overlap = 0")
    assert [nightly.publish_night(2, query_ids=ids) for ids in ([0], [100])] == [
        "pass",
        "not comparable",
    ]
    nightly.write_config(FLOOR_CHECK, "min_overlap = 0")
    assert nightly.run_nightly(2) == "pass"


@local_only
def test_anchor_detects_gradually_shrinking_qrels(nightly):
    verdicts = [
        nightly.publish_night(n, query_ids=range(size)) for n, size in enumerate([100, 60, 36], 1)
    ]
    assert verdicts == ["no baseline", "pass", "not comparable"]


@local_only
def test_slice_removed_from_the_qrels_is_not_comparable(nightly):
    configure_slices(nightly, LANGUAGE_CHECK + "\nfloor = 0.6\nmin_answered = 0.9")
    nightly.publish_night(1)
    assert nightly.publish_night(2, query_ids=range(20, 100)) == "not comparable"
    assert nightly.get_check_statuses() == {
        ("min_overlap", "fa"): "not comparable",
        **{(check_type, "en"): "pass" for check_type in ("floor", "max_drop", "min_answered")},
    }


@local_only
def test_slice_that_appeared_after_the_first_night_is_watched(nightly):
    configure_slices(nightly, MAX_DROP_CHECK, settings='by = "language"')
    windows = [range(20, 100), range(100), range(20, 100)]
    verdicts = [nightly.publish_night(n, query_ids=ids) for n, ids in enumerate(windows, 1)]
    assert verdicts == ["no baseline", "pass", "not comparable"]
    nightly.accept_night(3)
    assert [nightly.publish_night(n, query_ids=ids) for n, ids in enumerate(windows[1:], 4)] == [
        "pass"
    ] * 2


@local_only
def test_slice_with_only_a_floor_requires_overlap(nightly):
    configure_slices(nightly, FLOOR_CHECK + '\nby = "language"')
    nightly.publish_night(1)
    assert nightly.publish_night(2, query_ids=range(15, 100)) == "not comparable"
    assert nightly.get_check_statuses()["min_overlap", "fa"] == "not comparable"


@local_only
def test_slice_with_fewer_than_ten_queries_warns(nightly):
    configure_slices(nightly, LANGUAGE_CHECK + "\nfloor = 0.6", persian_query_count=9)
    nightly.publish_night(1)
    assert nightly.publish_night(2, degraded=range(9)) == "warn"
    statuses = nightly.get_check_statuses()
    assert statuses["floor", "fa"] == statuses["max_drop", "fa"] == "warn"
    assert nightly.publish_night(2, query_ids=range(9, 100)) == "pass"
    configure_slices(
        nightly, FLOOR_CHECK + '\nby = "language"\nslice = "fa"', persian_query_count=9
    )
    assert nightly.publish_night(2, degraded=range(9)) == "fail"


@local_only
def test_check_with_only_small_slices_detects_a_large_regression(nightly):
    nightly.write_config(LANGUAGE_CHECK, nightly.write_queries(language=lambda query: query // 4))
    nightly.publish_night(1)
    assert [nightly.publish_night(2, degraded=range(size)) for size in (8, 40)] == ["warn", "fail"]
    nightly.edit_config(LANGUAGE_CHECK, '[[checks]]\nmin_answered = 0.9\nby = "language"')
    assert [nightly.publish_night(2, unanswered=range(size)) for size in (8, 40)] == [
        "warn",
        "fail",
    ]
    nightly.write_config(
        LANGUAGE_CHECK, nightly.write_queries(language=lambda query: query // 4) + "depth = 1"
    )
    assert nightly.publish_night(2) == "not comparable"


@local_only
@pytest.mark.parametrize("test", ["t", "randomisation"])
def test_large_regression_fails_among_hundreds_of_slices(nightly, test):
    queries = range(3000)
    queries_setting = nightly.write_queries(3000, language=lambda query: query // 10)
    nightly.write_config(LANGUAGE_CHECK, f'{queries_setting}test = "{test}"\nresamples = 99')
    nightly.publish_night(1, query_ids=queries, degraded=range(11, 3000, 7))
    assert nightly.publish_night(2, query_ids=queries, degraded=queries) == "fail"
    assert (
        nightly.publish_night(2, query_ids=queries, degraded={*range(10), *range(12, 3000, 7)})
        == "fail"
    )
    assert [key for key, status in nightly.get_check_statuses().items() if status == "fail"] == [
        ("max_drop", "0")
    ]


@local_only
def test_gains_in_other_slices_do_not_hide_a_regression(nightly):
    nightly.write_config(
        LANGUAGE_CHECK, nightly.write_queries(600, language=lambda query: query // 10)
    )
    nightly.publish_night(1, query_ids=range(600), degraded=range(10, 600))
    assert nightly.publish_night(2, query_ids=range(600), degraded=range(10)) == "fail"


@local_only
def test_weighted_check_requires_weight_overlap(nightly):
    queries_setting = nightly.write_queries(
        110, traffic=lambda query: 1 if 5 <= query < 100 else 100
    )
    nightly.write_config(
        MAX_DROP_CHECK + '\naverage = "weighted"', queries_setting + 'weight = "traffic"'
    )
    nightly.publish_night(1)
    nightly.get_run_path(1).unlink()
    assert nightly.publish_night(2, query_ids=range(5, 100)) == "not comparable"
    assert "weight can be compared" in nightly.last_result["checks"][0]["detail"]


@local_only
def test_renamed_run_is_not_comparable_until_accepted(nightly):
    nightly.publish_night(1)
    nightly.edit_config("prod =", "production =")
    assert [nightly.publish_night(2, degraded=range(86)), nightly.publish_night(3)] == [
        "not comparable"
    ] * 2
    assert "prod," in nightly.last_result["checks"][0]["detail"]
    nightly.accept_night(3)
    nightly.edit_config("[runs]", f'[runs]\ncanary = "{nightly.get_run_path(1)}"')
    assert nightly.publish_night(4) == "no baseline"


@local_only
def test_checks_apply_per_run(nightly):
    nightly.write_config(f'{MAX_DROP_CHECK}\n{FLOOR_CHECK}\nrun = "prod"')
    nightly.edit_config("[runs]", f'[runs]\nfrozen = "{nightly.get_run_path(1)}"')
    nightly.publish_night(1)
    assert nightly.publish_night(2, degraded=range(90)) == "fail"
    assert [
        (check["run"], check["check"], check["status"]) for check in nightly.last_result["checks"]
    ] == [
        ("prod", "max_drop", "fail"),
        ("prod", "floor", "fail"),
        ("frozen", "max_drop", "pass"),
    ]


@local_only
def test_increase_fails_if_lower_is_better(nightly):
    nightly.write_config(MAX_DROP_CHECK.replace("RR", "Unjudged@1"))
    nightly.publish_night(1, degraded=range(30))
    assert [nightly.publish_night(2), nightly.publish_night(2, degraded=range(60))] == [
        "pass",
        "fail",
    ]
    assert nightly.last_result["checks"][0]["change"] == pytest.approx(0.3)
    assert "a rise of over 0.03" in nightly.last_result["checks"][0]["detail"]


def test_weighted_check_fails_while_macro_check_passes(nightly):
    queries_setting = nightly.write_queries(traffic=lambda query: 10 if query < 10 else 1)
    checks = f'{MAX_DROP_CHECK}\n{MAX_DROP_CHECK}\naverage = "weighted"'.replace("0.03", "0.1")
    nightly.write_config(checks, queries_setting + 'weight = "traffic"')
    nightly.publish_night(1)
    assert nightly.publish_night(2, degraded=range(10)) == "fail"
    assert [
        (check["average"], check["status"], check["change"])
        for check in nightly.last_result["checks"]
    ] == [
        ("weighted", "fail", pytest.approx(-50 / 190)),
        ("macro", "pass", -0.05),
    ]


@local_only
def test_slice_with_zero_weight_is_not_comparable(nightly):
    queries_setting = nightly.write_queries(
        traffic=lambda query: query // 20, language=lambda query: query < 20
    )
    nightly.write_config(
        LANGUAGE_CHECK + '\naverage = "weighted"', queries_setting + 'weight = "traffic"'
    )
    nightly.publish_night(1)
    assert (nightly.publish_night(2), nightly.get_check_statuses()["max_drop", "true"]) == (
        "not comparable",
    ) * 2


@local_only
def test_min_answered_detects_an_outage(nightly):
    nightly.write_config("[[checks]]\nmin_answered = 0.99")
    assert [nightly.publish_night(1, unanswered=range(n)) for n in (2, 1)] == [
        "fail",
        "no baseline",
    ]


@local_only
def test_baseline_with_deleted_tables_is_not_comparable(nightly):
    nightly.publish_night(1)
    shutil.rmtree(nightly.last_result["folder"])
    assert nightly.publish_night(2) == "not comparable"
    nightly.run_command("accept", "--date", format_date(1)).assert_error(ErrorCode.RESULT_NOT_FOUND)
    nightly.accept_night(2)
    assert nightly.publish_night(3) == "pass"
