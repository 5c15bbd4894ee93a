"""Start a Spark session or use the caller's, and select the `Engine` class that matches it."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from irspark.config.filtered_source import FilteredSource
from irspark.engine.base import Engine
from irspark.engine.sail import embedded_server
from irspark.engine.sail.engine import LocalSailEngine, SailEngine
from irspark.engine.spark.background_jobs import warm_up_session
from irspark.engine.spark.engine import ClassicSparkEngine, SparkConnectEngine
from irspark.errors import ErrorCode, InputError

# The configuration of a session that irspark starts. conf/spark.properties gives the reasons.
_SESSION_CONFIG = {
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    "spark.locality.wait": "0",
    "spark.log.level": "OFF",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL_MASTER_CONFIG = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "3g",
}
_JVM_ENVIRONMENT_VARIABLES = (
    "PYSPARK_SUBMIT_ARGS",
    "SPARK_SUBMIT_OPTS",
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
)
_SITE_CONFIG_FILES = ("spark-defaults.conf", "spark-env.sh", "java-opts")


def create_engine(
    engine_name: str | None = None, master: str | None = None, remote: str | None = None
) -> Engine:
    """Return the engine that the values of `--engine`, `--master` and `--remote` select."""
    if (master and remote) or (engine_name == "local" and (master or remote)):
        raise InputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "{option:engine=local}, {option:master} and {option:remote} are mutually exclusive.",
        )
    if remote:
        return resolve_engine(spark=SparkSession.builder.remote(remote).getOrCreate())
    if engine_name == "spark" or master:
        return resolve_engine(spark=_start_spark(master or "local[*]"))
    return resolve_engine(spark=embedded_server.get_session())


def get_submitted_engine() -> Engine:
    """Return the engine that spark-submit or the platform configured, overriding no setting."""
    session = SparkSession.getActiveSession() or _build_session(SparkSession.builder)
    return resolve_engine(spark=session)


def resolve_engine(*inputs: object, spark: SparkSession | None = None) -> Engine:
    """Return an engine for the caller's session.

    The session is the first of these that exists: `spark`, the session of the first DataFrame in
    `inputs`, the active session, and the local engine's session.
    """
    embedded_server.validate_not_forked()
    sources = (FilteredSource.from_source(source).source for source in inputs)
    input_sessions = [
        source.sparkSession for source in sources if hasattr(type(source), "sparkSession")
    ]
    session = (
        spark
        or next(iter(input_sessions), None)
        or SparkSession.getActiveSession()
        or embedded_server.get_session()
    )
    if temporary_directory := embedded_server.get_temporary_directory(session):
        return LocalSailEngine(session, temporary_directory)
    if ".connect." not in type(session).__module__:
        return ClassicSparkEngine(session)
    return SailEngine(session) if _is_sail(session) else SparkConnectEngine(session)


@cache
def _is_sail(session: SparkSession) -> bool:
    """Return whether the Spark Connect server of `session` is Sail.

    Sail reports the client's version as `session.version`. In SQL, `version()` returns Sail's own
    version, without the commit hash that Apache Spark appends.
    """
    version, _, commit = session.sql("SELECT version()").collect()[0][0].partition(" ")
    return not commit and version.split(".")[0] != session.version.split(".")[0]


def _start_spark(master: str) -> SparkSession:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError(
            ErrorCode.MISSING_DEPENDENCY,
            "Apache Spark needs Java 17 or later. Install it, or use {option:engine=local}.",
        )
    config = dict(_SESSION_CONFIG)
    if master.startswith("local"):
        config |= _LOCAL_MASTER_CONFIG
        if not _has_site_configuration():
            config["spark.driver.extraJavaOptions"] = "-XX:+UseParallelGC"
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.appName("irspark").master(master)
    return _build_session(builder.config(map=dict(config)))


def _has_site_configuration() -> bool:
    """Return whether the site may set JVM options, which irspark's would replace or contradict."""
    spark_home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
    config_directory = Path(os.environ.get("SPARK_CONF_DIR") or spark_home / "conf")
    config_paths = (config_directory / name for name in _SITE_CONFIG_FILES)
    has_jvm_variable = any(map(os.environ.get, _JVM_ENVIRONMENT_VARIABLES))
    return has_jvm_variable or any(map(os.path.exists, config_paths))


def _build_session(builder: SparkSession.Builder) -> SparkSession:
    spark = builder.getOrCreate()
    warm_up_session(spark)
    return spark
