"""The registry of measure families, such as P, and the type for one measure, such as P(rel=2)@5."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import cleandoc
from typing import Any, Literal, TypeVar

from pyspark.sql import Column

from irspark.formatting import format_value
from irspark.measures.parameters import JUDGED_ONLY, REL, Parameter

TREC_EVAL = "trec_eval 10"


@dataclass(frozen=True)
class Ratio:
    """A measure value whose numerator and denominator sum over queries to give a micro average."""

    numerator: Column
    denominator: Column
    value: Column | None = None  # The per-query value, if it is not computed by this division.


@dataclass(frozen=True, eq=False)
class Family:
    """A measure's definition, before its cutoff and parameters are chosen.

    Attributes:
        name: The stem of the canonical name.
        compute: Builds the per-query value. Its docstring is printed by `irspark measures`: first
            the formula, and then, after a blank line, the edge cases.
        cutoff: Whether a cutoff is accepted or required. With `recall`, it is a recall level.
        parameters: The parameters other than `rel` and `judged_only`.
        source: The tool or publication that the definition follows.
        aliases: Other stems that the parser accepts.
        uncut: The stem when there is no cutoff, if it differs from `name`.
        average: How the summary combines the per-query values.
        ordered: Whether the measure needs a ranking even without a cutoff.
        binary: Whether the relevance level affects the measure.
        lower_is_better: Whether a decrease is an improvement.
        measures_coverage: Whether it measures judgment coverage rather than retrieval quality.
    """

    name: str
    compute: Callable[..., Column | Ratio]
    cutoff: Literal["none", "optional", "required", "recall"] = "none"
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    source: str = TREC_EVAL
    aliases: tuple[str, ...] = ()
    uncut: str = ""
    average: Literal["macro", "sum", "none"] = "macro"
    ordered: bool = True
    binary: bool = True
    lower_is_better: bool = False
    measures_coverage: bool = False

    @property
    def all_parameters(self) -> dict[str, Parameter]:
        """`parameters` with `rel` and `judged_only`, in the order of the canonical name."""
        relevance_parameter = {"rel": REL} if self.binary else {}
        return {**relevance_parameter, **self.parameters, "judged_only": JUDGED_ONLY}

    @property
    def description(self) -> tuple[str, str]:
        """The formula and the edge cases from the docstring of `compute`, each on one line."""
        formula, _, edge_cases = cleandoc(self.compute.__doc__ or "").partition("\n\n")
        return " ".join(formula.split()), " ".join(edge_cases.split())


FAMILIES: dict[str, Family] = {}
_Compute = TypeVar("_Compute", bound=Callable[..., Column | Ratio])


def family(name: str, **attributes: Any) -> Callable[[_Compute], _Compute]:
    """Return a decorator that registers a function as a `Family` with these `attributes`."""

    def register_family(compute: _Compute) -> _Compute:
        FAMILIES[name] = Family(name, compute, **attributes)
        return compute

    return register_family


@dataclass(frozen=True)
class Measure:
    """A family with its cutoff and arguments."""

    family: Family
    cutoff: float | None = None
    provided_arguments: tuple[tuple[str, Any], ...] = ()
    geometric: bool = False  # Whether the summary also has the geometric mean.

    @property
    def arguments(self) -> dict[str, Any]:
        """The value of every parameter, including defaults, in the family's order."""
        provided = dict(self.provided_arguments)
        return {
            key: provided.get(key, parameter.default)
            for key, parameter in self.family.all_parameters.items()
        }

    @property
    def name(self) -> str:
        """The canonical name. Stored histories use it as a key, so it must never change."""
        parameters = self.family.all_parameters
        arguments = [
            f"{key}={format_value(value)}"
            for key, value in self.arguments.items()
            if value != parameters[key].default or parameters[key].always_named
        ]
        argument_list = f"({','.join(arguments)})" if arguments else ""
        if self.cutoff is None:
            return f"{self.family.uncut or self.family.name}{argument_list}"
        return f"{self.family.name}{argument_list}@{format_value(self.cutoff)}"

    @property
    def field(self) -> str:
        """The name of the measure's column in `per_query`."""
        name = self.name.lower().replace("judged_only=true", "judged_only")
        words = name.replace("@", " at ").replace("-", " minus ").replace(":", " to ")
        words = re.sub(r"(?<=\d),(?=\d)", " and ", words)
        return "_".join(re.findall(r"[a-z0-9]+", words))

    @property
    def ordered(self) -> bool:
        """Whether the value depends on the order of the retrieved documents."""
        return self.family.ordered or self.cutoff is not None
