import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from irspark.storage import arrow
from tests.comparison.shop import Shop
from tests.nightly.support import MAX_DROP_CHECK, format_date
from tests.support import (
    build_qrels_table,
    build_run_table,
    local_only,
    run_documented_commands,
    write_parquet,
)

SCENARIO = Shop(60)
BASELINE, BETTER, WORSE = SCENARIO.run(1.2), SCENARIO.run(0.6), SCENARIO.run(4)
SLIGHTLY_WORSE = SCENARIO.run(1.4)
BASELINE_QRELS = SCENARIO.judged(SCENARIO.first(BASELINE))


@pytest.fixture
def publish_run(nightly, tmp_path):
    def write_and_publish(number, run, qrels=BASELINE_QRELS):
        write_parquet(nightly.get_run_path(number), build_run_table(run))
        write_parquet(
            tmp_path / "qrels" / format_date(number) / "part.parquet", build_qrels_table(qrels)
        )
        return nightly.run_nightly(number)

    nightly.write_config(MAX_DROP_CHECK.replace("RR", "nDCG@10"))
    return write_and_publish


def add_setting(nightly, line):
    nightly.edit_config("[runs]", f"{line}\n[runs]")


def read_pairs_to_judge(nightly):
    return pq.read_table(nightly.last_result["to_judge"]).to_pylist()


def grade_pairs(rows):
    return SCENARIO.judged((row["query_id"], row["doc_id"]) for row in rows)


@pytest.mark.parametrize(
    ("run", "expected_verdict"), [(BETTER, "pass"), pytest.param(WORSE, "fail", marks=local_only)]
)
def test_judging_the_pairs_resolves_an_undecided_night(
    nightly, publish_run, tmp_path, monkeypatch, run, expected_verdict
):
    monkeypatch.setattr(arrow, "SORTED_FILE_ROW_COUNT", 100)
    ids = [f"q{number}" for number in range(60)]
    (tmp_path / "texts.csv").write_text(
        "qid,text\n" + "".join(f"{query},about {query}\n" for query in ids)
    )
    add_setting(nightly, f'queries = "{tmp_path}/texts.csv"')
    assert [publish_run(1, BASELINE), publish_run(2, run)] == ["no baseline", "undecided"]
    gate_output = nightly.run_command("gate", "--date", format_date(2))
    assert gate_output.status == 3
    assert (
        "of its top results are judged" in gate_output.out
        and nightly.last_result["to_judge"] in gate_output.out
    )

    rows = read_pairs_to_judge(nightly)
    assert {(row["query_id"], row["doc_id"]) for row in rows} == SCENARIO.first(
        run
    ) - SCENARIO.first(BASELINE)
    assert all(row["text"] == f"about {row['query_id']}" for row in rows)
    assert [row["lot"] for row in rows] == sorted(row["lot"] for row in rows)
    assert publish_run(2, run, BASELINE_QRELS + grade_pairs(rows)) == expected_verdict
    assert nightly.last_result["to_judge"] is None


@local_only
def test_judgments_biased_to_the_candidate_do_not_hide_a_drop(nightly, publish_run):
    assert [publish_run(1, BETTER), publish_run(2, BASELINE)] == ["no baseline", "undecided"]
    assert nightly.last_result["checks"][0]["change"] > 0
    assert (
        publish_run(2, BASELINE, BASELINE_QRELS + grade_pairs(read_pairs_to_judge(nightly)))
        == "fail"
    )


@local_only
def test_gain_that_unjudged_documents_cannot_reverse_passes(publish_run):
    degraded_run = [
        (query, f"junk {doc}" if SCENARIO.grades[query, doc] == 2 else doc, score)
        for query, doc, score in BASELINE
    ]
    assert [publish_run(1, degraded_run), publish_run(2, BASELINE)] == ["no baseline", "pass"]


@local_only
def test_set_measure_requires_every_rank_judged(nightly, publish_run):
    nightly.edit_config("nDCG@10", "F1")
    full_qrels = SCENARIO.judged(row[:2] for row in BASELINE)
    assert [publish_run(1, BASELINE, full_qrels), publish_run(2, BETTER, full_qrels)] == [
        "no baseline",
        "undecided",
    ]
    assert publish_run(2, BETTER, full_qrels + grade_pairs(read_pairs_to_judge(nightly))) == "pass"


@local_only
def test_insignificant_audit_drop_stays_undecided(nightly, publish_run):
    add_setting(nightly, "audit = 10")
    assert [publish_run(1, BASELINE), publish_run(2, SLIGHTLY_WORSE)] == [
        "no baseline",
        "undecided",
    ]
    rows = read_pairs_to_judge(nightly)
    audited_queries = list(dict.fromkeys(row["query_id"] for row in rows))[:10]
    verdict = publish_run(
        2,
        SLIGHTLY_WORSE,
        BASELINE_QRELS + grade_pairs(row for row in rows if row["query_id"] in audited_queries),
    )
    (check,) = nightly.last_result["checks"]
    assert (verdict, check["basis"]) == ("undecided", "audit")
    assert check["change"] < -0.03 < 0 < check["high"]


@local_only
def test_unjudged_as_irrelevant_decides_the_verdict(nightly, publish_run):
    add_setting(nightly, 'unjudged_as = "irrelevant"')
    assert [publish_run(1, BASELINE), publish_run(2, BETTER)] == ["no baseline", "fail"]


@local_only
def test_undecided_night_can_be_accepted(nightly, publish_run):
    assert [publish_run(1, BASELINE), publish_run(2, BETTER)] == ["no baseline", "undecided"]
    nightly.accept_night(2)
    assert (nightly.run_nightly(2), nightly.get_gate_status(2), publish_run(3, BETTER))[1:] == (
        0,
        "pass",
    )


@local_only
@pytest.mark.parametrize(("run", "expected_verdict"), [(BETTER, "pass"), (WORSE, "fail")])
def test_model_labels_resolve_an_undecided_night(
    nightly, publish_run, tmp_path, run, expected_verdict
):
    assert [publish_run(1, BASELINE), publish_run(2, run)] == ["no baseline", "undecided"]
    model_path = write_parquet(tmp_path / "model", build_qrels_table(SCENARIO.labels()))
    add_setting(nightly, f'model_qrels = "{model_path}"')
    assert (nightly.run_nightly(2), nightly.last_result["checks"][0]["basis"]) == (
        expected_verdict,
        "model",
    )
    assert "kappa" in nightly.last_result["notices"][-1]


@local_only
@pytest.mark.parametrize(("run", "expected_verdict"), [(BETTER, "pass"), (WORSE, "fail")])
@pytest.mark.sampled(5)
def test_first_queries_to_judge_are_the_audit_sample(nightly, publish_run, run, expected_verdict):
    assert [publish_run(1, BASELINE), publish_run(2, run)] == ["no baseline", "undecided"]
    rows = read_pairs_to_judge(nightly)
    audited_queries = list(dict.fromkeys(row["query_id"] for row in rows))[:20]
    add_setting(nightly, "audit = 20")
    assert (nightly.run_nightly(2), nightly.last_result["checks"][0]["audit_gaps"] > 0) == (
        "undecided",
        True,
    )
    assert (
        publish_run(
            2,
            run,
            BASELINE_QRELS + grade_pairs(row for row in rows if row["query_id"] in audited_queries),
        )
        == expected_verdict
    )
    assert (
        nightly.last_result["checks"][0]["basis"],
        nightly.last_result["checks"][0]["queries"],
    ) == ("audit", 20)
    (estimate,) = (row for row in nightly.last_result["estimates"] if row["measure"] == "nDCG@10")
    assert estimate["low"] < estimate["value"] < estimate["high"]


@local_only
@pytest.mark.parametrize("is_run_kept", [True, False])
def test_baseline_stored_without_rankings_is_undecided(nightly, publish_run, is_run_kept):
    publish_run(1, BASELINE)
    path = Path(nightly.last_result["folder"]) / "manifest.json"
    manifest = json.loads(path.read_text())
    for table_name in ("counts", "rankings", "lists"):
        del manifest["files"][table_name]
    del manifest["qrels"]["top_grade"]
    path.write_text(json.dumps(manifest))
    if not is_run_kept:
        nightly.get_run_path(1).unlink()
    assert publish_run(2, BETTER) == "undecided"
    assert nightly.last_result["checks"][0]["baseline_judged"] == (1 if is_run_kept else None)


@local_only
def test_documented_commands_print_the_expected_output(cli, tmp_path, monkeypatch):
    expected_outputs = run_documented_commands(
        "guides/resolve-an-undecided-verdict.md", cli, tmp_path, monkeypatch
    )
    assert {"undecided", "pass", "better (model)", "better (audit)"} <= set(expected_outputs)
