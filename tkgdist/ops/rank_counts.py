"""Counts of the scores above and equal to a target score."""

import numpy as np
import torch
from torch import Tensor

from tkgdist.ops import dispatch
from tkgdist.ops.compile import kernel, numba
from tkgdist.utils.arrays import Array


def count_ranks(scores: Tensor, targets: Tensor) -> Tensor:
    """Count each query's scores that are above its target, equal to it, and non-finite.

    Args:
        scores: [queries, candidates].
        targets: [queries], the target scores.

    Returns:
        [3, queries], int64.
    """
    if dispatch.should_use_kernel(scores):
        counts = torch.empty(3, len(scores), dtype=torch.int64)
        _count_kernel(scores.contiguous(), targets, counts)
        return counts
    masks = (scores > targets[:, None], scores == targets[:, None], ~scores.isfinite())
    return torch.stack([mask.sum(1) for mask in masks])


@kernel
def _count_kernel(scores: Array, targets: Array, counts: Array) -> None:
    for index in numba.prange(len(scores)):
        row, target = scores[index], targets[index]
        above = equal = finite = 0
        for column in range(len(row)):
            above += row[column] > target
            equal += row[column] == target
            finite += abs(row[column]) < np.float32(np.inf)
        counts[0, index], counts[1, index], counts[2, index] = above, equal, len(row) - finite
