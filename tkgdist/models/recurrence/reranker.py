"""The network that scores candidates from their evidence."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.models.recurrence.aggregation import CHANNEL_COUNT, aggregate_facts
from tkgdist.models.recurrence.evidence import (
    BUCKET_COUNT,
    FEATURE_COUNT,
    GAP_BOUNDS,
    SCALE_COUNT,
    Evidence,
    FactFeatures,
)

_RELATION_DIM = 16
_SUM_SCALE = 0.01
_INPUT_MEAN, _INPUT_SCALE = 2.5, 4.0


class FactAggregator(nn.Module):
    """Sums exp(A[r, r′] + K[r, gap]) over facts, per channel. A and K have low rank in r."""

    def __init__(self, directed_relation_count: int) -> None:
        super().__init__()
        row_count = directed_relation_count + BUCKET_COUNT
        self.factors = nn.Parameter(0.1 * torch.randn(_RELATION_DIM, row_count, CHANNEL_COUNT))
        gaps = torch.tensor(GAP_BOUNDS[:0:-1] + GAP_BOUNDS)
        exponents = torch.linspace(2, 0, CHANNEL_COUNT // SCALE_COUNT)
        log_decays = -gaps.log1p()[:, None] * exponents.repeat_interleave(SCALE_COUNT)
        relation_rows = torch.zeros(directed_relation_count, CHANNEL_COUNT)
        self.base = nn.Parameter(torch.cat([relation_rows, log_decays]))

    def forward(self, relations: Tensor, relation_indices: Tensor, facts: FactFeatures) -> Tensor:
        """Return log(1 + sum / _SUM_SCALE): [queries, candidates, CHANNEL_COUNT].

        Args:
            relations: [unique relations, _RELATION_DIM].
            relation_indices: [queries], each query's row in `relations`.
            facts: The facts of [queries, candidates].
        """
        log_tables = torch.addmm(self.base.flatten(), relations, self.factors.flatten(1))
        tables = log_tables.exp_().view(-1, *self.base.shape)
        return (aggregate_facts(tables, relation_indices, facts) / _SUM_SCALE + 1).log()


class Reranker(nn.Module):
    """A linear term plus three layers, with a bias and output weights per query relation."""

    def __init__(self, directed_relation_count: int, hidden_dim: int) -> None:
        super().__init__()
        input_dim = FEATURE_COUNT + 2 * CHANNEL_COUNT
        self.relations = nn.Parameter(0.1 * torch.randn(directed_relation_count, _RELATION_DIM))
        self.pair = FactAggregator(directed_relation_count)
        self.activity = FactAggregator(directed_relation_count)
        self.first = nn.Linear(input_dim, hidden_dim, bias=False)
        self.first_bias = nn.Linear(_RELATION_DIM, hidden_dim)
        self.second = nn.Linear(hidden_dim, hidden_dim, bias=False)
        self.competitors = nn.Linear(hidden_dim, hidden_dim)
        self.third = nn.Linear(hidden_dim, hidden_dim)
        self.read_out = nn.Linear(_RELATION_DIM, hidden_dim)
        self.linear = nn.Linear(_RELATION_DIM, input_dim)

    def forward(self, relation: Tensor, evidence: Evidence, use_bfloat16: bool = False) -> Tensor:
        """Return each candidate's log odds against a non-candidate answer: [queries, candidates].

        Args:
            relation: [queries], directed relation ids.
            evidence: The evidence of the same queries.
            use_bfloat16: Whether to run the layers under bfloat16 autocast.
        """
        unique_relations, inverse_indices = relation.unique(return_inverse=True)
        unique_vectors = F.embedding(unique_relations, self.relations)
        pair = self.pair(unique_vectors, inverse_indices, evidence.pair)
        activity = self.activity(unique_vectors, inverse_indices, evidence.activity)
        features = (torch.from_numpy(evidence.features).to(pair) + 1).log_()
        dtype = torch.bfloat16 if use_bfloat16 else pair.dtype
        inputs = torch.cat([tensor.to(dtype) for tensor in (features, pair, activity)], -1)
        inputs = inputs.sub_(_INPUT_MEAN).div_(_INPUT_SCALE)

        relation_vectors = F.embedding(relation, self.relations)[:, None]
        # Even a disabled bfloat16 autocast raises on a GPU without bfloat16 support.
        autocast: Any = (
            torch.autocast(relation.device.type, dtype) if use_bfloat16 else nullcontext()
        )
        with autocast:
            hidden = (self.first(inputs) + self.first_bias(relation_vectors)).relu_()
            pooled = hidden.max(1, keepdim=True).values
            hidden = hidden + (self.second(hidden) + self.competitors(pooled)).relu_()
            hidden = hidden + self.third(hidden).relu()
            hidden_terms = hidden * self.read_out(relation_vectors)
            linear_terms = inputs * self.linear(relation_vectors)
        return hidden_terms.sum(-1).to(pair) + linear_terms.sum(-1).to(pair)
