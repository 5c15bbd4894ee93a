"""The local engine's cache. Sail has none, so frames are written to temporary Arrow files."""

import uuid
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession

from irspark.engine.cache import CacheScope
from irspark.engine.sail.temporary_directory import TemporaryDirectory


class LocalCacheScope(CacheScope):
    def __init__(self, spark: SparkSession, temporary_directory: TemporaryDirectory) -> None:
        super().__init__()
        self._spark = spark
        self._temporary_directory = temporary_directory

    def cache(self, frame: DataFrame) -> DataFrame:
        return self.materialize(
            lambda directory: frame.write.format("arrow").save(directory), schema_source=frame
        )

    checkpoint = cache

    def pin(self, frame: DataFrame) -> tuple[DataFrame, Callable[[], bool]]:
        return self.cache(frame), lambda: True

    def materialize(
        self, write_files: Callable[[str], None], schema_source: DataFrame | None
    ) -> DataFrame:
        """Return a frame of the Arrow files that `write_files` creates in a new directory.

        The files exist until `release`, or until no frame references them. Sail writes no file for
        an empty frame, in which case the result has the schema of `schema_source`.
        """
        self._temporary_directory.remove_unreferenced()
        directory = self._temporary_directory.path / uuid.uuid4().hex
        self.add_release_callback(lambda: self._temporary_directory.remove(directory))
        write_files(str(directory))
        if schema_source is not None and not any(directory.glob("*")):
            return self._spark.createDataFrame([], schema_source.schema)
        frame = self._spark.read.format("arrow").load(str(directory))
        # Every frame that is derived from `frame` references its plan.
        self._temporary_directory.bind_lifetime(directory, owner=frame._plan)
        return frame
