"""CUDA against the CPU. Needs only torch, numpy, numba, safetensors and PyYAML."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import (
    EXACT,
    MODEL_NAMES,
    CheckpointRecorder,
    get_first_gradients,
    make_small_graph,
    make_trainer,
)

from tkgdist.evaluation.evaluator import RankingEvaluator
from tkgdist.synthetic import generate_graph
from tkgdist.training.distributed import DistributedContext

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
parametrize_models = pytest.mark.parametrize("name", MODEL_NAMES)


@parametrize_models
@pytest.mark.parametrize("negatives", [12, "all"])
def test_gradients_match_cpu(name, negatives):
    values = {**EXACT, "train.negatives": negatives}
    cpu, cuda = (get_first_gradients(make_trainer(name, None, values, d)) for d in ("cpu", "cuda"))
    for table, expected in cpu.items():
        np.testing.assert_allclose(cuda[table], expected, atol=1e-7 + 1e-3 * abs(expected).max())


@parametrize_models
@pytest.mark.parametrize("optimizer", ["adagrad", "adam", "sgd"])
def test_cuda_graph_training_matches_cpu(name, optimizer):
    values = {**EXACT, "train.optimizer": optimizer, "train.learning_rate": 0.003}
    values |= {"curriculum.difficulty": "degree", "train.epochs": 2}
    cpu, cuda = (make_trainer(name, None, values, d).run() for d in ("cpu", "cuda"))
    losses = [[record["loss"] for record in run.history] for run in (cuda, cpu)]
    np.testing.assert_allclose(*losses, rtol=0.02)


@parametrize_models
def test_gpu_weights_give_same_ranks_on_cpu(name):
    graph = make_small_graph()
    gpu_trainer, cpu_trainer = (
        make_trainer(name, graph, device=device) for device in ("cuda", "cpu")
    )
    weights = gpu_trainer.run().weights
    cpu_trainer.model.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    evaluator = RankingEvaluator(graph.test, graph, cpu_trainer.config.evaluation)
    assert (evaluator.rank(gpu_trainer.model) == evaluator.rank(cpu_trainer.model)).mean() > 0.97


@parametrize_models
def test_bfloat16_preserves_mrr(name):
    values = {"model.dim": 32, "train.epochs": 8, "train.batch_size": 512, "train.negatives": 64}
    summaries = [
        make_trainer(name, generate_graph(), {**values, "train.precision": p}, "cuda").run().summary
        for p in ("float32", "bfloat16")
    ]
    assert summaries[1]["valid"]["mrr"] == pytest.approx(summaries[0]["valid"]["mrr"], abs=0.03)


@parametrize_models
def test_rerun_and_resume_reproduce_weights(name):
    values, recorder = {"train.checkpoint_seconds": 0}, CheckpointRecorder()
    expected = make_trainer(name, None, values, "cuda", callback=recorder).run().weights
    repeated, resumed = (make_trainer(name, None, values, "cuda") for _ in range(2))
    resumed.load_state_dict(recorder.checkpoints[len(recorder.checkpoints) * 2 // 3])
    for trainer in (repeated, resumed):
        for table, array in trainer.run().weights.items():
            np.testing.assert_array_equal(array, expected[table])


class SingleRankNcclContext(DistributedContext):
    """Runs the multi-worker code paths at world size 1, so that one GPU suffices."""

    is_single_process = False


def test_nccl_ddp_matches_single_process(tmp_path):
    dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        ddp_output = make_trainer(
            values=EXACT, context=SingleRankNcclContext(torch.device("cuda", 0))
        ).run()
    finally:
        dist.destroy_process_group()
    expected = make_trainer(values=EXACT, device="cuda").run()
    assert ddp_output.summary["valid"] == pytest.approx(expected.summary["valid"], abs=0.03)
