"""The report's worst and best queries, each with its baseline and candidate rankings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.comparison.paired_scores import WORST_QUERY_COUNT
from irspark.dataframe_utils import collect_checked
from irspark.engine import Engine
from irspark.explanation.annotated_ranking import AnnotatedRankings
from irspark.measures.depth import TOP_DEPTH
from irspark.nightly.checks.root_cause import find_baseline
from irspark.nightly.loader import OpenedResult
from irspark.report.html.comparison import ComparisonSection
from irspark.report.html.retrieval import RetrievalPage
from irspark.results.manifest import Row
from irspark.results.retrieval import Result, filter_by_run
from irspark.retrieval.evaluator import RunEvaluator
from irspark.retrieval.replay import has_same_judgments, reload_run, restore_evaluator


class DisplayedRun(NamedTuple):
    title: str
    result: Result
    run: str


class Ranking(NamedTuple):
    """One query's top documents in one run."""

    title: str
    documents: list[Row]


class QueryGroup(NamedTuple):
    """One run's worst or best queries by one criterion."""

    run: str
    baseline: str | None  # None if the criterion is the worst score, not the largest change
    measure: str
    rows: list[Row]
    is_best: bool = False


class WorstQueriesSection:
    """The queries with the largest regressions and gains, and those with the worst scores."""

    def __init__(
        self,
        opened: OpenedResult,
        page: RetrievalPage,
        comparisons: ComparisonSection,
        query_texts: DataFrame | None,
    ) -> None:
        self.opened = opened
        self.page = page
        self.comparisons = comparisons
        self.result: Result = opened.result
        self.query_texts = self.result.frames.get("queries") if query_texts is None else query_texts
        self.has_missing_rankings = False  # This is valid only after `groups` has been computed.

    @property
    def stores_rankings(self) -> bool:
        return "rankings" in self.result.frames

    @cached_property
    def groups(self) -> list[QueryGroup]:
        """Each run's largest regressions and gains, followed by each run's worst scores.

        Every row also has its "text", its "rankings" and the "command" that explains it.
        """
        groups = [group for run in self.page.runs for group in self._find_largest_changes(run)]
        groups += map(self._find_worst_scores, self.page.runs)
        query_ids_by_run: dict[DisplayedRun, set[str]] = defaultdict(set)
        for group in groups:
            for displayed_run in self._list_displayed_runs(group.run):
                query_ids_by_run[displayed_run] |= {row["query_id"] for row in group.rows}
        with self.result.engine.open_scoped_engine() as scoped_engine:
            # The qrels are read only if a displayed run stores no rankings.
            get_evaluator = cache(partial(self._restore_evaluator, scoped_engine))
            rankings_by_run = {
                displayed_run: self._load_rankings(get_evaluator, displayed_run, sorted(query_ids))
                for displayed_run, query_ids in query_ids_by_run.items()
            }
        texts = self._read_query_texts(sorted(set().union(*query_ids_by_run.values())))

        for group in groups:
            rankings = [rankings_by_run[run] for run in self._list_displayed_runs(group.run)]
            for row in group.rows:
                query_id = row["query_id"]
                row["text"] = texts.get(query_id)
                row["rankings"] = [
                    by_query[query_id] for by_query in rankings if query_id in by_query
                ]
                is_explainable = query_id in rankings[-1]
                row["command"] = (
                    self.opened.build_explain_command(query_id) if is_explainable else None
                )
        return groups

    def _list_displayed_runs(self, run: str) -> list[DisplayedRun]:
        """Return the baseline of `run`, if it has one, followed by `run`."""
        if not self.page.gate_record:
            names = dict.fromkeys([self.page.runs[0], run])
            return [DisplayedRun(name, self.result, name) for name in names]
        candidate = DisplayedRun(self.page.gate_record["date"], self.result, run)
        if baseline := self.opened.open_baseline(run):
            record, baseline_result = baseline
            return [DisplayedRun(record["label"], baseline_result, run), candidate]
        return [candidate]

    def _find_largest_changes(self, run: str) -> Iterator[QueryGroup]:
        """Yield the largest regressions of `run` and then its largest gains, if it has any."""
        comparison: Row | None
        if self.page.gate_record:
            baseline = find_baseline(self.page.gate_record, run)
            comparison = {**baseline, "baseline": baseline["label"]} if baseline else None
        else:
            first_rows = (pair.rows[0] for pair in self.comparisons.run_pairs if pair.run == run)
            comparison = next(first_rows, None)
        if not comparison:
            return
        measure = comparison["measure"]
        if comparison.get("weighted"):
            measure = f"weighted {measure}"
        for key in ("worst", "best"):  # Format 1 has no "best".
            if rows := [dict(row) for row in comparison.get(key, [])]:
                yield QueryGroup(run, comparison["baseline"], measure, rows, is_best=key == "best")

    def _find_worst_scores(self, run: str) -> QueryGroup:
        measure = self.page.measures[0]
        value = F.col(self.page.measure_columns[measure])
        worst_first = value.desc() if self.page.is_lower_better(measure) else value.asc()
        rows = (
            filter_by_run(self.result.per_query, run)
            .orderBy(worst_first, F.desc("fn"), "query_id")
            .select("query_id", value.alias("value"), "tp", "fp", "fn")
            .take(WORST_QUERY_COUNT)
        )
        return QueryGroup(run, baseline=None, measure=measure, rows=[row.asDict() for row in rows])

    def _read_query_texts(self, query_ids: Sequence[str]) -> dict[str, str | None]:
        if self.query_texts is None:
            return {}
        selected = self.query_texts.where(F.col("query_id").isin(*query_ids))
        rows = selected.select("query_id", F.substring("text", 1, 300)).collect()
        return {row[0]: row[1] for row in rows}

    def _restore_evaluator(self, scoped_engine: Engine) -> RunEvaluator | None:
        """Return the result's evaluator, or None if its qrels are unreadable or have changed."""
        try:
            evaluator = restore_evaluator(scoped_engine, self.result)
            return evaluator if has_same_judgments(evaluator, self.result) else None
        except Exception:  # The report may be rendered on a machine that cannot read the inputs.
            return None

    def _load_rankings(
        self,
        get_evaluator: Callable[[], RunEvaluator | None],
        displayed_run: DisplayedRun,
        query_ids: Sequence[str],
    ) -> dict[str, Ranking]:
        """Return the ranking of each of `query_ids` that is stored, or that can be replayed."""
        title, result, run = displayed_run
        is_baseline = result is not self.result
        read = self.opened.read_baseline_rankings if is_baseline else self.opened.read_rankings
        stored_rankings = read(run, query_ids, TOP_DEPTH)
        night_date = result.manifest["night"]["date"] if self.page.gate_record else None
        rankings = {
            query_id: Ranking(
                title if stored.date == night_date else f"{stored.date} (this query's baseline)",
                stored.documents,
            )
            for query_id, stored in stored_rankings.items()
            if stored.documents is not None
        }
        if "rankings" in result.frames:
            return rankings
        # A night in format 1, or a result that is not a night, has only its inputs.
        replayed_ids = [
            query_id
            for query_id in query_ids
            if query_id not in stored_rankings or stored_rankings[query_id].date == night_date
        ]
        documents = _replay_documents(get_evaluator(), result, run, replayed_ids)
        if documents is None:
            self.has_missing_rankings |= any(query_id not in rankings for query_id in replayed_ids)
            return rankings
        return rankings | {query_id: Ranking(title, rows) for query_id, rows in documents.items()}


def _replay_documents(
    evaluator: RunEvaluator | None, result: Result, run: str, query_ids: Sequence[str]
) -> dict[str, list[Row]] | None:
    """Return the top documents of each of `query_ids`, or None if `run` cannot be reloaded."""
    with suppress(Exception):
        if evaluator:
            run_evaluator, dataset = reload_run(evaluator, result, run, trusts_snapshot=True)
            rankings = AnnotatedRankings.from_run(run_evaluator, dataset, query_ids)
            top_documents = rankings.annotate_documents(TOP_DEPTH).where(F.col("rank") <= TOP_DEPTH)
            documents: dict[str, list[Row]] = {query_id: [] for query_id in query_ids}
            for row in sorted(collect_checked(top_documents), key=lambda row: row.rank):
                documents[row.query_id].append(row.asDict())
            return documents
    return None
