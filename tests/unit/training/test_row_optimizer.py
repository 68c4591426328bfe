from contextlib import nullcontext

import pytest
import torch

from tkgdist.ops.dispatch import disable_kernels
from tkgdist.training.optimizer import OPTIMIZERS, RowOptimizer

REFERENCES = {"adagrad": torch.optim.Adagrad, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}


@pytest.fixture(autouse=True, params=["kernel", "torch"])
def dispatch_path(request):
    with disable_kernels() if request.param == "torch" else nullcontext():
        yield


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_step_matches_torch_optim_and_updates_only_selected_rows(name):
    generator = torch.Generator().manual_seed(0)
    table, rows = torch.randn(6, 19, generator=generator), torch.tensor([1, 4, 5])
    expected, parameter = table.clone(), table[rows].requires_grad_()
    optimizer, reference = RowOptimizer(table, OPTIMIZERS[name]), REFERENCES[name](
        [parameter], lr=0.1
    )
    for step in range(1, 6):
        parameter.grad = torch.randn(3, 19, generator=generator)
        optimizer.step(
            parameter.grad, torch.tensor(OPTIMIZERS[name].get_step_size(0.1, step)), rows
        )
        reference.step()
    expected[rows] = parameter.detach()
    torch.testing.assert_close(table, expected)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rate_factors_scale_column_updates(name):
    factors, tables = torch.tensor([0.0, 0.5, 10.0]), []
    for rate_factors in (None, factors):
        optimizer = RowOptimizer(torch.zeros(2, 3), OPTIMIZERS[name], rate_factors)
        optimizer.step(torch.full((2, 3), 0.3), torch.tensor(0.1), torch.arange(2))
        tables.append(optimizer.table)
    assert tables[0].all()
    torch.testing.assert_close(tables[1], tables[0] * factors)


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_step_updates_any_shape_in_place(shape):
    table = torch.ones(shape)
    RowOptimizer(table, OPTIMIZERS["sgd"]).step(torch.full(shape, 2.0), torch.tensor(0.25))
    assert torch.equal(table, torch.full(shape, 0.5))
