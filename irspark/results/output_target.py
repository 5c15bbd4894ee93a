"""Validation of an output path, and verification of what is written to it, on any storage.

1. Before any work, and again under the writer's lock, validate the files that would be replaced.
   They must be an irspark output of the same type, and must not be an input of this job.
2. Write the new output, and verify it by reading it back.
3. Only then replace the existing output. For a directory, `staged_write.py` does that.
"""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from pyspark.sql import DataFrame

from irspark.config.validators import validate_boolean
from irspark.errors import ErrorCode, InputError
from irspark.paths import FileInfo, Location, escape_glob, is_hidden, join_path, list_ancestors
from irspark.sources.resolver import resolve_source_paths
from irspark.storage import Storage
from irspark.storage.base import WORK_DIRECTORY

log = logging.getLogger("irspark")

# The file and directory names that identify irspark's outputs.
MANIFEST = "manifest.json"
SMALL_TABLES = ("summary", "slices", "comparison", "audit", "estimates", "curve_points")
_PER_QUERY_TABLES = ("per_query", "counts", "top", "model_per_query", "queries", "judgments")
# Only a nightly store has these. Most readers of a night need none of them.
RANKING_TABLES = ("rankings", "lists", "carried_queries", "carried_rankings", "carried_lists")
TABLES = (*_PER_QUERY_TABLES, "confusion_matrix", *SMALL_TABLES)
# Lists the files of a Parquet export. Parquet readers ignore it, because its name is hidden.
EXPORT_MARKER = f"{WORK_DIRECTORY}.json"

_MAX_SINGLE_FILE_BYTES = 1 << 28  # A larger file is assumed not to be an irspark output.


class OutputTarget(ABC):
    """An output path. The constructor raises InputError if the path must not be written."""

    description: str  # The type of output in error messages, as in "already contains a result".

    def __init__(
        self,
        storage: Storage,
        path: str,
        display_name: Location,
        overwrite: bool,
        inputs: Iterable[Any],
    ) -> None:
        self.storage = storage
        (self.path,) = storage.resolve_links([path])
        self.display_name = str(display_name)
        self.overwrite = validate_boolean("overwrite", overwrite)
        self._input_paths = [
            resolve_source_paths(storage.engine, source) for source in inputs if source is not None
        ]
        self.validate_writable()
        self._validate_not_nested()

    @abstractmethod
    def select_replaced_files(self, existing_files: Sequence[FileInfo]) -> Sequence[FileInfo]:
        """Return the `existing_files` that a write would remove.

        Raise InputError if irspark did not write one of them as this type of output.
        """

    def validate_writable(self) -> Sequence[FileInfo]:
        """Return the files that a write would replace, or raise InputError if it is not allowed."""
        replaced_files = self.select_replaced_files(self.storage.list_files(self.path))
        self._validate_not_input(replaced_files)
        if replaced_files and not self.overwrite:
            raise InputError(
                ErrorCode.OUTPUT_EXISTS,
                "{path}: already contains {description}. "
                "Give {option:overwrite=True}, or another path.",
                path=self.display_name,
                description=self.description,
            )
        return replaced_files

    def _validate_not_input(self, replaced_files: Sequence[FileInfo]) -> None:
        output_path, *replaced_paths = self.storage.canonicalize_paths(
            [self.path, *(file.path for file in replaced_files)]
        )
        for directories, file_paths in self._input_paths:
            replaces_input = not set(replaced_paths).isdisjoint(file_paths)
            is_in_input = any(_is_visible_in(output_path, directory) for directory in directories)
            if replaces_input or is_in_input:
                raise InputError(
                    ErrorCode.UNSAFE_OUTPUT,
                    "{path}: is an input of this job or is inside one, and irspark never modifies "
                    "its inputs. Give another path.",
                    path=self.display_name,
                )

    def _validate_not_nested(self) -> None:
        """Raise InputError if the path is inside a table.

        A reader treats every file under a table's directory as data, so it would fail afterwards.
        """
        directory_by_marker: dict[str, str] = {}
        for child, directory in pairwise(list_ancestors(self.path)):
            child_name = child.rpartition("/")[2]
            markers = [EXPORT_MARKER, "_delta_log"]
            if child_name in TABLES:
                markers.append(MANIFEST)
            if child_name in ("commits", "acceptances"):
                markers.append("commits/*_*Z_*")
            for marker in markers:
                directory_by_marker[join_path(escape_glob(directory), marker)] = directory
        if match := self.storage.find_first_match(list(directory_by_marker)):
            raise InputError(
                ErrorCode.UNSAFE_OUTPUT,
                "{path}: is inside a table of {directory}, so writing it would corrupt that "
                "table. Give another path.",
                path=self.display_name,
                directory=directory_by_marker[match],
            )

    def build_unmanaged_error(self, content: str) -> InputError:
        """Return the error for a directory with `content` that irspark must not replace."""
        return InputError(
            ErrorCode.UNSAFE_OUTPUT,
            "{path}: contains {content}. That is not {description} that irspark wrote, "
            "and will not be replaced. Give a new path.",
            path=self.display_name,
            content=content,
            description=self.description,
        )

    def validate_is_directory(self, existing_files: Sequence[FileInfo]) -> None:
        """Raise InputError if the path itself is one of `existing_files`."""
        if any(not file.relative_to(self.path) for file in existing_files):
            raise InputError(
                ErrorCode.UNSAFE_OUTPUT,
                "{path}: is a file, not {description} that irspark wrote, and will not be "
                "replaced. Give a new path.",
                path=self.display_name,
                description=self.description,
            )

    def validate_no_unmanaged_files(self, unmanaged_files: Iterable[FileInfo]) -> None:
        """Raise InputError for the first of `unmanaged_files`, if there is one."""
        file = next(iter(unmanaged_files), None)
        if file is not None:
            raise self.build_unmanaged_error(file.relative_to(self.path))

    @contextmanager
    def lock_for_writing(self) -> Iterator[Callable[[], None]]:
        """Lock the path and validate it again. Yield a function that renews the lock's lease.

        Call that function before each long step.
        """
        log.info("Writing %s", self.display_name)
        with self.storage.lock_directory(self.path) as renew_lease:
            self.validate_writable()
            yield renew_lease


class SingleFile(OutputTarget):
    """An HTML page or an image.

    It replaces, without `overwrite`, a file whose start matches the regex `signature`.
    """

    def __init__(
        self,
        storage: Storage,
        path: str,
        display_name: Location,
        description: str,
        signature: bytes,
        inputs: Iterable[Any] = (),
    ) -> None:
        self.description = description
        self._signature = re.compile(signature, re.DOTALL)
        super().__init__(storage, path, display_name, overwrite=True, inputs=inputs)

    def select_replaced_files(self, existing_files: Sequence[FileInfo]) -> Sequence[FileInfo]:
        if not self.storage.find_first_match([escape_glob(self.path)]):
            return []
        if not self._is_single_file(existing_files):
            raise self._build_existing_entry_error("directory")
        if not self._is_empty_or_has_signature(existing_files[0]):
            raise self._build_existing_entry_error("file")
        return existing_files

    def _is_single_file(self, existing_files: Sequence[FileInfo]) -> bool:
        """Return whether the path is a file, or a directory with only one `part-` file.

        Spark can write text only as such a directory.
        """
        if len(existing_files) != 1:
            return False
        name = existing_files[0].relative_to(self.path)
        if not name:
            return True
        if not name.startswith("part-") or "/" in name:
            return False
        return not self.storage.find_hidden_entry([self.path], ignored_patterns=["_temporary"])

    def _is_empty_or_has_signature(self, file: FileInfo) -> bool:
        if file.size > _MAX_SINGLE_FILE_BYTES:
            return False
        return not file.size or bool(self._signature.match(self.storage.read_bytes(file)))

    def _build_existing_entry_error(self, entry_type: str) -> InputError:
        return InputError(
            ErrorCode.UNSAFE_OUTPUT,
            "{path}: is an existing {entry_type} that is not an irspark {description}. "
            "Give a new path.",
            path=self.display_name,
            entry_type=entry_type,
            description=self.description,
        )

    def write(self, content: bytes) -> None:
        replaced_files = self.validate_writable()
        is_directory = any(file.relative_to(self.path) for file in replaced_files)
        if is_directory:
            self.storage.remove(self.path)
        write_verified_bytes(self.storage, self.path, content)


def write_verified_bytes(storage: Storage, path: str, content: bytes) -> None:
    """Write `content` to `path`, and raise InputError if it reads back differently."""
    storage.write_bytes(path, content)
    stored_content = b"".join(map(storage.read_bytes, storage.list_files(path)))
    if stored_content.removesuffix(b"\n") != content.removesuffix(b"\n"):
        raise build_read_back_error(path, "different bytes")


def write_verified_rows(storage: Storage, path: str, frame: DataFrame, row_count: int) -> list[str]:
    """Write `frame` to `path`, verify that it has `row_count` rows, and return the file names."""
    storage.write_frame(path, frame)
    return verify_row_count(storage, path, row_count)


def verify_row_count(storage: Storage, path: str, expected_row_count: int) -> list[str]:
    """Return the file names at `path`. Raise InputError unless they have `expected_row_count`."""
    files = storage.list_files(path)
    row_count = storage.count_rows(files)
    if row_count != expected_row_count or not files:
        raise build_read_back_error(path, f"{row_count:,} of {expected_row_count:,} rows")
    return [file.name for file in files]


def build_read_back_error(path: str, actual_content: str) -> InputError:
    return InputError(
        ErrorCode.CORRUPT_RESULT,
        "{path}: reading it back returned {actual_content}, so the output was not published. "
        "The driver and every executor must access the same storage: on a cluster, give a path "
        "on HDFS or S3, not a file: path.",
        path=path,
        actual_content=actual_content,
    )


def _is_visible_in(path: str, directory: str) -> bool:
    """Return whether `path` is `directory`, or is under it with no hidden component between."""
    if not join_path(path, "").startswith(join_path(directory, "")):
        return False
    return not any(map(is_hidden, path.removeprefix(directory).split("/")))
