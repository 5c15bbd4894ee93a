import random

import pytest

import irspark
from irspark.paths import strip_scheme
from irspark.storage import hadoop, local_disk
from irspark.storage.base import is_inaccessible
from irspark.storage.hadoop import HadoopStorage
from tests.support import local_only, spark_only, write_input_pair

ACCESS_DENIED_MESSAGE = (
    "[INSUFFICIENT_PERMISSIONS] User does not have permission SELECT on any file."
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (ACCESS_DENIED_MESSAGE, True),
        ("AccessControlException: Permission denied: user=a, inode=/b", True),
        ("AWS Error ACCESS_DENIED during ListObjectsV2", True),
        ("Operation failed: This request is not authorized to perform this operation, 403", True),
        ("[Errno 1] Operation not permitted: '/a'", True),
        ("[UC_VOLUME_NOT_FOUND] Volume `main`.`search`.`_delta_log` does not exist.", True),
        ("Invalid path: Path is missing a volume name", True),
        ("SocketTimeoutException: s3a://logs/denied/_delta_log: Read timed out", False),
        ("Please reduce your request rate. Status Code: 503", False),
    ],
)
def test_only_a_permanent_error_makes_a_path_inaccessible(message, expected):
    assert is_inaccessible(OSError(message)) is expected


@pytest.fixture
def fail_listings(monkeypatch, tmp_path):
    """Return a function that makes every listing outside `tmp_path` raise an error."""

    def patch_listings(message):
        def check_globs(globs):
            if not all(str(tmp_path) in strip_scheme(glob) for glob in globs):
                raise OSError(message)
            return globs

        load_listing = HadoopStorage._load_listing
        list_paths = local_disk.list_matching_paths
        monkeypatch.setattr(
            HadoopStorage,
            "_load_listing",
            lambda self, globs: load_listing(self, check_globs(globs)),
        )
        monkeypatch.setattr(
            local_disk, "list_matching_paths", lambda glob: list_paths(*check_globs([glob]))
        )

    return patch_listings


@local_only
def test_unlistable_parent_directory_does_not_raise(spark, tmp_path, fail_listings):
    qrels, run = write_input_pair(tmp_path, [("q", "b", 1)], [("q", "a", 2.0), ("q", "b", 1.0)])
    fail_listings(ACCESS_DENIED_MESSAGE)
    assert irspark.evaluate(qrels, run, ["RR"], spark=spark)["RR"] == 0.5


@spark_only
def test_spark_finds_a_table_below_an_inaccessible_directory(engine, tmp_path, fail_listings):
    (tmp_path / "_delta_log").mkdir()
    globs = [f"file:{directory}/_delta_log" for directory in (tmp_path.parent, tmp_path)]
    fail_listings(ACCESS_DENIED_MESSAGE)
    assert HadoopStorage(engine).find_first_match(globs) == globs[1]
    assert HadoopStorage(engine).find_first_match(globs[:1]) is None
    with pytest.raises(OSError, match="INSUFFICIENT_PERMISSIONS"):  # not an empty store
        HadoopStorage(engine).read_records(f"file:{tmp_path.parent}/commits", None)
    fail_listings("Read timed out")
    with pytest.raises(OSError, match="timed out"):
        HadoopStorage(engine).find_first_match(globs)


@spark_only
@pytest.mark.core
def test_file_is_fetched_in_chunks(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(hadoop, "CHUNK_BYTES", 100)
    for size in (0, 1, 1200, 1201):
        (tmp_path / str(size)).write_bytes(random.Random(size).randbytes(size))
    storage = HadoopStorage(engine)
    contents = {
        file.name: storage.read_bytes(file) for file in storage.list_files(f"file:{tmp_path}")
    }
    assert contents == {path.name: path.read_bytes() for path in tmp_path.iterdir()}
