"""The resources of a cluster, and those that one trainer requests. Imports no Ray."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tkgdist.config.schema import Config
from tkgdist.errors import UserError
from tkgdist.utils.arrays import ceil_div

# With a smaller part of the batch, exchanging gradients costs a GPU more than it saves.
_MIN_FACTS_PER_GPU = 4096
# Scoring fewer facts takes less time than starting another actor.
_MIN_FACTS_PER_SCORER = 250_000
_MAX_SCORERS = 8
_MAX_AUTOSCALED_NODES = 10_000


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory_bytes: float = float("inf")

    @classmethod
    def from_ray_resources(cls, resources: dict[str, float]) -> "Node":
        memory = resources.get("memory", float("inf")) + resources.get("object_store_memory", 0)
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


@dataclass(frozen=True)
class WorkerResources:
    worker_count: int
    cpus_per_worker: int
    use_gpu: bool

    def __str__(self) -> str:
        gpu, cpus = "a GPU and " if self.use_gpu else "", _format_count(
            self.cpus_per_worker, "core"
        )
        return f"{_format_count(self.worker_count, 'worker')} with {gpu}{cpus} each"

    def count_slots(self, node: Node) -> int:
        """Return the number of workers that fit on `node`."""
        slot_count = node.cpus // self.cpus_per_worker
        return min(slot_count, node.gpus) if self.use_gpu else slot_count

    def get_scorer_count(self, config: Config, fact_count: int) -> int:
        if config.resources.scorers != "auto":
            return config.resources.scorers
        cpus = self.worker_count * self.cpus_per_worker
        return min(ceil_div(fact_count, _MIN_FACTS_PER_SCORER), cpus, _MAX_SCORERS)


@dataclass(frozen=True)
class ClusterResources:
    name: str
    nodes: list[Node]  # including those that an autoscaler may start
    is_local: bool = False

    @classmethod
    def from_autoscaler_config(cls, config: dict[str, Any]) -> "ClusterResources":
        nodes, limit = [], min(config["max_workers"], _MAX_AUTOSCALED_NODES)
        for name, node_type in config["available_node_types"].items():
            is_head = name == config["head_node_type"]
            count = min(node_type.get("max_workers", 0 if is_head else limit), limit) + int(is_head)
            nodes += [Node.from_ray_resources(node_type.get("resources", {}))] * count
        return cls("the cluster", nodes)

    def __str__(self) -> str:
        cpus, gpus = sum(n.cpus for n in self.nodes), sum(n.gpus for n in self.nodes)
        suffix = f" on {len(self.nodes)} nodes" if len(self.nodes) > 1 else ""
        return f"{_format_count(cpus, 'core')} and {_format_count(gpus, 'GPU')}{suffix}"

    def count_concurrent_trainers(self, request: WorkerResources) -> int:
        return sum(map(request.count_slots, self.nodes)) // request.worker_count

    def allocate_workers(self, config: Config, minimal: bool = False) -> WorkerResources:
        """Resolve the `auto` values of `config.resources`; with `minimal`, to one CPU or GPU."""
        requested, gpu_count = config.resources, sum(node.gpus for node in self.nodes)
        use_gpu = requested.device == "gpu" or (requested.device == "auto" and gpu_count > 0)
        worker_count, cpus = requested.workers, requested.cpus_per_worker
        if worker_count == "auto":
            usable_gpus = min(gpu_count, config.train.batch_size // _MIN_FACTS_PER_GPU)
            worker_count = max(1, usable_gpus) if use_gpu and not minimal else 1
        if cpus == "auto":
            cpus = 1 if minimal else self._find_max_cpus(worker_count, use_gpu)
        request = WorkerResources(worker_count, cpus, use_gpu)
        if not (self.count_concurrent_trainers(request) or requested.autoscaling):
            hint = "Set resources.device=cpu" if use_gpu and not gpu_count else "Request fewer"
            raise UserError(
                f"The run needs {request}, but {self.name} has at most {self}. "
                f"{hint}, or use a larger cluster."
            )
        return request

    def check_memory(self, request: WorkerResources, worker_bytes: int) -> None:
        slots = (
            min(request.count_slots(n), n.memory_bytes / worker_bytes) // 1 for n in self.nodes
        )
        if sum(slots) < request.worker_count and self.count_concurrent_trainers(request):
            max_bytes = max(node.memory_bytes for node in self.nodes)
            raise UserError(
                f"Each worker holds the whole model and needs about {worker_bytes / 1e9:,.1f} GB, "
                f"but {self.name} has {max_bytes / 1e9:,.1f} GB on its largest node, for "
                f"{_format_count(request.worker_count, 'worker')}. Lower model.dim, "
                "train.batch_size or --workers, or use a larger machine."
            )

    def _find_max_cpus(self, worker_count: int, use_gpu: bool) -> int:
        cpus_per_gpu = [n.cpus // n.gpus for n in self.nodes if n.gpus and use_gpu]
        limit = min(cpus_per_gpu or [max((node.cpus for node in self.nodes), default=1)])
        requests = (WorkerResources(worker_count, cpus, use_gpu) for cpus in range(limit, 1, -1))
        return next((r.cpus_per_worker for r in requests if self.count_concurrent_trainers(r)), 1)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
