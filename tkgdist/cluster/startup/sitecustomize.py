"""Patches Ray 2.5.1. `tkgdist cluster start` puts this directory on PYTHONPATH.

Two of Ray's modules rely on what Python 3.11 removed, one replaces the node address 127.0.0.1 by
the host's, and one ignores `--temp-dir`. Each is patched as it is imported.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any


def _sample_from_sets(module: Any) -> None:
    sample = module.sample
    module.sample = lambda population, count: sample(list(population), count)


def _wait_for_coroutines(module: Any) -> None:
    asyncio = module.asyncio

    def wait(awaitables: Any, **options: Any) -> Any:
        return asyncio.wait([asyncio.ensure_future(each) for each in awaitables], **options)

    module.asyncio = SimpleNamespace(**vars(asyncio) | {"wait": wait})


def _keep_loopback_address(module: Any) -> None:
    if os.environ.get("TKGDIST_LOOPBACK") == "1":
        module.node_ip_address_from_perspective = lambda address: "127.0.0.1"


def _use_temp_directory(module: Any) -> None:
    """Otherwise the job agent looks for a job's log in the default directory, and finds none."""
    if directory := os.environ.get("TKGDIST_RAY_TEMP_DIR"):
        module.get_ray_temp_dir = lambda: directory


_PATCHES = {
    "ray._private.utils": _use_temp_directory,
    "ray._private.services": _keep_loopback_address,
    "ray.dashboard.modules.job.job_head": _sample_from_sets,
    "ray.dashboard.modules.job.job_manager": _wait_for_coroutines,
}


class _PatchingFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _PATCHES[name](module)

            spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _PatchingFinder())
