"""Evidence extraction: masking, causality and evaluation protocols."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    compute_all_scores,
    make_graph,
    make_random_graph,
    make_small_graph,
    make_trainer,
)

from tkgdist.evaluation.evaluator import RankingEvaluator, compute_metrics
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, both_directions
from tkgdist.models.recurrence.evidence import EvidenceLimits
from tkgdist.models.recurrence.history import History

# Dense, with self-loops and reversed facts, so every limit is reached and every timeline has ties.
FACTS = np.unique(np.random.default_rng(0).integers([7, 3, 7, 12], size=(400, 4)), axis=0)
SMALL_LIMITS = EvidenceLimits(
    candidates=5,
    bridges=3,
    candidate_facts=6,
    subject_facts=9,
    relation_facts=4,
    bridge_facts=5,
    pair_facts=3,
    recency_facts=2,
)


def make_history(facts, causal=False, limits=SMALL_LIMITS):
    return History(facts, 7, 3, 1, causal, limits)


def gather_arrays(history, queries, masked_fact_ids=-1):
    masked_fact_ids = np.broadcast_to(masked_fact_ids, len(queries))
    evidence = history.gather_evidence(*queries[:, [HEAD, RELATION, TIME]].T, masked_fact_ids)
    return [
        evidence.candidates,
        evidence.known_mask,
        evidence.features,
        *evidence.pair,
        *evidence.activity,
    ]


def assert_arrays_equal(first, second):
    for left, right in zip(first, second, strict=True):
        np.testing.assert_array_equal(left, right)


def make_forecasting_graph():
    facts = make_small_graph().all_facts
    boundaries = np.quantile(facts[:, TIME], [0.7, 0.85]).astype(int)
    splits = np.searchsorted(boundaries, facts[:, TIME])
    return make_graph(*(facts[splits == split] for split in range(3)), task="forecasting")


def train_recurrence(graph):
    trainer = make_trainer("recurrence", graph, {"train.epochs": 1, "curriculum.buckets": 1})
    trainer.run(test=False)
    return trainer


@pytest.fixture(scope="module")
def forecasting_trainer():
    return train_recurrence(make_forecasting_graph())


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("limits", [SMALL_LIMITS, EvidenceLimits(32, 16, 32)])
def test_masking_fact_equals_removing_it(causal, limits):
    full_history = make_history(FACTS, causal, limits)
    assert (FACTS[::3, HEAD] == FACTS[::3, TAIL]).any()
    for fact_id in range(0, len(FACTS), 3):
        queries = both_directions(FACTS[[fact_id] * 5], 3)
        reduced_history = make_history(np.delete(FACTS, fact_id, axis=0), causal, limits)
        assert_arrays_equal(
            gather_arrays(full_history, queries, fact_id), gather_arrays(reduced_history, queries)
        )


def test_reversed_fact_is_not_masked():
    history = make_history(np.array([[0, 0, 1, 5], [1, 0, 0, 5], [2, 1, 3, 5]]))
    evidence = history.gather_evidence(*np.array([[0], [0], [5], [0]]))
    assert (evidence.candidates[0, 0], evidence.pair.counts[0, 0], evidence.known_mask[0, 0]) == (
        1,
        1,
        False,
    )


@pytest.mark.parametrize("causal", [False, True])
def test_kernel_matches_python_for_any_thread_count(causal, monkeypatch):
    history, queries = make_history(FACTS, causal), both_directions(FACTS[::20], 3)
    uncompiled = [gather_arrays(history, query[None]) for query in queries]
    for thread_count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        assert_arrays_equal(
            gather_arrays(history, queries), map(np.concatenate, zip(*uncompiled, strict=True))
        )


def test_forecast_reads_only_earlier_facts():
    for time in range(1, 15):
        queries = both_directions(FACTS[::9], 3)
        queries[:, TIME] = time
        earlier_history = make_history(FACTS[FACTS[:, TIME] < time], causal=True)
        assert_arrays_equal(
            gather_arrays(make_history(FACTS, causal=True), queries),
            gather_arrays(earlier_history, queries),
        )


def test_scores_are_independent_of_test_facts():
    graph = make_small_graph()
    modified_graph = replace(graph, test=graph.test[:, [TAIL, RELATION, HEAD, TIME]][::2])
    queries = both_directions(graph.test, len(graph.relations))
    np.testing.assert_array_equal(
        *(
            compute_all_scores(train_recurrence(variant).model, queries)
            for variant in (graph, modified_graph)
        )
    )


def test_random_graph_mrr_matches_uniform_ranking():
    graph = make_random_graph()
    mrr = make_trainer("recurrence", graph, {"train.negatives": "all"}).run().summary["test"]["mrr"]
    assert mrr == pytest.approx(np.mean(1 / np.arange(1, 61)), abs=0.012)


def test_scores_are_independent_of_later_facts(forecasting_trainer):
    graph, model = forecasting_trainer.graph, forecasting_trainer.model
    cutoff_time = int(np.median(graph.test[:, TIME]))
    queries = both_directions(graph.all_facts, len(graph.relations))
    held_out = np.concatenate([graph.valid, graph.test])
    modified_facts = held_out.copy()
    is_later = modified_facts[:, TIME] >= cutoff_time
    modified_facts[is_later, TAIL] = (modified_facts[is_later, TAIL] + 1) % len(graph.entities)
    scores = []
    for facts in (held_out, modified_facts):
        with model.observing(facts):
            scores.append(compute_all_scores(model, queries))
    is_equal = (scores[0] == scores[1]).all(axis=1)
    assert (
        is_equal[queries[:, TIME] <= cutoff_time].all()
        and not is_equal[queries[:, TIME] > cutoff_time].all()
    )


def compute_test_ranks(protocol, trainer):
    settings = replace(trainer.config.evaluation, protocol=protocol)
    return RankingEvaluator(trainer.graph.test, trainer.graph, settings).rank(trainer.model)


@pytest.mark.parametrize(
    "protocol, split, observed_splits",
    [
        ("multi-step", "valid", []),
        ("multi-step", "test", ["valid"]),
        ("single-step", "valid", ["valid"]),
        ("single-step", "test", ["valid", "test"]),
        ("train-only", "test", []),
    ],
)
def test_protocol_selects_observed_facts(forecasting_trainer, protocol, split, observed_splits):
    graph, model = forecasting_trainer.graph, deepcopy(forecasting_trainer.model)
    facts, settings = getattr(graph, split), forecasting_trainer.config.evaluation
    actual = RankingEvaluator(facts, graph, replace(settings, protocol=protocol), split).rank(model)
    for name in observed_splits:
        model.observe(getattr(graph, name))
    expected = RankingEvaluator(facts, graph, replace(settings, protocol="train-only")).rank(model)
    np.testing.assert_array_equal(actual, expected)


def test_ranking_restores_history(forecasting_trainer):
    before, single_step, after = (
        compute_test_ranks(protocol, forecasting_trainer)
        for protocol in ("multi-step", "single-step", "multi-step")
    )
    np.testing.assert_array_equal(before, after)
    assert compute_metrics(single_step)["mrr"] > compute_metrics(before)["mrr"]


def test_completion_never_reads_held_out_facts():
    trainer = train_recurrence(make_small_graph())
    np.testing.assert_array_equal(
        *(compute_test_ranks(protocol, trainer) for protocol in ("multi-step", "single-step"))
    )


def test_merge_facts_removes_duplicates():
    merged = make_history(FACTS[:50]).merge_facts(np.concatenate([FACTS[40:60], FACTS[55:60]]))
    np.testing.assert_array_equal(merged.facts, FACTS[:60])
