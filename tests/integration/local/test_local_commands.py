import ipaddress
import json
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from commands import (
    PLAIN,
    QUICK,
    TINY,
    Process,
    assert_complete_mlflow_run,
    get_listening_addresses,
    list_child_runs,
)
from graph_shapes import make_sparse
from mlflow import MlflowClient

import tkgdist


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*argv, **variables):
        started.append(Process("tkgdist", *argv, "--json", cwd=tmp_path, **variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_local_run_stays_on_loopback_and_resumes_after_sigint(start, tmp_path):
    data, run = tmp_path / "events.csv", tmp_path / "run"
    rows = [f"e{i % 40},r{i % 3},e{i * 7 % 41},{i % 97}\n" for i in range(3000)]
    data.write_text("".join(rows))
    overrides = ["--set", "train.epochs=15", "--set", "train.checkpoint_seconds=0.2"]
    driver = start("train", "events.csv", *QUICK, *overrides, "--workers", 2, "--out", "run")
    seen, addresses = set(), set()

    def poll_processes():
        seen.update(driver.get_process_tree())
        addresses.update(get_listening_addresses(driver.get_process_tree()))
        return any(run.glob("checkpoints/*3.json"))

    driver.wait_until(poll_processes)
    os.killpg(driver.pid, signal.SIGINT)
    driver.expect_exit(130)

    assert addresses and len(seen) > 5
    assert all(ipaddress.ip_address(a).is_loopback for a in addresses)
    assert [process for process in seen if not has_exited(process)] == []
    assert driver.stdout == "" and "tkgdist resume" in driver.stderr and "INFO" not in driver.stderr
    client = MlflowClient(str(tmp_path / "mlruns"))
    assert [actual.info.status for actual in client.search_runs(["0"])] == ["KILLED"]

    data.write_text("".join(rows[1:]))
    with pytest.raises(tkgdist.UserError, match="The data has changed"):
        tkgdist.resume(run)
    data.write_text("".join(reversed(rows)))
    (temp_directory := tmp_path / ("t" * 60)).mkdir()
    result = start("resume", "run", TMPDIR=str(temp_directory)).get_result()
    assert list(temp_directory.iterdir()) == []
    for name in ("loss", "valid_mrr"):
        first = min(client.get_metric_history(result["mlflow_run_id"], name), key=lambda m: m.step)
        start_time = client.get_run(result["mlflow_run_id"]).info.start_time
        assert (first.step, first.timestamp) == (0, start_time)

    assert result["workers"] == 2 and result == json.loads((run / "result.json").read_text())
    assert_complete_mlflow_run(client, result)
    assert tkgdist.resume(run)["test"] == result["test"]
    with pytest.raises(tkgdist.UserError, match="already holds a run"):
        tkgdist.train(TINY, out=run)


def test_killed_optuna_search_resumes_and_best_config_reproduces(
    start, tmp_path, monkeypatch, capfd
):
    space = "train.learning_rate: {loguniform: [0.01, 0.5]}\ncurriculum.buckets: [1]\n"
    (tmp_path / "space.yaml").write_text(space)
    argv = ["tune", TINY, *QUICK, "--space", "space.yaml", "--trials", 3, "--out", "search"]
    driver = start(*argv)
    [first, *_] = driver.wait_until(lambda: list(tmp_path.glob("search/children/*/result.json")))
    driver.kill()
    trained_at = (first.parent / "model/model.json").stat().st_mtime_ns
    points = json.loads((tmp_path / "search/trials.json").read_text())

    result = start(*argv).get_result()

    assert (first.parent / "model/model.json").stat().st_mtime_ns == trained_at
    assert [trial["params"] for trial in result["trials"]][: len(points)] == points
    assert len({trial["params"]["train.learning_rate"] for trial in result["trials"]}) == 3
    assert result["best"]["valid"]["mrr"] == max(t["valid"]["mrr"] for t in result["trials"])
    client = MlflowClient(str(tmp_path / "mlruns"))
    assert len(list_child_runs(client, result)) == 3
    assert [run.info.status for run in client.search_runs(["0"])] == ["FINISHED"] * 4

    monkeypatch.chdir(tmp_path)
    rerun = tkgdist.train(config=result["best"]["config"])
    assert rerun["valid"] == result["best"]["valid"]
    assert Path(rerun["run"]).parent == tmp_path / "runs" and capfd.readouterr().out == ""


def test_refit_backs_off_on_a_sparse_graph_and_leaves_no_temporary_file(start, tmp_path):
    table = make_sparse(np.random.default_rng(0), 2000)
    table.write_csv(tmp_path / "events.csv")
    with tempfile.TemporaryDirectory(dir="/tmp") as short_directory:
        argv = ["train", "events.csv", "--refit", *QUICK, *PLAIN, "--out", "run"]
        result = start(*argv, TMPDIR=short_directory).get_result()
        assert os.listdir(short_directory) == []

    assert result["test"] is None and result["periods"]["valid"] is None
    head = table.filter(pl.col("relation") == "r1")["head"][0]
    expected = table.filter(pl.col("relation") == "r0")["tail"].mode()[0]
    model = tkgdist.load(tmp_path / "run")
    assert model.predict(head, "r0", time="2021-06-01")["tail"][0] == expected
