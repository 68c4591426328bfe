import pytest

from tkgdist.experiments.time_to_target import (
    ArmTimings,
    compute_mean_and_sd,
    find_time_to_target,
    format_conclusion,
)


def make_curve(*scores, epoch_seconds=10):
    return [
        {"epoch": n, "seconds": epoch_seconds * n, "valid_mrr": s} for n, s in enumerate(scores, 1)
    ]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ((0.1, 0.4, 0.6, 0.7), (30, 3)),
        ((0.1, 0.5, 0.6), (20, 2)),
        ((0.1, 0.55, 0.3, 0.6), (20, 2)),
        ((0.1, 0.4, 0.4999), None),
        ((), None),
    ],
    ids=["rises", "touches", "falls after the target", "misses", "empty"],
)
def test_first_record_at_target_is_found(scores, expected):
    assert find_time_to_target([make_curve(*scores)], 0.5) == expected


def test_time_to_target_is_the_minimum_over_budgets():
    curves = [
        make_curve(0.4),
        make_curve(0.1, 0.5, epoch_seconds=10),
        make_curve(0.1, 0.2, 0.5, epoch_seconds=5),
    ]
    assert find_time_to_target(curves, 0.5) == (15, 3)
    assert find_time_to_target(curves, 0.9) is None


def test_mean_is_none_if_any_seed_missed():
    assert compute_mean_and_sd([1, 3]) == (2, pytest.approx(2**0.5))
    assert compute_mean_and_sd([1]) == (1, None)
    assert compute_mean_and_sd([1, None]) == (None, None)


@pytest.mark.parametrize(
    ("plain", "curriculum", "expected"),
    [
        (
            [20, 21, 19],
            [10, 11, 9],
            "curriculum won: it reached validation MRR 0.5000 in 10.0 s, 50%",
        ),
        ([10, 11, 9], [20, 21, 19], "plain won"),
        ([20, 9, 15], [10, 18, 14], "The seeds cannot tell the arms apart"),
        ([20], [10], "One seed cannot tell the arms apart"),
        ([29, 30], [None, None], "ahead of curriculum, which missed it on 2 of 2 seeds."),
        ([25, 26, 24], [1, None, 1], "cannot tell the arms apart: plain reached"),
        ([29, None, 29], [90, 91, 90], "cannot tell the arms apart: curriculum reached"),
        ([20, None], [None, 10], "No arm reached validation MRR 0.5000 on every seed"),
    ],
)
def test_conclusion_requires_a_significant_difference(plain, curriculum, expected):
    arms = {"plain": plain, "curriculum": curriculum}
    timings = [ArmTimings(name, seconds, [30] * len(seconds)) for name, seconds in arms.items()]
    assert expected in format_conclusion(timings, 0.5)
