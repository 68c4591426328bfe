"""Times training, scoring and ranking in one process. Imports neither Ray nor polars."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.hardware import measure_matmul_flops, measure_seconds
from tkgdist.config.schema import TrainerConfig
from tkgdist.curriculum.assignment import DifficultyScorer
from tkgdist.evaluation.evaluator import RankingEvaluator, select_evaluated_facts
from tkgdist.graph import TIME, Graph
from tkgdist.synthetic import generate_graph
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.state import Record
from tkgdist.training.trainer import Trainer, build_sphere, build_training_graph

_MAX_RANKED_PAIRS = 5 * 10**8
_MAX_REPEAT_SECONDS = 10


def build_single_stage_trainer(
    graph: Graph, config: TrainerConfig, device: torch.device
) -> Trainer:
    """Return a trainer with one stage and no validation, so that all epochs do equal work."""
    config = replace(config, curriculum=replace(config.curriculum, buckets=1))
    return Trainer(replace(graph, valid=graph.valid[:0]), config, DistributedContext(device))


def compute_epoch_seconds(history: list[Record]) -> float:
    """Return the mean epoch time, excluding the first 20% of `history` as warm-up."""
    last, warmup_count = history[-1], len(history) // 5
    first = history[warmup_count - 1] if warmup_count else {"seconds": 0.0, "epoch": 0.0}
    return (last["seconds"] - first["seconds"]) / (last["epoch"] - first["epoch"])


def time_training(trainer: Trainer) -> dict[str, Any]:
    """Run `trainer`; return its epoch and step times, and its fraction of the peak FLOP/s."""
    config = trainer.config
    # A warm-up run excludes kernel compilation from the timings.
    warmup_config = replace(config, train=replace(config.train, epochs=1, batch_size=64))
    warmup_graph = generate_graph(facts=300, entities=12)
    build_single_stage_trainer(warmup_graph, warmup_config, trainer.context.device).run()
    (_, result, history), model = trainer.run(test=False), trainer.model
    epoch_seconds, negatives = compute_epoch_seconds(history), config.train.negatives
    vector = model.encode(model.entities[:1], trainer.batch_builder.facts[:1, TIME])
    candidate_count = (
        model.entity_count if negatives == "all" else min(negatives, model.entity_count)
    )
    # Two queries per fact, and three matrix products: the scores and their two gradients.
    flop_count = 2 * len(trainer.graph.train) * 3 * 2 * candidate_count * vector.numel()
    peak_flops = measure_matmul_flops(trainer.context.device, model.training_dtype)
    return {
        "epoch_seconds": epoch_seconds,
        "step_seconds": epoch_seconds * trainer.epoch / result["steps"],
        "machine_gflops": peak_flops / 1e9,
        "product_share": flop_count / epoch_seconds / peak_flops,
    }


def time_scoring(trainer: Trainer) -> dict[str, Any]:
    """Time the difficulty scoring of all training facts, including the measure's setup."""

    def score_facts() -> None:
        graph = build_training_graph(trainer.graph, trainer.config)
        DifficultyScorer(graph).score(
            np.arange(len(graph.facts)), build_sphere(graph, trainer.model, 1.0)
        )

    return {"scoring_seconds": measure_seconds(score_facts)}


def time_ranking(graph: Graph, trainer: Trainer) -> dict[str, Any]:
    """Time the filtered ranking of the test split, or of a sample of it on a large graph."""
    settings = trainer.config.evaluation
    if settings.test_facts == "all":
        settings = replace(settings, test_facts=max(1, _MAX_RANKED_PAIRS // len(graph.entities)))
    facts = select_evaluated_facts(graph, "test", settings)
    if not len(facts):
        return {}

    def rank_facts() -> None:
        RankingEvaluator(facts, graph, settings).rank(trainer.model)

    # Kernel loading can dominate a short first call, so repeat it.
    seconds = measure_seconds(rank_facts)
    if seconds < _MAX_REPEAT_SECONDS:
        seconds = min(seconds, measure_seconds(rank_facts))
    return {"ranking_seconds": seconds, "ranked_facts": len(facts)}
