"""The entry points that compare runs or stored results with a baseline."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from pyspark.sql import DataFrame

from irspark.comparison.attribution import attribute_changes
from irspark.comparison.delta import DeltaVerdict, MeasureDelta, adjust_p_values
from irspark.comparison.operands import ComparedRun, select_operands, validate_same_model_labels
from irspark.comparison.result import Comparison
from irspark.comparison.slicing import resolve_slicing
from irspark.comparison.verdict import CLICKS_HINT, VerdictResolver, describe_undecided
from irspark.config.filtered_source import FilteredSource
from irspark.config.options import Settings, SignificanceOptions
from irspark.datasets.query_attributes import REQUESTS_COLUMN, read_attributes
from irspark.datasets.run_names import disambiguate_names, name_runs
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.measures import Measure, parse_measures
from irspark.measures.depth import TOP_DEPTH, get_judged_depth
from irspark.measures.parser import normalize_relevance_level, parse_measure
from irspark.measures.scorer import ALWAYS_COMPUTED
from irspark.ranking.spec import EVERY_RANK
from irspark.results.manifest import Row
from irspark.results.retrieval import Result
from irspark.retrieval.evaluator import RunEvaluator, create_evaluator
from irspark.retrieval.preconditions import validate_settings
from irspark.sources.resolver import is_path

log = logging.getLogger("irspark")


def compare_sources(
    engine: Engine,
    baselines: Mapping[str, Any],
    runs: Mapping[str, Any],
    qrels: Any,
    queries: Any,
    model_qrels: Any,
    options: Mapping[str, Any],
    testing: SignificanceOptions,
    all_pairs: bool = False,
    average: str = "macro",
) -> Comparison:
    """Compare `runs` with `baselines`, both of which map names to sources.

    A baseline can also be the name of one of `runs`. If `baselines` is empty, the first run is the
    baseline.
    """
    settings = Settings.from_options(options)
    validate_settings(settings, queries is not None, model_qrels is not None)
    if all_pairs and (settings.by or settings.weight):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "{option:all_pairs=True} reports one mean for each run. "
            "Remove {option:by} and {option:weight}.",
        )
    if average == "micro" and (all_pairs or settings.weight):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "{option:average=micro} excludes {option:all_pairs=True} and {option:weight}.",
        )
    if not any(isinstance(source, str) and source in runs for source in baselines.values()):
        baselines, runs = disambiguate_names(baselines, runs)
    with engine.open_scoped_engine() as scoped_engine:
        scoring_settings = replace(
            settings, by=(), weight=None, queries_columns={}, queries_where=None
        )
        evaluator = None
        if qrels is not None:
            evaluator = create_evaluator(
                scoped_engine, qrels, scoring_settings, model_qrels=model_qrels
            )
        baseline_runs, candidates = select_operands(
            scoped_engine, baselines, runs, evaluator, options, all_pairs
        )
        operands = [*baseline_runs, *candidates]
        if model_qrels is not None:
            validate_same_model_labels(scoped_engine, operands, model_qrels, settings)
        if all_pairs:
            summary_runs = _qualify_duplicate_names(operands)
            pairs = list(combinations(summary_runs, 2))
        else:
            summary_runs = []
            pairs = [(_find_baseline(run, baseline_runs), run) for run in candidates]
        attributes = _read_query_attributes(
            scoped_engine, queries, settings, evaluator, operands, candidates[0].result
        )
        if all_pairs and not settings.measures:  # Only the summary table's columns are tested.
            summary_measures = _select_summary_measures(candidates[0].result, summary_runs)
            settings = replace(settings, measures=summary_measures)
        rows = compare_pairs(scoped_engine, pairs, settings, testing, attributes, average)

    tested_measures = {row["measure"] for row in rows}
    measure_order = dict.fromkeys(name for run in candidates for name in run.result.measures)
    measures = [name for name in measure_order if name in tested_measures]
    means = {
        (operand.name, measure): operand.result[operand.run, measure]
        for operand in summary_runs
        for measure in measures
    }
    return Comparison(engine, rows, _collect_warnings(operands, rows, measures), measures, means)


def compare_pairs(
    engine: Engine,
    pairs: Sequence[tuple[ComparedRun, ComparedRun]],
    settings: Settings,
    significance: SignificanceOptions,
    attributes: DataFrame | None = None,
    average: str = "macro",
    with_attribution: bool = False,
) -> list[Row]:
    """Return the comparison rows of the (baseline, candidate) `pairs`, corrected as one family.

    With `with_attribution`, each pair's first row also has "causes": the attribution of its
    change, over the slices of the candidate's result.
    """
    run_names: dict[MeasureDelta, Row] = {}
    diagnostics: dict[MeasureDelta, Row] = {}  # "worst" and "causes", for the overall deltas
    for baseline, candidate in pairs:
        log.info("Comparing %s with %s", candidate.name, baseline.name)
        _validate_comparable(baseline, candidate)
        measures = _select_measures(baseline.result, candidate.result, settings)
        slicing = resolve_slicing(baseline, candidate, settings, attributes)
        resolver = VerdictResolver(
            engine,
            baseline,
            candidate,
            measures,
            slicing.queries,
            significance,
            weight_by_requests=slicing.weight_by_requests,
        )
        deltas = resolver.compute_deltas(average)
        tested_names = {delta.measure.name for delta in deltas}
        if deltas or not resolver.paired.frame.isEmpty():
            _validate_averages(measures if settings.measures else [], tested_names, average)
        if not deltas:
            raise InputError(
                ErrorCode.NO_COMMON_IDS,
                "No judged query was served by both {baseline} and {run}.",
                baseline=baseline.name,
                run=candidate.name,
            )
        for delta in deltas:
            diagnostics[delta] = {"worst": resolver.paired.find_most_changed_queries(delta.measure)}
        if with_attribution:
            slice_names = candidate.result.manifest["settings"]["by"]
            (causes,) = attribute_changes(
                resolver.paired, [(measures[0], "macro")], slice_names, resolver.sample
            )
            best = resolver.paired.find_most_changed_queries(measures[0], best=True)
            diagnostics[deltas[0]] |= {"causes": causes, "best": best}
        for column in slicing.columns:
            deltas += resolver.compute_deltas(average, column)
        if settings.weight:
            for column_or_none in [None, *slicing.columns]:
                deltas += resolver.compute_deltas("weighted", column_or_none)
        run_names |= {delta: {"run": candidate.name, "baseline": baseline.name} for delta in deltas}
    return [
        run_names[delta] | corrected.to_dict() | diagnostics.get(delta, {})
        for delta, corrected in adjust_p_values(list(run_names), significance.alpha).items()
    ]


def describe_setting_differences(
    baseline: Result, baseline_run: str, candidate: Result, candidate_run: str, order: bool = False
) -> str | None:
    """Describe the scoring settings that differ between two runs, or return None if none does.

    The setting "order" is compared only if `order` is true.
    """
    baseline_settings = baseline.get_scoring_settings(baseline_run)
    candidate_settings = candidate.get_scoring_settings(candidate_run)
    differences = [
        f"{key} was {value} and is {candidate_settings[key]}"
        for key, value in baseline_settings.items()
        if value != candidate_settings[key] and (order or key != "order")
    ]
    return ", ".join(differences) or None


def get_depth_to_judge(rows: Sequence[Row]) -> int | None:
    """Return the depth to judge to resolve the undecided `rows`, or None if there are none."""
    depths = {
        get_judged_depth(parse_measure(row["measure"]))
        for row in rows
        if row["verdict"] == DeltaVerdict.UNDECIDED
    }
    if not depths:
        return None
    # A set measure's depth is the entire run, so it is used only if there is no other depth.
    finite_depths = depths - {EVERY_RANK}
    return max(TOP_DEPTH, *(finite_depths or depths))


def name_baselines(baseline: Any) -> Mapping[str, Any]:
    if is_path(FilteredSource.from_source(baseline).source) or isinstance(baseline, Result):
        return name_runs(baseline)
    return {} if baseline is None else {"baseline": baseline}


def _qualify_duplicate_names(operands: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Prefix each duplicate name with its origin. Raise InputError if duplicates remain."""
    name_counts = Counter(operand.name for operand in operands)
    qualified = [
        replace(operand, name=f"{operand.origin}/{operand.name}")
        if name_counts[operand.name] > 1
        else operand
        for operand in operands
    ]
    if len({operand.name for operand in qualified}) < len(qualified):
        duplicate_name = name_counts.most_common(1)[0][0]
        raise InputError(
            ErrorCode.DUPLICATE_RUN_NAME,
            "Two runs are named {value!r}. Give each run a distinct name.",
            value=duplicate_name,
        )
    return qualified


def _find_baseline(candidate: ComparedRun, baselines: Sequence[ComparedRun]) -> ComparedRun:
    """Return the only baseline, or else the one with the same run name as `candidate`."""
    if len(baselines) == 1:
        return baselines[0]
    for baseline in baselines:
        if baseline.run == candidate.run:
            return baseline
    raise InputError(
        ErrorCode.INCOMPARABLE_RESULTS,
        "The baseline has several runs, and none is named {run!r}. "
        "Provide a baseline with one run, or with runs of the same names.",
        run=candidate.run,
    )


def _read_query_attributes(
    engine: Engine,
    queries: Any,
    settings: Settings,
    evaluator: RunEvaluator | None,
    operands: Sequence[ComparedRun],
    candidate_result: Result,
) -> DataFrame | None:
    """Read slice values and weights from `queries` and from the runs that are not stored."""
    datasets = [operand.dataset for operand in operands if operand.dataset]
    if not datasets and queries is None:
        return None
    has_stored_request_counts = not datasets and candidate_result.manifest.get("weighs_requests")
    if has_stored_request_counts and settings.weight == REQUESTS_COLUMN:
        settings = replace(settings, weight=None)
    qrels = evaluator.qrels if evaluator else None
    attributes = read_attributes(engine, queries, settings, qrels, datasets)
    return attributes.frame if attributes else None


def _select_summary_measures(result: Result, operands: Sequence[ComparedRun]) -> list[str]:
    """Return the measures of `result` that all `operands` have, preferring the requested ones."""
    shared_names = [
        name for name in result.means if all(name in operand.result.means for operand in operands)
    ]
    return [name for name in shared_names if name not in ALWAYS_COMPUTED] or shared_names


def _select_measures(baseline: Result, candidate: Result, settings: Settings) -> list[Measure]:
    """Return `settings.measures`, or by default every measure that both results have."""
    shared_names = [name for name in candidate.means if name in baseline.means]
    relevance_level = candidate.manifest["settings"]["relevance_level"]
    requested_names = [
        normalize_relevance_level(measure, relevance_level).name
        for name in settings.measures
        for measure in parse_measures(name)
    ]
    candidate_names = {row["measure"] for row in candidate.rows}
    available_names = candidate_names & {row["measure"] for row in baseline.rows}
    for name in requested_names:
        if name not in available_names:
            raise InputError(
                ErrorCode.INCOMPARABLE_RESULTS,
                "{measure} is not in both stored results, which share {shared_measures}.",
                measure=name,
                shared_measures=", ".join(shared_names),
            )
    return [parse_measure(name) for name in dict.fromkeys(requested_names or shared_names)]


def _validate_averages(measures: Sequence[Measure], tested_names: set[str], average: str) -> None:
    for measure in measures:
        if measure.name not in tested_names:
            raise InputError(
                ErrorCode.INVALID_MEASURE,
                "{measure} has no {average} average in these results. Remove it, or "
                "{option:average}.",
                measure=measure.name,
                average=average,
            )


def _validate_comparable(baseline: ComparedRun, candidate: ComparedRun) -> None:
    """Raise InputError if the runs differ in scoring settings, qrels or excluded pairs."""
    differences = describe_setting_differences(
        baseline.result, baseline.run, candidate.result, candidate.run
    )
    if differences:
        raise InputError(
            ErrorCode.INCOMPARABLE_RESULTS,
            "{run} cannot be compared with {baseline}: {differences}. "
            "Evaluate both with the same settings.",
            run=candidate.name,
            baseline=baseline.name,
            differences=differences,
        )
    baseline_fingerprint = baseline.result.manifest["qrels"]["fingerprint"]
    if baseline_fingerprint != candidate.result.manifest["qrels"]["fingerprint"]:
        raise InputError(
            ErrorCode.INCOMPARABLE_RESULTS,
            "{run} and {baseline} were scored on different judgments. "
            "Compare the runs themselves, with one {option:qrels}.",
            run=candidate.name,
            baseline=baseline.name,
        )
    if baseline.result.exclusion_fingerprint != candidate.result.exclusion_fingerprint:
        raise InputError(
            ErrorCode.INCOMPARABLE_RESULTS,
            "{run} and {baseline} were scored with different pairs excluded. "
            "Evaluate both with the same {option:exclude}.",
            run=candidate.name,
            baseline=baseline.name,
        )


def _collect_warnings(
    operands: Sequence[ComparedRun], rows: Sequence[Row], measures: Sequence[str]
) -> list[str]:
    """Return the distinct warnings of `operands` and of the comparison itself."""
    warnings = [warning for operand in operands for warning in operand.result.notices]
    if len({operand.result.model_fingerprint for operand in operands}) > 1:
        warnings.append(
            "Model labels are not used to compare runs that were scored on different model labels."
        )
    sorted_rows = sorted(rows, key=lambda row: measures.index(row["measure"]))
    undecided_messages = _describe_undecided_pairs(sorted_rows)
    if undecided_messages and not operands[0].result.judges_non_relevant:
        warnings.append(CLICKS_HINT)
    warnings += undecided_messages
    return list(dict.fromkeys(warnings))


def _describe_undecided_pairs(rows: Sequence[Row]) -> list[str]:
    """Explain the first undecided row of each pair of runs, and how to resolve them."""
    first_rows = {
        (row["run"], row["baseline"]): row
        for row in reversed(rows)
        if row["verdict"] == DeltaVerdict.UNDECIDED
    }
    if not first_rows:
        return []
    messages = [
        f"{run} against {baseline} is undecided in {row['measure']}: {describe_undecided(row)}."
        for (run, baseline), row in reversed(first_rows.items())
    ]
    hint = (
        "To resolve this, judge the pairs that irspark explain lists with --unjudged "
        f"{get_depth_to_judge(rows)}, or provide --model-qrels. If the qrels were not pooled "
        "from either run, as with held-out ratings, --unjudged-as irrelevant (unjudged_as in "
        "Python and TOML) treats unjudged documents as not relevant."
    )
    return [*messages, hint]
