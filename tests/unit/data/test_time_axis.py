import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tkgdist.graph import TimeAxis

DAYS = np.repeat(np.arange(18_628, 18_993), 40)


@pytest.mark.parametrize("outliers", [[2_932_896], [0], [-719_162, 19_400], [2_932_896] * 2000])
def test_outlying_times_do_not_change_the_axis(outliers):
    actual = TimeAxis.from_density("day", np.append(DAYS, outliers))
    assert actual == TimeAxis("day", 18_628, 18_992)


def test_outlier_does_not_change_the_stride():
    assert TimeAxis.from_density("integer", np.append(DAYS * 86_400, 1)).stride == 86_400


@pytest.mark.parametrize(
    "times", [np.append(DAYS, DAYS[:4000] + 3000), np.array([0] * 50 + [900, 901] * 50)]
)
def test_distant_period_with_many_facts_is_kept(times):
    axis = TimeAxis.from_density("day", times)
    assert (axis.first, axis.last) == (times.min(), times.max())


def test_unix_seconds_get_about_the_resolution_of_days():
    seconds = np.random.default_rng(0).integers(365 * 86_400, size=6400)
    time_step = TimeAxis.from_density("integer", seconds).get_time_step(5000)
    assert 0.8 * 86_400 < time_step < 1.2 * 86_400


@given(st.lists(st.integers(-(2**61), 2**61) | st.integers(0, 300), min_size=1, max_size=400))
def test_axis_covers_most_facts_with_trainable_ticks(times):
    times = np.array(times)
    axis = TimeAxis.from_density("integer", times)
    inliers = times[(axis.first <= times) & (times <= axis.last)]
    assert len(inliers) >= len(times) / 2
    assert len(np.unique(axis.to_steps(inliers) // axis.min_time_step)) <= max(16, len(times) // 16)
