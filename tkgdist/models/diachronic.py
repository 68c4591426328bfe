"""Diachronic embeddings (Goel et al., AAAI 2020).

An entity's vector is a static part concatenated with the sum of a·sin(w·u + φ) over the calendar
components u. Its row holds the static part, then every a, every w and every φ.
"""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.config.schema import ModelSettings
from tkgdist.graph import Graph
from tkgdist.models.base import Entities, Model, Queries, Question
from tkgdist.models.calendar import Calendar
from tkgdist.models.core_initializer import CoreNeighbourInitializer
from tkgdist.ops.sinusoid_sums import split_and_sum_sinusoids


class DEDistMult(Model):
    """The sum of h(τ)·r·t(τ)."""

    defaults = {
        "model.static_share": 0.36,
        "model.dropout": 0.25,
        "model.penalty": 0.003,
        # Without a warm-up, the penalty zeroes dimensions before they are trained.
        "train.penalty_warmup": 0.1,
        "train.restart_rare": 0.11,
    }
    embeddings_per_entity: ClassVar[int] = 1

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__(graph, settings)
        self.calendar = Calendar(graph.axis)
        static_dim = min(max(round(settings.static_share * settings.dim), 1), settings.dim - 1)
        self.static_dim = self.embeddings_per_entity * static_dim
        self.temporal_dim = self.embeddings_per_entity * (settings.dim - static_dim)
        sinusoid_count = self.calendar.unit_count * self.temporal_dim
        self.row_split_sizes = [self.static_dim] + 3 * [sinusoid_count]

        self.entities = self.random_table(self.entity_count, sum(self.row_split_sizes))
        _, _, frequencies, phases = self.entities.split(self.row_split_sizes, dim=-1)
        frequencies.uniform_(0, settings.frequency)
        if settings.month_frequency is not None:
            frequencies[:, : 2 * self.temporal_dim] *= settings.month_frequency / settings.frequency
        phases.uniform_(0, 2 * math.pi)
        direction_count = 2 if settings.reciprocal else 1
        width = self.static_dim + self.temporal_dim
        self.relations = nn.Parameter(
            self.random_table(direction_count * self.relation_count, width)
        )

    def ticks(self, time: Tensor) -> Tensor:
        return self.calendar.get_ticks(time)

    def encode(self, rows: Tensor, time: Tensor) -> Tensor:
        components = self.calendar.get_components(time.expand(rows.shape[:-1]).reshape(1, -1))
        static, temporal = split_and_sum_sinusoids(
            rows.flatten(0, -2), components, self.temporal_dim
        )
        return torch.cat([static, temporal.squeeze(0)], dim=-1).view(*rows.shape[:-1], -1)

    def swap_roles(self, vectors: Tensor) -> Tensor:
        """Swap the head and tail embeddings in `vectors` [..., dim]. DistMult has only one."""
        return vectors

    def ask(self, subjects: Tensor, queries: Queries) -> Question:
        table: Tensor = self.relations
        if not self.settings.reciprocal:
            table = torch.cat([table, self.swap_roles(table)])
        relations = F.embedding(queries.relation, table)
        vectors = self.swap_roles(subjects) * relations / self.embeddings_per_entity
        return Question(self.dropout(vectors), self.norm_penalty(subjects, relations))

    def score(self, question: Question, queries: Queries, candidates: Entities) -> Tensor:
        static_query, temporal_query = question.vectors.split(
            [self.static_dim, self.temporal_dim], dim=-1
        )
        components = self.calendar.get_components(queries.time[:, :1])
        static, temporal = split_and_sum_sinusoids(candidates.rows, components, self.temporal_dim)
        return self.products(static_query, static).add_(self.products(temporal_query, temporal))

    def static_vectors(self) -> Tensor:
        return self.entities[:, : self.static_dim]

    def restart_rare(self, initializer: CoreNeighbourInitializer) -> None:
        super().restart_rare(initializer)
        amplitude_start = self.static_dim
        frequency_start = amplitude_start + self.row_split_sizes[1]
        initializer.copy_mean(self.entities[:, amplitude_start:frequency_start])
        initializer.copy_closest(self.entities[:, frequency_start:])

    def export_vectors(self, time: Tensor) -> tuple[Tensor, Tensor]:
        return self.encode(self.entities, time), self.relations[: self.relation_count]


class DESimplE(DEDistMult):
    """Half the sum of H_h·r·T_t + H_t·r⁻¹·T_h, where H and T are an entity's two embeddings.

    A vector is laid out as static H, static T, temporal H, temporal T; a relation's as r⁻¹, r.
    """

    defaults = DEDistMult.defaults | {"model.static_share": 0.68}
    embeddings_per_entity = 2

    def swap_roles(self, vectors: Tensor) -> Tensor:
        parts = vectors.split(2 * [self.static_dim // 2] + 2 * [self.temporal_dim // 2], dim=-1)
        return torch.cat([parts[1], parts[0], parts[3], parts[2]], dim=-1)
