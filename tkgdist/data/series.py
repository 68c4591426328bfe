"""Conversion and masking of polars series."""

import numpy as np
import polars as pl

from tkgdist.utils.arrays import Array


def to_array(series: pl.Series) -> Array:
    """Return a numeric or boolean `series` without nulls as a NumPy array."""
    # The default `to_numpy` imports pandas, which takes half a second.
    if series.dtype == pl.Boolean:
        return to_array(series.cast(pl.UInt8)).view(bool)
    return np.array(series.rechunk().view(ignore_nulls=True))


def mask_values(values: pl.Series, is_valid: pl.Series) -> pl.Series:
    """Return `values` with null wherever `is_valid` is not true."""
    return pl.select(pl.when(is_valid).then(values).otherwise(None)).to_series()
