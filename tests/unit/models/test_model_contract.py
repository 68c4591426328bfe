"""The contract between every model and the trainer, the evaluator and `predict`."""

from functools import cache

import numpy as np
import pytest
import torch
from support import (
    EMBEDDING_MODELS,
    EXACT,
    MODEL_NAMES,
    compute_all_scores,
    get_first_batch,
    make_graph,
    make_random_graph,
    make_small_graph,
    make_trainer,
)

from tkgdist.graph import TAIL, TIME, both_directions
from tkgdist.models import Entities, Queries, build_model
from tkgdist.synthetic import generate_graph

parametrize_models = pytest.mark.parametrize("name", MODEL_NAMES)
GRAPH = make_small_graph()
TRAINING_OVERRIDES = {"train.epochs": 8, "model.time_step": 10}
QUERIES = both_directions(GRAPH.test, len(GRAPH.relations))


@cache
def train_model(name):
    trainer = make_trainer(name, GRAPH, TRAINING_OVERRIDES)
    return trainer, trainer.run()


def compute_random_mrr(entity_count):
    return np.mean(1 / np.arange(1, entity_count + 1))


@parametrize_models
def test_trained_mrr_exceeds_random_ranking(name):
    assert train_model(name)[1].summary["test"]["mrr"] > 1.5 * compute_random_mrr(
        len(GRAPH.entities)
    )


@parametrize_models
def test_random_graph_gives_random_mrr(name):
    graph = make_random_graph()
    result = make_trainer(name, graph, {"train.batch_size": 512}).run().summary
    assert result["test"]["mrr"] == pytest.approx(
        compute_random_mrr(len(graph.entities)), abs=0.015
    )


@parametrize_models
def test_seed_determines_weights(name):
    expected = train_model(name)[1].weights
    torch.manual_seed(123)
    for table, array in (
        make_trainer(name, GRAPH, TRAINING_OVERRIDES).run(test=False).weights.items()
    ):
        np.testing.assert_array_equal(array, expected[table])
    first, second = (make_trainer(name, GRAPH, {"seed": seed}).model.entities for seed in (0, 1))
    assert not torch.equal(first, second)


@parametrize_models
def test_load_state_dict_reproduces_scores(name):
    trainer, result = train_model(name)
    loaded_model = build_model(GRAPH, trainer.config.model, seed=7)
    loaded_model.load_state_dict(
        {key: torch.tensor(array) for key, array in result.weights.items()}
    )
    np.testing.assert_array_equal(
        compute_all_scores(loaded_model, QUERIES), compute_all_scores(trainer.model, QUERIES)
    )


@parametrize_models
def test_scores_are_independent_of_batching_and_chunk_size(name, monkeypatch):
    model = train_model(name)[0].model
    batched_scores = compute_all_scores(model, QUERIES)[:6]
    monkeypatch.setattr("tkgdist.evaluation.scoring._ENCODING_CHUNK_SIZE", {"cpu": 1000})
    single_scores = np.concatenate(
        [compute_all_scores(model, query[None]) for query in QUERIES[:6]]
    )
    np.testing.assert_allclose(single_scores, batched_scores, atol=1e-5 * abs(batched_scores).max())


@parametrize_models
def test_score_answers_matches_score(name):
    trainer = make_trainer(name, GRAPH, EXACT)
    model, batch = trainer.model, get_first_batch(trainer)
    queries = Queries(batch.subject, batch.relation, batch.time, batch.fact)
    question = model.ask(model.encode(model.entities[batch.subject], batch.time), queries)
    candidates = Entities(torch.arange(model.entity_count), model.entities)
    candidate_scores = model.score(question, queries, candidates).gather(
        -1, batch.positive[..., None]
    )
    target_scores = model.score_answers(
        question, model.encode(model.entities[batch.positive], batch.time)
    )
    torch.testing.assert_close(target_scores, candidate_scores.squeeze(-1), atol=1e-5, rtol=1e-4)


@parametrize_models
def test_sampled_step_updates_only_batch_rows(name):
    trainer = make_trainer(name, generate_graph(facts=600, entities=400, days=20))
    batch, initial_table = get_first_batch(trainer), trainer.model.entities.clone()
    trainer.train_step(batch, 0.1, 0)
    changed_ids = (trainer.model.entities != initial_table).any(dim=1).nonzero().flatten()
    assert 0 < len(changed_ids) < 200
    assert set(changed_ids.tolist()) <= set(batch.rows.tolist())


@parametrize_models
@pytest.mark.parametrize("shift", [-(10**6), 10**6])
def test_out_of_range_time_is_scored(name, shift):
    model, queries = train_model(name)[0].model, QUERIES + [0, 0, 0, shift]
    scores = compute_all_scores(model, queries)
    assert np.isfinite(scores).all()
    if name in EMBEDDING_MODELS:
        queries[:, TIME] = queries[:, TIME].clip(GRAPH.axis.first, GRAPH.axis.last)
        np.testing.assert_array_equal(scores, compute_all_scores(model, queries))


@parametrize_models
@pytest.mark.parametrize(
    "unit, times",
    [("integer", [5]), ("integer", [-3, 10**12]), ("second", [0, 90_000]), ("year", [-40, 50])],
)
def test_minimal_graph_trains_on_any_time_axis(name, unit, times):
    train = [(head, 0, (head + 1) % 3, time) for head in range(3) for time in times]
    graph = make_graph(train, test=[(0, 0, 2, times[0] + 1)], unit=unit)
    trainer = make_trainer(name, graph, {"train.epochs": 2, "train.negatives": 1})
    initial_table = trainer.model.entities.clone()
    result = trainer.run()
    assert all(np.isfinite(array).all() for array in result.weights.values())
    assert (trainer.model.entities != initial_table).any(dim=1).all()

    # No training fact has the test time, so the filter removes no candidate.
    queries = both_directions(graph.test, len(graph.relations))
    scores = compute_all_scores(trainer.model, queries)
    assert np.isfinite(scores).all()
    ranks = (scores >= scores[[0, 1], queries[:, TAIL]][:, None]).sum(axis=1)
    assert result.summary["test"]["mrr"] == pytest.approx(np.mean(1 / ranks))


def test_temporal_model_outperforms_static_model_on_demo():
    values = {"model.dim": 32, "train.epochs": 12, "train.batch_size": 512, "curriculum.buckets": 1}
    temporal_metrics, static_metrics = (
        make_trainer(name, generate_graph(), {**values, "train.negatives": 64})
        .run()
        .summary["test"]
        for name in ("de-simple", "distmult")
    )
    assert temporal_metrics["mrr"] > static_metrics["mrr"] + 0.03


def test_atise_constraints_hold_after_training():
    trainer = make_trainer("atise", GRAPH, {"train.learning_rate": 2})
    trainer.run(test=False)
    for table in trainer.model.state_dict().values():
        base, trend, _, _, variance, _ = table.split(trainer.model.row_split_sizes, dim=-1)
        assert max(base.norm(dim=1).max(), trend.norm(dim=1).max()) <= 1 + 1e-5
        assert 0.003 - 1e-7 <= variance.min() <= variance.max() <= 0.3 + 1e-7
