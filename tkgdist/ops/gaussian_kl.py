"""The candidate-dependent terms of ATiSE's symmetric KL divergence between diagonal Gaussians.

Each term divides by the sum of a query's and a candidate's variance, so it is not a matrix product.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tkgdist.ops import dispatch
from tkgdist.ops.compile import inline, kernel, numba, simd
from tkgdist.utils.arrays import Array, ceil_div

# Terms per chunk on the torch path, which bounds its temporaries.
_TERM_CHUNK_SIZE = 2**27
# Candidates that stay in the CPU cache during the loop over a group's queries.
_TILE_SIZE = 32

inline(ceil_div)


class GaussianQueries(NamedTuple):
    """The query-side operands of `_compute_term`, each [groups, m, dim]."""

    mean: Tensor
    variance: Tensor
    offset: Tensor
    precision: Tensor
    linear_coefficient: Tensor


@inline
def _compute_term(query: Any, mean: Any, variance: Any) -> Any:
    """The formula for a candidate's `mean` and `variance`, on tensors or SIMD vectors."""
    query_mean, query_variance, offset, precision, linear_coefficient = query
    delta, variance_sum = query_mean - mean, query_variance + variance
    return (
        (offset + 2 * delta * delta) / variance_sum
        + (precision * delta + linear_coefficient) * delta
        + precision * variance
    )


@inline
def _compute_derivatives(query: Any, mean: Any, variance: Any) -> Any:
    """Return the term's derivatives with respect to each field of `query`, then to `variance`.

    The derivative with respect to `mean` is the negative of the first.
    """
    query_mean, query_variance, offset, precision, linear_coefficient = query
    delta, inverse = query_mean - mean, 1 / (query_variance + variance)
    d_mean = (4 * inverse + 2 * precision) * delta + linear_coefficient
    d_variance = (0 - offset - 2 * delta * delta) * inverse * inverse
    return d_mean, d_variance, inverse, delta * delta + variance, delta, d_variance + precision


def sum_kl_terms(queries: GaussianQueries, means: Tensor, variances: Tensor) -> Tensor:
    """Sum `_compute_term` over dim, for each query and candidate of a group.

    Args:
        queries: Fields of shape [groups, m, dim].
        means: [groups, n, dim], the candidates' means.
        variances: [groups or 1, n, dim], the candidates' variances.

    Returns:
        [groups, m, n].
    """
    if dispatch.should_use_kernel(means, queries.mean.numel() * means.shape[1]):
        return _GaussianKl.apply(*(tensor.contiguous() for tensor in (*queries, means, variances)))
    size = max(1, _TERM_CHUNK_SIZE // queries.mean.numel())
    operands = [field[:, :, None] for field in queries]
    chunks = zip(means[:, None].split(size, 2), variances[:, None].split(size, 2), strict=True)
    return torch.cat([_compute_term(operands, *chunk).sum(-1) for chunk in chunks], dim=-1)


class _GaussianKl(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any, **_: Any) -> Tensor:
        ctx.save_for_backward(*inputs)
        *queries, means, variances = inputs
        sums = means.new_empty(*queries[0].shape[:2], means.shape[1])
        _forward_kernel(tuple(queries), means, variances, sums)
        return sums

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        *queries, means, variances = ctx.saved_tensors
        grad_sums = grad_outputs[0].contiguous()
        grad_queries = means.new_empty(len(queries), *queries[0].shape)
        grad_candidates = means.new_zeros(2, *means.shape)
        _backward_kernel(tuple(queries), means, variances, grad_sums, grad_queries, grad_candidates)
        return *grad_queries, grad_candidates[0], grad_candidates[1].sum_to_size(variances.shape)


@inline
def _load_query(queries: Any, group: int, index: int, start: int, dim: int) -> Any:
    """Lanes beyond `dim` have variance 1 and 0 in the other fields, so their term is 0."""
    return (
        simd.load(queries[0][group, index], start, dim, 0),
        simd.load(queries[1][group, index], start, dim, 1),
        simd.load(queries[2][group, index], start, dim, 0),
        simd.load(queries[3][group, index], start, dim, 0),
        simd.load(queries[4][group, index], start, dim, 0),
    )


@inline
def _compute_candidate_term(
    query: Any, means: Array, variances: Array, index: int, start: int, dim: int
) -> Any:
    mean = simd.load(means[index], start, dim, 0)
    return _compute_term(query, mean, simd.load(variances[index], start, dim, 0))


@kernel
def _forward_kernel(queries: Any, all_means: Array, all_variances: Array, sums: Array) -> None:
    group_count, query_count, candidate_count = sums.shape
    dim, tile_count = all_means.shape[2], ceil_div(candidate_count, _TILE_SIZE)
    last_index = candidate_count - 1
    for tile in numba.prange(group_count * tile_count):
        group, tile_start = tile // tile_count, tile % tile_count * _TILE_SIZE
        means, variances = all_means[group], all_variances[group % len(all_variances)]
        for query_index in range(query_count):
            row = sums[group, query_index]
            # Unrolled over four candidates, which reuse the loads of the query.
            for a in range(tile_start, min(tile_start + _TILE_SIZE, candidate_count), 4):
                b, c, d = min(a + 1, last_index), min(a + 2, last_index), min(a + 3, last_index)
                sum_a = sum_b = sum_c = sum_d = simd.broadcast(0)
                for start in range(0, dim, simd.WIDTH):
                    query = _load_query(queries, group, query_index, start, dim)
                    sum_a = sum_a + _compute_candidate_term(query, means, variances, a, start, dim)
                    sum_b = sum_b + _compute_candidate_term(query, means, variances, b, start, dim)
                    sum_c = sum_c + _compute_candidate_term(query, means, variances, c, start, dim)
                    sum_d = sum_d + _compute_candidate_term(query, means, variances, d, start, dim)
                row[a], row[b] = simd.reduce_sum(sum_a), simd.reduce_sum(sum_b)
                row[c], row[d] = simd.reduce_sum(sum_c), simd.reduce_sum(sum_d)


@inline
def _accumulate_gradients(
    query: Any, candidates: Any, grad_row: Array, start: int, dim: int
) -> Any:
    """Add to the candidates' gradients, and return the gradients of the query's fields."""
    means, variances, grad_means, grad_variances = candidates
    grad_mean = grad_variance = grad_offset = grad_precision = grad_linear = simd.broadcast(0)
    for index in range(len(grad_row)):
        mean = simd.load(means[index], start, dim, 0)
        variance = simd.load(variances[index], start, dim, 0)
        derivatives, grad_output = _compute_derivatives(query, mean, variance), grad_row[index]
        grad_mean = grad_mean + grad_output * derivatives[0]
        grad_variance = grad_variance + grad_output * derivatives[1]
        grad_offset = grad_offset + grad_output * derivatives[2]
        grad_precision = grad_precision + grad_output * derivatives[3]
        grad_linear = grad_linear + grad_output * derivatives[4]
        simd.accumulate(grad_means[index], start, dim, -grad_output * derivatives[0])
        simd.accumulate(grad_variances[index], start, dim, grad_output * derivatives[5])
    return grad_mean, grad_variance, grad_offset, grad_precision, grad_linear


@kernel
def _backward_kernel(
    queries: Any,
    all_means: Array,
    all_variances: Array,
    grad_sums: Array,
    grad_queries: Array,
    grad_candidates: Array,
) -> None:
    """Write `grad_queries` [5, groups, m, dim] and add to `grad_candidates` [2, groups, n, dim]."""
    group_count, query_count, _ = grad_sums.shape
    dim = all_means.shape[2]
    for group in numba.prange(group_count):
        means, variances = all_means[group], all_variances[group % len(all_variances)]
        candidates = means, variances, grad_candidates[0, group], grad_candidates[1, group]
        for query_index in range(query_count):
            for start in range(0, dim, simd.WIDTH):
                query = _load_query(queries, group, query_index, start, dim)
                grad_row = grad_sums[group, query_index]
                gradients = _accumulate_gradients(query, candidates, grad_row, start, dim)
                for field in range(len(gradients)):
                    grad_field = grad_queries[field, group, query_index]
                    simd.store(grad_field, start, dim, gradients[field])
