from dataclasses import replace

import pytest
from support import MODEL_NAMES, make_small_graph, make_trainer

from tkgdist.training.config import resolve_config
from tkgdist.training.memory import estimate_worker_bytes

GRAPH = make_small_graph()


def make_resized_graph(entity_count):
    return replace(GRAPH, entities=entity_count * ["e"])


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_estimate_scales_with_entity_table(name, optimizer):
    trainer = make_trainer(name, GRAPH, {"train.optimizer": optimizer, "model.dim": 256})
    row_optimizer = trainer.train_step.optimizers["entities"]
    bytes_per_entity = 4 * sum(
        t.shape[1]
        for t in (
            row_optimizer.table,
            row_optimizer.table,
            row_optimizer.exp_avg_sq,
            row_optimizer.exp_avg,
        )
    )
    small_estimate, large_estimate = (
        estimate_worker_bytes(make_resized_graph(n * 10**6), trainer.config) for n in (1, 2)
    )
    assert bytes_per_entity <= (large_estimate - small_estimate) / 10**6 <= 1.1 * bytes_per_entity


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_estimate_does_not_allocate_model(name):
    config = resolve_config({"model.name": name, "model.dim": 10**11})
    assert estimate_worker_bytes(GRAPH, config) > 10**13


def test_estimate_includes_full_softmax_scores():
    graph = make_resized_graph(10**6)
    sampled, full = (
        estimate_worker_bytes(graph, resolve_config({"train.negatives": n})) for n in (500, "all")
    )
    assert full - sampled > 2 * len(graph.train) * 10**6 * 4
