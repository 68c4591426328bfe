"""The GPU code path, executed on a CPU. `tests/gpu` runs it on a CUDA device."""

import numpy as np
import pytest
import torch
from support import EMBEDDING_MODELS, EXACT, PaddedContext, make_trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from tkgdist.training.train_step import TrainStep

# These operations synchronise with the device, or copy from the host.
UNCAPTURABLE_OPERATIONS = (
    "_local_scalar_dense",
    "unique",
    "nonzero",
    "masked_select",
    "lift_fresh",
)


class OperationRecorder(TorchDispatchMode):
    """Records what a CUDA graph captures: operations, tensor shapes and scalar arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        signature = tree_map(lambda a: a.shape if torch.is_tensor(a) else a, (arguments, options))
        self.calls.append((str(operation), signature))
        return operation(*arguments, **(options or {}))


def force_gpu_path(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr("tkgdist.ops.dispatch.has_kernels", lambda tensor: False)
    monkeypatch.setattr(TrainStep, "_can_capture", lambda self, batch: False)


@pytest.mark.parametrize("name", EMBEDDING_MODELS)
@pytest.mark.parametrize("negatives", [12, "all"])
def test_steps_have_identical_capturable_traces(name, negatives, monkeypatch):
    force_gpu_path(monkeypatch)
    overrides = {"train.negatives": negatives, "train.optimizer": "adam", "train.epochs": 0.4}
    trainer = make_trainer(
        name, None, {**overrides, "curriculum.buckets": 1}, context=PaddedContext()
    )
    original_step, traces = trainer.train_step._run_step, []

    def record_step(batch):
        with OperationRecorder() as recorder:
            traces.append(recorder.calls)
            return original_step(batch)

    trainer.train_step._run_step = record_step
    trainer.run(test=False)
    assert len(traces) > 2 and all(trace == traces[0] for trace in traces)
    assert not [
        call for call, _ in traces[0] if any(pattern in call for pattern in UNCAPTURABLE_OPERATIONS)
    ]


@pytest.mark.parametrize("name", EMBEDDING_MODELS)
def test_padded_torch_path_matches_kernel_training(name, monkeypatch):
    overrides = {**EXACT, "train.optimizer": "sgd", "train.learning_rate": 0.01, "train.epochs": 1}
    overrides["curriculum.difficulty"] = "degree"
    expected = make_trainer(name, None, overrides).run()
    force_gpu_path(monkeypatch)
    actual = make_trainer(name, None, overrides, context=PaddedContext()).run()
    for table, array in actual.weights.items():
        np.testing.assert_allclose(array, expected.weights[table], atol=2e-6, rtol=1e-4)
    assert actual.summary["test"] == pytest.approx(expected.summary["test"], abs=0.02)


def test_recurrence_in_float32_never_enters_autocast(monkeypatch):
    """On a GPU without bfloat16, even a disabled autocast raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: pytest.fail("autocast was entered"))
    assert make_trainer("recurrence", None, {**EXACT, "train.epochs": 0.3}).run().summary["test"]
