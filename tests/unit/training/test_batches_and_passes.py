import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EXACT,
    PaddedContext,
    get_first_batch,
    get_first_gradients,
    make_graph,
    make_small_graph,
    make_trainer,
)

from tkgdist.config.schema import TrainerConfig, TrainSettings
from tkgdist.curriculum.schedule import Stage
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.sampler import StageSampler


@settings(max_examples=150, deadline=None)
@given(
    ticks=st.lists(st.integers(0, 9), min_size=2, max_size=200),
    pass_count=st.floats(0, 5),
    batch_size=st.integers(1, 300),
    group_size=st.integers(1, 40),
)
def test_sampler_covers_budget_evenly_in_single_tick_groups(
    ticks, pass_count, batch_size, group_size
):
    ticks, admitted_ids = np.array(ticks), np.arange(1, len(ticks), 2)
    sample_count = round(pass_count * len(admitted_ids))
    config = TrainerConfig(train=TrainSettings(batch_size=batch_size, group_size=group_size))
    sampler = StageSampler(
        Stage(1, len(admitted_ids), sample_count, 1.0, 1.0), admitted_ids, ticks, config
    )
    sample_counts = np.zeros(len(ticks), dtype=int)
    for pass_index in range(len(sampler)):
        facts, valid_mask = sampler[pass_index].get_steps(0, len(sampler[pass_index].groups))
        assert (ticks[facts] == ticks[facts[..., :1]]).all()
        assert valid_mask.any(axis=(1, 2)).all() and facts.shape[-1] <= group_size
        np.add.at(sample_counts, facts[valid_mask], 1)
    assert sample_counts[admitted_ids].sum() == sample_counts.sum() == sample_count
    assert np.ptp(sample_counts[admitted_ids]) <= 1


@given(group_count=st.integers(1, 50), world_size=st.integers(1, 12))
def test_local_slices_partition_groups(group_count, world_size):
    shards = [
        range(group_count)[
            DistributedContext(world_size=world_size).get_local_slice(group_count, rank)
        ]
        for rank in range(world_size)
    ]
    assert [group for shard in shards for group in shard] == list(range(group_count))
    assert np.ptp([len(shard) for shard in shards]) <= 1


class NoCollectivesContext(DistributedContext):
    """Computes one rank's shard of a step without collectives."""

    is_single_process = True


@pytest.mark.parametrize("name", ["de-simple", "tntcomplex"])
@pytest.mark.parametrize("world_size", [3, 12])
def test_shard_gradients_sum_to_single_process_gradients(name, world_size):
    expected_gradients = get_first_gradients(make_trainer(name, None, EXACT))
    shards = [
        get_first_gradients(
            make_trainer(
                name, None, EXACT, context=NoCollectivesContext(rank=rank, world_size=world_size)
            )
        )
        for rank in range(world_size)
    ]
    for table, expected in expected_gradients.items():
        total = sum(shard[table] for shard in shards)
        np.testing.assert_allclose(total, expected, atol=1e-5 * abs(expected).max())


def test_padding_does_not_change_gradients():
    trimmed = get_first_gradients(make_trainer(values=EXACT))
    padded = get_first_gradients(make_trainer(values=EXACT, context=PaddedContext()))
    for table, gradient in padded.items():
        np.testing.assert_allclose(gradient, trimmed[table], atol=1e-5 * abs(gradient).max())


def test_negative_distribution_and_bias_follow_admitted_facts():
    graph = make_graph([(0, 0, 1, t) for t in range(15)] + [(2, 0, 3, t) for t in range(50)])
    values = {"train.negatives": 3, "train.answer_correction": 0.5}
    builder, shape = make_trainer(graph=graph, values=values).batch_builder, (5000, 1, 1)
    builder.admit(np.arange(15))
    sampling_probabilities = torch.tensor([8.0, 8, 1, 1]) / 18  # (facts + 1) ** 0.75
    inclusion_probabilities = 1 - (1 - sampling_probabilities) ** 3
    frequencies, corrected_frequencies = torch.zeros(4), torch.zeros(4)
    for batch in builder.build(np.zeros(shape, dtype=int), np.ones(shape, dtype=bool), 0):
        frequencies[batch.negatives] += 1 / 5000
        corrected_frequencies[batch.negatives] += batch.negative_bias.exp() / 5000
    torch.testing.assert_close(
        batch.positive_bias.flatten(), -0.5 * inclusion_probabilities[:2].log()
    )
    torch.testing.assert_close(frequencies, inclusion_probabilities, rtol=0.1, atol=0)
    torch.testing.assert_close(corrected_frequencies, torch.ones(4), rtol=0.1, atol=0)


def test_temperature_scales_gradients():
    trainer = make_trainer(graph=make_small_graph(), values=EXACT)
    batch, row_gradients = get_first_batch(trainer), []
    for temperature in (1.0, 0.25):
        trainer.train_step.start_stage(temperature, 64)
        row_gradients.append(trainer.train_step.compute_gradients(batch)[1])
    torch.testing.assert_close(row_gradients[1], row_gradients[0] / 4)
