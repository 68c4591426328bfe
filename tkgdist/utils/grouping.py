"""Partitioning facts or queries into groups of equal tick, for training and for ranking."""

from dataclasses import dataclass

import numpy as np

from tkgdist.utils.arrays import Array, ceil_div, expand_ranges

# The cost of encoding the candidates for one group, in units of one group member.
_GROUP_OVERHEAD = 24


@dataclass(frozen=True)
class Groups:
    """Contiguous ranges of the items sorted by tick. No range is longer than `width`."""

    starts: Array
    sizes: Array
    width: int

    @classmethod
    def from_tick_counts(cls, tick_counts: Array, max_width: int) -> "Groups":
        """Choose the width of minimum cost, and split each tick into groups of near-equal size.

        Args:
            tick_counts: [ticks], the number of items at each tick.
            max_width: The upper bound of the width.
        """
        counts, frequencies = np.unique(tick_counts, return_counts=True)
        widths = np.arange(min(max_width, counts[-1]), 0, -1)
        costs = (ceil_div(counts, widths[:, None]) @ frequencies) * (widths + _GROUP_OVERHEAD)
        width = int(widths[costs.argmin()]) if len(tick_counts) > 1 else int(widths[0])
        group_counts = ceil_div(tick_counts, width)
        ticks, ordinals = expand_ranges(np.zeros_like(group_counts), group_counts)
        sizes = (tick_counts[ticks] + ordinals) // group_counts[ticks]
        return cls(np.cumsum(sizes) - sizes, sizes, width)

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, indices: Array | slice) -> "Groups":
        return Groups(self.starts[indices], self.sizes[indices], self.width)

    def get_indices(self) -> tuple[Array, Array]:
        """Return the item indices and the valid mask, both [..., width].

        Padding repeats a group's first index.
        """
        offsets = np.arange(self.width)
        valid_mask = offsets < self.sizes[..., None]
        return self.starts[..., None] + np.where(valid_mask, offsets, 0), valid_mask
