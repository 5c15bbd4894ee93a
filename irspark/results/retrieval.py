"""`Result`, the result of evaluating retrieval runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from irspark.config.options import SCORING_OPTIONS, Settings
from irspark.errors import InputError
from irspark.formatting import DisplayTable
from irspark.measures import Measure, parse_measures
from irspark.measures.parser import normalize_relevance_level
from irspark.measures.scorer import ALWAYS_COMPUTED
from irspark.results import migrations
from irspark.results.base import BaseResult
from irspark.results.manifest import Coverage, Manifest
from irspark.results.rankings import Rankings
from irspark.results.summary_table import RunMeasure, build_summary_table

# Maps each displayed header to its column in the `estimates` table.
_ESTIMATE_COLUMNS = {
    "run": "run",
    "measure": "measure",
    "estimate": "value",
    "low": "low",
    "high": "high",
    "audited": "queries",
    "gaps": "gaps",
}


def filter_by_run(frame: DataFrame, run: str) -> DataFrame:
    """Return the rows of `frame` that belong to `run`, without the `run` column."""
    return frame.where(F.col("run") == run).drop("run")


@dataclass(frozen=True, repr=False, eq=False)
class Result(BaseResult):
    """The summary, slices and per-query scores of one or more runs."""

    manifest: Manifest
    # The fingerprint of each query's judgments.
    judgment_fingerprints: DataFrame | None = None
    # By run, the frame that `get_scores` returns without a join. It is empty for a loaded result.
    scores_by_run: Mapping[str, DataFrame] = field(default_factory=dict)
    # By run, the rankings of a night that is not yet stored.
    rankings_by_run: Mapping[str, Rankings] = field(default_factory=dict)

    @property
    def per_query(self) -> DataFrame:
        self.validate_readable()
        return self.frames["per_query"]

    def get_scores(self, run: str) -> DataFrame:
        """Return the `per_query` rows of `run`, joined with its `counts` if those were stored."""
        self.validate_readable()
        if run in self.scores_by_run:
            return self.scores_by_run[run]
        scores = filter_by_run(self.frames["per_query"], run)
        if "counts" not in self.frames:  # Format 1 has none.
            return scores
        return scores.join(filter_by_run(self.frames["counts"], run), "query_id")

    def get_rankings(self, run: str) -> Rankings | None:
        """Return the rankings of `run`. Only a night in format 2 has them."""
        if "rankings" not in self.frames:
            return self.rankings_by_run.get(run)
        rankings = Rankings(self.frames["lists"], self.frames["rankings"])
        return rankings.transform(lambda frame: filter_by_run(frame, run))

    @property
    def judges_non_relevant(self) -> bool:
        """Whether the qrels contain non-relevant judgments.

        Qrels without them, such as clicks, do not indicate which documents were assessed.
        """
        return migrations.count_non_relevant_judgments(self.manifest, self.rows) > 0

    @property
    def model_fingerprint(self) -> str | None:
        """The fingerprint of the model's qrels, or None if there are none."""
        model_qrels = self.manifest.get("model_qrels")
        return model_qrels["fingerprint"] if model_qrels else None

    @property
    def exclusion_fingerprint(self) -> str | None:
        """The fingerprint of the excluded query-document pairs, or None if there are none."""
        return self.manifest["exclude"]["fingerprint"] if "exclude" in self.manifest else None

    @property
    def audit(self) -> tuple[int, int] | None:
        """The audit's sample size and seed, or None if there is no audit."""
        return migrations.get_audit_parameters(self.manifest)

    @property
    def estimates(self) -> list[dict[str, Any]]:
        """The audit's estimates of the means over all queries, as dicts."""
        return self.list_table_rows("estimates")

    @property
    def runs(self) -> list[str]:
        return list(self.manifest["runs"])

    @property
    def coverage(self) -> Mapping[str, Coverage]:
        return self.manifest["coverage"]

    @property
    def means(self) -> dict[str, str]:
        """Maps the name of each macro-averaged measure to its column in `per_query`."""
        return {row["measure"]: row["field"] for row in self.rows if row["average"] == "macro"}

    def get_query_count(self, run: str) -> int:
        """Return the number of queries on which `run` was scored."""
        query_count: int = next(row["queries"] for row in self.rows if row["run"] == run)
        return query_count

    def get_scoring_settings(self, run: str) -> dict[str, Any]:
        """Return the settings that affect scores, with the `order` that was detected for `run`."""
        all_settings = migrations.fill_default_options(
            self.manifest["settings"], Settings().to_dict()
        )
        scoring_settings = {name: all_settings[name] for name in SCORING_OPTIONS}
        return scoring_settings | {"order": self.manifest["runs"][run]["order"]}

    @property
    def measures(self) -> list[str]:
        """The measure names: first those that were requested, and last those always computed."""
        names = list(dict.fromkeys(row["measure"] for row in self.rows))
        requested_names = [
            self._get_stored_name(measure)
            for text in self.manifest["settings"]["measures"]
            for measure in parse_measures(text)
        ]
        sorted_names = sorted(names, key=lambda name: name in ALWAYS_COMPUTED)
        return [name for name in dict.fromkeys([*requested_names, *sorted_names]) if name in names]

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        """Return a measure's mean or a count's sum.

        `result[measure]` is a number if there is one run, and a dict by run if there are several.
        `result[run, measure]` is always a number.
        """
        run, measure_text = key if isinstance(key, tuple) else (None, key)
        with suppress(InputError):  # An invalid measure name is reported as a KeyError.
            value_by_run = self._get_values_by_run(str(measure_text))
            if run is None and len(value_by_run) > 1:
                return value_by_run
            if value_by_run and run in (None, *value_by_run):
                return value_by_run[run or self.runs[0]]
        raise KeyError(f"{key!r}: this result has {self.measures} of the runs {self.runs}.")

    def to_pandas(self, table: str | None = None) -> Any:
        """Return `table`, such as `per_query`, or by default a frame of runs by measures."""
        if table is not None:
            return super().to_pandas(table)
        values = self._get_summary_values("macro", "sum")
        columns = {name: [values[run, name] for run in self.runs] for name in self.measures}
        return pa.table({"run": self.runs, **columns}).to_pandas().set_index("run")

    def build_display_table(self) -> DisplayTable:
        """Return the summary with one row per measure and average, and one column per run."""
        measures = self.measures
        values_by_key: dict[tuple[str, str], list[Any]] = {}
        for row in sorted(self.rows, key=lambda row: measures.index(row["measure"])):
            key = row["measure"], row["average"]
            values_by_key.setdefault(key, []).append(_get_row_value(row))
        rows = [[*key, *values] for key, values in values_by_key.items()]
        return DisplayTable(["measure", "average", *self.runs], rows, run_names=self.runs)

    def build_display_tables(self) -> list[DisplayTable]:
        """Return the summary, followed by the slices and the audit's estimates if there are any."""
        tables = [
            self.build_display_table(),
            self._build_slices_table(),
            self._build_estimates_table(),
        ]
        return [table for table in tables if table.rows]

    def build_summary_tables(self) -> list[DisplayTable]:
        values = self._get_summary_values("macro")
        return [build_summary_table(self.runs, self._list_averaged_measures(), values)]

    def _build_slices_table(self) -> DisplayTable:
        key_columns = ("run", "by", "slice", "queries")
        measures = self._list_averaged_measures()
        values_by_key: dict[tuple[Any, ...], dict[str, float]] = {}
        for row in self.list_table_rows("slices"):
            if row["average"] == "macro":
                key = tuple(map(row.get, key_columns))
                values_by_key.setdefault(key, {})[row["measure"]] = row["value"]
        rows = [[*key, *map(values.get, measures)] for key, values in values_by_key.items()]
        return DisplayTable([*key_columns, *measures], rows)

    def _build_estimates_table(self) -> DisplayTable:
        rows = [[row[column] for column in _ESTIMATE_COLUMNS.values()] for row in self.estimates]
        return DisplayTable(list(_ESTIMATE_COLUMNS), rows)

    def _list_averaged_measures(self) -> list[str]:
        means = self.means
        return [name for name in self.measures if name in means]

    def _get_values_by_run(self, measure_text: str) -> dict[str, Any]:
        """Return each run's value of `measure_text`, or {} if that names several measures."""
        measure, *extra_measures = parse_measures(measure_text)
        if extra_measures:
            return {}
        name = self._get_stored_name(measure)
        values = self._get_summary_values("geometric" if measure.geometric else "macro", "sum")
        return {run: values[run, name] for run in self.runs if (run, name) in values}

    def _get_summary_values(self, *averages: str) -> dict[RunMeasure, Any]:
        return {
            (row["run"], row["measure"]): _get_row_value(row)
            for row in self.rows
            if row["average"] in averages
        }

    def _get_stored_name(self, measure: Measure) -> str:
        return normalize_relevance_level(measure, self.manifest["settings"]["relevance_level"]).name


def _get_row_value(row: Mapping[str, Any]) -> float:
    """Return the value of a summary `row`, as an int if it is a sum of counts."""
    value: float = row["value"]
    return int(value) if row["average"] == "sum" else value
