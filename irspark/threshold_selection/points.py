"""Points of a precision-recall curve."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class CurvePoint:
    """The metrics at one threshold."""

    score: float  # the threshold on the internal scale, on which a higher score is always better
    threshold: float
    tp: float
    fp: float
    fn: float
    precision: float
    recall: float
    f1: float
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # by ratio


class PlotPoint(NamedTuple):
    threshold: float
    precision: float
    recall: float
    f1: float
