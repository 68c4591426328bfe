"""Running trials with Ray Tune, each on a TorchTrainer. A single run is a search of one trial."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.air import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.tune.search import BasicVariantGenerator

from tkgdist.cluster import ray_compat
from tkgdist.cluster.callbacks import LOST_WORKERS_MESSAGE, RunCallback, TrialScheduler
from tkgdist.cluster.connection import Cluster, is_on_loopback, prestart_workers
from tkgdist.cluster.rendezvous import FileRendezvousConfig
from tkgdist.cluster.specs import TrialSpec
from tkgdist.cluster.worker import train_loop_per_worker
from tkgdist.config.loader import Values
from tkgdist.config.schema import ResourceSettings
from tkgdist.config.spaces import Space, is_grid
from tkgdist.errors import RunError
from tkgdist.utils.environment import override_environment

_TPE_STARTUP_TRIALS = 6
_PARAMS_PATH = "train_loop_config/params/"


@dataclass(frozen=True)
class SearchSpec:
    """`trial_count` trials run: `pending_points` first, and then points that Optuna samples."""

    space: Space = field(default_factory=dict)
    trial_count: int = 1
    pending_points: list[Values] = field(default_factory=list)
    scored_points: list[tuple[Values, float]] = field(default_factory=list)  # with their objectives
    seed: int = 0
    max_concurrent_trials: int = 1


def run_trials(
    cluster: Cluster,
    settings: ResourceSettings,
    build_trial: Callable[[Values], TrialSpec],
    search: SearchSpec,
) -> tune.ResultGrid:
    """Run the trials of `search`. `build_trial` is called once for each point, in order."""
    callback, directory = RunCallback(settings.patience), cluster.temp_directory
    is_local = cluster.owner == "local"
    if is_local and not cluster.resources.nodes[0].gpus:
        # Ray would start the trainer's process and its workers' one after the other.
        ray.get(prestart_workers(1 + int(settings.workers), train_loop_per_worker.__module__))
    trainer = TorchTrainer(
        train_loop_per_worker,
        train_loop_config={},
        torch_config=FileRendezvousConfig(directory=directory)
        if is_on_loopback()
        else TorchConfig(),
        scaling_config=ScalingConfig(num_workers=1, trainer_resources={"CPU": 0}),
    )
    grid = is_grid(search.space)
    tune_config = tune.TuneConfig(
        metric="objective",
        mode="max",
        search_alg=_build_grid_search(search) if grid else build_optuna_search(search),
        scheduler=TrialScheduler(callback, build_trial, is_local),
        num_samples=1 if grid else search.trial_count,
        max_concurrent_trials=None if grid else search.max_concurrent_trials,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    run_config = RunConfig(
        name="trials",
        storage_path=directory,
        callbacks=[callback],
        failure_config=FailureConfig(max_failures=settings.max_failures),
        sync_config=tune.SyncConfig(syncer=None),
        verbose=0,
    )
    variables = {
        "RAY_AIR_LOCAL_CACHE_DIR": directory,
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, an interrupted search looks finished.
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    }
    try:
        with override_environment(variables), ray_compat.skip_trial_runtime_env():
            param_space = build_param_space(search.space)
            return tune.Tuner(
                trainer, param_space=param_space, tune_config=tune_config, run_config=run_config
            ).fit()
    except tune.TuneError as error:
        cause: BaseException = error  # Tune wraps a callback's exception, once or twice.
        while isinstance(cause, tune.TuneError) and cause.__context__:
            cause = cause.__context__
        raise cause from None
    finally:
        callback.close()
        # Otherwise Ray ends the trials once the driver has left. Killing workers just as it
        # leaves can send the head of a Ray 2.5.1 cluster into an endless loop.
        if cluster.owner == "caller":
            callback.kill_trials()


def run_single_trial(cluster: Cluster, settings: ResourceSettings, trial: TrialSpec) -> None:
    """Run `trial`, and raise RunError if it used up its restarts."""
    results = run_trials(cluster, settings, lambda _: trial, SearchSpec(pending_points=[{}]))
    if not all(run.is_done for run in trial.runs):
        raise RunError(LOST_WORKERS_MESSAGE) from results[0].error


def build_param_space(space: Space) -> dict[str, Any]:
    params = {key: _to_domain(axis, is_grid(space)) for key, axis in space.items()}
    return {"train_loop_config": {"params": params}}


def _to_domain(axis: dict[str, list[Any]], grid: bool) -> Any:
    [(form, values)] = axis.items()
    if form in ("grid", "choice"):
        return tune.grid_search(values) if grid else tune.choice(values)
    low, high = values
    if isinstance(low, int):
        return (tune.lograndint if form == "loguniform" else tune.randint)(low, high + 1)
    return (tune.loguniform if form == "loguniform" else tune.uniform)(low, high)


def _build_grid_search(search: SearchSpec) -> BasicVariantGenerator:
    """Given points replace the grid's own, which fixes their order and skips finished ones."""
    points = [{"train_loop_config": {"params": point}} for point in search.pending_points]
    return BasicVariantGenerator(points, max_concurrent=search.max_concurrent_trials)


def build_optuna_search(search: SearchSpec) -> Any:
    import optuna
    from ray.tune.search.optuna import OptunaSearch

    def add_path(point: Values) -> Values:
        return {_PARAMS_PATH + key: value for key, value in point.items()}

    class WarmStartedOptunaSearch(OptunaSearch):
        """OptunaSearch takes evaluated points or queued points, but not both."""

        def set_search_properties(self, *arguments: Any, **options: Any) -> bool:
            has_new_space = super().set_search_properties(*arguments, **options)
            for point, objective in search.scored_points if has_new_space else []:
                self.add_evaluated_point(add_path(point), objective)
            return has_new_space

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(
        seed=search.seed % 2**32, n_startup_trials=_TPE_STARTUP_TRIALS
    )
    points = list(map(add_path, search.pending_points))
    return WarmStartedOptunaSearch(points_to_evaluate=points, sampler=sampler)
