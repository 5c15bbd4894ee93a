"""List the measures, each with its formula, its awkward case and its source.

R is the number of relevant documents, and n the number retrieved. Every measure also takes
judged_only=True, and those that count relevant documents take rel=, as in P(rel=2)@10.
"""

import argparse
import textwrap

from irspark.cli import arguments
from irspark.cli.output import print_rows
from irspark.formatting import format_value
from irspark.measures import FAMILIES, parse_measures
from irspark.measures.parser import parse_measure
from irspark.measures.registry import Family
from irspark.measures.trec_aliases import TREC_MEASURES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="MEASURE", help="Describe only these.")
    parser.add_argument("--format", choices=(*arguments.FORMATS, "markdown"), help="How to print.")


def run_command(args: argparse.Namespace) -> None:
    requested_families = dict.fromkeys(
        measure.family for name in args.names for measure in parse_measures(name)
    )
    rows = [describe_family(family) for family in requested_families or FAMILIES.values()]
    if args.format not in (None, "table"):
        print_rows(rows, args.format)
        return
    for row in rows:
        print(row.pop("measure"))
        for key, text in row.items():
            label = "" if key in ("formula", "awkward case") else f"{key.capitalize()}: "
            if text:
                print(
                    textwrap.fill(label + text, 88, initial_indent="    ", subsequent_indent="    ")
                )
        print()


def describe_family(family: Family) -> dict[str, str]:
    uncut, cut = family.uncut or family.name, f"{family.name}@k"
    forms = {"none": [uncut], "optional": [uncut, cut], "required": [cut], "recall": [f"{uncut}@r"]}
    trec_names = [
        name
        for name, entry in TREC_MEASURES.items()
        if parse_measure(entry.expand(name, None)[0][1]).family is family
    ]
    parameters = (
        f"{key} is {entry.value_description}"
        + ("" if key == "levels" else f" (default {format_value(entry.default)})")
        for key, entry in family.parameters.items()
    )
    formula, edge_case = family.description
    return {
        "measure": ", ".join(forms[family.cutoff]),
        "formula": formula,
        "awkward case": edge_case,
        "parameters": "; ".join(parameters),
        "also": ", ".join(
            name for name in [*family.aliases, *trec_names] if name not in (uncut, family.name)
        ),
        "source": family.source,
    }
