"""Explaining a query of a night whose inputs have changed or are gone."""

import shutil

import irspark
from irspark.errors import ErrorCode
from tests.nightly.support import CliScenario, format_date
from tests.support import local_only, raises_error


@local_only
def test_carried_query_falls_back_to_the_stored_rankings(cli, tmp_path):
    nightly = CliScenario(tmp_path, cli)
    nightly.publish_night(1)
    nightly.publish_night(2, query_ids=range(1, 100))
    nightly.publish_night(3, degraded=[0])
    baseline, candidate = (f"prod {format_date(number)}" for number in (1, 3))

    def explain_query():
        explanation = irspark.explain(tmp_path / "store", None, "0")
        assert {run: scores["RR"] for run, scores in explanation.scores.items()} == {
            baseline: 1,
            candidate: 0.5,
        }
        assert [(row["run"], row["doc_id"], row["mark"]) for row in explanation.rows] == [
            (baseline, "good", "TP"),
            (baseline, "other", "unjudged"),
            (candidate, "other", "unjudged"),
            (candidate, "good", "TP"),
        ]
        assert len({tuple(row) for row in explanation.rows}) == 1
        assert "Ranking" in repr(explanation)
        return " ".join(explanation.notices)

    assert explain_query() == ""
    nightly.get_run_path(1).unlink()
    assert f"{baseline} shows what its night stored" in explain_query()
    nightly.write_inputs(3, degraded=[0], rejudged=[0])
    assert "The judgments have changed" in explain_query()
    shutil.rmtree(tmp_path / "qrels")
    assert "The judgments cannot be reloaded" in explain_query()
    with raises_error(ErrorCode.UNKNOWN_QUERY, query="absent"):
        irspark.explain(tmp_path / "store", None, "absent")
