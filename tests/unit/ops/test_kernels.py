"""The CPU kernels at boundary sizes and extreme values, and against the torch dispatch_path."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import EMBEDDING_MODELS, EXACT, get_first_gradients, make_trainer

from tkgdist.ops.add_rows import accumulate_rows
from tkgdist.ops.dispatch import disable_kernels
from tkgdist.ops.log_sum_exp import log_sum_exp_excluding
from tkgdist.ops.rank_counts import count_ranks
from tkgdist.ops.sinusoid_sums import split_and_sum_sinusoids


@pytest.fixture(params=["kernel", "torch"])
def dispatch_path(request):
    with disable_kernels() if request.param == "torch" else nullcontext():
        yield


@pytest.mark.parametrize("dim", [1, 15, 16, 17, 48])
def test_sinusoid_sums_are_accurate_at_large_angles(dim):
    generator = torch.Generator().manual_seed(dim)
    rows = torch.rand(5, 2 + 6 * dim, generator=generator) * 2 - 1
    times = torch.tensor([[[0, 1]], [[31, -500]]])
    results = []
    for table in (rows.clone().requires_grad_(), rows.double().requires_grad_()):
        static, sums = split_and_sum_sinusoids(table, times, dim)
        (static.sum() + sums.square().sum()).backward()
        results.append((sums.detach().double(), table.grad.double()))
    torch.testing.assert_close(results[0][0], results[1][0], atol=1e-4, rtol=0)
    torch.testing.assert_close(results[0][1], results[1][1], atol=0.1, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("column_count", [2, 16, 17, 100])
def test_log_sum_exp_excludes_one_column(dtype, column_count, dispatch_path):
    generator = torch.Generator().manual_seed(column_count)
    scores = (100 * torch.randn(column_count + 1, column_count, generator=generator)).to(dtype)
    bias, excluded = torch.randn(column_count, generator=generator), torch.arange(-1, column_count)
    log_sums, _ = log_sum_exp_excluding(scores[None], bias, excluded[None])
    logits = (scores + bias).masked_fill(
        torch.arange(column_count) == excluded[:, None], -torch.inf
    )
    torch.testing.assert_close(log_sums[0], logits.logsumexp(-1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", [0, 19])
def test_log_sum_exp_propagates_non_finite_scores(value, column, dispatch_path):
    scores = torch.zeros(1, 1, 20)
    scores[0, 0, column] = value
    log_sums, _ = log_sum_exp_excluding(scores, torch.zeros(20), torch.tensor([[-1]]))
    assert not log_sums.isfinite().any()


@pytest.mark.parametrize("name", EMBEDDING_MODELS)
@pytest.mark.parametrize("negatives", [1, 12, "all"])
def test_torch_path_matches_kernel_gradients(name, negatives):
    values = {**EXACT, "train.negatives": negatives}
    expected = get_first_gradients(make_trainer(name, None, values))
    with disable_kernels():
        actual = get_first_gradients(make_trainer(name, None, values))
    for table, gradient in actual.items():
        np.testing.assert_allclose(gradient, expected[table], atol=1e-4 * abs(gradient).max())


@pytest.mark.parametrize("name", ["de-simple", "atise"])
def test_gradients_are_independent_of_thread_count(name):
    original_thread_count, results = torch.get_num_threads(), []
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            results.append(get_first_gradients(make_trainer(name, None, EXACT)))
    finally:
        torch.set_num_threads(original_thread_count)
    for table, gradient in results[0].items():
        np.testing.assert_allclose(results[1][table], gradient, atol=1e-5 * abs(gradient).max())


def test_accumulate_rows_sums_repeated_indices(dispatch_path):
    generator = torch.Generator().manual_seed(0)
    output, rows = torch.randn(40, 19, generator=generator), torch.randn(
        90, 19, generator=generator
    )
    indices = torch.randint(40, (9, 10), generator=generator)
    expected = output.index_add(0, indices.flatten(), rows)
    accumulate_rows(output, indices, rows)
    torch.testing.assert_close(output, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_count_ranks_counts_higher_equal_and_non_finite_scores(dtype, dispatch_path):
    scores = torch.tensor([[-1, -2, -2, -3], [np.nan, np.inf, -np.inf, 0]], dtype=dtype)
    targets = torch.tensor([-2, 0], dtype=dtype)
    assert count_ranks(scores, targets).tolist() == [[1, 1], [2, 1], [0, 3]]
