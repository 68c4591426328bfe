"""Building the tensors of a step from fact ids, on the device and for many steps per call."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tkgdist.config.schema import TrainerConfig
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, Graph, count_degrees
from tkgdist.training.distributed import DistributedContext
from tkgdist.utils.arrays import Array, hash_rows


class Batch(NamedTuple):
    """One rank's shard of a step. Each group has its tail queries, then its head queries."""

    subject: Tensor  # [groups, 2 * width]
    relation: Tensor  # [groups, 2 * width]
    time: Tensor  # [groups, 2 * width]
    fact: Tensor  # [groups, 2 * width]
    weight: Tensor  # [groups, 2 * width]; 0 for padding
    positive: Tensor  # [groups, 2 * width]; the positive entity of each query
    negatives: Tensor  # [negatives]; unique and ascending, then padding
    negative_bias: Tensor  # [negatives]; -log(inclusion probability), or -inf for padding
    positive_bias: Tensor  # [groups, 2 * width]
    positive_column: Tensor  # [groups, 2 * width]; the positive's index in `negatives`, or -1
    rows: Tensor  # [rows]; the unique entity ids of all ranks, padded with the last one
    subject_indices: Tensor  # [groups, 2 * width]; indices into `rows`
    negative_indices: Tensor  # [negatives]; indices into `rows`
    last_row_index: Tensor  # scalar; the last index of `rows` that is not padding


class BatchBuilder:
    """Samples negatives and builds this rank's batches. Call `admit` before `build`."""

    def __init__(self, graph: Graph, config: TrainerConfig, context: DistributedContext) -> None:
        self.graph, self.config, self.context = graph, config, context
        self.facts = torch.tensor(graph.train, device=context.device)
        self.num_negatives = 0 if config.train.negatives == "all" else config.train.negatives

    def admit(self, admitted_ids: Array) -> None:
        """Set the distribution of negatives from the entity degrees in the facts `admitted_ids`.

        Counting pending facts would oversample entities that have no positives yet.
        """
        degrees = count_degrees(self.graph.train[admitted_ids], len(self.graph.entities))
        weights = (degrees + 1.0) ** self.config.train.negative_power
        self.negative_cdf = self._to_device(np.cumsum(weights) / weights.sum())
        exclusion_probability = (1 - weights / weights.sum()) ** max(self.num_negatives, 1)
        self.bias = self._to_device(-np.log1p(-exclusion_probability)).float()

    def build(self, fact_ids: Array, valid_mask: Array, first_step: int) -> Iterator[Batch]:
        """Return this rank's batch for each of a sequence of steps.

        Args:
            fact_ids: [steps, groups, width], the global batches of all ranks.
            valid_mask: [steps, groups, width], False for padding.
            first_step: The global index of the first step, which seeds the negatives.
        """
        ids, weight = self._to_device(fact_ids), self._to_device(valid_mask).float()
        head, relation, tail, time = (self.facts[ids, c] for c in (HEAD, RELATION, TAIL, TIME))
        subject, positive = torch.cat([head, tail], -1), torch.cat([tail, head], -1)
        reciprocal = relation + len(self.graph.relations)

        negatives, _, multiplicities = _find_unique(self._sample_negatives(first_step, len(ids)))
        entity_ids = torch.cat([subject.flatten(1), negatives], dim=1)
        rows, inverse_indices, occurrences = _find_unique(entity_ids)
        subject_indices, negative_indices = inverse_indices.split(
            [subject[0].numel(), self.num_negatives], dim=1
        )
        row_counts = occurrences.count_nonzero(dim=1)

        local_slice = self.context.get_local_slice(fact_ids.shape[1])
        if local_slice.start == local_slice.stop:
            # A rank with an empty shard must still join every collective.
            local_slice, weight = slice(0, 1), torch.zeros_like(weight)
        local_positive = positive[:, local_slice]
        stacked = Batch(
            subject=subject[:, local_slice],
            relation=torch.cat([relation, reciprocal], -1)[:, local_slice],
            time=time[:, local_slice].repeat(1, 1, 2),
            fact=ids[:, local_slice].repeat(1, 1, 2),
            weight=weight[:, local_slice].repeat(1, 1, 2),
            positive=local_positive,
            negatives=negatives,
            negative_bias=self.bias[negatives].masked_fill_(multiplicities == 0, -torch.inf),
            positive_bias=self.bias[local_positive] * self.config.train.answer_correction,
            positive_column=_find_indices(negatives, local_positive),
            rows=rows,
            subject_indices=subject_indices.view_as(subject)[:, local_slice],
            negative_indices=negative_indices,
            last_row_index=row_counts - 1,
        )
        batches = map(Batch._make, zip(*(tensor.unbind() for tensor in stacked), strict=True))
        if self.context.fixed_shapes:
            return batches
        negative_counts = multiplicities.count_nonzero(dim=1)
        return map(_trim_padding, batches, row_counts.tolist(), negative_counts.tolist())

    def _sample_negatives(self, first_step: int, step_count: int) -> Tensor:
        """Return entity ids [step_count, num_negatives], sampled with replacement."""
        count = self.num_negatives
        counters = np.arange(first_step * count, (first_step + step_count) * count)
        uniform = hash_rows(counters[:, None], self.config.seed << 32) / 2.0**64
        entity_ids = torch.searchsorted(self.negative_cdf, self._to_device(uniform))
        return entity_ids.clamp_(max=len(self.negative_cdf) - 1).view(step_count, count)

    def _to_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.context.device)


def _find_unique(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Apply `unique` to each row of `values` [steps, n], at a fixed shape.

    Returns:
        The unique values (padded with the maximum), the inverse indices, and the counts (0 for
        padding). All are [steps, n].
    """
    sorted_values, order = values.sort(dim=1)
    indices = (sorted_values.diff(dim=1, prepend=sorted_values[:, :1]) > 0).cumsum(dim=1)
    unique = sorted_values[:, -1:].expand_as(values).clone().scatter_(1, indices, sorted_values)
    counts = torch.zeros_like(values).scatter_add_(1, indices, torch.ones_like(values))
    return unique, torch.empty_like(values).scatter_(1, order, indices), counts


def _find_indices(sorted_values: Tensor, keys: Tensor) -> Tensor:
    """Return the first indices of `keys` [steps, ...] in `sorted_values` [steps, n], or -1."""
    if not sorted_values.shape[1]:
        return torch.full_like(keys, -1)
    flat_keys = keys.flatten(1).contiguous()
    indices = torch.searchsorted(sorted_values, flat_keys).clamp_(max=sorted_values.shape[1] - 1)
    return torch.where(sorted_values.gather(1, indices) == flat_keys, indices, -1).view_as(keys)


def _trim_padding(batch: Batch, row_count: int, negative_count: int) -> Batch:
    return batch._replace(
        rows=batch.rows[:row_count],
        negatives=batch.negatives[:negative_count],
        negative_bias=batch.negative_bias[:negative_count],
        negative_indices=batch.negative_indices[:negative_count],
    )
