"""The models, and the interface that a custom model implements."""

from dataclasses import replace

import torch

from tkgdist.config.schema import ModelSettings
from tkgdist.graph import Graph
from tkgdist.models.atise import ATiSE
from tkgdist.models.base import Entities, Model, Queries, Question
from tkgdist.models.diachronic import DEDistMult, DESimplE
from tkgdist.models.distmult import DistMult
from tkgdist.models.recurrence import Recurrence
from tkgdist.models.tcomplex import TComplEx, TNTComplEx
from tkgdist.plugins import find_class

__all__ = ["Entities", "Model", "Queries", "Question"]

MODELS: dict[str, type[Model]] = {
    "de-simple": DESimplE,
    "de-distmult": DEDistMult,
    "distmult": DistMult,
    "atise": ATiSE,
    "tcomplex": TComplEx,
    "tntcomplex": TNTComplEx,
    "recurrence": Recurrence,
}


def find_model(name: str) -> type[Model]:
    """Return the class for a key of `MODELS` or for `module:Name`."""
    return find_class("model", name, MODELS, Model)


def build_model(graph: Graph, settings: ModelSettings, seed: int) -> Model:
    """Return a model on the CPU, initialised from `seed`, without the held-out facts of `graph`."""
    training_graph = replace(graph, valid=graph.valid[:0], test=graph.test[:0])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return find_model(settings.name)(training_graph, settings)
