"""Reinitialisation of rare entities from the core: high-degree entities with half of all facts.

A rare entity's core neighbours are the core entities two hops from it. Their weights are the
probabilities of a two-step random walk, with edge weights √(co-occurrence count).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tkgdist.graph import HEAD, TAIL, count_degrees, get_min_degrees
from tkgdist.utils.arrays import Array

_COLUMN_CHUNK_SIZE = 32


@dataclass(frozen=True)
class CoreNeighbourInitializer:
    """The walk's two transition matrices. Their product would be quadratic in a hub's degree.

    The methods update the rare entities' rows of `columns` [entities, width] in place.
    """

    rare_ids: Tensor  # ids of the rare entities that have a core neighbour
    core_ids: Tensor
    to_neighbours: Any  # sparse, [rare, neighbours]
    to_core: Any  # sparse, [neighbours, core]

    @classmethod
    def from_facts(cls, facts: Array, entity_count: int) -> "CoreNeighbourInitializer | None":
        """Build from `facts` [n, 4]. Return None if no rare entity has a core neighbour."""
        from scipy.sparse import csr_matrix

        degrees = count_degrees(facts, entity_count)
        in_core = degrees >= np.median(get_min_degrees(facts, degrees))
        core, rare = np.flatnonzero(in_core), np.flatnonzero(~in_core)
        ones, shape = np.ones(len(facts), np.float32), (entity_count, entity_count)
        cooccurrences = csr_matrix((ones, (facts[:, HEAD], facts[:, TAIL])), shape)
        edge_weights = (cooccurrences + cooccurrences.T).sqrt()
        to_core = edge_weights[:, core]
        neighbours = np.flatnonzero(to_core.getnnz(axis=1))
        to_neighbours = edge_weights[rare][:, neighbours]
        reachable = np.flatnonzero(to_neighbours.getnnz(axis=1))
        if not len(reachable):
            return None
        first_hop = _normalize_rows(to_neighbours[reachable])
        second_hop = _normalize_rows(to_core[neighbours])
        return cls(torch.from_numpy(rare[reachable]), torch.from_numpy(core), first_hop, second_hop)

    def add_direction(self, columns: Tensor) -> None:
        """Add the core neighbours' weighted mean, rescaled to the mean norm of the core's rows."""
        mean_norm = columns[self.core_ids].norm(dim=1).mean()
        columns[self.rare_ids] += mean_norm * F.normalize(self._compute_means(columns))

    def copy_mean(self, columns: Tensor) -> None:
        """Copy the core neighbours' weighted mean."""
        columns[self.rare_ids] = self._compute_means(columns)

    def copy_closest(self, columns: Tensor) -> None:
        """Copy the endpoint of the most probable walk, for values such as phases with no mean."""
        max_probabilities, endpoints = _find_row_maxima(self.to_core)
        _, neighbours = _find_row_maxima(self.to_neighbours.multiply(max_probabilities).tocsr())
        source_ids = self.core_ids[torch.from_numpy(endpoints[neighbours]).long()]
        columns[self.rare_ids] = columns[source_ids]

    def _compute_means(self, columns: Tensor) -> Tensor:
        chunks = columns[self.core_ids].cpu().split(_COLUMN_CHUNK_SIZE, dim=1)
        means = [self.to_neighbours @ (self.to_core @ chunk.numpy()) for chunk in chunks]
        return torch.from_numpy(np.concatenate(means, axis=1)).to(columns)


def _normalize_rows(weights: Any) -> Any:
    return weights.multiply(1 / weights.sum(axis=1)).tocsr()


def _find_row_maxima(weights: Any) -> tuple[Array, Array]:
    """Return each row's maximum and its column. scipy's `argmax` loops in Python."""
    rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    indices = np.lexsort((weights.indices, -weights.data, rows))[weights.indptr[:-1]]
    return weights.data[indices], weights.indices[indices]
