"""A thread that flushes run logs to MLflow, so that an outage never blocks training."""

import logging.config
import os
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_log import RunLog
from tkgdist.tracking.file_store import check_free_space, get_store_directory, repair_run
from tkgdist.tracking.store import is_networked
from tkgdist.utils.environment import override_attribute, override_environment
from tkgdist.utils.redaction import redact, redact_uri

if TYPE_CHECKING:
    from tkgdist.tracking.sync import RemoteState

logger = logging.getLogger(__name__)

_FLUSH_INTERVAL_SECONDS = 3
# MLflow's own retries take minutes, and can store a metric twice.
_MLFLOW_VARIABLES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}


@dataclass
class TrackedRun:
    run_log: RunLog
    directory: StoragePath
    parent: RunLog | None
    remote_state: "RemoteState | None" = None


class AsyncMlflowLogger:
    def __init__(self, uri: str, experiment: str) -> None:
        self.uri, self.experiment = uri, experiment
        self.runs: list[TrackedRun] = []
        self._is_failing = self._is_complete = False
        self._deadline: float | None = None
        self._file_store, self._environment = get_store_directory(uri), ExitStack()
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._flush_periodically, daemon=True)

    def track_run(
        self, run_log: RunLog, directory: StoragePath, parent: RunLog | None = None
    ) -> None:
        """Flush `run_log` from now on. A parent must be tracked before its children."""
        self.runs.append(TrackedRun(run_log, directory, parent))

    def start(self) -> None:
        if self._thread.ident is None:
            unset = {name: v for name, v in _MLFLOW_VARIABLES.items() if name not in os.environ}
            self._environment.enter_context(override_environment(unset))
            self._thread.start()

    def close(self, timeout_seconds: float) -> bool:
        """Flush once more, retrying a store on the network; return whether MLflow has it all."""
        self._deadline = time.monotonic() + (timeout_seconds if is_networked(self.uri) else 0)
        self.start()
        with self._environment:
            self._wakeup.set()
            self._thread.join()
        return self._is_complete

    def _flush_periodically(self) -> None:
        while True:
            deadline = self._deadline
            self._wakeup.clear()
            succeeded = self._try_flush()
            if deadline is not None and (succeeded or time.monotonic() >= deadline):
                self._is_complete = succeeded
                return
            if deadline is not None or self._deadline is None:
                self._wakeup.wait(_FLUSH_INTERVAL_SECONDS)

    def _try_flush(self) -> bool:
        try:
            self._flush_runs()
        except Exception as error:
            if not self._is_failing:
                cause = " ".join(redact(str(error)).split())[:300]
                logger.warning(
                    f"MLflow at {redact_uri(self.uri)} fails, so metrics are buffered: {cause}"
                )
            self._is_failing = True
            return False
        if self._is_failing:
            logger.info("MLflow works again, and has the buffered metrics.")
        self._is_failing = False
        return True

    def _flush_runs(self) -> None:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        runs, rejection = self.runs.copy(), None
        if self._file_store:
            for run in runs:
                if run.remote_state is None:
                    repair_run(self._file_store, run.run_log)
            check_free_space(self._file_store)
        # Creating a SQL store's tables would disable every logger of the process.
        with override_attribute(logging.config, "fileConfig", lambda *_, **__: None):
            client = MlflowClient(self.uri)
        for run in runs:
            if run.parent and run.parent.run_id is None:
                continue
            try:
                self._flush_run(client, run)
            except Exception as error:
                if self._file_store:
                    repair_run(self._file_store, run.run_log)
                # Only an outage affects the other runs.
                if not (isinstance(error, MlflowException) and error.get_http_status_code() < 500):
                    raise
                rejection = rejection or error
        if rejection:
            raise rejection

    def _flush_run(self, client: Any, run: TrackedRun) -> None:
        from mlflow.exceptions import MlflowException

        from tkgdist.tracking import sync

        def fetch_state() -> "RemoteState":
            state = sync.find_or_create_run(client, self.experiment, run.run_log, run.parent)
            if state.is_deleted:
                logger.warning(f"{run.run_log.name} was deleted in MLflow, so it is not logged.")
            return state

        # A failure may come after a partial write, so the next flush fetches the state again.
        state, run.remote_state = run.remote_state, None
        state = state or fetch_state()
        try:
            if not state.is_deleted:
                sync.update_run(client, run.run_log, run.directory, state)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            if not (state := fetch_state()).is_deleted:
                raise
        run.remote_state = state
