"""Updating one MLflow run from its run log. Every function is idempotent."""

import os
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_log import RunLog
from tkgdist.tracking.file_store import KEY_TAG, MAX_PARAM_LENGTH, get_store_directory

_MAX_TAG_LENGTH = 5000


@dataclass
class RemoteState:
    """What the tracking store is known to hold of a run."""

    params: set[str] = field(default_factory=set)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: set[str] = field(default_factory=set)
    artifacts: set[str] = field(default_factory=set)
    status: str = "RUNNING"
    is_deleted: bool = False


def find_or_create_run(
    client: MlflowClient, experiment: str, run_log: RunLog, parent: RunLog | None
) -> RemoteState:
    if run_log.run_id is None:
        existing = client.get_experiment_by_name(experiment)
        experiment_id = existing.experiment_id if existing else client.create_experiment(experiment)
        runs = []
        # In a file store, `repair_run` has already looked for it.
        if run_log.may_exist and not get_store_directory(client.tracking_uri):
            runs = client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{run_log.key}'")
        run_log.may_exist = True
        tags = {KEY_TAG: run_log.key} | ({"mlflow.parentRunId": parent.run_id} if parent else {})
        start_time = _to_milliseconds(run_log.start_time)
        run = runs[0] if runs else client.create_run(experiment_id, start_time, tags, run_log.name)
        run_log.experiment_id, run_log.run_id = experiment_id, run.info.run_id
    try:
        run = client.get_run(run_log.run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        run_log.run_id = None  # The run has moved to another store, which gets the whole log.
        return find_or_create_run(client, experiment, run_log, parent)
    if run.info.lifecycle_stage == "deleted":
        return RemoteState(is_deleted=True)
    metrics = {
        f"{metric.step} {name}"
        for name in run.data.metrics
        for metric in client.get_metric_history(run_log.run_id, name)
    }
    return RemoteState(set(run.data.params), dict(run.data.tags), metrics, set(), run.info.status)


def update_run(
    client: MlflowClient, run_log: RunLog, directory: StoragePath, state: RemoteState
) -> None:
    # Another thread adds to the log. Reading the status first keeps it behind the metrics.
    status, run_id = run_log.status, run_log.run_id
    params = {k: v for k, v in run_log.params.copy().items() if k not in state.params}
    tags = {k: v for k, v in run_log.tags.copy().items() if state.tags.get(k) != v}
    metrics = {k: v for k, v in run_log.metrics.copy().items() if k not in state.metrics}
    if params or tags or metrics:
        client.log_batch(
            run_id,
            [
                _build_metric(key, value, run_log.start_time + seconds)
                for key, (value, seconds) in metrics.items()
            ],
            [Param(key, value[:MAX_PARAM_LENGTH]) for key, value in params.items()],
            [RunTag(key, value[:_MAX_TAG_LENGTH]) for key, value in tags.items()],
        )
        state.params |= params.keys()
        state.tags |= tags
        state.metrics |= metrics.keys()
    for name in set(run_log.artifacts) - state.artifacts:
        _upload_artifact(client, run_id, directory, name)
        state.artifacts.add(name)
    if status != state.status:
        client.set_terminated(
            run_id, status, run_log.end_time and _to_milliseconds(run_log.end_time)
        )
        state.status = status


def _build_metric(key: str, value: float, time: float) -> Metric:
    step, _, name = key.partition(" ")
    return Metric(name, value, _to_milliseconds(time), int(step))


def _to_milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _upload_artifact(
    client: MlflowClient, run_id: str | None, directory: StoragePath, name: str
) -> None:
    with TemporaryDirectory() as temp_directory:
        if name == "model":
            from tkgdist.tracking.served import write_mlflow_model

            write_mlflow_model(directory / name, os.path.join(temp_directory, name))
        else:
            StoragePath.from_location(temp_directory).write(name, directory.read(name))
        root = client.get_run(run_id).info.artifact_uri
        # `client.log_artifacts` would look for the server at the process's global tracking URI.
        if root.startswith("mlflow-artifacts:"):
            root = MlflowArtifactsRepository.resolve_uri(root, client.tracking_uri)
        get_artifact_repository(root).log_artifacts(temp_directory)
