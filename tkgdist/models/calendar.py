"""The calendar components of a time, which are the inputs of a diachronic embedding."""

import numpy as np
import torch
from torch import Tensor, nn

from tkgdist.graph import TimeAxis

_UNITS_PER_HOUR = {"second": 3600, "minute": 60, "hour": 1}
_MAX_INTEGER_TICKS = 31 * 12 * 31


class Calendar(nn.Module):
    """Maps a time to (years since the first year, month, day), plus the hour for sub-day units.

    Integer times give their step's digits in bases 12 and 31, as if they were days; a long axis
    is first coarsened to 31 such years. Times are clamped to the axis.
    """

    table: Tensor

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__()
        self.axis, self.hourly = axis, axis.unit in _UNITS_PER_HOUR
        if axis.unit == "integer":
            self.tick_length = axis.stride * axis.get_time_step(_MAX_INTEGER_TICKS)
            self.origin = axis.first
            ticks = np.arange((axis.last - axis.first) // self.tick_length + 1)
            columns = [ticks // (31 * 12), ticks // 31 % 12 + 1, ticks % 31 + 1]
        else:
            self.tick_length = _UNITS_PER_HOUR.get(axis.unit, 1)
            row_length = 24 * self.tick_length if self.hourly else 1
            self.origin = axis.first // row_length * row_length
            dates = axis.to_dates(np.arange(self.origin, axis.last + 1, row_length))
            years, months, days = (dates.astype(f"datetime64[{unit}]") for unit in "YMD")
            columns = [years - years[0], months - years + 1, days - months + 1]
        table = np.stack([column.astype(np.int64) for column in columns], axis=1)
        self.register_buffer("table", torch.from_numpy(table), persistent=False)
        self.unit_count = 4 if self.hourly else 3

    def get_ticks(self, time: Tensor) -> Tensor:
        """Return the tick indices [...] of `time` [...]: one tick per distinct component tuple."""
        return (time.clamp(self.axis.first, self.axis.last) - self.origin) // self.tick_length

    def get_components(self, time: Tensor) -> Tensor:
        """Return the integer components [..., unit_count] of `time` [...]."""
        ticks = self.get_ticks(time)
        if self.hourly:
            return torch.cat([self.table[ticks // 24], (ticks % 24)[..., None]], dim=-1)
        return self.table[ticks]
