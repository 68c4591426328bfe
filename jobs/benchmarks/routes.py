"""Runs one benchmark case through its route: in-process, the Python API, the CLI or a Ray job."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import tkgdist
from benchmarks import core, textbook
from benchmarks.hardware import describe_hardware, get_peak_bytes, measure_seconds
from benchmarks.sources import generate_source_graph, write_split_files
from tkgdist.config.loader import Values
from tkgdist.data.loading import load_graph
from tkgdist.errors import RunError
from tkgdist.graph import Graph
from tkgdist.inference.model_files import save_model
from tkgdist.storage.checkpoints import CheckpointManager
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import HISTORY_FILE
from tkgdist.training.config import resolve_config
from tkgdist.training.memory import estimate_worker_bytes
from tkgdist.utils.host import configure_process

_TEXTBOOK_STEPS = {"cpu": 2, "cuda": 20}


@dataclass(frozen=True)
class BenchmarkCase:
    """One combination of route, data source and config. `address` is that of a Ray cluster."""

    route: str
    data: str
    values: Values
    temp_directory: Path
    address: str | None = None
    save_enabled: bool = True

    def load_data(self) -> tuple[Graph, str, float]:
        """Return the graph, its source for `tkgdist train`, and its load time in seconds."""
        generated_graph, loaded_graphs = generate_source_graph(self.data), []
        source = (
            write_split_files(generated_graph, self.temp_directory / "data")
            if generated_graph
            else self.data
        )
        seconds = measure_seconds(
            lambda: loaded_graphs.append(load_graph(source, resolve_config(self.values).data)[0])
        )
        # The files omit entities without facts, and the benchmark needs the full entity table.
        return generated_graph or loaded_graphs[0], source, seconds


def run_benchmark(case: BenchmarkCase) -> dict[str, Any]:
    """Run `case` in this process, and return its measurements by JSON field name."""
    resources = resolve_config(case.values).resources
    on_gpu = resources.device == "gpu" or resources.device == "auto" and torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    configure_process(None if resources.cpus_per_worker == "auto" else resources.cpus_per_worker)
    graph, source, load_seconds = case.load_data()
    row = {"facts": len(graph.train), "entities": len(graph.entities), "load_seconds": load_seconds}
    if case.route == "textbook":
        step_count = _TEXTBOOK_STEPS[device.type]
        row["epoch_seconds"] = textbook.estimate_epoch_seconds(graph, device, step_count)
        row["peak_bytes"] = get_peak_bytes(device)
    elif case.route == "core":
        row |= _run_in_process(case, graph, device)
    else:
        row |= _run_with_ray(case, graph, source)
    return row | {"hardware": describe_hardware(device)}


def _run_in_process(case: BenchmarkCase, graph: Graph, device: torch.device) -> dict[str, Any]:
    config = resolve_config(case.values)
    trainer = core.build_single_stage_trainer(graph, config, device)
    row = core.time_training(trainer) | core.time_scoring(trainer)
    row |= core.time_ranking(graph, trainer)
    # Measured before saving, which in a real run happens on the driver and not on a worker.
    row |= {
        "peak_bytes": get_peak_bytes(device),
        "estimated_bytes": estimate_worker_bytes(graph, config),
    }
    if case.save_enabled:
        run_directory = StoragePath.from_location(case.temp_directory / "run")
        row["checkpoint_seconds"] = measure_seconds(
            lambda: CheckpointManager(run_directory).save(trainer.state_dict(), None)
        )
        CheckpointManager(run_directory).clear()
        weights = {
            name: tensor.cpu().numpy() for name, tensor in trainer.model.state_dict().items()
        }
        save_model(run_directory / "model", graph, config, weights, None)
        del trainer, weights
        model, query = tkgdist.load(str(run_directory)), _get_first_query(graph)
        row["predict_seconds"] = measure_seconds(lambda: model.predict(**query), repeats=2)
    return row


def _run_with_ray(case: BenchmarkCase, graph: Graph, source: str) -> dict[str, Any]:
    run_directory = case.temp_directory / "run"
    values = {"tracking.uri": (case.temp_directory / "mlruns").as_uri(), **case.values}
    if case.route == "python":
        result = tkgdist.train(source, settings=values, out=run_directory, address=case.address)
    else:
        assignments = [f"--set={key}={value}" for key, value in values.items()]
        argv = ["train", source, f"--out={run_directory}", *assignments]
        address = [f"--address={case.address}"] if case.address else []
        argv = ["submit", *address, "--", *argv] if case.route == "job" else argv + address
        result = json.loads(_run_command(*argv, "--json"))
    row: dict[str, Any] = {
        f"{phase}_seconds": seconds for phase, seconds in result["seconds"].items()
    }
    history = StoragePath.from_location(run_directory).read_json(HISTORY_FILE)
    row["epoch_seconds"] = core.compute_epoch_seconds(history)
    row["test_mrr"] = (result["test"] or {}).get("mrr")
    if case.route == "cli":
        query = [f"--{name}={value}" for name, value in _get_first_query(graph).items()]
        row["help_seconds"] = measure_seconds(lambda: _run_command("--help"), repeats=2)
        row["predict_seconds"] = measure_seconds(
            lambda: _run_command("predict", str(run_directory), *query)
        )
    return row


def _get_first_query(graph: Graph) -> dict[str, Any]:
    head, relation, _, time = graph.train[:1].T
    labels = {"head": graph.entities[head[0]], "relation": graph.relations[relation[0]]}
    return labels | {"time": graph.axis.to_labels(time)[0]}


def _run_command(*argv: str) -> str:
    process = subprocess.run(
        [sys.executable, "-m", "tkgdist", *argv], capture_output=True, text=True
    )
    if process.returncode:
        raise RunError(f"`tkgdist {argv[0]}` failed: {process.stderr.strip()[-1000:]}")
    return process.stdout
