"""Scores, ranks and explanations against reference implementations."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import EXACT, compute_all_scores, make_small_graph, make_trainer

from tkgdist.evaluation.evaluator import RankingEvaluator
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, both_directions
from tkgdist.models.recurrence.aggregation import CHANNEL_COUNT, aggregate_facts
from tkgdist.models.recurrence.evidence import GAP_BOUNDS, SCALE_COUNT

GRAPH = make_small_graph()
RELATION_COUNT = len(GRAPH.relations)
QUERIES = both_directions(GRAPH.test, RELATION_COUNT)


@pytest.fixture(scope="module")
def trainer():
    overrides = {**EXACT, "model.blend": 0.3, "model.shortlist": 12, "curriculum.buckets": 1}
    trainer = make_trainer("recurrence", GRAPH, overrides)
    trainer.run(test=False)
    return trainer


def gather_evidence(model, queries):
    return model.history.gather_evidence(
        *queries[:, [HEAD, RELATION, TIME]].T, np.full(len(queries), -1)
    )


def compute_reference_scores(model, query):
    weights = {name: table.double().numpy() for name, table in model.state_dict().items()}
    subject, relation, _, time = query
    evidence = gather_evidence(model, query[None])
    relation_vector = weights["reranker.relations"][relation]

    def apply_layer(name, inputs):
        return inputs @ weights[f"reranker.{name}.weight"].T + weights.get(
            f"reranker.{name}.bias", 0
        )

    def aggregate_terms(name):
        _, indices, scales = (array[0] for array in getattr(evidence, name))
        log_table = np.tensordot(relation_vector, weights[f"reranker.{name}.factors"], 1)
        log_table += weights[f"reranker.{name}.base"]
        terms = np.exp(log_table[indices[..., 0]] + log_table[indices[..., 1]])
        return 100 * (terms * np.tile(scales, CHANNEL_COUNT // SCALE_COUNT)).sum(1)

    inputs = np.log1p(
        np.hstack([evidence.features[0], aggregate_terms("pair"), aggregate_terms("activity")])
    )
    inputs = (inputs - 2.5) / 4
    hidden = (apply_layer("first", inputs) + apply_layer("first_bias", relation_vector)).clip(min=0)
    pooled = hidden.max(0)
    hidden += (apply_layer("second", hidden) + apply_layer("competitors", pooled)).clip(min=0)
    hidden += apply_layer("third", hidden).clip(min=0)
    log_odds = hidden @ apply_layer("read_out", relation_vector)
    log_odds += inputs @ apply_layer("linear", relation_vector)

    entities, relations, static_relations, times = (
        np.array([1, 1j]) @ weights[name].reshape(len(weights[name]), 2, -1)
        for name in ("entities", "relations", "static_relations", "times")
    )
    step = np.clip((time - GRAPH.axis.first) // model.step, 0, len(times) - 1)
    temporal_relation = relations[relation] * times[step] + static_relations[relation]
    scores = 0.3 * (entities.conj() @ (entities[subject] * temporal_relation)).real
    valid_mask = evidence.candidates[0] >= 0
    scores[evidence.candidates[0, valid_mask]] += log_odds[valid_mask] + np.log(len(entities))
    return scores


def test_scores_match_reference(trainer):
    expected = [compute_reference_scores(trainer.model, query) for query in QUERIES[::4]]
    np.testing.assert_allclose(compute_all_scores(trainer.model, QUERIES[::4]), expected, atol=1e-4)


def test_pair_features_index_relation_and_signed_gap(trainer):
    directed = both_directions(GRAPH.train, RELATION_COUNT)
    evidence = gather_evidence(trainer.model, QUERIES)
    limit, compared_count = trainer.model.history.limits.pair_facts, 0
    for query, position in np.argwhere(evidence.candidates >= 0):
        pair = QUERIES[query, HEAD], evidence.candidates[query, position]
        facts = directed[(directed[:, [HEAD, TAIL]] == pair).all(axis=1)]
        assert evidence.pair.counts[query, position] == min(len(facts), limit)
        if len(facts) <= limit:
            gaps = facts[:, TIME] - QUERIES[query, TIME]
            buckets = (
                np.sign(gaps) * (abs(gaps)[:, None] >= GAP_BOUNDS[1:]).sum(1) + len(GAP_BOUNDS) - 1
            )
            expected = np.column_stack([facts[:, RELATION], 2 * RELATION_COUNT + buckets])
            actual = evidence.pair.indices[query, position, : len(facts)]
            assert sorted(actual.tolist()) == sorted(expected.tolist())
            compared_count += len(facts)
    assert compared_count > 1000


def test_aggregation_kernel_gradient_matches_torch(trainer):
    fact_features = gather_evidence(trainer.model, QUERIES).activity
    generator = torch.Generator().manual_seed(0)
    tables = torch.rand(3, *trainer.model.reranker.pair.base.shape, generator=generator)
    table_indices, gradients = torch.arange(len(QUERIES)) % 3, []
    for dtype in (torch.float32, torch.float64):
        leaf = tables.to(dtype, copy=True).requires_grad_()
        aggregate_facts(leaf, table_indices, fact_features).log1p().sum().backward()
        gradients.append(leaf.grad.numpy())
    np.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-6)


def test_evaluator_ranks_match_reference(trainer):
    known_facts = set(map(tuple, both_directions(GRAPH.all_facts, RELATION_COUNT).tolist()))
    expected = []
    for query in QUERIES[::3]:
        subject, relation, answer, time = query.tolist()
        scores = compute_reference_scores(trainer.model, query)
        negatives = np.array(
            [
                score
                for entity, score in enumerate(scores)
                if (subject, relation, entity, time) not in known_facts
            ]
        )
        expected.append(
            1 + (negatives > scores[answer]).sum() + (negatives == scores[answer]).sum() / 2
        )
    ranks = RankingEvaluator(GRAPH.test, GRAPH, trainer.config.evaluation).rank(trainer.model)
    np.testing.assert_array_equal(ranks[::3], expected)


def score_without_facts(model, query, removed_facts):
    keep_mask = ~(GRAPH.train[:, None] == removed_facts).all(axis=2).any(axis=1)
    model = deepcopy(model)
    model.history = replace(model.history, facts=GRAPH.train[keep_mask])
    return compute_all_scores(model, query[None])[0, query[TAIL]]


def test_explanation_facts_lower_score_more_than_random_facts(trainer):
    model, queries, rng = trainer.model, QUERIES[::6].copy(), np.random.default_rng(0)
    queries[:, TAIL] = compute_all_scores(model, queries).argmax(1)
    has_larger_drop = []
    for query, explanation in zip(queries, model.explain(queries, 3), strict=True):
        facts, fractions = map(np.array, zip(*explanation, strict=True))
        assert (
            (np.diff(fractions) <= 0).all() and fractions.min() > 0 and fractions.sum() <= 1 + 1e-9
        )
        control_facts = GRAPH.train[(GRAPH.train[:, [HEAD, TAIL]] == query[HEAD]).any(axis=1)]
        control_facts = control_facts[~(control_facts[:, None] == facts).all(axis=2).any(axis=1)]
        control_facts = rng.permutation(control_facts)[: len(facts)]
        has_larger_drop.append(
            score_without_facts(model, query, facts)
            < score_without_facts(model, query, control_facts)
        )
    assert np.mean(has_larger_drop) >= 0.9


def test_observed_fact_increases_and_explains_score(trainer):
    model, query = deepcopy(trainer.model), GRAPH.test[:1].copy()
    before = compute_all_scores(model, query)[0]
    query[:, TAIL] = before.argmin()
    new_facts = query - [0, 0, 0, 1]
    model.observe(new_facts)
    assert compute_all_scores(model, query)[0, before.argmin()] > before.min()
    np.testing.assert_array_equal(model.explain(query, 1)[0][0][0], new_facts[0])
