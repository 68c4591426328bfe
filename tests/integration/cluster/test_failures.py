import os
import resource
import signal
import time
from pathlib import Path

import psutil
import pytest
from commands import (
    PLAIN,
    TINY,
    assert_complete_mlflow_run,
    assert_same_weights,
    load_weights,
    wait_until,
)
from ray.job_submission import JobSubmissionClient

FAULTY_MODEL = ["--model", "fault_injection:FaultyModel"]


def get_newest_checkpoint(run):
    return max((run / "checkpoints").glob("*.safetensors"))


def get_mlflow_statuses(cluster, run):
    return [r.info.status for r in cluster.client.search_runs(["0"], f"tags.folder = '{run}'")]


def start_paused_run(cluster, train_arguments, name):
    """Return the run directory, the driver and the process ids of its two paused workers."""
    (cluster.faults / "pause").touch()
    run = cluster.runs / name
    driver = cluster.run_driver(
        "train", *train_arguments, *FAULTY_MODEL, "--workers", 2, "--out", run
    )
    return run, driver, cluster.wait_for_pause(driver)


def assert_matches_reference(cluster, result, reference_result):
    assert_same_weights(load_weights(result["run"]), load_weights(reference_result["run"]))
    assert result["test"] == reference_result["test"]
    assert_complete_mlflow_run(cluster.client, result)
    assert len(list(Path(result["run"], "checkpoints").iterdir())) == 4


def assert_restarted_once_from_checkpoint(driver):
    assert driver.stderr.count("restarts from epoch") == 1
    assert "restarts from epoch 0.00" not in driver.stderr


def test_killed_worker_restarts(cluster, train_arguments, reference_result):
    _, driver, workers = start_paused_run(cluster, train_arguments, "worker")
    os.kill(workers[0], signal.SIGKILL)
    cluster.clear_faults("*")

    assert_matches_reference(cluster, driver.get_result(), reference_result)
    assert_restarted_once_from_checkpoint(driver)


def test_worker_killed_during_checkpoint_restarts(cluster, train_arguments, reference_result):
    _, driver, _ = start_paused_run(cluster, train_arguments, "checkpoint")
    (cluster.faults / "kill-in-checkpoint").touch()
    cluster.clear_faults("pause*")

    assert_matches_reference(cluster, driver.get_result(), reference_result)
    assert_restarted_once_from_checkpoint(driver)


def test_lost_node_is_waited_for(cluster, train_arguments, reference_result):
    _, driver, workers = start_paused_run(cluster, train_arguments, "node")
    [node] = [n for n in cluster.nodes if workers[0] in [p.pid for p in n.get_process_tree()]]
    node.kill()
    cluster.clear_faults("*")
    driver.wait_until(lambda: "Waiting for the autoscaler" in driver.stderr)
    cluster.add_node()

    assert_matches_reference(cluster, driver.get_result(), reference_result)
    assert_restarted_once_from_checkpoint(driver)


def test_killed_driver_resumes(cluster, train_arguments, reference_result):
    run, driver, workers = start_paused_run(cluster, train_arguments, "driver")
    assert "still alive" in cluster.run_driver("resume", run).expect_exit(2).stderr
    driver.popen.kill()
    driver.popen.wait()
    assert "Starting distributed worker processes" in (run / "ray.log").read_text()
    wait_until(lambda: not any(map(psutil.pid_exists, workers)))
    cluster.clear_faults("*")

    driver = cluster.run_driver("resume", run)

    assert_matches_reference(cluster, driver.get_result(), reference_result)
    assert "resumes from epoch" in driver.stderr


def test_mlflow_outage_loses_no_metric(cluster, train_arguments, reference_result):
    run, driver, _ = start_paused_run(cluster, train_arguments, "outage")
    cluster.mlflow.stop()
    cluster.clear_faults("*")
    driver.wait_until((run / "result.json").exists)
    cluster.mlflow.start()

    assert_matches_reference(cluster, driver.get_result(), reference_result)
    assert "MLflow works again" in driver.stderr


def test_wait_for_missing_nodes_times_out(cluster):
    run, settings = cluster.runs / "timeout", [
        "--set=resources.autoscaling=true",
        "--set=resources.patience=7",
    ]
    driver = cluster.run_driver("train", TINY, *settings, "--workers", 3, "--out", run).expect_exit(
        1
    )

    assert "Timed out after 7 s (resources.patience) waiting for 3 workers" in driver.stderr
    assert "Waiting for the autoscaler" in driver.stderr
    assert get_mlflow_statuses(cluster, run) == ["FAILED"]


def test_stopped_job_resumes_on_one_worker_after_checkpoint_truncation(
    cluster, train_arguments, reference_result
):
    run, argv = cluster.runs / "stopped", ["train", *train_arguments, *FAULTY_MODEL, "--workers", 2]
    (cluster.faults / "pause").touch()
    job = cluster.submit(*argv, "--out", "stopped", "--json", options=["--no-wait"]).get_result()
    wait_until(lambda: len(list(cluster.faults.glob("paused-*"))) == 2)
    wait_until(lambda: get_mlflow_statuses(cluster, run) == ["RUNNING"])
    jobs = JobSubmissionClient(cluster.dashboard)
    jobs.stop_job(job["job_id"])
    wait_until(lambda: jobs.get_job_status(job["job_id"]) == "STOPPED")
    cluster.clear_faults("*")
    assert get_mlflow_statuses(cluster, run) == ["KILLED"]
    assert not (run / "result.json").exists()

    os.truncate(get_newest_checkpoint(run), 1000)
    argv = ["resume", "stopped", "--workers", 1, "--json"]
    resumed = cluster.submit(*argv, options=["--module", "fault_injection"])
    result = resumed.get_result()

    assert "is corrupt. Falling back to the one before" in resumed.stderr
    assert result["workers"] == 1
    assert sum(result["facts_per_worker"]) == sum(reference_result["facts_per_worker"])
    # Adagrad amplifies the rounding of another worker count, and there are only 400 queries.
    assert result["test"]["mrr"] == pytest.approx(reference_result["test"]["mrr"], abs=0.02)
    assert_complete_mlflow_run(cluster.client, result)


def test_full_disk_stops_the_run_and_user_error_is_not_retried(cluster, train_arguments):
    run = cluster.runs / "full"
    (cluster.faults / "pause").touch()
    driver = cluster.run_driver("train", *train_arguments, *PLAIN, *FAULTY_MODEL, "--out", run)
    cluster.wait_for_pause(driver, count=1)
    time.sleep(1)
    valid_checkpoint = get_newest_checkpoint(run)
    psutil.Process(driver.pid).rlimit(
        resource.RLIMIT_FSIZE, (valid_checkpoint.stat().st_size // 2,) * 2
    )
    cluster.clear_faults("*")

    assert "Cannot write to" in driver.expect_exit(1).stderr and "tkgdist resume" in driver.stderr
    assert get_newest_checkpoint(run) == valid_checkpoint and not list(run.rglob("*.partial"))
    assert get_mlflow_statuses(cluster, run) == ["FAILED"]

    (cluster.faults / "raise").touch()
    driver = cluster.run_driver("resume", run).expect_exit(1)
    assert "resumes from epoch" in driver.stderr and "corrupt" not in driver.stderr
    assert "KeyError: 'Igloolik'" in driver.stderr
    assert "restarts" not in driver.stderr
