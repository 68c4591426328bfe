"""The log of the softmax denominator, with one column excluded per query."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tkgdist.ops import dispatch
from tkgdist.ops.compile import inline, kernel, numba, simd
from tkgdist.utils.arrays import Array

# Finite, so that a query whose only column is excluded has a finite result and gradient.
_EXCLUDED_LOGIT = -1e30


def log_sum_exp_excluding(scores: Tensor, bias: Tensor, excluded: Tensor) -> tuple[Tensor, Tensor]:
    """Compute log Σ exp(scores + bias) over all columns but `excluded`.

    Args:
        scores: [groups, queries, columns], float32 or bfloat16.
        bias: [columns].
        excluded: [groups, queries], a column index or -1 for none.

    Returns:
        The log-sum-exp, and the score in the excluded column (column 0 for -1), without its bias.
        Both are [groups, queries].
    """
    if dispatch.has_kernels(scores):
        return _LogSumExp.apply(scores.contiguous(), bias, excluded.contiguous())
    is_excluded = torch.arange(len(bias), device=bias.device) == excluded[..., None]
    logits = (scores + bias).masked_fill_(is_excluded, _EXCLUDED_LOGIT)
    return logits.logsumexp(-1), _gather_columns(scores, excluded).to(logits.dtype)


def _gather_columns(scores: Tensor, columns: Tensor) -> Tensor:
    return scores.gather(-1, columns.clamp(min=0)[..., None]).squeeze(-1)


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any, **_: Any) -> tuple[Tensor, Tensor]:
        scores, bias, excluded = inputs
        log_sums = bias.new_empty(excluded.shape)
        _forward_kernel(scores.flatten(0, 1), bias, excluded.flatten(), log_sums.view(-1))
        ctx.save_for_backward(*inputs, log_sums)
        return log_sums, _gather_columns(scores, excluded).float()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, None, None]:
        scores, bias, excluded, log_sums = ctx.saved_tensors
        grad_log_sums, grad_excluded = grad_outputs
        grad_scores = torch.empty_like(scores)
        by_query = (tensor.flatten().contiguous() for tensor in (excluded, log_sums, grad_log_sums))
        _backward_kernel(scores.flatten(0, 1), bias, *by_query, grad_scores.flatten(0, 1))
        columns, grad_excluded = excluded.clamp(min=0)[..., None], grad_excluded.to(scores.dtype)
        return grad_scores.scatter_add_(-1, columns, grad_excluded[..., None]), None, None


@inline
def _load_logits(row: Array, bias: Array, excluded: int, start: int) -> Any:
    logits = simd.load(row, start, len(row), -np.inf) + simd.load(bias, start, len(row), 0)
    if start <= excluded < start + simd.WIDTH:
        distance = simd.get_lane_indices() - (excluded - start)
        logits = simd.select_less(distance * distance, 1, _EXCLUDED_LOGIT, logits)
    return logits


@kernel
def _forward_kernel(scores: Array, bias: Array, excluded: Array, log_sums: Array) -> None:
    """`scores` is [queries, columns]; `excluded` and `log_sums` are [queries]."""
    for index in numba.prange(len(scores)):
        row, maxima, sums = scores[index], simd.broadcast(-np.inf), simd.broadcast(0)
        for start in range(0, len(row), simd.WIDTH):
            maxima = simd.maximum(maxima, _load_logits(row, bias, excluded[index], start))
        max_logit = simd.reduce_max(maxima)
        for start in range(0, len(row), simd.WIDTH):
            sums = sums + simd.exp(_load_logits(row, bias, excluded[index], start) - max_logit)
        log_sums[index] = max_logit + np.log(simd.reduce_sum(sums))


@kernel
def _backward_kernel(
    scores: Array,
    bias: Array,
    excluded: Array,
    log_sums: Array,
    grad_log_sums: Array,
    grad_scores: Array,
) -> None:
    for index in numba.prange(len(scores)):
        row, grad_row = scores[index], grad_scores[index]
        log_sum, grad_output = log_sums[index], grad_log_sums[index]
        for start in range(0, len(row), simd.WIDTH):
            probabilities = simd.exp(_load_logits(row, bias, excluded[index], start) - log_sum)
            simd.store(grad_row, start, len(row), probabilities * grad_output)
