"""Matrix products, through the fastest backend for the hardware."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from tkgdist.ops import dispatch


def products(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """Compute left @ rightᵀ.

    Args:
        left: [groups, m, dim].
        right: [n, dim] or [groups, n, dim].
        dtype: The dtype of the product; both operands are cast to it.

    Returns:
        [groups, m, n].
    """
    left, right = left.to(dtype), right.to(dtype)
    if right.dim() == 3 and len(right) == len(left):
        return _GroupProducts.apply(left, right)
    if right.dim() == 2 and dispatch.should_use_kernel(left) and has_avx512_convolution():
        # `@` calls MKL, which does not use AVX-512 on AMD. oneDNN's 1x1 convolution is 2x faster.
        pixels = left.contiguous().view(1, -1, 1, left.shape[-1]).permute(0, 3, 1, 2)
        filters = right.contiguous()[..., None, None]
        output = torch.mkldnn_convolution(pixels, filters, None, (0, 0), (1, 1), (1, 1), 1)
        return output.permute(0, 2, 3, 1).reshape(*left.shape[:-1], len(right))
    return left @ right.mT


class _GroupProducts(torch.autograd.Function):
    """A `bmm` whose right operand gets a contiguous gradient; autograd's is transposed."""

    @staticmethod
    def forward(ctx: Any, *operands: Any, **_: Any) -> Tensor:
        ctx.save_for_backward(*operands)
        return torch.bmm(operands[0], operands[1].mT)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return torch.bmm(grad_outputs[0], right), torch.bmm(grad_outputs[0].mT, left)


def has_avx512_convolution() -> bool:
    """Return whether oneDNN is available and the CPU supports AVX-512."""
    return torch.backends.mkldnn.is_available() and _get_cpu_features().get("avx512f", False)


@cache
def _get_cpu_features() -> dict[str, bool]:
    from llvmlite.binding import get_host_cpu_features

    return get_host_cpu_features()


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is much slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return _get_cpu_features().get("avx512bf16", False)
