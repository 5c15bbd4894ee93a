"""The manifest's records of the software versions and of each source."""

import platform
from datetime import datetime, timezone

import pyarrow as pa
import pyspark

from irspark import __version__
from irspark.datasets import Dataset
from irspark.engine import Engine
from irspark.results.manifest import (
    FORMAT_VERSION,
    OriginRecord,
    SourceRecord,
    VersionStamp,
)
from irspark.sources.snapshot import Snapshot


def build_version_stamp(engine: Engine) -> VersionStamp:
    return VersionStamp(
        format_version=FORMAT_VERSION,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        versions={
            "irspark": __version__,
            "engine": engine.name,
            "spark": engine.spark.version,
            "pyspark": pyspark.__version__,
            "pyarrow": pa.__version__,
            "python": platform.python_version(),
        },
    )


def build_origin_record(snapshot: Snapshot) -> OriginRecord:
    return {
        "source": snapshot.source_name,
        "location": snapshot.location,
        "snapshot": snapshot.record,
        "where": snapshot.where,
    }


def build_source_record(dataset: Dataset, row_count: int) -> SourceRecord:
    return {
        **build_origin_record(dataset.snapshot),
        "columns": dataset.roles,
        "rows": row_count,
        **dataset.manifest_fields,  # type: ignore[typeddict-item]
    }
