"""Fused fact aggregation: the torch path, the CPU kernels and their autograd Function.

    output[q, c] = Σ_f table[indices[q, c, f, 0]] * table[indices[q, c, f, 1]] * scales[q, c, f]

for query q, candidate c and fact f, where table = tables[table_indices[q]] and the scales are
tiled across the channels.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tkgdist.models.recurrence.evidence import MAX_UNCOMPILED_QUERIES, SCALE_COUNT, FactFeatures
from tkgdist.ops.dispatch import has_kernels
from tkgdist.utils.arrays import Array

CHANNEL_COUNT = 32


def aggregate_facts(tables: Tensor, table_indices: Tensor, facts: FactFeatures) -> Tensor:
    """Sum each candidate's facts per channel. The result is differentiable in `tables`.

    Args:
        tables: [tables, rows, CHANNEL_COUNT].
        table_indices: [queries], the table of each query.
        facts: The row indices and scales of the facts of [queries, candidates].

    Returns:
        [queries, candidates, CHANNEL_COUNT].
    """
    is_supported = has_kernels(tables) and tables.dtype == torch.float32
    if is_supported and len(table_indices) > MAX_UNCOMPILED_QUERIES:
        return _FusedAggregation.apply(tables.contiguous(), table_indices, facts)
    return _aggregate_with_torch(tables, table_indices, facts)


def _aggregate_with_torch(tables: Tensor, table_indices: Tensor, facts: FactFeatures) -> Tensor:
    indices = torch.from_numpy(facts.indices).to(tables.device)
    scales = torch.from_numpy(facts.scales).to(tables.device)
    rows = indices + tables.shape[1] * table_indices[:, None, None, None]
    relation_terms, gap_terms = (F.embedding(ids, tables.flatten(0, 1)) for ids in rows.unbind(-1))
    terms = (relation_terms * gap_terms).unflatten(-1, (-1, SCALE_COUNT)) * scales[..., None, :]
    return terms.sum(2).flatten(-2)


class _FusedAggregation(torch.autograd.Function):
    @staticmethod
    def forward(  # type: ignore
        context: Any, tables: Tensor, table_indices: Tensor, facts: FactFeatures
    ) -> Tensor:
        context.inputs = tables.detach().numpy(), table_indices.numpy(), facts
        output = tables.new_zeros(*facts.counts.shape, CHANNEL_COUNT)
        _run_kernel(_aggregate_forward, *context.inputs, output.numpy())
        return output

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:  # type: ignore
        grad_tables = grad_output.new_zeros(context.inputs[0].shape)
        gradients = grad_output.contiguous().numpy(), grad_tables.numpy()
        _run_kernel(_aggregate_backward, *context.inputs, *gradients)
        return grad_tables, None, None


def _aggregate_forward(
    tables: Array,
    table_indices: Array,
    facts: FactFeatures,
    output: Array,
    thread_index: int,
    thread_count: int,
) -> None:
    counts, indices, scales = facts
    for query in range(thread_index, len(table_indices), thread_count):
        table = tables[table_indices[query]]
        for candidate in range(counts.shape[1]):
            for fact in range(counts[query, candidate]):
                relation = indices[query, candidate, fact, 0]
                bucket = indices[query, candidate, fact, 1]
                scale = scales[query, candidate, fact]
                _add_product(output[query, candidate], table[relation], table[bucket], scale)


def _aggregate_backward(
    tables: Array,
    table_indices: Array,
    facts: FactFeatures,
    grad_output: Array,
    grad_tables: Array,
    thread_index: int,
    thread_count: int,
) -> None:
    counts, indices, scales = facts
    for query in range(len(table_indices)):
        # Partitioning by table avoids data races and fixes the order of summation.
        if table_indices[query] % thread_count == thread_index:
            table, grad_table = tables[table_indices[query]], grad_tables[table_indices[query]]
            for candidate in range(counts.shape[1]):
                grad_sum = grad_output[query, candidate]
                for fact in range(counts[query, candidate]):
                    relation = indices[query, candidate, fact, 0]
                    bucket = indices[query, candidate, fact, 1]
                    scale = scales[query, candidate, fact]
                    _add_product(grad_table[relation], grad_sum, table[bucket], scale)
                    _add_product(grad_table[bucket], grad_sum, table[relation], scale)


def _add_product(output: Array, left: Array, right: Array, scales: Array) -> None:
    """output += left * right * tiled scales. All are [CHANNEL_COUNT] but scales [SCALE_COUNT]."""
    raise NotImplementedError("_add_product is only defined in compiled code.")


@cache
def _register_add_product() -> None:
    """Lower `_add_product` to SIMD vector instructions; numba unrolls a loop into scalar ones."""
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, type_callable

    @type_callable(_add_product)
    def infer_type(_: Any) -> Any:
        return lambda output, left, right, scales: types.void

    @lower_builtin(_add_product, *[types.Array] * 4)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def get_pointer(index: int, size: int) -> Any:
            array_type = signature.args[index]
            data = context.make_array(array_type)(context, builder, arguments[index]).data
            vector_type = ir.VectorType(context.get_data_type(array_type.dtype), size)
            return builder.bitcast(data, vector_type.as_pointer())

        total, left, right = (
            builder.load(get_pointer(index, CHANNEL_COUNT), align=4) for index in range(3)
        )
        scales = builder.load(get_pointer(3, SCALE_COUNT), align=4)
        scale_indices = [channel % SCALE_COUNT for channel in range(CHANNEL_COUNT)]
        mask = ir.Constant(ir.VectorType(ir.IntType(32), CHANNEL_COUNT), scale_indices)
        tiled_scales = builder.shuffle_vector(scales, scales, mask)
        product = builder.fmul(builder.fmul(left, right), tiled_scales)
        builder.store(builder.fadd(total, product), get_pointer(0, CHANNEL_COUNT), align=4)
        return context.get_dummy_value()


@cache
def _compile_kernel(kernel: Callable[..., None]) -> Any:
    from tkgdist.models.recurrence.jit import compile_nogil

    _register_add_product()
    return compile_nogil(kernel)


def _run_kernel(kernel: Callable[..., None], *arguments: Any) -> None:
    from tkgdist.models.recurrence.jit import run_in_threads

    run_in_threads(partial(_compile_kernel(kernel), *arguments))
