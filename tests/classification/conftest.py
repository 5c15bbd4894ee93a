"""A fixture that writes one table in the requested format and runs a command on it."""

import io
import json

import pyarrow.csv
import pytest

from tests.support import write_parquet


@pytest.fixture
def run_on_table(cli, tmp_path):
    """`content` is CSV text, which is converted to `file_format` with inferred types."""

    def run_command(content, *options, file_format="csv", command="classify"):
        path = tmp_path / f"table.{file_format}"
        if file_format == "csv":
            path.write_text(content)
        else:
            convert_options = pyarrow.csv.ConvertOptions(null_values=[""], strings_can_be_null=True)
            table = pyarrow.csv.read_csv(
                io.BytesIO(content.encode()), convert_options=convert_options
            )
            if file_format == "parquet":
                write_parquet(path, table)
            elif file_format == "json":
                path.write_text(json.dumps(table.to_pylist()))
            else:
                path.write_text("\n".join(map(json.dumps, table.to_pylist())))
        return cli(command, path, "--format=json", *options)

    return run_command
