"""Sums of sinusoids whose amplitudes, frequencies and phases are the last columns of each row."""

from typing import Any

import torch
from torch import Tensor

from tkgdist.ops import dispatch
from tkgdist.ops.compile import inline, kernel, numba, simd
from tkgdist.utils.arrays import Array

# The cost of one sine, in the units of `dispatch.MIN_KERNEL_TERMS`.
_TERMS_PER_SINE = 8


@inline
def _compute_sinusoid(amplitude: Any, frequency: Any, phase: Any, time: Any) -> Any:
    """The formula, on tensors or SIMD vectors."""
    return amplitude * (frequency * time + phase).sin()


@inline
def _compute_derivatives(amplitude: Any, frequency: Any, phase: Any, time: Any) -> Any:
    """Return the derivatives of the sinusoid with respect to amplitude, frequency and phase."""
    angle = frequency * time + phase
    d_phase = amplitude * angle.cos()
    return angle.sin(), d_phase * time, d_phase


def split_and_sum_sinusoids(rows: Tensor, times: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Evaluate each row's sinusoids at `times`, and sum them over the calendar units.

    Args:
        rows: [n, static_dim + 3·units·dim]: static columns, amplitudes, frequencies and phases.
        times: [time_count, n or 1, units], the calendar components of each time.
        dim: The number of sinusoids per unit.

    Returns:
        The static columns [n, static_dim] and the sums [time_count, n, dim].
    """
    time_count, _, unit_count = times.shape
    times, span = times.to(rows.dtype), unit_count * dim
    if dispatch.should_use_kernel(rows, _TERMS_PER_SINE * time_count * len(rows) * span):
        return _SinusoidSums.apply(rows.contiguous(), times.contiguous(), dim)
    static, *parts = rows.split([rows.shape[1] - 3 * span, span, span, span], dim=1)
    amplitude, frequency, phase = (part.unflatten(1, (unit_count, dim)) for part in parts)
    return static, _compute_sinusoid(amplitude, frequency, phase, times[..., None]).sum(-2)


class _SinusoidSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any, **_: Any) -> tuple[Tensor, Tensor]:
        rows, times, dim = inputs
        ctx.save_for_backward(rows, times)
        sums = rows.new_empty(len(times), len(rows), dim)
        _forward_kernel(rows, times, sums)
        return rows[:, : -3 * dim * times.shape[2]], sums

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, None, None]:
        (rows, times), (grad_static, grad_sums) = ctx.saved_tensors, grad_outputs
        grad_rows = torch.empty_like(rows)
        grad_rows[:, : grad_static.shape[1]] = grad_static
        _backward_kernel(rows, times, grad_sums.contiguous(), grad_rows)
        return grad_rows, None, None


@kernel
def _forward_kernel(rows: Array, times: Array, sums: Array) -> None:
    time_count, unit_count, dim = len(sums), times.shape[2], sums.shape[2]
    span = unit_count * dim
    static_dim = rows.shape[1] - 3 * span
    for index in numba.prange(len(rows)):
        row, time_column = rows[index], index % times.shape[1]
        for time_index in range(time_count):
            for offset in range(0, dim, simd.WIDTH):
                total = simd.broadcast(0)
                for unit in range(unit_count):
                    start, stop = static_dim + unit * dim + offset, static_dim + (unit + 1) * dim
                    total = total + _compute_sinusoid(
                        simd.load(row, start, stop, 0),
                        simd.load(row, start + span, stop + span, 0),
                        simd.load(row, start + 2 * span, stop + 2 * span, 0),
                        times[time_index, time_column, unit],
                    )
                simd.store(sums[time_index, index], offset, dim, total)


@kernel
def _backward_kernel(rows: Array, times: Array, grad_sums: Array, grad_rows: Array) -> None:
    """Write all columns of `grad_rows` except the static ones."""
    time_count, unit_count, dim = len(grad_sums), times.shape[2], grad_sums.shape[2]
    span = unit_count * dim
    static_dim = rows.shape[1] - 3 * span
    for index in numba.prange(len(rows)):
        row, grad_row, time_column = rows[index], grad_rows[index], index % times.shape[1]
        for unit in range(unit_count):
            for offset in range(0, dim, simd.WIDTH):
                start, stop = static_dim + unit * dim + offset, static_dim + (unit + 1) * dim
                amplitude = simd.load(row, start, stop, 0)
                frequency = simd.load(row, start + span, stop + span, 0)
                phase = simd.load(row, start + 2 * span, stop + 2 * span, 0)
                grad_amplitude = grad_frequency = grad_phase = simd.broadcast(0)
                for time_index in range(time_count):
                    grad_output = simd.load(grad_sums[time_index, index], offset, dim, 0)
                    time = times[time_index, time_column, unit]
                    derivatives = _compute_derivatives(amplitude, frequency, phase, time)
                    grad_amplitude = grad_amplitude + grad_output * derivatives[0]
                    grad_frequency = grad_frequency + grad_output * derivatives[1]
                    grad_phase = grad_phase + grad_output * derivatives[2]
                simd.store(grad_row, start, stop, grad_amplitude)
                simd.store(grad_row, start + span, stop + span, grad_frequency)
                simd.store(grad_row, start + 2 * span, stop + 2 * span, grad_phase)
