"""One training run on the driver: its checkpoints, its log and its result."""

import logging
import math
import time
from functools import cached_property
from typing import Literal

from tkgdist.cluster.resources import WorkerResources
from tkgdist.cluster.specs import RunHandler, RunSpec, TrialSpec, WorkerReport
from tkgdist.cluster.tuner import run_single_trial
from tkgdist.errors import RunError
from tkgdist.evaluation.baseline import get_baseline_warnings
from tkgdist.evaluation.evaluator import select_evaluated_facts
from tkgdist.experiments.context import ExperimentContext
from tkgdist.experiments.results import RunOutcome, RunResult
from tkgdist.experiments.spec import ExperimentSpec
from tkgdist.inference.model_files import save_held_out_facts, save_model
from tkgdist.storage.checkpoints import CheckpointManager
from tkgdist.storage.formats import RUN_OUTCOME_KEYS, encode_fields
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import FAILURE_FILE, HISTORY_FILE
from tkgdist.storage.run_log import RunLog
from tkgdist.training.state import Checkpoint, Record, TrainingOutput, TrainingSummary

logger = logging.getLogger(__name__)

# MLflow's steps are integers, so they count thousandths of an epoch.
_STEPS_PER_EPOCH = 1000


class Training:
    """`tkgdist train`: a single run."""

    def __init__(self, spec: ExperimentSpec) -> None:
        self.configs = [spec.resolve_config()]

    def execute(self, context: ExperimentContext) -> None:
        config = context.spec.resolve_config()
        resources = context.cluster.resources.allocate_workers(config)
        spec = RunSpec(context.graphs.get_graph(config), config, "train_and_test")
        run = Run(context, context.directory, context.name, spec, resources)
        run.run_log.set_status("RUNNING")  # So that a failure to start is in MLflow too.
        run_single_trial(context.cluster, config.resources, TrialSpec(resources, [run]))
        if run.outcome and run.outcome.cause:
            raise RunError(run.outcome.cause)


class Run(RunHandler):
    def __init__(
        self,
        context: ExperimentContext,
        directory: StoragePath,
        name: str,
        spec: RunSpec,
        resources: WorkerResources,
        parent: RunLog | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        self.context, self.directory, self.name, self.spec = context, directory, name, spec
        self.resources, self.parent, self.tags = resources, parent, tags or {}
        self.checkpoints = CheckpointManager(directory)
        self.outcome = RunOutcome.load(directory)
        self._history: dict[float, Record] = {}
        self._start_time: float | None = None
        self._startup_seconds = self._resumed_seconds = 0.0

    @property
    def is_done(self) -> bool:
        return self.outcome is not None

    @cached_property
    def run_log(self) -> RunLog:
        """Created on first use, so that MLflow lists no run that has not started."""
        spec, tracker = self.spec, self.context.tracker
        run_log = tracker.start_run(self.directory, self.name, spec.config, spec.graph, self.parent)
        run_log.tags |= self.tags | {"resources": str(self.resources)}
        return run_log

    def get_valid_mrr(self, epoch: float) -> float | None:
        """Return the validation MRR within 5% of `epoch`, if there is one."""
        history = self.outcome.history if self.outcome else self._history.values()
        records = (r for r in history if math.isclose(r["epoch"], epoch, rel_tol=0.05))
        return next((record["valid_mrr"] for record in records if "valid_mrr" in record), None)

    def on_attempt_start(self) -> Checkpoint | None:
        checkpoint, self._history = self.checkpoints.load_latest(), {}
        epoch = checkpoint.state.samples_seen / len(self.spec.graph.train) if checkpoint else 0
        if self._start_time is not None:
            logger.warning(
                f"A worker or node was lost. {self.name} restarts from epoch {epoch:.2f}."
            )
        else:
            self._start_time = time.monotonic() if self.parent else self.context.start_time
            if checkpoint:
                self._resumed_seconds = sum(checkpoint.state.seconds.values())
                logger.info(f"{self.name} resumes from epoch {epoch:.2f}.")
        self._log_records(checkpoint.state.history if checkpoint else [])
        return checkpoint

    def on_report(self, report: WorkerReport) -> None:
        self._startup_seconds = self._startup_seconds or self._get_elapsed_seconds()
        self.run_log.tags["hardware"] = report["hardware"]
        self._log_records(report["records"])
        self.context.tracker.mlflow.start()
        if epoch := report["epoch"]:
            config, stage = self.spec.config, report["stage_number"]
            phase = f"stage {stage} of {config.curriculum.buckets}" if stage else "warm-up"
            self.context.progress.update(
                self.name, epoch, config.train.epochs, f"{phase}, epoch {epoch:.1f}"
            )

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.run_log.save(self.directory)
        self.checkpoints.save(checkpoint, self.run_log.run_id)

    def on_finish(self, output: TrainingOutput) -> None:
        (weights, summary, history), spec, run_log = output, self.spec, self.run_log
        save_held_out_facts(self.directory, spec.graph)
        save_model(self.directory / "model", spec.graph, spec.config, weights, summary["backoff"])
        self.directory.write_json(HISTORY_FILE, history)
        result = self._build_result(summary)
        self._log_records(history)
        step, seconds = round(history[-1]["epoch"] * _STEPS_PER_EPOCH), history[-1]["seconds"]
        sections = {
            "best_valid_": result["valid"],
            "test_": result["test"],
            "baseline_": result["baseline"],
            "seconds_": result["seconds"],
        }
        for prefix, metrics in sections.items():
            run_log.log_metrics(metrics or {}, step, seconds, prefix)
        if result["warnings"]:
            run_log.tags["warnings"] = " ".join(result["warnings"])
        if spec.config.tracking.log_model:
            run_log.artifacts.append("model")
        self.context.tracker.finalize_run(run_log, self.directory, result)
        self._set_outcome(RunOutcome("finished", None, result, history))

    def on_stop(self, status: Literal["failed", "pruned"], cause: str) -> None:
        outcome = RunOutcome(status, cause, history=list(self._history.values()))
        self.run_log.set_status("FAILED" if status == "failed" else "KILLED", cause)
        self.run_log.save(self.directory)
        if self.parent:  # A single run may be resumed, but a search does not repeat a trial.
            self.directory.write_json(FAILURE_FILE, encode_fields(outcome, RUN_OUTCOME_KEYS))
        self._set_outcome(outcome)

    def _log_records(self, records: list[Record]) -> None:
        for record in records:
            self._history[record["epoch"]] = record
            self.run_log.log_metrics(
                record, round(record["epoch"] * _STEPS_PER_EPOCH), record["seconds"]
            )

    def _set_outcome(self, outcome: RunOutcome) -> None:
        self.outcome = outcome
        self.context.progress.remove(self.name)
        if self.parent:
            self.checkpoints.clear()
            mrr = outcome.get_metric("valid")
            status = f"{outcome.status}. {outcome.cause}" if mrr is None else f"valid MRR {mrr:.4f}"
            logger.info(f"{self.name}: {status}")

    def _get_elapsed_seconds(self) -> float:
        return time.monotonic() - (self._start_time or self.context.start_time)

    def _build_result(self, summary: TrainingSummary) -> RunResult:
        graph, name, settings = (
            self.spec.graph,
            self.spec.config.model.name,
            self.spec.config.evaluation,
        )
        total_seconds = self._resumed_seconds + self._get_elapsed_seconds()
        summary["seconds"] = {
            "startup": self._startup_seconds,
            **summary["seconds"],
            "total": total_seconds,
        }
        warnings = []
        if summary["backoff"] and summary["backoff"]["weights"][-1]:
            warnings.append(
                f"On validation, {name} alone was not clearly better than counts, so its scores "
                "include them (model.backoff)."
            )
        if summary["test"] and summary["baseline"]:
            warnings += get_baseline_warnings(name, summary["test"], summary["baseline"])
        ranked_facts = {
            split: {"ranked": len(select_evaluated_facts(graph, split, settings)), "of": len(facts)}
            for split, facts in [("valid", graph.valid), ("test", graph.test)]
        }
        return RunResult(  # type: ignore[misc]  # mypy cannot unpack a TypedDict.
            run=str(self.directory),
            model=name,
            task=graph.task,
            periods=graph.get_periods(),
            protocol=settings.protocol if graph.task == "forecasting" else None,
            filter=settings.filter,
            ties=settings.ties,
            ranked_facts=ranked_facts,
            workers=self.resources.worker_count,
            hardware=self.run_log.tags["hardware"],
            warnings=warnings,
            **summary,
        )
