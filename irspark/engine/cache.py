"""The lifetime of cached frames and shuffle files."""

from collections.abc import Callable

from pyspark.sql import DataFrame

from irspark.dataframe_utils import compute_fingerprint


class CacheScope:
    """Owns cached frames and shuffle files until `release`.

    `Engine.open_cache_scope` gives the engine's subclass. This class itself caches nothing, so each
    action reads the inputs again.
    """

    def __init__(self) -> None:
        self.is_released = False
        # Writes a frame to shared storage and reads it back, if the job has such storage.
        self.write_checkpoint: Callable[[DataFrame], DataFrame] | None = None
        self._release_callbacks: list[Callable[[], object]] = []

    def cache(self, frame: DataFrame) -> DataFrame:
        """Return `frame` cached until `release`, so that later actions do not recompute it."""
        return frame

    def checkpoint(self, frame: DataFrame) -> DataFrame:
        """Compute `frame` now, and return its rows with a plan that omits how they were computed.

        A plan repeats a frame's lineage for each reference, so nested reuse grows exponentially.
        Without `write_checkpoint`, `frame` must be small, since it may pass through the driver.
        """
        if self.write_checkpoint:
            return self.write_checkpoint(frame)
        return frame.sparkSession.createDataFrame(frame.collect(), frame.schema)

    def pin(self, frame: DataFrame) -> tuple[DataFrame, Callable[[], bool]]:
        """Return `frame` cached, and a check that its rows have not changed since this call."""
        cached = self.cache(frame)
        initial_fingerprint = compute_fingerprint(cached)
        return cached, lambda: compute_fingerprint(cached) == initial_fingerprint

    def add_release_callback(self, callback: Callable[[], object]) -> None:
        self._release_callbacks.append(callback)

    def release(self) -> None:
        """Free everything that this scope owns, the newest first."""
        self.is_released = True
        while self._release_callbacks:
            callback = self._release_callbacks.pop()
            callback()
