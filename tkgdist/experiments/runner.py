"""Executing an experiment: its checks, its run directory, Ray, and its final MLflow status."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from tkgdist.cluster.connection import connect, get_local_resources, resolve_address
from tkgdist.cluster.resources import ClusterResources
from tkgdist.config.schema import Config
from tkgdist.errors import RunError, UserError, describe_error
from tkgdist.experiments.comparison import Comparison
from tkgdist.experiments.context import ExperimentContext
from tkgdist.experiments.graph_cache import GraphCache
from tkgdist.experiments.progress import ProgressDisplay
from tkgdist.experiments.run import Training
from tkgdist.experiments.search import Search
from tkgdist.experiments.spec import ExperimentSpec, list_custom_classes
from tkgdist.storage.formats import RUN_FORMAT
from tkgdist.storage.log_file import LOG_FILE, is_foreign_log, open_log_file
from tkgdist.storage.migrations import read_spec_file
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import (
    OUTPUT_FILES,
    RESULT_FILE,
    RUN_FILES,
    SPEC_FILE,
    check_absent,
    enter_durable_directory,
    make_run_name,
)
from tkgdist.storage.run_lock import acquire_run_lock
from tkgdist.storage.run_log import RunLog
from tkgdist.tracking.tracker import Tracker
from tkgdist.training.gpu_support import get_gpu_error
from tkgdist.training.memory import estimate_worker_bytes
from tkgdist.utils.logs import log_to_console, log_to_file
from tkgdist.utils.redaction import redact, redact_uri

logger = logging.getLogger(__name__)

Experiment: TypeAlias = Training | Search | Comparison


def build_experiment(spec: ExperimentSpec) -> Experiment:
    """Return the experiment, whose `configs` are those known before it starts."""
    classes: dict[str, type[Experiment]] = {
        "train": Training,
        "tune": Search,
        "compare": Comparison,
    }
    return classes[spec.command](spec)


def run_experiment(
    spec: ExperimentSpec,
    source: Any,
    out: Any,
    address: str | None,
    verbose: bool,
    start_time: float,
    is_resumed: bool = False,
) -> dict[str, Any]:
    """Execute `spec` on the data in `source`, in the run directory `out`; return its result."""
    if out and not is_resumed:
        with enter_durable_directory():
            spec = spec.with_stored_defaults(StoragePath.from_location(out))
    config, experiment, graphs = spec.resolve_config(), build_experiment(spec), GraphCache(source)
    custom_classes, address = list_custom_classes(experiment.configs), resolve_address(address)
    fingerprint, minimal = graphs.get_graph(config).fingerprint, spec.command == "tune"
    check_resources(experiment.configs, graphs, None if address else get_local_resources(), minimal)
    data_name = os.path.basename(redact_uri(config.dataset or "table").rstrip("/"))
    name = f"{spec.command} {config.model.name} on {data_name}".removeprefix("train ")

    with log_to_console() as console:
        with enter_durable_directory(), ExitStack() as stack:
            tracker = Tracker(config.tracking, spec.command)
            directory = StoragePath.from_location(out or f"runs/{make_run_name(name)}")
            stack.enter_context(acquire_run_lock(directory))
            _check_directory(directory, spec, is_resumed, fingerprint)
            stack.enter_context(log_to_file(stack.enter_context(open_log_file(directory)), verbose))
            graphs.log_warnings()
            logger.info(f"Run directory: {directory}")

            cluster = stack.enter_context(connect(address, custom_classes))
            if address:
                check_resources(experiment.configs, graphs, cluster.resources, minimal)
            worker_count = cluster.resources.allocate_workers(config, minimal).worker_count
            spec = spec.with_values({"resources.workers": worker_count})
            spec = spec.with_defaults([config, *experiment.configs])
            origin = {"fingerprint": fingerprint, "store": redact_uri(tracker.mlflow.uri)}
            directory.write_json(SPEC_FILE, {"format": RUN_FORMAT, **spec.to_json(), **origin})
            progress = ProgressDisplay(console.stream)
            context = ExperimentContext(
                spec, name, directory, graphs, cluster, tracker, progress, start_time
            )
            with _finalize_tracking(tracker, directory), progress.show():
                experiment.execute(context)
        result = directory.read_json(RESULT_FILE)
        for warning in result.get("warnings", []):
            logger.warning(f"Warning: {warning}")
    return result


def flush_finished_run(directory: StoragePath, spec: ExperimentSpec) -> dict[str, Any]:
    """Send MLflow whatever it lacks of a finished run, and return that run's result."""
    with log_to_console(), enter_durable_directory(), acquire_run_lock(directory):
        tracker = Tracker(spec.get_tracking_settings(), spec.command)
        tracker.mlflow.track_run(
            run_log := RunLog.load_or_create(directory, directory.name), directory
        )
        tracker.track_ended_children(directory, run_log)
        logger.info(f"The run {directory} has already finished.")
        tracker.close(directory)
        return directory.read_json(RESULT_FILE)


def check_resources(
    configs: list[Config], graphs: GraphCache, resources: ClusterResources | None, minimal: bool
) -> None:
    """Raise UserError if a config cannot train on its graph, or on `resources` if known."""
    for config in configs:
        graph = graphs.get_graph(config)
        if resources:
            request = resources.allocate_workers(config, minimal)
            resources.check_memory(request, estimate_worker_bytes(graph, config))
            if request.use_gpu and resources.is_local and (gpu_error := get_gpu_error()):
                raise UserError(gpu_error)


def _check_directory(
    directory: StoragePath, spec: ExperimentSpec, is_resumed: bool, fingerprint: str
) -> None:
    """The directory must be free, unless its run is resumed or its command is repeated."""
    if not any(map(directory.contains, RUN_FILES)):
        names = [*OUTPUT_FILES[spec.command], *([LOG_FILE] if is_foreign_log(directory) else [])]
        check_absent(directory, names, "Move it, or choose another --out.")
        return
    if not directory.contains(SPEC_FILE) or directory.contains(RESULT_FILE):
        raise UserError(f"{directory} already holds a run. Choose another --out.")
    stored = read_spec_file(directory)
    if not (is_resumed or (spec.command != "train" and spec.is_repeat_of(stored))):
        raise UserError(
            f"{directory} already holds a run. Choose another --out, or continue that with "
            f"`tkgdist resume {directory}`."
        )
    if stored["fingerprint"] != fingerprint:
        raise UserError(
            f"The data has changed since the run {directory} began: its fingerprint was "
            f"{stored['fingerprint'][:12]}, and is {fingerprint[:12]}. "
            "Give the original with `tkgdist resume --data`, or start a new run."
        )


@contextmanager
def _finalize_tracking(tracker: Tracker, directory: StoragePath) -> Iterator[None]:
    """Set the MLflow status however the block ends, and treat SIGTERM in it as Ctrl-C."""
    hint = f"`tkgdist resume {directory}` continues from the last checkpoint."
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGTERM, previous)
            yield
    except KeyboardInterrupt:
        tracker.timeout_seconds = 0  # `ray job stop` sends SIGKILL 3 s after SIGTERM.
        tracker.terminate_runs("KILLED", "Interrupted.")
        logger.info(hint)
        raise
    except OSError as error:
        cause = redact(f"Cannot write to {directory}: {error.strerror or error}.")
        tracker.terminate_runs("FAILED", cause)
        raise RunError(f"{cause} Once that is fixed, {hint}") from error
    except Exception as error:
        tracker.terminate_runs("FAILED", describe_error(error))
        raise
    finally:
        tracker.close(directory)
