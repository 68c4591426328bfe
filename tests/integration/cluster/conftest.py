import os
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import QUICK, TINY, MlflowServer, Process, find_free_port, is_listening, wait_until
from mlflow import MlflowClient


class Cluster:
    """A head without CPUs, and two nodes of one core that cannot see the head's run directories."""

    def __init__(self, root):
        self.root, self.runs, self.faults = root, root / "runs", root / "controls"
        for directory in (self.runs, self.faults, root / "user"):
            directory.mkdir()
        shutil.copy(Path(__file__).with_name("fault_injection.py"), root / "user")
        self.mlflow = MlflowServer(root)
        self.client = MlflowClient(self.mlflow.uri)
        self.port, self.dashboard_port = find_free_port(), find_free_port()
        self.address = f"127.0.0.10:{self.port}"  # Ray reads 127.0.0.1 as the outward address.
        self.dashboard = f"http://127.0.0.1:{self.dashboard_port}"
        self.processes, self.nodes = [], []

    def start(self):
        ports = [f"--port={self.port}", f"--dashboard-port={self.dashboard_port}"]
        ports += [f"--ray-client-server-port={find_free_port()}"]
        head = self._start_node("--head", "--num-cpus=0", "--node-ip-address=127.0.0.10", *ports)
        self.mlflow.start()
        head.wait_until(
            lambda: "Ray runtime started" in head.stdout and is_listening(self.dashboard_port)
        )
        self.add_node()
        self.add_node()

    def add_node(self):
        addresses = [
            f"--address={self.address}",
            f"--node-ip-address=127.0.0.{11 + len(self.nodes)}",
        ]
        self.nodes.append(
            node := self._start_node(
                *addresses, "--num-cpus=1", prefix=self._get_isolation_prefix()
            )
        )
        # Nodes that start together on one machine pick the same socket names.
        node.wait_until(lambda: "Ray runtime started" in node.stdout)

    def _get_isolation_prefix(self):
        """A mount namespace, where the system allows one, with an empty directory over the runs."""
        script = 'mount -t tmpfs -o ro none "$0" && exec "$@"'
        prefix = ["unshare", "-rm", "sh", "-c", script, str(self.runs)]
        works = shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0
        return prefix if works else []

    def _start_node(self, *options, prefix=()):
        shared = ["--block", "--object-store-memory=200000000", "--min-worker-port=0"]
        shared += ["--max-worker-port=0", f"--dashboard-agent-listen-port={find_free_port()}"]
        return self.run(
            *prefix,
            *("tkgdist", "cluster", "start", *options, *shared),
            GLOO_SOCKET_IFNAME="lo",
            REPORTER_UPDATE_INTERVAL_MS="60000",
            RAY_health_check_period_ms="1000",
            FAULT_DIRECTORY=str(self.faults),
            TKGDIST_HOME=str(self.runs),
        )

    def run(self, *argv, **variables):
        self.processes.append(Process(*argv, cwd=self.root / "user", **variables))
        return self.processes[-1]

    def run_driver(self, *argv):
        """Run the driver outside Ray Jobs, where a test can signal it."""
        return self._run_tkgdist(*argv, "--address", self.address, "--json")

    def submit(self, *argv, options=()):
        return self._run_tkgdist("submit", "--address", self.dashboard, *options, "--", *argv)

    def _run_tkgdist(self, *argv):
        return self.run("tkgdist", *argv, MLFLOW_TRACKING_URI=self.mlflow.uri)

    def list_artifacts(self, run_id):
        return set(os.listdir(self.root / "mlartifacts/0" / run_id / "artifacts"))

    def wait_for_pause(self, driver, count=2):
        """Return the workers' process ids, once all are paused within a stage."""
        driver.wait_until(lambda: len(list(self.faults.glob("paused-*"))) == count)
        return [int(path.name.partition("-")[2]) for path in self.faults.glob("paused-*")]

    def clear_faults(self, pattern="paused-*"):
        for path in self.faults.glob(pattern):
            path.unlink()

    def stop(self):
        for process in reversed(self.processes):
            process.kill()
        self.mlflow.stop()


@pytest.fixture(scope="package")
def running_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def cluster(running_cluster):
    earlier = len(running_cluster.processes)
    yield running_cluster
    for process in running_cluster.processes[earlier:]:
        if process not in running_cluster.nodes:
            process.kill()
    running_cluster.clear_faults("*")
    wait_until(lambda: is_listening(running_cluster.mlflow.port) or running_cluster.mlflow.start())


@pytest.fixture(scope="package")
def train_arguments():
    keys = ["train.epochs=8", "train.checkpoint_seconds=0", "model.dropout=0"]
    keys += ["train.precision=float32", "curriculum.difficulty=sphere", "curriculum.buckets=3"]
    return [TINY, *QUICK, *(word for key in keys for word in ("--set", key))]


@pytest.fixture(scope="package")
def reference_result(running_cluster, train_arguments):
    """Also the test of `submit`: two workers, on two nodes."""
    return running_cluster.submit("train", *train_arguments, "--workers", 2, "--json").get_result()
