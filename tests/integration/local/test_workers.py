"""The gradient exchange, on real Ray Train workers."""

import pickle

import numpy as np
from ray.air import RunConfig, ScalingConfig, session
from ray.train.torch import TorchTrainer
from support import EXACT, MODEL_NAMES, get_first_gradients, make_trainer

from tkgdist.cluster.rendezvous import FileRendezvousConfig
from tkgdist.training.distributed import DistributedContext

PARTITIONS = {
    "even": {},
    "uneven": {"train.batch_size": 3},
    "one idle": {"train.batch_size": 1},
    "full softmax": {"train.negatives": "all"},
}


def compute_gradients(context):
    return {
        (name, partition): get_first_gradients(
            make_trainer(name, values=EXACT | values, context=context)
        )
        for name in MODEL_NAMES
        for partition, values in PARTITIONS.items()
    }


def test_two_workers_match_single_worker_gradients(local_ray, tmp_path):
    def save_gradients():
        rank = session.get_world_rank()
        gradients = compute_gradients(DistributedContext(rank=rank, world_size=2))
        (tmp_path / f"rank-{rank}").write_bytes(pickle.dumps(gradients))

    TorchTrainer(
        save_gradients,
        torch_config=FileRendezvousConfig(directory=str(tmp_path)),
        scaling_config=ScalingConfig(num_workers=2, trainer_resources={"CPU": 0}),
        run_config=RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()

    expected = compute_gradients(DistributedContext())
    for rank in range(2):
        actual = pickle.loads((tmp_path / f"rank-{rank}").read_bytes())
        for case, tables in expected.items():
            for table, gradient in tables.items():
                tolerance = 1e-4 * np.abs(gradient).max(initial=0) + 1e-7
                np.testing.assert_allclose(
                    actual[case][table], gradient, atol=tolerance, err_msg=f"{case} {table}"
                )
