"""`tkgdist tune`: trials on the real trainer, selected on validation alone."""

from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from tkgdist.cluster.resources import WorkerResources
from tkgdist.cluster.specs import RunSpec, TrialSpec, compute_objective
from tkgdist.cluster.tuner import SearchSpec, run_trials
from tkgdist.config.loader import Values, update_config
from tkgdist.config.options import get_validation_schedule
from tkgdist.config.schema import Config
from tkgdist.config.spaces import is_grid, list_boundary_points, list_grid_points
from tkgdist.curriculum.schedule import plan_stages
from tkgdist.errors import RunError, UserError
from tkgdist.experiments.context import ExperimentContext
from tkgdist.experiments.results import RunOutcome
from tkgdist.experiments.run import Run
from tkgdist.experiments.spec import ExperimentSpec
from tkgdist.experiments.summary import Summary, format_number
from tkgdist.experiments.time_to_target import find_time_to_target
from tkgdist.storage.run_directory import (
    BEST_CONFIG_FILE,
    CHILDREN_DIRECTORY,
    CONFIG_FILE,
    TRIALS_FILE,
)
from tkgdist.training.state import Record

_MIN_COMPARABLE_TRIALS = 3
_MIN_PRUNING_FRACTION, _MAX_PRUNING_FRACTION = 0.3, 0.99


@dataclass
class Trial:
    number: int
    params: Values
    run: Run | None = None
    rejection: RunOutcome | None = None  # if the sampled values are incompatible

    @property
    def outcome(self) -> RunOutcome | None:
        return self.run.outcome if self.run else self.rejection

    @property
    def label(self) -> str:
        return ", ".join(
            f"{k.rpartition('.')[2]}={_format_value(v)}" for k, v in self.params.items()
        )


class Search:
    def __init__(self, spec: ExperimentSpec) -> None:
        self.spec, self.trials = spec, list[Trial]()
        self.space, self.trial_count = spec.options["space"], spec.options["trials"]
        self.target_mrr = spec.options["target"]
        self.grid = list_grid_points(self.space, self.trial_count) if is_grid(self.space) else []
        self.configs = list(
            map(self._resolve_config, self.grid or list_boundary_points(self.space))
        )

    def execute(self, context: ExperimentContext) -> None:
        self.context, config, directory = context, context.spec.resolve_config(), context.directory
        self.run_log, resources = context.start_parent_run(), context.cluster.resources
        for params in self.grid or (
            directory.read_json(TRIALS_FILE) if directory.contains(TRIALS_FILE) else []
        ):
            self._add_trial(params)
        self._queue = [trial for trial in self.trials if trial.outcome is None]
        concurrent_count = resources.count_concurrent_trainers(
            resources.allocate_workers(config, True)
        )
        search = SearchSpec(
            self.space,
            trial_count=len(self._queue) + self.trial_count - len(self.trials),
            pending_points=[trial.params for trial in self._queue],
            scored_points=[(t.params, self._get_objective(t)) for t in self.trials if t.outcome],
            seed=config.seed * 100_003 + len(self.trials),  # A resumed search samples new points.
            # Timed trials must not share caches or memory bandwidth.
            max_concurrent_trials=1 if self.target_mrr else max(1, concurrent_count),
        )
        if search.trial_count:
            run_trials(context.cluster, config.resources, self._build_trial_spec, search)
        self._publish()

    def should_prune(self, run: Run, record: Record) -> bool:
        """Only trials with the same stages are compared, since they have seen the same data."""
        fraction = record["epoch"] / run.spec.config.train.epochs
        if not (
            self.spec.options["prune"] and _MIN_PRUNING_FRACTION <= fraction < _MAX_PRUNING_FRACTION
        ):
            return False
        others = [trial.run for trial in self.trials if trial.run and trial.run is not run]
        scores = [
            other.get_valid_mrr(record["epoch"])
            for other in others
            if _get_pacing(other) == _get_pacing(run)
        ]
        known_scores = [score for score in scores if score is not None]
        return len(known_scores) >= _MIN_COMPARABLE_TRIALS and record["valid_mrr"] < median(
            known_scores
        )

    def _resolve_config(self, params: Values) -> Config:
        schedule = get_validation_schedule(self.spec.resolve_config()) if self.target_mrr else {}
        return self.spec.resolve_config(schedule | params)

    def _build_trial_spec(self, params: Values) -> TrialSpec:
        """Tune passes the pending points first, in order, and then new ones."""
        if self._queue:
            run = self._queue.pop(0).run
        else:
            run = self._add_trial({key: params[key] for key in self.space}).run
            self.context.directory.write_json(TRIALS_FILE, [trial.params for trial in self.trials])
        if run is None:
            return TrialSpec(WorkerResources(1, 1, False), [])
        return TrialSpec(
            run.resources, [run], partial(self.should_prune, run), fails_when_lost=True
        )

    def _add_trial(self, params: Values) -> Trial:
        context, trial = self.context, Trial(len(self.trials) + 1, params)
        self.trials.append(trial)
        try:
            config = self._resolve_config(params)
            resources = context.cluster.resources.allocate_workers(config, minimal=True)
            # Rounding depends on both counts, so a rerun needs them to give the same MRR.
            pinned = {
                "workers": resources.worker_count,
                "cpus_per_worker": resources.cpus_per_worker,
            }
            config, timed = update_config(config, {"resources": pinned}), bool(self.target_mrr)
            spec = RunSpec(
                context.graphs.get_graph(config), config, "train", timed, self.target_mrr
            )
            directory = context.directory / CHILDREN_DIRECTORY / f"trial-{trial.number:03}"
            name = f"trial {trial.number}: {trial.label}"
            trial.run = Run(context, directory, name, spec, resources, self.run_log)
        except UserError as error:
            trial.rejection = RunOutcome("failed", str(error))
        return trial

    def _get_objective(self, trial: Trial) -> float:
        if trial.outcome is None or trial.outcome.status == "failed":
            return 0.0
        return compute_objective(trial.outcome.history, self.target_mrr)

    def _build_row(self, trial: Trial) -> dict[str, Any]:
        outcome = trial.outcome
        assert outcome is not None
        has_target = self.target_mrr and outcome.is_finished
        reached = find_time_to_target([outcome.curve], self.target_mrr) if has_target else None
        return {
            "trial": trial.number,
            "params": trial.params,
            "status": outcome.status,
            "cause": outcome.cause,
            "valid": outcome.result.get("valid"),
            "seconds": outcome.seconds,
            "seconds_to_target": reached and reached.seconds,
            "run": trial.run and str(trial.run.directory),
        }

    def _publish(self) -> None:
        from tkgdist.experiments import plots

        rows = list(map(self._build_row, self.trials))
        ranked = sorted(self.trials, key=self._get_objective, reverse=True)
        finished = [
            (t, t.run, t.outcome) for t in ranked if t.run and t.outcome and t.outcome.is_finished
        ]
        if not finished:
            raise RunError(f"No trial finished. The first: {rows[0]['cause']}")
        best_trial, best_run, _ = finished[0]
        best: dict[str, Any] = rows[best_trial.number - 1] | {
            "config": str(self.context.directory / BEST_CONFIG_FILE)
        }
        self.run_log.tags["best"] = best_run.name
        self.run_log.log_metrics(best["valid"], prefix="best_valid_")
        self.run_log.log_metrics({"seconds_to_target": best["seconds_to_target"]})
        series = [
            plots.Series(
                trial.label if len(self.space) == 1 else f"trial {trial.number}",
                run.spec.config.curriculum.buckets,
                {run.spec.config.train.epochs: [outcome]},
            )
            for trial, run, outcome in finished
        ]
        files = plots.draw_plots(series, self.target_mrr, self.context.name)
        files[BEST_CONFIG_FILE] = best_run.directory.read(CONFIG_FILE)
        table, conclusion = list(map(self._format_row, rows)), self._format_conclusion(
            best_trial, best
        )
        summary = Summary(list(map(_flatten_row, rows)), [table], conclusion, files)
        summary.publish(
            self.context,
            self.run_log,
            {"best": best, "target_mrr": self.target_mrr, "trials": rows},
        )

    def _format_row(self, row: dict[str, Any]) -> dict[str, str]:
        cells = {"trial": str(row["trial"])} | {
            k: _format_value(v) for k, v in row["params"].items()
        }
        cells["status"] = row["status"]
        cells["valid MRR"] = format_number((row["valid"] or {}).get("mrr"), 4)
        cells["seconds"] = format_number(row["seconds"], 1)
        if self.target_mrr:
            cells["seconds to target"] = format_number(row["seconds_to_target"], 1, missing="miss")
        return cells

    def _format_conclusion(self, trial: Trial, row: dict[str, Any]) -> str:
        subject = f"Trial {trial.number} ({trial.label})"
        if seconds := row["seconds_to_target"]:
            return (
                f"{subject} reached validation MRR {self.target_mrr:g} soonest, in {seconds:.1f} s."
            )
        prefix = f"No trial reached {self.target_mrr:g}. " if self.target_mrr else ""
        return f"{prefix}{subject} has the best validation MRR, {row['valid']['mrr']:.4f}."


def _get_pacing(run: Run) -> list[tuple[int, int]]:
    config = run.spec.config
    stages = plan_stages(len(run.spec.graph.train), config.train.epochs, config.curriculum)
    return [(stage.fact_count, stage.sample_count) for stage in stages]


def _flatten_row(row: dict[str, Any]) -> dict[str, Any]:
    params = {key: str(value) for key, value in row["params"].items()}
    valid = {f"valid_{name}": value for name, value in (row["valid"] or {}).items()}
    rest = {key: row[key] for key in ("seconds", "seconds_to_target", "status", "cause", "run")}
    return {"trial": row["trial"], **params, **valid, **rest}


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
