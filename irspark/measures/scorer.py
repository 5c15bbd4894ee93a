"""Computing all measures from the ranked judgments in one aggregation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.config.options import Settings
from irspark.dataframe_utils import alias_columns, safe_divide
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.measures.expressions import AggregationPlan, Ranking
from irspark.measures.parser import normalize_relevance_level, parse_measures
from irspark.measures.registry import Measure, Ratio
from irspark.ranking.spec import EVERY_RANK
from irspark.ranking.sql.join import RETRIEVED_COUNT
from irspark.ranking.windows import add_windows

ALWAYS_COMPUTED = ("tp", "fp", "fn", "precision", "recall", "f1")
DEFAULT_MEASURES = ("AP", "RR", "nDCG@10", "P@10", "R@100")
COLLECTION_SIZE_MEASURES = ("tn", "Fallout", "Accuracy")
CURVE_RANKS = (1, 3, 10, 30, 100, 300)  # The cutoffs of the report's precision-recall curve.
MAX_MEASURES = 1000
_TYPES_BY_AVERAGE = {"macro": "double", "sum": "long"}


def select_measures(
    settings: Settings, is_ranked: bool, extra_measures: Sequence[Measure] = ()
) -> list[Measure]:
    """Return the distinct measures to compute. Raise InputError if they exceed MAX_MEASURES.

    If `settings` requests none, DEFAULT_MEASURES are used only if the run `is_ranked`.
    """
    names = list(ALWAYS_COMPUTED)
    if settings.measures:
        names += settings.measures
    elif is_ranked:
        names += DEFAULT_MEASURES
    if settings.collection_size:
        names += COLLECTION_SIZE_MEASURES
    parsed_measures = [measure for name in names for measure in parse_measures(name)]

    selected: dict[str, Measure] = {}
    for requested in [*parsed_measures, *extra_measures]:
        measure = normalize_relevance_level(requested, settings.relevance_level)
        previous = selected.get(measure.name, measure)
        selected[measure.name] = replace(measure, geometric=measure.geometric or previous.geometric)
    if len(selected) > MAX_MEASURES:
        raise InputError(
            ErrorCode.LIMIT_EXCEEDED,
            "{measure_count} measures exceed the limit of {limit} per call. Request fewer.",
            measure_count=len(selected),
            limit=MAX_MEASURES,
        )
    return list(selected.values())


def list_copy_cutoffs(measures: Iterable[Measure], settings: Settings) -> tuple[int, ...]:
    """Return the ranks down to which coverage counts a document's later copies as judged."""
    if settings.duplicates != "first":
        return ()
    cutoffs = {
        min(int(measure.cutoff), EVERY_RANK)
        for measure in measures
        if measure.family.measures_coverage and measure.cutoff
    }
    return tuple(sorted({EVERY_RANK, *cutoffs}))


def sort_by_prominence(names: Iterable[str]) -> list[str]:
    """Return the distinct `names` in order of priority, for output that shows only a few.

    Requested measures precede ALWAYS_COMPUTED. nDCG@10 and f1 come first in those two groups.
    """
    return sorted(
        dict.fromkeys(names),
        key=lambda name: (name in ALWAYS_COMPUTED, name not in ("nDCG@10", "f1")),
    )


@dataclass(frozen=True)
class Scorer:
    """The Spark expressions for a list of measures.

    Attributes:
        plan: The windows and aggregates that the measures need.
        measures: The measures, in output order.
        values: Each measure's per-query value, by field. These read `plan.aggregates`.
        ratios: The measures that have a micro average, by field. These read only `plan.counts`.
        default_ranking: The ranking at the default relevance level, including unjudged documents.
    """

    plan: AggregationPlan
    measures: Sequence[Measure]
    values: Mapping[str, Column]
    ratios: Mapping[str, Ratio]
    default_ranking: Ranking

    @classmethod
    def from_measures(cls, measures: Sequence[Measure], settings: Settings) -> "Scorer":
        plan = AggregationPlan(
            retrieved_count=F.col(RETRIEVED_COUNT),
            relevance_level=settings.relevance_level,
            collection_size=settings.collection_size,
            keeps_duplicates=settings.duplicates == "first",
        )

        @cache
        def get_ranking(rel: float | None, judged_only: bool) -> Ranking:
            return Ranking(plan, rel, judged_only)

        values = {}
        ratios = {}
        for measure in measures:
            arguments = measure.arguments
            ranking = get_ranking(arguments.pop("rel", None), arguments.pop("judged_only"))
            if measure.family.cutoff == "none":
                value = measure.family.compute(ranking, **arguments)
            else:
                value = measure.family.compute(ranking, measure.cutoff, **arguments)
            if isinstance(value, Ratio):
                ratios[measure.field] = value
                value = _evaluate_ratio(value)
            data_type = _TYPES_BY_AVERAGE.get(measure.family.average)
            values[measure.field] = value.cast(data_type) if data_type else value
        return cls(plan, measures, values, ratios, default_ranking=get_ranking(None, False))

    def aggregate(
        self,
        engine: Engine,
        rows: DataFrame,
        column_types: Mapping[str, str],
        extra_aggregates: Mapping[str, Column],
    ) -> DataFrame:
        """Return one row per query, with the plan's aggregates and `extra_aggregates`.

        `column_types` has the Spark types of the columns that the aggregates read, and of the
        windows that `rows` already has.
        """
        available_types = dict(column_types)
        for stage in self.plan.stages:
            if not stage.windows.keys() <= available_types.keys():
                rows = rows.withColumns(stage.inputs)
                rows = add_windows(engine, rows, stage.windows, available_types)
                available_types |= dict.fromkeys(stage.windows, "double")
        aggregates = {**self.plan.aggregates, **extra_aggregates}
        by_query = rows.select("*", *alias_columns(self.plan.shared_columns)).groupBy("query")
        return by_query.agg(*alias_columns(aggregates))

    def compute_measures(self, per_query: DataFrame) -> DataFrame:
        """Add the measures to `per_query`, and drop the plan's aggregates other than its counts.

        `per_query` is the output of `aggregate`, joined with the run's counters.
        """
        intermediate_names = self.plan.aggregates.keys() - self.plan.counts
        return per_query.select("*", *alias_columns(self.values)).drop(*intermediate_names)


def _evaluate_ratio(ratio: Ratio) -> Column:
    if ratio.value is not None:
        return ratio.value
    return safe_divide(ratio.numerator, ratio.denominator)
