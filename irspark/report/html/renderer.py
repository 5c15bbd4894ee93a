"""The entry points that open a result, render its HTML report and write it."""

import datetime
import logging
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from pyspark.sql import DataFrame

from irspark.comparison.attribution import CAUSE_DESCRIPTIONS
from irspark.config.options import Settings
from irspark.datasets import read_queries
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.formatting import SEVERITIES, format_cell, format_p_value
from irspark.nightly.loader import OpenedResult
from irspark.nightly.store.repository import Commit, Store
from irspark.paths import Location, join_path
from irspark.report.html.classification import ClassificationPage
from irspark.report.html.comparison import ComparisonSection
from irspark.report.html.retrieval import RetrievalPage
from irspark.report.html.trend import plot_trends
from irspark.report.html.worst_queries import WorstQueriesSection
from irspark.results.base import BaseResult
from irspark.results.classification import Classification
from irspark.results.output_target import SingleFile
from irspark.results.retrieval import Result
from irspark.storage import Storage, locate_path
from irspark.threshold_selection.plot import COLOURS

log = logging.getLogger("irspark")

# An existing file is overwritten only if it matches this pattern.
_REPORT_SIGNATURE = rb'(?i)\s*<!doctype html>.{0,500}<meta name="generator" content="irspark">'


def write_report_file(
    engine: Engine,
    source: Result | Classification | Location,
    output: Location,
    date: str | datetime.date | None,
    queries: Any,
) -> None:
    """Write the report of a result, a result directory, or the night `date` of a store."""
    storage, path = locate_path(engine, output)
    report_file = _prepare_report_file(storage, path, display_path=output)
    opened = OpenedResult.from_source(engine, source, date)
    result = opened.result
    if isinstance(result, Classification):
        if queries is not None:
            raise InputError(
                ErrorCode.UNUSED_OPTION,
                "{option:queries} would have no effect on a classifier's result. Remove it.",
            )
        page = ClassificationPage(result)
        report_file.write(_render_template("classification.html", result, page=page))
        return
    with engine.open_scoped_engine() as scoped_engine:
        query_texts = (
            None if queries is None else read_queries(scoped_engine, queries, Settings()).frame
        )
        report_file.write(_render_retrieval_report(opened, query_texts))


def write_commit_report(store: Store, commit: Commit) -> None:
    """Write the report of `commit`, which is about to be published, in its attempt directory."""
    path = join_path(store.get_attempt_directory(commit.attempt), "report.html")
    report_file = _prepare_report_file(store.storage, path, display_path=path)
    opened = OpenedResult.from_commit(store, commit)
    report_file.write(_render_retrieval_report(opened, query_texts=None))


def _prepare_report_file(storage: Storage, path: str, display_path: Location) -> SingleFile:
    return SingleFile(storage, path, display_path, "report", _REPORT_SIGNATURE)


def _render_retrieval_report(opened: OpenedResult, query_texts: DataFrame | None) -> bytes:
    log.info("Rendering the report")
    page = RetrievalPage(opened.result)
    comparisons = ComparisonSection(page)
    worst_queries = WorstQueriesSection(opened, page, comparisons, query_texts)
    return _render_template(
        "retrieval.html",
        opened.result,
        page=page,
        comparisons=comparisons,
        worst_queries=worst_queries,
        cause_sentences=comparisons.describe_cause(),
        trends=plot_trends(opened, page),
        commit=opened.commits[-1] if opened.commits else None,
        severities=SEVERITIES,
        cause_descriptions=CAUSE_DESCRIPTIONS,
    )


def _read_template(name: str) -> str:
    """Read a file of templates/ as a package resource, which also works from a zip archive."""
    return files("irspark.report.html").joinpath(f"templates/{name}").read_text(encoding="utf-8")


def _render_template(template_name: str, result: BaseResult, **context: Any) -> bytes:
    environment = Environment(
        loader=FunctionLoader(_read_template),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": format_cell,
        # Adding 0.0 turns a rounded -0.0 into 0.0.
        "score": lambda value: f"{round(value, 4) + 0.0:.4f}",
        "signed": lambda value: f"{round(value, 4) + 0.0:+.4f}".replace("-", "\N{MINUS SIGN}"),
        "integer": "{:,.0f}".format,
        "percent": "{:.1%}".format,
        "p_value": format_p_value,
    }
    page = environment.get_template(template_name).render(
        manifest=result.manifest, colours=COLOURS, stylesheet=_read_template("page.css"), **context
    )
    return page.encode()
