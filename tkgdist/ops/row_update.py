"""One Adagrad, Adam or SGD update of selected rows of a table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tkgdist.ops import dispatch
from tkgdist.ops.compile import kernel, numba
from tkgdist.utils.arrays import Array


@dataclass(frozen=True)
class UpdateCoefficients:
    """The coefficients of the update for a gradient g:

        exp_avg_sq ← beta2·exp_avg_sq + exp_avg_sq_weight·g²
        exp_avg    ← beta1·exp_avg + (1 - beta1)·g
        weight     ← weight - step_size·exp_avg / (√exp_avg_sq + epsilon)

    With exp_avg_sq_weight = 0 there is no division, and with beta1 = 0 exp_avg is g.
    """

    beta2: float = 1.0
    exp_avg_sq_weight: float = 0.0
    beta1: float = 0.0
    epsilon: float = 1e-10

    @cached_property
    def array(self) -> Array:
        """The kernel's float32 argument."""
        mean_gain = 1 - self.beta1
        values = [self.beta2, self.exp_avg_sq_weight, self.beta1, mean_gain, self.epsilon]
        return np.array(values, np.float32)


def update_rows(
    table: Tensor,
    exp_avg_sq: Tensor,
    exp_avg: Tensor,
    indices: Tensor | None,
    gradients: Tensor,
    step_sizes: Tensor,
    coefficients: UpdateCoefficients,
) -> None:
    """Update the rows `indices` of `table`, `exp_avg_sq` and `exp_avg`, in place.

    Args:
        table: [rows, width].
        exp_avg_sq: [rows, width], or [rows, 0] if exp_avg_sq_weight is 0.
        exp_avg: [rows, width], or [rows, 0] if beta1 is 0.
        indices: [n], or None for all rows. An index may repeat only on the torch path, and only
            with the same gradient.
        gradients: [n, width].
        step_sizes: [width].
        coefficients: The optimizer's coefficients.
    """
    if dispatch.should_use_kernel(table):
        indices = torch.arange(len(table)) if indices is None else indices
        state = table, exp_avg_sq, exp_avg
        _update_kernel(*state, indices, gradients.contiguous(), step_sizes, coefficients.array)
        return
    rows: Tensor | slice = slice(None) if indices is None else indices
    direction = gradients
    if coefficients.beta1:
        direction = exp_avg[rows].lerp(gradients, 1 - coefficients.beta1)
        exp_avg[rows] = direction
    if coefficients.exp_avg_sq_weight:
        avg_sq = exp_avg_sq[rows] * coefficients.beta2
        exp_avg_sq[rows] = avg_sq.addcmul_(
            gradients, gradients, value=coefficients.exp_avg_sq_weight
        )
        direction = direction / avg_sq.sqrt_().add_(coefficients.epsilon)
    table[rows] = torch.addcmul(table[rows], direction, step_sizes, value=-1)


@kernel
def _update_kernel(
    table: Array,
    exp_avg_sq: Array,
    exp_avg: Array,
    indices: Array,
    gradients: Array,
    step_sizes: Array,
    coefficients: Array,
) -> None:
    beta2, exp_avg_sq_weight, beta1, mean_gain, epsilon = coefficients[:5]
    for index in numba.prange(len(indices)):
        row, gradient = table[indices[index]], gradients[index]
        avg_sq, avg = exp_avg_sq[indices[index]], exp_avg[indices[index]]
        for column in range(len(avg)):
            avg[column] = beta1 * avg[column] + mean_gain * gradient[column]
        direction = avg if len(avg) else gradient
        if len(avg_sq):
            for column in range(len(row)):
                value = beta2 * avg_sq[column] + exp_avg_sq_weight * gradient[column] ** 2
                avg_sq[column] = value
                row[column] -= step_sizes[column] * direction[column] / (np.sqrt(value) + epsilon)
        else:
            for column in range(len(row)):
                row[column] -= step_sizes[column] * direction[column]
