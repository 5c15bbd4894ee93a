"""Exposing nested fields as columns of a fragment, by dotted name or from a list of documents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from irspark.errors import ErrorCode, InputError, Message, format_suggestion
from irspark.sources.column_names import list_matching_names, normalize_column_name
from irspark.sources.field_paths import Children, Field, FieldPath
from irspark.sources.fragment import Fragment
from irspark.sources.read_options import NO_COLUMN, ReadOptions

_MAX_LISTED_FIELDS = 20  # the number of one column's fields that an error message lists


def list_requested_names(
    read_options: ReadOptions, roles: Iterable[str] | None = None
) -> list[str]:
    """Return the names in the columns option, with the components of composite ids."""
    if roles is None:
        roles = read_options.named_columns
    names: list[str] = []
    for role in roles:
        name = read_options.named_columns.get(role, NO_COLUMN)
        if name != NO_COLUMN:
            names += map(str.strip, [name, *name.split("+")])
    return names


def is_path_root(read_options: ReadOptions, key: str) -> bool:
    """Return whether the columns option names a field below the column `key`."""
    return any(
        normalize_column_name(name).startswith(f"{normalize_column_name(key)}.")
        for name in list_requested_names(read_options)
    )


def is_column_name(read_options: ReadOptions, key: str) -> bool:
    """Return whether a JSON key names a column, and so is not a query id."""
    return read_options.is_known_column(key) or is_path_root(read_options, key)


def match_name(name: str, names: Sequence[str]) -> str | None:
    """Return the exact match among `names`, or else the only match by normalised name."""
    if name in names:
        return name
    matches = list_matching_names(name, names)
    return matches[0] if len(matches) == 1 else None


def resolve_path(fragment: Fragment, name: str) -> FieldPath | None:
    """Return the path that a dotted name denotes. At each level, the longest key is preferred."""

    def resolve_keys(path: FieldPath, keys: Sequence[str], scan: bool) -> FieldPath | None:
        if not keys:
            return path
        children = fragment.list_children(path, scan) if path else Children(fragment.columns)
        if children.is_map:
            return resolve_keys((*path, keys[0]), keys[1:], scan) or (*path, ".".join(keys))
        for count in range(len(keys), 0, -1):
            key = match_name(".".join(keys[:count]), children.names)
            if key is not None and (resolved := resolve_keys((*path, key), keys[count:], scan)):
                return resolved
        return None

    # Scan all rows for their keys only if the sampled rows do not have the path.
    segments = name.split(".")
    return resolve_keys((), segments, scan=False) or resolve_keys((), segments, scan=True)


def add_aliases(
    fragment: Fragment, paths: Mapping[str, FieldPath], hidden_columns: Sequence[str] = ()
) -> Fragment:
    """Return `fragment` with a column for each of `paths`, and without `hidden_columns`."""
    if not paths:
        return fragment

    def resolve_alias(field: Field) -> Field:
        # A path starts at a column of `fragment` unless no such column exists.
        if isinstance(field, str):
            return paths.get(field, field)
        is_alias = field and field[0] in paths and field[0] not in fragment.columns
        return (*paths[field[0]], *field[1:]) if is_alias else field

    def read_fields(fields: Sequence[Field]) -> DataFrame:
        return fragment.read([resolve_alias(field) for field in fields])

    return replace(
        fragment,
        columns=[
            *(name for name in fragment.columns if name not in (*hidden_columns, *paths)),
            *paths,
        ],
        get_type=lambda field: fragment.get_type(resolve_alias(field)),
        read=read_fields,
        list_children=lambda field, scan: fragment.list_children(resolve_alias(field), scan),
        row_groups=None,
    )


def add_query_fields(fragment: Fragment, names: Iterable[str]) -> Fragment:
    """Add those of `names` that are nested fields, for options that take one value per row."""
    paths = _resolve_dotted_names(fragment, names)
    for name, path in paths.items():
        if isinstance(fragment.get_type(path), T.ArrayType):
            raise InputError(
                ErrorCode.INVALID_COLUMN_TYPE,
                "{source}: {column!r} is an array, and slices, splits and weights need one value "
                "for each row. Name a field outside the array.",
                source=fragment.source_name,
                column=name,
            )
    return add_aliases(fragment, paths)


def add_role_fields(fragment: Fragment, read_options: ReadOptions) -> Fragment:
    """Add the nested fields that the columns option names, and those of a list of documents."""
    names = list_requested_names(read_options)
    paths = _resolve_dotted_names(fragment, names)
    array_path = find_object_array(fragment, read_options)
    if array_path:
        paths |= _alias_element_fields(fragment, read_options, array_path, paths)
    hidden_columns = array_path if array_path and len(array_path) == 1 else ()
    aliased = add_aliases(fragment, paths, hidden_columns)
    if array_path:  # a dotted name may also start at a field of the array's elements
        aliased = add_aliases(aliased, _resolve_dotted_names(aliased, names))
    for name in names:
        if "." in name and "+" not in name and not match_name(name, aliased.columns):
            validate_field_exists(fragment, name, read_options.columns_option)
    return aliased


def list_role_paths(fragment: Fragment, read_options: ReadOptions, role: str) -> list[FieldPath]:
    """Return the path that the columns option gives for `role`, or else its candidate columns."""
    name = read_options.named_columns.get(role)
    if name == NO_COLUMN:
        return []
    if name and (path := resolve_path(fragment, name)):
        return [path]
    return [(column,) for column in read_options.list_candidates(role, fragment.columns)]


def find_object_array(fragment: Fragment, read_options: ReadOptions) -> FieldPath | None:
    """Return the path of the array of objects that holds the documents, if there is one."""
    for path in list_role_paths(fragment, read_options, "doc"):
        for length in range(1, len(path) + 1):
            if fragment.list_children(path[:length], False).in_array:
                return path[:length]
    return None


def expand_objects(fragment: Fragment, read_options: ReadOptions) -> Fragment:
    """Replace each object column that has no role with its leaf fields, by their dotted names."""
    named_columns = {normalize_column_name(name) for name in list_requested_names(read_options)}
    used_paths = {resolve_path(fragment, name) for name in list_requested_names(read_options)}
    paths: dict[str, FieldPath] = {}
    expanded_columns = []
    for column in fragment.columns:
        has_role = read_options.is_known_column(column) and not is_path_root(read_options, column)
        if has_role or normalize_column_name(column) in named_columns:
            continue
        with suppress(InputError):  # a column of an unsupported type stays as it is
            leaves = list(islice(_list_leaves(fragment, (column,)), _MAX_LISTED_FIELDS + 1))
            if leaves != [(column,)]:
                if len(leaves) <= _MAX_LISTED_FIELDS:
                    expanded_columns.append(column)
                unused_paths = (path for path in leaves if path not in used_paths)
                paths |= _build_dotted_aliases(fragment, unused_paths)
    aliased = add_aliases(fragment, paths)
    return replace(
        aliased, columns=[name for name in aliased.columns if name not in expanded_columns]
    )


def add_object_fields(fragment: Fragment) -> Fragment:
    """Add, by their dotted names, the nested fields that are known without a scan."""
    paths: dict[str, FieldPath] = {}
    for column in fragment.columns:
        with suppress(InputError):  # a column of an unsupported type
            leaves = _list_leaves(fragment, (column,), scan=False)
            paths |= _build_dotted_aliases(fragment, leaves)
    return add_aliases(fragment, paths)


def _build_dotted_aliases(fragment: Fragment, paths: Iterable[FieldPath]) -> dict[str, FieldPath]:
    """Return `paths` by dotted name, except those whose name is already a column."""
    aliases = {".".join(path): path for path in paths}
    return {name: path for name, path in aliases.items() if name not in fragment.columns}


def _list_leaves(fragment: Fragment, path: FieldPath, scan: bool = True) -> Iterator[FieldPath]:
    children = fragment.list_children(path, False)
    if not children.names:
        yield path
        return
    for key in fragment.list_children(path, scan).names:
        yield from _list_leaves(fragment, (*path, key), scan)


def _resolve_dotted_names(fragment: Fragment, names: Iterable[str]) -> dict[str, FieldPath]:
    dotted_names = (name for name in dict.fromkeys(names) if "." in name)
    paths = {name: resolve_path(fragment, name) for name in dotted_names}
    return {name: path for name, path in paths.items() if path and len(path) > 1}


def _alias_element_fields(
    fragment: Fragment,
    read_options: ReadOptions,
    array_path: FieldPath,
    named_paths: Mapping[str, FieldPath],
) -> dict[str, FieldPath]:
    """Return an alias for each field of the array's elements, exposing it as a parallel array."""
    keys = fragment.list_children(array_path, True).names
    prefix = ".".join(array_path)
    # An element's field shadows a column of the same name, unless that column identifies the list.
    list_id_names = list_requested_names(read_options, ["query", "request"])
    list_id_names += read_options.list_candidates("query", fragment.columns)
    reserved_names = {
        *array_path[:1],
        *(match_name(name, fragment.columns) for name in list_id_names),
    }
    aliases = {
        f"{prefix}.{key}" if key in reserved_names else key: (*array_path, key)
        for key in keys
        if (*array_path, key) not in named_paths.values()
    }
    doc_name = read_options.named_columns.get("doc")
    if doc_name and resolve_path(fragment, doc_name) == array_path:
        id_keys = [key for key in keys if not _is_value_name(key)]
        field = f"{prefix}.{id_keys[0] if len(id_keys) == 1 else 'FIELD'}"
        raise InputError(
            ErrorCode.INVALID_COLUMN_TYPE,
            "{source}: {column!r} is a list of objects with the fields {fields:quoted}. "
            "Name the id with {columns_option}.",
            source=fragment.source_name,
            column=doc_name,
            fields=list(keys),
            columns_option=read_options.format_columns_option({"doc": field}),
        )
    return aliases


def _is_value_name(name: str) -> bool:
    """Return whether `name` is a conventional name for a score, a rank or a grade."""
    roles = (("run", "score"), ("run", "rank"), ("qrels", "grade"))
    return any(
        ReadOptions(dataset_role).list_candidates(role, [name]) for dataset_role, role in roles
    )


def validate_field_exists(fragment: Fragment, name: str, option: str | None) -> None:
    """Raise InputError, listing the valid fields, if a prefix of the unresolved `name` has any.

    `option` is the keyword of the option that gave `name`, or None for a row filter.
    """
    prefix = name
    while prefix := prefix.rpartition(".")[0]:
        path = resolve_path(fragment, prefix)
        if path and (keys := fragment.list_children(path, True).names):
            fields = [".".join((*path, key)) for key in keys]
            raise InputError(
                ErrorCode.MISSING_COLUMN,
                "{source}: there is no field {column!r}, which {origin} names. "
                "{parent!r} has the fields {fields:quoted}.{suggestion}",
                source=fragment.source_name,
                column=name,
                origin=Message("{option:{name}}", name=option) if option else "the filter",
                parent=prefix,
                fields=list(keys[:_MAX_LISTED_FIELDS]),
                suggestion=format_suggestion(name, fields),
            )
