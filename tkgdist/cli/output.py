"""Prints results to stdout, as JSON or as a table."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from tkgdist.utils.redaction import escape_controls, escape_json_controls

# rich renders about one row per millisecond, so longer tables are printed tab-separated.
_MAX_RENDERED_ROWS = 500


def print_json(value: Any) -> None:
    """Print `value` as indented JSON, with terminal control characters escaped."""
    print(escape_json_controls(json.dumps(value, indent=1, ensure_ascii=False)))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None
) -> None:
    """Print a table. Control characters are escaped, markup is ignored and no cell is truncated.

    Args:
        columns: The column headers.
        rows: One sequence of cells per row. Each cell is converted with `str`.
        title: A line to print above the table.
    """
    escape_cell = cache(escape_controls)
    cells = [[escape_cell(str(cell)) for cell in row] for row in rows]
    columns = list(map(escape_cell, columns))
    if title:
        print(escape_controls(title))
    if len(cells) > _MAX_RENDERED_ROWS:
        print("\n".join(map("\t".join, [columns, *cells])))
    else:
        _render_table(columns, cells)


def _render_table(columns: Sequence[str], cells: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)
