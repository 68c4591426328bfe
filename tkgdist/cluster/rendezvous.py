"""A torch process group whose ranks meet through a file, for a cluster on loopback.

torch's TCP rendezvous listens on every interface, whatever address it is given.
"""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class FileRendezvousConfig(TorchConfig):
    directory: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileRendezvousBackend


class _FileRendezvousBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        options = {
            "backend": "nccl" if worker_group.num_gpus_per_worker else "gloo",
            "init_method": f"file://{Path(backend_config.directory, uuid4().hex)}",
            "timeout": timedelta(seconds=backend_config.timeout_s),
            "world_size": len(worker_group),
        }
        execute, ranks = worker_group.execute_single_async, range(len(worker_group))
        ray.get([execute(rank, dist.init_process_group, rank=rank, **options) for rank in ranks])
