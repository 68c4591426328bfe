"""Reinitialisation of rare entities from core neighbours, against a dense float64 reference."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODEL_NAMES, make_graph, make_trainer

from tkgdist.models.core_initializer import CoreNeighbourInitializer

ENTITY_COUNT = 25


def make_skewed_facts(fact_count, seed):
    samples = np.random.default_rng(seed).random((2, fact_count))
    heads, tails = (samples**3 * ENTITY_COUNT).astype(int)
    return np.stack([heads, np.zeros(fact_count, int), tails, np.arange(fact_count)], axis=1)


def compute_reference_walks(facts):
    """Return the core mask and the walk probabilities [entity, neighbour, core entity]."""
    cooccurrences = np.zeros((ENTITY_COUNT, ENTITY_COUNT))
    for head, _, tail, _ in facts:
        cooccurrences[head, tail] += 1
        cooccurrences[tail, head] += 1
    degrees = cooccurrences.sum(axis=1)
    core = degrees >= np.median([min(degrees[head], degrees[tail]) for head, _, tail, _ in facts])
    second_hop = np.sqrt(cooccurrences) * core
    first_hop = np.sqrt(cooccurrences) * second_hop.any(axis=1) * ~core[:, None]
    first_hop, second_hop = (
        step / step.sum(1, keepdims=True).clip(1e-9) for step in (first_hop, second_hop)
    )
    return core, first_hop[:, :, None] * second_hop


@settings(max_examples=60, deadline=None)
@given(fact_count=st.integers(1, 150), seed=st.integers(0, 999), width=st.sampled_from([2, 32, 70]))
def test_updates_match_reference_and_change_only_rare_entities(fact_count, seed, width):
    facts = make_skewed_facts(fact_count, seed)
    initializer = CoreNeighbourInitializer.from_facts(facts, ENTITY_COUNT)
    core, walks = compute_reference_walks(facts)
    update_mask = walks.any(axis=(1, 2))
    assert (initializer is not None) == update_mask.any()
    if initializer is None:
        return
    table = np.random.default_rng(seed).normal(size=(ENTITY_COUNT, width))
    means = (walks.sum(axis=1) @ table)[update_mask]
    mean_norm = np.linalg.norm(table[core], axis=1).mean()

    def apply_update(update):
        update(columns := torch.tensor(table).float())
        np.testing.assert_allclose(columns[~update_mask], table[~update_mask], atol=1e-6)
        return columns.numpy()[update_mask]

    np.testing.assert_allclose(apply_update(initializer.copy_mean), means, atol=1e-5)
    direction = means / np.linalg.norm(means, axis=1, keepdims=True)
    expected = table[update_mask] + mean_norm * direction
    np.testing.assert_allclose(apply_update(initializer.add_direction), expected, atol=1e-3)
    source_ids = abs(apply_update(initializer.copy_closest)[:, None] - table).sum(-1).argmin(axis=1)
    max_probabilities = walks[update_mask].max(axis=1)
    np.testing.assert_allclose(
        max_probabilities[range(len(source_ids)), source_ids], max_probabilities.max(1), rtol=1e-5
    )


def record_reinitializations(overrides, name="de-simple", graph=None):
    """Train, and return the progress fraction at each reinitialisation."""
    trainer = make_trainer(name, graph, {"evaluation.every": 100, **overrides})
    progress_fractions = []
    reinitialize = trainer.model.restart_rare

    def record_call(initializer):
        progress_fractions.append(trainer.state.samples_seen / trainer.budget)
        reinitialize(initializer)

    trainer.model.restart_rare = record_call
    trainer.run(test=False)
    return progress_fractions


@pytest.mark.parametrize("buckets", [1, 2])
@pytest.mark.parametrize("fraction", [0.11, 0.5])
def test_reinitialization_runs_once_at_configured_fraction(buckets, fraction):
    [progress_fraction] = record_reinitializations(
        {"curriculum.buckets": buckets, "train.restart_rare": fraction}
    )
    assert fraction <= progress_fraction < fraction + 0.06


@pytest.mark.parametrize("overrides", [{"train.restart_rare": 0}, {"train.epochs": 0.002}])
def test_reinitialization_is_skipped_when_disabled_or_after_last_step(overrides):
    overrides = {"train.restart_rare": 0.11, "curriculum.buckets": 1, **overrides}
    assert record_reinitializations(overrides) == []


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_reinitializes_rare_entities_and_continues_training(name):
    graph = make_graph(np.unique(make_skewed_facts(200, 0), axis=0))
    model = make_trainer(name, graph).model
    initial_table = model.entities.clone()
    initializer = CoreNeighbourInitializer.from_facts(graph.train, model.entity_count)
    model.restart_rare(initializer)
    changed_ids = (model.entities != initial_table).any(dim=1).nonzero().flatten()
    assert changed_ids.tolist() == initializer.rare_ids.tolist()
    overrides = {"train.restart_rare": 0.3, "train.epochs": 2}
    assert len(record_reinitializations(overrides, name, graph)) == 1
