"""The explanation of one query: its scores and its annotated ranking in each run."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.datasets import LIST_KEY_SEPARATOR, Run
from irspark.datasets.validation import format_example_ids
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError, Interface
from irspark.explanation.annotated_ranking import AnnotatedRankings
from irspark.explanation.stored_ranking import StoredRanking
from irspark.formatting import DisplayTable, escape_control_characters
from irspark.measures.scorer import sort_by_prominence
from irspark.results.retrieval import Result
from irspark.retrieval.evaluator import RunEvaluator, create_evaluator
from irspark.retrieval.inputs import ValidationPolicy
from irspark.retrieval.replay import has_same_judgments, reload_run, restore_evaluator

MAX_ROWS = 100_000


class StoredRun(NamedTuple):
    """One run of a stored result, with what a nightly store has for the explained query."""

    result: Result
    run: str
    ranking: StoredRanking | None = None
    # If set, the run must not be reloaded, and this clause says why.
    no_reload_reason: str | None = None


@dataclass(frozen=True, repr=False)
class Explanation:
    """One query's scores and annotated documents, for one or more runs."""

    query_id: str
    text: str | None
    rows: list[dict[str, Any]]  # run, query_id, rank, doc_id, score, grade, mark
    scores: dict[str, dict[str, float]]  # by run, then by measure
    notices: list[str]

    def build_display_tables(self) -> dict[str, DisplayTable]:
        """Return the tables by title. Each shows the runs side by side."""
        runs = list(self.scores)
        tables = {
            "Scores": self._build_score_table(runs),
            "Ranking": self._build_ranking_table(runs),
        }
        if any(row["rank"] is None for row in self.rows):
            tables["Relevant but missed (FN)"] = self._build_false_negative_table(runs)
        return tables

    def _build_score_table(self, runs: list[str]) -> DisplayTable:
        measures = sort_by_prominence(name for scores in self.scores.values() for name in scores)
        rows = [[measure, *(self.scores[run].get(measure) for run in runs)] for measure in measures]
        return DisplayTable(["measure", *runs], rows, runs)

    def _build_ranking_table(self, runs: list[str]) -> DisplayTable:
        cells_by_rank: dict[int, dict[str, list[Any]]] = {}
        for row in self.rows:
            if row["rank"] is not None:
                cells = [row["doc_id"], row["score"], _format_grade(row["grade"]), row["mark"]]
                cells_by_rank.setdefault(row["rank"], {})[row["run"]] = cells
        empty_cells = [None] * 4
        rows = [
            [rank, *(cell for run in runs for cell in cells_by_rank[rank].get(run, empty_cells))]
            for rank in sorted(cells_by_rank)
        ]
        headers = [header for run in runs for header in (run, "score", "grade", "mark")]
        return DisplayTable(["rank", *headers], rows, runs)

    def _build_false_negative_table(self, runs: list[str]) -> DisplayTable:
        documents_by_run: dict[str, list[list[Any]]] = {run: [] for run in runs}
        for row in self.rows:
            if row["rank"] is None:
                documents_by_run[row["run"]].append([row["doc_id"], _format_grade(row["grade"])])
        rows = [
            [cell for document in documents for cell in document]
            for documents in zip_longest(*documents_by_run.values(), fillvalue=["", ""])
        ]
        return DisplayTable([header for run in runs for header in (run, "grade")], rows, runs)

    @property
    def title(self) -> str:
        return f"Query {self.query_id}" + (f": {self.text}" if self.text else "")

    def __repr__(self) -> str:
        tables = self.build_display_tables()
        sections = [f"{title}\n{table.render('table')}" for title, table in tables.items()]
        return "\n\n".join([escape_control_characters(self.title), *sections])

    def _repr_html_(self) -> str:
        tables = self.build_display_tables()
        sections = "".join(f"<h4>{title}</h4>{table.to_html()}" for title, table in tables.items())
        return f'<h3 dir="auto">{html.escape(self.title)}</h3>{sections}'


def explain_runs(
    engine: Engine,
    qrels: Any,
    runs: Mapping[str, Any],
    settings: Settings,
    *,
    query: str,
    top: int,
    queries: Any,
) -> Explanation:
    """Explain the query with id `query` to rank `top`, in each of `runs`, against `qrels`."""
    with engine.open_scoped_engine() as scoped_engine:
        settings = replace(settings, missing="zero")
        evaluator = create_evaluator(
            scoped_engine, qrels, settings, queries=queries, policy=ValidationPolicy.LENIENT
        )
        loaded_runs = {
            name: (evaluator, dataset) for name, dataset in evaluator.load_runs(runs).items()
        }
        return _build_explanation(loaded_runs, query, top, evaluator.query_texts, warnings=[])


def explain_stored(
    result: Result, stored_runs: Mapping[str, StoredRun], query: str, top: int
) -> Explanation:
    """Explain the query with id `query` in `stored_runs`, against the qrels of `result`.

    `stored_runs` maps a display name to a run, whose result need not be `result`. If the run or
    the qrels cannot be reloaded unchanged, its stored ranking is shown with a warning. Without one,
    the run is skipped with a warning. Raise InputError if that leaves no run of `result`, unless
    `result` stores rankings.
    """
    stores_rankings = "rankings" in result.frames
    with result.engine.open_scoped_engine() as scoped_engine:
        warnings: list[str] = []
        evaluator = _restore_usable_evaluator(scoped_engine, result, stores_rankings, warnings)
        loaded_runs: dict[str, tuple[RunEvaluator, Run] | StoredRanking] = {}
        reload_errors = []
        for name, stored_run in stored_runs.items():
            reason = stored_run.no_reload_reason
            if evaluator and not reason:
                try:
                    loaded_runs[name] = reload_run(
                        evaluator, stored_run.result, stored_run.run, trusts_snapshot=True
                    )
                    continue
                except InputError as error:
                    if not stored_run.ranking:
                        reload_errors.append(_build_reload_error(name, error))
                        continue
                    cause = error.render(Interface.COMMAND_LINE).removesuffix(".")
                    reason = f"the run cannot be reloaded unchanged: {cause}"
            if not stored_run.ranking:
                warnings.append(f"{name} is omitted because the store lacks this query for it.")
                continue
            loaded_runs[name] = stored_run.ranking
            if reason:
                warnings.append(f"{name} shows what its night stored, because {reason}.")
        if stores_rankings and not loaded_runs:
            raise InputError(
                ErrorCode.UNKNOWN_QUERY,
                "This night stored no query {query!r}. It has ids such as {examples}.",
                query=query,
                examples=_format_stored_ids(result),
            )
        if not (stores_rankings or any(stored_runs[name].result is result for name in loaded_runs)):
            raise reload_errors[-1]
        warnings += [error.render(Interface.COMMAND_LINE) for error in reload_errors]
        if any(isinstance(loaded_run, StoredRanking) for loaded_run in loaded_runs.values()):
            warnings.append(
                "A stored ranking has the grades and measure values of its own night. It has no "
                "retrieval scores, and does not list the relevant documents that it missed."
            )
        return _build_explanation(loaded_runs, query, top, result.frames.get("queries"), warnings)


def _restore_usable_evaluator(
    engine: Engine, result: Result, stores_rankings: bool, warnings: list[str]
) -> RunEvaluator | None:
    """Return the evaluator of `result`, appending to `warnings` if its qrels are not unchanged.

    In that case, return None if `stores_rankings` is set.
    """
    try:
        evaluator = restore_evaluator(engine, result)
        if has_same_judgments(evaluator, result):
            return evaluator
        problem = "The judgments have changed since the evaluation."
    except InputError as error:
        if not stores_rankings:
            raise
        problem = f"The judgments cannot be reloaded: {error.render(Interface.COMMAND_LINE)}"
    if stores_rankings:
        warnings.append(f"{problem} The stored rankings and scores are shown.")
        return None
    warnings.append(f"{problem} These marks and scores use the current judgments.")
    return evaluator


def _format_stored_ids(result: Result) -> str:
    rows = result.per_query.select("query_id").distinct().orderBy("query_id").take(3)
    return ", ".join(repr(row.query_id) for row in rows)


def _list_stored_warnings(name: str, ranking: StoredRanking, depth: int) -> list[str]:
    """Return the warnings on what `ranking`, which was read down to rank `depth`, omits."""
    if ranking.documents is None:
        return [f"{name}: its night stored scores, but no ranking."]
    if not ranking.length:
        return [f"{name} did not answer this query."]
    warnings = []
    if ranking.list_count > 1:
        warnings.append(
            f"{name}: the scores cover all requests for this query. The ranking is the worst of "
            f"its {ranking.list_count:,} distinct lists."
        )
    last_rank = max((document["rank"] for document in ranking.documents), default=0)
    if last_rank < ranking.length:
        hint = (
            "--top shows more, down to ranking_depth"
            if last_rank == depth
            else "no more were stored"
        )
        warnings.append(f"{name}: {last_rank:,} of {ranking.length:,} ranks are shown; {hint}.")
    return warnings


def _build_reload_error(run_name: str, error: InputError) -> InputError:
    return InputError(
        error.code,
        "{run_name} is omitted because it cannot be reloaded unchanged: {cause}",
        **{**error.details, "run_name": run_name, "cause": error.message},
    )


def _build_explanation(
    loaded_runs: Mapping[str, tuple[RunEvaluator, Run] | StoredRanking],
    query_id: str,
    depth: int,
    query_texts: DataFrame | None,
    warnings: list[str],
) -> Explanation:
    """Score and annotate `query_id` in each of `loaded_runs`, appending to `warnings`."""
    rows = []
    scores = {}
    for name, loaded_run in loaded_runs.items():
        if isinstance(loaded_run, StoredRanking):
            scores[name] = loaded_run.scores
            rows += [{"run": name, **document} for document in loaded_run.documents or []]
            warnings += _list_stored_warnings(name, loaded_run, depth)
            continue
        full_evaluator, dataset = loaded_run
        rankings = AnnotatedRankings.from_run(full_evaluator, dataset, [query_id])
        evaluator, run = rankings.evaluator, rankings.run
        if not evaluator.qrels.frame.count():
            raise InputError(
                ErrorCode.UNKNOWN_QUERY,
                "{source}: has no judgment for query {query!r}. It has ids such as {examples}.",
                source=full_evaluator.qrels.source_name,
                query=query_id,
                examples=format_example_ids(full_evaluator.qrels, "query"),
            )
        scored = evaluator.score_judgments(run, rankings.judgments, evaluator.build_scorer(run))
        scores[name] = {
            row["measure"]: int(row["value"]) if row["average"] == "sum" else row["value"]
            for row in scored.metrics.rows
            if row["average"] in ("macro", "sum")
        }
        if not rankings.list_keys:
            warnings.append(f"{name} did not answer this query.")
        elif run.has_requests:
            request_id = rankings.list_keys[0].partition(LIST_KEY_SEPARATOR)[0]
            warnings.append(
                f"{name}: the scores cover all requests for this query. The ranking is that of the "
                f"worst request, {request_id!r}. To show another, filter the run."
            )
        documents = (
            rankings.annotate_documents(depth)
            .orderBy(F.asc_nulls_last("rank"), F.desc("grade"), "doc_id")
            .limit(2 * MAX_ROWS)
        )
        rows += [{"run": name, **row.asDict()} for row in documents.toLocalIterator()]
        result_count = scored.diagnostics.compute_coverage()["results"]
        if result_count > depth and not run.has_requests:
            warnings.append(
                f"{name}: below rank {depth:,} of {result_count:,}, "
                "only relevant documents are shown. --top shows more."
            )
    return Explanation(query_id, _find_query_text(query_texts, query_id), rows, scores, warnings)


def _find_query_text(query_texts: DataFrame | None, query_id: str) -> str | None:
    if query_texts is None:
        return None
    rows = query_texts.where(F.col("query_id") == query_id).take(1)
    return rows[0].text if rows else None


def _format_grade(grade: float | None) -> str:
    return "" if grade is None else f"{grade:g}"
