"""The schema of `manifest.json`. A `NotRequired` key is absent from some stored results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from irspark.errors import ErrorCode, InputError
from irspark.results.gate_records import BaselineRecord, CarriedRecord, CheckRecord, NightSummary
from irspark.sources.snapshot import SnapshotRecord

if TYPE_CHECKING:
    from typing_extensions import NotRequired

FORMAT_VERSION = 2

# The description of each type of result in error messages.
RETRIEVAL_RESULT = "a result"
CLASSIFICATION_RESULT = "a classifier's result"

Row = dict[str, Any]


class OriginRecord(TypedDict):
    """The location, state and row filter of an input."""

    source: str
    location: NotRequired[str | None]  # A location that is valid from any working directory.
    snapshot: NotRequired[SnapshotRecord]
    where: NotRequired[str | None]


class SourceRecord(OriginRecord):
    """An input dataset. `columns` maps each role to the name of its source column."""

    columns: Mapping[str, str]
    rows: int
    excluded_rows: NotRequired[int]


class ExclusionRecord(OriginRecord):
    fingerprint: str


class QrelsRecord(SourceRecord):
    fingerprint: str
    raters: NotRequired[Row]  # The `rule`, the number of `pairs` with several grades, and `alpha`.
    non_relevant: NotRequired[int]
    top_grade: NotRequired[float]


class ModelQrelsRecord(QrelsRecord):
    shared_pairs: int  # The number of pairs that also have a human label.
    agreement: float | None
    kappa: float | None
    # The slope of the model's grade on the human grade, and the same for relevant or not.
    slope: NotRequired[float | None]
    relevance_slope: NotRequired[float | None]
    relevance_kappa: float | None  # The kappa of the binary labels, relevant or not relevant.


class RunRecord(SourceRecord):
    order: str | None
    curve: list[Row]
    path: NotRequired[str]
    split: NotRequired[str]
    # The nightly job adds these keys, so that it can score the run again on a later date.
    fingerprint: NotRequired[str]
    origin: NotRequired[str]  # The run's name in the config, which differs if the run was split.
    query_set: NotRequired[str]  # The fingerprint of the ids of its scored and ranked queries.
    repeats: NotRequired[int]  # The number of consecutive previous dates with identical rows.


class Coverage(TypedDict):
    queries_judged: int
    queries_unanswered: int
    queries_unjudged: int
    share_answered: float
    results: int
    results_judged: int
    share_judged: float
    slices: NotRequired[list[Row]]


class GateRecord(TypedDict):
    """The checks and the verdict of the nightly gate for one date."""

    date: str
    verdict: str
    checks: list[CheckRecord]
    baselines: list[BaselineRecord]
    testing: Row
    configured: NotRequired[list[Row]]  # The checks as the config defines them.
    min_overlap: NotRequired[float]
    notes: NotRequired[list[str]]
    estimates: NotRequired[list[Row]]
    pairs_to_judge: NotRequired[int]
    recent: NotRequired[Mapping[str, list[NightSummary]]]  # By run, ending with this night.
    carried: NotRequired[Mapping[str, CarriedRecord]]  # By run.
    new_anchors: NotRequired[list[str]]  # The runs whose anchor this night replaces.


class VersionStamp(TypedDict):
    format_version: int
    created: str
    versions: Mapping[str, str]


class Manifest(VersionStamp):
    """The manifest of a retrieval result."""

    settings: Mapping[str, Any]
    measures: list[Row]
    qrels: QrelsRecord
    model_qrels: NotRequired[ModelQrelsRecord]
    runs: Mapping[str, RunRecord]
    queries: NotRequired[OriginRecord]
    exclude: NotRequired[ExclusionRecord]
    slices_of_runs: NotRequired[list[str]]  # The columns of `by` that only the runs have.
    weighs_requests: NotRequired[bool]  # Whether the query weight is each run's request count.
    coverage: Mapping[str, Coverage]
    notices: list[str]
    rows: Mapping[str, int]
    night: NotRequired[GateRecord]
    files: NotRequired[Mapping[str, list[str]]]  # The file names of each table, once written.


class ClassificationManifest(VersionStamp):
    """The manifest of a classification result. The key `classes` distinguishes it."""

    settings: Mapping[str, Any]
    table: SourceRecord
    classes: list[str]
    multi_label: bool
    positive: str | None  # The positive class.
    threshold: float | None
    notices: list[str]
    rows: Mapping[str, int]  # The row count of each table.
    files: NotRequired[Mapping[str, list[str]]]  # The file names of each table, once written.


AnyManifest = Manifest | ClassificationManifest


def describe_result(manifest: AnyManifest) -> str:
    """Return RETRIEVAL_RESULT or CLASSIFICATION_RESULT, according to the type of `manifest`."""
    return CLASSIFICATION_RESULT if "classes" in manifest else RETRIEVAL_RESULT


def validate_format_version(path: str, version: int) -> None:
    """Raise InputError if the format `version` at `path` is newer than FORMAT_VERSION."""
    if version > FORMAT_VERSION:
        raise InputError(
            ErrorCode.NEWER_FORMAT,
            "{path}: has format version {version}, which a later release of irspark wrote. "
            "Upgrade irspark to read it.",
            path=path,
            version=version,
        )
