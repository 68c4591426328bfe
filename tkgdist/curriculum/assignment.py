"""Difficulty scoring of pending facts, and their assignment to stages."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tkgdist.curriculum.measures import Measure, find_measure
from tkgdist.curriculum.neighbourhoods import Sphere, TrainingGraph
from tkgdist.curriculum.schedule import Stage
from tkgdist.errors import RunError
from tkgdist.graph import both_directions
from tkgdist.utils.arrays import Array, hash_rows

_DIFFICULTY_QUANTILES = (0.0, 0.25, 0.5, 0.75, 1.0)


class DifficultyScorer:
    """Computes difficulty in this process. `cluster.scoring` does it on a pool of actors."""

    def __init__(self, graph: TrainingGraph) -> None:
        self.graph = graph
        # Each training fact's most recent score.
        self.difficulty = np.zeros(len(graph.facts))

    def score(self, fact_ids: Array, sphere: Sphere | None) -> Array:
        """Return the difficulty [n] of each fact: the mean over its two directions (Eq. 6).

        Args:
            fact_ids: [n] row indices into `graph.facts`.
            sphere: The current sphere, or None if the measure reads no embeddings.
        """
        self.difficulty[fact_ids] = (
            self.score_directed(fact_ids, sphere).reshape(2, -1).mean(axis=0)
        )
        return self.difficulty[fact_ids]

    def score_directed(self, fact_ids: Array, sphere: Sphere | None) -> Array:
        """Return the difficulty [2 * n] of the facts `fact_ids` [n], then of their reciprocals."""
        facts = both_directions(self.graph.facts[fact_ids], self.graph.relation_count)
        measure = find_measure(self.graph.settings.difficulty)(self.graph)
        return compute_difficulty(measure, facts, sphere)

    def pop_excluded_seconds(self) -> float:
        """Return the start-up seconds since the last call, which do not count as scoring time."""
        return 0.0


def compute_difficulty(measure: Measure, facts: Array, sphere: Sphere | None) -> Array:
    """Return `measure.difficulty` of `facts` [n, 4] as float64 [n], or raise RunError."""
    difficulty = np.asarray(measure.difficulty(facts, sphere), dtype=np.float64)
    if difficulty.shape != (len(facts),) or not np.isfinite(difficulty).all():
        name = measure.graph.settings.difficulty
        raise RunError(
            f"The difficulty measure {name!r} must return one finite number per fact. For "
            f"{len(facts)} facts it returned shape {difficulty.shape}, with "
            f"{np.count_nonzero(~np.isfinite(difficulty))} non-finite values."
        )
    return difficulty


@dataclass
class StageAssignment:
    """The stage that admits each training fact. Later stages are provisional until rescored."""

    fact_stages: Array  # [fact_count], stage numbers from 1
    # `radius` and `difficulty` quantiles by stage number. The keys are strings, as JSON requires.
    stage_statistics: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_single_stage(cls, fact_count: int) -> "StageAssignment":
        return cls(np.ones(fact_count, dtype=np.int16))

    def get_admitted_ids(self, stage: Stage) -> Array:
        """Return the ids of the facts that `stage` trains on. The warm-up trains on all."""
        if stage.number == 0:
            return np.arange(len(self.fact_stages))
        return np.flatnonzero(self.fact_stages <= stage.number)

    def get_pending_ids(self, stage: Stage) -> Array:
        """Return the ids of the facts that are not admitted before `stage`."""
        return np.flatnonzero(self.fact_stages >= stage.number)

    def get_statistic(self, stage: Stage, name: str) -> Any:
        return self.stage_statistics.get(str(stage.number), {}).get(name)

    def assign(self, stages: list[Stage], difficulty: Array, graph: TrainingGraph) -> None:
        """Assign the pending facts to `stages` in ascending order of difficulty.

        Args:
            stages: The current stage and all later ones.
            difficulty: [n], aligned with `get_pending_ids(stages[0])`.
            graph: Supplies the facts and the seed of the hash that breaks ties.
        """
        pending_ids = self.get_pending_ids(stages[0])
        order = np.lexsort((hash_rows(graph.facts[pending_ids], graph.seed), difficulty))
        admitted_count = len(self.fact_stages) - len(pending_ids)
        split_indices = [stage.fact_count - admitted_count for stage in stages[:-1]]
        for stage, bucket in zip(stages, np.split(order, split_indices), strict=True):
            self.fact_stages[pending_ids[bucket]] = stage.number
            quantiles = np.quantile(difficulty[bucket], _DIFFICULTY_QUANTILES).tolist()
            self.stage_statistics[str(stage.number)] = {"difficulty": quantiles}


def get_scored_stages(stages: list[Stage], measure_name: str) -> list[Stage]:
    """Return the stages that start with scoring. The last admits all pending facts unscored."""
    measure = find_measure(measure_name)
    selective_stages = [
        stage for stage in stages[:-1] if stage.number > 0 and measure.withholds_facts
    ]
    return selective_stages if measure.reads_embeddings else selective_stages[:1]
