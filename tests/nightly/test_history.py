"""The anchor, acceptances, and the validation that protects published nights."""

import shutil
from pathlib import Path

import pytest

from irspark.errors import ErrorCode
from tests.nightly.support import MAX_DROP_CHECK, format_date
from tests.support import EXAMPLES, ROOT, local_only

DEGRADED_QUERIES = range(20)


def test_rerun_of_the_anchor_date_is_compared_with_the_anchor(nightly):
    nightly.publish_night(1)
    anchor = Path(nightly.last_result["folder"]).name
    assert nightly.publish_night(1, degraded=DEGRADED_QUERIES) == "fail"
    assert nightly.prune_store() == []
    assert nightly.publish_night(2, degraded=DEGRADED_QUERIES) == "fail"
    assert [baseline["attempt"] for baseline in nightly.last_result["baselines"]] == [anchor]


@local_only
def test_passing_rerun_does_not_move_the_anchor(nightly):
    nightly.publish_night(1)
    assert [
        nightly.publish_night(1, degraded=range(5)),
        nightly.publish_night(2, degraded=range(10)),
    ] == ["pass", "fail"]


@local_only
def test_acceptance_and_reason_survive_an_unchanged_retry(nightly):
    nightly.write_config(settings="report = true")
    nightly.publish_night(1)
    nightly.publish_night(2, degraded=DEGRADED_QUERIES)
    assert "a drop of over 0.03" in nightly.accept_night(2, "--reason", "=new <b>index\x1b")
    assert (nightly.run_nightly(2), nightly.last_result["reason"]) == ("fail", "=new <b>index\x1b")
    gate = nightly.run_command("gate", "--date", format_date(2))
    assert (gate.status, gate.out.splitlines()[0]) == (
        0,
        rf"{format_date(2)}: fail (accepted): =new <b>index\x1b",
    )
    assert "=new <b>index" in nightly.run_command("history").out
    assert ",'=new" in nightly.run_command("history", "--format=csv").out
    assert "=new &lt;b&gt;index" in Path(nightly.last_result["folder"], "report.html").read_text()


INPUT_CHANGES = {
    "weights": lambda nightly: nightly.write_queries(traffic=lambda query: 1 + query % 2),
    "a floor": lambda nightly: nightly.edit_config("max_drop", "floor = 0.5\nmax_drop"),
    "a limit": lambda nightly: nightly.edit_config("0.03", "0.02"),
    "the average": lambda nightly: nightly.edit_config(
        "max_drop", 'average = "weighted"\nmax_drop'
    ),
    "alpha": lambda nightly: nightly.edit_config("[runs]", "alpha = 0.1\n[runs]"),
    "min_overlap": lambda nightly: nightly.edit_config("[runs]", "min_overlap = 0.6\n[runs]"),
    "the measures": lambda nightly: nightly.edit_config('["RR"]', '["RR", "AP"]'),
    "the run": lambda nightly: nightly.write_inputs(2, degraded=range(21)),
    "the judgments": lambda nightly: nightly.write_inputs(
        2, degraded=DEGRADED_QUERIES, rejudged=[99]
    ),
}


@local_only
@pytest.mark.parametrize("change", INPUT_CHANGES)
@pytest.mark.sampled(5)
def test_changed_input_invalidates_the_acceptance(nightly, change):
    nightly.write_config(
        settings=nightly.write_queries(traffic=lambda query: 1) + 'weight = "traffic"'
    )
    nightly.publish_night(1)
    nightly.publish_night(2, degraded=DEGRADED_QUERIES)
    nightly.accept_night(2)
    INPUT_CHANGES[change](nightly)
    assert (
        nightly.run_nightly(2),
        nightly.last_result["accepted"],
        nightly.get_gate_status(2),
    ) == ("fail", False, 3)


@local_only
def test_acceptance_does_not_cover_new_failures(nightly):
    nightly.publish_night(2, degraded=DEGRADED_QUERIES)
    nightly.accept_night(2)
    nightly.publish_night(1)
    assert (nightly.run_nightly(2), nightly.get_gate_status(2)) == ("fail", 3)
    nightly.publish_night(1, query_ids=range(5))
    nightly.accept_night(1)
    assert (nightly.run_nightly(2), nightly.get_gate_status(2)) == ("not comparable", 3)


@local_only
def test_retry_with_fewer_failures_stays_accepted(nightly):
    queries_setting = nightly.write_queries(part=lambda query: query % 20)
    nightly.write_config(
        MAX_DROP_CHECK + '\nby = "part"\n[[checks]]\nmeasure = "RR"\nfloor = 0.96', queries_setting
    )
    assert [nightly.publish_night(n, degraded=range(5 * n - 5)) for n in (1, 2, 3)][2] == "fail"
    nightly.accept_night(3)
    assert (nightly.run_nightly(3), nightly.get_gate_status(3)) == ("fail", 0)


@local_only
def test_missing_commit_does_not_move_the_anchor(nightly):
    nightly.publish_night(1)
    first_commit = nightly.root / "store/commits" / Path(nightly.last_result["folder"]).name
    nightly.publish_night(2, degraded=range(5))
    shutil.rmtree(first_commit)
    nightly.write_inputs(3, degraded=range(10))
    nightly.run_command("nightly", "--date", format_date(3)).assert_error(
        ErrorCode.CORRUPT_RESULT, description="a night that may have been the anchor"
    )
    nightly.accept_night(2)
    assert nightly.run_nightly(3) == "pass"


@local_only
def test_removed_run_is_reported_in_the_notes(nightly):
    nightly.edit_config("[runs]", f'[runs]\nfrozen = "{nightly.get_run_path(1)}"')
    nightly.publish_night(1)
    nightly.edit_config("prod =", "# prod =")
    assert nightly.run_nightly(1) == "pass"
    assert "prod is no longer checked" in nightly.last_result["notes"][-1]
    assert nightly.prune_store() == []


@local_only
@pytest.mark.parametrize("shared_path", ["today", "{date:%Y-%m}"])
@pytest.mark.sampled(5)
def test_run_path_shared_between_dates_raises(nightly, shared_path):
    nightly.edit_config("date={date}", shared_path)
    shared_directory = nightly.root / "runs" / shared_path.replace("{date:%Y-%m}", "2027-01")

    def write_shared_run(number, **inputs):
        nightly.write_inputs(number, **inputs)
        shutil.copytree(nightly.get_run_path(number).parent, shared_directory, dirs_exist_ok=True)

    for number in (1, 2):
        write_shared_run(number)
        nightly.run_nightly(number)
    assert nightly.run_nightly(1) == "pass"  # Its rows are unchanged.
    write_shared_run(2, degraded=DEGRADED_QUERIES)
    nightly.run_command(
        "nightly", "--date", format_date(1), "--until", format_date(2)
    ).assert_error(ErrorCode.CONFLICTING_OPTIONS, run="prod")
    nightly.run_command("nightly", "--date", format_date(1)).assert_error(
        ErrorCode.SOURCE_CHANGED, run="prod", date=format_date(1), later_date=format_date(2)
    )
    assert nightly.run_nightly(2) == "fail"  # The latest night may be rerun.
    assert nightly.read_history() == [(format_date(1), 1), (format_date(2), 0.9)]


@local_only
def test_new_store_is_reported_in_the_notes(nightly, monkeypatch):
    nightly.edit_config(f"{nightly.root}/store", "store")
    for directory in (nightly.root, nightly.root / "runs"):
        monkeypatch.chdir(directory)
        assert (
            f"no nights in {directory}/store"
            in nightly.run_command("gate", "--date", format_date(1)).err
        )
        nightly.publish_night(1)
        assert (
            f"new store in {directory}/store"
            in nightly.run_command("gate", "--date", format_date(1)).out
        )
    nightly.publish_night(2, degraded=[0])
    assert nightly.last_result["notes"] == []


@local_only
def test_unchanged_run_is_reported_and_fails_max_repeats(nightly):
    nightly.write_config("[[checks]]\nmax_repeats = 1")
    verdicts = [nightly.publish_night(number) for number in (1, 2, 2, 3)]
    assert verdicts == ["no baseline", "pass", "pass", "fail"]
    assert (
        f"identical to those of {format_date(2)}"
        in nightly.run_command("gate", "--date", format_date(3)).out
    )
    assert (nightly.publish_night(4, degraded=[0]), nightly.last_result["notes"]) == ("pass", [])


def test_store_without_commits_raises(nightly):
    nightly.publish_night(1)
    nightly.write_inputs(2)
    (nightly.root / "store/commits").rename(nightly.root / "elsewhere")
    nightly.run_command("prune", "--grace-hours", 0).assert_error(ErrorCode.CORRUPT_RESULT)
    nightly.run_command("nightly", "--date", format_date(2)).assert_error(ErrorCode.CORRUPT_RESULT)
    assert (
        nightly.run_nightly(1) == "no baseline"
    )  # as if its job had been killed before the commit
    assert nightly.prune_store() == ["kept"]


@local_only
def test_prune_keeps_attempts_that_may_be_needed(nightly):
    attempt_directories = []
    for number in (1, 2, 2, 3):
        nightly.publish_night(number)
        attempt_directories.append(Path(nightly.last_result["folder"]))
    shutil.rmtree(attempt_directories[2] / "per_query")
    shutil.rmtree(nightly.root / "store/commits" / attempt_directories[3].name)
    assert nightly.prune_store() == ["kept", "kept"]
    nightly.run_nightly(2)
    assert nightly.prune_store() == ["removed", "removed", "kept"]


@pytest.fixture
def format_1_store(nightly):
    """The first release's store, in which the first of two nights was accepted."""
    shutil.copytree(ROOT / "tests/results/format-1/store", nightly.root / "store")
    config = (EXAMPLES / "nightly.toml").read_text().replace('"examples', f'"{EXAMPLES}')
    nightly.config.write_text(config.replace("build/store", f"{nightly.root}/store"))
    return nightly


def test_format_1_store_accepts_new_nights(format_1_store):
    assert (format_1_store.run_nightly(1), format_1_store.last_result["accepted"]) == ("pass", True)
    assert format_1_store.run_nightly(3) == "pass"
    assert format_1_store.get_baselines() == {
        "previous": (format_date(2), "stored"),
        "anchor": (format_date(1), "stored"),
    }
    assert format_1_store.prune_store() == []


@local_only
@pytest.mark.parametrize("edit", [("0.01", "0.02"), ("[runs]", "alpha = 0.1\n[runs]")])
def test_changed_config_invalidates_a_format_1_acceptance(format_1_store, edit):
    format_1_store.edit_config(*edit)
    assert (format_1_store.run_nightly(1), format_1_store.last_result["accepted"]) == (
        "pass",
        False,
    )


@local_only
def test_format_1_store_keeps_its_rerun_anchor(nightly):
    """The first release ran night 1 twice, the second time with 20 degraded queries, and pruned."""
    shutil.copytree(ROOT / "tests/results/format-1/rerun-store", nightly.root / "store")
    nightly.write_config(MAX_DROP_CHECK)
    assert nightly.publish_night(3, degraded=DEGRADED_QUERIES) == "pass"
    assert nightly.get_baselines() == {"previous and anchor": (format_date(1), "stored")}
    assert nightly.get_gate_status(2) == 3
    assert nightly.publish_night(1, degraded=range(40)) == "fail"
