"""One session for the whole suite. IRSPARK_TEST_ENGINE chooses local, spark or connect."""

import json
import os
import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, settings

from irspark import InputError
from irspark.cli import main as cli_main
from irspark.engine import create_engine, resolve_engine
from tests import backends
from tests.support import ENGINE, ROOT, assert_error_matches, index_by_measure, require_executable

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("IRSPARK_TEST_EXAMPLES", 8 if ENGINE == "local" else 1)),
    phases=[Phase.explicit, Phase.generate],  # shrinking would start a job for every step
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked `sampled(n)`, about one case in n is quick. The others become `slow`."""
    case_counts = Counter()
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            is_exempt = item.name.endswith(marker.kwargs.get("except_suffix", ()))
            case_counts[item.function] += 1
            is_first = case_counts[item.function] == 1
            if zlib.crc32(item.name.encode()) % marker.args[0] and not (is_first or is_exempt):
                item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    if ENGINE == "local":
        return create_engine("local")
    require_executable("java")
    from pyspark.sql import SparkSession

    scratch = tmp_path_factory.getbasetemp()
    options = {
        "spark.sql.ansi.enabled": os.environ.get("IRSPARK_TEST_ANSI", "true"),
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # A file system that only Hadoop can open, and so is handled as HDFS is.
        "spark.hadoop.fs.viewfs.mounttable.tests.link./disk": scratch.as_uri(),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        # Tests repeat their plans, and nobody reads them.
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.ui.retainedExecutions": "10",
        "spark.driver.memory": "2g",
    }
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["PYTHONPATH"] = str(ROOT)
    # In tiny jobs, only the planner's hottest code repays the optimising compiler.
    os.environ["JAVA_TOOL_OPTIONS"] = (
        "-XX:Tier4InvocationThreshold=100000 -XX:Tier4MinInvocationThreshold=12000 "
        "-XX:Tier4CompileThreshold=300000 -XX:Tier4BackEdgeThreshold=400000 "
        "-XX:+UseSerialGC -XX:ReservedCodeCacheSize=600m -XX:MetaspaceSize=1g"
    )
    builder = SparkSession.builder.config(map=options)
    if ENGINE == "connect":
        builder = builder.config("spark.connect.grpc.binding.address", "127.0.0.1")
        return resolve_engine(spark=builder.remote("local[2]").getOrCreate())
    return resolve_engine(spark=builder.master("local[2]").getOrCreate())


@pytest.fixture(scope="session")
def spark(engine):
    return engine.spark


@pytest.fixture(scope="session")
def sail_server(engine, tmp_path_factory):
    with backends.start_sail_server(tmp_path_factory.mktemp("server")) as session:
        yield session


@pytest.fixture(scope="session")
def bucket():
    with backends.start_s3_server() as client:
        yield client


@pytest.fixture
def backend(request, spark, tmp_path_factory, monkeypatch):
    """For a test marked with `backends.parametrize_backends`."""
    return backends.StorageBackend(request, spark, tmp_path_factory, monkeypatch)


@pytest.fixture(autouse=True)
def _drop_cached_results(request):
    yield
    if ENGINE != "local" and "engine" in request.fixturenames:
        request.getfixturevalue("engine").spark.catalog.clearCache()


@dataclass
class CommandResult:
    status: int
    out: str
    err: str
    error: InputError | None = None

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_error(self, code, *options, **details):
        """Assert status 2, for an error with this code, these options and these details."""
        self.assert_message_contains()
        assert_error_matches(self.error, code, *options, **details)

    def assert_message_contains(self, *words):
        """For argparse's errors, and for the shared cases, which prescribe words."""
        assert self.status == 2, self.out + self.err
        assert "Traceback" not in self.err
        assert [word for word in words if word not in self.err] == [], self.err


@pytest.fixture
def cli(engine, capsys):
    """Run a command in this process, on the suite's session."""

    def run(*arguments):
        capsys.readouterr()
        with patch.object(cli_main, "report_input_error", wraps=cli_main.report_input_error) as spy:
            status = cli_main.main([str(argument) for argument in arguments], submitted=True)
        error = spy.call_args.args[0] if spy.called else None
        return CommandResult(status, *capsys.readouterr(), error)

    return run


@pytest.fixture
def score(cli):
    """Evaluate by the command, and return the values by `measure` or `measure/average`."""

    def run(qrels, run, *options):
        rows = cli("evaluate", "--qrels", qrels, "--run", run, "--format", "json", *options).json
        return index_by_measure(rows)

    return run
