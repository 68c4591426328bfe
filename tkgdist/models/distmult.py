"""DistMult (Yang et al., ICLR 2015): the sum of h·r·t, with no time."""

import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.config.schema import ModelSettings
from tkgdist.graph import Graph
from tkgdist.models.base import Model, Queries, Question


class DistMult(Model):
    defaults = {"model.dropout": 0.25, "model.penalty": 0.003}

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__(graph, settings)
        direction_count = 2 if settings.reciprocal else 1
        self.entities = self.random_table(self.entity_count, settings.dim)
        self.relations = nn.Parameter(
            self.random_table(direction_count * self.relation_count, settings.dim)
        )

    def ask(self, subjects: Tensor, queries: Queries) -> Question:
        relations = F.embedding(queries.relation % len(self.relations), self.relations)
        return Question(self.dropout(subjects * relations), self.norm_penalty(subjects, relations))

    def export_vectors(self, time: Tensor) -> tuple[Tensor, Tensor]:
        return self.entities, self.relations[: self.relation_count]
