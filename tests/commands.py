"""Running the CLI and its servers as subprocesses, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import psutil
import safetensors.numpy

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY = "demo:facts=2000,entities=60"
QUICK = ["--set", "model.dim=16", "--set", "train.epochs=3", "--set", "train.batch_size=128"]
QUICK += ["--set", "resources.scorers=1"]
# Where the curriculum is not what is tested, this saves starting its actors.
PLAIN = ["--set", "curriculum.buckets=1"]


def build_environment(**variables):
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")
    }
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return inherited | {"PATH": path, "AWS_EC2_METADATA_DISABLED": "true"} | variables


class Process:
    """A program in a session of its own, so that it can be ended with all its children."""

    def __init__(self, *argv, cwd, **variables):
        self.files = [TemporaryFile("a+"), TemporaryFile("a+")]
        self.popen = subprocess.Popen(
            list(map(str, argv)),
            cwd=cwd,
            env=build_environment(**variables),
            stdout=self.files[0],
            stderr=self.files[1],
            start_new_session=True,
            # A shell's background job ignores Ctrl-C, and its children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.pid = self.popen.pid

    def _read_output(self, number):
        return os.pread(self.files[number].fileno(), 2**26, 0).decode()

    stdout = property(lambda self: self._read_output(0))
    stderr = property(lambda self: self._read_output(1))

    def expect_exit(self, code):
        assert self.popen.wait(300) == code, self.stdout + self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def get_result(self):
        return json.loads(self.expect_exit(0).stdout)

    def get_process_tree(self):
        with suppress(psutil.NoSuchProcess):
            return [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
        return []

    def wait_until(self, condition):
        def check():
            assert self.popen.poll() is None, self.stdout + self.stderr
            return condition()

        return wait_until(check)

    def kill(self):
        if self.popen.poll() is None:
            for process in self.get_process_tree():
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        self.popen.wait()


def wait_until(condition, timeout_seconds=240):
    deadline = time.monotonic() + timeout_seconds
    while not (actual := condition()):
        assert time.monotonic() < deadline, "Timed out waiting for the condition."
        time.sleep(0.1)
    return actual


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class MlflowServer:
    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self.uri = f"http://127.0.0.1:{self.port}"

    def start(self):
        store = ["--backend-store-uri", f"sqlite:///{self.directory}/mlflow.db"]
        addresses = ["--host", "127.0.0.1", "--port", self.port, "--workers", 1]
        self.process = Process("mlflow", "server", *store, *addresses, cwd=self.directory)
        self.process.wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        self.process.kill()


def load_weights(run):
    return safetensors.numpy.load_file(Path(run, "model/weights.safetensors"))


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name)


def assert_complete_mlflow_run(client, result, directory_tag=None):
    """Assert one finished MLflow run that holds each step of the history exactly once."""
    [run] = client.search_runs(["0"], f"tags.folder = '{directory_tag or result['run']}'")
    assert (run.info.run_id, run.info.status) == (result["mlflow_run_id"], "FINISHED")
    history = json.loads(Path(result["run"], "history.json").read_text())
    for name in ("loss", "valid_mrr", "temperature"):
        steps = Counter(metric.step for metric in client.get_metric_history(run.info.run_id, name))
        assert steps == Counter(round(r["epoch"] * 1000) for r in history if name in r)
    assert run.data.metrics["test_mrr"] == result["test"]["mrr"]
    assert run.data.metrics["baseline_mrr"] == result["baseline"]["mrr"]


def get_listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = [s for s in process.connections("tcp") if s.status == psutil.CONN_LISTEN]
            addresses |= {s.laddr.ip.removeprefix("::ffff:") for s in sockets}
    return addresses


def list_child_runs(client, result):
    return client.search_runs(["0"], f"tags.mlflow.parentRunId = '{result['mlflow_run_id']}'")
