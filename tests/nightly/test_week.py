"""The example week: one Delta table of logs and one table of raters' labels."""

import re
import shutil

import pandas as pd
import pytest

import irspark
from irspark.config.toml import read_config
from tests.support import EXAMPLES, local_only

WEEK = ["no baseline", "pass", "pass", "fail", "pass", "fail", "pass"]
CONFIG = "examples/week/nightly.toml"


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES / "week", tmp_path / "examples/week")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@local_only  # on Spark, tests/system/test_lakehouse.py runs it with Delta's package
def test_example_week_has_the_expected_verdicts(cli, project_directory):
    assert cli("nightly", "--config", CONFIG, "--date=2027-01-04", "--until=2027-01-10").status == 0
    rows = cli("history", "--config", CONFIG, "--format=json").json
    assert list({row["date"]: row["verdict"] for row in rows}.values()) == WEEK
    pinned, outage = (
        cli("gate", "--config", CONFIG, "--date", day) for day in ("2027-01-07", "2027-01-09")
    )
    assert (pinned.status, outage.status) == (3, 3)
    first_failed_checks = [
        re.search(r"^fail +prod +(\w+)", gate.out, re.M)[1] for gate in (pinned, outage)
    ]
    assert first_failed_checks == ["max_drop", "min_answered"]
    assert "as if it were pinned" in pinned.out and "unanswered" in outage.out


@pytest.fixture
def config(spark, project_directory):
    """The week's config as a dict, with DataFrames for its sources."""
    config = read_config(CONFIG)
    days = (project_directory / "examples/week/logs").glob("dt=*")
    log = pd.concat(pd.read_parquet(day).assign(dt=day.name[3:]) for day in days)
    config["runs"]["prod"]["source"] = spark.createDataFrame(log)
    return config | {"qrels": pd.read_csv(config["qrels"]), "store": project_directory / "store"}


def test_dataframe_sources_support_a_rescored_baseline(config):
    assert irspark.run_nightly(config, "2027-01-04")["verdict"] == "no baseline"
    config["qrels"] = config["qrels"][30:]
    gate_result = irspark.run_nightly(config, "2027-01-07")
    assert (gate_result["verdict"], gate_result["baselines"][0]["method"]) == ("fail", "rescored")


@local_only
def test_missing_split_is_not_comparable(config):
    config |= {"split_by": "system", "checks": []}
    config["runs"]["prod"]["where"] = "dt = '{date}' AND (system = 'prod' OR dt < '2027-01-06')"
    gate_results = [irspark.run_nightly(config, f"2027-01-0{day}") for day in (4, 5, 6)]
    assert [gate_result["verdict"] for gate_result in gate_results] == [
        "no baseline",
        "pass",
        "not comparable",
    ]
    assert [check["run"] for check in gate_results[2]["checks"]] == ["trial"]


@local_only
def test_changed_exclusions_rescore_the_baseline(config):
    excluded_pairs = pd.DataFrame({"query": "light tent", "locale": ["en"], "sku": "p1"})
    assert irspark.run_nightly(config, "2027-01-04")["verdict"] == "no baseline"
    config |= {"exclude": excluded_pairs, "exclude_columns": "query=query+locale,doc=sku"}
    assert irspark.run_nightly(config, "2027-01-05")["baselines"][0]["method"] == "rescored"
