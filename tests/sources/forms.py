"""Writers of qrels or a run in each input format.

Each takes a directory, the rows and the name of their value column, and returns the source.
"""

import bz2
import gzip
import json
import lzma
import struct
import zlib

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa

from tests.support import group_by_query, write_parquet

DOCS = [
    *map(str, range(7, 20)),
    "007",
    "91e70966",
    "9007199254740993",
    "a#b",
    "é",
    "NA",
    "null",
    "x'y",
]


def build_text_writer(name, format_rows):
    def write_file(directory, rows, value_column):
        body = format_rows(rows, value_column).encode()
        (directory / name).write_bytes(
            gzip.compress(body) if "zip" in name or name.endswith(".gz") else body
        )
        return directory / name

    return write_file


def format_lines(rows, template, end="\n"):
    return "".join(template.format(*row) + end for row in rows)


def format_trec(rows, value_column, separator=" ", end="\n", extra=""):
    template = "{} 0 {} {}" if value_column == "relevance" else "{} Q0 {} 0 {} tag" + extra
    return format_lines(rows, template.replace(" ", separator), end)


def build_frame(rows, value_column):
    return pd.DataFrame(rows, columns=["query_id", "doc_id", value_column])


def format_json_lines(rows, value_column):
    extra = {"more": {"a": [1]}}
    return "".join(
        json.dumps({"Query-ID": query, "doc id": doc, value_column: value, **extra}) + "\n"
        for query, doc, value in rows
    )


def build_array_records(rows, value_column):
    rows = sorted(rows, key=lambda row: -row[2])
    return [
        {"query_id": query, "doc_ids": list(docs), value_column: list(docs.values())}
        for query, docs in group_by_query(rows).items()
    ]


def write_mixed_schemas(directory, rows, value_column):
    table = pa.Table.from_pandas(build_frame(rows, value_column))
    first_rows = table[:9].cast(
        pa.schema(
            {"query_id": pa.large_string(), "doc_id": pa.string(), value_column: pa.float32()}
        )
    )
    write_parquet(
        directory / "a.parquet",
        first_rows.append_column("at", pa.array(range(9), pa.timestamp("ns"))),
    )
    other_rows = (
        table[9:]
        .select([value_column, "doc_id", "query_id"])
        .rename_columns([value_column.upper(), "docno", "qid"])
    )
    write_parquet(
        directory / "b.parquet",
        other_rows.set_column(2, "qid", other_rows["qid"].dictionary_encode()),
    )
    write_parquet(directory / "empty.parquet", table[:0])
    for sidecar_name in ("_SUCCESS", "README.md", ".other.crc"):
        (directory / sidecar_name).write_text("not data")
    return directory


def write_partitioned_parquet(directory, rows, value_column):
    for query, group in build_frame(rows, value_column).groupby("query_id"):
        write_parquet(
            directory / f"query_id={query}" / "part.parquet",
            pa.Table.from_pandas(group.drop(columns="query_id")),
        )
    return directory


def build_compressed_writer(name, compress):
    def write_file(directory, rows, value_column):
        (directory / name).write_bytes(compress(format_trec(rows, value_column).encode()))
        return directory / name

    return write_file


def compress_hadoop_blocks(body, codec):
    chunks = [body[start : start + 300] for start in range(0, len(body), 300)]
    blocks = ((len(chunk), pa.compress(chunk, codec, asbytes=True)) for chunk in chunks)
    return b"".join(struct.pack(">II", size, len(block)) + block for size, block in blocks)


def write_partitioned_csv(directory, rows, value_column):
    for query, group in build_frame(rows, value_column).groupby("query_id"):
        (directory / f"query_id={query}").mkdir()
        group.drop(columns="query_id").to_csv(directory / f"query_id={query}/part.csv", index=False)
    return directory


def write_glob_matches(directory, rows, value_column):
    for index in (0, 1):
        (directory / f"part{index}.csv").write_text(
            build_frame(rows[index::2], value_column).to_csv(index=False)
        )
    (directory / "other.txt").write_text("not this one")
    return directory / "part*.csv"


def write_with_duckdb(directory, rows, value_column):
    duckdb.from_df(build_frame(rows, value_column)).write_parquet(
        str(directory / "t (1) [x]+%20.parquet")
    )
    return directory / "t (1) [x]+%20.parquet"


def write_with_polars(directory, rows, value_column):
    pl.from_pandas(build_frame(rows, value_column)).cast(
        {"query_id": pl.Categorical}
    ).write_parquet(directory / "no-extension")
    return directory / "no-extension"


def write_struct_arrays(directory, rows, value_column):
    rows = sorted(rows, key=lambda row: -row[2])
    recommendations = [
        [{"item_id": doc, value_column: value} for doc, value in docs.items()]
        for docs in group_by_query(rows).values()
    ]
    return write_parquet(
        directory / "t.parquet",
        pa.table({"user_id": list(group_by_query(rows)), "recommendations": recommendations}),
    )


def format_spreadsheet_csv(rows, value_column):
    header = f"Results, January\r\n\r\nQuery ID;Doc ID;{value_column};;\r\n"
    return header + format_lines(rows, "{};{};{};;", "\r\n").replace(".", ",") + ";;;;\r\n"


WRITERS_BY_FORMAT = {
    "trec": build_text_writer("t.txt", format_trec),
    "trec with tabs, gzipped": build_text_writer(
        "t.gz", lambda rows, column: format_trec(rows, column, "\t", extra=" more words")
    ),
    "trec with a BOM, comments and extra whitespace": build_text_writer(
        "a b+(c) [d]",
        lambda rows, column: (
            "\ufeff# note\r\n\r\n " + format_trec(rows, column, "  \t", " \r\n") + "\r\n#end"
        ),
    ),
    "gzipped without an extension": build_text_writer("zipped", format_trec),
    "trec in bzip2": build_compressed_writer("t.bz2", bz2.compress),
    "trec in xz": build_compressed_writer("t.xz", lzma.compress),
    "trec in zstd": build_compressed_writer(
        "t.zst", lambda body: pa.compress(body, "zstd", asbytes=True)
    ),
    "trec in lz4": build_compressed_writer(
        "t.lz4", lambda body: pa.compress(body, "lz4", asbytes=True)
    ),
    "trec in deflate": build_compressed_writer("t.deflate", zlib.compress),
    "trec in Hadoop's snappy": build_compressed_writer(
        "t.snappy", lambda body: compress_hadoop_blocks(body, "snappy")
    ),
    "trec in Hadoop's lz4": build_compressed_writer(
        "t.lz4", lambda body: compress_hadoop_blocks(body, "lz4_raw")
    ),
    "plain text named as if gzipped": build_compressed_writer("t.gz", bytes),
    "csv partitioned by query": write_partitioned_csv,
    "hidden name": build_text_writer("_run.parquet.txt", format_trec),
    "three columns": build_text_writer(
        "t.tsv", lambda rows, column: format_lines(rows, "{}\t{}\t{}")
    ),
    "csv": build_text_writer("t.csv", lambda rows, column: build_frame(rows, column).to_csv()),
    "quoted csv": build_text_writer(
        "t.csv.gz",
        lambda rows, column: (
            build_frame(rows, column).assign(note='say "a, b"').to_csv(index=False, quoting=1)
        ),
    ),
    "csv with line breaks": build_text_writer(
        "t.csv",
        lambda rows, column: build_frame(rows, column).assign(note="a\nb").to_csv(index=False),
    ),
    "tsv": build_text_writer(
        "t.dat",
        lambda rows, column: "\ufeff" + build_frame(rows, column).to_csv(sep="\t", index=False),
    ),
    "spreadsheet": build_text_writer("t.csv", format_spreadsheet_csv),
    "json lines": build_text_writer("t.jsonl.gz", format_json_lines),
    "json lines of arrays": build_text_writer(
        "t.json", lambda rows, column: "\n".join(map(json.dumps, build_array_records(rows, column)))
    ),
    "nested json": build_text_writer(
        "t.json.gz", lambda rows, column: json.dumps(group_by_query(rows), indent=2)
    ),
    "json records": build_text_writer(
        "t", lambda rows, column: build_frame(rows, column).to_json(orient="records")
    ),
    "json columns": build_text_writer(
        "t.json", lambda rows, column: build_frame(rows, column).to_json()
    ),
    "parquet with mixed schemas": write_mixed_schemas,
    "partitioned by query": write_partitioned_parquet,
    "glob": write_glob_matches,
    "duckdb": write_with_duckdb,
    "polars file": write_with_polars,
    "parquet of arrays": lambda directory, rows, column: write_parquet(
        directory / "t.parquet", pa.Table.from_pylist(build_array_records(rows, column))
    ),
    "parquet of structs": write_struct_arrays,
    "pandas": lambda directory, rows, column: (
        build_frame(rows, column).set_index("query_id").assign(other=object())
    ),
    "polars": lambda directory, rows, column: pl.from_pandas(build_frame(rows, column)),
    "dict": lambda directory, rows, column: group_by_query(rows),
}
