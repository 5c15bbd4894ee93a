"""The result of `compare`, and its display tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
from pyspark.sql import DataFrame

from irspark.comparison.delta import COMPARISON_SCHEMA, Basis, DeltaVerdict
from irspark.engine import Engine
from irspark.formatting import Displayable, DisplayTable, format_p_value
from irspark.measures.parser import parse_measure
from irspark.results.manifest import Row
from irspark.results.summary_table import RUN_LETTERS, RunMeasure, build_summary_table

_DELTA_HEADERS = (
    "before",
    "after",
    "change",
    "interval",
    "p (raw)",
    "p (Holm)",
    "win/tie/loss",
    "top judged",
    "verdict",
)


@dataclass(frozen=True, repr=False)
class Comparison(Displayable):
    """The paired tests between runs: one row for each pair, measure, average and slice."""

    engine: Engine
    rows: list[Row]  # The unweighted overall rows also list their "worst" queries.
    notices: list[str]
    measures: list[str]  # The requested measures come first.
    means: Mapping[RunMeasure, float] = field(default_factory=dict)  # empty unless `all_pairs`

    @property
    def table(self) -> DataFrame:
        return self.engine.create_dataframe(pa.Table.from_pylist(self.rows, COMPARISON_SCHEMA))

    @property
    def legend(self) -> str:
        if not self.means:
            return "* significant after Holm's correction"
        return (
            "The best value is in bold, or has a *. Letters name the runs that are significantly "
            "worse after Holm's correction. A ? means that unjudged documents could explain the "
            "difference."
        )

    def build_display_table(self) -> DisplayTable:
        return self._build_all_pairs_table() if self.means else self._build_delta_table()

    def _build_all_pairs_table(self) -> DisplayTable:
        """Return each run's means, annotated with the letters of the runs that it beats."""
        runs = list(dict.fromkeys(run for run, _ in self.means))
        beaten_letters: dict[RunMeasure, list[str]] = {key: [] for key in self.means}
        for row in self.rows:
            if not row["significant"]:
                continue
            is_undecided = row["verdict"] == DeltaVerdict.UNDECIDED
            if is_undecided:
                lower_is_better = parse_measure(row["measure"]).family.lower_is_better
                candidate_wins = (row["change"] < 0) == lower_is_better
            else:
                candidate_wins = row["verdict"] == DeltaVerdict.BETTER
            winner = row["run"] if candidate_wins else row["baseline"]
            loser = row["baseline"] if candidate_wins else row["run"]
            suffix = "?" if is_undecided or row["basis"] != Basis.JUDGMENTS else ""
            beaten_letters[winner, row["measure"]].append(RUN_LETTERS[runs.index(loser)] + suffix)
        annotations = {key: "".join(sorted(letters)) for key, letters in beaten_letters.items()}
        return build_summary_table(runs, self.measures, self.means, annotations)

    def _build_delta_table(self) -> DisplayTable:
        """Return one line for each of `rows`, in the order of `measures` within each group."""
        key_columns = ["run", "baseline", "measure"]
        if any(row["average"] != "macro" for row in self.rows):
            key_columns.append("average")
        if any(row["by"] for row in self.rows):
            key_columns += ["by", "slice"]
        groups: dict[tuple[str, ...], list[Row]] = {}
        for row in self.rows:
            group_key = tuple(row[column] for column in key_columns if column != "measure")
            groups.setdefault(group_key, []).append(row)
        table_rows = [
            [*(row[column] for column in key_columns), *_format_delta_cells(row)]
            for group in groups.values()
            for row in sorted(group, key=lambda row: self.measures.index(row["measure"]))
        ]
        return DisplayTable([*key_columns, *_DELTA_HEADERS], table_rows)

    def to_markdown(self) -> str:
        return self.build_display_table().render("markdown")

    def to_latex(self) -> str:
        return self.build_display_table().render("latex")

    def build_display_tables(self) -> list[DisplayTable]:
        return [self.build_display_table()]

    def list_display_notes(self) -> list[str]:
        return [self.legend, *self.notices]


def _format_delta_cells(row: Row) -> list[float | str]:
    """Return the cells of `row`, in the order of _DELTA_HEADERS."""
    judged_percentages = [
        "" if row[key] is None else f"{row[key]:.0%}" for key in ("baseline_judged", "judged")
    ]
    basis_suffix = "" if row["basis"] == Basis.JUDGMENTS else f" ({row['basis']})"
    return [
        row["baseline_value"],
        row["value"],
        f"{row['change']:+.4f}{'*' if row['significant'] else ''}",
        "" if row["low"] is None else f"[{row['low']:+.4f}, {row['high']:+.4f}]",
        format_p_value(row["p"]),
        format_p_value(row["p_holm"]),
        f"{row['wins']}/{row['ties']}/{row['losses']}",
        "/".join(judged_percentages),
        row["verdict"] + basis_suffix,
    ]
