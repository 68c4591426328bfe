"""Difficulty scoring with Ray Data: blocks of quadruples, mapped by a pool of actors."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tkgdist.cluster import ray_compat
from tkgdist.curriculum.assignment import DifficultyScorer, compute_difficulty
from tkgdist.curriculum.measures import Measure, find_measure
from tkgdist.curriculum.neighbourhoods import Sphere, TrainingGraph
from tkgdist.errors import RunError, describe_error
from tkgdist.graph import HEAD, both_directions
from tkgdist.utils.arrays import Array

COLUMNS = ("subject", "relation", "answer", "time")


def build_fact_dataset(graph: TrainingGraph, block_count: int) -> Any:
    """Return the training facts in both directions, as blocks of about equal size.

    A block holds all rows of its subjects. The column `row_id` is a fact's id, plus the number of
    facts for its reciprocal.
    """
    rows, degrees = both_directions(graph.facts, graph.relation_count), graph.degrees
    entity_blocks = ((np.cumsum(degrees) - degrees / 2) * block_count / len(rows)).astype(np.int16)
    blocks, tables = entity_blocks[rows[:, HEAD]], []
    for block in range(block_count):
        if len(row_ids := np.flatnonzero(blocks == block)):
            columns = {name: rows[row_ids, index] for index, name in enumerate(COLUMNS)}
            tables.append(pa.table(columns | {"row_id": row_ids}))
    return ray_compat.build_dataset(tables)


class BlockScorer:
    """One actor of the pool. `inputs` refers to the graph, the pending mask and the sphere."""

    def __init__(self, inputs: list[Any]) -> None:
        self.graph, self.is_pending, self.sphere = ray.get(inputs)

    @cached_property
    def measure(self) -> Measure:
        # An error in the constructor would look like a lost actor, so it is built on first use.
        return find_measure(self.graph.settings.difficulty)(self.graph)

    def __call__(self, block: dict[str, Array]) -> dict[str, Array]:
        find_measure(self.graph.settings.difficulty)  # Importing it is start-up, not scoring.
        start_time, row_ids = time.perf_counter(), block["row_id"]
        pending = np.flatnonzero(self.is_pending[row_ids % len(self.is_pending)])
        facts = np.stack([block[name][pending] for name in COLUMNS], axis=1)
        difficulty = (
            compute_difficulty(self.measure, facts, self.sphere) if len(facts) else np.empty(0)
        )
        seconds = np.full(len(facts), time.perf_counter() - start_time, np.float32)
        return {"row_id": row_ids[pending], "difficulty": difficulty, "seconds": seconds}


class RayDataScorer(DifficultyScorer):
    """With `excludes_startup`, the run's clock counts only the slowest actor's computation."""

    def __init__(
        self, graph: TrainingGraph, actor_count: int, excludes_startup: bool = False
    ) -> None:
        super().__init__(graph)
        self.actor_count, self.excludes_startup = actor_count, excludes_startup
        # The training workers hold the CPUs, and wait while the actors use them.
        group = ray.util.get_current_placement_group()
        self.remote_options = {"scheduling_strategy": PlacementGroupSchedulingStrategy(group)}
        self._prefetched: Future[tuple[Array, float]] | None = None
        self._excluded_seconds = 0.0

    @cached_property
    def dataset(self) -> Any:
        return build_fact_dataset(self.graph, self.actor_count)

    @cached_property
    def _graph_ref(self) -> Any:
        for name in find_measure(self.graph.settings.difficulty).graph_indexes:
            getattr(self.graph, name)
        return ray.put(self.graph)

    def prefetch(self) -> Future[Any]:
        """Start scoring all facts in the background, for a measure that reads no embeddings."""
        self._prefetched = ThreadPoolExecutor(1).submit(self._map_blocks, slice(None), None)
        return self._prefetched

    def score_directed(self, fact_ids: Array, sphere: Sphere | None) -> Array:
        start_time, prefetched, self._prefetched = time.perf_counter(), self._prefetched, None
        difficulty, seconds = (
            prefetched.result() if prefetched else self._map_blocks(fact_ids, sphere)
        )
        if self.excludes_startup or prefetched:
            self._excluded_seconds += time.perf_counter() - start_time - seconds
        return difficulty.reshape(2, -1)[:, fact_ids].ravel()

    def pop_excluded_seconds(self) -> float:
        seconds, self._excluded_seconds = self._excluded_seconds, 0.0
        return seconds

    def _map_blocks(self, fact_ids: Array | slice, sphere: Sphere | None) -> tuple[Array, float]:
        """Return the difficulty by `row_id`, and the seconds that the slowest actor computed."""
        is_pending = np.zeros(len(self.graph.facts), bool)
        is_pending[fact_ids] = True
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.execution_options.actor_locality_enabled = False
        pool = ray.data.ActorPoolStrategy(
            size=self.dataset.num_blocks(), max_tasks_in_flight_per_actor=1
        )
        scores = self.dataset.map_batches(
            BlockScorer,
            fn_constructor_args=([self._graph_ref, ray.put(is_pending), ray.put(sphere)],),
            batch_size=None,
            zero_copy_batch=True,
            compute=pool,
            num_cpus=0,
            **self.remote_options,
        )
        difficulty, seconds = np.zeros(2 * len(is_pending)), 0.0
        try:
            for block in scores.iter_batches(batch_size=None, prefetch_batches=0):
                difficulty[block["row_id"]] = block["difficulty"]
                seconds = max(seconds, float(block["seconds"].max(initial=0)))
        except RayTaskError as error:
            if isinstance(error.cause, RayError):
                raise
            raise RunError(f"Difficulty scoring failed. {describe_error(error.cause)}") from None
        return difficulty, seconds
