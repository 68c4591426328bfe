import pytest

from tkgdist.cluster.connection import get_local_resources
from tkgdist.cluster.resources import ClusterResources, Node, WorkerResources
from tkgdist.errors import UserError
from tkgdist.training.config import resolve_config

LAPTOP = ClusterResources("this machine", [Node(8, 0, 16e9)])
GPUS = ClusterResources("the cluster", [Node(0, 0), Node(32, 4), Node(32, 4)])


@pytest.mark.parametrize(
    ("resources", "values", "minimal", "expected"),
    [
        (LAPTOP, {}, False, WorkerResources(1, 8, False)),
        (LAPTOP, {"resources.workers": 3}, False, WorkerResources(3, 2, False)),
        (LAPTOP, {}, True, WorkerResources(1, 1, False)),
        (GPUS, {}, False, WorkerResources(1, 8, True)),
        (GPUS, {"train.batch_size": 16384}, False, WorkerResources(4, 8, True)),
        (GPUS, {"train.batch_size": 10**6}, False, WorkerResources(8, 8, True)),
        (GPUS, {"train.batch_size": 10**6}, True, WorkerResources(1, 1, True)),
        (
            GPUS,
            {"resources.device": "cpu", "resources.workers": 3},
            False,
            WorkerResources(3, 16, False),
        ),
    ],
)
def test_auto_resources_follow_nodes_and_batch_size(resources, values, minimal, expected):
    assert resources.allocate_workers(resolve_config(values), minimal) == expected


def test_excess_request_is_rejected():
    with pytest.raises(UserError, match="9 workers with a GPU .* 64 cores and 8 GPUs on 3 nodes"):
        GPUS.allocate_workers(resolve_config({"resources.workers": 9}))
    with pytest.raises(UserError, match="0 GPUs. Set resources.device=cpu"):
        LAPTOP.allocate_workers(resolve_config({"resources.device": "gpu"}))
    LAPTOP.check_memory(WorkerResources(3, 1, False), 5 * 10**9)
    with pytest.raises(UserError, match="about 5.0 GB, but this machine has 16.0 GB"):
        LAPTOP.check_memory(WorkerResources(4, 1, False), 5 * 10**9)


def test_autoscaling_allows_any_request():
    config = resolve_config({"resources.workers": 99, "resources.autoscaling": True})
    assert GPUS.allocate_workers(config).worker_count == 99


def test_quota_below_one_cpu_gives_one_worker(monkeypatch):
    monkeypatch.delenv("RAY_USE_MULTIPROCESSING_CPU_COUNT", raising=False)
    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: 0.5)
    assert get_local_resources().allocate_workers(
        resolve_config({"resources.device": "cpu"})
    ) == WorkerResources(1, 1, False)
