"""`tkgdist difficulty`: each training fact's difficulty, and the stage that admits it."""

import logging
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from tkgdist.cluster.connection import Cluster, connect, get_local_resources, resolve_address
from tkgdist.cluster.scoring import RayDataScorer
from tkgdist.cluster.specs import RunHandler, RunSpec, TrialSpec
from tkgdist.cluster.tuner import run_single_trial
from tkgdist.config.schema import Config
from tkgdist.curriculum.assignment import StageAssignment, get_scored_stages
from tkgdist.curriculum.measures import find_measure
from tkgdist.curriculum.schedule import plan_stages
from tkgdist.errors import RunError, UserError
from tkgdist.experiments.graph_cache import GraphCache
from tkgdist.experiments.runner import check_resources
from tkgdist.experiments.spec import list_custom_classes
from tkgdist.graph import Graph
from tkgdist.inference.vocabulary import Vocabulary
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import check_absent
from tkgdist.storage.tables import make_table_writer
from tkgdist.training.state import TrainingOutput
from tkgdist.training.trainer import build_training_graph
from tkgdist.utils.arrays import Array
from tkgdist.utils.logs import log_to_console, log_to_file


def write_difficulty(
    config: Config, source: Any, out: Any, address: str | None, verbose: bool
) -> dict[str, Any]:
    """Write the training facts of `source` to the file `out`, easiest first."""
    write_table, graphs, settings = make_table_writer(out), GraphCache(source), config.curriculum
    file = StoragePath.from_location(out)
    check_absent(file.parent, [file.name], "Move it, or choose another --out.")
    graph, address = graphs.get_graph(config), resolve_address(address)
    needs_training = find_measure(settings.difficulty).reads_embeddings
    if needs_training and not get_scored_stages(
        plan_stages(len(graph.train), config.train.epochs, settings), settings.difficulty
    ):
        raise UserError(
            f"{settings.difficulty} is scored between stages. Set curriculum.buckets=2."
        )
    if needs_training and not address:
        check_resources([config], graphs, get_local_resources(), minimal=False)
    with log_to_console(), log_to_file(logging.NullHandler(), verbose):
        graphs.log_warnings()
        with connect(address, list_custom_classes([config])) as cluster:
            columns = (_score_during_training if needs_training else _score_once)(
                cluster, graph, config
            )
    labels = Vocabulary(graph).decode(graph.train)
    frame = pl.DataFrame({**labels, "difficulty": columns["difficulty"], "stage": columns["stage"]})
    write_table(frame[np.lexsort((columns["difficulty"], columns["stage"]))])
    return {
        "file": str(file),
        "measure": settings.difficulty,
        "facts": len(frame),
        "facts_per_stage": np.bincount(columns["stage"])[1:].tolist(),
    }


def _score_once(cluster: Cluster, graph: Graph, config: Config) -> dict[str, Array]:
    fact_count, settings = len(graph.train), config.curriculum
    actor_count = cluster.resources.allocate_workers(config).get_scorer_count(config, fact_count)
    scorer = RayDataScorer(build_training_graph(graph, config), actor_count)
    difficulty = scorer.score(np.arange(fact_count), None)
    assignment = StageAssignment.from_single_stage(fact_count)
    stages = plan_stages(fact_count, config.train.epochs, settings)
    if get_scored_stages(stages, settings.difficulty):
        assignment.assign(stages, difficulty, scorer.graph)
    return {"difficulty": difficulty, "stage": assignment.fact_stages}


def _score_during_training(cluster: Cluster, graph: Graph, config: Config) -> dict[str, Array]:
    run = _ScoringRun(RunSpec(graph, config, "assign_stages"))
    resources = cluster.resources.allocate_workers(config)
    settings = replace(config.resources, workers=resources.worker_count)
    run_single_trial(cluster, settings, TrialSpec(resources, [run]))
    return run.columns


class _ScoringRun(RunHandler):
    def __init__(self, spec: RunSpec) -> None:
        self.spec, self.columns = spec, dict[str, Array]()

    @property
    def is_done(self) -> bool:
        return bool(self.columns)

    def on_finish(self, output: TrainingOutput) -> None:
        self.columns = output.weights

    def on_stop(self, status: Literal["failed", "pruned"], cause: str) -> None:
        raise RunError(cause)
