"""The cells of one file or table, before any cleaning."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tkgdist.config.schema import DataSettings
from tkgdist.data import limits
from tkgdist.data.columns import ColumnMapping, adapt_model_settings, map_columns
from tkgdist.errors import UserError
from tkgdist.utils.arrays import Array

# The column names that pandas, polars and pyarrow generate for a file without a header.
_PLACEHOLDER_NAME = re.compile(r"(column_|f)?\d+")


@dataclass(frozen=True)
class RawTable:
    """Cells and their column mapping. `origin` is the name of the input in messages."""

    origin: str
    cells: pa.Table
    mapping: ColumnMapping
    line_numbers: Array
    location_unit: Literal["line", "row"] = "line"
    title_line_count: int = 0


def convert_table(table: Any, origin: str, settings: DataSettings, for_model: bool) -> RawTable:
    """Convert an in-memory table to a RawTable.

    Args:
        table: A polars, pandas or Arrow table.
        origin: The name of the table in messages.
        settings: `columns` overrides detection.
        for_model: Whether `settings` belong to a trained model.
    """
    cells = _convert_to_arrow(table)
    limits.ROWS.check(cells.num_rows, origin)
    names = cells.column_names
    if for_model:
        settings = adapt_model_settings(settings, [names])
    has_configured_names = any(
        isinstance(column, str) for column in vars(settings.columns).values()
    )
    is_headerless = not has_configured_names and all(map(_PLACEHOLDER_NAME.fullmatch, names))
    header = None if is_headerless else names
    mapping = map_columns(header, len(names), settings.columns, origin, for_model)
    return RawTable(origin, cells, mapping, np.arange(1, cells.num_rows + 1), "row")


def _convert_to_arrow(table: Any) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    if isinstance(table, pa.RecordBatch):
        return pa.Table.from_batches([table])
    table_type = (type(table).__module__.partition(".")[0], type(table).__name__)
    if table_type == ("polars", "DataFrame"):
        return table.to_arrow()
    if table_type == ("polars", "LazyFrame"):
        return table.collect().to_arrow()
    if table_type == ("pandas", "DataFrame"):
        # Arrow rejects a column of mixed Python types, such as 7 and "Spain".
        columns = [c.astype("string") if c.dtype == object else c for _, c in table.items()]
        return pa.table(list(map(pa.array, columns)), names=list(map(str, table.columns)))
    raise UserError(
        f"Cannot read facts from a {type(table).__name__}. Give a path, a name, a polars, pandas "
        "or Arrow table, or a dict of train, valid and test tables."
    )
