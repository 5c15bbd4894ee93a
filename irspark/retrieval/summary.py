"""Averaging over queries, for the summary and for each slice."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.dataframe_utils import count_where
from irspark.measures import Measure
from irspark.measures.scorer import CURVE_RANKS, Scorer

GEOMETRIC_FLOOR = 0.00001
HIGH_BITS, _LOW_BITS = 24, 36  # the fractional bits in each part of `split_fixed_point`
SUMMARY_SCHEMA = pa.schema(
    {
        "run": pa.string(),
        "measure": pa.string(),
        "average": pa.string(),
        "value": pa.float64(),
        "queries": pa.int64(),
        "field": pa.string(),
    }
)
SLICES_SCHEMA = SUMMARY_SCHEMA.insert(1, pa.field("by", pa.string())).insert(
    2, pa.field("slice", pa.string())
)

Sums = Mapping[str, Any]
Reader = Callable[[Sums], float]


@dataclass(frozen=True)
class SummaryMetrics:
    rows: list[dict[str, Any]]  # summary rows, without `run`
    curve: list[dict[str, Any]]  # TP and the documents retrieved, to each of some ranks


class SummaryAggregates:
    """Aggregates over the per-query frame, and how to read the averages from them."""

    def __init__(
        self,
        scorer: Scorer,
        weighted: bool = False,
        curve: bool = False,
        summed: bool = False,
        where: Column | None = None,
    ) -> None:
        """With `summed`, each of `counts` is already a column, summed over a query's requests.

        `where` picks the queries that count, if the frame has others.
        """
        self._where = where
        self.columns = [(F.count("*") if where is None else count_where(where)).alias("t")]
        self.counts: dict[str, Column] = {}
        self._summed = summed
        self._readers: list[tuple[Measure, str, Reader]] = []
        for measure in scorer.measures:
            self._add_measure(measure, scorer, weighted)
        self._curve = {
            rank: (
                self._add_count(f"hits_{rank}", scorer.default_ranking.count_hits(rank)),
                self._add_count(f"shown_{rank}", scorer.default_ranking.count_at_k(rank)),
            )
            for rank in (CURVE_RANKS if curve else ())
        }

    def read_metrics(self, sums: Sums) -> SummaryMetrics:
        rows = [
            {
                "measure": measure.name,
                "average": average,
                "value": float(reader(sums)),
                "queries": sums["t"],
                "field": measure.field,
            }
            for measure, average, reader in self._readers
        ]
        curve = [
            {"rank": rank, "tp": int(read_hits(sums)), "retrieved": int(read_retrieved(sums))}
            for rank, (read_hits, read_retrieved) in self._curve.items()
        ]
        return SummaryMetrics(rows, curve)

    def _add_measure(self, measure: Measure, scorer: Scorer, weighted: bool) -> None:
        value = F.col(measure.field)
        readers: dict[str, Reader] = {}
        if measure.family.average == "sum":
            readers["sum"] = self._add_sum(value)
        if measure.family.average == "macro":
            readers["macro"] = self._add_mean(value)
            if ratio := scorer.ratios.get(measure.field):
                readers["micro"] = _build_quotient_reader(
                    self._add_count(f"numerator_{measure.field}", ratio.numerator),
                    self._add_count(f"denominator_{measure.field}", ratio.denominator),
                )
            if measure.geometric:
                read_mean_log = self._add_mean(F.log(F.greatest(value, F.lit(GEOMETRIC_FLOOR))))
                readers["geometric"] = lambda sums: math.exp(read_mean_log(sums))
            if weighted:
                weight = F.col("weight")
                readers["weighted"] = _build_quotient_reader(
                    self._add_sum(value * weight), self._add_sum(weight)
                )
        self._readers += [(measure, average, reader) for average, reader in readers.items()]

    def _add_count(self, name: str, value: Column) -> Reader:
        self.counts[f"_of_{name}"] = value
        return self._add_sum(F.col(f"_of_{name}") if self._summed else value)

    def _add_sum(self, value: Column) -> Reader:
        name = f"t{len(self.columns)}"
        counted_value = value if self._where is None else F.when(self._where, value)
        self.columns.append(F.sum(counted_value * 1.0).alias(name))
        return lambda sums: sums[name]

    def _add_mean(self, value: Column) -> Reader:
        read_high, read_low = map(self._add_sum, split_fixed_point(value, _LOW_BITS))

        def read_mean(sums: Sums) -> float:
            total = (int(read_high(sums)) << _LOW_BITS) + int(read_low(sums))
            return float(total / (sums["t"] << (HIGH_BITS + _LOW_BITS)))

        return read_mean


def split_fixed_point(value: Column, low_bits: int) -> tuple[Column, Column]:
    """Return two integers, whose sums over rows are exact and so independent of row order.

    `value` is `(high + low / 2**low_bits) / 2**HIGH_BITS`, up to the rounding of `low`.
    """
    scaled = value * 2.0**HIGH_BITS
    high = F.rint(scaled)
    return high, F.rint((scaled - high) * 2.0**low_bits)


def _build_quotient_reader(numerator: Reader, denominator: Reader) -> Reader:
    return lambda sums: numerator(sums) / denominator(sums) if denominator(sums) else 0.0
