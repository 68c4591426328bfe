import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ranking_reference import FACT_LISTS, compute_reference_ranks
from support import (
    MODEL_NAMES,
    compute_all_scores,
    make_graph,
    make_random_graph,
    make_small_graph,
    make_trainer,
)

from tkgdist.config.schema import EvaluationSettings, ModelSettings
from tkgdist.errors import RunError
from tkgdist.evaluation.evaluator import RankingEvaluator, compute_metrics, select_evaluated_facts
from tkgdist.graph import both_directions
from tkgdist.models import Model, Question


class LookupModel(Model):
    """Reads its scores from a table [subject, directed relation, time, candidate]."""

    def __init__(self, graph, table):
        super().__init__(graph, ModelSettings())
        shape = self.entity_count, 2 * self.relation_count, 100, self.entity_count
        self.table = torch.tensor(table, dtype=torch.float32).expand(shape)

    def ticks(self, time):
        return time

    def ask(self, subjects, queries):
        return Question(self.table[queries.subject, queries.relation, queries.time])

    def score(self, question, queries, candidates):
        return question.vectors[..., candidates.ids]


@pytest.mark.parametrize("filter", ["time-aware", "static", "raw"])
@pytest.mark.parametrize("ties", ["mean", "optimistic", "pessimistic"])
@settings(max_examples=25, deadline=None)
@given(train=FACT_LISTS, valid=FACT_LISTS, test=FACT_LISTS, seed=st.integers(0, 99))
def test_ranks_match_reference(filter, ties, train, valid, test, seed):
    graph, config = make_graph(train, valid, test), EvaluationSettings(filter=filter, ties=ties)
    entity_count, relation_count = len(graph.entities), len(graph.relations)
    shape = entity_count, 2 * relation_count, 100, entity_count
    table = np.random.default_rng(seed).integers(3, size=shape)
    subject, relation, _, time = both_directions(graph.test, relation_count).T
    expected = compute_reference_ranks(graph, table[subject, relation, time], config)
    assert (
        RankingEvaluator(graph.test, graph, config).rank(LookupModel(graph, table)).tolist()
        == expected
    )


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_ranks_match_reference(name):
    graph, config = make_small_graph(), EvaluationSettings()
    model, evaluator = make_trainer(name, graph).model, RankingEvaluator(graph.test, graph, config)
    expected = compute_reference_ranks(graph, compute_all_scores(model, evaluator.queries), config)
    assert evaluator.rank(model).tolist() == expected


@pytest.mark.parametrize("ties, rank", [("mean", 30.5), ("optimistic", 1), ("pessimistic", 60)])
def test_constant_scores_follow_tie_policy(ties, rank):
    graph = make_random_graph(entities=60, facts=400)
    evaluator = RankingEvaluator(graph.test, graph, EvaluationSettings(filter="raw", ties=ties))
    assert set(evaluator.rank(LookupModel(graph, 0.25))) == {rank}
    assert EvaluationSettings().ties == "mean"


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("entity", [0, 1, 2], ids=["negative", "filtered", "target"])
def test_non_finite_score_raises(value, entity):
    graph = make_graph([(3, 0, 1, 0)], test=[(3, 0, 2, 0)])
    model = LookupModel(graph, np.where(np.arange(4) == entity, value, 1.0))
    with pytest.raises(RunError, match="NaN or infinite score"):
        compute_metrics(RankingEvaluator(graph.test, graph, EvaluationSettings()).rank(model))


def test_shard_ranks_sum_to_full_ranks():
    graph = make_random_graph()
    model = LookupModel(graph, np.random.default_rng(0).random((60, 1, 1, 60)))
    evaluator = RankingEvaluator(graph.test, graph, EvaluationSettings())
    shards = np.array([evaluator.rank(model, index, 3) for index in range(3)])
    assert shards.any(axis=1).all()
    np.testing.assert_array_equal(shards.sum(axis=0), evaluator.rank(model))


def test_hits_at_k_includes_rank_k():
    assert compute_metrics(np.array([1, 1.5, 3, 10, 20])) == pytest.approx(
        {"mrr": 2.15 / 5, "hits_at_1": 0.2, "hits_at_3": 0.6, "hits_at_10": 0.8}
    )


def test_valid_sample_is_deterministic_and_test_split_is_complete():
    graph, config = make_random_graph(), EvaluationSettings(valid_facts=50)
    sample = select_evaluated_facts(graph, "valid", config)
    assert len(set(map(tuple, sample)) & set(map(tuple, graph.valid))) == len(sample) == 50
    np.testing.assert_array_equal(
        sample, select_evaluated_facts(make_random_graph(), "valid", config)
    )
    np.testing.assert_array_equal(select_evaluated_facts(graph, "test", config), graph.test)
