"""Synthetic runs over known true grades, from which qrels can be built for any pairs."""

import numpy as np
import pytrec_eval

from tests.support import build_qrels_table, build_run_table, group_by_query, rank_documents

TREC_NAMES = {"nDCG@10": "ndcg_cut_10", "P@10": "P_10", "RR": "recip_rank", "AP": "map"}


class Shop:
    def __init__(self, queries=40, seed=1, grades=(0, 0, 0, 0, 1, 2)):
        self.rng = np.random.default_rng(seed)
        pairs = [(f"q{query}", f"d{doc}") for query in range(queries) for doc in range(60)]
        self.grades = dict(zip(pairs, self.rng.choice(grades, len(pairs)).tolist(), strict=True))

    def run(self, noise):
        """Return the top 15 by true grade plus Gaussian noise with standard deviation `noise`."""
        errors = self.rng.normal(0, noise, len(self.grades)).tolist()
        rows = [
            (*pair, grade + error)
            for (pair, grade), error in zip(self.grades.items(), errors, strict=True)
        ]
        top_pairs = self.first(rows, depth=15)
        return [row for row in rows if row[:2] in top_pairs]

    def first(self, *runs, depth=10):
        """Return the (query, doc) pairs in the top `depth` of any of `runs`."""
        return {
            (query, doc)
            for run in runs
            for query, docs in rank_documents(run).items()
            for doc in docs[:depth]
        }

    def judged(self, pairs):
        return [(*pair, self.grades[pair]) for pair in sorted(pairs)]

    def labels(self, error_rate=0.2):
        """Return a model label for every pair. A fraction `error_rate` is one grade too high."""
        errors = self.rng.random(len(self.grades)) < error_rate
        return [
            (*pair, min(grade + int(is_error), 2))
            for (pair, grade), is_error in zip(self.grades.items(), errors, strict=True)
        ]


def compute_reference_scores(qrels, run, measure):
    """Return pytrec_eval's score for each query."""
    scores_by_query = pytrec_eval.RelevanceEvaluator(
        group_by_query(qrels), {TREC_NAMES[measure]}
    ).evaluate(group_by_query(run))
    return {query: scores[TREC_NAMES[measure]] for query, scores in scores_by_query.items()}


def compute_reference_mean(qrels, run, measure):
    return np.mean(list(compute_reference_scores(qrels, run, measure).values()))


def compare_runs(baseline, candidate, qrels, measure="nDCG@10", model=None, **options):
    import irspark

    labels = model and build_qrels_table(model)
    tables = build_run_table(baseline), build_run_table(candidate), build_qrels_table(qrels)
    return irspark.compare(*tables, [measure], model_qrels=labels, **options)
