"""The commands, for Python. Each returns what its command prints with `--json`.

`data` is a path, a glob, a URI, a name, a table, or a dict of tables by split. The run options are:

    config    a YAML file, a preset's name, or a mapping
    model     a model's name, `module:Name`, or the class
    workers   the number of DDP workers
    settings  config values by dotted key, as `--set` gives them
    out       the run directory, as a path or a URI
    address   the Ray head to join; without it, a local Ray instance is started
    verbose   whether Ray's logs are shown
"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tkgdist.utils.environment import pause_garbage_collection

if TYPE_CHECKING:
    from tkgdist.experiments.results import RunResult
    from tkgdist.inference import TrainedModel

Location: TypeAlias = str | os.PathLike[str]
Definition: TypeAlias = Location | Mapping[str, Any]
Result: TypeAlias = dict[str, Any]


def train(data: Any = None, *, refit: bool = False, **run_options: Any) -> "RunResult":
    """Train one model. With `refit` it trains on all facts, and reports no metrics."""
    return _run_command("train", data, {"refit": refit}, **run_options)


def tune(
    data: Any = None,
    *,
    space: Definition | None = None,
    trials: int | None = None,
    target: float | None = None,
    prune: bool = False,
    **run_options: Any,
) -> Result:
    """Search for the best validation MRR or, with `target`, the minimum time to reach it."""
    options = {"space": space, "trials": trials, "target": target, "prune": prune}
    return _run_command("tune", data, options, **run_options)


def compare(
    data: Any = None,
    *,
    seeds: int | None = None,
    arms: str | Sequence[str] | None = None,
    budgets: str | Sequence[float] | None = None,
    study: Definition | None = None,
    target: float | None = None,
    **run_options: Any,
) -> Result:
    """Time each arm of a study to a target validation MRR, over several seeds."""
    options = {"seeds": seeds, "arms": arms, "budgets": budgets, "study": study, "target": target}
    return _run_command("compare", data, options, **run_options)


def resume(
    run: Location,
    *,
    data: Any = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    verbose: bool = False,
) -> Result:
    """Continue a stopped run, search or comparison. `data` is for data that has moved."""
    start_time = time.monotonic()
    from tkgdist.experiments.runner import flush_finished_run, run_experiment
    from tkgdist.experiments.spec import ExperimentSpec, collect_values
    from tkgdist.storage.paths import StoragePath
    from tkgdist.storage.run_directory import RESULT_FILE, enter_durable_directory

    with enter_durable_directory():
        directory = StoragePath.from_location(run)
    spec = ExperimentSpec.load(directory, collect_values(data, workers=workers, settings=settings))
    if directory.contains(RESULT_FILE):
        return flush_finished_run(directory, spec)
    source = spec.get_resumed_source(os.fspath(run)) if data is None else data
    return run_experiment(spec, source, run, address, verbose, start_time, is_resumed=True)


def difficulty(
    data: Any = None,
    *,
    out: Location,
    address: str | None = None,
    verbose: bool = False,
    **config_options: Any,
) -> Result:
    """Write each training fact with its difficulty and stage to the table file `out`."""
    from tkgdist.experiments.difficulty import write_difficulty
    from tkgdist.training.config import resolve_config

    source, values = _resolve_source(data, config_options)
    return write_difficulty(resolve_config(values), source, out, address, verbose)


def inspect(
    data: Any, *, config: Definition | None = None, settings: Mapping[str, Any] | None = None
) -> Result:
    """Return how `data` is read and split, without training."""
    from tkgdist.config.loader import resolve_data_settings
    from tkgdist.data.loading import load_graph

    return load_graph(data, resolve_data_settings(config, settings or {}))[1].to_json()


def load(run: Location, model: str | type | None = None) -> "TrainedModel":
    """Open a run directory or its `model/`. A custom class must be named again in `model`."""
    from tkgdist import inference

    return inference.load(run, model)


def _resolve_source(data: Any, config_options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the data to read, and the config values that name it."""
    from tkgdist.experiments.spec import collect_values, get_absolute_source

    values = collect_values(data, **config_options)
    source = (values.get("dataset") or "demo") if data is None else data
    return source, values | {"dataset": get_absolute_source(source)}


def _run_command(
    command: Any,
    data: Any,
    options: dict[str, Any],
    *,
    out: Location | None = None,
    address: str | None = None,
    verbose: bool = False,
    **config_options: Any,
) -> Any:
    start_time = time.monotonic()  # Before the imports, which are part of the start-up.
    with pause_garbage_collection():
        from tkgdist.experiments.runner import run_experiment
        from tkgdist.experiments.spec import ExperimentSpec

    source, values = _resolve_source(data, config_options)
    spec = ExperimentSpec.from_options(command, values, options)
    return run_experiment(spec, source, out, address, verbose, start_time)
