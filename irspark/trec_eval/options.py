"""trec_eval's options, and the output lines and measures that they select."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column
from pyspark.sql import functions as F

from irspark.errors import ErrorCode, InputError, format_suggestion
from irspark.measures import Measure
from irspark.measures.expressions import Ranking
from irspark.measures.parser import parse_measure
from irspark.measures.registry import Family
from irspark.measures.trec_aliases import TREC_MEASURES, TREC_SETS


class TrecEvalError(InputError):
    """An error for which trec_eval's exit status differs from irspark's usual 2."""

    @property
    def status(self) -> int:
        return {ErrorCode.UNKNOWN_MEASURE: 1, ErrorCode.UNKNOWN_QUERY: 4}[self.code]


@dataclass(frozen=True)
class TrecEvalOptions:
    per_query: bool = False
    summary: bool = True
    complete: bool = False
    level: int = 1
    depth: int | None = None
    judged_only: bool = False
    collection_size: int = 0


@dataclass(frozen=True)
class Line:
    label: str
    measure: Measure | None  # None for runid
    per_query: bool = True


def _collect_top_grades(ranking: Ranking, k: int) -> Column:
    """Each judged document among the first k, as its rank and its symbol in one number."""
    symbol = F.when(ranking.judged, F.least(ranking.grade, F.lit(10.0)) + 1).otherwise(0)
    return ranking.collect((ranking.rank * 16.0 + symbol).cast("long"), ranking.is_in_top(k))


RELSTRING = Family("relstring", _collect_top_grades, "required", average="none", binary=False)


def select_lines(arguments: Sequence[str], flags: TrecEvalOptions) -> list[Line]:
    """Return the lines that -m requests. A measure's first parameter list takes precedence."""
    order = ["runid", *TREC_MEASURES]
    order.insert(order.index("recall"), "relstring")
    requested: dict[str, str | None] = {}
    for argument in arguments:
        name, dot, parameters = argument.partition(".")
        if re.search("prefs|jg", name):
            raise InputError(
                ErrorCode.UNSUPPORTED_FORMAT,
                "{measure}: preference judgments and judge groups are not supported.",
                measure=name,
            )
        names = [name] if name in order else ["runid", *TREC_SETS.get(name, ())]
        if (name not in order and name not in TREC_SETS) or (dot and not parameters):
            raise TrecEvalError(
                ErrorCode.UNKNOWN_MEASURE,
                "illegal measure {measure!r}.{hint}",
                measure=argument,
                hint=format_suggestion(name, [*order, *TREC_SETS]),
            )
        for member in [*names, *(["relstring"] if name == "all_trec" else [])]:
            requested[member] = (
                requested.get(member) or (parameters if member == name else None) or None
            )
    lines = []
    for name in sorted(requested, key=order.index):
        try:
            lines += _expand_lines(name, requested[name], flags)
        except (ValueError, OverflowError) as error:
            raise InputError(
                ErrorCode.INVALID_MEASURE,
                "Cannot use the parameters in {measure}: {cause}",
                measure=f"{name}.{requested[name]}",
                cause=error.message if isinstance(error, InputError) else str(error),
            ) from error
    if flags.judged_only:
        lines = [
            replace(line, measure=line.measure and restrict_to_judged(line.measure))
            for line in lines
        ]
    return lines


def _expand_lines(name: str, parameters: str | None, flags: TrecEvalOptions) -> list[Line]:
    if name == "runid":
        return [Line(name, None, per_query=False)]
    if name == "relstring":
        measure = Measure(RELSTRING, int(float(parameters or 10)))
        return (
            [Line(f"{name}_{parameters}" if parameters else name, measure)]
            if flags.per_query
            else []
        )
    trec_measure = TREC_MEASURES[name]
    return [
        Line(label, parse_measure(canonical_name), trec_measure.per_query)
        for label, canonical_name in trec_measure.expand(name, parameters)
    ]


def restrict_to_judged(measure: Measure) -> Measure:
    return replace(measure, provided_arguments=(*measure.provided_arguments, ("judged_only", True)))
