"""Cleaned (head, relation, tail, time) rows, with the source location of each.

Columns are dictionary-encoded, so cleaning and date parsing run once per distinct value.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tkgdist.config.schema import ROLES, DataSettings
from tkgdist.data.labels import clean_label, format_excerpt
from tkgdist.data.raw_table import RawTable
from tkgdist.data.series import to_array
from tkgdist.data.times import INTERVAL_HINT, ParsedTimes, parse_times
from tkgdist.errors import UserError
from tkgdist.utils.arrays import Array


@dataclass(frozen=True)
class DictionaryColumn:
    """A text column in which row i has the value `values[codes[i]]`."""

    values: pl.Series
    codes: Array

    @classmethod
    def concatenate(cls, columns: Sequence["DictionaryColumn"]) -> "DictionaryColumn":
        """Return the rows of all `columns` in order, without deduplicating their values."""
        offsets = np.cumsum([0] + [len(column.values) for column in columns])
        codes = [c.codes + offset for c, offset in zip(columns, offsets[:-1], strict=True)]
        return cls(pl.concat([column.values for column in columns]), np.concatenate(codes))

    def is_empty(self) -> Array:
        """Return a mask of the rows whose text is empty."""
        value_mask = to_array(self.values == "")
        return value_mask[self.codes] if value_mask.any() else np.zeros(len(self.codes), bool)

    def select_rows(self, rows: Array | slice) -> "DictionaryColumn":
        """Return the `rows` (a mask or a slice), and drop the values that they do not use."""
        codes = self.codes[rows]
        is_used = np.zeros(len(self.values), bool)
        is_used[codes] = True
        new_codes = np.cumsum(is_used, dtype=np.int32) - 1
        return DictionaryColumn(self.values.filter(pl.Series(is_used)), new_codes[codes])

    def get_text(self, row: int) -> str:
        return self.values[int(self.codes[row])]


@dataclass(frozen=True)
class QuadrupleTable:
    """One column per role, over the rows of one or more inputs."""

    columns: dict[str, DictionaryColumn]
    line_numbers: Array
    # Per input: the location prefix, such as "events.csv, line", and the row count.
    segments: list[tuple[str, int]]

    @classmethod
    def concatenate(cls, parts: Sequence["QuadrupleTable"]) -> "QuadrupleTable":
        """Return the rows of all `parts` in order."""
        if len(parts) == 1:
            return parts[0]
        columns = {
            role: DictionaryColumn.concatenate([part.columns[role] for part in parts])
            for role in ROLES
        }
        line_numbers = np.concatenate([part.line_numbers for part in parts])
        return cls(columns, line_numbers, [segment for part in parts for segment in part.segments])

    def __len__(self) -> int:
        return len(self.line_numbers)

    def format_location(self, row: int) -> str:
        """Return the location of `row`, such as "events.csv, line 3"."""
        segment_index = np.searchsorted(self._get_segment_ends(), row, side="right")
        return f"{self.segments[segment_index][0]} {self.line_numbers[row]}"

    def format_locations(self) -> pl.Series:
        """Return the location of every row."""
        prefixes, row_counts = zip(*self.segments, strict=True)
        row_prefixes = pl.Series(prefixes).take(np.repeat(np.arange(len(prefixes)), row_counts))
        return row_prefixes + " " + pl.Series(self.line_numbers).cast(pl.Utf8)

    def format_row(self, row: int) -> str:
        """Return the cells of `row` as an excerpt for a message."""
        return format_excerpt(", ".join(column.get_text(row) for column in self.columns.values()))

    def locate_value(self, role: str, value_mask: Array) -> tuple[str, str]:
        """Return the location and text of the first `role` cell whose value is in `value_mask`."""
        column = self.columns[role]
        row = int(value_mask[column.codes].argmax())
        return self.format_location(row), column.get_text(row)

    def select_rows(self, row_mask: Array) -> "QuadrupleTable":
        """Return the rows where `row_mask` is true."""
        if row_mask.all():
            return self
        masks = np.split(row_mask, self._get_segment_ends()[:-1])
        segments = [
            (prefix, int(mask.sum()))
            for (prefix, _), mask in zip(self.segments, masks, strict=True)
        ]
        columns = {role: column.select_rows(row_mask) for role, column in self.columns.items()}
        return QuadrupleTable(columns, self.line_numbers[row_mask], segments)

    def parse_times(self, settings: DataSettings, unit: str | None) -> ParsedTimes:
        """Return the time of each row. `settings` and `unit` are as in `times.parse_times`."""
        column = self.columns["time"]
        times = parse_times(column.values, settings, unit, partial(self.locate_value, "time"))
        return replace(times, values=times.values[column.codes])

    def _get_segment_ends(self) -> Array:
        return np.cumsum([row_count for _, row_count in self.segments])


def extract_quadruples(table: RawTable) -> QuadrupleTable:
    """Return the four mapped columns of `table`, stripped, and without its blank rows."""
    with ThreadPoolExecutor(len(ROLES)) as pool:
        columns = dict(zip(ROLES, pool.map(partial(_clean_column, table), ROLES), strict=True))
    segment = (f"{table.origin}, {table.location_unit}", len(table.line_numbers))
    rows = QuadrupleTable(columns, table.line_numbers, [segment])

    is_blank = np.logical_and.reduce([column.is_empty() for column in columns.values()])
    for index, cells in enumerate(table.cells.columns):
        if is_blank.any() and index not in table.mapping.indices.values():
            if pa.types.is_nested(cells.type):
                is_blank &= to_array(pl.Series(cells.is_null()))
            else:
                is_blank &= _encode_cells(cells).is_empty()
    rows = rows.select_rows(~is_blank)
    for index in table.mapping.unnamed_extra_indices:
        extra_column = _encode_cells(table.cells.column(index)).select_rows(~is_blank)
        _check_constant_column(rows, extra_column, index)
    if table.location_unit == "line":
        _check_unmatched_quotes(rows)
    return rows


def _clean_column(table: RawTable, role: str) -> DictionaryColumn:
    if role not in table.mapping.indices:
        return _encode_cells(pa.nulls(len(table.line_numbers)))
    column = _encode_cells(table.cells.column(table.mapping.indices[role]))
    if role == "time":
        return column
    labels = list(map(clean_label, column.values.to_list()))
    return replace(column, values=pl.Series(labels, dtype=pl.Utf8))


def _encode_cells(cells: pa.ChunkedArray) -> DictionaryColumn:
    """Return `cells` of any scalar type as stripped text. Nulls become empty strings."""
    if pa.types.is_nested(cells.type):
        raise pa.ArrowTypeError(f"a column holds {cells.type}, and not text, numbers or dates")
    if cells.null_count == len(cells):
        return DictionaryColumn(pl.Series([""])[: len(cells)], np.zeros(len(cells), np.int32))
    if pa.types.is_dictionary(cells.type):
        encoded = cells.combine_chunks()
    elif pa.types.is_large_string(cells.type):
        # polars hashes text twice as fast as Arrow.
        texts = pl.DataFrame(pl.from_arrow(cells, rechunk=False))
        encoded = texts.select(pl.all().cast(pl.Categorical)).to_series().to_arrow()
    else:
        encoded = pc.dictionary_encode(cells).combine_chunks()
    values = pl.Series(_cast_to_text(encoded.dictionary)).str.strip().extend_constant(None, 1)
    codes = to_array(pl.Series(encoded.indices).cast(pl.Int32).fill_null(len(values) - 1))
    return DictionaryColumn(values.fill_null(""), codes).select_rows(slice(None))


def _cast_to_text(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))  # Arrow stores every zone as UTC.
    elif pa.types.is_floating(values.type):
        values = pl.Series(values).fill_nan(None).to_arrow()
        with suppress(pa.ArrowInvalid):  # pandas stores integers as floats if any is missing.
            values = values.cast(pa.int64())
    return values.cast(pa.large_string())


def _check_constant_column(rows: QuadrupleTable, column: DictionaryColumn, index: int) -> None:
    if column.values.n_unique() > 1:
        first_text = column.get_text(0)
        row = int(to_array(column.values != first_text)[column.codes].argmax())
        raise UserError(
            f"{rows.format_location(row)}: column {index + 1} is not constant "
            f"({format_excerpt(first_text)}, then {format_excerpt(column.get_text(row))}), "
            f"so it may be an end time. {INTERVAL_HINT} "
            "To ignore the column, add a header or set all four of data.columns."
        )


def _check_unmatched_quotes(rows: QuadrupleTable) -> None:
    """Reject a label that spans rows: unmatched quotes on two lines parse as one quoted cell."""
    for role in ROLES[:3]:
        labels = rows.columns[role].values
        spans_rows = labels.str.contains("\n") & labels.str.contains(r"(?s)([,;\t].*){3}")
        if spans_rows.any():
            location, label = rows.locate_value(role, to_array(spans_rows))
            raise UserError(
                f"{location}: a quote opens here and closes rows later, around "
                f"{format_excerpt(label)}. "
                "Close it, or set data.quotes=false if quotes are part of the labels."
            )
