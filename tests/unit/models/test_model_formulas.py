"""The models' scores and gradients against `reference_formulas`."""

import numpy as np
import pytest
import torch
from reference_formulas import FORMULAS, compute_shared_penalty
from support import (
    EMBEDDING_MODELS,
    EXACT,
    compute_all_scores,
    get_first_batch,
    get_first_gradients,
    make_trainer,
)

from tkgdist.graph import both_directions
from tkgdist.synthetic import generate_graph

# Spans a year boundary, so that every calendar component varies.
GRAPH = generate_graph(facts=900, entities=30, days=400)
VARIANTS = [(name, {}) for name in EMBEDDING_MODELS] + [
    ("de-simple", {"model.reciprocal": True, "model.dim": 37}),
    ("distmult", {"model.reciprocal": True, "model.penalty_power": 3}),
    ("atise", {"model.sharpness": 0.1, "model.dim": 37}),
]
parametrize_variants = pytest.mark.parametrize("name, overrides", VARIANTS)


def make_perturbed_trainer(name, overrides):
    """Add noise to the tables, since values near zero would mask errors."""
    trainer = make_trainer(name, GRAPH, {**EXACT, "model.penalty": 0.05, **overrides})
    generator = torch.Generator().manual_seed(1)
    for table in trainer.model.state_dict().values():
        table += 0.3 * torch.randn(table.shape, generator=generator)
    if name == "atise":
        for table in trainer.model.state_dict().values():
            table[:, -1 - trainer.model.settings.dim : -1].uniform_(0.1, 0.3, generator=generator)
    return trainer


def copy_tables_to_float64(model):
    return {name: table.double().requires_grad_() for name, table in model.state_dict().items()}


def compute_reference_scores(name, model, tables, subject, relation, targets, time):
    inputs = torch.broadcast_tensors(subject[:, None], relation[:, None], targets, time[:, None])
    return FORMULAS[name](model, tables, *inputs)


def assert_close(actual, expected, tolerance):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max(), rtol=0)


@parametrize_variants
@pytest.mark.parametrize("dispatch_path", ["torch", "kernels"])
def test_scores_match_reference(name, overrides, dispatch_path, monkeypatch):
    monkeypatch.setattr(
        "tkgdist.ops.dispatch.MIN_KERNEL_TERMS", 0 if dispatch_path == "kernels" else 2**62
    )
    model = make_perturbed_trainer(name, overrides).model
    queries = both_directions(GRAPH.train[::9], model.relation_count)
    subject, relation, _, time = torch.from_numpy(queries).T
    entity_ids = torch.arange(model.entity_count)
    expected, _ = compute_reference_scores(
        name, model, copy_tables_to_float64(model), subject, relation, entity_ids, time
    )
    assert_close(compute_all_scores(model, queries), expected, 1e-5)


def compute_reference_loss(name, model, tables, batch, sampled):
    valid_mask = batch.weight > 0
    columns = (batch.subject, batch.relation, batch.positive, batch.time)
    subject, relation, target, time = (column[valid_mask] for column in columns)
    positive_scores, penalty = compute_reference_scores(
        name, model, tables, subject, relation, target[:, None], time
    )
    negatives = batch.negatives if sampled else torch.arange(model.entity_count)
    negative_scores, _ = compute_reference_scores(
        name, model, tables, subject, relation, negatives, time
    )
    if sampled:
        positive_scores = positive_scores + batch.positive_bias[valid_mask][:, None]
        negative_scores = negative_scores + batch.negative_bias
    negative_scores = negative_scores.masked_fill(negatives == target[:, None], -torch.inf)
    logits = torch.cat([positive_scores, negative_scores], dim=1)
    return -logits.log_softmax(dim=1)[:, 0].sum() + penalty.sum()


@parametrize_variants
@pytest.mark.parametrize("negatives", [12, "all"])
@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-4), ("bfloat16", 0.04)])
def test_loss_and_gradients_match_reference(name, overrides, negatives, precision, tolerance):
    overrides = {**overrides, "train.negatives": negatives, "train.precision": precision}
    trainer = make_perturbed_trainer(name, overrides)
    model, batch = trainer.model, get_first_batch(trainer)
    tables = copy_tables_to_float64(model)
    query_count = trainer.train_step.query_count
    loss = compute_reference_loss(name, model, tables, batch, negatives != "all")
    loss = loss + query_count * compute_shared_penalty(model, tables)
    (loss / query_count).backward()

    assert_close(trainer.train_step.compute_gradients(batch)[0], loss, tolerance)
    gradients = get_first_gradients(trainer)
    assert gradients.keys() == tables.keys()
    for table, gradient in gradients.items():
        assert_close(gradient, tables[table].grad, tolerance)
