"""Decompress, split and decode text files into a DataFrame of lines.

The engine, its Python workers or the driver reads each file, with the same result.
"""

import io
import lzma
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from irspark.dataframe_utils import union_all
from irspark.engine import Batches
from irspark.errors import ErrorCode, InputError, build_unreadable_error
from irspark.paths import COMPRESSED_NAME, FileInfo
from irspark.sources.formats.worker_scan import scan_in_workers
from irspark.storage import Storage

BOM = "\ufeff"
IS_VALID_COLUMN = "is_valid"  # The parsers add this column, which says if a line is well formed.
MEMORY_LIMIT = 512 << 20
MAX_LINE_LENGTH = 16 << 20
# This replaces a line over MAX_LINE_LENGTH, which later steps would copy many times.
LONG_LINE_PLACEHOLDER = "\0too long"
SPLIT_BYTES = 32 << 20  # The size of the byte ranges into which workers split a file.
BLOCK_BYTES = 4 << 20
_SEARCH_BYTES = 1 << 16
_ESTIMATED_LINE_BYTES = 32
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_CODECS_BY_MAGIC = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
}
# Hadoop's block formats have no magic number, so the file extension identifies them.
_HADOOP_CODECS = {"snappy": "snappy", "lz4": "lz4_raw"}
_UNSUPPORTED_FORMATS_BY_MAGIC = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"\xff\x06\0\0sNaPpY": "in Snappy's framed format",
    rb"PAR1[\x00-\x08\x0e-\x1f]": "Parquet, but compressed or among text files",
    rb"ORC[\x00-\x1f]|Obj\x01|ARROW1\0": "ORC, Avro or Arrow, supported only as a catalog table",
    rb"(?s).{257}ustar": "a tar archive",
    rb"\x80[\x02-\x05]": "a Python pickle",
}

# Takes a file's path and lines, and yields its records, each of which may span several lines.
RecordJoiner = Callable[[str, Iterator[str]], Iterator[str]]
# Takes a file's path and decompressed stream, and yields its lines with their partition values.
_BatchReader = Callable[[str, IO[bytes]], Batches]
_ByteRange = tuple[str, str | None, int, int]  # The path, codec, start offset and end offset.


def detect_codec(file_name: str, first_bytes: bytes) -> str | None:
    """Return the name of the file's compression codec, or None if it is uncompressed."""
    extension = file_name.rpartition(".")[2].lower()
    if extension in _HADOOP_CODECS and first_bytes.startswith(b"\0"):
        return _HADOOP_CODECS[extension]
    if extension == "deflate" and first_bytes.startswith(b"x"):
        return "gzip"  # The gzip decoder also accepts a zlib header.
    for magic, codec in _CODECS_BY_MAGIC.items():
        if re.match(magic, first_bytes):
            return codec
    return None


@contextmanager
def open_decompressed(source_name: str, stream: Any, codec: str | None) -> Iterator[IO[bytes]]:
    """Yield `stream` decompressed with `codec`, and close it afterwards.

    A read error, such as a truncated file, is raised as an InputError that names `source_name`.
    """
    try:
        with stream:
            if codec in _HADOOP_CODECS.values():
                yield io.BytesIO(_decompress_hadoop_blocks(source_name, stream, codec))
            elif codec == "xz":
                with lzma.LZMAFile(stream) as decompressed:
                    yield decompressed
            else:
                yield pa.CompressedInputStream(stream, codec) if codec else stream
    except (OSError, EOFError, lzma.LZMAError, struct.error, pa.ArrowException) as error:
        raise build_unreadable_error(source_name, error) from None


def _decompress_hadoop_blocks(source_name: str, stream: IO[bytes], codec: str | None) -> bytes:
    """Return the content of `stream`. Unlike Hadoop's reader, raise if a block is truncated."""
    content = bytearray()
    while (block_header := stream.read(8)) not in (b"", bytes(4)):
        decompressed_size, compressed_size = struct.unpack(">II", block_header)
        if len(content) + decompressed_size > MEMORY_LIMIT:
            raise build_too_large_error(source_name, "in Hadoop's block format")
        block = stream.read(compressed_size)
        if len(block) < compressed_size:
            raise EOFError("it ends inside a block")
        content += pa.decompress(block, decompressed_size, codec, asbytes=True)
    return bytes(content)


def build_too_large_error(source_name: str, format_description: str) -> InputError:
    """Return the error for a file that must be read into memory and exceeds MEMORY_LIMIT."""
    return InputError(
        ErrorCode.LIMIT_EXCEEDED,
        "{source}: is {format}, which must fit in memory, and is over the limit of {limit} MiB. "
        "Save it as Parquet, or as plain text with one row per line, under a name that has no "
        "colon and no leading underscore or dot.",
        source=source_name,
        format=format_description,
        limit=MEMORY_LIMIT >> 20,
    )


def build_long_line_error(source_name: str) -> InputError:
    """Return the error for a line that exceeds MAX_LINE_LENGTH."""
    return InputError(
        ErrorCode.LIMIT_EXCEEDED,
        "{source}: has a line that is over the limit of {limit} MiB. "
        "Write one row per line, or save it as Parquet.",
        source=source_name,
        limit=MAX_LINE_LENGTH >> 20,
    )


def decode_utf8(source_name: str, content: bytes) -> str:
    """Return `content` as text. Raise InputError if it is a known binary format or not UTF-8."""
    for magic, format_description in _UNSUPPORTED_FORMATS_BY_MAGIC.items():
        if re.match(magic, content):
            raise InputError(
                ErrorCode.UNSUPPORTED_FORMAT,
                "{source}: is {format}. Save it as Parquet or as UTF-8 text.",
                source=source_name,
                format=format_description,
            )
    if content.startswith(_UTF16_BOMS):
        raise InputError(
            ErrorCode.INVALID_ENCODING,
            "{source}: is in the {encoding} encoding. Save it as Parquet or as UTF-8 text.",
            source=source_name,
            encoding="UTF-16",
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        excerpt = content[max(0, error.start - 30) : error.end + 30]
        raise InputError(
            ErrorCode.INVALID_ENCODING,
            "{source}: its encoding is not UTF-8, near {excerpt}. Save it as UTF-8.",
            source=source_name,
            excerpt=repr(excerpt),
        ) from None


def has_nul_byte(line: Column) -> Column:
    """Return whether `line` has a NUL byte, as corrupt lines and the long-line placeholder do."""
    return line.contains("\0")


def read_lines(
    storage: Storage,
    codecs: Mapping[FileInfo, str | None],
    partition_values: Mapping[FileInfo, Sequence[str | None]],
    root: str | None,
    join_records: RecordJoiner | None = None,
) -> DataFrame:
    """Return the lines of the files in `codecs` as `line`, with `partition_values` as k0, k1, ...

    `root` is the path that was listed, or None for a glob. With `join_records`, each row is one
    record and may contain line breaks.
    """
    engine = storage.engine
    partition_count = len(next(iter(partition_values.values())))
    column_names = ["line", *(f"k{index}" for index in range(partition_count))]
    values_by_path = {file.path: values for file, values in partition_values.items()}

    def read_batches(path: str, stream: IO[bytes]) -> Batches:
        line_arrays = _split_lines(path, stream)
        if join_records:
            line_arrays = _join_lines(path, line_arrays, join_records)
        for lines in line_arrays:
            partition_arrays = (
                pa.repeat(pa.scalar(value, pa.string()), len(lines))
                for value in values_by_path[path]
            )
            yield pa.RecordBatch.from_arrays([lines, *partition_arrays], names=column_names)

    line = F.col("line")
    if storage.opener and not engine.has_trusted_readers:
        frame = _read_in_workers(
            storage, codecs, read_batches, column_names, is_splittable=not join_records
        )
    else:
        engine_files = {
            file: partition_values[file]
            for file, codec in codecs.items()
            if engine.can_load(file) and not join_records and _is_safe_for_spark(file, codec)
        }
        driver_files = {file: codec for file, codec in codecs.items() if file not in engine_files}
        frames = []
        if engine_files:
            loaded = engine.load_files(storage, engine_files, None, root).toDF(*column_names)
            bounded = F.when(
                F.octet_length("line") > MAX_LINE_LENGTH, LONG_LINE_PLACEHOLDER
            ).otherwise(line)
            frames.append(loaded.withColumn("line", bounded))
        if driver_files:
            batches = _read_in_driver(storage, driver_files, read_batches)
            frames.append(engine.create_dataframe(pa.Table.from_batches(batches)))
        frame = union_all(frames)
    # Concatenated files may have a byte order mark at the start of any line.
    without_bom = F.when(line.startswith(BOM), F.regexp_replace(line, f"^{BOM}+", ""))
    return engine.add_optimizer_barrier(frame.withColumn("line", without_bom.otherwise(line)))


def _is_safe_for_spark(file: FileInfo, codec: str | None) -> bool:
    """Return whether Spark's text reader would use `codec` for `file`, and detect truncation.

    Spark selects the codec by the file extension, and detects truncation only with gzip.
    """
    if codec:
        return codec == "gzip" and file.name.endswith(".gz")
    return not COMPRESSED_NAME.fullmatch(file.name)


def _read_in_driver(
    storage: Storage, codecs: Mapping[FileInfo, str | None], read_batches: _BatchReader
) -> Batches:
    """Yield the batches of the files in `codecs`. Raise InputError beyond MEMORY_LIMIT in total."""
    total_bytes = 0
    for file, codec in codecs.items():
        with open_decompressed(file.path, storage.open_file(file), codec) as stream:
            for batch in read_batches(file.path, stream):
                # Arrow stores a 4-byte offset for each line, where the file has a 1-byte newline.
                total_bytes += batch.nbytes - 3 * len(batch)
                if total_bytes > MEMORY_LIMIT:
                    raise build_too_large_error(
                        file.path, "text that Spark cannot safely read itself"
                    )
                yield batch


def _read_in_workers(
    storage: Storage,
    codecs: Mapping[FileInfo, str | None],
    read_batches: _BatchReader,
    column_names: Sequence[str],
    is_splittable: bool,
) -> DataFrame:
    """Read the files in Python workers. If `is_splittable`, split uncompressed files by bytes."""
    opener = storage.opener
    assert opener
    estimated_row_counts: dict[_ByteRange, int] = {}
    for file, codec in codecs.items():
        range_size = SPLIT_BYTES if is_splittable and not codec else file.size
        for start in range(0, file.size, range_size):
            end = min(start + range_size, file.size)
            row_count = (end - start) // _ESTIMATED_LINE_BYTES + 1
            estimated_row_counts[file.path, codec, start, end] = row_count

    def read_ranges(byte_ranges: Iterable[_ByteRange]) -> Batches:
        for path, codec, start, end in byte_ranges:
            raw_file: pa.NativeFile
            with open_decompressed(path, opener(path), codec=None) as raw_file:
                aligned_start = _find_line_start(path, raw_file, start)
                aligned_end = _find_line_start(path, raw_file, end)
                range_stream = raw_file.get_stream(aligned_start, aligned_end - aligned_start)
                with open_decompressed(path, range_stream, codec) as stream:
                    yield from read_batches(path, stream)

    schema = ", ".join(f"{name} string" for name in column_names)
    return scan_in_workers(storage.engine, estimated_row_counts, read_ranges, schema)


def _find_line_start(source_name: str, file: pa.NativeFile, position: int) -> int:
    """Return the offset of the first line that starts at or after `position`, or the file size."""
    file_size: int = file.size()
    if not 0 < position < file_size:
        return position
    for offset in range(position - 1, min(position + MAX_LINE_LENGTH, file_size), _SEARCH_BYTES):
        if line_break := re.search(rb"[\r\n]", file.read_at(_SEARCH_BYTES, offset)):
            return offset + line_break.end()
    if file_size - position > MAX_LINE_LENGTH:
        raise build_long_line_error(source_name)
    return file_size


def _split_lines(source_name: str, stream: IO[bytes]) -> Iterator[pa.Array]:
    """Yield the lines of `stream`, in string arrays of about BLOCK_BYTES."""
    remainder = b""
    while (new_bytes := stream.read(BLOCK_BYTES)) or remainder:
        block = remainder + new_bytes
        # A final CR is not a boundary, because its LF may start the next block.
        last_line_end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        end = last_line_end if new_bytes else len(block)
        block, remainder = block[:end], block[end:]
        if len(remainder) > MAX_LINE_LENGTH:
            raise build_long_line_error(source_name)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not block:
            continue
        lines = pc.split_pattern(pa.array([block], pa.binary()), "\n").values
        line_count = len(lines) - 1 if block.endswith(b"\n") else len(lines)
        try:
            yield lines[:line_count].cast(pa.string())
        except pa.ArrowInvalid:
            decode_utf8(source_name, block)  # Raises a more specific InputError.
            raise


def _join_lines(
    source_name: str, line_arrays: Iterator[pa.Array], join_records: RecordJoiner
) -> Iterator[pa.Array]:
    """Yield the records that `join_records` builds, in string arrays of about BLOCK_BYTES."""
    lines = (line for array in line_arrays for line in array.to_pylist())
    records: list[str] = []
    total_length = 0
    for record in join_records(source_name, lines):
        records.append(record)
        total_length += len(record)
        if total_length >= BLOCK_BYTES:
            yield pa.array(records)
            records = []
            total_length = 0
    yield pa.array(records, pa.string())
