import pyarrow as pa
import pytest

from irspark.engine.spool import MAX_PREFETCH_BYTES, defer_output
from tests.support import spark_only

BATCH_COUNT = 20


def generate_batches(row_count, events):
    for index in range(BATCH_COUNT):
        yield pa.RecordBatch.from_pydict({"index": pa.repeat(index, row_count)})
    events.append("input exhausted")


@pytest.mark.parametrize("row_count", [0, 10, MAX_PREFETCH_BYTES // 20])
@pytest.mark.parametrize("consumed_count", [0, 1, BATCH_COUNT])
def test_no_output_precedes_the_end_of_the_input(row_count, consumed_count):
    def process(batches):
        return (next(batches) for _ in range(consumed_count))

    events = []
    for batch in defer_output(process, generate_batches(row_count, events)):
        events.append(batch)
    assert events[0] == "input exhausted"
    assert events[1:] == list(generate_batches(row_count, []))[:consumed_count]


def test_deferred_output_is_not_held_in_memory():
    allocated_bytes = pa.total_allocated_bytes()
    output = defer_output(iter, generate_batches(MAX_PREFETCH_BYTES // 8, []))
    next(output)
    assert pa.total_allocated_bytes() - allocated_bytes < 3 * MAX_PREFETCH_BYTES


@spark_only
@pytest.mark.core
def test_spark_worker_consumes_input_before_writing(engine):
    def process(batches):
        yield from batches
        raise ValueError("reached the end of the input")

    # A worker that wrote immediately would deliver the first row before it failed.
    frame = engine.map_batches(engine.spark.range(0, 2_000_000, 1, 1), process, "id long")
    with pytest.raises(Exception, match="reached the end of the input"):
        frame.take(1)
