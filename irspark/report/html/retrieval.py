"""The scores in a retrieval report. Each section's size is bounded for any number of queries."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pyspark.sql import Row as SparkRow
from pyspark.sql import functions as F

from irspark.config.options import SignificanceOptions
from irspark.datasets.query_attributes import REQUESTS_COLUMN
from irspark.measures.parser import parse_measure
from irspark.measures.scorer import sort_by_prominence
from irspark.nightly.annotation_queue import PAIRS_DIRECTORY, describe_next_step
from irspark.nightly.baselines.comparison import describe_baseline
from irspark.nightly.checks.results import describe_basis
from irspark.report import charts
from irspark.report.charts import Chart, CutoffPoint
from irspark.report.gate.text import describe_pass_basis
from irspark.results.retrieval import Result
from irspark.stats.paired_tests import compute_t_interval
from irspark.threshold_selection.plot import COLOURS

MAX_RUNS = len(COLOURS)
MAX_MEASURES = 40
MAX_SLICES = 30
_MAX_SLICE_COLUMNS = 10
_MAX_CHARTED_MEASURES = 4
_BIN_COUNT = 10


class ScoreCell(NamedTuple):
    """One run's means of one measure."""

    mean: float
    margin: float | None  # half the width of the confidence interval
    weighted_mean: float | None


@dataclass(frozen=True)
class SliceRow:
    """One run's means in one slice."""

    slice_value: str
    run: str
    query_count: int
    means: dict[tuple[str, str], float] = field(default_factory=dict)  # by measure and average


class SliceTable(NamedTuple):
    """The largest slices of one column."""

    column: str
    is_truncated: bool
    rows: list[SliceRow]


class RetrievalPage:
    """The values of one result that templates/retrieval.html renders."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.runs = result.runs[:MAX_RUNS]
        self.gate_record = result.manifest.get("night")  # None unless the nightly job wrote it
        checks = self.gate_record["checks"] if self.gate_record else []
        checked_measures = [check["measure"] for check in checks if check["measure"]]
        measures = dict.fromkeys([*checked_measures, *sort_by_prominence(result.means)])
        self.measures = list(measures)[:MAX_MEASURES]
        self.charted_measures = self.measures[:_MAX_CHARTED_MEASURES]
        self.measure_columns = result.means  # each measure's column in `result.per_query`
        self.query_counts = {row["run"]: row["queries"] for row in result.rows}
        self.values = {
            (row["run"], row["measure"], row["average"]): row["value"] for row in result.rows
        }

    @property
    def best_run(self) -> str:
        """The run with the best macro average of the first measure."""
        measure = self.measures[0]
        select_best = min if self.is_lower_better(measure) else max
        return select_best(self.runs, key=lambda run: self.values[run, measure, "macro"])

    @property
    def weight_column(self) -> str | None:
        column: str | None = self.result.manifest["settings"]["weight"]
        return column

    @staticmethod
    def is_lower_better(measure: str) -> bool:
        return parse_measure(measure).family.lower_is_better

    def describe_pass_basis(self) -> str | None:
        """Return a phrase such as "on an audit" if the night's pass rests on such labels."""
        assert self.gate_record
        basis = describe_basis(self.gate_record["checks"])
        return describe_pass_basis(self.gate_record["verdict"], basis)

    def describe_baselines(self) -> list[str]:
        assert self.gate_record
        baselines = self.gate_record["baselines"][: 2 * MAX_RUNS]
        return [description for description in map(describe_baseline, baselines) if description]

    def list_gate_notes(self) -> list[str]:
        """Return the gate's notes, preceded by the next step if a check is undecided."""
        assert self.gate_record
        notes = []
        if any(check["status"] == "undecided" for check in self.gate_record["checks"]):
            pair_count = self.gate_record.get("pairs_to_judge", 0)
            notes.append(
                describe_next_step(pair_count, f"this night's {PAIRS_DIRECTORY} directory")
            )
        return [*notes, *self.gate_record.get("notes", [])[:MAX_RUNS]]

    def list_warnings(self) -> list[str]:
        """Return the result's warnings, merging those that apply to every run into one."""
        runs, warnings = self.result.runs, self.result.notices
        messages_by_run = [
            [text.removeprefix(f"{run}: ") for text in warnings if text.startswith(f"{run}: ")]
            for run in runs
        ]
        shared_messages = [
            message
            for message in messages_by_run[0]
            if len(runs) > 1 and all(message in messages for messages in messages_by_run)
        ]
        other_warnings = [text for text in warnings if not text.endswith(tuple(shared_messages))]
        return [*other_warnings, *(f"Every run: {message}" for message in shared_messages)]

    def build_score_rows(self) -> list[tuple[str, list[ScoreCell]]]:
        """Return each measure with one cell for each run."""
        return [
            (measure, [self._build_score_cell(run, measure) for run in self.runs])
            for measure in self.measures
        ]

    def plot_curves(self) -> list[Chart]:
        """Return the charts of precision and recall at each rank cutoff."""
        curves = [self._compute_curve(run) for run in self.runs]
        title = "Precision against recall, with one point per rank cutoff"
        curve_charts = [Chart(title, charts.plot_precision_recall(curves))]
        if any(len(points) > 1 for points in curves):
            curve_charts.append(
                Chart("Precision and recall by rank cutoff", charts.plot_by_cutoff(curves))
            )
        return curve_charts

    def plot_distributions(self) -> list[Chart]:
        """Return a histogram of the per-query scores of each charted measure."""
        return [self._plot_distribution(measure) for measure in self.charted_measures]

    def build_slice_tables(self) -> list[SliceTable]:
        """Return a table for each slice column, with the largest slices first."""
        stored_slices = self.result.tables.get("slices")
        if stored_slices is None:
            return []
        rows_by_column: dict[str, dict[tuple[str, str], SliceRow]] = {}
        for row in stored_slices.to_pylist():
            if row["average"] in ("macro", "weighted") and row["run"] in self.runs:
                column_rows = rows_by_column.setdefault(row["by"], {})
                key = row["slice"], row["run"]
                if key not in column_rows:
                    column_rows[key] = SliceRow(row["slice"], row["run"], row["queries"])
                column_rows[key].means[row["measure"], row["average"]] = row["value"]
        max_rows = MAX_SLICES * len(self.runs)
        tables = []
        for column, column_rows in list(rows_by_column.items())[:_MAX_SLICE_COLUMNS]:
            rows = sorted(column_rows.values(), key=lambda row: (-row.query_count, row.slice_value))
            tables.append(SliceTable(column, len(rows) > max_rows, rows[:max_rows]))
        return tables

    @cached_property
    def _run_statistics(self) -> dict[str, SparkRow]:
        """By run, its greatest `depth` and each measure's `sd_*`, `min_*` and `max_*`."""
        per_query = self.result.per_query
        request_count = (
            F.greatest(REQUESTS_COLUMN, F.lit(1)) if REQUESTS_COLUMN in per_query.columns else 1
        )
        depth = F.max(F.ceil((F.col("tp") + F.col("fp")) / request_count)).alias("depth")
        columns = [self.measure_columns[measure] for measure in self.measures]
        aggregates = [
            aggregate(column).alias(f"{prefix}_{column}")
            for column in columns
            for prefix, aggregate in (("sd", F.stddev_samp), ("min", F.min), ("max", F.max))
        ]
        return {row.run: row for row in per_query.groupBy("run").agg(depth, *aggregates).collect()}

    def _build_score_cell(self, run: str, measure: str) -> ScoreCell:
        query_count = self.query_counts[run]
        mean = self.values[run, measure, "macro"]
        standard_deviation = self._run_statistics[run][f"sd_{self.measure_columns[measure]}"] or 0
        standard_error = standard_deviation / math.sqrt(query_count)
        _, high = compute_t_interval(mean, standard_error, query_count, SignificanceOptions().alpha)
        return ScoreCell(
            mean=mean,
            margin=None if high is None else high - mean,
            weighted_mean=self.values.get((run, measure, "weighted")),
        )

    def _compute_curve(self, run: str) -> list[CutoffPoint]:
        """Return a point for each stored cutoff that truncates `run`, and one for all of `run`."""
        tp, fp, fn = (self.values[run, name, "sum"] for name in ("tp", "fp", "fn"))
        stored_cutoffs = self.result.manifest["runs"][run]["curve"]
        cutoffs = [cutoff for cutoff in stored_cutoffs if cutoff["retrieved"] < tp + fp]
        depth = max(self._run_statistics[run].depth, 1, *(cutoff["rank"] + 1 for cutoff in cutoffs))
        return [
            CutoffPoint(
                rank=cutoff["rank"],
                precision=cutoff["tp"] / max(cutoff["retrieved"], 1),
                recall=cutoff["tp"] / max(tp + fn, 1),
            )
            for cutoff in [*cutoffs, {"rank": depth, "tp": tp, "retrieved": tp + fp}]
        ]

    def _plot_distribution(self, measure: str) -> Chart:
        column = self.measure_columns[measure]
        low = min(0.0, *(self._run_statistics[run][f"min_{column}"] for run in self.runs))
        max_score = max(self._run_statistics[run][f"max_{column}"] for run in self.runs)
        high = 1.0 if 0.5 < max_score <= 1 or max_score <= low else max_score
        bin_index = F.least(
            F.floor((F.col(column) - low) / (high - low) * _BIN_COUNT + 1e-9),
            F.lit(_BIN_COUNT - 1),
        )
        rows = self.result.per_query.groupBy("run", bin_index.alias("bin")).count().collect()
        counts = {(row["run"], row["bin"]): row["count"] for row in rows}
        fractions = [
            [counts.get((run, index), 0) / self.query_counts[run] for index in range(_BIN_COUNT)]
            for run in self.runs
        ]
        edges = [low + (high - low) * index / _BIN_COUNT for index in range(_BIN_COUNT + 1)]
        return Chart(measure, charts.plot_distribution(edges, fractions))
