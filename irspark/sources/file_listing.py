"""Listing the data files of a path or glob, and validating that the set of files is complete."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from irspark import paths
from irspark.errors import ErrorCode, InputError
from irspark.paths import (
    COMPRESSED_NAME,
    FileInfo,
    escape_glob,
    is_hidden,
    join_path,
    list_ancestors,
    strip_scheme,
)
from irspark.sources.column_names import normalize_column_name
from irspark.sources.snapshot import Snapshot
from irspark.storage import Storage

PARQUET_NAME = re.compile(r".*\.(parquet|parq|pq)", re.IGNORECASE)
_NON_DATA_NAME = re.compile(
    r"(readme|licen[cs]e|success|manifest|dataset_info|dataset_dict|state|metadata|done)"
    r"(\.(md|txt|json|ya?ml))?|thumbs\.db|desktop\.ini|.*\.(md|crc|md5|sha\d*)|.*\$folder\$",
    re.IGNORECASE,
)
_UNCOMMITTED_PATH = re.compile(r"/(_temporary|__magic[^/]*)/|\._COPYING_$")
_PARTIAL_DOWNLOAD_NAME = re.compile(r".*\.(crdownload|partial|filepart|inprogress|tmp)")
_SHARD_PATH = re.compile(r"(.*\D)\d+-of-(\d+)(\.[^/]*)?")  # captures the prefix and the total


@dataclass(frozen=True)
class FileListing:
    """The data files of a file, directory or glob."""

    storage: Storage
    source_name: str
    path: str
    is_glob: bool
    files: Sequence[FileInfo]

    @classmethod
    def from_path(cls, storage: Storage, source_name: str, path: str) -> "FileListing":
        """List `path`. It is treated as a glob only if the literal path has no files."""
        files = storage.list_files(path)
        is_glob = not files and paths.is_glob(path)
        if is_glob:
            files = _list_glob_files(storage, source_name, path)
        if is_glob or [strip_scheme(file.path) for file in files] != [strip_scheme(path)]:
            files = [file for file in files if _is_data_file(file)]
        return cls(storage, source_name, path, is_glob, files)

    @property
    def base_path(self) -> str:
        """The path itself, or the directory above the first wildcard of a glob."""
        return paths.get_glob_prefix(self.path) if self.is_glob else self.path

    @property
    def is_file(self) -> bool:
        return bool(self.files) and not self.files[0].relative_to(self.base_path)

    def create_snapshot(self) -> Snapshot:
        """Return a snapshot that stays valid until one of `files` is modified or removed."""

        def is_unchanged() -> bool:
            current_listing = FileListing.from_path(self.storage, self.source_name, self.path)
            return set(self.files) <= set(current_listing.files)

        file_records = [
            (file.relative_to(self.base_path) or file.name, file.size, file.modified_ns)
            for file in self.files
        ]
        return Snapshot(
            self.source_name,
            location=self.path,
            record={"files": file_records},
            is_unchanged=is_unchanged,
        )

    def get_partition_values(
        self, file: FileInfo, stored_columns: Sequence[str]
    ) -> dict[str, str | None]:
        """Return the values of the column=value directories between `base_path` and `file`.

        `stored_columns`, which are in the file itself, take precedence and are omitted.
        """
        directory_names = file.relative_to(self.base_path).split("/")[:-1]
        values = dict(parse_partition_value(name) for name in directory_names if "=" in name)
        return {
            column: value
            for column, value in values.items()
            if normalize_column_name(column) not in map(normalize_column_name, stored_columns)
        }

    def list_directory_globs(self) -> list[str]:
        """Return globs for the directories, from `base_path` down, that may contain `files`."""
        if self.is_file:
            return []
        path_globs = paths.expand_braces(self.path) if self.is_glob else [escape_glob(self.path)]
        base_length = len(escape_glob(self.base_path))
        max_depth = max((strip_scheme(file.path).count("/") for file in self.files), default=0)
        directory_globs = []
        for glob in path_globs:
            directory_globs += [
                ancestor for ancestor in list_ancestors(glob) if len(ancestor) >= base_length
            ]
            descendant_glob = glob
            for _ in range(max_depth - strip_scheme(glob).count("/")):
                descendant_glob = join_path(descendant_glob, "[^_.]*")
                directory_globs.append(descendant_glob)
        return list(dict.fromkeys(directory_globs))

    def validate_writes_finished(self) -> None:
        """Raise InputError if a temporary file or directory shows an unfinished write."""
        marker_globs = self._list_write_marker_globs()
        partial_downloads = [
            file.path for file in self.files if _PARTIAL_DOWNLOAD_NAME.fullmatch(file.name)
        ]
        marker: str | None
        if _UNCOMMITTED_PATH.search(self.path):
            marker = self.path
        elif partial_downloads and not self.is_file:
            marker = partial_downloads[0]
        else:
            marker = self._find_write_marker(marker_globs)
        if marker:
            raise InputError(
                ErrorCode.INCOMPLETE_SOURCE,
                "{source}: {path} shows that the job which writes it failed or is still running. "
                "Wait for that job, or run it again.",
                source=self.source_name,
                path=marker.replace("[^_.]", ""),
            )

    def _list_write_marker_globs(self) -> list[str]:
        """Return globs for the temporary entries that exist while the source is being written."""
        # A job that writes partitions has its `_temporary` above all column=value directories.
        ancestors = list_ancestors(self.storage.resolve_links([self.base_path])[0])
        table_root_index = next(
            index for index, ancestor in enumerate(ancestors) if "=" not in _get_basename(ancestor)
        )
        parents = [] if self.is_file else ancestors[1 : table_root_index + 1]
        globs = [join_path(escape_glob(parent), "_temporary") for parent in parents]

        directory_globs = self.list_directory_globs()
        for directory_glob in directory_globs:
            globs += [join_path(directory_glob, name) for name in ("_temporary", "__magic*")]
        for directory_glob in directory_globs:
            if directory_glob.count("/") >= self.path.count("/"):
                globs.append(join_path(directory_glob, "*._COPYING_"))
        if self.is_glob:
            globs += [f"{glob}._COPYING_" for glob in paths.expand_braces(self.path)]
        return globs

    def _find_write_marker(self, globs: Sequence[str]) -> str | None:
        """Return the first of `globs` that matches the marker of an unfinished write.

        A `_temporary` directory with no files is ignored if `_SUCCESS` exists, because some object
        stores still list the directory after the job has succeeded.
        """
        marker = self.storage.find_first_match(globs)
        if not marker or not marker.endswith("/_temporary"):
            return marker
        for temporary_glob in (marker, join_path(marker, "*/_temporary")):
            if self.storage.list_matching_files(temporary_glob):
                return marker
        if not self.storage.find_first_match([marker.removesuffix("_temporary") + "_SUCCESS"]):
            return marker
        return self._find_write_marker([glob for glob in globs if glob != marker])

    def validate_shards_complete(self) -> None:
        """Raise InputError if names such as train-00001-of-00004 show that shards are missing.

        A single file, or a glob with a digit in its last segment, selects shards deliberately.
        """
        if self.is_file or (self.is_glob and re.search(r"\d", _get_basename(self.path))):
            return
        matches = (_SHARD_PATH.fullmatch(file.path) for file in self.files)
        shard_counts = Counter((match[1], int(match[2])) for match in matches if match)
        for (prefix, expected_count), count in shard_counts.items():
            if count < expected_count:
                raise InputError(
                    ErrorCode.INCOMPLETE_SOURCE,
                    "{source}: has only {count} of the {expected_count} files {prefix}*. "
                    "Fetch the missing files.",
                    source=self.source_name,
                    count=count,
                    expected_count=expected_count,
                    prefix=prefix,
                )


def parse_partition_value(directory_name: str) -> tuple[str, str | None]:
    """Return the column and the value of a Hive partition directory, such as dt=2027-01-02."""
    column, _, value = directory_name.partition("=")
    return unquote(column), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)


def _get_basename(path: str) -> str:
    return strip_scheme(path).rpartition("/")[2]


def _is_data_file(file: FileInfo) -> bool:
    if _NON_DATA_NAME.fullmatch(file.name):
        return False
    # Spark writes an empty file for an empty partition only in uncompressed text. An empty file
    # of another format is kept, so that it is reported as corrupt.
    return bool(file.size or PARQUET_NAME.match(file.name) or COMPRESSED_NAME.fullmatch(file.name))


def _list_glob_files(storage: Storage, source_name: str, glob: str) -> list[FileInfo]:
    """Return the non-hidden files that `glob` matches.

    Raise InputError if the result depends on whether `**` matches one directory or any number.
    """
    base = paths.get_glob_prefix(glob)
    files = [
        file
        for file in storage.list_matching_files(glob)
        if not any(map(is_hidden, file.relative_to(base).split("/")))
    ]
    if "**/" in glob:
        alternatives = (
            paths.glob_to_regex(strip_scheme(expansion), any_depth=True)
            for expansion in paths.expand_braces(glob)
        )
        pattern = re.compile(f"({'|'.join(alternatives)})(/.*)?")
        any_depth_files = [
            file for file in storage.list_files(base) if pattern.fullmatch(strip_scheme(file.path))
        ]
        if any_depth_files != files:
            raise InputError(
                ErrorCode.INVALID_PATH,
                "{source}: ** matches one directory level in Spark and any number in other tools, "
                "and here the matched files differ. Give the directory itself, which is read "
                "recursively, or use *.",
                source=source_name,
            )
    return files
