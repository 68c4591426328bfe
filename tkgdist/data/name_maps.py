"""Replacing ids with names from the sibling files entity2id.txt and relation2id.txt."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from tkgdist.data.contents import read_text
from tkgdist.data.files import SourceFile
from tkgdist.data.labels import clean_label, format_excerpt
from tkgdist.data.quadruples import QuadrupleTable
from tkgdist.errors import UserError

_ROLES_BY_MAP_FILE = {"entity2id.txt": ("head", "tail"), "relation2id.txt": ("relation",)}
_ID_PATTERN = re.compile(r"[0-9]+")


def apply_name_maps(
    rows: QuadrupleTable, facts_file: SourceFile, encoding: str, warnings: list[str]
) -> QuadrupleTable:
    """Return `rows` with ids replaced by names, where most labels are ids and a map exists.

    Args:
        rows: Facts without empty cells.
        facts_file: The file whose directory is searched for maps.
        encoding: The text encoding of the maps.
        warnings: Extended with the maps that were applied and the ids that were merged.
    """
    columns = dict(rows.columns)
    for file_name, roles in _ROLES_BY_MAP_FILE.items():
        labels = pl.concat([columns[role].values for role in roles]).unique()
        if 2 * labels.str.contains(f"^{_ID_PATTERN.pattern}$").sum() <= len(labels):
            continue
        file = facts_file.find_sibling(file_name) or facts_file.find_sibling(f"{file_name}.gz")
        if file is None:
            continue
        names_by_id = _read_name_map(file, encoding)
        used_labels, distinct_names = set(labels), set(names_by_id.values())
        if used_labels <= distinct_names and not used_labels <= names_by_id.keys():
            continue  # The labels are numeric names, not ids.
        for role in roles:
            names = [names_by_id.get(_strip_leading_zeros(label)) for label in columns[role].values]
            if None in names:
                location, label = rows.locate_value(role, np.array([n is None for n in names]))
                raise UserError(
                    f"{location}: the {role} {format_excerpt(label)} is not an id in "
                    f"{file.display_path}. Add it there, or correct the fact."
                )
            columns[role] = replace(columns[role], values=pl.Series(names, dtype=pl.Utf8))
        warnings.append(f"Names come from {file.display_path}.")
        if merged_count := len(names_by_id) - len(distinct_names):
            warnings.append(
                f"Ids that share a name in {file.display_path} are merged: {merged_count:,}."
            )
    return replace(rows, columns=columns)


def _strip_leading_zeros(label: str) -> str:
    return label.lstrip("0") or "0"


def _read_name_map(file: SourceFile, encoding: str) -> dict[str, str]:
    """Return names by id. Each line of `file` has a name, an id and optional further cells."""
    names_by_id: dict[str, str] = {}
    for line_number, line in enumerate(read_text(file, encoding).split("\n"), 1):
        cells = line.split("\t") if "\t" in line else line.rsplit(maxsplit=1)
        name, id_, *_ = [*map(clean_label, cells), "", ""]
        if not (name and _ID_PATTERN.fullmatch(id_)):
            # The first line may be a count or a header.
            if line_number == 1 or not line.strip():
                continue
            raise UserError(
                f"{file.display_path}, line {line_number}: {format_excerpt(line)} is not a name, "
                "a tab and an id. Correct or remove the line."
            )
        if (previous_name := names_by_id.setdefault(_strip_leading_zeros(id_), name)) != name:
            raise UserError(
                f"{file.display_path}, line {line_number}: the id {id_} is both "
                f"{format_excerpt(previous_name)} and {format_excerpt(name)}. "
                "Give each name its own id."
            )
    return names_by_id
