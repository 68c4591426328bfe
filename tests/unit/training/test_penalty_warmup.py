"""Penalty warm-up: in a multiplicative score, a dimension that reaches zero gets no gradient."""

import numpy as np
import pytest
from support import EXACT, get_first_gradients, make_trainer

from tkgdist.synthetic import generate_graph


def count_dead_dimensions(values):
    dense_graph = generate_graph(facts=3000, entities=40, days=70)
    defaults = {"model.dim": 32, "model.penalty": 0.01, "train.epochs": 15, "train.batch_size": 256}
    trainer = make_trainer("de-simple", dense_graph, defaults | values)
    trainer.run(test=False)
    return int((trainer.model.relations.abs().mean(0) < 0.02).sum())


def test_default_warmup_prevents_dead_dimensions():
    assert count_dead_dimensions({}) == 0 < count_dead_dimensions({"train.penalty_warmup": 0})


@pytest.mark.parametrize("warmup", [0, 0.5, 1])
def test_penalty_fraction_follows_samples_seen(warmup):
    trainer = make_trainer(values={"train.penalty_warmup": warmup})
    original_step, fractions, samples_seen = trainer.train_step._run_step, [], [0]

    def record_step(batch):
        fractions.append(float(trainer.train_step.penalty_fraction))
        samples_seen.append(samples_seen[-1] + int(batch.weight.sum()) // 2)
        return original_step(batch)

    trainer.train_step._run_step = record_step
    trainer.run(test=False)
    progress_fractions = np.array(samples_seen[:-1]) / samples_seen[-1]
    np.testing.assert_allclose(
        fractions, np.minimum(progress_fractions / warmup, 1) if warmup else 1, rtol=1e-6
    )


def test_penalty_fraction_scales_penalty():
    trainer = make_trainer(values={**EXACT, "model.penalty": 0.4})
    trainer.train_step.penalty_fraction.fill_(0.25)
    expected = get_first_gradients(make_trainer(values={**EXACT, "model.penalty": 0.1}))
    for table, gradient in get_first_gradients(trainer).items():
        np.testing.assert_allclose(gradient, expected[table], rtol=1e-5, atol=1e-9)
