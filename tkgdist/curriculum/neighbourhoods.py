"""k-hop neighbourhoods of the training graph, and the sphere of Eq. 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tkgdist.config.schema import CurriculumSettings
from tkgdist.graph import HEAD, TAIL, both_directions, count_degrees
from tkgdist.utils.arrays import Array, expand_ranges, hash_rows

_PAIR_CHUNK_SIZE = 500_000
_RADIUS_SAMPLE_SIZE = 200_000
# Small enough for the gathered vectors to stay in the CPU cache.
_DISTANCE_CHUNK_SIZE = 1024


def compute_cosine_distances(unit_vectors: Array, left_ids: Array, right_ids: Array) -> Array:
    """Return distances [n] between rows `left_ids` [n] and `right_ids` [n] of `unit_vectors`."""
    distances = np.empty(len(left_ids), dtype=unit_vectors.dtype)
    for start in range(0, len(left_ids), _DISTANCE_CHUNK_SIZE):
        chunk = slice(start, start + _DISTANCE_CHUNK_SIZE)
        left, right = unit_vectors[left_ids[chunk]], unit_vectors[right_ids[chunk]]
        distances[chunk] = 1 - np.einsum("ij,ij->i", left, right)
    return distances


@dataclass(frozen=True)
class Sphere:
    """Eq. 1: an entity's sphere contains the entities at a cosine distance below `radius`."""

    unit_vectors: Array  # [entity_count, dim]
    radius: float

    def contains(self, source_nodes: Array, target_nodes: Array) -> Array:
        """Return a mask [n]: whether `target_nodes[i]` is in the sphere of `source_nodes[i]`."""
        return compute_cosine_distances(self.unit_vectors, source_nodes, target_nodes) < self.radius


class Neighbourhoods(NamedTuple):
    """Pairs of entities: `neighbours[i]` is within k hops of `source_nodes[segment_ids[i]]`."""

    source_nodes: Array  # [sources]
    segment_ids: Array  # [pairs]
    neighbours: Array  # [pairs]
    neighbour_counts: Array  # [sources]; an estimate where `neighbour_cap` was exceeded


@dataclass
class TrainingGraph:
    """The training facts as an undirected graph. An entity is not its own neighbour."""

    facts: Array  # [fact_count, 4]
    entity_count: int
    relation_count: int
    settings: CurriculumSettings
    seed: int

    @cached_property
    def degrees(self) -> Array:
        return count_degrees(self.facts, self.entity_count)

    @cached_property
    def adjacency(self) -> tuple[Array, Array]:
        """CSR row starts [entity_count + 1] and columns [edges], without self-loops."""
        heads, tails = self.facts[self.facts[:, HEAD] != self.facts[:, TAIL]][:, [HEAD, TAIL]].T
        size = self.entity_count
        edges = np.unique(np.concatenate([heads * size + tails, tails * size + heads]))
        return np.searchsorted(edges, np.arange(size + 1) * size), edges % size

    @cached_property
    def pair_counts(self) -> tuple[Array, Array, Array]:
        """CSR row starts, columns and values of the facts per entity pair, self-loops included."""
        facts, size = both_directions(self.facts, self.relation_count), self.entity_count
        pairs, counts = np.unique(facts[:, HEAD] * size + facts[:, TAIL], return_counts=True)
        return np.searchsorted(pairs, np.arange(size + 1) * size), pairs % size, counts

    def iter_neighbourhoods(self, source_nodes: Array) -> Iterator[Neighbourhoods]:
        """Yield the neighbourhoods of `source_nodes` [n] in order, in chunks of bounded size.

        A node's neighbourhood does not depend on the other nodes in `source_nodes`.
        """
        chunk_indices = np.cumsum(self._get_max_pair_counts(source_nodes)) // _PAIR_CHUNK_SIZE
        for chunk in np.split(source_nodes, np.flatnonzero(np.diff(chunk_indices)) + 1):
            yield self._find_neighbourhoods(chunk)

    def build_sphere(self, vectors: Array, radius_fraction: float) -> Sphere:
        """Return the sphere of one stage (Eq. 4).

        Args:
            vectors: [entity_count, dim] static entity embeddings.
            radius_fraction: Scales `settings.radius` if it is set, else `settings.radius_quantile`.
        """
        unit_vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        if self.settings.radius is not None:
            return Sphere(unit_vectors, radius_fraction * self.settings.radius)
        shuffled_ids = np.argsort(hash_rows(np.arange(self.entity_count)[:, None], self.seed))
        cumulative_pairs = np.cumsum(self._get_max_pair_counts(shuffled_ids))
        sampled_ids = shuffled_ids[: np.searchsorted(cumulative_pairs, _RADIUS_SAMPLE_SIZE) + 1]
        _, segment_ids, neighbours, _ = self._find_neighbourhoods(sampled_ids)
        distances = compute_cosine_distances(unit_vectors, sampled_ids[segment_ids], neighbours)
        quantile = radius_fraction * self.settings.radius_quantile
        radius = float(np.quantile(distances, quantile)) if len(distances) else 0.0
        return Sphere(unit_vectors, radius)

    def _get_max_pair_counts(self, source_nodes: Array) -> Array:
        degrees = np.diff(self.adjacency[0])[source_nodes]
        max_sampled_edges = self.settings.neighbour_cap * (self.settings.hops - 1)
        return np.where(degrees > 0, degrees + max_sampled_edges, 0)

    def _find_neighbourhoods(self, source_nodes: Array) -> Neighbourhoods:
        """Search breadth-first. A pair is encoded as segment_id * entity_count + node."""
        row_starts, columns = self.adjacency
        size, source_count = self.entity_count, len(source_nodes)
        degrees = row_starts[source_nodes + 1] - row_starts[source_nodes]
        segment_ids, edge_ids = expand_ranges(row_starts[source_nodes], degrees)
        visited = frontier = segment_ids * size + columns[edge_ids]
        neighbour_counts = degrees.astype(float)
        for hop in range(1, self.settings.hops):
            segment_ids, nodes, sample_weights = self._expand_frontier(source_nodes, frontier, hop)
            pairs = (segment_ids * size + nodes)[nodes != source_nodes[segment_ids]]
            frontier = np.setdiff1d(pairs, visited)
            visited = np.concatenate([visited, frontier])
            frontier_sizes = np.bincount(frontier // size, minlength=source_count)
            neighbour_counts += sample_weights * frontier_sizes
        return Neighbourhoods(source_nodes, visited // size, visited % size, neighbour_counts)

    def _expand_frontier(
        self, source_nodes: Array, frontier: Array, hop: int
    ) -> tuple[Array, Array, Array]:
        """Follow an evenly spaced sample of at most `neighbour_cap` frontier edges per source.

        Returns:
            The segment ids [edges] and the target nodes [edges] of the sampled edges, and the
            inverse sampling rate [sources].
        """
        row_starts, columns = self.adjacency
        frontier_segment_ids, nodes = np.divmod(frontier, self.entity_count)
        edge_offsets = np.concatenate([[0], np.cumsum(row_starts[nodes + 1] - row_starts[nodes])])
        segment_starts = edge_offsets[
            np.searchsorted(frontier_segment_ids, np.arange(len(source_nodes) + 1))
        ]
        edge_counts = np.diff(segment_starts)
        sample_sizes = np.minimum(edge_counts, self.settings.neighbour_cap)
        segment_ids, ordinals = expand_ranges(np.zeros_like(sample_sizes), sample_sizes)
        hashes = hash_rows(source_nodes[:, None], self.seed + hop) >> np.uint64(1)
        phases = (hashes.astype(np.int64) % np.maximum(edge_counts, 1))[segment_ids]
        local_indices = (ordinals * edge_counts[segment_ids] + phases) // sample_sizes[segment_ids]
        edge_indices = segment_starts[segment_ids] + local_indices
        parents = np.searchsorted(edge_offsets, edge_indices, side="right") - 1
        target_nodes = columns[row_starts[nodes[parents]] + edge_indices - edge_offsets[parents]]
        return segment_ids, target_nodes, edge_counts / np.maximum(sample_sizes, 1)
