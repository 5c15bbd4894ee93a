"""Each measure against another evaluator, or against its definition in plain Python."""

import math
import statistics

import ir_measures
import pytest
import pytrec_eval
from hypothesis import given

import irspark
from irspark.errors import ErrorCode
from irspark.measures import FAMILIES, parse_measures
from tests.support import (
    build_qrels_table,
    build_run_table,
    collect_per_query,
    generate_evaluation,
    group_by_query,
    index_by_measure,
    raises_error,
    rank_documents,
    seeds,
)

# Version 9 differs from 10 in the recall levels, and lacks the last three.
SKIPPED_TREC_PREFIXES = ("iprec_at_recall", "11pt_avg", "gm_", "num_q", "runid", "relstring")


def compute_scores(qrels, run, names, **options):
    result = irspark.evaluate(build_qrels_table(qrels), build_run_table(run), names, **options)
    return collect_per_query(result), index_by_measure(result.rows)


@pytest.mark.core
@given(seed=seeds)
def test_all_trec_agrees_with_pytrec_eval(spark, seed):
    qrels, run = generate_evaluation(seed, grades=(-1, 0, 0, 1, 1, 2, 3))
    level = 1 + seed % 2
    per_query, summary = compute_scores(qrels, run, ["all_trec"], relevance_level=level)
    reference_scores = pytrec_eval.RelevanceEvaluator(
        group_by_query(qrels), {"all_trec"}, level
    ).evaluate(group_by_query(run))
    fields = {
        name: parse_measures(name)[0].field
        for name in reference_scores["q0"]
        if not name.startswith(SKIPPED_TREC_PREFIXES)
    }
    assert len(fields) > 70
    for query, expected in reference_scores.items():
        actual = {name: per_query[query][field] for name, field in fields.items()}
        assert actual == pytest.approx({name: expected[name] for name in fields}, abs=1e-9)
    for measure, name in (("AP", "map"), ("Bpref", "bpref")):
        floored = [
            max(reference_scores.get(query, {}).get(name, 0), 0.00001) for query in per_query
        ]
        assert summary[f"{measure}/geometric"] == pytest.approx(statistics.geometric_mean(floored))


IR_MEASURES = [
    "P(rel=2)@5",
    "P(judged_only=True)@5",
    "AP(rel=2,judged_only=True)",
    "nDCG(judged_only=True)@10",
    "nDCG(gains={0:0,1:1,2:3,3:7})@10",
    "RR(rel=3)",
    "R(rel=2)@10",
    "Rprec(rel=2)",
    "Success@3",
    "SetF(beta=4.0)",
    "SetP(relative=True)",
    "SetAP",
    "NumRet(rel=2)",
    "Judged@5",
    "RR@3",
]


@given(seed=seeds)
def test_agrees_with_ir_measures_using_its_names(spark, seed):
    qrels, tied_run = generate_evaluation(seed)
    # ir_measures breaks ties the other way for RR@k and Judged@k.
    run = [
        (query, doc, -float(i))
        for query, docs in rank_documents(tied_run).items()
        for i, doc in enumerate(docs)
    ]
    per_query, _ = compute_scores(qrels, run, IR_MEASURES)
    for name in IR_MEASURES:
        field = parse_measures(name)[0].field
        reference_scores = list(
            ir_measures.iter_calc(
                [ir_measures.parse_measure(name)], group_by_query(qrels), group_by_query(run)
            )
        )
        assert {
            metric.query_id: per_query[metric.query_id][field] for metric in reference_scores
        } == pytest.approx(
            {metric.query_id: metric.value for metric in reference_scores}, abs=1e-9
        ), name


def divide_or_zero(numerator, denominator):
    return numerator / denominator if denominator else 0.0


def compute_expected_scores(judged, docs):
    """Definitions for the measures that no reference here has."""
    grades = [judged.get(doc) for doc in docs]
    is_hit = [grade is not None and grade >= 1 for grade in grades]
    is_judged = [grade is not None and grade >= 0 for grade in grades]
    gains = [max(grade or 0, 0) for grade in grades]
    ideal = sorted((max(grade, 0) for grade in judged.values()), reverse=True)
    n, r, tp = len(docs), sum(grade >= 1 for grade in judged.values()), sum(is_hit)
    points = [(sum(is_hit[: i + 1]), sum(is_hit[: i + 1]) / (i + 1)) for i in range(n)]
    tn = 100 - n - (r - tp)

    def compute_dcg(ranked_gains):
        return sum(gain / math.log2(i + 2) for i, gain in enumerate(ranked_gains))

    def interpolate_precision(has_enough_hits):
        return max((precision for hits, precision in points if has_enough_hits(hits)), default=0)

    stop_probabilities = [(2**gain - 1) / 8 for gain in gains[:10]]
    residual = 0.9**n + 0.1 * sum(0.9**i for i in range(n) if not is_judged[i])
    return {
        "tn": tn,
        "Fallout": divide_or_zero(n - tp, n - tp + tn),
        "Accuracy": (tp + tn) / 100,
        "Hits@4": sum(is_hit[:4]),
        "F1@4": divide_or_zero(2 * sum(is_hit[:4]), 4 + r),
        "F(beta=0.5)@4": divide_or_zero(1.25 * sum(is_hit[:4]), 0.25 * r + 4),
        "AP(over=min)@3": divide_or_zero(
            sum(p for (_, p), h in zip(points[:3], is_hit, strict=False) if h), min(r, 3)
        ),
        "IPrec@0.3": interpolate_precision(lambda hits: divide_or_zero(hits, r) >= 0.3),
        "IPrec(rounding=nearest)@0.25": interpolate_precision(
            lambda hits: hits >= math.floor(0.25 * r + 0.5)
        ),
        "IPrecAvg": sum(
            interpolate_precision(lambda hits, i=i: 10 * hits >= i * r) for i in range(11)
        )
        / 11,
        "DCG@5": compute_dcg(gains[:5]),
        "IDCG": compute_dcg(ideal),
        "nDCG(gain=exp)@5": divide_or_zero(
            compute_dcg([2**g - 1 for g in gains[:5]]), compute_dcg([2**g - 1 for g in ideal[:5]])
        ),
        "ERR(top=3)@10": sum(
            stop * math.prod(1 - s for s in stop_probabilities[:i]) / (i + 1)
            for i, stop in enumerate(stop_probabilities)
        ),
        "RBP(p=0.8)": 0.2 * sum(gain * 0.8**i for i, gain in enumerate(gains)) / max(ideal[0], 1),
        "RBP(rel=1,p=0.5)@6": 0.5 * sum(0.5**i for i in range(min(n, 6)) if is_hit[i]),
        "RBPResidual(p=0.9)": 0 if all(is_judged) else residual,
        "Unjudged@5": is_judged[:5].count(False) / 5,
        "Utility(tp=2,fn=-3,tn=0.5)": 2 * tp - (n - tp) - 3 * (r - tp) + 0.5 * tn if n else 0,
        "NumQ": 1,
    }


@given(seed=seeds)
def test_agrees_with_python_definitions(spark, seed):
    qrels, run = generate_evaluation(seed, grades=(-1, 0, 0.5, 1, 1, 2, 3))
    expected = {
        query: compute_expected_scores(judged, rank_documents(run).get(query, []))
        for query, judged in group_by_query(qrels).items()
    }
    per_query, summary = compute_scores(qrels, run, [*expected["q0"], "R@4"], collection_size=100)
    for query, reference_scores in expected.items():
        assert {
            name: per_query[query][parse_measures(name)[0].field] for name in reference_scores
        } == pytest.approx(reference_scores, abs=1e-9)
    hits, relevant = (
        sum(scores["Hits@4"] for scores in expected.values()),
        sum(grade >= 1 for *_, grade in qrels),
    )
    assert summary["R@4/micro"] == pytest.approx(hits / relevant)


def test_every_family_has_a_reference():
    names = ["all_trec", "fp", "fn", *IR_MEASURES, *compute_expected_scores({"a": 1}, ["a"])]
    assert {measure.family.name for name in names for measure in parse_measures(name)} == set(
        FAMILIES
    )


def test_judged_only_gains_follow_the_condensed_ranking(spark):
    qrels, run = generate_evaluation(5, grades=(-1, 0, 1, 2, 3))
    judged = {(query, doc) for query, doc, grade in qrels if grade >= 0}
    condensed, _ = compute_scores(
        qrels, [row for row in run if row[:2] in judged], ["G", "nDCGrel", "RnDCG", "ERR"]
    )
    names = {f"{name}(judged_only=True)": name.lower() for name in ("G", "nDCGrel", "RnDCG", "ERR")}
    per_query, _ = compute_scores(qrels, run, list(names))
    for name, base_field in names.items():
        expected = {query: row[base_field] for query, row in condensed.items()}
        assert {
            query: row[parse_measures(name)[0].field] for query, row in per_query.items()
        } == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "code", "options", "details"),
    [
        ({"measures": ["ERR(top=2)"]}, ErrorCode.INVALID_MEASURE, [], {"top_grade": 3}),
        ({"measures": ["Fallout"]}, ErrorCode.MISSING_OPTION, ["collection_size"], {}),
        ({"collection_size": 3}, ErrorCode.INVALID_OPTION, ["collection_size"], {"value": 3}),
    ],
)
def test_parameters_that_contradict_the_data_raise(spark, arguments, code, options, details):
    qrels, run = generate_evaluation(1)
    with raises_error(code, *options, **details):
        irspark.evaluate(build_qrels_table(qrels), build_run_table(run), **arguments)


def test_unreached_relevance_level_names_the_measure_that_sets_it(spark):
    with raises_error(ErrorCode.NO_RELEVANT_DOCUMENTS, level=9) as caught:
        compute_scores(*generate_evaluation(1), ["P(rel=9)@5"])
    assert "rel= in P(rel=9)@5" in str(caught.value)
