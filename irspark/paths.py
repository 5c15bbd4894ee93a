"""String operations on paths and globs. Globs follow Hadoop's rules on every storage."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from irspark.errors import ErrorCode, InputError

Location = str | os.PathLike[str]

# Spark decompresses these files by extension, and reads some without error if they are truncated.
COMPRESSED_NAME = re.compile(r".*\.(gz|gzip|bz2|deflate|snappy|lz4|lzo|zst|zstd)", re.IGNORECASE)
_GLOB_METACHARACTERS = r"\[\]{}*?\\"
_GLOB_TOKEN = re.compile(r"\\.|\[[!^]?[^\]]+\]|\*\*/|.", re.DOTALL)


@dataclass(frozen=True, order=True)
class FileInfo:
    """A file's path, and the metadata that shows whether the file has changed."""

    path: str
    size: int
    modified_ns: int  # nanoseconds, by the storage's clock
    inode: int = 0  # distinguishes a file from another that was renamed over it

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def relative_to(self, directory: str) -> str:
        """Return the path relative to `directory`, which may lack the scheme and the host."""
        prefix = strip_scheme(directory).rstrip("/")
        return strip_scheme(self.path).removeprefix(prefix).lstrip("/")


def strip_scheme(path: str) -> str:
    """Return `path` without its scheme and host."""
    return re.sub(r"^\w[\w+.-]+:(//[^/]*)?", "", path)


def get_uri_prefix(path: str) -> str:
    """Return the scheme and host of `path`, such as "s3://bucket", or "" if it has no scheme."""
    return path.removesuffix(strip_scheme(path))


def has_scheme(path: str) -> bool:
    return path != strip_scheme(path)


def join_path(path: str, *names: str) -> str:
    return "/".join([path.rstrip("/"), *names])


def list_ancestors(path: str) -> list[str]:
    """Return `path` and each of its parent directories, nearest first."""
    uri_prefix = get_uri_prefix(path)
    segments = strip_scheme(path).rstrip("/").split("/")
    return [
        uri_prefix + ("/".join(segments[:count]) or "/") for count in range(len(segments), 0, -1)
    ]


def is_hidden(name: str) -> bool:
    """Return whether `name` is, by Hadoop's convention, not a data file or directory."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def escape_glob(path: str) -> str:
    """Return a glob that matches only `path`."""
    escaped_path = re.sub(f"([{_GLOB_METACHARACTERS},])", r"\\\1", strip_scheme(path))
    return get_uri_prefix(path) + escaped_path


def is_glob(path: str) -> bool:
    return re.search(f"[{_GLOB_METACHARACTERS}]", strip_scheme(path)) is not None


def get_glob_prefix(glob: str) -> str:
    """Return the directory above the first segment of `glob` that has a metacharacter."""
    return next(ancestor for ancestor in list_ancestors(glob) if not is_glob(ancestor))


def expand_braces(glob: str) -> list[str]:
    """Return globs without braces that together match the same paths as `glob`."""
    depth = 0
    delimiter_offsets = []  # of the first outermost braces, and of the commas directly inside
    for token in _GLOB_TOKEN.finditer(glob):
        if token[0] == "{":
            depth += 1
        if depth == 1 and token[0] in ("{", ",", "}"):
            delimiter_offsets.append(token.start())
        if depth == 1 and token[0] == "}":
            prefix = glob[: delimiter_offsets[0]]
            suffix = glob[delimiter_offsets[-1] + 1 :]
            return [
                expansion
                for start, end in pairwise(delimiter_offsets)
                for expansion in expand_braces(prefix + glob[start + 1 : end] + suffix)
            ]
        if depth > 0 and token[0] == "}":
            depth -= 1
    return [glob]


def glob_to_regex(glob: str, any_depth: bool = False) -> str:
    """Translate a glob without braces to a regular expression.

    `**/` matches one directory, as in Hadoop. With `any_depth` it matches any number of
    directories, as in most other tools.
    """
    wildcards = {"*": "[^/]*", "?": "[^/]", "**/": "(?:[^/]+/)*" if any_depth else "[^/]*/"}

    def translate_token(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("[") and len(token) > 1:
            return re.sub(r"^\[!", "[^", token)
        return wildcards.get(token) or re.escape(token[-1])

    try:
        return re.compile(_GLOB_TOKEN.sub(translate_token, glob)).pattern
    except re.error as error:
        raise InputError(
            ErrorCode.INVALID_PATH,
            "{path}: is not a valid glob ({cause}).",
            path=glob,
            cause=error.msg,
        ) from error


def build_exclusion_globs(excluded_names: Sequence[str], prefix: str) -> list[str]:
    """Return globs that match every name that starts with `prefix`, except `excluded_names`.

    An excluded name may end in `*`.
    """
    if f"{prefix}*" in excluded_names:
        return []
    next_characters = sorted(
        {name[len(prefix)] for name in excluded_names if name[:-1].startswith(prefix)}
    )
    globs = [f"{prefix}[^{''.join(next_characters)}]*" if next_characters else f"{prefix}?*"]
    if prefix not in excluded_names and prefix != ".":
        globs.append(prefix)
    for character in next_characters:
        globs += build_exclusion_globs(excluded_names, prefix + character)
    return globs
