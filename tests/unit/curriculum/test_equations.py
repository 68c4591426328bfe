"""The paper's equations, against explicit expected values."""

import numpy as np
import pytest

from tkgdist.config.schema import CurriculumSettings
from tkgdist.curriculum.assignment import DifficultyScorer
from tkgdist.curriculum.measures import SphereFraction
from tkgdist.curriculum.neighbourhoods import Sphere, TrainingGraph
from tkgdist.curriculum.schedule import compute_passes, compute_temperature, plan_stages
from tkgdist.errors import UserError

# 1 - 0 - 2 - 3, with 0 - 1 three times. Entity 4 has only a self-loop, and 5 has no fact.
FACTS = np.array(
    [[0, 0, 1, 0], [0, 0, 1, 1], [1, 1, 0, 30], [0, 0, 2, 0], [2, 1, 3, 0], [4, 0, 4, 0]]
)
# The cosine distances are 0.5 for 0-1, 1 for 0-2, 0.134 for 1-2, 0.5 for 2-3 and 1.866 for 0-3.
ANGLES = np.radians([0, 60, 90, 150, 0, 0])
VECTORS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def make_paper_settings(**overrides):
    values = {"buckets": 3, "difficulty": "sphere", "growth": 0.5, "temperature": True}
    return CurriculumSettings(**values | overrides)


def make_training_graph(**overrides):
    return TrainingGraph(FACTS, 6, 2, make_paper_settings(**overrides), seed=0)


def compute_difficulties(name, sphere=None, **overrides):
    return DifficultyScorer(make_training_graph(difficulty=name, **overrides)).score(
        np.arange(len(FACTS)), sphere
    )


@pytest.mark.parametrize(
    ("hops", "radius", "expected_fractions"),
    [
        (1, 0.75, [1 / 2, 1, 1 / 2, 1, 0, 0]),
        (1, 0.25, [0, 0, 0, 0, 0, 0]),
        (1, 1.5, [1, 1, 1, 1, 0, 0]),
        (2, 0.75, [1 / 3, 1, 2 / 3, 1 / 2, 0, 0]),
    ],
)
def test_eq_1_to_3_fraction_of_neighbours_in_sphere(hops, radius, expected_fractions):
    difficulty = SphereFraction(make_training_graph(hops=hops)).compute_entity_difficulty(
        np.arange(6), Sphere(VECTORS, radius)
    )
    assert 1 - difficulty == pytest.approx(expected_fractions)


def test_eq_1_ignores_vector_norms():
    sphere = make_training_graph(radius=0.75).build_sphere(
        VECTORS * np.array([[9], [0.1], [2], [3], [1], [0]]), 1.0
    )
    inside_mask = sphere.contains(np.array([0, 0, 2, 0]), np.array([1, 2, 3, 5]))
    assert inside_mask.tolist() == [True, False, True, False]


def test_eq_4_scales_radius_or_quantile():
    assert [
        stage.radius_fraction for stage in plan_stages(60, 10, make_paper_settings(warmup=0))
    ] == pytest.approx([1, 0.75, 0.25])
    assert make_training_graph(radius=0.8).build_sphere(VECTORS, 0.75).radius == pytest.approx(0.6)
    # From both ends of each edge, the distances are 0.5 four times and 1 twice.
    radii = [
        make_training_graph(radius_quantile=1).build_sphere(VECTORS, fraction).radius
        for fraction in (1, 0.7, 0.5)
    ]
    assert radii == pytest.approx([1, 0.75, 0.5])


def test_eq_5_is_clamped_half_cosine():
    assert [compute_temperature(n, make_paper_settings()) for n in range(5)] == pytest.approx(
        [0, 0.25, 0.75, 1, 1]
    )
    narrow_settings = make_paper_settings(temperature_min=0.2, temperature_max=0.6)
    assert [compute_temperature(n, narrow_settings) for n in range(4)] == pytest.approx(
        [0.2, 0.3, 0.5, 0.6]
    )


def test_eq_6_averages_head_and_tail():
    difficulty = compute_difficulties("sphere", Sphere(VECTORS, 0.75))
    assert difficulty == pytest.approx([0.25, 0.25, 0.25, 0.5, 0.25, 1])


def test_eq_7_warmup_uses_stage_1_temperature():
    temperatures = [stage.temperature for stage in plan_stages(60, 10, make_paper_settings())]
    assert temperatures == pytest.approx([0.25, 0.25, 0.75, 1])


def test_disabled_temperature_keeps_radius_and_scale():
    stages = plan_stages(60, 10, make_paper_settings(temperature=False))
    assert {(stage.temperature, stage.radius_fraction) for stage in stages} == {(1, 1)}


def test_eq_8_passes_grow_linearly():
    # 6 passes over a third, 9 over two thirds and 12 over all are 2 + 6 + 12 epochs.
    assert compute_passes(20, make_paper_settings()) == pytest.approx([6, 9, 12])
    assert compute_passes(20, make_paper_settings(pacing="uniform")) == pytest.approx([10, 10, 10])
    stages = plan_stages(60, 21, make_paper_settings())
    assert [(s.number, s.fact_count, s.sample_count) for s in stages] == [
        (0, 60, 60),
        (1, 20, 120),
        (2, 40, 360),
        (3, 60, 720),
    ]


@pytest.mark.parametrize("buckets", [2, 3, 5, 40])
@pytest.mark.parametrize("growth", [0, 0.5, 3])
def test_eq_13_sums_to_budget(buckets, growth):
    min_passes, second_passes, *_ = compute_passes(
        300, make_paper_settings(buckets=buckets, growth=growth)
    )
    increment = second_passes - min_passes
    assert increment == pytest.approx(growth * min_passes)
    assert (buckets + 1) / 2 * (min_passes + (2 * buckets - 2) * increment / 3) == pytest.approx(
        300
    )


def test_degree_counts_facts():
    counts = np.array([[4, 3], [4, 3], [3, 4], [4, 2], [2, 1], [2, 2]])
    assert compute_difficulties("degree") == pytest.approx(-np.log1p(counts).mean(axis=1))


def test_reach_counts_distinct_neighbours():
    counts = np.array([[3, 2], [3, 2], [2, 3], [3, 3], [3, 2], [0, 0]])
    assert compute_difficulties("reach", hops=2) == pytest.approx(-np.log1p(counts).mean(axis=1))


def test_support_counts_facts_inside_the_sphere():
    counts = np.array([[3, 3], [3, 3], [3, 3], [3, 1], [1, 1], [2, 2]])
    difficulty = compute_difficulties("support", Sphere(VECTORS, 0.75))
    assert difficulty == pytest.approx(-np.log1p(counts).mean(axis=1))


def test_one_bucket_is_plain_training():
    (stage,) = plan_stages(60, 2.5, make_paper_settings(buckets=1))
    assert (stage.fact_count, stage.sample_count, stage.temperature) == (60, 150, 1)


def test_auto_warmup_is_at_most_half_of_budget():
    assert plan_stages(60, 1, make_paper_settings())[0].sample_count == 30


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"buckets": 61}, "only 60 training facts"),
        ({"warmup": 10}, "must be less than train.epochs"),
    ],
)
def test_infeasible_schedule_is_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        plan_stages(60, 10, make_paper_settings(**overrides))
