import pyarrow as pa
import pytest

from irspark.engine.spark import worker_requirements
from irspark.engine.spark.worker_requirements import get_library_requirement, get_memory_requirement
from tests.support import spark_only


@pytest.mark.parametrize(
    ("master", "executor", "has_enough_memory"),
    [
        ("local[2]", {}, True),
        ("spark://master:7077", {"memory": "1g", "cores": "8"}, True),
        ("spark://master:7077", {"pyspark.memory": "512m"}, False),
        ("yarn", {}, False),
        ("yarn", {"memory": "3g"}, False),
        ("yarn", {"memory": "3g", "memoryOverheadFactor": "0.4"}, True),
        ("yarn", {"memory": "16G", "cores": "2"}, True),
        ("yarn", {"memory": "16g", "cores": "3"}, False),
        ("yarn", {"memory": "64g", "memoryOverhead": "933"}, False),
        ("yarn", {"memoryOverhead": "934"}, True),
        ("k8s://https://api", {"memoryOverhead": "2gb", "cores": "3"}, True),
        ("k8s://https://api", {"memory": "4194304k", "cores": "2"}, False),
    ],
)
def test_memory_requirement_depends_on_executor_overhead(master, executor, has_enough_memory):
    conf = {f"spark.executor.{key}": value for key, value in executor.items()}
    assert (
        get_memory_requirement({"spark.master": master, **conf}.get) is None
    ) is has_enough_memory


@spark_only
@pytest.mark.core
def test_unsupported_pyarrow_version_is_reported(spark, monkeypatch):
    probe = get_library_requirement.__wrapped__
    assert probe(spark) is None
    with monkeypatch.context() as patch:  # on the driver only
        patch.setattr(pa, "__version__", "13.0.0")
        assert "PyArrow 14 or later" in probe(spark)
    with monkeypatch.context() as patch:  # on the executors only
        patch.setattr(pa, "__version__", "999.0.0")
        patch.setattr(worker_requirements, "MIN_PYARROW_VERSION", 999)
        assert "PyArrow 999 or later" in probe(spark)
