"""Regressions that the gate must stop, changes that it must not blame, and their causes.

A ranking is a list of document ids. Documents named r0, r1, ... are relevant, n0, n1, ... are
judged as not relevant, and any others are unjudged.
"""

import random

import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import stats

import irspark
from tests.nightly.support import format_date
from tests.support import build_qrels_table, build_run_table, local_only

pytestmark = pytest.mark.usefixtures("spark")
QUERIES = [f"q{number}" for number in range(200)]
JUDGED = {f"r{index}": 1 for index in range(10)} | {f"n{index}": 0 for index in range(10)}
PRECISION_CHECK = {"measure": "P@10", "max_drop": 0.02}


def build_ranking(hit_count, filler="n"):
    hits = [f"r{index}" for index in range(hit_count)]
    return hits + [f"{filler}{index}" for index in range(10 - hit_count)]


def to_run(rankings):
    return build_run_table(
        (query, doc, -float(rank))
        for query, docs in rankings.items()
        for rank, doc in enumerate(docs)
    )


def to_qrels(grades):
    return build_qrels_table((query, *pair) for query in grades for pair in grades[query].items())


class Gate:
    """Publishes consecutive nights from tables in memory, so no earlier input can be read again."""

    def __init__(self, store, spark=None):
        self.store, self.spark, self.night_count = store, spark, 0

    def publish(self, rankings, grades=None, check=PRECISION_CHECK, **options):
        self.night_count += 1
        qrels = to_qrels(grades or dict.fromkeys(rankings, JUDGED))
        run = to_run(rankings) if isinstance(rankings, dict) else rankings
        config = {"store": self.store, "qrels": qrels, "runs": {"prod": run}, "checks": [check]}
        config |= {"measures": [check["measure"]], **options}
        self.result = irspark.run_nightly(config, format_date(self.night_count), spark=self.spark)
        self.check = self.result["checks"][0] if self.result["checks"] else None
        return self.result["verdict"]


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "store")


def assign(ranking, queries=QUERIES):
    return dict.fromkeys(queries, ranking)


def test_collapse_fails_when_its_documents_are_judged_and_the_baseline_run_is_gone(gate):
    check = {"measure": "nDCG@10", "max_drop": 0.02}
    gate.publish(assign(build_ranking(10)), check=check)
    grades = assign(JUDGED) | assign(JUDGED | {f"x{index}": 0 for index in range(10)}, QUERIES[:18])
    rankings = assign(build_ranking(10)) | assign(build_ranking(0, "x"), QUERIES[:18])
    assert gate.publish(rankings, grades, check) == "fail"
    assert gate.check["change"] == pytest.approx(-0.09)
    assert gate.result["baselines"][0]["method"] == "rescored"


def sample_clicks(rankings, rate, seed):
    rng = random.Random(seed)
    clicks = {
        query: {doc: 1 for doc in docs if rng.random() < rate} for query, docs in rankings.items()
    }
    return {query: grades for query, grades in clicks.items() if grades}


@local_only
@pytest.mark.parametrize("broken_count", [200, 40])
def test_worse_ranker_fails_on_each_nights_clicks(gate, broken_count):
    good, bad = assign(build_ranking(10)), assign(build_ranking(0, "x"), QUERIES[:broken_count])
    gate.publish(good, sample_clicks(good, 0.6, 1))
    assert gate.publish(good, sample_clicks(good, 0.6, 2)) == "pass"
    clicks = sample_clicks(dict(list(good.items())[broken_count:]), 0.6, 3) | sample_clicks(
        bad, 0.15, 3
    )
    assert gate.publish(good | bad, clicks) == "fail"
    assert gate.check["change"] == pytest.approx(-0.45 * broken_count / 200, abs=0.04)


@local_only
def test_queries_that_lose_all_their_clicks_are_still_compared(gate):
    good = assign(build_ranking(10))
    clicks = assign({"r0": 1, "r1": 1})
    queries = pd.DataFrame({"qid": QUERIES, "traffic": 1})
    options = {
        "check": PRECISION_CHECK | {"average": "weighted"},
        "queries": queries,
        "weight": "traffic",
    }
    gate.publish(good, clicks, **options)
    remaining_clicks = dict(list(clicks.items())[60:])
    assert gate.publish(good, remaining_clicks, **options) == "pass"
    assert (
        gate.publish(
            good | assign(build_ranking(0, "x"), QUERIES[:60]), remaining_clicks, **options
        )
        == "fail"
    )
    assert gate.check["change"] == pytest.approx(-0.06)


@local_only
def test_carried_queries_that_lose_their_clicks_keep_their_slice(gate):
    good, clicks = assign(build_ranking(10)), assign({"r0": 1, "r1": 1})
    queries = pd.DataFrame({"qid": QUERIES, "locale": ["fa"] * 50 + ["en"] * 150})
    options = {"check": PRECISION_CHECK | {"by": "locale"}, "queries": queries}
    gate.publish(good, clicks, **options)
    remaining_clicks = dict(list(clicks.items())[20:])
    assert (
        gate.publish(assign(build_ranking(10), QUERIES[20:]), remaining_clicks, **options) == "pass"
    )
    assert (
        gate.publish(
            good | assign(build_ranking(0, "x"), QUERIES[:20]), remaining_clicks, **options
        )
        == "fail"
    )
    assert (gate.check["slice"], gate.check["change"]) == ("fa", pytest.approx(-0.08))


@local_only
def test_losing_a_minority_of_the_clicked_documents_fails(gate):
    baseline, candidate = build_ranking(6), build_ranking(4)
    gate.publish(assign(baseline), assign(dict.fromkeys(baseline[:6], 1)))
    assert gate.publish(assign(candidate), assign(dict.fromkeys(candidate[:4], 1))) == "fail"
    assert gate.check["change"] == pytest.approx(-0.2)
    assert gate.result["cause"][1] == "All of the change comes from documents lost."


@local_only
def test_expiring_clicks_of_many_nights_do_not_blame_a_new_ranker(gate):
    clicks = dict.fromkeys(build_ranking(6)[:6], 1)
    gate.publish(assign(build_ranking(6)), assign(clicks))
    del clicks["r5"]
    assert gate.publish(assign(build_ranking(1, "new")), assign(clicks)) == "undecided"


@local_only
def test_daily_documents_among_lasting_ones_are_no_gain(gate):
    def publish_day(day, index):
        ranking = build_ranking(2)[:9]
        ranking.insert(index, f"news {day}")
        grades = assign({"r0": 1, "r1": 1, f"news {day}": 1})
        verdict = gate.publish(assign(ranking), grades, {"measure": "DCG@10", "max_drop": 0.02})
        return verdict, gate.check["change"]

    publish_day(1, 0)
    assert publish_day(2, 0) == ("pass", 0)
    assert publish_day(3, 9) == ("fail", pytest.approx(0.2891 - 0.5, abs=1e-4))


@local_only
def test_clicked_document_that_falls_and_is_no_longer_clicked_fails(gate):
    ranking, check = build_ranking(1), {"measure": "RR", "max_drop": 0.02}
    gate.publish(assign(ranking), assign({"r0": 1}), check)
    rankings = assign(ranking) | assign(ranking[::-1], QUERIES[:80])
    assert gate.publish(rankings, assign({"r0": 1}, QUERIES[80:]), check) == "fail"
    assert gate.check["change"] == pytest.approx(-0.9 * 0.4)


@local_only
@pytest.mark.parametrize("corrected_count", [30, 200])
def test_unchanged_run_passes_when_labels_are_replaced(gate, corrected_count):
    rankings, check = assign(build_ranking(10)), {"measure": "RR", "max_drop": 0.02}
    gate.publish(rankings, assign({"r0": 1}), check)
    grades = assign({"r0": 1}) | assign({"r3": 1}, QUERIES[:corrected_count])
    assert (gate.publish(rankings, grades, check), gate.check["change"]) == ("pass", 0)


@local_only
def test_worse_ranker_fails_on_sparse_clicks(gate):
    good, bad = assign(build_ranking(10)), assign(build_ranking(0, "x"))
    gate.publish(good, sample_clicks(good, 0.15, 1))
    assert gate.publish(bad, sample_clicks(bad, 0.05, 2)) == "fail"
    assert gate.check["change"] == pytest.approx(-0.1, abs=0.03)


@local_only
def test_gain_in_one_slice_does_not_forgive_the_decay_of_another(gate):
    queries = pd.DataFrame({"qid": QUERIES, "locale": ["de"] * 50 + ["en"] * 150})
    checks = [PRECISION_CHECK, {"measure": "P@10", "max_drop": 0.15, "by": "locale"}]
    verdicts = [
        gate.publish(
            assign(build_ranking(4 + 2 * step)) | assign(build_ranking(8 - step), QUERIES[:50]),
            queries=queries,
            checks=checks,
        )
        for step in range(3)
    ]
    assert verdicts[1:] == ["pass", "fail"]


@local_only
def test_rerun_revokes_the_anchor_move_of_its_night(gate):
    gate.publish(assign(build_ranking(5)))
    gate.publish(assign(build_ranking(9)))
    assert "new anchor" in str(gate.result["notes"])
    gate.night_count -= 1
    assert [gate.publish(assign(build_ranking(5))) for _ in range(2)] == ["pass", "pass"]


@local_only
def test_largest_slice_cannot_lose_its_queries_unnoticed(gate):
    queries = pd.DataFrame({"qid": QUERIES, "locale": ["de"] * 40 + ["en"] * 160})
    options = {"grades": assign(JUDGED), "queries": queries, "by": "locale", "missing": "skip"}
    gate.publish(assign(build_ranking(8)), **options)
    assert gate.publish(assign(build_ranking(8), QUERIES[:70]), **options) == "not comparable"
    assert gate.check["slice"] == "en"


@local_only
def test_loss_below_the_stored_ranks_is_not_called_reordering(gate):
    ranking, check = [f"d{index}" for index in range(20)], {"measure": "recall", "max_drop": 0.02}
    options = {"grades": assign(dict.fromkeys(ranking, 1)), "check": check, "ranking_depth": 10}
    gate.publish(assign(ranking), **options)
    assert gate.publish(assign(ranking[:15]), **options) == "fail"
    assert gate.result["cause"][-1].endswith("comes from deeper ranks or changed labels.")


@local_only
def test_excluded_pairs_are_not_lost_labels(gate):
    gate.publish(assign(build_ranking(10)))
    excluded = pd.DataFrame(
        [(query, f"r{index}") for query in QUERIES for index in range(6)], columns=["qid", "doc_id"]
    )
    verdict = gate.publish(assign(build_ranking(10)), exclude=excluded, list_check=False)
    assert (verdict, gate.result["baselines"][0]["method"]) == ("pass", "rescored")
    assert gate.check["change"] == 0


@local_only
def test_daily_documents_are_compared_on_each_nights_labels(gate):
    def publish_day(day, clicked_rank):
        ranking = [f"{day}-{index}" for index in range(10)]
        grades = assign({ranking[clicked_rank - 1]: 1})
        return gate.publish(assign(ranking), grades, {"measure": "nDCG@10", "max_drop": 0.02})

    assert [publish_day(*night) for night in [(1, 1), (2, 1), (3, 10)]][1:] == ["pass", "fail"]
    assert gate.check["change"] == pytest.approx(0.289 - 1, abs=0.001)


@local_only
@pytest.mark.parametrize(
    ("collapsed_count", "filler", "expected"),
    [(1, "n", "fail"), (5, "n", "fail"), (1, "unjudged", "undecided")],
)
def test_collapse_of_the_heaviest_queries_closes_the_gate(gate, collapsed_count, filler, expected):
    queries = pd.DataFrame({"qid": QUERIES, "traffic": [1 / rank for rank in range(1, 201)]})
    options = {
        "check": PRECISION_CHECK | {"average": "weighted"},
        "queries": queries,
        "weight": "traffic",
    }
    gate.publish(assign(build_ranking(10)), **options)
    rankings = assign(build_ranking(10)) | assign(
        build_ranking(0, filler), QUERIES[:collapsed_count]
    )
    assert gate.publish(rankings, **options) == expected
    assert gate.check["p"] > 0.05 > gate.check["p_noise"]


@local_only
def test_small_audit_passes_only_if_it_rules_out_a_drop(gate):
    rng = random.Random(1)
    baseline = assign(build_ranking(6))
    candidate = {query: build_ranking(rng.randint(4, 8)) for query in QUERIES}
    sample = irspark.evaluate(to_qrels(assign(JUDGED)), to_run(baseline), ["P@10"], audit=20)
    grades = assign(JUDGED, set(sample.tables["audit"]["query_id"].to_pylist()))
    gate.publish(baseline, grades, audit=20)
    assert (gate.publish(baseline, grades, audit=20), gate.result["basis"]) == ("pass", "audit")
    assert (gate.publish(candidate, grades, audit=20), gate.check["basis"]) == (
        "undecided",
        "audit",
    )
    assert gate.check["range_low"] == gate.check["low"] < -0.02 < gate.check["high"]


@local_only
@pytest.mark.parametrize(
    ("leniency", "hit_count", "expected"), [(0.85, 5, "undecided"), (0.1, 7, "pass")]
)
def test_model_labels_are_discounted_by_their_slope(gate, leniency, hit_count, expected):
    rng = random.Random(1)
    baseline = assign(build_ranking(6))
    candidate = assign(["r0", *(f"new {doc}" for doc in build_ranking(hit_count)[1:])])
    labels = {
        query: {
            doc: int(doc.split()[-1][0] == "r" or rng.random() < leniency)
            for doc in baseline[query] + candidate[query]
        }
        for query in QUERIES
    }
    grades = assign({doc: JUDGED[doc] for doc in build_ranking(6)})
    gate.publish(baseline, grades)
    assert gate.publish(candidate, grades, model_qrels=to_qrels(labels)) == expected
    assert gate.check["basis"] == "model"
    assert gate.result["basis"] == ("model" if expected == "pass" else None)


@local_only
def test_vanished_slice_closes_the_gate_and_a_quiet_night_does_not(gate):
    queries = pd.DataFrame({"qid": QUERIES, "locale": ["de", "en", "fr", "en"] * 50})
    options = {"grades": assign(JUDGED), "queries": queries, "by": "locale", "missing": "skip"}
    gate.publish(assign(build_ranking(6)), **options)
    assert gate.publish(assign(build_ranking(6), QUERIES[:70]), **options) == "pass"
    remaining = queries.qid[queries.locale != "fr"]
    assert gate.publish(assign(build_ranking(6), remaining), **options) == "not comparable"
    assert (gate.check["by"], gate.check["slice"]) == ("locale", "fr")


@local_only
def test_anchor_follows_a_gain(gate):
    check = PRECISION_CHECK | {"max_drop": 0.05}
    nights = [assign(build_ranking(5)), assign(build_ranking(8))]
    nights += [nights[1] | assign(build_ranking(7), QUERIES[:100]), assign(build_ranking(7))]
    assert [gate.publish(night, check=check) for night in nights][1:] == ["pass", "pass", "fail"]
    assert gate.check["baseline"] == f"{format_date(2)} (anchor)"


@local_only
def test_queries_newer_than_the_anchor_have_their_own_anchor(gate):
    check, old_queries = (
        PRECISION_CHECK | {"max_drop": 0.05},
        assign(build_ranking(8), QUERIES[:110]),
    )
    gate.publish(old_queries, check=check)
    nights = [old_queries | assign(build_ranking(count), QUERIES[110:]) for count in (8, 7, 6)]
    assert [gate.publish(night, check=check) for night in nights] == ["pass", "pass", "fail"]
    assert gate.check["change"] == pytest.approx(-0.09)


@pytest.mark.core
def test_absent_queries_are_carried_and_rescored(gate):
    gate.publish(assign(build_ranking(8)))
    assert gate.publish(assign(build_ranking(8), QUERIES[:120])) == "pass"
    rankings = assign(build_ranking(8)) | assign(build_ranking(2), QUERIES[120:])
    assert gate.publish(rankings, assign(JUDGED | {"other": 1})) == "fail"
    assert [check["change"] for check in gate.result["checks"]] == pytest.approx([-0.24] * 2)


@local_only
@pytest.mark.slow
def test_server_without_a_cache_rescores_and_removes_its_checkpoints(tmp_path, sail_server):
    gate = Gate(tmp_path, sail_server)
    gate.publish(assign(build_ranking(8)))
    rankings = assign(build_ranking(2), QUERIES[:150])
    assert gate.publish(rankings, assign(JUDGED | {"other": 1}, QUERIES[:150])) == "fail"
    assert gate.check["change"] == pytest.approx(-0.6)
    assert "from documents lost" in gate.result["cause"][1]
    assert not list(tmp_path.rglob("_irspark"))


@local_only
def test_long_absent_queries_are_forgotten(gate):
    gate.publish(assign(build_ranking(8), QUERIES[:100]))
    gate.publish(assign(build_ranking(8), QUERIES[:150]))
    carried_tables = []
    for skipped_night_count in (0, 40):
        gate.night_count += skipped_night_count
        assert gate.publish(assign(build_ranking(8), QUERIES[:100])) == "pass"
        frames = irspark.load(gate.result["folder"]).frames
        carried_tables.append("carried_queries" in frames and frames["carried_queries"].count())
    assert carried_tables == [2 * 50, False]


def test_micro_precision_fails_while_the_mean_passes(gate):
    check = {"measure": "precision", "max_drop": 0.03, "average": "micro"}
    junk = [f"junk {index}" for index in range(300)]
    grades = assign(JUDGED) | assign(JUDGED | dict.fromkeys(junk, 0), QUERIES[:4])
    baseline = assign(build_ranking(8))
    candidate = baseline | assign(build_ranking(8) + junk, QUERIES[:4])
    gate.publish(baseline, grades, check)
    assert gate.publish(candidate, grades, check) == "fail"
    assert gate.check["change"] == pytest.approx(1600 / 3200 - 0.8)


@local_only
def test_micro_interval_agrees_with_a_bootstrap_over_queries():
    rng = random.Random(1)
    runs = [
        {query: build_ranking(rng.randint(0, 10))[: rng.randint(1, 10)] for query in QUERIES}
        for _ in "ab"
    ]
    (row,) = irspark.compare(
        *map(to_run, runs), to_qrels(assign(JUDGED)), ["precision"], average="micro"
    ).rows
    counts = [
        [count(docs) for docs in run.values()]
        for run in runs
        for count in (lambda docs: sum(map(JUDGED.get, docs)), len)
    ]

    def compute_change(old_hits, old_total, new_hits, new_total, axis=-1):
        return new_hits.sum(axis) / new_total.sum(axis) - old_hits.sum(axis) / old_total.sum(axis)

    expected = stats.bootstrap(counts, compute_change, paired=True, random_state=1)
    assert row["change"] == pytest.approx(compute_change(*pd.DataFrame(counts).to_numpy()))
    assert (row["low"], row["high"]) == pytest.approx(expected.confidence_interval, abs=0.005)


@local_only
@pytest.mark.parametrize("tail_length", [0, 70])
def test_unjudged_documents_below_the_top_leave_recall_undecided(tail_length):
    tail = [f"tail {index}" for index in range(tail_length)]
    deep = [f"deep {index}" for index in range(20)]
    grades = assign(JUDGED | {doc: index % 2 for index, doc in enumerate(deep)})
    baseline = assign(build_ranking(5) + deep + tail)
    candidate = assign(build_ranking(5) + [f"new {doc}" for doc in deep] + tail)
    (row,) = irspark.compare(to_run(baseline), to_run(candidate), to_qrels(grades), ["R@100"]).rows
    assert (row["verdict"], row["range_low"]) == ("undecided", pytest.approx(-0.5))


@local_only
def test_unjudged_documents_are_weighed_by_rank(gate):
    judged, check = build_ranking(5)[:8], {"measure": "nDCG@10", "max_drop": 0.02}
    gate.publish(assign([*judged, "a", "b"]), check=check)
    assert gate.publish(assign(["c", "d", *judged]), check=check) == "undecided"
    assert gate.check["judged"] == gate.check["baseline_judged"] == pytest.approx(0.8)
    assert gate.check["range_low"] < -0.02 < 0 < gate.check["range_high"]
    assert "fell" not in gate.result["cause"][0] and "lies between" in gate.result["cause"][0]
    assert gate.result["pairs_to_judge"] == 4 * 200


@local_only
@pytest.mark.parametrize(("unretrieved_count", "expected"), [(0, "undecided"), (2, "worse")])
def test_relevant_pairs_are_biased_only_if_one_run_has_nearly_all(unretrieved_count, expected):
    grades = assign({f"r{index}": 1 for index in range(4 + unretrieved_count)})
    runs = assign(build_ranking(4, "x")), assign(build_ranking(2, "y"))
    comparison = irspark.compare(*map(to_run, runs), to_qrels(grades), ["P@10"])
    assert comparison.rows[0]["verdict"] == expected
    assert any("clicks" in notice for notice in comparison.notices) == (expected == "undecided")


@local_only
def test_undecided_gain_on_held_out_ratings_names_unjudged_as():
    grades = assign({f"r{index}": 5 for index in range(5)} | {f"n{index}": 2 for index in range(6)})
    popular, personal = assign(build_ranking(3)), assign(build_ranking(2, "x"))
    tables = to_run(popular), to_run(personal), to_qrels(grades)
    comparison = irspark.compare(*tables, ["P@10"], relevance_level=4)
    assert comparison.rows[0]["verdict"] == "undecided" and "unjudged_as" in comparison.notices[-1]
    comparison = irspark.compare(
        *reversed(tables[:2]), tables[2], ["P@10"], relevance_level=4, unjudged_as="irrelevant"
    )
    assert comparison.rows[0]["verdict"] == "better"


@local_only
def test_cause_has_a_part_for_each_kind_of_change(gate):
    check = {"measure": "DCG@10", "max_drop": 0.02}
    baseline = ["r0", "r1", "n0"]
    gate.publish(assign(baseline), check=check, unjudged_as="irrelevant")
    rankings = assign(["r0", "n0"], QUERIES[:60]) | assign(["n5", *baseline], QUERIES[60:120])
    rankings |= assign(["r0", "n0", "r1"], QUERIES[120:150]) | assign(
        ["x", *baseline], QUERIES[150:180]
    )
    assert gate.publish(rankings, assign(JUDGED), check, unjudged_as="irrelevant") == "fail"

    (attribution,) = gate.result["baselines"][0]["causes"]
    second, third = 0.6309297535714575, 0.5  # the discounts of those ranks
    expected = {
        "unanswered": -20 * (1 + second),
        "lost": -60 * second,
        "gained": 60 * (third - 1),
        "reordered": 30 * (third - second),
        "unjudged": 30 * (third - 1),
    }
    parts = {cause: row["part"] * 200 for cause, row in attribution["kinds"].items()}
    assert parts == pytest.approx(expected)
    assert sum(parts.values()) / 200 == pytest.approx(gate.check["change"])
    documents = {
        (row["doc_id"], row["movement"], row["queries"]) for row in attribution["documents"]
    }
    assert documents == {("n5", "rose", 60), ("r1", "vanished", 80)}


@pytest.mark.core
def test_equal_lists_are_stored_once_with_their_count_and_grades(gate):
    lists = [["r0", "x", "r0", "n0"], ["r0", "x", "r0", "n0"], ["n0", "r0"]]
    rows = [
        (f"{query}-{index}", query, doc, rank)
        for query in QUERIES[:12]
        for index, docs in enumerate(lists)
        for rank, doc in enumerate(docs, 1)
    ]
    log = pd.DataFrame(rows, columns=["request_id", "query_id", "doc_id", "rank"])
    options = {"run_columns": "request=request_id", "duplicates": "first", "ranking_depth": 3}
    options["check"] = {"measure": "Judged@3", "max_drop": 0.02}
    gate.publish(log, assign(JUDGED, QUERIES[:12]), **options)
    stored_lists, rankings = (
        pq.read_table(f"{gate.result['folder']}/{name}").to_pandas().query("query_id == 'q0'")
        for name in ("lists", "rankings")
    )
    stored = stored_lists.merge(rankings).fillna(-1)[
        ["requests", "length", "rank", "doc_id", "grade"]
    ]
    assert sorted(stored.itertuples(index=False)) == [
        (1, 2, 1, "n0", 0),
        (1, 2, 2, "r0", 1),
        (2, 4, 1, "r0", 1),
        (2, 4, 2, "x", -1),
    ]
    assert gate.publish(log, assign(JUDGED | {"y": 0}, QUERIES[:12]), **options) == "pass"
    assert (gate.result["baselines"][0]["method"], gate.check["change"]) == ("rescored", 0)


@local_only
def test_measure_deeper_than_the_stored_rankings_is_bounded_if_the_run_is_gone(gate):
    options = {"check": {"measure": "AP", "max_drop": 0.02}, "ranking_depth": 5}
    gate.publish(assign(build_ranking(8)), **options)
    rankings = assign(build_ranking(8)) | assign(build_ranking(7), QUERIES[:1])
    for rejudged_count, expected in [(100, "undecided"), (4, "pass")]:
        grades = assign(JUDGED) | assign(JUDGED | {"x": 0}, QUERIES[-rejudged_count:])
        assert gate.publish(rankings, grades, **options) == expected
        assert gate.check["range_low"] == pytest.approx((-0.1 - rejudged_count * 0.2) / 200)
