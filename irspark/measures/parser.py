"""Parsing measure names in the syntax of irspark, trec_eval, ir_measures or ranx.

A name has the form `stem(key=value,...)@cutoff`, in which only the stem is required. ranx appends
the relevance level, as in `map-l2`.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from irspark.errors import ErrorCode, InputError, format_suggestion
from irspark.measures.parameters import build_float_parser
from irspark.measures.registry import FAMILIES, Family, Measure
from irspark.measures.trec_aliases import TREC_MEASURES, TREC_SETS, translate_trec_name

_NAME_PATTERN = re.compile(
    r"(?P<stem>[\w-]+?)(?:\((?P<arguments>.*)\))?(?:@(?P<cutoff>[^()]*?))?(?:-l(?P<level>\d+))?"
)
_ARGUMENT_PATTERN = re.compile(r"(\w+)=(\{[^{}]*\}|\[[^\[\]]*\]|[^,]*)(?:,|$)")
_GEOMETRIC_MEAN_STEMS = {"gmap": "AP", "gmbpref": "Bpref"}
_EXPONENTIAL_GAIN_STEMS = {"ndcg_burges": "nDCG", "dcg_burges": "DCG"}  # From ranx.


def parse_measures(text: str) -> list[Measure]:
    """Return the measures that `text` names. Some names, such as `P.5,10`, stand for several."""
    name = re.sub(r"[\s'\"]", "", text)
    try:
        # Without a cutoff, P and recall cover the entire run. Only `irspark trec-eval` expands them
        # to trec_eval's nine default cutoffs.
        translated_names = None if name in ("P", "recall") else translate_trec_name(name)
    except (ValueError, OverflowError):
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "The measure {measure!r} has parameters that trec_eval does not accept for it.",
            measure=text,
        ) from None
    return [parse_measure(measure_name) for measure_name in translated_names or [name]]


def parse_measure(name: str) -> Measure:
    """Return the measure with this `name` or `per_query` column. Raise InputError if none has."""
    match = _NAME_PATTERN.fullmatch(name)
    if not match:
        _raise_unknown_error(name, name)
    argument_list = match["arguments"] or ""
    raw_arguments = dict(_ARGUMENT_PATTERN.findall(argument_list))
    if _ARGUMENT_PATTERN.sub("", argument_list):
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "Cannot parse the parameters of {measure!r}. Write them as in P(rel=2)@10.",
            measure=name,
        )
    if match["level"]:
        raw_arguments["rel"] = match["level"]
    stem = _translate_stem(name, match["stem"].lower(), raw_arguments)
    family = _find_family(_GEOMETRIC_MEAN_STEMS.get(stem, stem))
    if family is None:
        return _parse_field(name) or _raise_unknown_error(name, match["stem"])
    arguments = {
        key: _parse_argument(name, family, key, text) for key, text in raw_arguments.items()
    }
    if family.name == "F" and arguments.get("beta", 1) == 1:
        family = FAMILIES["F1"]
        arguments.pop("beta", None)
    return Measure(
        family=family,
        cutoff=_parse_cutoff(name, family, match["cutoff"]),
        provided_arguments=tuple(sorted(arguments.items())),
        geometric=stem in _GEOMETRIC_MEAN_STEMS,
    )


def normalize_relevance_level(measure: Measure, level: float) -> Measure:
    """Remove rel=1 from `measure` if the default `level` is 1, so that a measure has one name.

    RBP keeps it, because there any `rel` makes the gains binary.
    """
    if level != 1 or measure.family.name == "RBP":
        return measure
    arguments = tuple(pair for pair in measure.provided_arguments if pair != ("rel", 1))
    return replace(measure, provided_arguments=arguments)


def _translate_stem(name: str, stem: str, raw_arguments: dict[str, str]) -> str:
    """Return irspark's stem for another tool's `stem`, and translate `raw_arguments` in place.

    This handles the cases that `Family.aliases` cannot express.
    """
    if "gains" in raw_arguments:
        raw_arguments["gain"] = raw_arguments.pop("gains")
    if raw_arguments.get("dcg") in ("log2", "exp-log2"):
        dcg_variant = raw_arguments.pop("dcg")
        if dcg_variant == "exp-log2":
            raw_arguments["gain"] = "exp"
    if stem in _EXPONENTIAL_GAIN_STEMS:
        raw_arguments["gain"] = "exp"
        return _EXPONENTIAL_GAIN_STEMS[stem]
    if stem == "setf":
        beta_squared = _parse_argument(name, FAMILIES["F"], "beta", raw_arguments.get("beta", "1"))
        raw_arguments["beta"] = str(math.sqrt(beta_squared))
        return "f"
    if stem == "setp" and raw_arguments.pop("relative", "").lower() == "true":
        return "relp"
    if stem == "numret" and "rel" in raw_arguments:
        return "tp"
    return stem


def _normalize_stem(stem: str) -> str:
    return re.sub("[-_]", "", stem).lower()


def _find_family(stem: str) -> Family | None:
    families_by_stem = {
        _normalize_stem(name): family
        for family in FAMILIES.values()
        for name in (family.name, family.uncut, *family.aliases)
        if name
    }
    return families_by_stem.get(_normalize_stem(stem))


def _parse_field(field: str) -> Measure | None:
    """Return the measure whose column in `per_query` is `field`, such as p_rel_2_at_10."""
    prefix, _, cutoff = field.replace("judged_only", "judged_only_true").partition("_at_")
    for family in FAMILIES.values():
        key_pattern = "|".join(family.all_parameters)
        stem, *keys_and_values = re.split(f"_({key_pattern})_", prefix)
        if _find_family(stem) is not family or not (keys_and_values or cutoff):
            continue
        arguments = [
            f"{key}={value.replace('minus_', '-').replace('_', '.')}"
            for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True)
        ]
        suffix = f"@{cutoff.replace('_', '.')}" if cutoff else ""
        with suppress(InputError):
            measure = parse_measure(f"{stem}({','.join(arguments)}){suffix}")
            return measure if measure.field == field else None
    return None


def _parse_argument(name: str, family: Family, key: str, text: str) -> Any:
    parameters = family.all_parameters
    if key not in parameters:
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "{measure}: {family} has no parameter {parameter!r}. It takes {valid_parameters}.",
            measure=name,
            family=family.name,
            parameter=key,
            valid_parameters=", ".join(parameters),
        )
    try:
        return parameters[key].parse(text)
    except ValueError:
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "{measure}: {parameter} cannot be {value!r}. It must be {expected}.",
            measure=name,
            parameter=key,
            value=text,
            expected=parameters[key].value_description,
        ) from None


def _parse_cutoff(name: str, family: Family, text: str | None) -> float | None:
    if text is None and family.cutoff in ("none", "optional"):
        return None
    if family.cutoff == "none":
        raise InputError(
            ErrorCode.INVALID_MEASURE,
            "{measure}: {family} takes no cutoff. To truncate the entire run, give {option:depth}.",
            measure=name,
            family=family.name,
        )
    if family.cutoff == "recall":
        with suppress(ValueError):
            return build_float_parser(0, 1)(text or "")
        expected = f"a recall level from 0 to 1, as in {family.name}@0.5"
    else:
        with suppress(ValueError):
            rank = int(text or "")
            if 1 <= rank < 2**31:
                return rank
        expected = f"an integer from 1 up, as in {family.name}@10"
    raise InputError(
        ErrorCode.INVALID_MEASURE,
        "{measure}: the cutoff must be {expected}.",
        measure=name,
        expected=expected,
    )


def _raise_unknown_error(name: str, stem: str) -> NoReturn:
    family_names = [
        family_name
        for family in FAMILIES.values()
        for family_name in (family.name, family.uncut)
        if family_name
    ]
    hint = format_suggestion(stem, [*family_names, "GMAP", *TREC_MEASURES, *TREC_SETS])
    raise InputError(
        ErrorCode.UNKNOWN_MEASURE,
        "Unknown measure {measure!r}.{hint} `irspark measures` lists them all.",
        measure=name,
        hint=hint,
    )
