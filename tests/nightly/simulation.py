"""Simulated evaluation dates, passed through the real comparison and verdict code.

`python -m tests.nightly.simulation` prints the table in docs/methodology/statistics.md.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from irspark.comparison.paired_scores import PairedScores
from irspark.config.options import SignificanceOptions
from irspark.engine import create_engine
from irspark.formatting import DisplayTable
from irspark.measures import parse_measures
from irspark.nightly.check_config import Check
from irspark.nightly.checks.results import (
    MIN_SLICE_QUERIES,
    CheckResult,
    adjust_checked_deltas,
    compute_verdict,
)
from irspark.nightly.status import CheckStatus, Verdict

(MEASURE,) = parse_measures("AP")
ZERO_DROP_CHECK = Check("max_drop", 0, MEASURE)
TESTS = ("t", "randomisation")


@dataclass(frozen=True)
class Scenario:
    """A query's score is its true score plus each date's noise, rounded to 0 or 1 if `binary`."""

    queries: int  # in each slice
    slices: int = 1
    binary: bool = False
    zipf: float = 0

    def sample_scores(self, rng, true_scores):
        noisy = np.clip(true_scores + rng.normal(0, 0.1, true_scores.shape), 0, 1)
        return np.rint(noisy) if self.binary else noisy


SCENARIOS = {
    "200 queries": Scenario(200),
    "200 queries, scored 0 or 1": Scenario(200, binary=True),
    "12 queries": Scenario(12),
    "12 queries, scored 0 or 1": Scenario(12, binary=True),
    "1,000 queries weighted 1/rank": Scenario(1000, zipf=1),
    "1,000 queries weighted 1/rank²": Scenario(1000, zipf=2),
    "300 slices of 3": Scenario(3, 300),
    "300 slices of 15": Scenario(15, 300),
    "300 slices of 15, scored 0 or 1": Scenario(15, 300, binary=True),
}


def compute_failure_rate(engine, scenario, test, date_count, drop=0.0, zero_first_slice=False):
    """Return the fraction of dates that fail, overall or in any slice, against two baselines.

    With `zero_first_slice`, the candidate scores 0 on every query of the first slice.
    """
    rng = np.random.default_rng(1)
    true_scores = rng.beta(4, 2, (date_count, scenario.slices, scenario.queries))
    date_index, slice_index, rank = (values.ravel() for values in np.indices(true_scores.shape))
    ids = pa.array(np.arange(true_scores.size)).cast(pa.string())
    slice_values = {"by_0": date_index, "by_1": date_index * scenario.slices + slice_index}
    queries = {name: pa.array(values).cast(pa.string()) for name, values in slice_values.items()}
    queries = engine.create_dataframe(
        pa.table({"query_id": ids, **queries, "weight": (rank + 1.0) ** -scenario.zipf})
    )

    def create_scores_frame(scores):
        return engine.create_dataframe(pa.table({"query_id": ids, MEASURE.field: scores.ravel()}))

    results_by_date = defaultdict(list)
    candidate_scores = scenario.sample_scores(rng, true_scores - drop)
    candidate_scores[:, 0] *= not zero_first_slice
    for _ in ("previous", "anchor"):
        scores = (
            create_scores_frame(scenario.sample_scores(rng, true_scores)),
            create_scores_frame(candidate_scores),
        )
        with engine.open_scoped_engine() as scoped_engine:
            paired = PairedScores.from_scores(
                scoped_engine, scores, [MEASURE], queries, SignificanceOptions(test, resamples=999)
            )
            for column, count in enumerate(dict.fromkeys([1, scenario.slices])):
                is_small_slice = count > 1 and scenario.queries < MIN_SLICE_QUERIES
                for delta in paired.compute_deltas(
                    "weighted" if scenario.zipf else "macro", (column, "slice")
                ):
                    status = CheckStatus.FAIL if delta.regression > 0 else None
                    result = CheckResult(
                        ZERO_DROP_CHECK, "run", None, status, "", {}, is_small_slice, delta
                    )
                    results_by_date[int(delta.slice) // count].append(result)
    assert len(results_by_date) == date_count
    verdicts = [
        compute_verdict(results, adjust_checked_deltas(results, 0.05), has_baseline=True)[0]
        for results in results_by_date.values()
    ]
    return np.mean([verdict is Verdict.FAIL for verdict in verdicts])


def main():
    engine, table_rows = create_engine("local"), []
    for name, scenario in SCENARIOS.items():
        date_count = 2000 if scenario.slices == 1 else 120
        cases = [(date_count, 0, False), (date_count // 4, 0.03, False), (date_count // 4, 0, True)]
        failure_rates = [
            [compute_failure_rate(engine, scenario, test, *case) for test in TESTS]
            for case in cases
        ]
        table_rows.append(
            [name, *(", ".join(f"{rate:.1%}" for rate in values) for values in failure_rates)]
        )
    print(
        DisplayTable(["Data", "No change", "A drop of 0.03", "A collapse"], table_rows).render(
            "markdown"
        )
    )


if __name__ == "__main__":
    main()
