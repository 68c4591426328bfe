"""Starting a local Ray instance or joining a cluster, and reading its resources."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import ray
import yaml

from tkgdist.cluster import ray_compat
from tkgdist.cluster.nodes import (
    LOOPBACK_ADDRESS,
    get_node_variables,
    get_temp_root,
    is_loopback_head,
)
from tkgdist.cluster.resources import ClusterResources, Node
from tkgdist.cluster.upload import copy_modules
from tkgdist.errors import UserError
from tkgdist.storage.run_directory import is_in_ray_job
from tkgdist.utils.environment import override_environment, pause_garbage_collection
from tkgdist.utils.redaction import redact_uri

_AUTOSCALER_CONFIG = Path("~/ray_bootstrap_config.yaml")
_LOCAL_VARIABLES = {
    # Despite its name, this is what keeps Ray's ports on loopback, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",  # There is no dashboard to read the statistics.
    # Actors must get the processes of `prestart_workers`, which have imported torch.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "3600000",
    "RAY_isolate_workers_across_task_types": "0",
    "RAY_worker_niceness": "0",  # Otherwise the driver's logging has priority over training.
}


@dataclass(frozen=True)
class Cluster:
    resources: ClusterResources
    # `local` was started by this command, and `caller` by the program that called the API.
    owner: Literal["local", "remote", "caller"]
    temp_directory: str


def resolve_address(address: str | None) -> str | None:
    """Return the address of the cluster to join, or None to start a local instance."""
    if ray.is_initialized():
        return "auto"
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address in ("local", "auto"):
        return None if address == "local" else address
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal():
        raise UserError(
            f"The address {redact_uri(address)} is not the HOST:PORT of a Ray head, such as "
            "10.0.0.1:6379. From outside the cluster, use "
            "`tkgdist submit --address http://HOST:8265`."
        )
    try:  # Ray itself would retry for minutes.
        socket.create_connection((host, int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"No Ray head answers at {address}: {error}. Start one with "
            "`tkgdist cluster start --head`, or leave out the address."
        ) from None
    return address


def is_on_loopback() -> bool:
    """Return whether all nodes of the connected cluster are on this machine's loopback."""
    return {node["NodeManagerAddress"] for node in ray.nodes()} == {LOOPBACK_ADDRESS}


def get_local_resources() -> ClusterResources:
    import torch

    node = Node(
        ray_compat.get_cpu_count(), torch.cuda.device_count(), ray_compat.get_memory_bytes()
    )
    return ClusterResources("this machine", [node], is_local=True)


def get_live_resources() -> ClusterResources:
    nodes = [Node.from_ray_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return ClusterResources("the cluster", nodes)


def _get_max_resources() -> ClusterResources:
    path = _AUTOSCALER_CONFIG.expanduser()
    if not path.is_file():
        return get_live_resources()
    return ClusterResources.from_autoscaler_config(yaml.safe_load(path.read_bytes()))


def prestart_workers(count: int, module: str) -> list[Any]:
    """Have `count` processes import `module` in parallel, so that later actors start at once."""

    def preload_module() -> None:
        with pause_garbage_collection():
            import_module(module)

    task: Any = ray.remote(preload_module)
    return [task.options(num_cpus=0).remote() for _ in range(count)]


@contextmanager
def connect(address: str | None, custom_classes: list[str]) -> Iterator[Cluster]:
    """Connect to `address`, with the modules of `custom_classes`. The caller's Ray is kept."""
    with TemporaryDirectory(prefix="tkg", dir=get_temp_root(), ignore_cleanup_errors=True) as temp:
        if ray.is_initialized():
            yield Cluster(_get_max_resources(), "caller", temp)
            return
        try:
            if address is None:
                yield Cluster(_start_local_ray(temp), "local", temp)
            else:
                _join_cluster(address, custom_classes, Path(temp, "modules"))
                yield Cluster(_get_max_resources(), "remote", temp)
        finally:
            if address is None:
                ray_compat.shutdown_local_ray()
            else:
                ray.shutdown()


def _start_local_ray(temp_directory: str) -> ClusterResources:
    resources = get_local_resources()
    variables = (
        _LOCAL_VARIABLES
        | get_node_variables(loopback=True)
        | {
            "TMPDIR": temp_directory,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
    )
    [(cpus, gpus, _)] = resources.nodes
    with override_environment(
        variables
    ), ray_compat.skip_cluster_services(), ray_compat.keep_driver_on_loopback():
        ray.init(
            "local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, _temp_dir=temp_directory
        )
    return resources


def _join_cluster(address: str, custom_classes: list[str], module_directory: Path) -> None:
    has_modules = not is_in_ray_job() and copy_modules(custom_classes, module_directory)
    loopback = is_loopback_head(ray_compat.resolve_auto_address() if address == "auto" else address)
    with ray_compat.keep_driver_on_loopback() if loopback else nullcontext():
        ray.init(
            address, runtime_env={"working_dir": str(module_directory)} if has_modules else None
        )
