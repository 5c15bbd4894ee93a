"""Loading the labels and the runs of an evaluation, with the checks that precede ranking."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from irspark.config.options import Settings
from irspark.dataframe_utils import compute_fingerprint
from irspark.datasets import (
    Qrels,
    Run,
    read_model_qrels,
    read_qrels,
    read_runs,
)
from irspark.datasets.dataset import DatasetT
from irspark.datasets.loaders import read_exclusions
from irspark.datasets.mixed_runs import validate_single_source
from irspark.datasets.rater_aggregation import merge_rater_grades
from irspark.datasets.transforms import exclude_pairs, split_runs
from irspark.datasets.validation import validate_rows
from irspark.engine import CacheScope, Engine
from irspark.errors import ErrorCode, InputError
from irspark.retrieval import exclusion, preconditions
from irspark.sources.snapshot import guard_source_read


class ValidationPolicy(Enum):
    """Which inputs a job accepts."""

    STRICT = auto()
    # For single queries, which may be unanswered or have no relevant document. It also accepts a
    # classifier's table as both the qrels and the run.
    LENIENT = auto()
    # As LENIENT, for the inputs of a stored result, which may predate the current checks.
    REPLAY = auto()
    # As LENIENT, and four or more columns with no header are taken to be in TREC's format.
    TREC_EVAL = auto()

    @property
    def allows_zero_scores(self) -> bool:
        return self is not ValidationPolicy.STRICT


@dataclass(frozen=True)
class Labels:
    """What runs are scored against. The excluded pairs are already removed from both label sets."""

    qrels: Qrels
    model_qrels: Qrels | None
    exclusions: Qrels | None
    sources: tuple[Any, Any]  # of `qrels` and `model_qrels`, as the caller gave them

    @property
    def datasets(self) -> list[Qrels]:
        return [self.qrels, self.model_qrels] if self.model_qrels else [self.qrels]


def load_labels(
    engine: Engine,
    qrels_source: Any,
    model_source: Any,
    settings: Settings,
    policy: ValidationPolicy,
    pin_scope: CacheScope,
    pins_qrels: bool,
) -> Labels:
    """Read the qrels, any model's labels and any pairs to exclude.

    A source that could differ between reads is cached in `pin_scope`. The qrels are exempt
    unless `pins_qrels` is true.
    """
    qrels = read_qrels(engine, qrels_source, settings, policy is ValidationPolicy.TREC_EVAL)
    if pins_qrels:
        qrels = pin_dataset(pin_scope, qrels)
    if policy is not ValidationPolicy.REPLAY:
        with guard_source_read([replace(qrels.snapshot, is_unchanged=None)]):
            validate_single_source(qrels)
    if settings.raters:
        with guard_source_read([qrels.snapshot]):
            qrels = merge_rater_grades(engine, qrels, settings.raters)

    exclusions = _load_exclusions(engine, settings, pin_scope)
    if exclusions:
        qrels = _apply_exclusions(qrels, exclusions)
        with guard_source_read([qrels.snapshot]):
            excluded_count = exclusion.count_excluded_judgments(qrels)
        qrels = exclusion.record_excluded_count(qrels, excluded_count)

    model_qrels = None
    if model_source is not None:
        model_qrels = pin_dataset(pin_scope, read_model_qrels(engine, model_source, settings))
        model_qrels = _apply_exclusions(model_qrels, exclusions)
    return Labels(qrels, model_qrels, exclusions, (qrels_source, model_source))


def load_runs(
    engine: Engine,
    sources: Mapping[str, Any],
    labels: Labels,
    settings: Settings,
    policy: ValidationPolicy,
    *,
    pin_scope: CacheScope | None,
    allows_classifier: bool,
) -> dict[str, Run]:
    """Read the runs, split them by `split_by`, and remove the excluded pairs.

    A source that could differ between reads is cached in `pin_scope`, if there is one.
    """
    is_replay = policy is ValidationPolicy.REPLAY
    rejects_classifier = policy is ValidationPolicy.STRICT and not allows_classifier
    runs = read_runs(engine, sources, settings, policy is ValidationPolicy.TREC_EVAL, not is_replay)
    for name, run in runs.items():
        for dataset, source in zip(labels.datasets, labels.sources, strict=False):
            is_same_source = preconditions.is_same_source(dataset, run, (source, sources[name]))
            preconditions.validate_run(dataset, run, settings, is_same_source)
            if dataset is labels.qrels and rejects_classifier:
                preconditions.validate_not_classifier(dataset, run, settings, is_same_source)
        if not is_replay:
            with guard_source_read([run.snapshot]):
                validate_single_source(run)
    if pin_scope:
        runs = {name: pin_dataset(pin_scope, run) for name, run in runs.items()}
    if settings.split_by:
        with guard_source_read([run.snapshot for run in runs.values()]):
            runs = split_runs(engine, runs)
    return {name: _apply_exclusions(run, labels.exclusions) for name, run in runs.items()}


def pin_dataset(scope: CacheScope, dataset: DatasetT) -> DatasetT:
    """Cache `dataset` in `scope` if its source could give other rows on a second read."""
    with guard_source_read([replace(dataset.snapshot, is_unchanged=None)]):
        return dataset.pin(scope)


def _load_exclusions(engine: Engine, settings: Settings, pin_scope: CacheScope) -> Qrels | None:
    if settings.exclude is None:
        return None
    pairs = pin_dataset(pin_scope, read_exclusions(engine, settings.exclude, settings))
    with guard_source_read([pairs.snapshot]):
        validate_rows(pairs)
        distinct_pairs = engine.cache_scope.cache(pairs.frame.select("query", "doc").distinct())
        fingerprint = compute_fingerprint(distinct_pairs)
    return pairs.with_frame(distinct_pairs, manifest_fields={"fingerprint": fingerprint})


def _apply_exclusions(dataset: DatasetT, exclusions: Qrels | None) -> DatasetT:
    if exclusions is None:
        return dataset
    if exclusions.is_single_query != dataset.is_single_query:
        raise InputError(
            ErrorCode.MISSING_COLUMN,
            "Only one of {exclude_source} and {source} has a query id column. Give one to both, "
            "or to neither.",
            exclude_source=exclusions.source_name,
            source=dataset.source_name,
        )
    return exclude_pairs(dataset, exclusions)
