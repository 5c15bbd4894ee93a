"""Verdicts on the official TREC 2019 runs, when only a baseline's first documents are judged.

`python -m tests.comparison.pooling` prints the tables in docs/methodology/unjudged-documents.md.
"""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pyarrow.parquet as pq
import pytrec_eval
from scipy import stats

from irspark.comparison.delta import Decision, adjust_p_values
from irspark.comparison.operands import ComparedRun
from irspark.comparison.verdict import VerdictResolver
from irspark.config.options import Settings, SignificanceOptions
from irspark.engine import create_engine
from irspark.formatting import DisplayTable
from irspark.measures.parser import parse_measure
from irspark.retrieval.evaluator import create_evaluator
from tests.support import (
    build_qrels_table,
    build_run_table,
    get_public_data_path,
    group_by_query,
    rank_documents,
    read_trec_rows,
)

MEASURES = {"nDCG@10": "ndcg_cut_10", "P@10": "P_10"}
MAX_DROP = 0.02


class Track:
    def __init__(self):
        self.qrels = read_trec_rows(get_public_data_path("dl19/qrels.dl19-passage.txt"), (0, 2, 3))
        self.model = read_trec_rows(get_public_data_path("dl19/model-labelled.qrels"), (0, 2, 3))
        self.runs = {}
        for row in pq.read_table(get_public_data_path("dl19/official-top30.parquet")).to_pylist():
            run_row = row["query_id"], row["doc_id"], row["score"]
            self.runs.setdefault(row["system"], []).append(run_row)

    def compute_scores(self, qrels):
        """Return pytrec_eval's per-query scores, by run and measure."""
        grades_by_query = group_by_query((query, doc, int(grade)) for query, doc, grade in qrels)
        evaluator = pytrec_eval.RelevanceEvaluator(grades_by_query, set(MEASURES.values()))
        scores_by_run = {
            name: evaluator.evaluate(group_by_query(run)) for name, run in self.runs.items()
        }
        return {
            (name, measure): np.array(
                [scores_by_run[name][query][trec_name] for query in sorted(grades_by_query)]
            )
            for name in scores_by_run
            for measure, trec_name in MEASURES.items()
        }

    @cached_property
    def _true_scores(self):
        return self.compute_scores(self.qrels)

    def get_true_verdict(self, baseline, run, measure):
        """Return the verdict on all of NIST's judgments, or None if there is no clear change."""
        change = self._true_scores[run, measure] - self._true_scores[baseline, measure]
        if not change.any() or stats.ttest_1samp(change, 0).pvalue >= 0.05:
            return None
        return "better" if change.mean() > 0 else "worse" if change.mean() < -0.01 else None

    def list_true_outcomes(self, baseline, run, measure):
        """Return any true verdict, and "over the limit" if the true drop exceeds MAX_DROP."""
        change = self._true_scores[run, measure] - self._true_scores[baseline, measure]
        outcomes = [self.get_true_verdict(baseline, run, measure)]
        return list(filter(None, [*outcomes, change.mean() < -MAX_DROP and "over the limit"]))

    def build_pooled_qrels(self, baseline, depth):
        rankings = rank_documents(self.runs[baseline])
        top_docs = {query: set(docs[:depth]) for query, docs in rankings.items()}
        return [row for row in self.qrels if row[1] in top_docs[row[0]]]

    def compare_pairs(self, engine, qrels, pairs, model=True):
        """Yield a row for each (baseline, run) pair and measure, corrected as a single test.

        With `model`, a row's `passes` says whether the gate would stay open under MAX_DROP.
        """
        with engine.open_scoped_engine() as scoped_engine:
            labels = build_qrels_table(self.model) if model else None
            settings = Settings(tuple(MEASURES))
            evaluator = create_evaluator(
                scoped_engine, build_qrels_table(qrels), settings, model_qrels=labels
            )
            datasets = evaluator.load_runs(
                {name: build_run_table(self.runs[name]) for pair in pairs for name in pair}
            )
            operands = {
                name: ComparedRun(
                    name, evaluator.evaluate_datasets({name: run}), name, run, evaluator=evaluator
                )
                for name, run in datasets.items()
            }
            measures = list(map(parse_measure, MEASURES))
            for baseline, run in pairs:
                with scoped_engine.open_scoped_engine() as pair_engine:
                    resolver = VerdictResolver(
                        pair_engine,
                        operands[baseline],
                        operands[run],
                        measures,
                        None,
                        SignificanceOptions(),
                    )
                    rows = [correct_delta(delta).to_dict() for delta in resolver.compute_deltas()]
                    if model:
                        resolver.limits = dict.fromkeys(MEASURES, (MAX_DROP,))
                        for row, delta in zip(rows, resolver.compute_deltas(), strict=True):
                            decision = correct_delta(delta).decide(MAX_DROP)
                            row["passes"] = decision in (Decision.WITHIN, Decision.NOISE)
                    yield from ((baseline, run, row) for row in rows)

    def count_verdicts(self, engine, depth, baselines, runs):
        """Count the pairs and their verdicts, by measure and true outcome."""
        counts = defaultdict(Counter)
        for baseline in baselines:
            pairs = [
                (baseline, run)
                for run in runs
                if any(self.list_true_outcomes(baseline, run, measure) for measure in MEASURES)
            ]
            qrels = self.build_pooled_qrels(baseline, depth)
            for _, run, row in self.compare_pairs(engine, qrels, pairs):
                without_model = row["verdict"] if row["basis"] == "judgments" else "undecided"
                for outcome in self.list_true_outcomes(baseline, run, row["measure"]):
                    counter = counts[row["measure"], outcome]
                    counter.update(["pairs", without_model, f"{row['verdict']} with the model"])
                    counter["passes with the model"] += row["passes"]
        return counts


def correct_delta(delta):
    return adjust_p_values([delta], 0.05)[delta]


def format_table(counts):
    columns = ["worse", "undecided", "worse with the model", "undecided with the model"]
    columns.append("passes with the model")
    rows = [
        [*key, pair_count, *(f"{counts[key][name] / pair_count:.1%}" for name in columns)]
        for key in product(MEASURES, ("better", "worse", "over the limit"))
        if (pair_count := counts[key]["pairs"])
    ]
    return DisplayTable(["Measure", "Truly", "Pairs", *columns], rows).render("markdown")


def main():
    track, engine = Track(), create_engine("local")
    for depth in (10, 30):
        counts = track.count_verdicts(engine, depth, track.runs, track.runs)
        print(f"Judged to rank {depth}:", format_table(counts), sep="\n")
    pairs = list(combinations(track.runs, 2))
    rows = [row for *_, row in track.compare_pairs(engine, track.qrels, pairs, model=False)]
    undecided = Counter(row["measure"] for row in rows if row["verdict"] == "undecided")
    print(f"On all the judgments, of {len(pairs)} pairs these are undecided: {dict(undecided)}")


if __name__ == "__main__":
    main()
