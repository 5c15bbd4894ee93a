"""trec_eval's measures, in its output order, as aliases of irspark's measures."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from irspark.formatting import format_value

_DEFAULT_CUTOFFS = "5,10,15,20,30,100,200,500,1000"
_DEFAULT_RECALL_LEVELS = ",".join(str(tenths / 10) for tenths in range(11))


@dataclass(frozen=True)
class TrecMeasure:
    """How one trec_eval measure and its parameters translate to irspark's names.

    Attributes:
        format_name: Returns irspark's name for one parameter if `parse_parameter` is set, and
            otherwise for the entire parameter list.
        default_parameters: The parameter list to use if none is provided.
        parse_parameter: Returns one parameter's value and its suffix in trec_eval's output. It is
            set if each parameter in the list selects a separate measure.
        per_query: Whether trec_eval prints the measure for each query.
    """

    format_name: Callable[[str], str]
    default_parameters: str = ""
    parse_parameter: Callable[[str], tuple[float, str]] | None = None
    per_query: bool = True

    def expand(self, name: str, parameters: str | None) -> list[tuple[str, str]]:
        """Return (trec_eval's output label, irspark's name) pairs for the measure `name`.

        Raise ValueError if `parameters` has an invalid or duplicate value.
        """
        parameter_list = parameters or self.default_parameters
        if not self.parse_parameter:
            label = f"{name}_{parameters}" if parameters else name
            return [(label, self.format_name(parameter_list))]
        parsed = sorted(map(self.parse_parameter, parameter_list.split(",")))
        if len(set(parsed)) < len(parsed):
            raise ValueError(parameters)
        return [
            (f"{name}_{suffix}", self.format_name(format_value(value))) for value, suffix in parsed
        ]


def _parse_rank(text: str) -> tuple[float, str]:
    rank = int(float(text))
    return rank, str(rank)


def _parse_fraction(text: str) -> tuple[float, str]:
    fraction = float(text)
    return fraction, f"{fraction:.2f}"


def _define_alias(name: str, per_query: bool = True) -> TrecMeasure:
    """Return an alias of `name` that accepts no parameters."""

    def format_name(parameters: str) -> str:
        if parameters:
            raise ValueError(parameters)
        return name

    return TrecMeasure(format_name, per_query=per_query)


def _define_cutoff_alias(stem: str, default_cutoffs: str = _DEFAULT_CUTOFFS) -> TrecMeasure:
    """Return an alias of `stem` whose parameters are cutoffs."""
    return TrecMeasure(lambda cutoff: f"{stem}@{cutoff}", default_cutoffs, _parse_rank)


def _define_gain_alias(stem: str, **defaults: str) -> TrecMeasure:
    """Return an alias of `stem` whose parameters are key=value pairs.

    A key in `defaults` is a named parameter, as in p=0.9. Other pairs map grades to gains, as in
    1=3,2=9.
    """

    def format_name(parameters: str) -> str:
        pairs = dict(pair.split("=") for pair in parameters.split(",") if parameters)
        arguments = {key: pairs.pop(key, default) for key, default in defaults.items()}
        if pairs:
            gains = ",".join(f"{grade}:{gain}" for grade, gain in pairs.items())
            arguments["gain"] = "{" + gains + "}"
        argument_list = ",".join(f"{key}={value}" for key, value in arguments.items())
        return f"{stem}({argument_list})"

    return TrecMeasure(format_name)


def _format_utility_name(parameters: str) -> str:
    tp, fp, fn, tn = parameters.split(",")
    return f"Utility(tp={tp},fp={fp},fn={fn},tn={tn})"


TREC_MEASURES = {
    "num_q": _define_alias("NumQ", per_query=False),
    "num_ret": _define_alias("NumRet"),
    "num_rel": _define_alias("NumRel"),
    "num_rel_ret": _define_alias("tp"),
    "map": _define_alias("AP"),
    "gm_map": _define_alias("GMAP", per_query=False),
    "Rprec": _define_alias("Rprec"),
    "bpref": _define_alias("Bpref"),
    "recip_rank": _define_alias("RR"),
    "iprec_at_recall": TrecMeasure(
        "IPrec(rounding=nearest)@{}".format, _DEFAULT_RECALL_LEVELS, _parse_fraction
    ),
    "P": _define_cutoff_alias("P"),
    "recall": _define_cutoff_alias("R"),
    "infAP": _define_alias("infAP"),
    "gm_bpref": _define_alias("GMBpref", per_query=False),
    "Rprec_mult": TrecMeasure(
        "Rprec(mult={})".format,
        ",".join(str(fifths / 5) for fifths in range(1, 11)),
        _parse_fraction,
    ),
    "utility": TrecMeasure(_format_utility_name, "1,-1,0,0"),
    "11pt_avg": TrecMeasure(
        "IPrecAvg(levels=[{}],rounding=nearest)".format, _DEFAULT_RECALL_LEVELS
    ),
    "binG": _define_alias("BinG"),
    "G": _define_gain_alias("G"),
    "dcg": _define_gain_alias("DCG"),
    "ideal_dcg": _define_gain_alias("IDCG"),
    "ndcg": _define_gain_alias("nDCG"),
    "ndcg_rel": _define_gain_alias("nDCGrel"),
    "Rndcg": _define_gain_alias("RnDCG"),
    "ndcg_cut": _define_cutoff_alias("nDCG"),
    "map_cut": _define_cutoff_alias("AP"),
    "relative_P": _define_cutoff_alias("RelP"),
    "success": _define_cutoff_alias("Success", "1,5,10"),
    "set_P": _define_alias("precision"),
    "set_relative_P": _define_alias("RelP"),
    "set_recall": _define_alias("recall"),
    "set_map": _define_alias("SetAP"),
    "set_F": TrecMeasure(lambda text: f"F(beta={math.sqrt(float(text))})", "1"),
    "num_nonrel_judged_ret": _define_alias("NumNonrelJudgedRet"),
    "rbp": _define_gain_alias("RBP", p="0.9"),
    "rbp_resid": _define_gain_alias("RBPResidual", p="0.9"),
    "unj": _define_cutoff_alias("Unjudged", "5,10,20"),
}
_COUNT_MEASURES = ["num_q", "num_ret", "num_rel", "num_rel_ret"]
TREC_SETS = {
    "official": [
        *_COUNT_MEASURES,
        "map",
        "gm_map",
        "Rprec",
        "bpref",
        "recip_rank",
        "iprec_at_recall",
        "P",
    ],
    "set": [
        *_COUNT_MEASURES,
        "utility",
        *(name for name in TREC_MEASURES if name.startswith("set_")),
    ],
    "all_trec": [name for name in TREC_MEASURES if name not in ("dcg", "ideal_dcg")],
}


def translate_trec_name(text: str) -> list[str] | None:
    """Return irspark's names for a trec_eval name, or None if `text` is not one.

    `text` may be an argument such as `ndcg_cut.5,10`, an output label such as `ndcg_cut_10`, or a
    key of TREC_SETS.
    """
    if text in TREC_SETS:
        return [name for member in TREC_SETS[text] for name in translate_trec_name(member) or ()]
    for trec_name in sorted(TREC_MEASURES, key=len, reverse=True):
        if match := re.fullmatch(rf"{trec_name}(?:[._]((?:p=)?[-.\d].*))?", text):
            return [name for _, name in TREC_MEASURES[trec_name].expand(trec_name, match[1])]
    return None
