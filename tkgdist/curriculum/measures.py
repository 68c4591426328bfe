"""Difficulty measures."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from tkgdist.curriculum.neighbourhoods import Sphere, TrainingGraph
from tkgdist.graph import HEAD, get_min_degrees
from tkgdist.plugins import find_class
from tkgdist.utils.arrays import Array, expand_ranges, hash_rows


class Measure(ABC):
    """The difficulty of a directed fact.

    Each fact is scored as written and as its reciprocal, and its difficulty is the mean of the
    two (Eq. 6). Facts are scored in shards, so a score must not depend on the shard's other rows.

    Attributes:
        reads_embeddings: Whether `difficulty` needs a sphere. If so, facts are rescored by stage.
        withholds_facts: Whether early stages train on a subset of the facts.
        graph_indexes: Cached attributes of the graph that are built once for all scoring actors.
    """

    reads_embeddings: ClassVar[bool] = False
    withholds_facts: ClassVar[bool] = True
    graph_indexes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, graph: TrainingGraph) -> None:
        self.graph = graph

    @abstractmethod
    def difficulty(self, facts: Array, sphere: Sphere | None) -> Array:
        """Return the difficulty [n] of each fact. Lower is easier.

        Args:
            facts: [n, 4] directed facts.
            sphere: The current sphere if `reads_embeddings`, else None.
        """


class EntityMeasure(Measure):
    """A measure that depends only on the head of the directed fact."""

    def difficulty(self, facts: Array, sphere: Sphere | None) -> Array:
        entities, inverse_indices = np.unique(facts[:, HEAD], return_inverse=True)
        return self.compute_entity_difficulty(entities, sphere)[inverse_indices]

    @abstractmethod
    def compute_entity_difficulty(self, entities: Array, sphere: Sphere | None) -> Array:
        """Return the difficulty [n] of the distinct entity ids `entities` [n]."""


class SphereFraction(EntityMeasure):
    """Eq. 1-3: easy if a high fraction of the k-hop neighbours lie inside the entity's sphere."""

    reads_embeddings = True
    graph_indexes = ("adjacency",)

    def compute_entity_difficulty(self, entities: Array, sphere: Sphere | None) -> Array:
        assert sphere is not None
        fractions = []
        for source_nodes, segment_ids, neighbours, _ in self.graph.iter_neighbourhoods(entities):
            inside_mask = sphere.contains(source_nodes[segment_ids], neighbours)
            inside_counts = np.bincount(segment_ids, inside_mask, len(source_nodes))
            neighbour_counts = np.bincount(segment_ids, minlength=len(source_nodes))
            fractions.append(inside_counts / np.maximum(neighbour_counts, 1))
        return 1 - np.concatenate(fractions)


class Reach(EntityMeasure):
    """Easy if many neighbours are within k hops."""

    graph_indexes = ("adjacency",)

    def compute_entity_difficulty(self, entities: Array, sphere: Sphere | None) -> Array:
        chunks = self.graph.iter_neighbourhoods(entities)
        return -np.log1p(np.concatenate([chunk.neighbour_counts for chunk in chunks]))


class Degree(EntityMeasure):
    """Easy if the entity has a high degree."""

    graph_indexes = ("degrees",)

    def compute_entity_difficulty(self, entities: Array, sphere: Sphere | None) -> Array:
        return -np.log1p(self.graph.degrees[entities])


class Core(Measure):
    """Easy if both entities have a high degree, so the first stage has few distinct entities."""

    graph_indexes = ("degrees",)

    def difficulty(self, facts: Array, sphere: Sphere | None) -> Array:
        return -np.log1p(get_min_degrees(facts, self.graph.degrees))


class Support(EntityMeasure):
    """Easy if many of the entity's facts have their other entity inside its sphere."""

    reads_embeddings = True
    graph_indexes = ("pair_counts",)

    def compute_entity_difficulty(self, entities: Array, sphere: Sphere | None) -> Array:
        assert sphere is not None
        row_starts, neighbours, fact_counts = self.graph.pair_counts
        segment_ids, pair_ids = expand_ranges(row_starts[entities], np.diff(row_starts)[entities])
        inside_mask = sphere.contains(entities[segment_ids], neighbours[pair_ids])
        support = np.bincount(segment_ids, inside_mask * fact_counts[pair_ids], len(entities))
        return -np.log1p(support)


class RandomOrder(Measure):
    """The control for the order: the same pacing over a seeded random order."""

    def difficulty(self, facts: Array, sphere: Sphere | None) -> Array:
        return hash_rows(facts, self.graph.seed + 1) / 2.0**64


class Unordered(RandomOrder):
    """The control for the temperature: the same stage lengths and temperatures, on all facts."""

    withholds_facts = False


MEASURES: dict[str, type[Measure]] = {
    "core": Core,
    "sphere": SphereFraction,
    "reach": Reach,
    "random": RandomOrder,
    "support": Support,
    "degree": Degree,
    "unordered": Unordered,
}


def find_measure(name: str) -> type[Measure]:
    """Return the built-in measure `name`, or import a custom one from `module:Name`."""
    return find_class("difficulty measure", name, MEASURES, Measure)
