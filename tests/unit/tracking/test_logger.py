import os
import resource

import pytest
from commands import find_free_port, wait_until
from mlflow import MlflowClient

from tkgdist.config.schema import TrackingSettings
from tkgdist.errors import UserError
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_log import RunLog
from tkgdist.tracking.logger import AsyncMlflowLogger
from tkgdist.tracking.store import format_run_link, resolve_store_uri


def flush(uri, run_log, directory):
    """Return whether MLflow has the whole log."""
    mlflow_logger = AsyncMlflowLogger(uri, "mine")
    mlflow_logger.track_run(run_log, directory)
    return mlflow_logger.close(timeout_seconds=0)


def test_flush_from_older_copy_is_idempotent(tmp_path):
    uri, directory = str(tmp_path / "mlruns"), StoragePath.from_location(tmp_path / "run")
    run_log = RunLog("a run", params={"long": "x" * 900})
    run_log.save(directory)  # Before MLflow has given it an id.
    for step in range(1500):
        run_log.log_metrics({"loss": 1 / (step + 1), "absent": None}, step, seconds=step)
    assert flush(uri, run_log, directory)

    older_copy = RunLog.load_or_create(directory, "")
    for step in range(1490, 1510):
        older_copy.log_metrics({"loss": 7.0}, step)
    older_copy.set_status("FINISHED")
    assert flush(uri, older_copy, directory)

    client = MlflowClient(uri)
    [run] = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    losses = client.get_metric_history(run.info.run_id, "loss")
    assert [metric.step for metric in losses] == list(range(1510))
    assert losses[10].timestamp - run.info.start_time == pytest.approx(10_000, abs=1)
    assert (run.info.run_name, run.info.status) == ("a run", "FINISHED")
    assert run.data.params == {"long": "x" * 500} and "absent" not in run.data.metrics


def test_buffered_log_is_flushed_to_another_store(tmp_path, caplog):
    run_log, directory = RunLog("a run", run_id="0" * 32), StoragePath.from_location(tmp_path)
    run_log.log_metrics({"loss": 2.0})
    flushed = flush(f"http://127.0.0.1:{find_free_port()}", run_log, directory)
    assert not flushed and len(caplog.messages) == 1 and "are buffered" in caplog.text

    assert flush(str(tmp_path / "mlruns"), run_log, directory)
    assert MlflowClient(str(tmp_path / "mlruns")).get_run(run_log.run_id).data.metrics == {
        "loss": 2
    }


def test_store_uri_precedence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert resolve_store_uri(TrackingSettings()) == str(tmp_path / "mlruns")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///runs.db")
    assert resolve_store_uri(TrackingSettings()) == f"sqlite:///{tmp_path}/runs.db"
    assert resolve_store_uri(TrackingSettings(uri="http://host:5000")) == "http://host:5000"
    with pytest.raises(UserError, match="cannot keep runs at s3://bucket"):
        resolve_store_uri(TrackingSettings(uri="s3://key:secret@bucket"))


def test_run_link_is_redacted():
    assert (
        format_run_link("https://me:secret@host/", "3", "ab")
        == "https://host/#/experiments/3/runs/ab"
    )


def make_run_log(name="a run"):
    run_log = RunLog(name, params={"seed": "12345"})
    for step in range(3):
        run_log.log_metrics({"loss": step, "valid_mrr": step / 10}, step)
    return run_log


@pytest.mark.parametrize("saved_id", [True, False])
@pytest.mark.parametrize(
    "file, size", [("metrics/loss", 0), ("metrics/loss", 25), ("params/seed", 2), ("meta.yaml", 0)]
)
def test_flush_repairs_truncated_files(tmp_path, file, size, saved_id):
    store, directory, run_log = (
        tmp_path / "mlruns",
        StoragePath.from_location(tmp_path / "run"),
        make_run_log(),
    )
    run_log.save(directory)
    flush(str(store), run_log, directory)
    os.truncate(store / run_log.experiment_id / run_log.run_id / file, size)

    assert flush(
        str(store), run_log if saved_id else RunLog.load_or_create(directory, ""), directory
    )

    client = MlflowClient(str(store))
    [run] = client.search_runs([run_log.experiment_id])
    assert [m.value for m in client.get_metric_history(run.info.run_id, "loss")] == [0, 1, 2]
    assert run.data.params == {"seed": "12345"}


def test_failed_write_leaves_the_experiment_searchable(tmp_path):
    """A file size limit of 0 fails writes as a full disk does, after the file is created."""
    store, directory, run_log = (
        str(tmp_path / "mlruns"),
        StoragePath.from_location(tmp_path),
        make_run_log(),
    )
    flush(store, run_log, directory)
    run_log.log_metrics({"test_mrr": 0.5})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        flushed = flush(store, run_log, directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [run] = MlflowClient(store).search_runs([run_log.experiment_id])
    assert not flushed and run.data.metrics.keys() == {"loss", "valid_mrr"}


@pytest.mark.parametrize("store", ["{}/mlruns", "sqlite:///{}/mlflow.db"])
def test_deleted_trial_does_not_stop_later_ones(tmp_path, store, caplog):
    uri, directory = store.format(tmp_path), StoragePath.from_location(tmp_path)
    parent, deleted, later = map(make_run_log, ["search", "trial 1", "trial 2"])
    mlflow_logger = AsyncMlflowLogger(uri, "mine")
    mlflow_logger.track_run(parent, directory)
    mlflow_logger.track_run(deleted, directory, parent)
    mlflow_logger.start()
    wait_until(lambda: mlflow_logger.runs[1].remote_state)
    (client := MlflowClient(uri)).delete_run(deleted.run_id)
    deleted.log_metrics({"loss": 9}, 9)
    mlflow_logger.track_run(later, directory, parent)

    assert mlflow_logger.close(timeout_seconds=0)
    assert client.get_run(later.run_id).data.metrics["loss"] == 2
    assert [r.message for r in caplog.records if r.name.startswith("tkgdist")] == [
        "trial 1 was deleted in MLflow, so it is not logged."
    ]


def test_outage_leaks_no_token_and_restores_the_environment(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    before = dict(os.environ)
    uri = f"http://me:hunter2@127.0.0.1:{find_free_port()}/?token=hunter2"
    flush(uri, make_run_log(), StoragePath.from_location(tmp_path))
    assert "Max retries exceeded" in caplog.text and "hunter2" not in caplog.text
    assert dict(os.environ) == before
