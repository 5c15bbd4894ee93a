"""The operands of a comparison: stored results, and runs that must first be scored."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from irspark.config.options import READ_OPTIONS, SCORING_OPTIONS, Settings
from irspark.datasets import Run, read_model_qrels
from irspark.datasets.run_names import name_runs
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.results import result_directory, result_writer
from irspark.results.rankings import Rankings
from irspark.results.retrieval import Result, filter_by_run
from irspark.results.summary_table import RUN_LETTERS
from irspark.retrieval.diagnostic_aggregates import compute_qrels_fingerprint
from irspark.retrieval.evaluator import RunEvaluator
from irspark.retrieval.inputs import Labels
from irspark.retrieval.replay import has_same_judgments, reload_run, restore_evaluator
from irspark.sources.resolver import TABLE_PREFIX, is_path, resolve_source_paths
from irspark.sources.snapshot import guard_source_read
from irspark.storage import locate_path


@dataclass(frozen=True)
class ComparedRun:
    """One operand of a comparison."""

    name: str  # the display name
    result: Result
    run: str  # its name within `result`
    dataset: Run | None = None  # None for a stored result
    origin: str = ""  # the name of the stored result that holds it
    evaluator: RunEvaluator | None = None  # the one that scored `dataset`

    @cached_property
    def rankings(self) -> Rankings | None:
        """The rankings of all queries, if `result` has them."""
        return self.result.get_rankings(self.run)

    @cached_property
    def scores(self) -> DataFrame:
        return self.result.get_scores(self.run)

    @cached_property
    def model_scores(self) -> DataFrame:
        return filter_by_run(self.result.frames["model_per_query"], self.run)

    @property
    def model_fingerprint(self) -> str | None:
        """The fingerprint of the labels behind `model_scores`, or None if there are none."""
        return self.result.model_fingerprint

    @property
    def labels(self) -> Labels | None:
        """The labels behind `scores`, or None if they can no longer be read unchanged."""
        return self._evaluator.labels if self._evaluator else None

    def load_rankings(self, queries: DataFrame | None, depth: int) -> Rankings | None:
        """Return the rankings of `queries`, or of all queries. Return None if they are gone.

        Stored rankings have their own depth. Others are ranked to `depth`.
        """
        if rankings := self.rankings:
            return rankings if queries is None else rankings.select_queries(queries)
        if self.evaluator and self.dataset:
            return self.evaluator.compute_rankings(self.dataset, depth, queries)
        with suppress(InputError):
            if self._evaluator:
                evaluator, run = reload_run(
                    self._evaluator, self.result, self.run, trusts_snapshot=True
                )
                return evaluator.compute_rankings(run, depth, queries)
        return None

    @cached_property
    def _evaluator(self) -> RunEvaluator | None:
        if self.evaluator:
            return self.evaluator
        with suppress(InputError):
            evaluator = restore_evaluator(self.result.engine, self.result)
            return evaluator if has_same_judgments(evaluator, self.result) else None
        return None


@dataclass(frozen=True)
class _Source:
    """A baseline or run as the caller provided it."""

    name: str
    value: Any
    stored_result: Result | None  # None if `value` is a run that must be scored


def select_operands(
    engine: Engine,
    baselines: Mapping[str, Any],
    runs: Mapping[str, Any],
    evaluator: RunEvaluator | None,
    options: Mapping[str, Any],
    all_pairs: bool,
) -> tuple[list[ComparedRun], list[ComparedRun]]:
    """Return the baselines and the candidates to test against them, all scored.

    A baseline can be the name of one of `runs`. If `baselines` is empty, the first run is the
    baseline. `evaluator` scores the sources that are not stored results.
    """
    run_sources = _open_sources(engine, runs)
    baseline_sources = _open_sources(engine, baselines)
    stored_run_names = [
        operand.name for source in run_sources for operand in _list_stored_runs(source)
    ]
    baseline_names = [
        source
        for name, source in baselines.items()
        if _is_run_name(engine, name, source, runs, stored_run_names)
    ]
    if evaluator and evaluator.settings.split_by:  # The baseline may be a value of that column.
        baseline_names += [
            source
            for source in baselines.values()
            if isinstance(source, str) and not any(resolve_source_paths(engine, source))
        ]
    source_groups = [run_sources, [] if baseline_names else baseline_sources]
    candidates, baseline_runs = _score_sources(source_groups, evaluator, options, all_pairs)
    if baseline_names:
        baseline_runs = [operand for operand in candidates if operand.name in baseline_names]
        if not baseline_runs:
            raise InputError(
                ErrorCode.SOURCE_NOT_FOUND,
                "{option:baseline={value}} is neither a path nor one of the runs {values:quoted}.",
                value=baseline_names[0],
                values=[operand.name for operand in candidates],
            )
    baseline_runs = baseline_runs or candidates[:1]
    candidates = [operand for operand in candidates if operand is not baseline_runs[0]]
    if not candidates:
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "A comparison needs two runs. Provide {option:baseline} and {option:run}, "
            "or several runs with {option:run}.",
        )
    return baseline_runs, candidates


def is_stored(engine: Engine, source: Any) -> bool:
    """Return whether `source` is the path of a result directory."""
    if not is_path(source) or str(source).startswith(TABLE_PREFIX):
        return False
    return result_writer.read_manifest(*locate_path(engine, source)) is not None


def validate_same_model_labels(
    engine: Engine, operands: Sequence[ComparedRun], model_qrels: Any, settings: Settings
) -> None:
    """Raise InputError if a stored result among `operands` was not scored on `model_qrels`."""
    stored_operands = [operand for operand in operands if not operand.dataset]
    if not stored_operands:
        return
    model_labels = read_model_qrels(engine, model_qrels, settings)
    with guard_source_read([model_labels.snapshot]):
        fingerprint = compute_qrels_fingerprint(model_labels)
    for operand in stored_operands:
        if operand.result.model_fingerprint != fingerprint:
            raise InputError(
                ErrorCode.INCOMPARABLE_RESULTS,
                "{source}: is a stored result that was not scored on these {option:model_qrels}. "
                "Evaluate it with them, or compare the runs themselves.",
                source=operand.name,
            )


def _is_run_name(
    engine: Engine, name: str, source: Any, runs: Mapping[str, Any], stored_run_names: Sequence[str]
) -> bool:
    """Return whether the baseline `source` is the name of one of the runs.

    Raise InputError if `source` is also a path, unless it is the path of that run.
    """
    if (
        not isinstance(source, str)
        or source not in [*runs, *stored_run_names]
        or name not in name_runs(source)
    ):
        return False
    is_same_path = is_path(runs.get(source)) and (
        resolve_source_paths(engine, runs[source]) == resolve_source_paths(engine, source)
    )
    if not is_same_path and any(resolve_source_paths(engine, source)):
        raise InputError(
            ErrorCode.DUPLICATE_RUN_NAME,
            "{option:baseline={value}} is both a run's name and a path. Write ./{value} for the "
            "path, or rename the run.",
            value=source,
        )
    return True


def _open_sources(engine: Engine, sources: Mapping[str, Any]) -> list[_Source]:
    return [
        _Source(name, source, _read_stored_result(engine, source))
        for name, source in sources.items()
    ]


def _read_stored_result(engine: Engine, source: Any) -> Result | None:
    if isinstance(source, Result):
        return source
    if is_stored(engine, source):
        return result_directory.read_retrieval_result(engine, source)
    return None


def _list_stored_runs(source: _Source) -> list[ComparedRun]:
    """Return an operand for each stored run. A directory's only run takes the source's name."""
    result = source.stored_result
    if not result:
        return []
    uses_source_name = len(result.runs) == 1 and not isinstance(source.value, Result)
    return [
        ComparedRun(source.name if uses_source_name else run, result, run, origin=source.name)
        for run in result.runs
    ]


def _score_sources(
    source_groups: Sequence[Sequence[_Source]],
    evaluator: RunEvaluator | None,
    options: Mapping[str, Any],
    all_pairs: bool,
) -> list[list[ComparedRun]]:
    """Return the operands of each of `source_groups`, scoring the runs that are not stored."""
    # The keys include the group index, because a baseline and a run can have the same name.
    unscored = {
        f"{group_index}/{source.name}": source.value
        for group_index, sources in enumerate(source_groups)
        for source in sources
        if not source.stored_result
    }
    if unscored and not evaluator:
        name = next(iter(unscored)).partition("/")[2]
        raise InputError(
            ErrorCode.MISSING_OPTION,
            "{source}: is not a stored result, so {option:qrels} is needed to score it.",
            source=name,
        )
    datasets = evaluator.load_runs(unscored) if evaluator else {}
    run_count = len(datasets) + sum(
        len(_list_stored_runs(source)) for sources in source_groups for source in sources
    )
    if all_pairs and run_count > len(RUN_LETTERS):
        raise InputError(
            ErrorCode.LIMIT_EXCEEDED,
            "{option:all_pairs=True} takes at most {limit} runs, not {value}.",
            limit=len(RUN_LETTERS),
            value=run_count,
        )

    operand_groups = []
    for group_index, sources in enumerate(source_groups):
        operands = []
        for source in sources:
            if source.stored_result:
                _validate_stored_settings(
                    source.name, source.stored_result, options, all_stored=not unscored
                )
                operands += _list_stored_runs(source)
            for dataset in datasets.values():
                if dataset.origin == f"{group_index}/{source.name}":
                    assert evaluator
                    operands.append(_score_run(evaluator, source.name, dataset, len(unscored) == 1))
        operand_groups.append(operands)
    if evaluator and not unscored:
        _validate_same_qrels(evaluator, [operand for group in operand_groups for operand in group])
    return operand_groups


def _score_run(
    evaluator: RunEvaluator, source_name: str, dataset: Run, is_only_source: bool
) -> ComparedRun:
    """Score `dataset`. A split's display name includes `source_name` unless `is_only_source`."""
    if dataset.split is None:
        run = display_name = source_name
    else:
        run = dataset.split
        display_name = run if is_only_source else f"{source_name}/{run}"
    return ComparedRun(
        display_name, evaluator.evaluate_datasets({run: dataset}), run, dataset, evaluator=evaluator
    )


def _validate_same_qrels(evaluator: RunEvaluator, operands: Sequence[ComparedRun]) -> None:
    """Raise InputError if one of `operands` was not scored on the qrels of `evaluator`."""
    with guard_source_read([evaluator.qrels.snapshot]):
        fingerprint = compute_qrels_fingerprint(evaluator.qrels)
    for operand in operands:
        if operand.result.manifest["qrels"]["fingerprint"] != fingerprint:
            raise InputError(
                ErrorCode.INCOMPARABLE_RESULTS,
                "{source}: was scored on judgments other than {option:qrels}, and a stored result "
                "cannot be scored again. Remove {option:qrels}, or compare the runs themselves.",
                source=operand.name,
            )


def _validate_stored_settings(
    name: str, result: Result, options: Mapping[str, Any], all_stored: bool
) -> None:
    """Raise InputError if `options` conflict with the settings that `result` was scored with.

    If `all_stored`, read options are checked too, since there is no other source to apply them to.
    """
    settings = Settings.from_options(options)
    stored_settings = {"exclude": None, **Settings().to_dict(), **result.manifest["settings"]}
    if settings.audit and result.audit != (settings.audit, settings.seed):
        raise InputError(
            ErrorCode.INCOMPARABLE_RESULTS,
            "{source}: is a stored result that was not evaluated with this {option:audit} and "
            "{option:seed}. Evaluate it with them, or compare the runs themselves with "
            "{option:qrels}.",
            source=name,
        )
    checked_keys = [*SCORING_OPTIONS, *READ_OPTIONS] if all_stored else [*SCORING_OPTIONS]
    for key in dict.fromkeys(checked_keys):
        stored_value = stored_settings[key]
        run_values = [
            result.get_scoring_settings(run).get(key, stored_value) for run in result.runs
        ]
        if options.get(key) is None:
            continue
        if key == "order" and not all_stored:  # It may be intended for a run that is not stored.
            continue
        if key == "exclude" or getattr(settings, key) not in [stored_value, *run_values]:
            raise InputError(
                ErrorCode.CONFLICTING_OPTIONS,
                "{source}: is a stored result, evaluated with {name} = {value}, so {option:{name}} "
                "cannot apply to it. Remove that option, or compare the runs themselves with "
                "{option:qrels}.",
                source=name,
                name=key,
                value=stored_value,
            )
