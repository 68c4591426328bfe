"""The facts of each step of a stage, as a deterministic function of the seed."""

from dataclasses import dataclass

import numpy as np

from tkgdist.config.schema import TrainerConfig
from tkgdist.curriculum.schedule import Stage
from tkgdist.utils.arrays import Array, ceil_div
from tkgdist.utils.grouping import Groups

# Gives each step several timestamps, and enough groups to shard across workers.
_MIN_GROUPS_PER_STEP = 8


@dataclass(frozen=True)
class Pass:
    """One iteration over the admitted facts."""

    fact_ids: Array  # [admitted]; sorted by tick, and shuffled within each tick
    groups: Groups  # [steps, groups_per_step]

    def get_steps(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return the fact ids and the valid mask, both [stop - start, groups_per_step, width]."""
        indices, valid_mask = self.groups.take(slice(start, stop)).get_indices()
        return self.fact_ids[indices], valid_mask


class StageSampler:
    """The sequence of a stage's passes. The last is truncated to `stage.sample_count`.

    Args:
        stage: The stage to sample.
        admitted_ids: [admitted], the ids of the facts that the stage trains on.
        ticks: [fact_count], the model's tick of every training fact.
        config: Supplies the seed, `train.batch_size` and `train.group_size`.
    """

    def __init__(
        self, stage: Stage, admitted_ids: Array, ticks: Array, config: TrainerConfig
    ) -> None:
        self.stage, self.admitted_ids, self.seed = stage, admitted_ids, config.seed
        _, tick_indices, tick_counts = np.unique(
            ticks[admitted_ids], return_inverse=True, return_counts=True
        )
        # numpy sorts 16-bit integers in linear time.
        self.tick_indices = tick_indices.astype(np.min_scalar_type(len(tick_counts)))
        self.batch_size = min(config.train.batch_size, len(admitted_ids))
        max_width = min(config.train.group_size, max(1, self.batch_size // _MIN_GROUPS_PER_STEP))
        self.groups = Groups.from_tick_counts(tick_counts, max_width)
        self.groups_per_step = max(1, round(self.batch_size * len(self.groups) / len(admitted_ids)))

    def __len__(self) -> int:
        return ceil_div(self.stage.sample_count, len(self.admitted_ids))

    def __getitem__(self, pass_index: int) -> Pass:
        rng = np.random.default_rng([self.seed, self.stage.number, pass_index])
        permutation = rng.permutation(len(self.admitted_ids))
        order = permutation[np.argsort(self.tick_indices[permutation], kind="stable")]
        groups = self.groups.take(rng.permutation(len(self.groups)))

        remaining_samples = self.stage.sample_count - pass_index * len(self.admitted_ids)
        sizes = np.diff(np.cumsum(groups.sizes).clip(max=remaining_samples), prepend=0)
        group_count = np.count_nonzero(sizes)
        padding, shape = (0, -group_count % self.groups_per_step), (-1, self.groups_per_step)
        starts = np.pad(groups.starts[:group_count], padding, mode="edge").reshape(shape)
        sizes = np.pad(sizes[:group_count], padding).reshape(shape)
        return Pass(self.admitted_ids[order], Groups(starts, sizes, groups.width))
