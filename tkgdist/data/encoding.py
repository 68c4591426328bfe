"""Encoding text rows as distinct, sorted integer facts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tkgdist.data import limits
from tkgdist.data.quadruples import DictionaryColumn
from tkgdist.data.reader import ReadResult
from tkgdist.data.series import to_array
from tkgdist.utils.arrays import Array


@dataclass(frozen=True)
class EncodedFacts:
    """`facts` of shape (n, 4), whose ids index the sorted `entities` and `relations`."""

    entities: pl.Series
    relations: pl.Series
    facts: Array
    splits: Array
    timestamps: Array
    unit: str
    time_format: str
    duplicate_count: int
    # Held-out facts that also occur in an earlier split, counted by the index of that split.
    leaked_counts: Array


def encode_facts(result: ReadResult, unit: str | None) -> EncodedFacts:
    """Encode and deduplicate the rows. A repeated fact stays in the earliest split that has it.

    Args:
        result: Rows without empty cells.
        unit: The time unit of a trained model, or None to detect it.
    """
    columns = result.rows.columns
    times = result.rows.parse_times(result.settings, unit)
    timestamps = to_array(pl.Series(times.values).unique().sort())
    limits.TIMESTAMPS.check(len(timestamps), result.source_name)
    entities, (head_ids, tail_ids) = _encode_labels([columns["head"], columns["tail"]])
    limits.ENTITIES.check(len(entities), result.source_name)
    relations, (relation_ids,) = _encode_labels([columns["relation"]])

    fields = [head_ids, relation_ids, tail_ids, times.values]
    order = to_array(pl.Series(_build_sort_keys([*fields, result.splits])).arg_sort())
    facts, splits = np.stack(fields, axis=1).take(order, axis=0), result.splits[order]
    is_repeated = np.r_[False, np.logical_and.reduce([c[1:] == c[:-1] for c in facts.T])]
    is_leaked = is_repeated & (splits != np.roll(splits, 1))
    unique_indices = np.flatnonzero(~is_repeated)
    leak_sources = unique_indices[np.searchsorted(unique_indices, np.flatnonzero(is_leaked)) - 1]
    return EncodedFacts(
        entities,
        relations,
        facts.take(unique_indices, axis=0),
        splits[unique_indices],
        timestamps,
        times.unit,
        times.format,
        duplicate_count=int(is_repeated.sum() - is_leaked.sum()),
        leaked_counts=np.bincount(splits[leak_sources], minlength=2),
    )


def _encode_labels(columns: list[DictionaryColumn]) -> tuple[pl.Series, list[Array]]:
    """Return the sorted distinct labels of all `columns`, and each column as indices into them."""
    values = pl.concat([column.values for column in columns])
    ranks = to_array(values.rank("dense")).astype(np.int32) - 1
    id_tables = np.split(ranks, np.cumsum([len(column.values) for column in columns[:-1]]))
    ids = [id_table[column.codes] for id_table, column in zip(id_tables, columns, strict=True)]
    return values.unique().sort(), ids


def _build_sort_keys(columns: list[Array]) -> Array:
    """Return one integer per row in lexicographic order. These sort much faster than rows."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        digits = column - column.min()
        if (int(keys.max()) + 1) * (int(digits.max()) + 1) >= 2**63:
            keys, digits = (np.unique(a, return_inverse=True)[1] for a in (keys, digits))
        keys *= int(digits.max()) + 1
        keys += digits
    return keys
