"""Declaring the flags that several commands share. Options come from config/options.py."""

import argparse
from collections.abc import Sequence

from irspark.config.declaration import CHECK, Option, Stage
from irspark.config.options import ClassificationSettings, Options, Settings
from irspark.errors import format_flag

FORMATS = ("table", "json", "csv")
ENGINES = ("local", "spark")

ArgumentGroup = argparse._ArgumentGroup


def format_option_flag(name: str, option: Option) -> str:
    return format_flag(f"no_{name}" if option.value_type is CHECK else name)


def add_options(group: ArgumentGroup, settings_type: type[Options], *stages: Stage) -> None:
    """Add a flag for each option that `settings_type` declares in `stages`."""
    declarations = settings_type.get_declarations()
    for stage in stages:
        for name in settings_type.list_names(stage):
            option = declarations[name]
            flags = ["-m"] if name == "measures" else []
            flags.append(format_option_flag(name, option))
            argparse_options = option.value_type.argparse_options
            group.add_argument(*flags, dest=name, help=_format_help(option), **argparse_options)


def _format_help(option: Option) -> str:
    value_type, description = option.value_type, option.description
    if value_type is CHECK:
        return f"Skip {description[0].lower()}{description[1:]}"
    if value_type.roles:
        return f"{description} Roles: {', '.join(value_type.roles)}."
    if value_type.choices and "choices" not in value_type.argparse_options:
        return f"{description} One of {', '.join(value_type.choices)}."
    return description


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs")
    group.add_argument(
        "--qrels", metavar="PATH", help="The judgments: a file, directory, glob or table:NAME."
    )
    group.add_argument(
        "--run",
        dest="runs",
        action="extend",
        nargs="+",
        metavar="[NAME=]PATH",
        help="One run or several; repeatable.",
    )
    add_options(group, Settings, Stage.READ_QRELS, Stage.READ_RUN, Stage.MATCH)
    add_config_argument(group)


def add_config_argument(group: ArgumentGroup) -> None:
    group.add_argument(
        "--config", metavar="FILE", help="A TOML file of options. A flag overrides the file."
    )


def add_table_arguments(parser: argparse.ArgumentParser, *extra_stages: Stage) -> ArgumentGroup:
    group = parser.add_argument_group("a classifier's table")
    group.add_argument(
        "table", nargs="?", metavar="TABLE", help="A file, directory, glob or table:NAME."
    )
    add_options(group, ClassificationSettings, Stage.READ_TABLE, *extra_stages)
    return group


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scoring")
    add_options(group, Settings, Stage.SUMMARIZE, Stage.COUNT, Stage.THRESHOLD)
    group.add_argument(
        "--queries", metavar="PATH", help="A table of query attributes: text, language, traffic."
    )
    add_options(group, Settings, Stage.READ_QUERIES)


def add_label_arguments(parser: argparse.ArgumentParser, has_model_qrels: bool = True) -> None:
    group = parser.add_argument_group("incomplete judgments")
    add_options(group, Settings, Stage.AUDIT)
    if has_model_qrels:
        group.add_argument(
            "--model-qrels", metavar="PATH", help="A model's labels, never mixed with --qrels."
        )
        add_options(group, Settings, Stage.READ_MODEL_QRELS)


def add_output_arguments(
    parser: argparse.ArgumentParser, content: str = "", formats: Sequence[str] = FORMATS
) -> None:
    """Add --output if the command can write `content`, and --format if it has `formats`."""
    add = parser.add_argument_group("output").add_argument
    if content:
        add("--output", metavar="PATH", help=f"Write {content} to this directory, as Parquet.")
        add(
            "--overwrite",
            action="store_const",
            const=True,
            help="Replace what irspark wrote there earlier, and never any other file.",
        )
    if formats:
        add("--format", choices=formats, help="How to print (default: table).")


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("engine").add_argument
    add("--engine", choices=ENGINES, help="The default, local, needs no Java.")
    add("--master", metavar="URL", help="An Apache Spark master, such as local[4].")
    add("--remote", metavar="URL", help="A Spark Connect server, as sc://host:port.")


def add_store_arguments(
    parser: argparse.ArgumentParser, date_help: str = "", formats: Sequence[str] = ()
) -> None:
    """Add the flags of a command on a nightly store, with --date if it has `date_help`."""
    parser.add_argument(
        "--config", required=True, metavar="FILE", help="The nightly job's TOML file."
    )
    if date_help:
        parser.add_argument("--date", required=True, metavar="YYYY-MM-DD", help=date_help)
    if formats:
        add_output_arguments(parser, formats=formats)
    add_engine_arguments(parser)
