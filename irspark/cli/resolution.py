"""From parsed arguments to settings, runs, an engine and a store.

Beside the flags' values, the namespace has `explicit`, the single-valued flags that were typed;
`from_file`, the names that --config supplied; and `submitted`, which is true under spark-submit.
"""

import argparse
import logging
import shlex
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from irspark.cli.arguments import ENGINES, FORMATS, format_option_flag
from irspark.cli.output import warn_no_effect
from irspark.config.declaration import CHECK
from irspark.config.options import ALL_OPTIONS, POOLING_OPTIONS, Options, Settings
from irspark.config.toml import (
    ENGINE_KEYS,
    SOURCE_KEYS,
    locate_errors,
    read_config,
    validate_keys,
    validate_source,
)
from irspark.config.validators import validate_boolean, validate_choice, validate_string
from irspark.errors import ErrorCode, InputError, format_flag

if TYPE_CHECKING:
    from irspark.engine import Engine
    from irspark.nightly.config import NightlyConfig
    from irspark.nightly.store.repository import Store

log = logging.getLogger("irspark")

_STRING_KEYS = ("output", "plot", "master", "remote")
# Any command accepts these in a config file, so that commands can share one file.
_SHARED_KEYS = {
    "table",
    *SOURCE_KEYS,
    *ENGINE_KEYS,
    *ALL_OPTIONS,
    "runs",
    "output",
    "overwrite",
    "format",
}
_INTERNAL_NAMES = {"config", "submitted", "explicit", "from_file"}


def apply_config(args: argparse.Namespace) -> None:
    """Fill each argument that no flag gave from --config."""
    if getattr(args, "overwrite", None) and not (args.output or args.config):
        warn_no_effect("--overwrite", "without --output nothing is written")
    args.from_file = set()
    if not args.config:
        return
    config = read_config(args.config)
    if _has_engine_flag(args):  # the three keys are one choice
        config = {key: value for key, value in config.items() if key not in ENGINE_KEYS}
    with locate_errors(args.config):
        validate_keys(config, {*_SHARED_KEYS, *vars(args)} - _INTERNAL_NAMES)
        for key, value in config.items():
            _validate_config_value(key, value)
    for key, value in config.items():
        if getattr(args, key, None) is None:
            setattr(args, key, value)
            args.from_file.add(key)
    if getattr(args, "format", None):
        validate_choice("format", args.format, (*FORMATS, "markdown", "latex"))
    if args.engine:
        validate_choice("engine", args.engine, ENGINES)


def _validate_config_value(key: str, value: Any) -> None:
    if key == "overwrite":
        validate_boolean(key, value)
    if key in ("table", *SOURCE_KEYS):
        validate_source(key, value)
    if key in _STRING_KEYS:
        validate_string(key, value)


def _has_engine_flag(args: argparse.Namespace) -> bool:
    return any(getattr(args, key) for key in ENGINE_KEYS)


def require_arguments(args: argparse.Namespace, *names: str) -> None:
    for name in names:
        if not getattr(args, name, None):
            raise InputError(
                ErrorCode.MISSING_OPTION, "{option:{name}} is missing. See --help.", name=name
            )


def collect_options(
    args: argparse.Namespace,
    used: Collection[str] | None = None,
    settings_type: type[Options] = Settings,
) -> dict[str, Any]:
    """Return this command's options, validated before any engine starts.

    A flag that is not among `used` raises InputError. Such a --config key is ignored, because
    commands share config files.
    """
    used = settings_type.list_names() if used is None else used
    names = [name for name in ALL_OPTIONS if name in used or name not in args.from_file]
    options = {name: value for name in names if (value := getattr(args, name, None)) is not None}
    settings_type.from_options(options, used)
    is_random = options.get("audit") or getattr(args, "test", None) not in (None, "t")
    if "seed" in args.explicit and not is_random:
        warn_no_effect("--seed", "it is for --audit or --test randomisation")
    return options


def get_runs(args: argparse.Namespace) -> dict[str, Any]:
    """Return the source of each run by its name."""
    from irspark.datasets.run_names import name_runs, parse_run_arguments

    if isinstance(args.runs, Mapping):
        with locate_errors(args.config):
            for name, source in args.runs.items():
                validate_source(name, source, is_run=True)
        return name_runs(args.runs)
    return parse_run_arguments(map(str, args.runs if isinstance(args.runs, list) else [args.runs]))


def format_unjudged_command(args: argparse.Namespace, runs: Mapping[str, Any], depth: int) -> str:
    """Return the command that lists the unjudged documents of this command's inputs."""
    names = ("config", "qrels", "queries", *POOLING_OPTIONS, *ENGINE_KEYS)
    flags = [
        f"{format_flag(name)}={args.explicit[name]}" for name in names if name in args.explicit
    ]
    flags += [
        format_option_flag(name, option)
        for name, option in Settings.get_declarations().items()
        if option.value_type is CHECK and getattr(args, name) is False
    ]
    if "runs" not in args.from_file or getattr(args, "baseline", None):
        flags += [f"--run=run{number}={source}" for number, source in enumerate(runs.values(), 1)]
    return shlex.join(["irspark", "explain", *flags, f"--unjudged={depth}"])


def get_engine(args: argparse.Namespace) -> "Engine":
    from irspark.engine import create_engine, get_submitted_engine

    if not args.submitted:
        return create_engine(args.engine, args.master, args.remote)
    if args.engine == "local" or args.master or args.remote:
        log.warning(
            "The job uses the session that it was given; engine, master and remote are ignored."
        )
    return get_submitted_engine()


def load_nightly_config(args: argparse.Namespace) -> tuple["NightlyConfig", "Engine"]:
    """Return the config, and the engine that the flags or else the config select."""
    from irspark.nightly.config import NightlyConfig

    config = NightlyConfig.read(args.config)
    if not _has_engine_flag(args):
        vars(args).update(config.engine_options)
        validate_choice("engine", args.engine or "local", ENGINES)
    return config, get_engine(args)


def resolve_stored_source(args: argparse.Namespace) -> tuple[str, "Engine"]:
    """Return the directory that was given, or else the config's store, and the engine."""
    if args.source:
        return args.source, get_engine(args)
    config, engine = load_nightly_config(args)
    return config.store, engine


def open_store(args: argparse.Namespace) -> "Store":
    from irspark.nightly.store.repository import Store

    config, engine = load_nightly_config(args)
    return Store(engine, config.store)
