"""Collective operations. Every rank has a replica of the model and takes the same steps."""

import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tkgdist.errors import RunError
from tkgdist.utils.arrays import ceil_div

T = TypeVar("T")

# torch 2.0 raises a plain RuntimeError for a lost rank; only the message identifies the backend.
_BACKEND_ERROR_PATTERN = re.compile(
    r"/gloo/[\w/]+\.(cc|h):\d+|/c10d/\w+\.[ch]pp:\d+|\bNCCL (error|communicator)\b"
)


@dataclass(frozen=True)
class DistributedContext:
    """A worker's device and rank. If `world_size` > 1, the process group must be initialised."""

    device: torch.device = torch.device("cpu")
    rank: int = 0
    world_size: int = 1

    @property
    def is_single_process(self) -> bool:
        return self.world_size == 1

    @property
    def fixed_shapes(self) -> bool:
        """Whether batches keep their padding, which CUDA graph replay on a single GPU requires."""
        return self.device.type == "cuda" and self.is_single_process

    def get_local_slice(self, group_count: int, rank: int | None = None) -> slice:
        """Return the shard of `group_count` groups that belongs to `rank`, by default this one."""
        rank = self.rank if rank is None else rank
        start = ceil_div(group_count * rank, self.world_size)
        return slice(start, ceil_div(group_count * (rank + 1), self.world_size))

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """Wrap `module` so that its dense parameters' gradients are summed over ranks."""
        if self.is_single_process or not list(module.parameters()):
            return module
        # Buffers are identical on all ranks, and DDP would broadcast the entity table.
        buffers = [name for name, _ in module.named_buffers()]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, buffers)
        wrapped = DistributedDataParallel(module, broadcast_buffers=False)
        wrapped.register_comm_hook(None, _all_reduce_sum_hook)
        return wrapped

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all ranks in place, and return it."""
        if not self.is_single_process:
            dist.all_reduce(tensor)
        return tensor

    def is_communication_error(self, error: Exception) -> bool:
        """Return whether the process group raised `error`, as it does when a rank is lost."""
        if (
            self.is_single_process
            or not isinstance(error, RuntimeError)
            or isinstance(error, RunError)
        ):
            return False
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        in_collective = frame.f_globals["__name__"] == "torch.distributed.distributed_c10d"
        return in_collective or bool(_BACKEND_ERROR_PATTERN.search(str(error)))

    def run_on_rank_zero(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and broadcast its result or its RunError to all ranks."""
        if self.is_single_process:
            return function()
        payload: list[Any] = [None]
        if self.rank == 0:
            try:
                payload = [function()]
            except RunError as error:
                payload = [error]
        dist.broadcast_object_list(payload, src=0, device=self.device)
        if isinstance(payload[0], RunError):
            raise payload[0]
        return payload[0]


def _all_reduce_sum_hook(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    # DDP's default hook averages, which is wrong for uneven shards. The loss is already scaled.
    handle = dist.all_reduce(bucket.buffer(), async_op=True)
    return handle.get_future().then(lambda future: future.value()[0])
