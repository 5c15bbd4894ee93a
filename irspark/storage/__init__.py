"""File systems: the only package that knows where files are stored."""

from irspark.storage.arrow import locate_local_path
from irspark.storage.base import Storage
from irspark.storage.resolver import locate_path

__all__ = ["Storage", "locate_local_path", "locate_path"]
