import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from sklearn.metrics import cohen_kappa_score

import irspark
from irspark.comparison import sample
from irspark.errors import ErrorCode
from irspark.measures import FAMILIES
from irspark.measures.parser import parse_measure
from tests.backends import parametrize_backends
from tests.comparison.pooling import MEASURES, Track
from tests.comparison.shop import Shop, compare_runs, compute_reference_mean
from tests.support import (
    ROOT,
    build_qrels_table,
    build_run_table,
    local_only,
    raises_error,
    rank_documents,
    seeds,
    write_dl19_parquet,
    write_parquet,
)

pytestmark = pytest.mark.usefixtures("spark")
SHOP = Shop()
BASELINE, BETTER, WORSE = SHOP.run(1.2), SHOP.run(0.6), SHOP.run(4)
POOLED_PAIRS = SHOP.first(BASELINE)
POOLED_QRELS, MODEL_LABELS = SHOP.judged(POOLED_PAIRS), SHOP.labels()


def get_verdict(*arguments, **options):
    (row,) = compare_runs(*arguments, **options).rows
    return row["verdict"], row["basis"]


def sort_top_ascending(run, grades):
    rows = []
    for query, docs in rank_documents(run).items():
        docs[:10] = sorted(docs[:10], key=lambda doc: grades.get((query, doc), 0))
        rows += [(query, doc, -float(rank)) for rank, doc in enumerate(docs)]
    return rows


@pytest.mark.core
def test_better_run_with_unjudged_documents_is_undecided():
    comparison = compare_runs(BASELINE, BETTER, POOLED_QRELS)
    (row,) = comparison.rows
    assert (row["verdict"], row["basis"], row["baseline_judged"]) == ("undecided", "judgments", 1)
    assert row["judged"] == pytest.approx(len(SHOP.first(BASELINE) & SHOP.first(BETTER)) / 400)
    assert row["change"] == pytest.approx(
        compute_reference_mean(POOLED_QRELS, BETTER, "nDCG@10") - row["baseline_value"]
    )
    assert row["significant"] and row["change"] < 0
    assert "--unjudged 10" in comparison.notices[-1] and "undecided" in repr(comparison)


@local_only
@pytest.mark.parametrize(
    ("runs", "qrels", "options", "expected"),
    [
        ((BETTER, BASELINE), POOLED_QRELS, {}, "undecided"),
        ((BASELINE, BETTER), POOLED_QRELS, {"unjudged_as": "irrelevant"}, "worse"),
        ((BASELINE, BETTER), [row for row in POOLED_QRELS if row[2]], {}, "undecided"),
        ((BASELINE, BETTER), SHOP.judged(SHOP.first(BASELINE, BETTER)), {}, "better"),
        ((BASELINE, WORSE), SHOP.judged(SHOP.first(BASELINE, WORSE)), {}, "worse"),
        (
            (BASELINE, [(*row[:2], -row[2]) for row in BASELINE]),
            POOLED_QRELS,
            {"measure": "F1"},
            "no difference",
        ),
        ((BASELINE, BASELINE), POOLED_QRELS, {}, "no difference"),
        ((BASELINE, BETTER), SHOP.judged(SHOP.first(BASELINE, depth=3)), {}, "undecided"),
        (
            (BASELINE, BETTER),
            SHOP.judged(SHOP.first(BASELINE, depth=1)),
            {"measure": "P@1"},
            "undecided",
        ),
        (
            (BASELINE, BETTER),
            SHOP.judged(SHOP.first(BASELINE, depth=15)),
            {"measure": "R@15"},
            "undecided",
        ),
        ((BASELINE, BETTER), POOLED_QRELS, {"measure": "Judged@10"}, "worse"),
        ((BASELINE, BETTER), POOLED_QRELS, {"measure": "Unjudged@10"}, "worse"),
        ((BASELINE, [row for row in BASELINE if int(row[0][1:]) % 2]), POOLED_QRELS, {}, "worse"),
    ],
)
def test_verdict_depends_on_judged_coverage(runs, qrels, options, expected):
    assert get_verdict(*runs, qrels, **options) == (expected, "judgments")


@local_only
def test_regression_beyond_sensitivity_bounds_is_worse():
    degraded = sort_top_ascending(BASELINE, SHOP.grades)
    degraded = [(query, "new" if score == -9 else doc, score) for query, doc, score in degraded]
    (row,) = compare_runs(BASELINE, degraded, POOLED_QRELS, "nDCG@3").rows
    assert row["verdict"] == "worse"
    (row,) = compare_runs(BASELINE, degraded, POOLED_QRELS, "RR").rows
    assert (row["verdict"], row["judged"]) == ("worse", pytest.approx(0.9))


@local_only
def test_unjudged_documents_make_only_coverage_and_count_measures_worse():
    cutoffs = {"required": "@5", "recall": "@0.5"}
    names = [n + cutoffs.get(f.cutoff, "") for n, f in FAMILIES.items() if f.average != "none"]
    tables = build_run_table(BASELINE), build_run_table(BETTER), build_qrels_table(POOLED_QRELS)
    rows = irspark.compare(*tables, names, collection_size=100).rows
    worse = {parse_measure(row["measure"]).family for row in rows if row["verdict"] == "worse"}
    assert all(family.measures_coverage or family.average == "sum" for family in worse), worse


@given(seed=seeds)
@settings(max_examples=2)
@pytest.mark.parametrize("sample_size", [1000, pytest.param(100, marks=local_only)])
def test_imputed_range_matches_rescoring_on_imputed_qrels(seed, sample_size):
    shop = Shop(30 if sample_size == 1000 else 300, seed)
    baseline, candidate = shop.run(1), shop.run(2)
    qrels = shop.judged(shop.first(baseline))
    imputed_qrels = qrels + [(*pair, 2) for pair in shop.first(candidate) - shop.first(baseline)]
    tables = build_run_table(baseline), build_run_table(candidate), build_qrels_table(qrels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample, "SAMPLE_SIZE", sample_size)
        rows = irspark.compare(*tables, list(MEASURES)).rows
    for row in rows:
        baseline_mean, candidate_mean = (
            compute_reference_mean(imputed_qrels, run, row["measure"])
            for run in (baseline, candidate)
        )
        assert (row["range_low"], row["range_high"]) == (
            row["change"],
            pytest.approx(
                candidate_mean - baseline_mean, abs=1e-9 if sample_size == 1000 else 0.06
            ),
        )


def test_verdict_is_computed_per_slice_and_average():
    numbers = range(40)
    slice_values = ["new documents" if number < 20 else "reordered" for number in numbers]
    table = pa.table(
        {"qid": [f"q{n}" for n in numbers], "kind": slice_values, "traffic": [1, 3] * 20}
    )
    candidate = [row for row in WORSE if int(row[0][1:]) < 20]
    candidate += [row for row in sort_top_ascending(BASELINE, SHOP.grades) if int(row[0][1:]) >= 20]
    rows = compare_runs(
        BASELINE, candidate, POOLED_QRELS, queries=table, by="kind", weight="traffic"
    ).rows
    assert [(row["slice"], row["verdict"]) for row in rows if row["by"]] == [
        ("new documents", "undecided"),
        ("reordered", "worse"),
    ] * 2


@parametrize_backends("server", "s3")
def test_model_labels_replace_undecided_judgments(backend, cli):
    tables = (
        build_qrels_table(POOLED_QRELS),
        build_qrels_table(MODEL_LABELS),
        build_run_table(BASELINE),
        build_run_table(BETTER),
    )
    qrels, model, baseline, candidate = (
        backend.get_uri(write_parquet(backend.directory / f"{name}.parquet", table))
        for name, table in zip(("qrels", "model", "old", "new"), tables, strict=True)
    )
    inputs = ["--qrels", qrels, "--model-qrels", model, "--baseline", baseline, "--run", candidate]
    (row,) = cli("compare", *inputs, "-mnDCG@10", "--format=json").json
    assert (row["verdict"], row["basis"], row["model_labelled"]) == ("better", "model", 1)
    expected = [compute_reference_mean(MODEL_LABELS, run, "nDCG@10") for run in (BASELINE, BETTER)]
    assert [row["baseline_value"], row["value"]] == pytest.approx(expected)
    expected_on_judgments = compute_reference_mean(
        POOLED_QRELS, BETTER, "nDCG@10"
    ) - compute_reference_mean(POOLED_QRELS, BASELINE, "nDCG@10")
    assert row["change_on_judgments"] == pytest.approx(expected_on_judgments)
    labels = {row[:2]: row[2] for row in MODEL_LABELS}
    grades = zip(*((row[2], labels[row[:2]]) for row in POOLED_QRELS), strict=True)
    assert row["kappa"] == pytest.approx(cohen_kappa_score(*grades))


@local_only
@pytest.mark.parametrize(
    "labels",
    [
        [row for row in MODEL_LABELS if row[:2] not in POOLED_PAIRS],
        [row for row in MODEL_LABELS if int(row[0][1:]) < 30],
        MODEL_LABELS[::2],
        [(*row[:2], 1) for row in MODEL_LABELS],
        [(*row[:2], max(row[2], 1)) for row in MODEL_LABELS],
        [row if row[:2] in POOLED_PAIRS else (*row[:2], -1) for row in MODEL_LABELS],
    ],
    ids=["unjudged only", "some queries", "some documents", "constant", "all relevant", "failed"],
)
@pytest.mark.sampled(5)
def test_unreliable_model_labels_leave_verdict_undecided(labels):
    comparison = compare_runs(BASELINE, BETTER, POOLED_QRELS, model=labels)
    assert [(row["verdict"], row["basis"]) for row in comparison.rows] == [
        ("undecided", "judgments")
    ]
    assert "the model's labels" in comparison.notices[-2]


@local_only
@pytest.mark.parametrize("measure", ["R@15", "F1"])
def test_model_labels_must_cover_measure_depth(measure):
    top_pairs = SHOP.first(BASELINE, BETTER)
    shallow_labels = [row for row in MODEL_LABELS if row[:2] in top_pairs]
    assert get_verdict(BASELINE, BETTER, POOLED_QRELS, measure, shallow_labels) == (
        "undecided",
        "judgments",
    )
    assert get_verdict(BASELINE, BETTER, POOLED_QRELS, measure, MODEL_LABELS) == ("better", "model")


@local_only
def test_model_labels_do_not_override_decided_judgments():
    qrels = SHOP.judged(SHOP.first(BASELINE, WORSE))
    inverted_labels = [(*row[:2], 2 - row[2]) for row in MODEL_LABELS]
    assert get_verdict(BASELINE, WORSE, qrels, model=inverted_labels) == ("worse", "judgments")


def test_stored_results_give_the_same_verdicts(tmp_path):
    qrels, model = build_qrels_table(POOLED_QRELS), build_qrels_table(MODEL_LABELS)
    for name, run in (("old", BASELINE), ("new", BETTER)):
        irspark.evaluate(qrels, build_run_table(run), model_qrels=model, output=tmp_path / name)
    stored = tmp_path / "old", tmp_path / "new"
    (row,) = irspark.compare(*stored, measures=["nDCG@10"], model_qrels=model).rows
    (expected,) = compare_runs(BASELINE, BETTER, POOLED_QRELS, model=MODEL_LABELS).rows
    for key in ("verdict", "basis", "change", "judged", "kappa"):
        assert row[key] == pytest.approx(expected[key])
    with raises_error(ErrorCode.INCOMPARABLE_RESULTS, "model_qrels"):
        irspark.compare(*stored, model_qrels=model[1:])


@local_only
def test_first_release_result_gets_verdict():
    stored = ROOT / "tests/results/format-1/result"
    rows = irspark.compare(stored, stored).rows
    assert {(row["verdict"], row["judged"]) for row in rows} == {("no difference", None)}


@local_only
@pytest.mark.slow
def test_pooled_verdicts_agree_with_full_judgments_on_official_runs(engine):
    track = Track()
    baselines = ["bm25base_p", "TUW19-p3-f", "idst_bert_p1"]
    counts = track.count_verdicts(engine, 10, baselines, list(track.runs)[::3])
    for measure in MEASURES:
        better, drops = counts[measure, "better"], counts[measure, "over the limit"]
        assert min(better["pairs"], drops["pairs"]) > 10
        assert better["worse"] == better["worse with the model"] == 0
        assert better["passes with the model"] >= 0.85 * better["pairs"]
        assert drops["passes with the model"] == 0
    worse = counts["nDCG@10", "worse"]
    assert worse["worse with the model"] >= 0.9 * worse["pairs"]


@local_only
@pytest.mark.parametrize(
    ("baseline", "step"),
    [
        ("bm25base_p", 8),
        *(
            pytest.param(name, 1, marks=pytest.mark.slow)
            for name in ("bm25base_p", "ms_duet_passage", "TUW19-p3-f")
        ),
    ],
)
def test_production_clicks_do_not_blame_better_official_runs(baseline, step):
    track, rng = Track(), random.Random(1)
    pool = track.build_pooled_qrels(baseline, 10)
    clicks = [(query, doc, 1) for query, doc, grade in pool if rng.random() < 0.1 + 0.25 * grade]
    names = [
        name for name in track.runs if track.get_true_verdict(baseline, name, "nDCG@10") == "better"
    ]
    comparison = irspark.compare(
        build_run_table(track.runs[baseline]),
        {name: build_run_table(track.runs[name]) for name in names[::step]},
        build_qrels_table(clicks),
        ["nDCG@10"],
    )
    verdicts = [row["verdict"] for row in comparison.rows]
    assert "undecided" in verdicts and "worse" not in verdicts, comparison
    assert any("clicks" in notice for notice in comparison.notices)


@local_only
@pytest.mark.slow
def test_full_judgments_are_never_undecided(tmp_path):
    qrels, runs = write_dl19_parquet(tmp_path)
    result = irspark.evaluate(qrels, runs, ["AP"])
    for name in result.runs:
        rows = irspark.compare(name, result, measures=["AP"]).rows
        assert "undecided" not in {row["verdict"] for row in rows}
    track = Track()
    run, grades = track.runs["p_bert"], {row[:2]: row[2] for row in track.qrels}
    for degraded in (sort_top_ascending(run, grades), [row for row in run if int(row[0]) % 2]):
        assert get_verdict(run, degraded, track.qrels) == ("worse", "judgments")
