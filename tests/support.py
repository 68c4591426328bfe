"""Small graphs and single-process trainers. Imports no Ray, polars or MLflow, for GPU hosts."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

from tkgdist.evaluation.scoring import score_chunks
from tkgdist.graph import TIME, Graph, TimeAxis
from tkgdist.models import MODELS
from tkgdist.synthetic import generate_graph
from tkgdist.training.config import resolve_config
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.sampler import StageSampler
from tkgdist.training.state import TrainerCallback
from tkgdist.training.trainer import Trainer

FIXTURES = Path(__file__).with_name("fixtures")
MODEL_NAMES = list(MODELS)
EMBEDDING_MODELS = ["de-simple", "de-distmult", "distmult", "atise", "tcomplex", "tntcomplex"]
SMALL = {"model.dim": 8, "train.epochs": 3, "train.batch_size": 64, "train.negatives": 12}
# The back-off would mask a model that fails to learn.
SMALL["model.backoff"] = False
EXACT = {"model.dropout": 0, "train.precision": "float32"}


def make_small_graph():
    return generate_graph(facts=600, entities=30, days=70)


def make_graph(train, valid=(), test=(), unit="integer", task="completion"):
    splits = [np.array(s, dtype=np.int64).reshape(-1, 4) for s in (train, valid, test)]
    facts = np.concatenate(splits)
    entities = [f"e{i:04}" for i in range(facts[:, [0, 2]].max() + 1)]
    relations = [f"r{i:04}" for i in range(facts[:, 1].max() + 1)]
    return Graph(entities, relations, TimeAxis.from_range(unit, splits[0][:, TIME]), *splits, task)


def make_random_graph(entities=60, facts=4000, seed=0):
    rng = np.random.default_rng(seed)
    rows = np.unique(rng.integers([entities, 4, entities, 50], size=(facts, 4)), axis=0)
    test, valid, train = np.split(rng.permutation(rows), [facts // 4, facts // 3])
    return make_graph(train, valid, test)


def make_trainer(name="de-simple", graph=None, values=None, device="cpu", **trainer_kwargs):
    config = resolve_config({"model.name": name, **SMALL, **(values or {})})
    trainer_kwargs.setdefault("context", DistributedContext(torch.device(device)))
    return Trainer(graph or make_small_graph(), config, **trainer_kwargs)


def get_first_batch(trainer):
    """Return the first batch of a pass over all facts, and prepare `trainer` to process it."""
    fact_ids = np.arange(len(trainer.graph.train))
    sampler = StageSampler(trainer.stages[-1], fact_ids, trainer.ticks, trainer.config)
    trainer.batch_builder.admit(fact_ids)
    trainer.train_step.start_stage(1.0, sampler.batch_size)
    trainer.model.train()
    return next(trainer.batch_builder.build(*sampler[0].get_steps(0, 1), 0))


def get_first_gradients(trainer):
    """Return the dense gradient of every table on the first batch, by name."""
    batch = get_first_batch(trainer)
    _, row_gradients = trainer.train_step.compute_gradients(batch)
    if trainer.train_step.sampled:
        row_gradients = torch.zeros_like(trainer.model.entities).index_add_(
            0, batch.rows, row_gradients
        )
    gradients = {name: p.grad for name, p in trainer.model.named_parameters()}
    gradients = {"entities": row_gradients, **gradients}
    return {name: gradient.cpu().numpy().copy() for name, gradient in gradients.items()}


class PaddedContext(DistributedContext):
    """Keeps a batch's padding, as on a single GPU."""

    fixed_shapes = True


class CheckpointRecorder(TrainerCallback):
    """Keeps a copy of every checkpoint."""

    saves_checkpoints = True

    def __init__(self):
        self.checkpoints = []

    def on_checkpoint(self, checkpoint):
        self.checkpoints.append(deepcopy(checkpoint))


def compute_all_scores(model, queries):
    """Return scores [n, entity_count] for `queries` [n, 4], whose tails are ignored."""
    scores = np.empty((len(queries), model.entity_count), dtype=np.float32)
    for chunk, indices, _ in score_chunks(model, queries):
        scores[indices] = chunk.cpu().numpy()
    return scores
