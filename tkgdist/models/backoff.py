"""The back-off to counts, for subjects on which the model ranks no better than the count baseline.

    score = model score + weight[degree group of s] · log(1 + count / 0.1)

`count` is the number of training facts (·, r, o). A model that reads evidence adds the decayed
count of (s, r, o), in the proportion of the count baseline.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tkgdist.graph import HEAD, RELATION, TAIL, Graph, both_directions, count_degrees
from tkgdist.utils.arrays import Array

# The minimum training degree of each degree group.
MIN_DEGREES = (0, 1, 4)
_PSEUDO_COUNT = 0.1


@dataclass(frozen=True)
class BackoffParameters:
    weights: list[float]  # by degree group
    half_life: float
    frequency_weight: float


class TrainingCounts:
    """Counts of the training facts, each built on first use."""

    def __init__(self, graph: Graph) -> None:
        self.facts, self.shape = graph.train, (2 * len(graph.relations), len(graph.entities))

    @cached_property
    def degree_groups(self) -> Array:
        """Each entity's index into `MIN_DEGREES`: [entities]."""
        degrees = count_degrees(self.facts, self.shape[1])
        return np.searchsorted(MIN_DEGREES, degrees, side="right") - 1

    @cached_property
    def _target_counts(self) -> Any:
        from scipy.sparse import csr_matrix

        directed = both_directions(self.facts, self.shape[0] // 2)
        ones = np.ones(len(directed), np.float32)
        return csr_matrix((ones, (directed[:, RELATION], directed[:, TAIL])), self.shape)

    def get_weights(self, queries: Array, parameters: BackoffParameters) -> Array:
        """Return the back-off weights [queries] of `queries` [queries, 4]."""
        return np.array(parameters.weights, np.float32)[self.degree_groups[queries[:, HEAD]]]

    def get_log_counts(self, model: Any, queries: Array, parameters: BackoffParameters) -> Array:
        """Return log(1 + count / 0.1) [queries, entities] for `queries` [queries, 4]."""
        counts = self._target_counts[queries[:, RELATION]].toarray()
        recurrence = model.get_decayed_counts(queries, parameters.half_life)
        if recurrence is not None:
            totals = counts.sum(axis=1, keepdims=True).clip(min=1)
            counts += recurrence * (totals / np.float32(parameters.frequency_weight))
        return np.log1p(counts / np.float32(_PSEUDO_COUNT))
