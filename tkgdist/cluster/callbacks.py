"""The Tune callback and the trial scheduler, which connect Tune's trials to the driver's runs."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tkgdist.cluster import ray_compat
from tkgdist.cluster.checkpoint_store import CheckpointStore, ResumeState
from tkgdist.cluster.connection import get_live_resources
from tkgdist.cluster.resources import WorkerResources
from tkgdist.cluster.specs import RunHandler, TrialSpec
from tkgdist.config.loader import Values
from tkgdist.errors import RunError
from tkgdist.training.state import Checkpoint

logger = logging.getLogger(__name__)

LOST_WORKERS_MESSAGE = (
    "Workers were lost, or failed to start, more often than resources.max_failures allows. "
    "ray.log in the run directory has the cause, which --verbose also shows."
)
_POLL_SECONDS, _REMINDER_SECONDS = 3, 60


def to_scaling_config(resources: WorkerResources) -> dict[str, Any]:
    return {
        "num_workers": resources.worker_count,
        "use_gpu": resources.use_gpu,
        "resources_per_worker": {"CPU": resources.cpus_per_worker, "GPU": int(resources.use_gpu)},
        "trainer_resources": {"CPU": 0},
    }


class _NotPickled:
    """Tune pickles its callbacks and scheduler, but runs resume from their own directories."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()


class RunCallback(_NotPickled, tune.Callback):
    """Passes each trial's reports and uploads to its runs."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.trials: dict[str, TrialSpec] = {}
        driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
        actor_class: Any = ray.remote(CheckpointStore)
        self.store = actor_class.options(num_cpus=0, scheduling_strategy=driver_node).remote()
        # Checkpoints are written in the background, since Tune's loop blocks every trial.
        self._writer = ThreadPoolExecutor(1)
        self._write: Future[None] = self._writer.submit(lambda: None)
        self._poll_time = self._scheduled_time = time.monotonic()
        self._reminder_time = -float("inf")
        self._error: Exception | None = None
        self._placement_groups: dict[str, Any] = {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._placement_groups[trial.trial_id] = ray_compat.get_placement_group(trial.runner)
        self._receive_uploads(trial.trial_id)  # A failed attempt may have left some.
        self._write.result()
        runs = self.trials[trial.trial_id].runs
        index = next((index for index, run in enumerate(runs) if not run.is_done), len(runs))
        state = ResumeState(index, runs[index].on_attempt_start() if index < len(runs) else None)
        ray.get(self.store.put_resume_state.remote(trial.trial_id, state))

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        if "run_index" not in result:
            return
        runs, index = self.trials[trial.trial_id].runs, result["run_index"]
        runs[index].on_report(result)
        if result["has_upload"]:
            self._receive_uploads(trial.trial_id)
        if runs[index].is_done and index + 1 < len(runs):
            runs[index + 1].on_attempt_start()

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        try:
            for run in self._get_pending_runs(trial.trial_id):  # Only the scheduler ends one early.
                epoch = trial.last_result["epoch"]
                run.on_stop(
                    "pruned", f"At epoch {epoch:.1f} it was below the median of comparable trials."
                )
        except Exception as error:  # Tune would take it for a failure of the trial.
            self._error = error

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._receive_uploads(trial.trial_id)
        if self.trials[trial.trial_id].fails_when_lost:
            for run in self._get_pending_runs(trial.trial_id):
                run.on_stop("failed", LOST_WORKERS_MESSAGE)

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        if self._error:
            raise self._error
        if self._write.done():
            self._write.result()
        if time.monotonic() - self._poll_time >= _POLL_SECONDS:
            self._check_scheduling(trials)

    def close(self) -> None:
        self._writer.shutdown()

    def kill_trials(self) -> None:
        """Release the trials' resources, which Tune does not do after an interrupt."""
        for group in self._placement_groups.values():
            ray.util.remove_placement_group(group)
        ray.kill(self.store)

    def _get_pending_runs(self, trial_id: str) -> list[RunHandler]:
        self._write.result()
        return [run for run in self.trials[trial_id].runs if not run.is_done]

    def _receive_uploads(self, trial_id: str) -> None:
        for run_index, content in ray.get(self.store.pop_uploads.remote(trial_id)):
            self._write.result()  # On slow storage, checkpoints must not accumulate in memory.
            run = self.trials[trial_id].runs[run_index]
            if run.is_done:  # Several ranks may upload the same error.
                continue
            if isinstance(content, Checkpoint):
                self._write = self._writer.submit(run.on_checkpoint, content)
            elif isinstance(content, str):
                run.on_stop("failed", content)
            else:
                run.on_finish(content)

    def _check_scheduling(self, trials: list[Any]) -> None:
        """Tune would wait for missing nodes silently and for ever."""
        now = self._poll_time = time.monotonic()
        pending = [self.trials[t.trial_id] for t in trials if t.status == t.PENDING]
        groups = ray.util.placement_group_table().values()
        is_unplaced = any(group["state"] == "PENDING" for group in groups)
        if not (pending and is_unplaced) or any(t.status == t.RUNNING for t in trials):
            self._scheduled_time = now
            return
        state = f"{pending[0].resources}. The cluster now has {get_live_resources()}."
        if now - self._scheduled_time > self.timeout_seconds:
            raise RunError(
                f"Timed out after {self.timeout_seconds:g} s (resources.patience) "
                f"waiting for {state}"
            )
        # One poll may fall between two trials, while the first releases its resources.
        if (
            now - self._scheduled_time > 1.5 * _POLL_SECONDS
            and now - self._reminder_time > _REMINDER_SECONDS
        ):
            self._reminder_time = now
            logger.info(f"Waiting for the autoscaler, or for other jobs, to provide {state}")


class TrialScheduler(_NotPickled, FIFOScheduler):
    """Completes each sampled config with its runs and resources, and prunes trials."""

    def __init__(
        self, callback: RunCallback, build_trial: Callable[[Values], TrialSpec], is_local: bool
    ) -> None:
        super().__init__()
        self.callback, self.build_trial, self.is_local = callback, build_trial, is_local
        self._graph_refs: dict[int, Any] = {}

    def on_trial_add(self, trial_runner: Any, trial: Any) -> None:
        if trial.trial_id in self.callback.trials:  # Tune adds a trial again to restart it.
            return
        loop_config = trial.config["train_loop_config"]
        spec = self.callback.trials[trial.trial_id] = self.build_trial(
            loop_config.get("params", {})
        )
        run_specs = [replace(run.spec, graph=self._put_graph(run.spec.graph)) for run in spec.runs]
        # By reference, since Tune copies the config into every result and writes it to disk.
        trial_ref = ray.put((self.callback.store, spec.resources, run_specs, self.is_local))
        scaling_config = to_scaling_config(spec.resources)
        trial.set_config(
            {
                "train_loop_config": loop_config | {"trial": trial_ref},
                "scaling_config": scaling_config,
            }
        )
        trial.create_placement_group_factory()

    def on_trial_result(self, trial_runner: Any, trial: Any, result: dict[str, Any]) -> str:
        should_prune = self.callback.trials[trial.trial_id].should_prune
        validations = [record for record in result.get("records", []) if "valid_mrr" in record]
        return self.STOP if should_prune and any(map(should_prune, validations)) else self.CONTINUE

    def _put_graph(self, graph: Any) -> Any:
        if id(graph) not in self._graph_refs:
            self._graph_refs[id(graph)] = ray.put(graph)
        return self._graph_refs[id(graph)]
