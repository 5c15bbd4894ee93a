"""Spark sessions and engine differences. No other package depends on which engine runs."""

from irspark.engine.base import BackendChoice, Batches, Engine
from irspark.engine.cache import CacheScope
from irspark.engine.session import create_engine, get_submitted_engine, resolve_engine

__all__ = [
    "BackendChoice",
    "Batches",
    "CacheScope",
    "Engine",
    "create_engine",
    "get_submitted_engine",
    "resolve_engine",
]
