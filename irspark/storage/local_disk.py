"""File operations through PyArrow, on a local disk or an object store.

These functions may be pickled and run on a Sail server, so they use no engine or session.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from irspark.errors import ErrorCode, InputError
from irspark.paths import (
    FileInfo,
    expand_braces,
    get_uri_prefix,
    glob_to_regex,
    has_scheme,
    is_glob,
    is_hidden,
    join_path,
    strip_scheme,
)
from irspark.storage.base import is_inaccessible

_file_systems: dict[str, fs.FileSystem] = {}  # by URI prefix


def _resolve_file_system(path: str) -> tuple[fs.FileSystem, str]:
    """Return the file system that holds `path`, and the path within that file system."""
    uri_prefix = get_uri_prefix(path)
    if not uri_prefix:
        return fs.LocalFileSystem(), path
    if uri_prefix not in _file_systems:
        # Without a region, the S3 client asks AWS for the bucket's, even with a custom endpoint.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        query = f"?region={region}" if region and uri_prefix.startswith("s3:") else ""
        file_system, root = fs.FileSystem.from_uri(f"{uri_prefix}/{query}")
        _file_systems[uri_prefix] = fs.SubTreeFileSystem(root or "/", file_system)
    return _file_systems[uri_prefix], strip_scheme(path).strip("/")


def to_absolute_path(path: str) -> str:
    """Return the absolute local path for a relative path, a `~` path or a `file:` URI."""
    if path.startswith("file:/"):
        path = re.sub(r"^file:(//(localhost)?)?", "", path)
        if not os.path.lexists(path):
            path = unquote(path)
    # Path.expanduser raises an error for an unknown user, as in ~nobody.
    absolute_path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
    # After a symbolic link, ".." is the parent of the link's target, not of the link.
    return str(absolute_path.resolve() if ".." in absolute_path.parts else absolute_path)


def resolve_links(paths: Sequence[str]) -> list[str]:
    return [path if has_scheme(path) else os.path.realpath(path) for path in paths]


def open_file(path: str) -> pa.NativeFile:
    file_system, native_path = _resolve_file_system(path)
    return file_system.open_input_file(native_path)


def read_range(path: str, offset: int, size: int) -> bytes:
    with open_file(path) as file:
        content: bytes = file.read_at(size, offset)
        return content


def _list_entries(directory: str) -> dict[str, fs.FileInfo]:
    """Return the entries of `directory` by path, or an empty dict if it is not a directory."""
    file_system, native_path = _resolve_file_system(directory)
    if _get_file_info(directory).type != fs.FileType.Directory:
        return {}
    if has_scheme(directory):
        entries = file_system.get_file_info(fs.FileSelector(native_path))
    else:  # PyArrow's listing omits broken symbolic links
        entries = file_system.get_file_info([str(path) for path in Path(directory).iterdir()])
    return {join_path(directory, entry.base_name): entry for entry in entries}


def list_entry_names(directory: str) -> list[str]:
    return [entry.base_name for entry in _list_entries(directory).values()]


def list_files(paths: Sequence[str]) -> list[FileInfo]:
    """Return the files at `paths`, and the non-hidden files at any depth under them, sorted."""
    existing_paths = (path for path in paths if _path_exists(path))
    return sorted(
        {file for path in existing_paths for file in _walk_files(path, _get_file_info(path))}
    )


def _walk_files(path: str, info: fs.FileInfo) -> Iterator[FileInfo]:
    if info.type == fs.FileType.Directory:
        for entry_path, entry in _list_entries(path).items():
            if not is_hidden(entry.base_name):
                yield from _walk_files(entry_path, entry)
    elif info.type == fs.FileType.NotFound:
        raise InputError(
            ErrorCode.SOURCE_NOT_FOUND,
            "{path}: is a broken symbolic link, or was removed during the listing.",
            path=path,
        )
    elif info.type != fs.FileType.File:
        raise InputError(
            ErrorCode.INVALID_PATH,
            "{path}: is a pipe or a device, not a file. Save it to a file first.",
            path=path,
        )
    else:
        inode = 0 if has_scheme(path) else Path(path).stat().st_ino
        yield FileInfo(path, info.size, modified_ns=info.mtime_ns or 0, inode=inode)


def list_matching_paths(glob: str) -> list[str]:
    """Return the existing paths that `glob` matches, including hidden ones."""
    matching_paths: list[str] = []
    for expansion in expand_braces(glob):
        paths = [get_uri_prefix(expansion) + "/"]
        for segment in filter(None, strip_scheme(expansion).split("/")):
            has_wildcard = is_glob(re.sub(r"\\.", "", segment))
            if has_wildcard:
                pattern = re.compile(glob_to_regex(segment))
                paths = [
                    join_path(path, name)
                    for path in paths
                    for name in list_entry_names(path)
                    if pattern.fullmatch(name)
                ]
            else:
                unescaped_segment = re.sub(r"\\(.)", r"\1", segment)
                paths = [join_path(path, unescaped_segment) for path in paths]
        matching_paths += filter(_path_exists, paths)
    return matching_paths


def list_matching_files(glob: str) -> list[FileInfo]:
    return list_files(list_matching_paths(glob))


def find_first_match(globs: Sequence[str]) -> str | None:
    """Return the first of `globs` that matches a path. Skip those to which access is denied."""
    for glob in globs:
        try:
            if list_matching_paths(glob):
                return glob
        except OSError as error:
            if not is_inaccessible(error):
                raise
    return None


def find_hidden_entry(directories: Sequence[str], ignored_patterns: Sequence[str]) -> str | None:
    """Return a hidden or non-file entry of `directories` that no ignored pattern matches."""
    for directory in directories:
        for path, entry in _list_entries(directory).items():
            if entry.is_file and not is_hidden(entry.base_name):
                continue
            if not any(fnmatchcase(entry.base_name, pattern) for pattern in ignored_patterns):
                return path
    return None


def write_bytes(path: str, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    if has_scheme(path):  # an object store's writes are atomic
        file_system, native_path = _resolve_file_system(path)
        with file_system.open_output_stream(native_path, compression=None) as stream:
            stream.write(content)
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    staging_path = target.with_name(f".irspark-{uuid.uuid4().hex}")
    try:
        with staging_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        staging_path.replace(target)
    finally:
        staging_path.unlink(missing_ok=True)


def copy_files(source: str, target: str) -> None:
    """Copy the non-hidden files under `source` directly into the directory `target`."""
    file_system, native_target = _resolve_file_system(target)
    file_system.create_dir(native_target)
    for file in list_files([source]):
        _, native_source = _resolve_file_system(file.path)
        file_system.copy_file(native_source, join_path(native_target, file.name))


def rename_path(source: str, target: str) -> None:
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(source).rename(target)


def remove_path(path: str) -> None:
    """Delete the file, symbolic link or directory tree at `path`, if one exists."""
    file_system, native_path = _resolve_file_system(path)
    if Path(path).is_symlink() or _get_file_info(path).is_file:
        file_system.delete_file(native_path)
    elif _path_exists(path):
        if has_scheme(path):
            file_system.delete_dir(native_path)
        else:
            shutil.rmtree(path)


def _get_file_info(path: str) -> fs.FileInfo:
    file_system, native_path = _resolve_file_system(path)
    return file_system.get_file_info(native_path)


def _path_exists(path: str) -> bool:
    if not has_scheme(path):
        return os.path.lexists(path)
    return bool(_get_file_info(path).type != fs.FileType.NotFound)
