"""The interface between a model and the trainer, the evaluator and `predict`.

Tensors are laid out as [groups, queries, ...]. The queries of one group share a `tick`, so a
model whose entity vectors depend on time encodes its candidates once per group.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.config.schema import ModelSettings
from tkgdist.errors import UserError
from tkgdist.graph import Graph
from tkgdist.models.backoff import BackoffParameters, TrainingCounts
from tkgdist.models.core_initializer import CoreNeighbourInitializer
from tkgdist.ops.products import products
from tkgdist.utils.arrays import Array


class Queries(NamedTuple):
    """(subject, relation, ?, time). Each field is [groups, queries].

    A relation >= `relation_count` is a reciprocal: its target is the head.
    """

    subject: Tensor
    relation: Tensor
    time: Tensor
    fact: Tensor  # the index of the query's training fact, or -1


class Entities(NamedTuple):
    """Candidate entities: their ids [candidates] and table rows [candidates, width]."""

    ids: Tensor
    rows: Tensor


class Question(NamedTuple):
    """The output of `ask`: the input of `score`, and the penalty [groups, queries] or a scalar."""

    vectors: Any
    penalty: Tensor | float = 0.0


class Model(nn.Module, ABC):
    """Set `self.entities`, one row per entity, and implement `ask`. Other methods are optional.

    Scoring methods take gathered rows and never read `self.entities`, so updates are row-sparse.
    """

    # Config values by dotted key, which replace the general defaults for this model.
    defaults: ClassVar[dict[str, Any]] = {}
    # False if a step's shapes depend on its data, which prevents CUDA graph capture.
    fixed_shapes: ClassVar[bool] = True

    entities: Tensor

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__()
        self.settings, self.axis = settings, graph.axis
        self.entity_count, self.relation_count = len(graph.entities), len(graph.relations)
        self.training_dtype = torch.float32
        self.training_counts = TrainingCounts(graph)
        self.backoff_parameters: BackoffParameters | None = None
        self.register_buffer("entities", torch.empty(self.entity_count, 0))

    @abstractmethod
    def ask(self, subjects: Tensor, queries: Queries) -> Question:
        """Combine encoded `subjects` [groups, queries, dim] with their relations and times."""

    def encode(self, rows: Tensor, time: Tensor) -> Tensor:
        """Return the vectors [..., dim] of entity `rows` [..., width] at `time` [...]."""
        return rows

    def score(self, question: Question, queries: Queries, candidates: Entities) -> Tensor:
        """Return the logits [groups, queries, candidates] of `candidates` for each query."""
        return self.products(question.vectors, candidates.rows)

    def score_answers(self, question: Question, answers: Tensor) -> Tensor:
        """Return the logits [groups, queries] of the encoded targets, consistent with `score`.

        `answers` is [groups, queries, dim].
        """
        return (question.vectors * answers).sum(-1)

    def ticks(self, time: Tensor) -> Tensor:
        """Map `time` [...] to integers [...]. Times with equal ticks must have equal encodings."""
        return torch.zeros_like(time)

    def shared_penalty(self) -> Tensor | float:
        """Return a query-independent scalar penalty, which is added once per step."""
        return 0.0

    def constrain(self, rows: Tensor) -> None:
        """Project entity `rows` [n, width] and the parameters in place, after each step."""

    def static_vectors(self) -> Tensor:
        """Return the time-independent vectors [entities, dim], as a view of `self.entities`."""
        return self.entities

    def restart_rare(self, initializer: CoreNeighbourInitializer) -> None:
        """Reinitialise the rare entities from their core neighbours, in place."""
        initializer.add_direction(self.static_vectors())

    def rate_factors(self) -> dict[str, Tensor]:
        """Return per-column learning rate multipliers [width] by table name. The default is 1."""
        return {}

    def export_vectors(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors [entities, dim] and [relations, dim] at the scalar `time`."""
        raise UserError(f"The model {self.settings.name!r} has no vectors to export.")

    # For models that read facts as evidence when they score.

    @property
    def reads_evidence(self) -> bool:
        return type(self).observe is not Model.observe

    def get_decayed_counts(self, queries: Array, half_life: float) -> Array | None:
        """Return the decayed count of each query's targets in evidence: [queries, entities]."""
        return None

    def observe(self, facts: Array) -> None:
        """Add encoded `facts` [n, 4] to the evidence, without retraining."""
        raise UserError(
            f"The model {self.settings.name!r} reads no history when it predicts. "
            "Retrain it with the new facts, or train the model 'recurrence'."
        )

    def observing(self, facts: Array) -> AbstractContextManager[None]:
        """Observe `facts` [n, 4] within a `with` block. A no-op for a model without evidence."""
        return nullcontext()

    def explain(self, queries: Array, top: int) -> list[list[tuple[Array, float]]]:
        """Return the facts that support the target of each directed fact in `queries` [n, 4].

        Each list has at most `top` (fact, contribution) pairs, in descending order of contribution.
        A fact is in its original direction.
        """
        raise UserError(
            f"The model {self.settings.name!r} cannot explain its predictions. "
            "Train the model 'recurrence', which can."
        )

    # Helpers for subclasses.

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """Return left @ rightᵀ, in `train.precision` in training, otherwise in full precision.

        `left` is [groups, m, dim], `right` [n, dim] or [groups, n, dim], the result [groups, m, n].
        """
        is_reduced_precision = self.training and self.training_dtype != torch.float32
        return products(left, right, self.training_dtype if is_reduced_precision else left.dtype)

    def random_table(self, *shape: int) -> Tensor:
        """Return a normally distributed tensor with standard deviation `model.init_scale`."""
        return torch.empty(shape).normal_(std=self.settings.init_scale)

    def dropout(self, vectors: Tensor) -> Tensor:
        return F.dropout(vectors, self.settings.dropout, self.training)

    def norm_penalty(self, subjects: Tensor, relations: Tensor) -> Tensor | float:
        """Return the penalty [...] on `subjects` and `relations` [..., dim].

        Each entity of a fact is the subject of only one of its two queries, so its weight is 2.
        """
        if not (self.training and self.settings.penalty):
            return 0.0
        if self.settings.penalty_power == 3:
            subjects, relations = subjects.abs(), relations.abs()
        norms = [(v**self.settings.penalty_power).sum(-1) for v in (subjects, relations)]
        return self.settings.penalty * (2 * norms[0] + norms[1])

    def seen_steps(self, time: Tensor) -> Tensor:
        """Return the time axis steps [...] of `time` [...], clamped to the training period."""
        return self.axis.to_steps(time.clamp(self.axis.first, self.axis.last))

    def time_step(self, max_ticks: int) -> int:
        """Return `model.time_step`, resolving `auto` to a step with at most `max_ticks` ticks."""
        time_step = self.settings.time_step
        return self.axis.get_time_step(max_ticks) if time_step == "auto" else time_step
