"""Array helpers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def ceil_div(numerator: Any, denominator: Any) -> Any:
    """Return the quotient rounded up, for integers or integer arrays."""
    return (numerator + denominator - 1) // denominator


def hash_rows(rows: Array, seed: int) -> Array:
    """Return a uint64 SplitMix64 hash [n] of `seed` and each row of the integers `rows` [n, k]."""
    state = np.full(len(rows), seed % 2**64, dtype=np.uint64)
    for column in rows.T:
        state += column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def expand_ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Concatenate the ranges [starts[i], starts[i] + counts[i]).

    Returns:
        The index i of each element's range, and the elements. Both are [sum(counts)].
    """
    segment_ids = np.repeat(np.arange(len(counts)), counts)
    offsets = starts - np.cumsum(counts) + counts
    return segment_ids, np.arange(len(segment_ids)) + offsets[segment_ids]
