"""Operations that `pyarrow.RecordBatch` lacks in PyArrow 14, the oldest supported release."""

import pyarrow as pa


def drop_column(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
    return batch.select([column_name for column_name in batch.schema.names if column_name != name])


def append_column(batch: pa.RecordBatch, name: str, column: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([*batch.columns, column], [*batch.schema.names, name])


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [batch[field.name].cast(field.type) for field in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
