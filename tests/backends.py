"""The combinations of storage, engine and input size through which the same files are read."""

import logging
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from irspark.datasets import dataset
from irspark.engine.spark import engine as on_spark
from irspark.sources.formats import parquet
from irspark.sources.formats.text import line_reader
from tests.support import ENGINE

_BACKENDS_BY_ENGINE = {
    "local": ["disk", "disk, large", "s3", "sail server"],
    "spark": ["disk", "disk, large", "hadoop", "hadoop, large"],
    "connect": ["hadoop"],
}
# The server is given no irspark, as one elsewhere would have none.
_SERVER = """
import sys
sys.modules["irspark"] = None
from pysail.spark import SparkConnectServer
server = SparkConnectServer("127.0.0.1", 0)
server.start()
print(server.listening_address[1], flush=True)
sys.stdin.read()
"""


def parametrize_backends(*excluded_words):
    """Run a test on each of this engine's backends whose name has none of these words."""
    names = [
        name
        for name in _BACKENDS_BY_ENGINE[ENGINE]
        if not any(word in name for word in excluded_words)
    ]
    return pytest.mark.parametrize("backend", names, indirect=True)


def force_large_input_paths(monkeypatch):
    monkeypatch.setattr(dataset, "SMALL_BYTES", 0)
    monkeypatch.setattr(on_spark, "MIN_ARROW_BACKEND_BYTES", 0)
    monkeypatch.setattr(on_spark, "MAX_UNION_BRANCHES", 0)


class StorageBackend:
    def __init__(self, request, spark, tmp_path_factory, monkeypatch):
        self.name, self.large = request.param, "large" in request.param
        self.spark = request.getfixturevalue("sail_server") if "server" in self.name else spark
        self.base, self.directory = (
            tmp_path_factory.getbasetemp(),
            tmp_path_factory.mktemp("backend"),
        )
        self.bucket = request.getfixturevalue("bucket") if self.name == "s3" else None
        self.uploaded = {}
        if self.large:
            force_large_input_paths(monkeypatch)
            monkeypatch.setattr(parquet, "BATCH_ROWS", 7)
            monkeypatch.setattr(line_reader, "SPLIT_BYTES", 1000)
            monkeypatch.setattr(line_reader, "BLOCK_BYTES", 300)

    def get_uri(self, path):
        """Return the URI of `path` on this backend. Call it after writing to `directory`."""
        if not isinstance(path, os.PathLike):
            return path
        relative_path = path.relative_to(self.base)
        if self.bucket:
            for file in filter(os.path.isfile, self.directory.rglob("*")):
                if self.uploaded.get(file) != (node := file.stat().st_ino):
                    self.bucket.upload_file(str(file), "tests", str(file.relative_to(self.base)))
                    self.uploaded[file] = node
            return f"s3://tests/{relative_path}"
        return f"viewfs://tests/disk/{relative_path}" if "hadoop" in self.name else str(path)


@contextmanager
def start_sail_server(directory):
    from pyspark.sql.connect.session import SparkSession

    variables = {k: v for k, v in os.environ.items() if not k.startswith("SAIL_")}
    variables["SAIL_SPARK__SESSION_TIMEOUT_SECS"] = "86400"  # Other tests run in between.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", _SERVER], cwd=directory, env=variables, **pipes
    ) as server:
        session = SparkSession(f"sc://127.0.0.1:{int(server.stdout.readline())}")
        yield session
        session.client.close()
        server.kill()


@contextmanager
def start_s3_server():
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        client = boto3.client("s3", region_name="us-east-1")
        client.create_bucket(Bucket="tests")
        yield client
    server.stop()
