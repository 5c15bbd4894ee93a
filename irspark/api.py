"""The Python interface. Each function resolves the session, and calls one pipeline.

Pipelines are imported on first use, so that `evaluate` on a cluster needs neither SciPy nor
Matplotlib, and so that the command line starts quickly.
"""

from __future__ import annotations

import datetime
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from irspark.config.declaration import Stage
from irspark.config.options import (
    EXPLAIN_OPTIONS,
    POOLING_OPTIONS,
    QRELS_READ_OPTIONS,
    RUN_READ_OPTIONS,
    TABLE_THRESHOLD_OPTIONS,
    THRESHOLD_OPTIONS,
    ClassificationSettings,
    ComparisonOptions,
    Settings,
    SignificanceOptions,
)
from irspark.config.validators import (
    build_unused_error,
    validate_boolean,
    validate_positive_integer,
)
from irspark.errors import ErrorCode, InputError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from typing_extensions import Unpack

    from irspark.comparison.result import Comparison
    from irspark.config import keywords
    from irspark.engine import Engine
    from irspark.explanation.query import Explanation
    from irspark.nightly.store.repository import Commit, Store
    from irspark.paths import Location
    from irspark.results.classification import Classification
    from irspark.results.retrieval import Result
    from irspark.retrieval.evaluator import RunEvaluator
    from irspark.threshold_selection.result import Tradeoff

log = logging.getLogger("irspark")

# A path, `table:NAME`, a Spark DataFrame, or a table in memory: PyArrow, pandas, Polars, a dict or
# a list. `{"source": ..., "where": ...}` filters any of these.
Source: TypeAlias = Any
Measures: TypeAlias = "str | Sequence[Any] | None"  # names, or ir_measures objects


def evaluate(
    qrels: Source,
    run: Source,
    measures: Measures = None,
    *,
    queries: Source = None,
    model_qrels: Source = None,
    output: Location | None = None,
    overwrite: bool = False,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.EvaluateOptions],
) -> Result:
    """Score runs against relevance judgments.

    Args:
        qrels: The judgments: a query, a document and a grade in each row.
        run: A system's results, a list of such runs, or a dict of them by name.
        measures: Names such as "nDCG@10". The default is AP, RR, nDCG@10, P@10 and R@100.
        queries: A table of query attributes, for `by` and `weight`.
        model_qrels: A model's labels, which are scored apart from `qrels`.
        output: A directory to write the result to.
        overwrite: Whether to replace an earlier result in `output`.
        spark: The session. The default is that of the DataFrames, then the active one, and then
            the local engine. It is neither stopped nor reconfigured.
        **options: The options in docs/reference/options.md, such as `relevance_level=2`.

    Returns:
        The per-query scores and their averages. Its warnings are also logged.

    Raises:
        InputError: If an input or an option is invalid.

    Example:
        >>> evaluate({"q": {"a": 1}}, {"q": ["b", "a"]}, ["RR"])["RR"]
        0.5
    """
    from irspark.datasets.run_names import name_runs
    from irspark.engine import resolve_engine
    from irspark.retrieval.pipeline import run_evaluation

    settings = Settings.from_options({**options, "measures": measures})
    runs = name_runs(run)
    sources = qrels, *runs.values(), queries, model_qrels, settings.exclude
    result = run_evaluation(
        resolve_engine(*sources, spark=spark),
        qrels,
        runs,
        settings,
        queries=queries,
        model_qrels=model_qrels,
        output=output,
        overwrite=overwrite,
    )
    log_warnings(result.notices)
    return result


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Evaluator:
    """Qrels and options that are prepared once, for scoring many runs.

    The arguments are those of `evaluate`. The constructor validates the options and reads nothing.
    The first call of `evaluate` reads the qrels, and later calls reuse them. If their files change
    after that, `evaluate` raises InputError.

    Example:
        >>> evaluator = Evaluator({"q": {"a": 1}}, ["RR"])
        >>> [evaluator.evaluate({"q": ranking})["RR"] for ranking in (["a"], ["b", "a"])]
        [1.0, 0.5]
    """

    qrels: Source
    settings: Settings
    queries: Source
    model_qrels: Source
    spark: SparkSession | None

    def __init__(
        self,
        qrels: Source,
        measures: Measures = None,
        *,
        queries: Source = None,
        model_qrels: Source = None,
        spark: SparkSession | None = None,
        **options: Unpack[keywords.EvaluateOptions],
    ) -> None:
        settings = Settings.from_options({**options, "measures": measures})
        vars(self).update(
            qrels=qrels, settings=settings, queries=queries, model_qrels=model_qrels, spark=spark
        )

    def evaluate(self, run: Source) -> Result:
        """Score a run, a list of runs or a dict of them by name, as `irspark.evaluate` does."""
        from irspark.datasets.run_names import name_runs
        from irspark.engine import resolve_engine

        # Each result has its own engine, so that releasing it leaves the prepared qrels cached.
        engine = resolve_engine(spark=self._run_evaluator.engine.spark)
        evaluator = replace(self._run_evaluator, engine=engine)
        with engine.open_cache_scope() as pin_scope:
            runs = evaluator.load_runs(name_runs(run), pin_scope=pin_scope)
            result = evaluator.evaluate_datasets(runs)
        log_warnings(result.notices)
        return result

    def release(self) -> None:
        """Free the cached qrels. A later `evaluate` reads them again."""
        if evaluator := vars(self).pop("_run_evaluator", None):
            evaluator.engine.cache_scope.release()

    @cached_property
    def _run_evaluator(self) -> RunEvaluator:
        from irspark.engine import resolve_engine
        from irspark.retrieval.evaluator import create_evaluator

        sources = self.qrels, self.queries, self.model_qrels, self.settings.exclude
        return create_evaluator(
            resolve_engine(*sources, spark=self.spark),
            self.qrels,
            self.settings,
            queries=self.queries,
            model_qrels=self.model_qrels,
        )


def classify(
    table: Source,
    *,
    output: Location | None = None,
    overwrite: bool = False,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.ClassifyOptions],
) -> Classification:
    """Score a classifier.

    Args:
        table: A true label in each row, with a predicted class or a score.
        output: A directory to write the result to.
        overwrite: Whether to replace an earlier result in `output`.
        spark: The session, as for `evaluate`.
        **options: The classifier's options in docs/reference/options.md.

    Returns:
        The confusion matrix, and the metrics of each class with their confidence intervals.
    """
    from irspark.classification.pipeline import run_classification
    from irspark.engine import resolve_engine

    settings = ClassificationSettings.from_options(options)
    engine = resolve_engine(table, spark=spark)
    result = run_classification(engine, table, settings, output=output, overwrite=overwrite)
    log_warnings(result.notices)
    return result


def compare(
    baseline: Source,
    run: Source,
    qrels: Source = None,
    measures: Measures = None,
    *,
    queries: Source = None,
    model_qrels: Source = None,
    all_pairs: bool = False,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.CompareOptions],
) -> Comparison:
    """Test whether runs differ significantly from a baseline.

    Args:
        baseline: A run, a Result, or a result's directory. With `all_pairs` it may be None.
        run: The same, or a list or dict of several.
        qrels: The judgments, which are needed unless every operand is already scored.
        measures: The measures to test, as for `evaluate`.
        queries: A table of query attributes, for `by` and `weight`.
        model_qrels: A model's labels, which may settle an undecided verdict.
        all_pairs: Whether to test every run against every other.
        spark: The session, as for `evaluate`.
        **options: The options of `evaluate`, and those of the significance test: `test`, `alpha`,
            `resamples`, `unjudged_as` and `average`. See docs/reference/options.md.

    Returns:
        Each change, with its interval, its corrected p-value and its verdict.
    """
    from irspark.comparison.pipeline import compare_sources, name_baselines
    from irspark.datasets.run_names import name_runs
    from irspark.engine import resolve_engine
    from irspark.results.retrieval import Result

    runs = name_runs(run)
    sources = [
        source.per_query if isinstance(source, Result) else source
        for source in (baseline, *runs.values())
    ]
    test_names = SignificanceOptions.list_names(Stage.TEST_SIGNIFICANCE)
    test_names += ComparisonOptions.list_names()
    return compare_sources(
        baselines=name_baselines(baseline),
        runs=runs,
        qrels=qrels,
        queries=queries,
        model_qrels=model_qrels,
        options={**_omit_keys(options, test_names), "measures": measures},
        testing=SignificanceOptions.from_matching_keys(options),
        all_pairs=validate_boolean("all_pairs", all_pairs),
        average=ComparisonOptions.from_matching_keys(options).average,
        engine=resolve_engine(qrels, model_qrels, *sources, spark=spark),
    )


def thresholds(
    qrels: Source = None,
    run: Source = None,
    *,
    table: Source = None,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.ThresholdOptions],
) -> Tradeoff:
    """Count TP, FP and FN at every score threshold, and select the best threshold.

    Args:
        qrels: The judgments. With no `run`, this is taken to be a classifier's table.
        run: A run, or a list or dict of several.
        table: A classifier's table with scores, in place of `qrels` and `run`.
        spark: The session, as for `evaluate`.
        **options: How to select the best threshold, which by default has the highest F1: `beta`,
            `min_precision`, `min_recall`, `confidence` and `by_rank`. Also the options for reading
            the inputs. See docs/reference/options.md.

    Returns:
        The whole curve, and the best point of each run.
    """
    from irspark.datasets.run_names import name_runs
    from irspark.engine import resolve_engine
    from irspark.threshold_selection import pipeline
    from irspark.threshold_selection.objective import Objective

    objective = Objective.from_matching_keys(options)
    input_options = _omit_keys(options, Objective.list_names())
    if run is None and table is None:
        qrels, table = None, qrels
    if (table is None) == (qrels is None) or (qrels is None) != (run is None):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS, "Give either a classifier's table, or qrels and a run."
        )
    if table is not None:
        table_settings = ClassificationSettings.from_options(input_options, TABLE_THRESHOLD_OPTIONS)
        engine = resolve_engine(table, spark=spark)
        return pipeline.select_classifier_threshold(engine, table, table_settings, objective)
    runs = name_runs(run)
    settings = Settings.from_options(input_options, THRESHOLD_OPTIONS)
    engine = resolve_engine(qrels, *runs.values(), spark=spark)
    return pipeline.select_run_thresholds(engine, qrels, runs, settings, objective)


def explain(
    qrels: Source,
    run: Source = None,
    query: str | int | None = None,
    *,
    date: str | datetime.date | None = None,
    top: int = 100,
    queries: Source = None,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.ExplainOptions],
) -> Explanation:
    """Show one query's ranking, with each document marked TP, FP, unjudged or FN.

    Args:
        qrels: The judgments. With no `run`, this is a Result, its directory or a nightly store.
        run: A run, or a list or dict of several.
        query: The query's id.
        date: The night of a store, which is shown beside its baseline. The default is the latest.
        top: How many documents to show. Relevant ones further down are shown too.
        queries: A table with the queries' texts.
        spark: The session, as for `evaluate`.
        **options: The options for reading and scoring, in docs/reference/options.md.

    Returns:
        The marked documents and the query's scores, for each run.
    """
    from irspark.datasets.run_names import name_runs
    from irspark.engine import resolve_engine
    from irspark.explanation.query import MAX_ROWS, explain_runs
    from irspark.nightly.loader import OpenedResult, explain_opened_result

    top = min(validate_positive_integer("top", top), MAX_ROWS)
    if query is None:
        raise InputError(ErrorCode.MISSING_OPTION, "{option:query} is required.")
    if run is None:
        _reject_option("queries", queries)
        Settings.from_options(options, used=())  # A result has its own settings.
        opened = OpenedResult.from_source(_resolve_result_engine(qrels, spark=spark), qrels, date)
        return explain_opened_result(opened, str(query), top)
    _reject_option("date", date)
    runs = name_runs(run)
    settings = Settings.from_options(options, EXPLAIN_OPTIONS)
    engine = resolve_engine(qrels, *runs.values(), spark=spark)
    return explain_runs(engine, qrels, runs, settings, query=str(query), top=top, queries=queries)


def unjudged(
    qrels: Source,
    run: Source,
    k: int,
    *,
    queries: Source = None,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.UnjudgedOptions],
) -> DataFrame:
    """List the documents to judge next: those among any run's first `k` that have no grade.

    Args:
        qrels: The judgments so far.
        run: A run, or a list or dict of several.
        k: How many of each query's first documents to consider.
        queries: A table with the queries' texts.
        spark: The session, as for `evaluate`.
        **options: The options for reading the inputs. `audit` keeps only the audited queries.

    Returns:
        The columns `query_id`, `doc_id`, the best `rank`, the number of `runs`, and `text`.
    """
    from irspark.datasets.run_names import name_runs
    from irspark.engine import resolve_engine
    from irspark.retrieval.pooling import pool_unjudged_pairs

    runs = name_runs(run)
    depth = validate_positive_integer("k", k)
    settings = Settings.from_options(options, POOLING_OPTIONS)
    engine = resolve_engine(qrels, *runs.values(), spark=spark)
    return pool_unjudged_pairs(engine, qrels, runs, depth, queries, settings)


def convert(
    output: Location,
    *,
    qrels: Source = None,
    run: Source = None,
    overwrite: bool = False,
    spark: SparkSession | None = None,
    **options: Unpack[keywords.ConvertOptions],
) -> int:
    """Validate either `qrels` or `run`, and write it as Parquet with the standard columns.

    Args:
        output: The directory to write.
        qrels: The judgments to convert.
        run: The run to convert.
        overwrite: Whether to replace an earlier converted table in `output`.
        spark: The session, as for `evaluate`.
        **options: The options for reading that input, in docs/reference/options.md.

    Returns:
        The number of rows written.
    """
    from irspark.engine import resolve_engine
    from irspark.retrieval.conversion import convert_source

    if (qrels is None) == (run is None):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "Convert one table at a time. Give either {option:qrels} or {option:run}.",
        )
    used = QRELS_READ_OPTIONS if run is None else RUN_READ_OPTIONS
    settings = Settings.from_options(options, used)
    engine = resolve_engine(qrels, run, spark=spark)
    return convert_source(engine, qrels, run, settings, output, overwrite)


def load(path: Location, *, spark: SparkSession | None = None) -> Result | Classification:
    """Open the directory that `evaluate` or `classify` wrote.

    Args:
        path: The result's directory.
        spark: The session, as for `evaluate`.
    """
    from irspark.engine import resolve_engine
    from irspark.results.result_directory import read_result

    return read_result(resolve_engine(spark=spark), path)


def write_report(
    source: Result | Classification | Location,
    output: Location = "report.html",
    *,
    date: str | datetime.date | None = None,
    queries: Source = None,
    spark: SparkSession | None = None,
) -> None:
    """Write a self-contained HTML report. It replaces an earlier report, and no other file.

    Args:
        source: A result, its directory, or a nightly store.
        output: The file to write.
        date: The night of a store. The default is the latest.
        queries: A table with the queries' texts, if the result has none.
        spark: The session, as for `evaluate`.
    """
    from irspark.report.html.renderer import write_report_file

    engine = _resolve_result_engine(source, queries, spark=spark)
    write_report_file(engine, source, output, date, queries)


def run_nightly(
    config: Location | Mapping[str, Any],
    day: str | datetime.date,
    *,
    spark: SparkSession | None = None,
) -> dict[str, Any]:
    """Evaluate one night, check it against earlier ones, and publish it to the store.

    Args:
        config: A TOML file, or a dict of its keys, in which a source may be any table.
        day: The night's date, which fills in `{date}` in the config's paths and filters.
        spark: The session, as for `evaluate`.

    Returns:
        The verdict, as `irspark gate --format json` prints it.
    """
    from irspark.engine import resolve_engine
    from irspark.nightly.config import NightlyConfig
    from irspark.nightly.dates import parse_date
    from irspark.nightly.job import publish_evaluation

    nightly_config = NightlyConfig.read(config)
    sources = *nightly_config.runs.values(), *nightly_config.sources.values()
    engine = resolve_engine(*sources, spark=spark)
    return publish_evaluation(engine, nightly_config, parse_date(day), write_nightly_report)


def write_nightly_report(store: Store, commit: Commit) -> None:
    """The nightly job's callback. A cluster without Jinja2 and Matplotlib fails only here."""
    from irspark.report.html.renderer import write_commit_report

    write_commit_report(store, commit)


def log_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        log.warning("%s", message)


def _resolve_result_engine(source: Any, *inputs: Source, spark: SparkSession | None) -> Engine:
    """Return the engine of `source` if it is a result in memory, or else as for `inputs`."""
    from irspark.engine import resolve_engine
    from irspark.results.base import BaseResult

    return source.engine if isinstance(source, BaseResult) else resolve_engine(*inputs, spark=spark)


def _reject_option(name: str, value: Any) -> None:
    if value is not None:
        raise build_unused_error(name)


def _omit_keys(options: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in keys}
