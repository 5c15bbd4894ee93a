"""The report's comparisons: with a nightly evaluation's baselines, and between a result's runs."""

from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from irspark.comparison.attribution import describe_attribution, is_improvement
from irspark.comparison.delta import DeltaVerdict
from irspark.comparison.operands import ComparedRun
from irspark.comparison.pipeline import compare_pairs
from irspark.comparison.verdict import format_range
from irspark.config.options import Settings, SignificanceOptions
from irspark.errors import InputError
from irspark.nightly.checks import root_cause
from irspark.nightly.status import CheckStatus
from irspark.report.html.retrieval import RetrievalPage
from irspark.results import migrations
from irspark.results.gate_records import Attribution
from irspark.results.manifest import Row

_MAX_ALL_PAIRS_RUNS = 4  # With more runs, each is tested only against the first.


class RunPair(NamedTuple):
    """The comparison rows of one run against one baseline."""

    run: str
    baseline: str
    rows: list[Row]


class RunAttribution(Attribution):
    """An attribution, with the names of the two runs that it compares."""

    run: str
    baseline: str


class ComparisonSection:
    """The comparisons that the report shows, and the attribution of their changes."""

    def __init__(self, page: RetrievalPage) -> None:
        self.page = page
        self.gate_record = page.gate_record

    @cached_property
    def baseline_pairs(self) -> list[RunPair]:
        """The overall comparisons that the nightly job stored."""
        table = self.page.result.tables.get("comparison")
        rows = [] if table is None else table.to_pylist()
        return self._group_by_pair(
            [row for row in rows if not row["by"] and row["run"] in self.page.runs]
        )

    @cached_property
    def run_pairs(self) -> list[RunPair]:
        """The comparisons between the result's runs, which are computed here."""
        page = self.page
        operands = [ComparedRun(run, page.result, run) for run in page.runs]
        if len(operands) <= _MAX_ALL_PAIRS_RUNS:
            pairs = list(combinations(operands, 2))
        else:
            pairs = [(operands[0], candidate) for candidate in operands[1:]]
        settings = Settings(page.charted_measures, weight=page.weight_column)
        if self.gate_record:
            significance = SignificanceOptions(**self.gate_record["testing"])
        else:
            significance = SignificanceOptions()
        # Runs that served different queries cannot be compared, and raise InputError.
        with suppress(InputError), page.result.engine.open_scoped_engine() as scoped_engine:
            rows = compare_pairs(
                scoped_engine, pairs, settings, significance, with_attribution=not self.gate_record
            )
            return self._group_by_pair(rows)
        return []

    @property
    def is_best_run_undecided(self) -> bool:
        """Whether any comparison with the best run is undecided in its first measure."""
        return any(
            pair.rows[0]["verdict"] == DeltaVerdict.UNDECIDED
            for pair in self.run_pairs
            if self.page.best_run in (pair.run, pair.baseline)
        )

    def is_undecided(self, run: str, baseline: str) -> bool:
        """Return whether a check, or else the first measure, of `run` is undecided."""
        if self.gate_record:
            return any(
                (check["status"], check["run"], migrations.get_check_baseline(check))
                == (CheckStatus.UNDECIDED, run, baseline)
                for check in self.gate_record["checks"]
            )
        return any(
            (pair.rows[0]["verdict"], pair.run, pair.baseline)
            == (DeltaVerdict.UNDECIDED, run, baseline)
            for pair in self.run_pairs
        )

    def describe_cause(self) -> list[str]:
        """Explain the gate's verdict, or else the first significant difference between runs."""
        if self.gate_record:
            return root_cause.describe_cause(self.gate_record)
        for pair in self.run_pairs:
            row = pair.rows[0]
            if not row["significant"]:
                continue
            if row["verdict"] == DeltaVerdict.UNDECIDED:
                return [
                    f"The change in {row['measure']} of {pair.run} against {pair.baseline} is "
                    f"undecided: {format_range(row)}."
                ]
            return describe_attribution(row["causes"], pair.run, pair.baseline)
        return []

    @cached_property
    def attributions(self) -> list[RunAttribution]:
        """Each run's attribution. The primary cause comes first."""
        if not self.gate_record:
            return [
                _label_attribution(pair.rows[0]["causes"], pair.run, pair.baseline)
                for pair in self.run_pairs
                if pair.baseline == self.page.runs[0]
            ]
        baseline_attributions = []
        if cause := root_cause.find_primary_cause(self.gate_record):
            baseline_attributions.append((cause.baseline, cause.attribution))
        for run in self.page.runs:
            baseline = root_cause.find_baseline(self.gate_record, run)
            if baseline and (attributions := migrations.get_attributions(baseline)):
                baseline_attributions.append((baseline, attributions[0]))
        attributions_by_run: dict[str, RunAttribution] = {}
        for baseline, attribution in baseline_attributions:
            run = baseline["run"]
            if run in self.page.runs and run not in attributions_by_run:
                attributions_by_run[run] = _label_attribution(attribution, run, baseline["label"])
        return list(attributions_by_run.values())

    def _group_by_pair(self, rows: list[Row]) -> list[RunPair]:
        """Group the `rows` of the charted measures by run and baseline."""
        groups: dict[tuple[str, str], list[Row]] = {}
        for row in rows:
            if row["measure"] not in self.page.charted_measures:
                continue
            filled_row = migrations.fill_comparison_row(row, is_improvement(row))
            groups.setdefault((row["run"], row["baseline"]), []).append(filled_row)
        return [RunPair(run, baseline, group) for (run, baseline), group in groups.items()]


def _label_attribution(attribution: Attribution, run: str, baseline: str) -> RunAttribution:
    return {**attribution, "run": run, "baseline": baseline}
