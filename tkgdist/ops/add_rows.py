"""Deterministic scatter-add of rows."""

import torch
from torch import Tensor

from tkgdist.ops import dispatch
from tkgdist.ops.compile import kernel, numba
from tkgdist.utils.arrays import Array

_PARTITION_COUNT = 8
# Adjacent rows belong to one partition, which reduces false sharing between threads.
_PARTITION_BLOCK_SIZE = 4


def accumulate_rows(output: Tensor, indices: Tensor, rows: Tensor | None) -> None:
    """Add `rows[i]` to `output[indices[i]]`, in place.

    Args:
        output: [output_rows, width].
        indices: n row indices in any shape, which may repeat.
        rows: [n, width], or None to add nothing.
    """
    if rows is None or not rows.numel():
        return
    if dispatch.should_use_kernel(output):
        _accumulate_kernel(output, indices.flatten(), rows.contiguous())
    else:
        # `index_add_` uses atomics on a GPU, so its sums are not reproducible.
        output += torch.ops.aten.embedding_dense_backward(
            rows, indices.flatten(), len(output), -1, False
        )


@kernel
def _accumulate_kernel(output: Array, indices: Array, rows: Array) -> None:
    """Each output row belongs to one partition, so its summation order is fixed."""
    for partition in numba.prange(_PARTITION_COUNT):
        for index in range(len(indices)):
            if indices[index] // _PARTITION_BLOCK_SIZE % _PARTITION_COUNT == partition:
                target, source = output[indices[index]], rows[index]
                for column in range(len(target)):
                    target[column] += source[column]
