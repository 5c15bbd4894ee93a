"""Simulated healthy systems, evaluated night after night, with regressions planted on some nights.

Every input is a table in memory, so each night's log has expired by the next night.
`python -m tests.nightly.soak [NIGHTS [SYSTEM...]]` prints how often the gate closed.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

import irspark
from tests.nightly.support import format_date

QUERY_COUNT, DEPTH = 600, 10
LOCALES = np.repeat(["en", "de", "fr"], [10, 4, 1])  # French has 40 queries.
REGRESSIONS = ("reversed", "irrelevant", "unjudged", "dark locale", "heavy queries")


@dataclass(frozen=True)
class System:
    """Each night, 1% of the results are replaced by documents that are as good on average."""

    has_weekly_traffic: bool = False  # Zipf traffic, halved at weekends, and a check by locale
    turnover: float = 0.0  # the fraction of the queries that are replaced each night
    has_daily_documents: bool = False
    judgment_lag: int = 0  # in nights
    has_noisy_heavy_queries: bool = False  # and a weighted check


SYSTEMS = {
    "expired logs": System(),
    "weekly traffic": System(has_weekly_traffic=True),
    "query turnover": System(turnover=0.1),
    "daily documents": System(has_daily_documents=True),
    "lagging judgments": System(judgment_lag=1),
    "noisy heavy queries": System(has_noisy_heavy_queries=True),
    "mixture": System(True, 0.1, False, 1, True),
    "mixture with daily documents": System(True, 0.1, True, 0, True),
}


class Simulation:
    def __init__(self, system, store, seed=1):
        self.system, self.store, self.rng = system, store, np.random.default_rng(seed)
        self.night, self.id_count = 0, 0
        self.query_ids = self.create_ids(QUERY_COUNT)
        self.locales = np.resize(LOCALES, QUERY_COUNT)
        self.traffic = 1 / np.arange(1, QUERY_COUNT + 1)
        self.doc_ids = np.zeros((QUERY_COUNT, DEPTH), int)
        self.grades = np.zeros((QUERY_COUNT, DEPTH), int)
        self.judgments = []
        self.replace_documents(np.ones((QUERY_COUNT, DEPTH), bool), lag=0)

    def create_ids(self, count):
        self.id_count += count
        return np.arange(self.id_count - count, self.id_count)

    def replace_documents(self, is_replaced, lag):
        rows, ranks = np.nonzero(is_replaced)
        self.doc_ids[rows, ranks] = self.create_ids(len(rows))
        self.grades[rows, ranks] = self.rng.binomial(2, 0.8 - 0.07 * ranks)
        columns = {
            "query_id": self.query_ids[rows],
            "doc_id": self.doc_ids[rows, ranks],
            "relevance": self.grades[rows, ranks],
        }
        self.judgments.append((self.night + lag, pd.DataFrame(columns)))

    def advance_night(self):
        system, rng = self.system, self.rng
        self.night += 1
        is_new_query = rng.random(QUERY_COUNT) < system.turnover
        self.query_ids[is_new_query] = self.create_ids(is_new_query.sum())
        is_new_document = np.repeat(is_new_query[:, None], DEPTH, axis=1)
        self.replace_documents(is_new_document, lag=0)
        is_replaced = rng.random(self.grades.shape) < 0.01
        self.replace_documents(is_replaced & ~is_new_document, system.judgment_lag)
        if system.has_daily_documents:
            self.judgments = []
            self.replace_documents(np.ones_like(is_replaced), lag=0)

        self.order = np.tile(np.arange(DEPTH), (QUERY_COUNT, 1))
        if system.has_noisy_heavy_queries:
            noise = np.where(np.arange(QUERY_COUNT) < 10, 3.0, 1.0)[:, None]
            self.order = np.argsort(self.order + noise * rng.normal(size=self.order.shape))
        self.is_served = np.ones(QUERY_COUNT, bool)
        if system.has_weekly_traffic:
            request_count = 1500 if self.night % 7 in (6, 0) else 3000
            self.is_served = rng.poisson(request_count * self.traffic / self.traffic.sum()) > 0

    def publish_night(self, regression=None):
        system, is_served = self.system, self.is_served
        docs = np.take_along_axis(self.doc_ids, self.order, axis=1)
        judgments = [frame for night, frame in self.judgments if night <= self.night]
        if regression == "reversed":
            docs[::2] = docs[::2, ::-1].copy()
        elif regression == "dark locale":
            is_served = is_served & (self.locales != "de")
        elif regression:
            rows = np.arange(5) if regression == "heavy queries" else np.arange(0, QUERY_COUNT, 8)
            docs[rows] = -1 - np.arange(DEPTH)
            if regression != "unjudged":
                columns = {
                    "query_id": self.query_ids[rows].repeat(DEPTH),
                    "doc_id": docs[rows].ravel(),
                }
                judgments.append(pd.DataFrame(columns).assign(relevance=0))
        run = pd.DataFrame(
            {
                "query_id": self.query_ids[is_served].repeat(DEPTH),
                "doc_id": docs[is_served].ravel(),
                "rank": np.tile(np.arange(1, DEPTH + 1), is_served.sum()),
            }
        )
        qrels = pd.concat(judgments)
        check = {"measure": "nDCG@10", "max_drop": 0.02}
        checks = [check]
        if system.has_weekly_traffic:
            checks.append(check | {"by": "locale"})
        if system.has_noisy_heavy_queries:
            checks.append(check | {"average": "weighted"})
        config = {
            "store": self.store,
            "qrels": qrels[qrels.query_id.isin(self.query_ids)],
            "runs": {"prod": run},
            "queries": pd.DataFrame(
                {"qid": self.query_ids, "locale": self.locales, "traffic": self.traffic}
            ),
            "measures": ["nDCG@10"],
            "by": "locale",
            "weight": "traffic",
            "missing": "skip",
            "checks": checks,
        }
        return irspark.run_nightly(config, format_date(self.night))


def run_soak(system, store, night_count):
    """Return the healthy nights' verdicts, and the verdict of each planted regression."""
    simulation = Simulation(system, store)
    regressions = REGRESSIONS if system.has_noisy_heavy_queries else REGRESSIONS[:-1]
    nights = simulation.rng.choice(np.arange(2, night_count + 1), len(regressions), replace=False)
    planted = dict(zip(nights.tolist(), regressions, strict=True))
    healthy_verdicts, regression_verdicts = Counter(), {}
    for _ in range(night_count):
        simulation.advance_night()
        if regression := planted.get(simulation.night):  # The healthy rerun then supersedes it.
            regression_verdicts[regression] = simulation.publish_night(regression)["verdict"]
        healthy_verdicts[simulation.publish_night()["verdict"]] += 1
    return healthy_verdicts, regression_verdicts


def main():
    night_count, *names = sys.argv[1:] or ["60"]
    for name in names or SYSTEMS:
        with tempfile.TemporaryDirectory() as store:
            healthy, regressions = run_soak(SYSTEMS[name], store, int(night_count))
        print(f"{name}: healthy nights {dict(healthy)}; regressions {regressions}", flush=True)


if __name__ == "__main__":
    main()
