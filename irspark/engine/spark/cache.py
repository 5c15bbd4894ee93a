"""Apache Spark's cache."""

import uuid
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from irspark.dataframe_utils import uses_connect
from irspark.engine.cache import CacheScope

_CACHE_KEY_COLUMN = "_cache_key"


class SparkCacheScope(CacheScope):
    """Persists frames. Spark may evict one, which costs time but does not change any result."""

    def __init__(self, is_supported: Callable[[], bool]) -> None:
        super().__init__()
        self._is_supported = is_supported  # called on first use, because it queries the session

    def cache(self, frame: DataFrame) -> DataFrame:
        if not self._is_supported():
            return frame
        persisted = _add_cache_key(frame).persist()
        self.add_release_callback(persisted.unpersist)
        return persisted.drop(_CACHE_KEY_COLUMN)

    def checkpoint(self, frame: DataFrame) -> DataFrame:
        if uses_connect(frame):  # Its `localCheckpoint` rejects a deeply nested plan.
            return super().checkpoint(frame)
        spark, cached = frame.sparkSession, self.cache(frame)
        cached.count()  # fills the cache
        # Unlike a local checkpoint, the RDD can be recomputed if an executor is lost.
        rows, schema = cached._jdf.rdd(), cached._jdf.schema()
        return DataFrame(spark._jsparkSession.createDataFrame(rows, schema), spark)


def can_persist(spark: SparkSession) -> bool:
    """Return whether the session allows `persist`. Databricks' serverless sessions do not."""
    try:
        _add_cache_key(spark.range(0)).persist().unpersist()
    except Exception:
        return False
    return True


def _add_cache_key(frame: DataFrame) -> DataFrame:
    """Add a unique literal column, so that the plan of `frame` matches no earlier cache entry.

    Spark matches cached plans by path, so it would return stale rows for a rewritten file.
    """
    return frame.withColumn(_CACHE_KEY_COLUMN, F.lit(uuid.uuid4().hex))
