"""ATiSE (Xu et al., ISWC 2020).

Entities and relations are Gaussians with a diagonal variance σ and the mean
e + α·w·τ + β·sin(ω·τ). A row holds e, w, β, ω, σ and α. τ runs from 0 to 1 over the training
period, and ω includes the paper's factor 2π.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.config.schema import ModelSettings
from tkgdist.graph import Graph
from tkgdist.models.base import Entities, Model, Queries, Question
from tkgdist.ops.gaussian_kl import GaussianQueries, sum_kl_terms
from tkgdist.utils.arrays import ceil_div

VARIANCE_RANGE = (0.003, 0.3)
_MAX_TICKS = 135


class ATiSE(Model):
    """A fact's distance is ¼ Σ [(s + δ²)/σ_r + (σ_r + δ²)/s - 2], with δ = μ_h - μ_t - μ_r and
    s = σ_h + σ_t. The score is minus the sum of the fact's and its reciprocal's distances."""

    defaults = {
        "model.dim": 100,
        "model.init_scale": 0.01,
        "model.frequency": 0.5,
        "model.sharpness": 0.5,
        "model.frequency_rate": 12,
        "model.variance_rate": 0.45,
        "model.relation_rate": 0.2,
        "train.negatives": 64,
        "train.learning_rate": 0.07,
        "train.answer_correction": 0.7,
    }

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__(graph, settings)
        self.step = self.time_step(_MAX_TICKS)
        self.tick_count = ceil_div(self.axis.length, self.step)
        self.row_split_sizes = 5 * [settings.dim] + [1]
        self.entities = self._initialize_rows(self.entity_count)
        self.relations = nn.Parameter(self._initialize_rows(2 * self.relation_count))
        self.constrain(self.entities)

    def _initialize_rows(self, row_count: int) -> Tensor:
        rows = self.random_table(row_count, sum(self.row_split_sizes))
        _, _, beta, omega, variance, alpha = rows.split(self.row_split_sizes, dim=-1)
        beta.zero_()
        alpha.zero_()
        omega.uniform_(0, self.settings.frequency * self.tick_count)
        variance.uniform_(*VARIANCE_RANGE)
        return rows

    def ticks(self, time: Tensor) -> Tensor:
        return self.seen_steps(time) // self.step

    def _compute_gaussians(self, rows: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and variances [..., dim] of `rows` [..., width] at `ticks` [...]."""
        base, trend, beta, omega, variance, alpha = rows.split(self.row_split_sizes, dim=-1)
        tau = (ticks[..., None] + 1).to(rows.dtype) / self.tick_count
        mean = torch.addcmul(base, alpha * tau, trend)
        return mean.addcmul_(beta, torch.sin(omega * tau)), variance

    def encode(self, rows: Tensor, time: Tensor) -> Tensor:
        return torch.cat(self._compute_gaussians(rows, self.ticks(time)), dim=-1)

    def ask(self, subjects: Tensor, queries: Queries) -> Question:
        """Merge the distances of the fact and its reciprocal into one `GaussianQueries`.

        With delta = `GaussianQueries.mean` - the candidate's mean, their δs are delta - midpoint
        and -(delta + midpoint).
        """
        mean, variance = subjects.chunk(2, dim=-1)
        forward, forward_variance, indices = self._compute_relation_gaussians(queries)
        inverse, inverse_variance = forward.flip(0), forward_variance.flip(0)
        forward_precision = forward_variance.reciprocal()
        midpoint, precision = (forward + inverse) / 2, forward_precision + forward_precision.flip(0)
        offset = torch.addcmul(forward_variance + inverse_variance, midpoint, midpoint, value=2)
        linear_coefficient = 2 * midpoint * (forward_precision.flip(0) - forward_precision)
        constant = (precision * midpoint.square()).sum(-1, keepdim=True) - 4 * self.settings.dim
        by_relation = midpoint - forward, offset, precision, linear_coefficient, constant, forward
        shift, offset, precision, linear_coefficient, constant, forward = (
            F.embedding(indices, part.flatten(0, 1)) for part in by_relation
        )
        terms = GaussianQueries(
            mean + shift, variance.contiguous(), offset, precision, linear_coefficient
        )
        constant = constant + (precision * variance).sum(-1, keepdim=True)
        return Question((terms, constant), self.norm_penalty(mean, forward))

    def _compute_relation_gaussians(self, queries: Queries) -> tuple[Tensor, Tensor, Tensor]:
        """Return means and variances [2 directions, n, dim], and each query's index in [0, 2·n)."""
        relation_count, ticks = self.relation_count, self.ticks(queries.time)
        keys = (ticks * relation_count + queries.relation % relation_count).flatten()
        if keys.is_cuda and self.training:  # A CUDA graph cannot capture `unique`.
            indices = torch.arange(len(keys), device=keys.device)
        else:
            keys, indices = keys.unique(return_inverse=True)
        relations = torch.stack([keys % relation_count, keys % relation_count + relation_count])
        rows = F.embedding(relations, self.relations)
        means, variances = self._compute_gaussians(rows, keys // relation_count)
        indices = indices.view_as(queries.relation) + queries.relation // relation_count * len(keys)
        return means, variances, indices

    def _distances_to_scores(self, distances: Tensor) -> Tensor:
        return distances * (-self.settings.sharpness / 4)

    def score(self, question: Question, queries: Queries, candidates: Entities) -> Tensor:
        terms, constant = question.vectors
        gaussians = self._compute_gaussians(candidates.rows[None], self.ticks(queries.time[:, :1]))
        return self._distances_to_scores(sum_kl_terms(terms, *gaussians) + constant)

    def score_answers(self, question: Question, answers: Tensor) -> Tensor:
        terms, constant = question.vectors
        single_queries = GaussianQueries(*(term.flatten(0, 1).unsqueeze(1) for term in terms))
        sums = sum_kl_terms(single_queries, *answers.flatten(0, 1).unsqueeze(1).chunk(2, dim=-1))
        return self._distances_to_scores(sums.view_as(constant) + constant).squeeze(-1)

    def constrain(self, rows: Tensor) -> None:
        for table in (rows, self.relations.data):
            base, trend, _, _, variance, _ = table.split(self.row_split_sizes, dim=-1)
            for vectors in (base, trend):
                vectors /= vectors.square().sum(-1, keepdim=True).sqrt_().clamp_(min=1)
            variance.clamp_(*VARIANCE_RANGE)

    def rate_factors(self) -> dict[str, Tensor]:
        factors = torch.ones_like(self.entities[0])
        _, _, _, omega, variance, _ = factors.split(self.row_split_sizes)
        omega.fill_(self.settings.frequency_rate)
        variance.fill_(self.settings.variance_rate)
        return {"entities": factors, "relations": factors * self.settings.relation_rate}

    def static_vectors(self) -> Tensor:
        return self.entities[:, : self.settings.dim]

    def export_vectors(self, time: Tensor) -> tuple[Tensor, Tensor]:
        relations = self.relations[: self.relation_count]
        return self.encode(self.entities, time), self.encode(relations, time)
