"""Starting and ending the runs of one command, in their directories and in MLflow."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tkgdist.config.loader import dump_config, get_public_values
from tkgdist.config.schema import Config, TrackingSettings
from tkgdist.graph import Graph
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import CHILDREN_DIRECTORY, CONFIG_FILE, FAILURE_FILE, RESULT_FILE
from tkgdist.storage.run_log import RunLog, Status
from tkgdist.tracking.logger import AsyncMlflowLogger
from tkgdist.tracking.provenance import get_code_tags
from tkgdist.tracking.store import format_run_link, resolve_store_uri

logger = logging.getLogger(__name__)


class Tracker:
    def __init__(self, settings: TrackingSettings, command: str) -> None:
        self.command, self.timeout_seconds = command, settings.patience
        self.mlflow = AsyncMlflowLogger(resolve_store_uri(settings), settings.experiment)

    def start_run(
        self,
        directory: StoragePath,
        name: str,
        config: Config,
        graph: Graph,
        parent: RunLog | None = None,
    ) -> RunLog:
        """Return the log of the run in `directory`, which a resumed run continues."""
        directory.write(CONFIG_FILE, dump_config(config))
        run_log = RunLog.load_or_create(directory, name)
        run_log.artifacts = run_log.artifacts or [CONFIG_FILE]
        run_log.params = {k: str(v) for k, v in get_public_values(config).items()} | run_log.params
        run_log.tags = {
            "mlflow.source.name": f"tkgdist {self.command}",
            "data.fingerprint": graph.fingerprint,
            "task": graph.task,
            "folder": str(directory),
            **get_code_tags(),
        } | run_log.tags
        run_log.set_status("RUNNING")
        run_log.save(directory)
        self.mlflow.track_run(run_log, directory, parent)
        return run_log

    def track_ended_children(self, directory: StoragePath, parent: RunLog) -> None:
        """An earlier command may have ended before MLflow had their logs."""
        children = directory / CHILDREN_DIRECTORY
        for child in (children / name for name in children.list_names()):
            if child.contains(RESULT_FILE) or child.contains(FAILURE_FILE):
                self.mlflow.track_run(RunLog.load_or_create(child, child.name), child, parent)

    def finalize_run(
        self, run_log: RunLog, directory: StoragePath, result: Mapping[str, Any]
    ) -> None:
        """Only `result.json` makes a run finished, so MLflow's status follows that file."""
        replace(run_log, status="FINISHED", end_time=time.time()).save(directory)
        directory.write_json(RESULT_FILE, {**result, **self._get_mlflow_fields(run_log)})
        run_log.set_status("FINISHED")

    def terminate_runs(self, status: Status, cause: str) -> None:
        for run in self.mlflow.runs:
            if run.run_log.status == "RUNNING":
                run.run_log.set_status(status, cause)

    def close(self, directory: StoragePath) -> None:
        """Flush to MLflow, and save the ids that it assigned."""
        if not self.mlflow.close(self.timeout_seconds):
            logger.warning(
                "MLflow does not have the whole log, which is saved in the run directory. "
                f"`tkgdist resume {directory}` sends it."
            )
        for run in self.mlflow.runs:
            with suppress(OSError):  # On a full disk, the unchanged files still resume.
                run.run_log.save(run.directory)
                if run.directory.contains(RESULT_FILE):
                    result = run.directory.read_json(RESULT_FILE)
                    run.directory.write_json(
                        RESULT_FILE, result | self._get_mlflow_fields(run.run_log)
                    )

    def _get_mlflow_fields(self, run_log: RunLog) -> dict[str, Any]:
        link = format_run_link(self.mlflow.uri, run_log.experiment_id, run_log.run_id)
        return {"mlflow_run_id": run_log.run_id, "mlflow": link}
