"""Each combination of log options matches pytrec_eval on data that pandas has prepared."""

import random

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from hypothesis import given, settings

import irspark
from irspark.datasets import transforms
from tests.backends import force_large_input_paths
from tests.support import ENGINE, seeds

GRADES_BY_LABEL = {"Exact": 2, "Partial": 1, "Irrelevant": 0}
TREC_NAMES_BY_COLUMN = {
    "ap": "map",
    "ndcg_at_10": "ndcg_cut_10",
    "p_at_3": "P_3",
    "recall": "set_recall",
}
FEATURES = [
    "where",
    "split",
    "requests",
    "composite",
    "skip",
    "labels",
    "raters",
    "duplicates",
    "exclude",
]


class Scenario:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.features = {name for name in FEATURES if seed == 1 or rng.random() < 0.5}
        keys = [
            (f"t{n}|+", locale)
            for n in range(8)
            for locale in self.select_values("composite", "de", "en")
        ]
        rule = rng.choice(["majority", "median", "mean", "max", "latest"])
        self.qrels = pd.DataFrame(
            (text, locale, f"d{doc}", f"r{rater}", day, rng.choice([0, 0, 1, 2]) if doc else 2)
            for text, locale in keys[1:]
            for doc in [0, *rng.sample(range(1, 12), 5)]
            for rater in range(rng.randint(1, 4) if "raters" in self.features else 1)
            for day in [f"2026-12-{rng.randint(1, 3):02}"]
        ).set_axis(["query", "locale", "doc_id", "rater", "rated_at", "grade"], axis=1)
        sample_documents = rng.choices if "duplicates" in self.features else rng.sample
        self.log = pd.DataFrame(
            (
                day,
                system,
                f"{system}{day}{text}{locale}{request}",
                text,
                locale,
                f"d{doc}",
                rng.randrange(5) / 2,
            )
            for day in self.select_values("where", 9, 10)
            for system in self.select_values("split", "old", "new")
            for text, locale in [*keys[:2], *rng.sample(keys[2:], len(keys) - 4)]
            for request in range(rng.randint(1, 4) if "requests" in self.features else 1)
            for doc in sample_documents(range(14), k=rng.randint(1, 13))
        ).set_axis(["day", "system", "request_id", "query", "locale", "doc_id", "score"], axis=1)
        self.exclusions = self.log[["query", "locale", "doc_id"]][self.log.doc_id > "d4"].sample(
            frac=0.3, random_state=1
        )
        options_by_feature = {
            "where": {"run_where": "day > 9 AND doc_id != 'd13'", "qrels_where": "doc_id <> 'd3'"},
            "split": {"split_by": "system"},
            "skip": {"missing": "skip"},
            "labels": {"grades": GRADES_BY_LABEL},
            "raters": {"raters": rule},
            "duplicates": {"duplicates": rng.choice(["best", "first"])},
            "exclude": {"exclude": self.exclusions, "list_check": False},
        }
        self.options = {
            key: value
            for name in self.features
            for key, value in options_by_feature.get(name, {}).items()
        }
        query = {"query": "query+locale" if "composite" in self.features else "query"}
        request = {"request": "request_id"} if "requests" in self.features else {}
        self.options |= {"run_columns": query | request, "qrels_columns": query}
        self.options |= {"exclude_columns": query} if "exclude" in self.features else {}

    def select_values(self, feature, *values):
        return values if feature in self.features else values[:1]

    def write_sources(self, directory):
        labels = self.qrels.grade.map(
            {grade: label.upper() for label, grade in GRADES_BY_LABEL.items()}
        )
        qrels = self.qrels.assign(grade=labels) if "labels" in self.features else self.qrels
        source_format = self.rng.choice(["csv", "parquet", "partitioned", "memory"])
        if source_format == "memory":
            return qrels, self.log
        if source_format == "csv":
            qrels.to_csv(directory / "qrels", index=False)
            self.log.to_csv(directory / "log", index=False)
        else:
            qrels.to_parquet(directory / "qrels")
            self.log.to_parquet(
                directory / "log",
                partition_cols=["day"] if source_format == "partitioned" else None,
            )
        return directory / "qrels", directory / "log"

    def prepare_inputs(self):
        def add_query_id(frame):
            composite_id = frame["query"].str.replace("|", "\\|") + "|" + frame.locale
            return frame.assign(id=composite_id if "composite" in self.features else frame["query"])

        qrels, log = add_query_id(self.qrels), add_query_id(self.log)
        if "where" in self.features:
            qrels, log = qrels[qrels.doc_id != "d3"], log[(log.day > 9) & (log.doc_id != "d13")]
        self.log_before_exclusion = log
        if "exclude" in self.features:
            excluded_pairs = set(
                add_query_id(self.exclusions)[["id", "doc_id"]].itertuples(index=False)
            )
            qrels, log = (
                frame[
                    [
                        pair not in excluded_pairs
                        for pair in zip(frame.id, frame.doc_id, strict=True)
                    ]
                ]
                for frame in (qrels, log)
            )
        rule = self.options.get("raters", "max")
        if rule == "latest":
            qrels = qrels[
                qrels.rated_at == qrels.groupby(["id", "doc_id"]).rated_at.transform("max")
            ]
        merge = {"majority": lambda grades: grades.mode().min(), "latest": "min"}.get(rule, rule)
        grades = {}
        for (query, doc), grade in qrels.groupby(["id", "doc_id"]).grade.agg(merge).items():
            grades.setdefault(query, {})[doc] = round(grade * 12)  # pytrec_eval takes integers
        return grades, log

    def compute_expected(self):
        """Return the expected per-query values, keyed by run and query."""
        grades, log = self.prepare_inputs()
        expected = {}
        names = {*TREC_NAMES_BY_COLUMN.values(), "num_rel_ret", "num_ret", "num_rel"}
        evaluator = pytrec_eval.RelevanceEvaluator(grades, names, relevance_level=12)
        for system, rows in log.groupby("system"):
            system_log = self.log_before_exclusion[self.log_before_exclusion.system == system]
            for query, query_grades in grades.items():
                query_rows = system_log[system_log.id == query]
                lists = [rows[rows.request_id == request] for request in set(query_rows.request_id)]
                if not lists and "skip" in self.features:
                    continue
                empty = dict.fromkeys(names, 0) | {
                    "num_rel": sum(grade >= 12 for grade in query_grades.values())
                }
                scores = pd.DataFrame(
                    evaluator.evaluate({query: self.build_ranking(ranked_list)})[query]
                    if len(ranked_list)
                    else empty
                    for ranked_list in lists or [()]
                )
                tp, retrieved, relevant = scores[["num_rel_ret", "num_ret", "num_rel"]].sum()
                row = {
                    column: scores[trec_name].mean()
                    for column, trec_name in TREC_NAMES_BY_COLUMN.items()
                }
                row |= {"tp": tp, "fp": retrieved - tp, "fn": relevant - tp}
                row |= {"requests": len(lists)} if "requests" in self.features else {}
                expected[system if "split" in self.features else "run", query] = row
        return expected

    def build_ranking(self, rows):
        rows = rows.sort_values(["score", "doc_id"], ascending=False)
        duplicate_mask = rows.doc_id.duplicated()
        docs = [
            f"duplicate {index}" if is_duplicate else doc
            for index, (doc, is_duplicate) in enumerate(
                zip(rows.doc_id, duplicate_mask, strict=True)
            )
        ]
        ranked_docs = (
            docs if self.options.get("duplicates") == "first" else rows.doc_id[~duplicate_mask]
        )
        return {doc: -float(index) for index, doc in enumerate(ranked_docs)}


@settings(max_examples=settings().max_examples * (2 if ENGINE == "local" else 1))
@given(seed=seeds)
@pytest.mark.slow
def test_option_combinations_match_pandas(spark, tmp_path_factory, seed):
    """The first seed is 1, which enables every feature."""
    scenario = Scenario(seed)
    qrels, log = scenario.write_sources(tmp_path_factory.mktemp("scenario"))
    weight = "requests" if "requests" in scenario.features else None
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:
            force_large_input_paths(patch)
        if seed % 3 == 0:
            patch.setattr(transforms, "MAX_BROADCAST_PAIRS", 0)
        measures = ["AP", "nDCG@10", "P@3"]
        result = irspark.evaluate(
            qrels, {"run": log}, measures, by="locale", weight=weight, **scenario.options
        )
    expected = scenario.compute_expected()
    actual = {(row.run, row.query_id): row.asDict() for row in result.per_query.collect()}
    assert actual.keys() == expected.keys()
    for key, row in expected.items():
        assert {name: actual[key][name] for name in row} == pytest.approx(row), (
            key,
            scenario.options,
        )

    summary = {(row["run"], row["measure"], row["average"]): row["value"] for row in result.rows}
    for run in result.runs:
        rows = pd.DataFrame([row for (name, _), row in expected.items() if name == run])
        assert summary[run, "AP", "macro"] == pytest.approx(rows.ap.mean())
        assert summary[run, "recall", "micro"] == pytest.approx(
            rows.tp.sum() / (rows.tp + rows.fn).sum()
        )
        if weight:
            assert summary[run, "AP", "weighted"] == pytest.approx(
                np.average(rows.ap, weights=rows.requests)
            )
            rank_count = 3 * rows.requests.clip(lower=1)
            assert summary[run, "P@3", "micro"] == pytest.approx(
                (rows.p_at_3 * rank_count).sum() / rank_count.sum()
            )
