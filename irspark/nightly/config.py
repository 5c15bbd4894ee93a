"""Reading and validating the nightly job's TOML config."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from irspark.config.filtered_source import FilteredSource
from irspark.config.options import NightlyOptions, Settings, SignificanceOptions
from irspark.config.toml import (
    ENGINE_KEYS,
    SOURCE_KEYS,
    locate_errors,
    normalize_config,
    read_config,
    validate_keys,
    validate_source,
)
from irspark.config.validators import validate_string
from irspark.errors import ErrorCode, InputError
from irspark.measures.depth import TOP_DEPTH, get_required_depth
from irspark.nightly.check_config import Check, parse_checks
from irspark.ranking.spec import EVERY_RANK
from irspark.retrieval.preconditions import validate_settings

_UNCUT_DEPTH = 100  # the default `ranking_depth` for a measure with no cutoff
_STRING_KEYS = ("store", *ENGINE_KEYS)
_SETTING_KEYS = tuple(name for name in Settings.list_names() if name not in SOURCE_KEYS)
_CONFIG_KEYS = (
    *_STRING_KEYS,
    *SOURCE_KEYS,
    "runs",
    "checks",
    *NightlyOptions.list_names(),
    *_SETTING_KEYS,
    *SignificanceOptions.list_names(),
)


@dataclass(frozen=True)
class NightlyConfig:
    """A validated config. Its sources and filters may still contain {date} placeholders."""

    store: str
    runs: Mapping[str, FilteredSource]
    sources: Mapping[str, FilteredSource]  # Those of SOURCE_KEYS that the config sets.
    settings: Settings
    significance: SignificanceOptions
    checks: tuple[Check, ...]
    min_overlap: float
    ranking_depth: int
    report: bool
    engine_options: Mapping[str, str | None]  # The value of each of ENGINE_KEYS.

    def get_checks(self, run: str) -> list[Check]:
        """Return the checks that apply to `run`."""
        return [check for check in self.checks if check.run in (None, run)]

    @classmethod
    def read(cls, config: str | os.PathLike[str] | Mapping[str, Any]) -> "NightlyConfig":
        """Parse `config`, a TOML path or a mapping of its keys. Raise InputError if invalid."""
        config_name = "the config" if isinstance(config, Mapping) else os.fspath(config)
        options = normalize_config(config) if isinstance(config, Mapping) else read_config(config)
        if isinstance(options.get("store"), os.PathLike):
            options["store"] = os.fspath(options["store"])
        with locate_errors(config_name):
            _validate_options(options, is_file=not isinstance(config, Mapping))
            settings = Settings.from_options(_select_options(options, _SETTING_KEYS))
        checks: list[Check] = []
        for number, table in enumerate(options.get("checks", []), 1):
            with locate_errors(f"{config_name}, check {number}"):
                checks += parse_checks(table, options["runs"], settings)
        with locate_errors(config_name):
            return cls._from_options(options, settings, checks)

    @classmethod
    def _from_options(
        cls, options: Mapping[str, Any], settings: Settings, checks: Sequence[Check]
    ) -> "NightlyConfig":
        sources = _select_options(options, SOURCE_KEYS)
        validate_settings(
            settings, "queries" in sources, "model_qrels" in sources, "exclude" in sources
        )
        nightly_options = NightlyOptions.from_matching_keys(options)
        # Each filter moves from the settings to its source, because a filter can depend on the
        # date and the settings must be equal across dates.
        return cls(
            store=options["store"],
            runs={
                name: FilteredSource.from_source(source, settings.run_where)
                for name, source in options["runs"].items()
            },
            sources={
                key: FilteredSource.from_source(source, getattr(settings, f"{key}_where", None))
                for key, source in sources.items()
            },
            settings=replace(
                _add_slice_columns(settings, checks),
                run_where=None,
                qrels_where=None,
                queries_where=None,
            ),
            significance=SignificanceOptions.from_matching_keys(options),
            checks=tuple(checks),
            min_overlap=nightly_options.min_overlap,
            ranking_depth=nightly_options.ranking_depth or _get_default_depth(checks),
            report=nightly_options.report,
            engine_options={key: options.get(key) for key in ENGINE_KEYS},
        )


def _get_default_depth(checks: Sequence[Check]) -> int:
    depths = [get_required_depth(check.measure) for check in checks if check.measure]
    return max([TOP_DEPTH, *(_UNCUT_DEPTH if depth == EVERY_RANK else depth for depth in depths)])


def _select_options(options: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}


def _validate_options(options: Mapping[str, Any], *, is_file: bool) -> None:
    """Raise InputError if a top-level key is unknown, is missing or has the wrong type."""
    validate_keys(options, _CONFIG_KEYS)
    for key in ("store", "qrels", "runs"):
        if key not in options or (isinstance(options[key], str | dict) and not options[key]):
            raise InputError(
                ErrorCode.MISSING_OPTION,
                "{option:{name}} is missing. docs/reference/nightly.md has a minimal config.",
                name=key,
            )
    runs = options["runs"]
    if not isinstance(runs, dict):
        raise InputError(
            ErrorCode.INVALID_CONFIG,
            '{option:runs} must be a table, such as [runs] followed by prod = "PATH".',
        )
    for key in _STRING_KEYS:
        validate_string(key, options.get(key, ""))
    if is_file:  # In a mapping, a source may be any in-memory table.
        for key, source in [*_select_options(options, SOURCE_KEYS).items(), *runs.items()]:
            validate_source(key, source, is_run=key in runs)
    if "{date" in options["store"]:
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "{option:store} cannot contain {{date}}, because one store holds every night.",
        )
    tables = options.get("checks", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(ErrorCode.INVALID_CONFIG, "each check needs its own [[checks]] heading.")


def _add_slice_columns(settings: Settings, checks: Sequence[Check]) -> Settings:
    """Return `settings` with the slice columns of `checks` appended to `by`."""
    check_columns = [check.by for check in checks if check.by]
    return replace(settings, by=tuple(dict.fromkeys([*settings.by, *check_columns])))
