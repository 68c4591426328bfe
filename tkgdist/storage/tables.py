"""Writes data frames as CSV, TSV, JSON or Parquet, according to the file extension."""

import io
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import polars as pl
from pyarrow import ArrowException

from tkgdist.data.files import report_read_errors
from tkgdist.errors import UserError
from tkgdist.storage.paths import StoragePath
from tkgdist.utils.redaction import redact

_EXPORT_METADATA = {b"tkgdist": b"export"}
_FORMULA_PREFIX = r"^([=+\-@\t\r])"


def _encode_delimited(frame: pl.DataFrame, separator: str) -> str:
    flattened = frame.with_columns(
        _encode_cells_as_json(column) for column in frame if column.dtype == pl.List
    )
    # A leading apostrophe prevents formula injection in spreadsheets.
    escaped = flattened.with_columns(pl.col(pl.Utf8).str.replace(_FORMULA_PREFIX, "'$1"))
    return escaped.write_csv(separator=separator)


def _encode_cells_as_json(column: pl.Series) -> pl.Series:
    cells = [json.dumps(cell, ensure_ascii=False) for cell in column.to_list()]
    return pl.Series(column.name, cells, pl.Utf8)


def format_json(frame: pl.DataFrame) -> str:
    """Return `frame` as a JSON array of objects, one per line."""
    return "[\n" + frame.write_ndjson().rstrip("\n").replace("\n", ",\n") + "\n]\n"


def _encode_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


_ENCODERS: dict[str, Callable[[pl.DataFrame], str | bytes]] = {
    ".csv": partial(_encode_delimited, separator=","),
    ".tsv": partial(_encode_delimited, separator="\t"),
    ".json": format_json,
    ".parquet": _encode_parquet,
}


def make_table_writer(
    target: str | os.PathLike[str] | StoragePath,
) -> Callable[[pl.DataFrame], None]:
    """Return a function that writes a frame to the path or URI `target`.

    An unsupported extension raises UserError immediately, before the frame is computed.
    """
    file = target if isinstance(target, StoragePath) else StoragePath.from_location(target)
    extension = os.path.splitext(file.name)[1].lower()
    if extension not in _ENCODERS:
        raise UserError(
            f"Cannot write {file}: the extension must be one of {', '.join(_ENCODERS)}."
        )

    return lambda frame: _write_file(file, _ENCODERS[extension](frame))


def _write_file(file: StoragePath, content: str | bytes) -> None:
    try:
        file.parent.write(file.name, content)
    except OSError as error:
        cause = redact(error.strerror or str(error)).rstrip(".")
        raise UserError(f"Cannot write {file}: {cause}. Choose another path.") from None


def check_export_target(file: StoragePath) -> None:
    """Raise UserError unless `file` is absent or was written by `write_export`."""
    from pyarrow.parquet import read_schema

    with report_read_errors(str(file)):
        if not file.parent.contains(file.name):
            return
    with suppress(OSError, ArrowException), file.filesystem.open_input_file(file.path) as stream:
        if read_schema(stream).metadata == _EXPORT_METADATA:
            return
    raise UserError(
        f"{file} exists and is not an earlier export. Move it, or choose another --out."
    )


def write_export(file: StoragePath, frame: pl.DataFrame) -> None:
    """Write `frame` to `file` as Parquet, with metadata that identifies it as an export."""
    from pyarrow.parquet import write_table

    table = frame.to_arrow().replace_schema_metadata(_EXPORT_METADATA)
    write_table(table, buffer := io.BytesIO(), compression="zstd", use_dictionary=False)
    _write_file(file, buffer.getvalue())
