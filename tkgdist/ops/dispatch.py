"""The choice between an operation's CPU kernel and its torch path."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# Below this term count, the torch path finishes sooner than the import of numba.
MIN_KERNEL_TERMS = 2**24

_kernels_enabled = True


@contextmanager
def disable_kernels() -> Iterator[None]:
    """Select the torch path in all threads within a `with` block, for tests and benchmarks."""
    global _kernels_enabled
    previous, _kernels_enabled = _kernels_enabled, False
    try:
        yield
    finally:
        _kernels_enabled = previous


def has_kernels(tensor: Tensor) -> bool:
    """Return whether `tensor` is on the CPU, in a dtype that `simd` can load."""
    is_supported = tensor.device.type == "cpu" and tensor.dtype in (torch.float32, torch.bfloat16)
    return _kernels_enabled and is_supported


def should_use_kernel(tensor: Tensor, term_count: float = math.inf) -> bool:
    """Return whether to run a float32-only kernel on `tensor`.

    Operations used in prediction pass `term_count`, the number of terms that they evaluate, so
    that a small call does not import numba. Training amortises the import, and ignores it.
    """
    if not has_kernels(tensor) or tensor.dtype != torch.float32:
        return False
    return term_count >= MIN_KERNEL_TERMS or torch.is_grad_enabled()
