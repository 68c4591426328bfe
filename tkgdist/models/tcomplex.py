"""TComplEx and TNTComplEx (Lacroix et al., ICLR 2020).

The score is Re Σ h·m·conj(t). A vector holds its real parts, then its imaginary parts.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.config.schema import ModelSettings
from tkgdist.graph import Graph
from tkgdist.models.base import Model, Queries, Question
from tkgdist.utils.arrays import ceil_div

_MAX_TICKS = 5000


def multiply_complex(left: Tensor, right: Tensor) -> Tensor:
    """Return the elementwise product of complex vectors [..., 2·dim]."""
    (a, b), (c, d) = left.chunk(2, dim=-1), right.chunk(2, dim=-1)
    return torch.cat([torch.addcmul(a * c, b, d, value=-1), torch.addcmul(a * d, b, c)], dim=-1)


class _CubedModuli(torch.autograd.Function):
    """Σ|z|³ over the last axis. Autograd's gradient is slower, and NaN at zero."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any, **_: Any) -> Tensor:
        (vectors,) = inputs
        real, imaginary = vectors.chunk(2, dim=-1)
        squares = (real * real).addcmul_(imaginary, imaginary)
        moduli = squares.sqrt()
        ctx.save_for_backward(vectors, moduli)
        return squares.mul_(moduli).sum(-1)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> Tensor:
        vectors, moduli = ctx.saved_tensors
        factor = moduli * (3 * grad_outputs[0][..., None])
        return (vectors.unflatten(-1, (2, -1)) * factor[..., None, :]).flatten(-2)


sum_cubed_moduli = _CubedModuli.apply


class TComplEx(Model):
    """m = r·τ."""

    defaults = {
        "model.dim": 156,
        "model.init_scale": 0.01,
        "model.penalty": 0.01,
        "model.time_penalty": 0.01,
        "train.learning_rate": 0.2,
    }
    # Each entity of a fact is the subject of only one of its two queries.
    subject_penalty_weight = 2

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__(graph, settings)
        self.step, width = self.time_step(_MAX_TICKS), 2 * settings.dim
        self.entities = self.random_table(self.entity_count, width)
        self.relations = nn.Parameter(self.random_table(2 * self.relation_count, width))
        self.times = nn.Parameter(self.random_table(ceil_div(self.axis.length, self.step), width))

    def encode_relation(self, relation: Tensor, time: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return m [..., 2·dim] and its terms' cubed moduli [...] for indices [...]."""
        times = F.embedding(self.seen_steps(time) // self.step, self.times)
        temporal_relation = multiply_complex(F.embedding(relation, self.relations), times)
        return temporal_relation, (sum_cubed_moduli(temporal_relation) if self.training else 0.0)

    def ask(self, subjects: Tensor, queries: Queries) -> Question:
        temporal_relation, cubed_norm = self.encode_relation(queries.relation, queries.time)
        if self.training:
            cubed_norm = cubed_norm + self.subject_penalty_weight * sum_cubed_moduli(subjects)
        return Question(
            self.dropout(multiply_complex(subjects, temporal_relation)),
            self.settings.penalty * cubed_norm,
        )

    def shared_penalty(self) -> Tensor | float:
        if len(self.times) == 1:
            return 0.0
        return self.settings.time_penalty * sum_cubed_moduli(self.times.diff(dim=0)).mean()

    def export_vectors(self, time: Tensor) -> tuple[Tensor, Tensor]:
        relations = torch.arange(self.relation_count)
        return self.entities, self.encode_relation(relations, time.expand_as(relations))[0]


class TNTComplEx(TComplEx):
    """m = r·τ + r_static."""

    # The score is a sum of two products, and an entity is a factor of both.
    subject_penalty_weight = 4

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__(graph, settings)
        self.static_relations = nn.Parameter(self.random_table(*self.relations.shape))

    def encode_relation(self, relation: Tensor, time: Tensor) -> tuple[Tensor, Tensor | float]:
        temporal_relation, cubed_norm = super().encode_relation(relation, time)
        static = F.embedding(relation, self.static_relations)
        return temporal_relation + static, (
            cubed_norm + sum_cubed_moduli(static) if self.training else 0.0
        )
