"""Assignment of facts to stages, for every measure."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tkgdist.config.schema import CurriculumSettings
from tkgdist.curriculum.assignment import DifficultyScorer, StageAssignment, get_scored_stages
from tkgdist.curriculum.measures import MEASURES
from tkgdist.curriculum.neighbourhoods import TrainingGraph
from tkgdist.curriculum.schedule import plan_stages
from tkgdist.errors import RunError
from tkgdist.graph import both_directions

ENTITY_COUNT = 40


def make_random_graph(count=300, seed=0, **values):
    rng = np.random.default_rng(seed)
    heads, tails = (rng.random((2, count)) ** 2 * ENTITY_COUNT).astype(int)
    facts = np.stack([heads, rng.integers(3, size=count), tails, np.arange(count)], axis=1)
    return TrainingGraph(facts, ENTITY_COUNT, 3, CurriculumSettings(**values), seed)


def make_random_sphere(graph, seed=0):
    return graph.build_sphere(np.random.default_rng(seed).normal(size=(ENTITY_COUNT, 4)), 1.0)


@settings(max_examples=150, deadline=None, database=None)
@given(
    name=st.sampled_from(sorted(MEASURES)),
    buckets=st.integers(1, 7),
    extra_facts=st.integers(0, 60),
    epochs=st.floats(0.01, 50),
    growth=st.floats(0, 5),
    seed=st.integers(0, 1000),
)
def test_every_fact_is_admitted_exactly_once(name, buckets, extra_facts, epochs, growth, seed):
    count = buckets + extra_facts
    graph = make_random_graph(count, seed, difficulty=name, buckets=buckets, growth=growth)
    stages = plan_stages(count, epochs, graph.settings)
    assert sum(stage.sample_count for stage in stages) == max(1, round(epochs * count))
    assert min(stage.sample_count for stage in stages) >= 0

    assignment, scorer = StageAssignment.from_single_stage(count), DifficultyScorer(graph)
    admitted_ids, admission_order = set(), []
    for index, stage in enumerate(stages):
        if stage in get_scored_stages(stages, name):
            difficulty = scorer.score(
                assignment.get_pending_ids(stage), make_random_sphere(graph, index)
            )
            assignment.assign(stages[index:], difficulty, graph)
        current_ids = set(assignment.get_admitted_ids(stage).tolist())
        assert len(current_ids) == stage.fact_count
        if stage.number > 0:
            assert admitted_ids <= current_ids
            admission_order += current_ids - admitted_ids
            admitted_ids = current_ids
    assert sorted(admission_order) == list(range(count))


def assign_stages(difficulty, graph):
    assignment = StageAssignment.from_single_stage(len(graph.facts))
    assignment.assign(plan_stages(len(graph.facts), 10, graph.settings), difficulty, graph)
    return assignment


def test_easiest_facts_are_admitted_first():
    graph = make_random_graph(6, difficulty="degree", buckets=3)
    assignment = assign_stages(np.array([5.0, 0, 3, 1, 4, 2]), graph)
    assert assignment.fact_stages.tolist() == [3, 1, 2, 1, 3, 2]
    assert assignment.stage_statistics["2"]["difficulty"] == [2, 2.25, 2.5, 2.75, 3]


def test_core_uses_minimum_degree():
    pairs = [(0, 1), (1, 0), (0, 1), (0, 2), (2, 3), (0, 4)]  # 5, 3, 2, 1 and 1 facts
    facts = np.array([(head, 0, tail, time) for time, (head, tail) in enumerate(pairs)])
    scorer = DifficultyScorer(TrainingGraph(facts, 5, 1, CurriculumSettings(difficulty="core"), 0))
    np.testing.assert_allclose(scorer.score(np.arange(6), None), -np.log1p([3, 3, 3, 2, 1, 1]))


def test_tie_breaking_depends_on_seed_not_row_order():
    graph = make_random_graph(difficulty="degree", buckets=3)
    equal_difficulty = np.zeros(len(graph.facts))
    expected = assign_stages(equal_difficulty, graph).fact_stages
    graph.facts = graph.facts[::-1]
    assert np.array_equal(assign_stages(equal_difficulty, graph).fact_stages, expected[::-1])
    graph.seed += 1
    assert not np.array_equal(assign_stages(equal_difficulty, graph).fact_stages, expected[::-1])


@pytest.mark.parametrize(
    ("name", "expected"), [("sphere", [1, 2, 3]), ("degree", [1]), ("unordered", [])]
)
def test_only_embedding_measures_rescore(name, expected):
    stages = plan_stages(100, 10, CurriculumSettings(buckets=4, difficulty=name))
    assert [stage.number for stage in get_scored_stages(stages, name)] == expected


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("name", MEASURES)
def test_scores_do_not_depend_on_sharding(name, hops):
    graph = make_random_graph(difficulty=name, hops=hops, neighbour_cap=10)
    facts, sphere = both_directions(graph.facts, graph.relation_count), make_random_sphere(graph)
    expected = MEASURES[name](graph).difficulty(facts, sphere)
    assert len(set(expected.tolist())) > 5
    shuffled = np.random.default_rng(1).permutation(len(facts))
    for shard in np.split(shuffled, [1, 8, 200]):
        assert np.array_equal(
            MEASURES[name](graph).difficulty(facts[shard], sphere), expected[shard]
        )


@pytest.mark.parametrize("scores", [np.zeros(3), np.full(600, np.nan)])
def test_invalid_measure_output_is_rejected(scores, monkeypatch):
    monkeypatch.setattr(MEASURES["degree"], "difficulty", lambda *_: scores)
    with pytest.raises(RunError, match="one finite number per fact"):
        DifficultyScorer(make_random_graph(difficulty="degree")).score(np.arange(300), None)
