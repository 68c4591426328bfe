"""Decompressing and decoding a file, within the size limits, to a Parquet table or UTF-8 text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from tkgdist.data import limits
from tkgdist.data.files import SourceFile, report_read_errors
from tkgdist.errors import UserError

_GZIP_MAGIC, _PARQUET_MAGIC, _ZIP_MAGIC = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"
# At most the maximum line length, so that any line over the limit spans two chunks.
_CHUNK_SIZE = limits.LINE_LENGTH.max_count
_ENCODING_HINT = "Set data.encoding (such as cp1252 or utf-16), or save the file as UTF-8."


def read_contents(file: SourceFile, encoding: str) -> pa.Table | bytearray:
    """Return the table in a Parquet `file`, or else its text converted from `encoding` to UTF-8."""
    with _open_decompressed(file) as (stream, limit):
        magic = stream.peek(4)[:4]
        if magic == _ZIP_MAGIC:
            raise UserError(
                f"{file.display_path} is a workbook or a zip archive. "
                "Save or extract it as CSV or Parquet."
            )
        if magic == _PARQUET_MAGIC:
            return _read_parquet(stream, file.display_path, limit)
        return _decode_text(stream, encoding, file.display_path, limit)


def read_text(file: SourceFile, encoding: str) -> str:
    """Return the text of `file`, decompressed if necessary and decoded from `encoding`."""
    with _open_decompressed(file) as (stream, limit):
        return _decode_text(stream, encoding, file.display_path, limit).decode()


@contextmanager
def _open_decompressed(file: SourceFile) -> Iterator[tuple[Any, limits.Limit]]:
    with report_read_errors(file.display_path), file.filesystem.open_input_file(file.path) as raw:
        limits.FILE_BYTES.check(raw.size(), file.display_path)
        stream = io.BufferedReader(raw)
        if not stream.peek(2).startswith(_GZIP_MAGIC):
            yield stream, limits.FILE_BYTES
            return
        try:
            yield gzip.GzipFile(fileobj=stream), limits.get_gzip_limit(raw.size())
        except zlib.error as error:
            raise OSError(error) from error


def _read_parquet(stream: Any, display_path: str, limit: limits.Limit) -> pa.Table:
    from pyarrow.parquet import ParquetFile, read_metadata

    data = bytearray()
    while chunk := stream.read(_CHUNK_SIZE):
        data += chunk
        limit.check(len(data), display_path)
    source = pa.BufferReader(pa.py_buffer(data))
    metadata = read_metadata(source)
    limits.ROWS.check(metadata.num_rows, display_path)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    limits.FILE_BYTES.check(sum(group.total_byte_size for group in row_groups), display_path)
    # Dictionary encoding stores each distinct label once.
    return ParquetFile(source, read_dictionary=range(metadata.num_columns)).read()


def _decode_text(stream: Any, encoding: str, display_path: str, limit: limits.Limit) -> bytearray:
    """Return `stream` as UTF-8 with "\\n" line endings and no byte-order mark."""
    try:
        # Undecodable bytes are escaped here and fail below, where their line number is known.
        reader = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    except LookupError:
        raise UserError(f"Unknown encoding {encoding!r}. {_ENCODING_HINT}") from None
    data, line_number, line_length = bytearray(), 1, 0
    try:
        while chunk := reader.read(_CHUNK_SIZE):
            data += (chunk if data else chunk.removeprefix("\ufeff")).encode()
            first_newline, last_newline = chunk.find("\n"), chunk.rfind("\n")
            line_length += len(chunk) if first_newline < 0 else first_newline
            limits.LINE_LENGTH.check(line_length, f"{display_path}, line {line_number}")
            if last_newline >= 0:
                line_length = len(chunk) - last_newline - 1
            line_number += chunk.count("\n")
            limits.ROWS.check(line_number - 2, display_path)
            limit.check(len(data), display_path)
    except UnicodeEncodeError as error:
        line_number += chunk.count("\n", 0, error.start)
        byte = ord(chunk[error.start]) & 0xFF
        raise UserError(
            f"{display_path}, line {line_number}: the byte {byte:#04x} is not {encoding}. "
            f"{_ENCODING_HINT}"
        ) from None
    except UnicodeError:
        raise UserError(f"{display_path} is not {encoding} text. {_ENCODING_HINT}") from None
    if (nul_offset := data.find(0)) >= 0:
        line_number = data.count(b"\n", 0, nul_offset) + 1
        raise UserError(
            f"{display_path}, line {line_number}: the byte 0x00 is not text. {_ENCODING_HINT}"
        )
    return data
