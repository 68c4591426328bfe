from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ranking_reference import FACT_LISTS, compute_reference_ranks
from support import make_graph, make_small_graph

from tkgdist.config.schema import EvaluationSettings
from tkgdist.evaluation.baseline import CountBaseline
from tkgdist.evaluation.evaluator import RankingEvaluator
from tkgdist.graph import both_directions


def compute_reference_scores(graph, evidence, baseline):
    relation_count, scores = len(graph.relations), []
    for subject, relation, _, time in both_directions(graph.test, relation_count):
        recurrence, counts = np.zeros((2, len(graph.entities)))
        for s, r, o, t in both_directions(evidence, relation_count):
            if r == relation and (graph.task == "completion" or t < time):
                counts[o] += 1
                recurrence[o] += (s == subject) * 2 ** (-abs(time - t) / baseline.half_life)
        scores.append(recurrence + baseline.frequency_weight * counts / max(counts.sum(), 1))
    return np.round(scores, 10)


@pytest.mark.parametrize(
    "task, protocol, split_count",
    [
        ("completion", "single-step", 1),
        ("forecasting", "multi-step", 2),
        ("forecasting", "single-step", 3),
    ],
)
@settings(max_examples=60, deadline=None)
@given(
    splits=st.tuples(FACT_LISTS, FACT_LISTS, FACT_LISTS),
    filter=st.sampled_from(["time-aware", "static", "raw"]),
    ties=st.sampled_from(["mean", "optimistic", "pessimistic"]),
    frequency_weight=st.sampled_from([0.0013, 1.7, 977.0]),
)
def test_baseline_ranks_match_float64_reference(
    task, protocol, split_count, splits, filter, ties, frequency_weight
):
    graph = make_graph(*(sorted(set(split)) for split in splits), task=task)
    config = EvaluationSettings(filter=filter, ties=ties, protocol=protocol)
    evidence = np.concatenate([graph.train, graph.valid, graph.test][:split_count])
    baseline = CountBaseline(1.3, frequency_weight)
    expected = compute_reference_ranks(
        graph, compute_reference_scores(graph, evidence, baseline), config
    )
    assert (
        baseline.compute_ranks(RankingEvaluator(graph.test, graph, config), graph).tolist()
        == expected
    )


def test_parameters_do_not_depend_on_test_facts():
    graph, config = make_small_graph(), EvaluationSettings(filter="raw")
    modified_graph = replace(graph, test=graph.test[:, [2, 1, 0, 3]])
    assert CountBaseline.fit(graph, config) == CountBaseline.fit(modified_graph, config)
