import time
from tempfile import TemporaryDirectory

from commands import (
    PLAIN,
    QUICK,
    TINY,
    Process,
    find_free_port,
    get_listening_addresses,
    is_listening,
)

from tkgdist.cluster.nodes import get_temp_root


def test_cluster_on_loopback_listens_nowhere_else(tmp_path):
    port, dashboard_port, processes, addresses = find_free_port(), find_free_port(), [], set()

    def start(*argv):
        processes.append(Process("tkgdist", *argv, cwd=tmp_path, TKGDIST_HOME=str(tmp_path)))
        return processes[-1]

    def start_node(*options):
        shared = ["--block", "--num-cpus=1", "--object-store-memory=200000000"]
        shared += ["--min-worker-port=0", "--max-worker-port=0"]
        node = start(
            "cluster",
            "start",
            *options,
            *shared,
            f"--dashboard-agent-listen-port={find_free_port()}",
        )
        node.wait_until(lambda: "Ray runtime started" in node.stdout)

    def run_and_record_listeners(*argv):
        command = start(*argv, "--workers", 2, "--json")
        while command.popen.poll() is None:
            addresses.update(
                get_listening_addresses(p for each in processes for p in each.get_process_tree())
            )
            time.sleep(0.2)
        return command.get_result()

    temp_directory = TemporaryDirectory(dir=get_temp_root(), ignore_cleanup_errors=True)
    try:
        ports = [f"--port={port}", f"--dashboard-port={dashboard_port}"]
        ports.append(f"--ray-client-server-port={find_free_port()}")
        start_node(
            "--head", "--node-ip-address", "127.0.0.1", "--temp-dir", temp_directory.name, *ports
        )
        start_node(f"--address=127.0.0.1:{port}")
        processes[0].wait_until(lambda: is_listening(dashboard_port))
        train = ["train", TINY, *QUICK, *PLAIN]
        job = run_and_record_listeners(
            "submit", "--address", f"http://127.0.0.1:{dashboard_port}", "--", *train
        )
        direct = run_and_record_listeners(*train, "--address", f"localhost:{port}")
    finally:
        for process in reversed(processes):
            process.kill()
        temp_directory.cleanup()

    assert job["test"] == direct["test"] and job["workers"] == 2
    assert addresses == {"127.0.0.1"}
