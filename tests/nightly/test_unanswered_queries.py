"""Nights with unanswered queries, whose locale is available only from the run."""

import pandas as pd
import pytest

import irspark
from tests.support import local_only

pytestmark = local_only
QRELS = {f"q{n}": {"good": 1} for n in range(100)}
MAX_DROP_CHECK = {"measure": "RR", "max_drop": 0.02}


def build_log(answered, degraded=()):
    rows = [
        (f"q{n}", "de" if n < 40 else "en", doc, score)
        for n in answered
        for doc, score in (("good", 0 if n in degraded else 2), ("other", 1))
    ]
    return pd.DataFrame(rows, columns=["query_id", "locale", "doc_id", "score"])


@pytest.fixture
def publish_logs(spark, tmp_path):
    def publish_all(checks, *logs, **settings):
        config = {"store": tmp_path, "qrels": QRELS, "checks": checks, **settings}
        configs = (config | {"runs": {"prod": log}} for log in logs)
        return [
            irspark.run_nightly(night_config, f"2027-01-0{n}")["verdict"]
            for n, night_config in enumerate(configs, 1)
        ]

    return publish_all


@pytest.mark.parametrize(
    ("check", "missing"),
    [
        ({"min_answered": 0.9}, "skip"),
        ({"measure": "RR", "floor": 0.9}, "zero"),
        (MAX_DROP_CHECK, "zero"),
    ],
)
def test_unanswered_query_stays_in_its_slice(publish_logs, check, missing):
    checks = [check | {"by": "locale", "slice": "de"}]
    logs = build_log(range(100)), build_log(range(16, 100)), build_log(range(16, 100))
    assert publish_logs(checks, *logs, missing=missing)[1:] == ["fail", "fail"]


def test_never_answered_queries_form_no_slice(publish_logs):
    checks = [MAX_DROP_CHECK | {"by": "locale"}, {"min_answered": 0.4, "by": "locale"}]
    assert (
        publish_logs(checks, build_log(range(80)), build_log(range(80)), missing="skip")[1]
        == "pass"
    )


def test_low_traffic_night_passes_without_hiding_a_regression(publish_logs):
    low_traffic_log, degraded_log = (
        build_log(range(45)),
        build_log(range(100), degraded=range(45, 100)),
    )
    verdicts = publish_logs(
        [MAX_DROP_CHECK, {"min_answered": 0.4}],
        low_traffic_log,
        build_log(range(100)),
        low_traffic_log,
        degraded_log,
        missing="skip",
    )
    assert verdicts == ["no baseline", "pass", "pass", "fail"]


def test_night_that_loses_over_three_quarters_of_its_queries_is_not_comparable(publish_logs):
    logs = build_log(range(100)), build_log(range(24)), build_log(range(45))
    assert publish_logs([MAX_DROP_CHECK], *logs, missing="skip")[1:] == ["not comparable", "pass"]


def test_comparison_takes_slices_from_either_run(spark):
    logs = build_log(range(100)), build_log(range(16, 100))
    stored = [irspark.evaluate(QRELS, log, by="locale") for log in logs]
    for operands in ((*logs, QRELS), stored):
        rows = irspark.compare(*operands, measures=["RR"], by="locale").rows
        assert {row["slice"]: row["change"] for row in rows[1:]} == {"de": -0.4, "en": 0}
