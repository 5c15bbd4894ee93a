"""How deep in a ranking a measure looks."""

from irspark.measures.registry import Measure
from irspark.ranking.spec import EVERY_RANK

TOP_DEPTH = 10  # the ranks that count as a run's top results


def get_required_depth(measure: Measure) -> int:
    """Return the number of ranks from which `measure` can be computed exactly."""
    has_rank_cutoff = measure.cutoff and measure.family.cutoff != "recall"
    if measure.cutoff and has_rank_cutoff and not measure.arguments["judged_only"]:
        return min(int(measure.cutoff), EVERY_RANK)
    return EVERY_RANK


def get_judged_depth(measure: Measure) -> int:
    """Return how deep `measure` needs judgments. With no cutoff, a ranked one needs the top."""
    if measure.cutoff and measure.family.cutoff != "recall":
        return min(int(measure.cutoff), EVERY_RANK)
    return TOP_DEPTH if measure.ordered else EVERY_RANK


def get_top_depth(measure: Measure) -> int:
    return min(get_judged_depth(measure), TOP_DEPTH)
