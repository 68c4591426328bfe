"""k-hop neighbourhoods: exact below the cap, and bounded above it."""

import numpy as np
import pytest

from tkgdist.config.schema import CurriculumSettings
from tkgdist.curriculum import neighbourhoods
from tkgdist.curriculum.neighbourhoods import TrainingGraph


def make_graph_from_edges(edges, entity_count, seed=0, **values):
    facts = np.zeros((len(edges), 4), dtype=np.int64)
    facts[:, [0, 2]] = edges
    return TrainingGraph(facts, entity_count, 1, CurriculumSettings(**values), seed)


def make_star_graph(leaf_count, **values):
    return make_graph_from_edges(
        [(0, leaf) for leaf in range(1, leaf_count + 1)], leaf_count + 1, **values
    )


def collect_neighbourhoods(graph):
    """Return each entity's sorted neighbours and its neighbour count."""
    neighbour_lists, neighbour_counts = [], []
    for chunk in graph.iter_neighbourhoods(np.arange(graph.entity_count)):
        neighbour_lists += [
            sorted(chunk.neighbours[chunk.segment_ids == i]) for i in range(len(chunk.source_nodes))
        ]
        neighbour_counts += chunk.neighbour_counts.tolist()
    return neighbour_lists, neighbour_counts


@pytest.mark.parametrize("chunk_size", [20, 10**6])
@pytest.mark.parametrize("hops", [1, 2, 3])
def test_neighbourhoods_match_brute_force(hops, chunk_size, monkeypatch):
    monkeypatch.setattr(neighbourhoods, "_PAIR_CHUNK_SIZE", chunk_size)
    edges = np.random.default_rng(hops).integers(55, size=(90, 2))
    adjacency = np.eye(60, dtype=int)
    adjacency[edges[:, 0], edges[:, 1]] = adjacency[edges[:, 1], edges[:, 0]] = 1
    reachable = (np.linalg.matrix_power(adjacency, hops) > 0) & ~np.eye(60, dtype=bool)

    neighbour_lists, neighbour_counts = collect_neighbourhoods(
        make_graph_from_edges(edges, 60, hops=hops)
    )
    assert neighbour_lists == [np.flatnonzero(row).tolist() for row in reachable]
    assert neighbour_counts == reachable.sum(axis=1).tolist()


def test_hub_pair_count_is_linear():
    leaf_count, cap = 20_000, 64
    chunks = list(
        make_star_graph(leaf_count, hops=2, neighbour_cap=cap).iter_neighbourhoods(
            np.arange(leaf_count + 1)
        )
    )
    assert sum(len(chunk.segment_ids) for chunk in chunks) <= leaf_count * (cap + 2)
    assert (
        max(len(chunk.segment_ids) for chunk in chunks)
        <= neighbourhoods._PAIR_CHUNK_SIZE + leaf_count
    )
    # Every entity is within two hops of all others, so each estimate is close to `leaf_count`.
    neighbour_counts = np.concatenate([chunk.neighbour_counts for chunk in chunks])
    assert np.abs(neighbour_counts / leaf_count - 1).max() < 2 / cap


def test_edge_sample_depends_on_seed():
    expected, same_seed, other_seed = (
        collect_neighbourhoods(make_star_graph(300, seed=seed, hops=2, neighbour_cap=8))[0]
        for seed in (0, 0, 1)
    )
    assert expected == same_seed
    assert expected != other_seed


def test_self_loop_graph_has_zero_radius():
    assert make_graph_from_edges([(0, 0), (1, 1)], 2).build_sphere(np.eye(2), 1.0).radius == 0
