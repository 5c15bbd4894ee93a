"""A stateful test of the store and the gate against a reference model."""

import shutil
from dataclasses import dataclass, field
from statistics import median

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from scipy import stats

from irspark.nightly.baselines.loader import BaselineLoader
from irspark.nightly.checks import runner
from irspark.nightly.store import history, idempotency
from irspark.nightly.store.repository import Commit
from tests.nightly.support import CliScenario, format_date
from tests.support import FULL, full_only, local_only

pytestmark = local_only
# Each window replaces 20% of the previous one's queries. The last has too little overlap with any.
WINDOWS = [range(100), range(20, 120), range(20, 120), range(40, 140), range(130, 134)]
DEGRADED_QUERIES = range(40, 70)  # Scoring 20 new queries as 0 in the baseline would hide this.
NEW_QUERIES = range(100, 120)  # The first night lacks them.
states = st.fixed_dictionaries(
    {
        "query_ids": st.sampled_from(WINDOWS),
        "degraded": st.sampled_from([(), DEGRADED_QUERIES, NEW_QUERIES]),
        "rejudged": st.sampled_from([(), range(90, 95)]),
    }
)


@dataclass
class Attempt:
    number: int
    order: int
    name: str
    state: dict
    passed: bool = False
    is_new_anchor: bool = False
    # Whether each query is degraded, as of this attempt: in its latest and in its anchor ranking.
    latest: dict = field(default_factory=dict)
    anchored: dict = field(default_factory=dict)
    anchor: "Attempt | None" = None
    recent_sizes: list = field(default_factory=list)

    @property
    def queries(self):
        return {
            query: (self.number, query in self.state["degraded"])
            for query in self.state["query_ids"]
        }


class ReferenceModel:
    """The gate's rules in plain Python. A query is a (night, is degraded) pair."""

    def __init__(self):
        self.attempts, self.nights, self.accepted = [], {}, []
        self.acceptance_orders = []

    def find_anchor(self, number, name):
        candidates = [
            attempt for attempt in self.attempts if attempt.passed and attempt.number <= number
        ]
        accepted = [
            pair
            for pair in zip(self.accepted, self.acceptance_orders, strict=True)
            if pair[0].number <= number
        ]
        acceptance_order = 0
        if accepted:
            last_accepted, acceptance_order = accepted[-1]
            since = last_accepted.number, last_accepted.order
            candidates = [
                last_accepted,
                *(attempt for attempt in candidates if (attempt.number, attempt.order) > since),
            ]
        anchor = next((attempt for attempt in candidates if attempt.name == name), None)
        successors = [
            attempt
            for attempt in self.attempts[acceptance_order:]
            if attempt.is_new_anchor
            and attempt.name == name
            and anchor
            and anchor.number <= attempt.number < number
            and self.nights[attempt.number] is attempt
        ]
        return max(successors, key=lambda attempt: (attempt.number, attempt.order), default=anchor)

    def is_passing(self, candidate):
        """Return the expected outcome, and record in `candidate` what later nights inherit."""
        earlier = [
            attempt
            for number, attempt in sorted(self.nights.items())
            if number < candidate.number and attempt.passed and attempt.name == candidate.name
        ]
        previous = earlier[-1] if earlier else None
        candidate.anchor = anchor = self.find_anchor(candidate.number, candidate.name)
        if previous and anchor and previous.number < anchor.number < candidate.number:
            previous = anchor
        accepted = [
            attempt.number for attempt in self.accepted if attempt.number <= candidate.number
        ]
        min_number = accepted[-1] if accepted else 0

        latest, sizes = {}, []
        if previous:
            latest = {
                query: pair for query, pair in previous.latest.items() if pair[0] >= min_number
            }
            latest |= previous.queries
            sizes = [pair for pair in previous.recent_sizes if pair[0] >= min_number]
        if anchor:
            if previous and previous.number > anchor.number:
                candidate.anchored = previous.queries | (
                    previous.anchored if previous.anchor is anchor else {}
                )
            candidate.anchored |= anchor.queries
        candidate.latest = latest | candidate.queries
        candidate.recent_sizes = [*sizes, (candidate.number, len(candidate.queries))][-14:]

        is_merged = (
            previous
            and anchor
            and (previous.number, previous.state) == (anchor.number, anchor.state)
        )
        anchored = latest if is_merged else candidate.anchored
        if not (latest or anchored):
            return not any(
                self.find_anchor(candidate.number, attempt.name) for attempt in self.attempts
            )
        counts = [size for _, size in sizes]
        if counts and len(candidate.queries) < min(0.5 * median(counts), 0.75 * min(counts)):
            return False
        changes = [
            self.compute_change(baseline, candidate) for baseline in (latest, anchored) if baseline
        ]
        is_passing = all(change is not None and change >= -0.03 for change in changes)
        candidate.is_new_anchor = bool(is_passing and anchored and changes[-1] > 0.03)
        return is_passing

    def compute_change(self, baseline, candidate):
        """Return the significant change in RR on the shared queries, or None if they are few."""
        current = candidate.queries
        shared = baseline.keys() & current.keys()
        if 2 * len(shared) < max(min(len(baseline), len(current)), len(current) / 2):
            return None
        changes = [(baseline[query][1] - current[query][1]) / 2 for query in shared]
        is_noise = len(set(changes)) > 1 and stats.ttest_1samp(changes, 0).pvalue > 0.05
        return 0 if is_noise else sum(changes) / len(shared)

    def is_accepted(self, candidate):
        return any(
            (attempt.number, attempt.name, attempt.state)
            == (candidate.number, candidate.name, candidate.state)
            for attempt in self.accepted
        )


class GateStateMachine(RuleBasedStateMachine):
    def __init__(self, nightly):
        super().__init__()
        self.nightly, self.model, self.name = nightly, ReferenceModel(), "prod"

    def publish_attempt(self, number, state):
        state = {key: set(queries) & set(state["query_ids"]) for key, queries in state.items()}
        candidate = Attempt(number, len(self.model.attempts), self.name, state)
        expected = self.model.is_passing(candidate)
        self.nightly.publish_night(number, **state)
        candidate.passed = self.nightly.last_result["passed"]
        assert (
            "new anchor" in str(self.nightly.last_result["notes"])
        ) == candidate.is_new_anchor, "the gate differs from the model"
        assert candidate.passed == expected or (
            candidate.passed and self.model.is_accepted(candidate)
        ), "the gate differs from the model"
        self.model.attempts.append(candidate)
        self.model.nights[number] = candidate

    @initialize(degraded=st.sampled_from([(), DEGRADED_QUERIES]))
    def publish_first_night(self, degraded):
        self.publish_attempt(20, {"query_ids": WINDOWS[0], "degraded": degraded, "rejudged": ()})

    @rule(state=states)
    def publish_next_night(self, state):
        self.publish_attempt(max(self.model.nights) + 1, state)

    @rule(degraded=st.sampled_from([DEGRADED_QUERIES, ()]))
    def shift_query_window(self, degraded):
        self.publish_next_night({"query_ids": WINDOWS[1], "degraded": degraded, "rejudged": ()})

    @rule(state=states)
    def backfill_night(self, state):
        self.publish_attempt(min(self.model.nights) - 1, state)

    @rule(data=st.data(), state=st.none() | states)
    def rerun_night(self, data, state):
        night = self.model.nights[data.draw(st.sampled_from(sorted(self.model.nights)))]
        self.publish_attempt(night.number, state or night.state)

    @rule()
    def degrade_first_night(self):
        first = self.model.attempts[0]
        self.publish_attempt(first.number, first.state | {"degraded": DEGRADED_QUERIES})

    @precondition(lambda self: not all(attempt.passed for attempt in self.model.nights.values()))
    @rule(state=st.none() | states)
    def accept_and_rerun(self, state):
        night = max(
            (attempt for attempt in self.model.nights.values() if not attempt.passed),
            key=lambda attempt: attempt.number,
        )
        self.nightly.accept_night(night.number)
        night.passed = True
        self.model.accepted.append(night)
        self.model.acceptance_orders.append(len(self.model.attempts))
        self.publish_attempt(night.number, state or night.state)

    @rule(state=states)
    def rename_run(self, state):
        name = "prod" if self.name != "prod" else "live"
        self.nightly.edit_config(f"{self.name} =", f"{name} =")
        self.name = name
        self.publish_next_night(state)

    @rule()
    def prune_store(self):
        self.nightly.prune_store()

    @invariant()
    def assert_history_matches_model(self):
        for number, night in self.model.nights.items():
            assert self.nightly.get_gate_status(number) == (0 if night.passed else 3)
        states = sorted(
            (format_date(number), night.state) for number, night in self.model.nights.items()
        )
        means = [
            (date, 1 - len(state["degraded"]) / 2 / len(state["query_ids"]))
            for date, state in states
        ]
        assert self.nightly.read_history() == [(date, pytest.approx(mean)) for date, mean in means]


def run_state_machine(cli, directory, example_count):
    def create_machine():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        return GateStateMachine(CliScenario(directory, cli))

    hypothesis_settings = settings(
        max_examples=example_count, stateful_step_count=10, report_multiple_bugs=False
    )
    run_state_machine_as_test(create_machine, settings=hypothesis_settings)


@pytest.mark.slow
def test_gate_matches_the_model(cli, tmp_path):
    run_state_machine(cli, tmp_path, 100 if FULL else 10)


FAULTS = {
    "nothing is carried": lambda patch: patch.setattr(
        BaselineLoader, "select_carried_rows", lambda _: {}
    ),
    "the anchor never moves up": lambda patch: patch.setattr(
        runner, "_is_clear_gain", lambda *_: False
    ),
    "a rerun moves the anchor": lambda patch: patch.setattr(Commit, "is_from_first_release", True),
    "a renamed run has no baseline": lambda patch: patch.setattr(
        history, "find_removed_runs", lambda *_: []
    ),
    "acceptances are never invalidated": lambda patch: patch.setattr(
        idempotency, "resolve_idempotency_key", lambda *_: "same"
    ),
}


@full_only
@pytest.mark.parametrize("fault", FAULTS)
def test_model_detects_an_injected_fault(cli, tmp_path, monkeypatch, fault):
    FAULTS[fault](monkeypatch)
    with pytest.raises(AssertionError, match="the gate differs from the model"):
        run_state_machine(cli, tmp_path, 200)  # It stops at the first failing example.
