"""Detecting that a run, or one slice of it, has lost its queries, allowing for quiet nights.

The reference is a summary of the recent passing nights, which each night copies and extends.
"""

from collections.abc import Iterator, Sequence
from itertools import dropwhile
from statistics import median
from typing import NamedTuple

from irspark.datasets.query_attributes import MISSING_SLICE_VALUE
from irspark.nightly.baselines.comparison import Baseline
from irspark.nightly.baselines.noise import format_change_key
from irspark.nightly.checks.results import MIN_SLICE_QUERIES
from irspark.results.gate_records import NightSummary
from irspark.results.retrieval import Result

RECENT_NIGHT_COUNT = 14
# A night is as quiet as an earlier passing one if it has this fraction of that night's queries.
_QUIET_NIGHT_FRACTION = 0.75
_MAX_CHANCE = 0.005  # that any slice of a column is reported although its traffic is unchanged


class Loss(NamedTuple):
    by: str | None
    slice: str | None
    detail: str


def summarize_night(
    result: Result, run: str, evaluation_date: str, baselines: Sequence[Baseline] = ()
) -> NightSummary:
    slices: dict[str, dict[str, int]] = {by: {} for by in result.manifest["settings"]["by"]}
    for row in result.list_table_rows("slices"):
        if row["run"] == run and row["slice"] != MISSING_SLICE_VALUE:
            slices[row["by"]][row["slice"]] = row["queries"]
    changes = {
        format_change_key(delta): delta.change
        for baseline in baselines[:1]
        for delta in baseline.deltas
        if delta.average != "macro" and delta.query_count >= MIN_SLICE_QUERIES
    }
    return NightSummary(
        date=evaluation_date,
        queries=result.get_query_count(run),
        slices=slices,
        changes=changes,
        is_accepted=False,
    )


def read_recent_nights(previous: Result | None, run: str, min_date: str) -> list[NightSummary]:
    """Return the summaries that the `previous` baseline stored, from `min_date` on."""
    if previous is None:
        return []
    record = previous.manifest["night"]
    nights = record.get("recent", {}).get(run) or [summarize_night(previous, run, record["date"])]
    # The change of an accepted night is no noise.
    return [
        {**night, "changes": {}, "is_accepted": True} if night["date"] == min_date else night
        for night in nights
        if night["date"] >= min_date
    ]


def find_losses(
    current: NightSummary, recent: Sequence[NightSummary], min_overlap: float, follows_traffic: bool
) -> Iterator[Loss]:
    """Yield the whole run, and each slice, that has less than `min_overlap` of its usual size.

    A slice may shrink as far as the other slices did, so a quiet night is no loss. If the number of
    queries `follows_traffic`, the whole run may shrink twice as far.
    """
    if not recent:
        return
    query_count, counts = current["queries"], [night["queries"] for night in recent]
    if _has_shrunk(query_count, counts, min_overlap / 2 if follows_traffic else min_overlap):
        yield Loss(
            None,
            None,
            f"only {query_count:,} queries are scored, and recent nights "
            f"had {round(median(counts)):,}, which min_overlap does not allow",
        )
    for by, slice_counts in current["slices"].items():
        nights = [night for night in recent if by in night["slices"] and night["queries"]]
        values = sorted({value for night in nights for value in night["slices"][by]})
        for value in values:
            slice_nights = _drop_nights_before_launch(nights, by, value)
            sizes = [night["slices"][by].get(value, 0) for night in slice_nights]
            if max(sizes) < MIN_SLICE_QUERIES:
                continue
            count, totals = slice_counts.get(value, 0), [night["queries"] for night in slice_nights]
            expected_counts = [
                size * _compute_traffic_ratio(query_count, count, total, size)
                for size, total in zip(sizes, totals, strict=True)
            ]
            expected = median(expected_counts)
            usual_fraction = median(size / total for size, total in zip(sizes, totals, strict=True))
            if _has_shrunk(count, expected_counts, min_overlap) and (
                _compute_binomial_tail(count, query_count, usual_fraction) * len(values)
                < _MAX_CHANCE
            ):
                yield Loss(
                    by,
                    value,
                    f"the slice has {count:,} queries, "
                    f"and recent nights predict {round(expected):,}",
                )


def _drop_nights_before_launch(
    nights: Sequence[NightSummary], by: str, value: str
) -> list[NightSummary]:
    """A slice's absence is a precedent only after it first appeared, or on an accepted night."""
    return list(
        dropwhile(
            lambda night: value not in night["slices"][by] and not night["is_accepted"], nights
        )
    )


def _has_shrunk(count: float, recent_counts: Sequence[float], min_fraction: float) -> bool:
    is_unprecedented = count < _QUIET_NIGHT_FRACTION * min(recent_counts)
    return is_unprecedented and count < min_fraction * median(recent_counts)


def _compute_traffic_ratio(total: int, size: int, earlier_total: int, earlier_size: int) -> float:
    """Return how far the queries outside a slice shrank, or all queries if those are too few."""
    if earlier_total - earlier_size < MIN_SLICE_QUERIES:
        return min(total / earlier_total, 1.0)
    return min((total - size) / (earlier_total - earlier_size), 1.0)


def _compute_binomial_tail(count: int, trial_count: int, probability: float) -> float:
    """Return the probability of at most `count` successes."""
    from scipy.special import bdtr

    return float(bdtr(count, trial_count, probability))
