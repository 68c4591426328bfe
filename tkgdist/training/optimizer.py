"""Row-sparse Adagrad, Adam and SGD: only the rows that have a gradient are updated."""

import torch
from torch import Tensor

from tkgdist.ops.row_update import UpdateCoefficients, update_rows


class OptimizerSpec(UpdateCoefficients):
    """An optimizer's coefficients and its bias correction."""

    def get_step_size(self, learning_rate: float, step: int) -> float:
        """Return the step size: `learning_rate` with Adam's bias correction at `step` >= 1."""
        if not self.beta1:
            return learning_rate
        return learning_rate * (1 - self.beta2**step) ** 0.5 / (1 - self.beta1**step)


OPTIMIZERS = {
    "adagrad": OptimizerSpec(exp_avg_sq_weight=1.0),
    "adam": OptimizerSpec(beta2=0.999, exp_avg_sq_weight=0.001, beta1=0.9),
    "sgd": OptimizerSpec(),
}


class RowOptimizer:
    """The optimizer state of one table.

    Args:
        table: Updated in place, viewed as [rows, width]. A vector or a scalar is one row.
        spec: A value of `OPTIMIZERS`.
        rate_factors: [width], a multiplier of the step size for each column. The default is 1.
    """

    def __init__(
        self, table: Tensor, spec: OptimizerSpec, rate_factors: Tensor | None = None
    ) -> None:
        self.table, self.spec = table.view(len(table) if table.dim() > 1 else 1, -1), spec
        row_count, width = self.table.shape
        self.exp_avg_sq = table.new_zeros(row_count, width if spec.exp_avg_sq_weight else 0)
        self.exp_avg = table.new_zeros(row_count, width if spec.beta1 else 0)
        self.rate_factors = table.new_ones(width) if rate_factors is None else rate_factors
        self.all_rows = torch.arange(row_count, device=table.device)

    def step(self, gradient: Tensor, step_size: Tensor, rows: Tensor | None = None) -> None:
        """Apply one update.

        Args:
            gradient: [n, width], or any shape with those elements.
            step_size: A scalar tensor.
            rows: [n] row indices, or None for all rows. An index may repeat only on a GPU, and
                only with the same gradient.
        """
        gradient = gradient.reshape(-1, self.table.shape[1])
        state = self.table, self.exp_avg_sq, self.exp_avg
        update_rows(*state, rows, gradient, step_size * self.rate_factors, self.spec)
