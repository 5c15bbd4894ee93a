"""Selecting the storage through which an engine reaches a path."""

import os
import re

from irspark.engine import Engine
from irspark.engine.base import FileAccess
from irspark.errors import ErrorCode, InputError, quote_values, validate_no_credentials
from irspark.paths import Location
from irspark.storage.arrow import ArrowStorage, DiskStorage, LocalDiskStorage
from irspark.storage.base import Storage
from irspark.storage.hadoop import HadoopStorage

_STORAGE_TYPES: dict[FileAccess, type[Storage]] = {
    FileAccess.HADOOP: HadoopStorage,
    FileAccess.ARROW: ArrowStorage,
    FileAccess.SERVER_DISK: DiskStorage,
    FileAccess.LOCAL_DISK: LocalDiskStorage,
}


def locate_path(engine: Engine, location: Location) -> tuple[Storage, str]:
    """Return the storage that holds `location`, and the path as that storage normalises it."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str) or "\0" in path:
        raise InputError(
            ErrorCode.INVALID_PATH,
            "Expected a path, not {value}.",
            value=quote_values([location]),
        )
    validate_no_credentials(path)
    if not path:
        raise InputError(
            ErrorCode.INVALID_PATH,
            "A path is empty. Check the variable that it came from.",
        )
    scheme_match = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+):/", path)
    file_access = engine.get_file_access(scheme_match[1] if scheme_match else None)
    storage = _STORAGE_TYPES[file_access](engine)
    return storage, storage.normalize_path(path)
