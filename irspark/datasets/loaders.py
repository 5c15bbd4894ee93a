"""Entry points that read a source as qrels, runs or excluded pairs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql import types as T

from irspark.config.options import Settings
from irspark.dataframe_utils import union_all
from irspark.datasets.casting import cast_fragment, get_element_type
from irspark.datasets.composite_ids import add_composite_ids
from irspark.datasets.dataset import Dataset, Qrels
from irspark.datasets.format_option import validate_format_option
from irspark.datasets.fragment_roles import assign_fragment_roles
from irspark.datasets.mixed_runs import validate_ignored_columns
from irspark.datasets.run import Run
from irspark.datasets.run_order import convert_to_run
from irspark.engine import Engine
from irspark.errors import ErrorCode, InputError
from irspark.sources.column_names import RATER_COLUMN_PATTERNS, find_column, is_lower_better
from irspark.sources.formats.text.line_reader import detect_codec
from irspark.sources.nested_fields import add_query_fields, add_role_fields
from irspark.sources.read_options import NO_COLUMN, ReadOptions
from irspark.sources.resolver import open_source
from irspark.sources.snapshot import guard_source_read
from irspark.sources.text_dialect import split_line

_TAIL_BYTES = 8192


def read_qrels(engine: Engine, source: Any, settings: Settings, trec_first: bool = False) -> Qrels:
    """Read `source` as qrels, and validate the options in `settings` against its columns."""
    read_options = replace(
        _build_qrels_options(settings), trec_first=trec_first, where=settings.qrels_where
    )
    qrels = _convert_to_qrels(read_dataset(engine, source, read_options))
    validate_format_option([qrels], read_options)
    validate_ignored_columns([qrels])
    _validate_grade_options(qrels, settings)
    return qrels


def read_model_qrels(engine: Engine, source: Any, settings: Settings) -> Qrels:
    """Read model labels with the qrels' options.

    `settings.model_qrels_columns`, if set, replaces the qrels' columns option. Where
    `settings.grades` maps labels to numbers, those numbers are accepted as labels too.
    """
    qrels_columns = {
        role: name
        for role, name in settings.qrels_columns.items()
        if role not in RATER_COLUMN_PATTERNS
    }
    numeric_grades = {f"{grade:g}": grade for grade in settings.grades.values()}
    read_options = replace(
        _build_qrels_options(settings),
        named_columns=settings.model_qrels_columns or qrels_columns,
        grades={**numeric_grades, **settings.grades},
        option_name="model-qrels",
    )
    qrels = _convert_to_qrels(read_dataset(engine, source, read_options))
    # Labelling jobs write a negative grade for a pair on which they failed.
    is_not_negative = F.coalesce(F.col("grade") >= 0, F.lit(True))
    return replace(qrels, frame=qrels.frame.where(is_not_negative))


def read_exclusions(engine: Engine, source: Any, settings: Settings) -> Qrels:
    """Read the (query, doc) pairs to exclude, ignoring the other columns of `source`."""
    named_columns = {**settings.exclude_columns, "grade": NO_COLUMN}
    read_options = ReadOptions("qrels", named_columns, option_name="exclude")
    return _convert_to_qrels(read_dataset(engine, source, read_options))


def read_runs(
    engine: Engine,
    sources: Mapping[str, Any],
    settings: Settings,
    trec_first: bool = False,
    all_runs: bool = True,
) -> dict[str, Run]:
    """Read each of `sources` as a run. With `settings.split_by`, each frame also has `split`.

    Pass `all_runs=False` if `sources` are only some of a job's runs. The format option and
    COLUMN=none are then not validated, because they may describe another run.
    """
    read_options = ReadOptions(
        dataset_role="run",
        named_columns=settings.run_columns,
        format=settings.run_format,
        order=settings.order,
        trec_first=trec_first,
        where=settings.run_where,
    )
    extra_roles = {"split": (settings.split_by, "split_by")} if settings.split_by else {}
    runs = {}
    for name, source in sources.items():
        dataset = read_dataset(engine, source, read_options, extra_roles)
        run = convert_to_run(dataset, read_options, list_check=settings.list_check)
        runs[name] = replace(run, origin=name)
    if all_runs:
        validate_format_option(list(runs.values()), read_options)
        validate_ignored_columns(list(runs.values()))
    return runs


def read_dataset(
    engine: Engine,
    source: Any,
    read_options: ReadOptions,
    extra_roles: Mapping[str, tuple[str, str]] | None = None,
) -> Dataset:
    """Open `source`, assign roles to its columns and cast them.

    The result's `frame` has only the first fragment's rows, so the caller must replace it.
    `extra_roles` maps a role to the name of its column and the keyword of the option that named it.
    """
    extra_roles = extra_roles or {}
    extra_names = [name for name, _ in extra_roles.values()]
    snapshot, source_fragments = open_source(engine, source, read_options)
    with guard_source_read([replace(snapshot, is_unchanged=None)]):
        fragments = [
            add_role_fields(add_query_fields(fragment, extra_names), read_options)
            for fragment in source_fragments
        ]
        fragments = [add_composite_ids(fragment, read_options) for fragment in fragments]
        role_maps = assign_fragment_roles(engine, snapshot.source_name, fragments, read_options)
        fragments_with_roles = list(zip(fragments, role_maps, strict=True))
        for fragment, roles in fragments_with_roles:
            for role, (name, option) in extra_roles.items():
                roles[role] = find_column(fragment.source_name, fragment.columns, name, option)
        float32_flags = {
            get_element_type(fragment.get_type(roles["score"])) == T.FloatType()
            for fragment, roles in fragments_with_roles
            if "score" in roles
        }
        has_mixed_precision = len(float32_flags) > 1
        cast_fragments = [
            cast_fragment(engine, fragment, roles, read_options, widen=has_mixed_precision)
            for fragment, roles in fragments_with_roles
        ]
    sizes = [fragment.size_bytes for fragment in fragments if fragment.size_bytes is not None]
    is_directly_readable = (
        len(fragments) == 1 and cast_fragments[0].is_directly_readable and "query" in role_maps[0]
    )
    return Dataset(
        engine=engine,
        snapshot=snapshot,
        frame=cast_fragments[0].rows,
        fragments=cast_fragments,
        size_bytes=sum(sizes) if len(sizes) == len(fragments) else None,
        _row_groups=fragments[0].row_groups if is_directly_readable else None,
    )


def read_last_field(dataset: Dataset, name: str) -> str | None:
    """Return the value of column `name` in the last line, or None if there is no such column.

    Only the end of a local, uncompressed TREC file is cheap to reach. For any other source,
    return the value in the first row of the last fragment.
    """
    fragment = dataset.fragments[-1].fragment
    if name not in fragment.columns:
        return None
    if fragment.dialect and fragment.is_trec and Path(dataset.source_name).is_file():
        lines = _read_tail_lines(dataset.source_name, fragment.size_bytes or 0)
        separator = fragment.dialect.separator
        rows = [split_line(line, separator) for line in lines if not line.startswith("#")]
        index = fragment.columns.index(name)
        values = [fields[index] for fields in rows if len(fields) > index]
        if values:
            return values[-1]
    first_value: str | None = fragment.read([name]).take(1)[0][0]
    return first_value


def _read_tail_lines(path: str, size_bytes: int) -> list[str]:
    """Return the lines in the last _TAIL_BYTES of `path`, or none if the file is compressed."""
    with Path(path).open("rb") as stream:
        if detect_codec(path, stream.read(16)):
            return []
        stream.seek(max(0, size_bytes - _TAIL_BYTES))
        return stream.read().decode(errors="replace").splitlines()


def _build_qrels_options(settings: Settings) -> ReadOptions:
    return ReadOptions(
        dataset_role="qrels",
        named_columns=settings.qrels_columns,
        format=settings.qrels_format,
        grades=settings.grades,
    )


def _convert_to_qrels(dataset: Dataset) -> Qrels:
    """Select `query`, `doc` and `grade`. Without a grade column, every pair has grade 1."""
    grade = F.col("grade") if "grade" in dataset.roles else F.lit(1.0)
    frames = [cast.rows.select("query", "doc", grade.alias("grade")) for cast in dataset.fragments]
    return Qrels.from_dataset(dataset, frame=union_all(frames))


def _validate_grade_options(qrels: Qrels, settings: Settings) -> None:
    """Raise if `settings.grades` or `settings.raters` does not fit the columns of `qrels`."""
    if settings.grades and "grade" not in qrels.roles:
        raise InputError(
            ErrorCode.MISSING_COLUMN,
            "{source}: has no column of labels for {option:grades} to map.",
            source=qrels.source_name,
        )
    grade_column = qrels.roles.get("grade", "")
    if is_lower_better(grade_column) and not settings.grades:
        raise InputError(
            ErrorCode.SUSPICIOUS_GRADES,
            "{source}: the name of the column {column!r} implies that lower is better, but a "
            "higher grade is better. Name the column of grades, or map each value to a grade, "
            "as in {option:grades=1=3,2=2,3=1}.",
            source=qrels.source_name,
            column=grade_column,
        )
    rater_roles = RATER_COLUMN_PATTERNS.keys() & qrels.roles.keys()
    if rater_roles and not settings.raters:
        raise InputError(
            ErrorCode.UNUSED_OPTION,
            "{option:qrels_columns} names a {role} column, which only {option:raters} uses. "
            "Add that option, or remove the role.",
            role=min(rater_roles),
        )
