"""One optimisation step: gather entity rows, compute and all-reduce gradients, update."""

import torch
from torch import Tensor

from tkgdist.config.schema import TrainSettings
from tkgdist.models import Entities, Model
from tkgdist.ops.add_rows import accumulate_rows
from tkgdist.ops.products import has_fast_bfloat16
from tkgdist.training.batches import Batch
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.loss import SampledSoftmaxLoss
from tkgdist.training.optimizer import OPTIMIZERS, RowOptimizer

_STEPS_BEFORE_CAPTURE = 2
# Above this, the embedding backward pass of a CUDA 11 build syncs with the host.
_MAX_LOOKUPS_ON_CUDA_11 = 3072


class TrainStep:
    """Updates `model` from one batch per call. On a single GPU it replays a CUDA graph."""

    def __init__(self, model: Model, settings: TrainSettings, context: DistributedContext) -> None:
        self.model, self.context = model, context
        self.sampled = settings.negatives != "all"
        auto_bfloat16 = settings.precision == "auto" and has_fast_bfloat16(context.device)
        if auto_bfloat16 or settings.precision == "bfloat16":
            model.training_dtype = torch.bfloat16
        self.loss_module = context.wrap_ddp(SampledSoftmaxLoss(model, self.sampled))
        self.optimizer_spec = OPTIMIZERS[settings.optimizer]
        self.parameters = dict(model.named_parameters())
        tables = {"entities": model.entities, **self.parameters}
        rate_factors = model.rate_factors()
        self.optimizers = {
            name: RowOptimizer(table.data, self.optimizer_spec, rate_factors.get(name))
            for name, table in tables.items()
        }
        self.has_constraint = type(model).constrain is not Model.constrain
        self.all_entity_ids = self.optimizers["entities"].all_rows
        # Tensors, so that a captured graph reads each step's values.
        self.learning_rate = torch.zeros((), device=context.device)
        self.penalty_fraction = torch.ones((), device=context.device)
        self.start_stage(1.0, settings.batch_size)

    def start_stage(self, temperature: float, batch_size: int) -> None:
        """Eq. 7: scale gradients to `temperature` times the mean loss of `batch_size` facts."""
        self.query_count = 2 * batch_size
        self.loss_scale = torch.tensor(temperature / self.query_count, device=self.context.device)
        self.captured_step: tuple[torch.cuda.CUDAGraph, Batch, Tensor] | None = None
        self.stage_step_count = 0

    def __call__(
        self, batch: Batch, learning_rate: float, step: int, penalty_fraction: float = 1.0
    ) -> Tensor:
        """Take one step, and return the sum of this rank's query losses, valid until the next call.

        Args:
            batch: This rank's shard of the step.
            learning_rate: The scheduled learning rate, before Adam's bias correction.
            step: The global step index, from 0.
            penalty_fraction: The factor on `model.penalty`.
        """
        self.learning_rate.fill_(self.optimizer_spec.get_step_size(learning_rate, step + 1))
        self.penalty_fraction.fill_(penalty_fraction)
        self.stage_step_count += 1
        if self.stage_step_count <= _STEPS_BEFORE_CAPTURE or not self._can_capture(batch):
            return self._run_step(batch)
        if self.captured_step is None:
            graph, inputs = torch.cuda.CUDAGraph(), Batch(*(tensor.clone() for tensor in batch))
            with torch.cuda.graph(graph):
                self.captured_step = graph, inputs, self._run_step(inputs)
        graph, inputs, loss = self.captured_step
        for target, source in zip(inputs, batch, strict=True):
            target.copy_(source)
        graph.replay()
        return loss

    def _can_capture(self, batch: Batch) -> bool:
        if not (self.context.fixed_shapes and self.model.fixed_shapes):
            return False
        # A model may look up two rows for each query.
        lookup_count = max(2 * batch.subject.numel(), len(batch.negatives))
        is_cuda_11 = str(torch.version.cuda).startswith("11.")
        return lookup_count <= _MAX_LOOKUPS_ON_CUDA_11 or not is_cuda_11

    def compute_gradients(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Run the forward and backward passes. Dense parameters get their gradients in `grad`.

        Returns:
            This rank's loss, and the gradients [rows, row_width] of `batch.rows`, or of all
            entities under the full softmax. All gradients are summed over ranks.
        """
        table = self.model.entities
        subjects = table.index_select(0, batch.subject.flatten()).requires_grad_()
        if self.sampled:
            candidates = Entities(batch.negatives, table.index_select(0, batch.negatives))
        else:
            candidates = Entities(self.all_entity_ids, table.detach())
        candidates.rows.requires_grad_()
        for parameter in self.parameters.values():
            parameter.grad = None
        subject_rows = subjects.view(*batch.subject.shape, -1)
        shared_penalty_weight = self.query_count / self.context.world_size
        loss = self.loss_module(
            batch, subject_rows, candidates, self.penalty_fraction, shared_penalty_weight
        )
        loss.backward(self.loss_scale)

        if self.sampled:
            row_gradients = table.new_zeros(len(batch.rows), table.shape[1])
            accumulate_rows(row_gradients, batch.negative_indices, candidates.rows.grad)
            accumulate_rows(row_gradients, batch.subject_indices, subjects.grad)
        else:
            grad_rows = candidates.rows.grad
            row_gradients = torch.zeros_like(table) if grad_rows is None else grad_rows.contiguous()
            accumulate_rows(row_gradients, batch.subject, subjects.grad)
        return loss.detach(), self.context.all_reduce_sum(row_gradients)

    def _run_step(self, batch: Batch) -> Tensor:
        loss, row_gradients = self.compute_gradients(batch)
        rows = batch.rows if self.sampled else None
        if rows is not None and self.context.fixed_shapes:
            # Padding repeats the last row, so it must write the same update.
            indices = torch.arange(len(rows), device=rows.device).minimum(batch.last_row_index)
            row_gradients = row_gradients[indices]
        self.optimizers["entities"].step(row_gradients, self.learning_rate, rows)
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                self.optimizers[name].step(parameter.grad, self.learning_rate)
        if self.has_constraint:
            table = self.model.entities
            updated_rows = table if rows is None else table.index_select(0, rows)
            self.model.constrain(updated_rows)
            if rows is not None:
                table.index_copy_(0, rows, updated_rows)
        return loss

    def get_optimizer_state(self) -> dict[str, Tensor]:
        """Return the optimizers' state tensors, not copies, by `TABLE.STATE`."""
        return {
            f"{name}.{state_name}": getattr(optimizer, state_name)
            for name, optimizer in self.optimizers.items()
            for state_name in ("exp_avg_sq", "exp_avg")
            if getattr(optimizer, state_name).numel()
        }
