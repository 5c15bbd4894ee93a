import re

import pytest

from irspark.cli.main import main
from irspark.errors import ErrorCode
from irspark.measures import parse_measures
from tests.support import ROOT, raises_error


@pytest.mark.parametrize(
    ("text", "name", "field"),
    [
        ("ndcg_cut.10", "nDCG@10", "ndcg_at_10"),
        ("ndcg_cut_10", "nDCG@10", "ndcg_at_10"),
        ("NDCG@10", "nDCG@10", "ndcg_at_10"),
        ("mrr@10", "RR@10", "rr_at_10"),
        ("map", "AP", "ap"),
        ("set_P", "precision", "precision"),
        ("SetP", "precision", "precision"),
        ("P", "precision", "precision"),
        ("precision@5", "P@5", "p_at_5"),
        ("recall_100", "R@100", "r_at_100"),
        ("hit_rate@3", "Success@3", "success_at_3"),
        ("r-precision", "Rprec", "rprec"),
        ("map@100-l2", "AP(rel=2)@100", "ap_rel_2_at_100"),
        ("ndcg_burges@5", "nDCG(gain=exp)@5", "ndcg_gain_exp_at_5"),
        ("nDCG(dcg='exp-log2')", "nDCG(gain=exp)", "ndcg_gain_exp"),
        ("nDCG(gain=linear)", "nDCG", "ndcg"),
        ("ndcg.2=9,1=3", "nDCG(gain={1:3,2:9})", "ndcg_gain_1_to_3_and_2_to_9"),
        (
            "P(judged_only=true, rel=2)@10",
            "P(rel=2,judged_only=True)@10",
            "p_rel_2_judged_only_at_10",
        ),
        ("set_F.4", "F(beta=2)", "f_beta_2"),
        ("SetF(beta=4)", "F(beta=2)", "f_beta_2"),
        ("F(beta=1)@3", "F1@3", "f1_at_3"),
        ("rbp", "RBP(p=0.9)", "rbp_p_0_9"),
        ("RBP", "RBP(p=0.8)", "rbp_p_0_8"),
        ("IPrec@0.50", "IPrec@0.5", "iprec_at_0_5"),
    ],
)
def test_aliases_share_canonical_name(text, name, field):
    (measure,) = parse_measures(text)
    assert (measure.name, measure.field) == (name, field)


def test_canonical_names_round_trip_and_fields_are_unique_identifiers():
    measures = {
        measure.name: measure
        for name in ["all_trec", "utility.2,-1,1,0", "utility.2,-1,-1,0"]
        for measure in parse_measures(name)
    }
    assert [parse_measures(name)[0].name for name in measures] == list(measures)
    fields = {measure.field for measure in measures.values()}
    assert len(fields) == len(measures)
    assert all(re.fullmatch(r"[a-z][a-z0-9_]*", field) for field in fields)


def test_unknown_measure_raises_with_suggestion():
    with raises_error(ErrorCode.UNKNOWN_MEASURE, measure="ndgc@10") as caught:
        parse_measures("ndgc@10")
    assert "Did you mean nDCG" in caught.value.details["hint"]


@pytest.mark.parametrize(
    ("text", "options", "details"),
    [
        ("P@0", [], {"expected": "an integer from 1 up, as in P@10"}),
        ("P@2.5", [], {"expected": "an integer from 1 up, as in P@10"}),
        ("IPrec@2", [], {"expected": "a recall level from 0 to 1, as in IPrec@0.5"}),
        ("Bpref@10", ["depth"], {"family": "Bpref"}),
        ("nDCG(rel=2)", [], {"family": "nDCG", "parameter": "rel"}),
        ("RBP(p=1)", [], {"parameter": "p", "value": "1"}),
        ("P(2)@5", [], {}),
        ("utility.1,2", [], {}),
    ],
)
def test_invalid_cutoff_or_parameter_raises(text, options, details):
    with raises_error(ErrorCode.INVALID_MEASURE, *options, measure=text, **details):
        parse_measures(text)


def test_reference_page_matches_registry(capsys):
    assert main(["measures", "--format", "markdown"]) == 0
    listing = re.sub(r" {2,}|-{4,}", " ", capsys.readouterr().out)
    assert listing in re.sub(r" {2,}|-{4,}", " ", (ROOT / "docs/reference/measures.md").read_text())
