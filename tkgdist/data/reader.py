"""Reading any source (a data set name, files or tables) into one QuadrupleTable."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tkgdist.config.schema import SPLITS, DataSettings
from tkgdist.data import limits
from tkgdist.data.contents import read_contents
from tkgdist.data.delimited import parse_delimited
from tkgdist.data.files import SourceFile, find_files, parse_split_name, report_read_errors
from tkgdist.data.name_maps import apply_name_maps
from tkgdist.data.named import resolve_dataset_name
from tkgdist.data.quadruples import QuadrupleTable, extract_quadruples
from tkgdist.data.raw_table import RawTable, convert_table
from tkgdist.data.sources import format_source, is_named
from tkgdist.errors import UserError, make_unknown_name_error
from tkgdist.utils.arrays import Array

logger = logging.getLogger(__name__)

_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class ReadResult:
    """The rows of a source, with the metadata that was detected while reading it."""

    source_name: str
    rows: QuadrupleTable
    splits: Array  # For each row, an index into SPLITS.
    supplied_splits: list[str]
    origins: list[str]
    column_names: dict[str, str | int]
    warnings: list[str]
    # The effective settings: a built-in data set ignores the user's parsing options.
    settings: DataSettings
    first_file: SourceFile | None
    incomplete_count: int = 0


def read_rows(source: Any, settings: DataSettings, for_model: bool) -> ReadResult:
    """Read the rows in input order, including those with empty cells.

    Args:
        source: A path, a glob, a URI, a data set name, a table, or a dict of tables by split.
        settings: How to parse the source.
        for_model: Whether `settings` belong to a trained model.
    """
    source_name = format_source(source)
    if is_named(source):
        source = resolve_dataset_name(source)
        settings = DataSettings(time_unit=settings.time_unit)
    warnings: list[str] = []
    inputs = _list_inputs(source, warnings)
    column_names: dict[str, str | int] = {}
    parts, part_splits, origins, row_count = [], [], [], 0
    for split, origin, file_or_table in inputs:
        with report_read_errors(origin):
            table = _read_raw_table(file_or_table, origin, settings, for_model)
            if table is None:
                warnings.append(f"{origin} is empty.")
                continue
            parts.append(extract_quadruples(table))
        row_count += len(parts[-1])
        limits.ROWS.check(row_count, source_name)
        part_splits.append(np.full(len(parts[-1]), SPLITS.index(split), np.int8))
        origins.append(origin)
        if not column_names:
            column_names = {r: table.mapping.get_column_name(r) for r in table.mapping.indices}
        warnings += _collect_table_warnings(table)
    if not row_count:
        raise UserError(
            f"{source_name} has no rows. Give one head, relation, tail and time on each row."
        )
    supplied_splits = [
        split for index, split in enumerate(SPLITS) if any(index in p[:1] for p in part_splits)
    ]
    first_input = inputs[0][2]
    return ReadResult(
        source_name=source_name,
        rows=QuadrupleTable.concatenate(parts),
        splits=np.concatenate(part_splits),
        supplied_splits=supplied_splits,
        origins=origins,
        column_names=column_names,
        warnings=warnings,
        settings=settings,
        first_file=first_input if isinstance(first_input, SourceFile) else None,
    )


def read_complete_rows(source: Any, settings: DataSettings, for_model: bool) -> ReadResult:
    """Read the rows that have all four cells, and apply name maps. Parameters as in `read_rows`.

    A row with an empty cell raises UserError unless `settings.incomplete` is "drop".
    """
    result = read_rows(source, settings, for_model)
    rows = result.rows
    is_incomplete = np.logical_or.reduce([column.is_empty() for column in rows.columns.values()])
    incomplete_count = int(is_incomplete.sum())
    if incomplete_count == len(rows) or (incomplete_count and settings.incomplete != "drop"):
        raise _make_empty_cell_error(rows, int(is_incomplete.argmax()), incomplete_count)
    rows = rows.select_rows(~is_incomplete)
    if result.first_file:
        rows = apply_name_maps(rows, result.first_file, settings.encoding, result.warnings)
    splits = result.splits[~is_incomplete]
    return replace(result, rows=rows, splits=splits, incomplete_count=incomplete_count)


def _list_inputs(source: Any, warnings: list[str]) -> list[tuple[str, str, Any]]:
    """Return (split, name in messages, file or table) for each input of `source`."""
    if isinstance(source, str | os.PathLike):
        split_files = find_files(os.fspath(source))
        if skipped_names := split_files.skipped_names:
            unlisted_count = len(skipped_names) - _MAX_LISTED_NAMES
            suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
            warnings.append(f"Not read: {', '.join(skipped_names[:_MAX_LISTED_NAMES])}{suffix}.")
        return [
            (split, file.display_path, file)
            for split, files in split_files.files_by_split.items()
            for file in files
        ]
    if not isinstance(source, Mapping):
        return [("train", "The table", source)]
    inputs = []
    for key, table in source.items():
        if (split := parse_split_name(str(key))) is None:
            raise make_unknown_name_error("split", str(key), SPLITS)
        inputs.append((split, f"The {key} table", table))
    if not any(split == "train" for split, _, _ in inputs):
        raise UserError("The tables have no 'train' split. Add one, or give a single table.")
    return inputs


def _read_raw_table(
    source: Any, origin: str, settings: DataSettings, for_model: bool
) -> RawTable | None:
    if isinstance(source, SourceFile):
        source = read_contents(source, settings.encoding)
        if isinstance(source, bytearray):
            return parse_delimited(source, origin, settings, for_model)
    return convert_table(source, origin, settings, for_model)


def _collect_table_warnings(table: RawTable) -> list[str]:
    warnings = []
    if line_count := table.title_line_count:
        warnings.append(f"{table.origin}: lines skipped above the header: {line_count}.")
    if end_column := table.mapping.ignored_end_column:
        warnings.append(f"{table.origin}: the end column {end_column!r} is ignored.")
        logger.warning(warnings[-1])
    return warnings


def _make_empty_cell_error(rows: QuadrupleTable, row: int, incomplete_count: int) -> UserError:
    empty_roles = [role for role, column in rows.columns.items() if not column.get_text(row)]
    role = empty_roles[0]
    cause = " Facts with no time are not supported." if role == "time" else ""
    if row == 0 and len(empty_roles) == len(rows.columns) - 1:
        cause = " If it is a title, remove it, or add a header below it."
    if incomplete_count == len(rows):
        hint = "Check data.columns, since data.incomplete=drop would leave no facts."
    else:
        hint = "Fill them in, or set data.incomplete=drop to skip and count such rows."
    return UserError(
        f"{rows.format_location(row)}: the {role} is empty in {rows.format_row(row)}.{cause} "
        f"Rows with an empty cell: {incomplete_count:,} of {len(rows):,}. {hint}"
    )
