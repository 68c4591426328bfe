"""Parsing CSV and TSV text into a RawTable, with the source line number of every row.

CSV parsers treat any leading quote as syntax, so `"Red" Bloc` loses its quotes and `"Red` consumes
the following rows. Here a quote is syntax only if it encloses an entire cell.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tkgdist.config.schema import ROLES, DataSettings
from tkgdist.data import limits
from tkgdist.data.columns import adapt_model_settings, find_header, map_columns
from tkgdist.data.labels import format_excerpt
from tkgdist.data.raw_table import RawTable
from tkgdist.data.series import to_array
from tkgdist.data.times import INTERVAL_HINT, INTERVAL_MARKER
from tkgdist.errors import UserError
from tkgdist.utils.arrays import Array

_SEPARATORS = ("\t", ";", ",")
_QUOTED_CELL = '"(?:[^"]|"")*"'
_BLOCK_BYTES = 4 * limits.LINE_LENGTH.max_count  # A line must fit in one block.
_MAX_SAMPLE_LINES = 200
_MAX_SAMPLE_LINE_LENGTH = 100_000


def parse_delimited(
    text: bytearray, origin: str, settings: DataSettings, for_model: bool
) -> RawTable | None:
    """Detect the separator, quoting and header of `text` and parse it. Return None if it is empty.

    Args:
        text: UTF-8 with LF line endings.
        origin: The name of the file in messages.
        settings: `header`, `quotes` and `columns` override detection.
        for_model: Whether `settings` belong to a trained model.
    """
    sample = _sample_lines(text)
    sample_numbers, sample_lines = list(sample), list(sample.values())
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(sample_lines, candidate))
    quoted = _detect_quoting(text, separator) if settings.quotes is None else settings.quotes
    rows = [_split_cells(line, separator, quoted) for line in sample_lines]
    if not rows:
        return None
    for line_number, row in zip(sample_numbers, rows, strict=True):
        if marker := next(filter(INTERVAL_MARKER.fullmatch, row[3:]), None):
            raise UserError(
                f"{origin}, line {line_number}: {marker!r} marks an interval. {INTERVAL_HINT}"
            )

    if for_model:
        settings = adapt_model_settings(settings, rows)
    header_index = find_header(rows, settings)
    header = None if header_index is None else rows[header_index]
    column_count = len(header) if header else _find_modal_width(rows)[0]
    location = f"{origin}, line {sample_numbers[header_index or 0]}"
    mapping = map_columns(header, column_count, settings.columns, location, for_model)

    body = _normalize_quotes(text, separator) if quoted else text
    skip_lines = 0 if header_index is None else sample_numbers[header_index]
    cells, line_numbers = _parse_rows(body, origin, separator, quoted, column_count, skip_lines)
    return RawTable(origin, cells, mapping, line_numbers, title_line_count=header_index or 0)


def _sample_lines(text: bytearray) -> dict[int, str]:
    """Return the first non-empty lines, by line number."""
    lines, line_number, previous_start = {}, 1, 0
    for match in re.finditer(rb'[^\s,;"][^\n]*', text):
        start = text.rfind(b"\n", 0, match.start()) + 1
        line_number += text.count(b"\n", previous_start, start)
        previous_start = start
        lines[line_number] = text[start : match.end()].decode()[:_MAX_SAMPLE_LINE_LENGTH]
        if len(lines) == _MAX_SAMPLE_LINES:
            break
    return lines


def _split_cells(line: str, separator: str, quoted: bool) -> list[str]:
    if not quoted:
        return [cell.strip() for cell in line.split(separator)]
    if '"' in line:
        line = _normalize_quotes(bytearray(line, "utf-8"), separator).decode()
    return [cell.strip() for cell in next(csv.reader(io.StringIO(line), delimiter=separator))]


def _find_modal_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return the most frequent cell count and its frequency. A tie favours four cells."""
    counts = Counter(map(len, rows))
    return max(counts.items(), key=lambda item: (item[1], item[0] == len(ROLES)), default=(0, 0))


def _score_separator(lines: list[str], separator: str) -> tuple[int, int]:
    """Count the `lines` of equal width, since labels may contain the other separators."""
    rows = [_split_cells(line, separator, quoted=separator != "\t") for line in lines]
    multi_cell_count = _find_modal_width([row for row in rows if len(row) > 1])[1]
    full_width_count = _find_modal_width([row for row in rows if len(row) >= len(ROLES)])[1]
    return multi_cell_count, full_width_count


def _detect_quoting(text: bytearray, separator: str) -> bool:
    """Return whether quotes are syntax. Published TSV is unquoted, so TSV needs clear evidence."""
    if b'"' not in text:
        return False
    if separator != "\t":
        return True
    if not _matches_every_cell(text, r'[^"\t\n]*| *"(?:[^"\t]|"")*" *', separator):
        return False
    quoted_special_character = r'(?:\A|[\t\n]) *"[^"]*(?:[,;\n]|"")'
    quoted_leading_cells = r'\A\s*"[^"\t\n]*"\t"'
    return _contains_pattern(text, f"{quoted_special_character}|{quoted_leading_cells}")


def _normalize_quotes(text: bytearray, separator: str) -> bytes | bytearray:
    """Return `text` as standard CSV: no padding outside quotes, and literal quotes escaped."""
    end = f"{separator}\n"
    if _matches_every_cell(text, f' *(?:[^ "{end}][^{end}]*)?|{_QUOTED_CELL}', separator):
        return text

    def quote_cell(cell: re.Match[bytes]) -> bytes:
        return cell[1] or b'"' + cell[2].replace(b'"', b'""') + b'"'

    enclosed = f'("(?>[^"]+|"")*+") *(?![^{end}])'
    return re.sub(f'(?<![^{end}]) *(?:{enclosed}|("[^{end}]*))'.encode(), quote_cell, text)


def _matches_every_cell(text: bytearray, pattern: str, separator: str) -> bool:
    return _contains_pattern(text, rf"\A(?:{pattern})(?:[{separator}\n](?:{pattern}))*\z")


def _contains_pattern(text: bytearray, pattern: str) -> bool:
    # Arrow's regular expressions scan a large file in linear time, and without a copy.
    offsets = pa.py_buffer(bytes(8) + len(text).to_bytes(8, "little"))
    array = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(text)])
    return pc.match_substring_regex(array, pattern)[0].as_py()


def _parse_rows(
    text: bytes | bytearray,
    origin: str,
    separator: str,
    quoted: bool,
    column_count: int,
    skip_lines: int,
) -> tuple[pa.Table, Array]:
    """Return the cells after the first `skip_lines` lines, and the line number of each row."""
    start = 0
    for _ in range(skip_lines):
        start = text.find(b"\n", start) + 1 or len(text)
    blank_indices: list[int] = []
    ragged_rows: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip():
            ragged_rows.append(row)
            return "error"
        blank_indices.append(row.number - 1)
        return "skip"

    def read_table(handler: Callable[[pyarrow.csv.InvalidRow], str] | None) -> pa.Table:
        names = [str(index) for index in range(column_count)]
        return pyarrow.csv.read_csv(
            pa.py_buffer(text)[start:] if start < len(text) else pa.py_buffer(b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=handler is None, block_size=_BLOCK_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )

    try:
        cells = read_table(None)
    except pa.ArrowInvalid:
        try:  # Only the slower, single-threaded reader reports the numbers of invalid rows.
            cells = read_table(handle_invalid_row)
        except pa.ArrowInvalid:
            if not ragged_rows:
                raise
            raise _make_ragged_row_error(ragged_rows[0], text, start, origin, quoted) from None

    record_count = cells.num_rows + len(blank_indices)
    line_numbers = np.delete(
        np.arange(skip_lines + 1, skip_lines + 1 + record_count), blank_indices
    )
    if quoted and text.count(b"\n", start, len(text) - 1) >= record_count:
        newline_counts = sum(to_array(pl.Series(c).str.count_match("\n")) for c in cells.columns)
        line_numbers += np.cumsum(newline_counts, dtype=np.int64) - newline_counts
    return cells, line_numbers


def _make_ragged_row_error(
    row: pyarrow.csv.InvalidRow, text: bytes | bytearray, start: int, origin: str, quoted: bool
) -> UserError:
    # Arrow's row number is below the line number if earlier cells contain quoted newlines.
    pattern = re.compile(b"^" + re.escape(row.text.encode()) + b"$", re.MULTILINE)
    match = pattern.search(text, start)
    line_number = text.count(b"\n", 0, match.start()) + 1 if match else row.number
    if INTERVAL_MARKER.search(row.text):
        hint = f"It marks an interval. {INTERVAL_HINT}"
    elif row.actual_columns > row.expected_columns and '"' in row.text and not quoted:
        hint = "If quotes enclose a cell there, set data.quotes=true. If not, remove the extra."
    elif row.actual_columns > row.expected_columns:
        hint = "Put quotes around a label that holds the separator, or remove the extra cells."
    elif line_number == 1 or row.number == 1:
        hint = "Complete the row or, if it is a title, remove it."
    else:
        hint = "Complete or remove the row. Facts with no time are not supported."
    return UserError(
        f"{origin}, line {line_number}: expected {row.expected_columns} cells but found "
        f"{row.actual_columns} in {format_excerpt(row.text)}. {hint}"
    )
