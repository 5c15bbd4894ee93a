import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import irspark
from irspark.config.options import SignificanceOptions
from irspark.errors import ErrorCode
from irspark.stats import paired_tests
from tests.support import (
    EXAMPLES,
    build_qrels_table,
    build_run_table,
    generate_evaluation,
    raises_error,
    write_dl19_parquet,
)


@pytest.fixture(scope="module")
def dl19(spark, tmp_path_factory):
    qrels, runs = write_dl19_parquet(tmp_path_factory.mktemp("dl19"))
    output = qrels.parent / "result"
    irspark.evaluate(qrels, runs, ["AP", "nDCG@10"], output=output)
    scores = pq.read_table(output / "per_query").to_pandas().sort_values("query_id")
    return output, lambda run, field: scores[scores.run == run][field].to_numpy()


def test_t_test_and_holm_correction_match_reference_on_dl19(cli, dl19):
    output, scores = dl19
    rows = cli(
        "compare", "--run", output, "--baseline", "bm25base_p", "-mAP", "-mnDCG@10", "--format=json"
    ).json
    assert len(rows) == 8
    for row in rows:
        field = {"AP": "ap", "nDCG@10": "ndcg_at_10"}[row["measure"]]
        baseline, candidate = scores("bm25base_p", field), scores(row["run"], field)
        reference = stats.ttest_rel(candidate, baseline)
        expected = [
            (candidate - baseline).mean(),
            *reference.confidence_interval(),
            reference.pvalue,
        ]
        assert [row[key] for key in ("change", "low", "high", "p")] == pytest.approx(
            expected, rel=1e-9
        )
        assert (row["wins"], row["ties"], row["losses"]) == (
            (candidate > baseline).sum(),
            (candidate == baseline).sum(),
            (candidate < baseline).sum(),
        )
        assert [query["change"] for query in row["worst"]] == pytest.approx(
            np.sort((candidate - baseline)[candidate < baseline])[:10]
        )
    ordered = sorted(rows, key=lambda row: row["p"])
    expected_p_holm = np.maximum.accumulate(
        [min(1, (8 - i) * row["p"]) for i, row in enumerate(ordered)]
    )
    assert [row["p_holm"] for row in ordered] == pytest.approx(expected_p_holm)


def test_randomisation_is_seeded_and_matches_scipy(cli, dl19):
    output, scores = dl19
    arguments = [
        "compare",
        "--run",
        output,
        "-mnDCG@10",
        "--test=randomisation",
        "--seed=3",
        "--format=json",
    ]
    row = cli(*arguments).json[0]
    pair = scores(row["run"], "ndcg_at_10"), scores("bm25base_p", "ndcg_at_10")
    reference = stats.permutation_test(
        pair,
        lambda a, b, axis: (a - b).mean(axis),
        permutation_type="samples",
        n_resamples=99_999,
        random_state=1,
    )
    assert row["p"] == pytest.approx(reference.pvalue, abs=0.03)
    changes = pair[0] - pair[1]
    expected_p = paired_tests.run_randomisation_test(
        [(change, 1) for change in changes[changes != 0][::-1]],
        SignificanceOptions(seed=3),
    )
    assert row["p"] == expected_p


@pytest.mark.core
@pytest.mark.parametrize("test", ["t", "randomisation"])
def test_identical_runs_give_p_of_one(spark, test):
    qrels, run = generate_evaluation(1)
    comparison = irspark.compare(
        build_run_table(run),
        build_run_table(run[::-1]),
        build_qrels_table(qrels),
        ["AP"],
        test=test,
    )
    assert [(row["change"], row["p"], row["wins"], row["losses"]) for row in comparison.rows] == [
        (0, 1, 0, 0)
    ]
    assert comparison.to_markdown().startswith("| run")
    assert r"\toprule" in comparison.to_latex()


def test_row_keys_are_in_output_order(spark):
    run = {"q": {"a": 1.0}}
    (row,) = irspark.compare(run, run, {"q": {"a": 1}}, ["RR"]).rows
    assert list(row) == [
        *("run", "baseline", "measure", "average", "by", "slice", "queries", "baseline_value"),
        *("value", "change", "low", "high", "p", "wins", "ties", "losses", "baseline_judged"),
        *("judged", "p_holm", "significant", "verdict", "basis", "change_on_judgments"),
        *(
            "model_labelled",
            "kappa",
            "estimate",
            "estimate_low",
            "estimate_high",
            "audit_gaps",
            "range_low",
            "range_high",
        ),
        "worst",
    ]
    assert type(row["verdict"]) is type(row["basis"]) is str


def test_change_is_computed_per_slice_and_average(spark):
    qrels = {query: {"a": 1} for query in "123"}
    baseline = {query: {"a": 2.0, "b": 1.0} for query in "123"}
    queries = pa.table({"qid": [1, 2, 3], "kind": ["x", "x", "y"], "traffic": [6, 1, 1]})
    candidate = baseline | {"1": {"a": 0.0, "b": 1.0}}
    comparison = irspark.compare(
        baseline, candidate, qrels, ["RR"], queries=queries, by="kind", weight="traffic"
    )
    changes = {(row["average"], row["slice"]): row["change"] for row in comparison.rows}
    assert changes == pytest.approx(
        {
            ("macro", None): -0.5 / 3,
            ("macro", "x"): -0.25,
            ("macro", "y"): 0,
            ("weighted", None): -3 / 8,
            ("weighted", "x"): -3 / 7,
            ("weighted", "y"): 0,
        }
    )


def test_results_with_different_judgments_or_settings_raise(spark):
    qrels, run = generate_evaluation(1)
    baseline = irspark.evaluate(build_qrels_table(qrels), build_run_table(run))
    with raises_error(ErrorCode.INCOMPARABLE_RESULTS, "qrels"):
        irspark.compare(
            baseline, irspark.evaluate(build_qrels_table(qrels[:-1]), build_run_table(run))
        )
    with raises_error(ErrorCode.INCOMPARABLE_RESULTS, differences="depth was None and is 3"):
        irspark.compare(
            baseline, irspark.evaluate(build_qrels_table(qrels), build_run_table(run), depth=3)
        )


@pytest.fixture(scope="module")
def stored_command(spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    qrels = EXAMPLES / "qrels.parquet"
    for name in ("run", "run-new"):
        irspark.evaluate(qrels, EXAMPLES / f"{name}.parquet", output=directory / name)
    return ["compare", "--baseline", directory / "run", "--run", directory / "run-new"]


@pytest.mark.parametrize(
    "option",
    [
        "--relevance-level=2",
        "--depth=1",
        "--threshold=0",
        "--order=rank",
        "--run-columns=score=none",
    ],
)
def test_option_that_conflicts_with_stored_result_raises(cli, stored_command, option):
    keyword = option.partition("=")[0].removeprefix("--").replace("-", "_")
    cli(*stored_command, option).assert_error(
        ErrorCode.CONFLICTING_OPTIONS, keyword, source="run-new"
    )


def test_options_are_accepted_only_if_they_match_stored_results(cli, stored_command, tmp_path):
    assert (
        cli(*stored_command, "--relevance-level=1", "--qrels", EXAMPLES / "qrels.parquet").status
        == 0
    )
    (tmp_path / "other").write_text("q1 0 a 1\n")
    cli(*stored_command, "--qrels", tmp_path / "other").assert_error(
        ErrorCode.INCOMPARABLE_RESULTS, "qrels"
    )


def test_baseline_that_is_both_path_and_run_name_raises(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    irspark.convert("prod", run=EXAMPLES / "run.parquet")
    runs = [f"--run={name}={EXAMPLES}/run-new.parquet" for name in ("prod", "new")]
    command = ["compare", "--qrels", EXAMPLES / "qrels.parquet", *runs, "-mAP", "--format=json"]
    cli(*command, "--baseline", "prod").assert_error(
        ErrorCode.DUPLICATE_RUN_NAME, "baseline", value="prod"
    )
    assert [row["change"] > 0 for row in cli(*command, "--baseline=old=prod").json] == [True] * 2
