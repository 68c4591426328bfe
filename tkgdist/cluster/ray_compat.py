"""Ray's private modules are imported only here. They are why the Ray version is pinned."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import ray
from ray._private import ray_constants, services, utils
from ray._private.node import Node

from tkgdist.errors import UserError
from tkgdist.utils.environment import override_attribute

if ray.__version__ != "2.5.1":
    raise UserError(
        f"tkgdist needs ray 2.5.1, not {ray.__version__}. Run `pip install ray==2.5.1`."
    )

_GCS_TIMEOUT_SECONDS = 5


def get_cpu_count() -> int:
    """Return the usable CPU cores. Ray rounds a container's quota down, even to 0."""
    allowed_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    )
    return max(1, min(utils.get_num_cpus(override_docker_cpu_warning=True), allowed_count))


def get_memory_bytes() -> int:
    """Return this machine's memory, or its container's limit."""
    return utils.get_system_memory()


def resolve_auto_address() -> str:
    return services.get_ray_address_from_environment("auto", None)


def get_node_addresses(head_address: str) -> set[str]:
    """Return the IP addresses of a cluster's nodes without joining it, or none if it is down."""
    import grpc
    from ray._private.gcs_utils import create_gcs_channel
    from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc

    with suppress(grpc.RpcError), create_gcs_channel(head_address) as channel:
        request = gcs_service_pb2.GetAllNodeInfoRequest()
        stub = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)
        reply = stub.GetAllNodeInfo(request, timeout=_GCS_TIMEOUT_SECONDS, wait_for_ready=True)
        return {node.node_manager_address for node in reply.node_info_list}
    return set()


def keep_driver_on_loopback() -> Any:
    """Return a context in which Ray does not replace 127.0.0.1 by the host's outward address."""
    return override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def skip_cluster_services() -> Iterator[None]:
    """Skip the API server and the autoscaler, which Ray starts even without a dashboard."""
    with (
        override_attribute(Node, "start_api_server", lambda *_, **__: None),
        override_attribute(Node, "start_monitor", lambda *_, **__: None),
        # The node's agent then loads only what runtime environments need.
        override_attribute(utils, "check_dashboard_dependencies_installed", lambda: False),
    ):
        yield


def shutdown_local_ray() -> None:
    """Shut down, and kill the workers and agents, which would outlive that by some seconds."""
    node: Any = ray._private.worker._global_node
    processes = []
    for entries in node.all_processes.values() if node else []:
        for entry in entries:
            with suppress(psutil.NoSuchProcess):
                processes += psutil.Process(entry.process.pid).children(recursive=True)
    ray.shutdown()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def skip_trial_runtime_env() -> Any:
    """Return a context in which Tune's trials can reuse prestarted processes.

    Tune gives them a runtime environment of their own, to set a variable for PyTorch Lightning.
    """
    from ray.tune.execution import ray_trial_executor

    return override_attribute(ray_trial_executor, "DEFAULT_ENV_VARS", {})


def get_placement_group(actor: Any) -> Any:
    """Return the placement group of a live actor."""
    from ray.util.placement_group import PlacementGroup

    data = ray._private.state.state.global_state_accessor.get_actor_info(actor._actor_id)
    group_id = ray._private.gcs_utils.ActorTableData.FromString(data).placement_group_id
    return PlacementGroup(ray.PlacementGroupID(group_id))


def build_dataset(tables: list[Any]) -> Any:
    """Return a Dataset with one block per Arrow table.

    `ray.data.from_arrow` runs a task for each, and so waits for ever while workers hold all CPUs.
    """
    from ray.data._internal.block_list import BlockList
    from ray.data._internal.logical.interfaces import LogicalPlan
    from ray.data._internal.logical.operators.from_arrow_operator import FromArrowRefs
    from ray.data._internal.plan import ExecutionPlan
    from ray.data._internal.stats import DatasetStats
    from ray.data.block import BlockAccessor
    from ray.data.dataset import MaterializedDataset

    refs = list(map(ray.put, tables))
    metadata = [BlockAccessor.for_block(table).get_metadata([], None) for table in tables]
    blocks = BlockList(refs, metadata, owned_by_consumer=False)
    plan = ExecutionPlan(blocks, DatasetStats(stages={}, parent=None), run_by_consumer=False)
    return MaterializedDataset(plan, 0, True, LogicalPlan(FromArrowRefs(refs)))
