"""The schema of the checks, baselines and attributions that a gate record stores.

A key of a `total=False` record can be absent. `migrations.py` reads those that earlier releases
did not store.
"""

from typing import Any, TypedDict


class Contribution(TypedDict):
    part: float  # The amount that one cause adds to the mean change.
    queries: int  # The number of changed queries with that cause.


class NightSummary(TypedDict):
    """What later nights need to know of one run on one night."""

    date: str
    queries: int
    slices: dict[str, dict[str, int]]  # The query counts, by column and slice.
    changes: dict[str, float]  # Of the weighted and micro checks, against the previous baseline.
    is_accepted: bool


class CarriedRecord(TypedDict):
    """How many of one run's queries a night carries forward, for each role."""

    previous: int
    anchor: int
    anchor_attempt: str | None  # The anchor that the carried anchor rows complete.


class MovedDocument(TypedDict):
    """A document that rose or vanished in many of the queries that got worse."""

    doc_id: str
    movement: str  # "rose" or "vanished"
    queries: int
    regressed_queries: int


class GroupAttribution(TypedDict):
    """The change in one slice, or over all queries, and its causes."""

    baseline_value: float
    change: float
    kinds: dict[str, Contribution]  # By cause. It is empty if the causes were not computed.


class SliceAttribution(GroupAttribution):
    by: str
    slice: str
    queries: int
    share: float  # The slice's fraction of the total weight.
    part: float  # The amount that the slice adds to the overall change.


class Attribution(GroupAttribution):
    """The attribution of one measure's change to causes and to slices."""

    measure: str
    average: str
    slices: list[SliceAttribution]
    documents: list[MovedDocument]  # Format 1 lacks it.


class OverlapCounts(TypedDict, total=False):
    """The query counts by state. They are absent if the baseline's tables were unreadable."""

    compared: int
    rejudged: int
    added: int
    lost: int


class BaselineDiagnostics(TypedDict, total=False):
    """The explanation of a change. It is absent if the baseline was not comparable."""

    measure: str  # The primary measure.
    worst: list[dict[str, Any]]  # The queries with the largest regressions in `measure`.
    best: list[dict[str, Any]]  # Those with the largest gains.
    weighted: bool  # Whether `worst` is ordered by weighted regression.
    causes: list[Attribution]
    previous_attempt: str | None  # It has the queries that an anchor lacks.


class BaselineRecord(OverlapCounts, BaselineDiagnostics):
    """The comparison of one run with one earlier attempt."""

    run: str
    label: str  # The display name, by which a check refers to its baseline.
    role: str
    date: str
    attempt: str
    method: str
    note: str


class CheckMetrics(TypedDict, total=False):
    """The statistics of a check. A value is None where it does not apply."""

    average: str | None
    baseline: str | None  # The baseline's label.
    queries: int | None
    added: int | None
    lost: int | None
    baseline_value: float | None
    change: float | None
    low: float | None
    high: float | None
    p: float | None
    p_holm: float | None
    p_size: float | None
    p_noise: float | None
    verdict: str | None
    basis: str | None
    baseline_judged: float | None
    judged: float | None
    change_on_judgments: float | None
    model_labelled: float | None
    kappa: float | None
    estimate: float | None
    estimate_low: float | None
    estimate_high: float | None
    audit_gaps: int | None
    range_low: float | None
    range_high: float | None


class CheckRecord(CheckMetrics):
    """The result of one check for one run and slice."""

    status: str
    run: str
    check: str  # The check's type, such as "max_drop".
    measure: str | None
    by: str | None
    slice: str | None
    value: float | None
    limit: float
    detail: str
