"""DE-SimplE as published: each corrupted fact is embedded separately.

This is the baseline for speed ratios. It is optimised without changing the algorithm: facts and
negatives stay on the device, and a step has no host synchronisation.
"""

import time
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.graph import Graph
from tkgdist.models.calendar import Calendar

BATCH_SIZE = 512
NUM_NEGATIVES = 500


class TextbookDESimplE(nn.Module):
    def __init__(self, graph: Graph, static_dim: int = 68, temporal_dim: int = 32) -> None:
        super().__init__()
        self.calendar, self.entity_count = Calendar(graph.axis), len(graph.entities)

        def make_tables(table_count: int, row_count: int, dim: int) -> nn.ParameterList:
            return nn.ParameterList(
                nn.init.xavier_uniform_(torch.empty(row_count, dim)) for _ in range(table_count)
            )

        # Each list alternates between tables for the head role and for the tail role.
        sinusoid_count = 2 * self.calendar.unit_count
        self.static = make_tables(2, self.entity_count, static_dim)
        self.amplitudes = make_tables(sinusoid_count, self.entity_count, temporal_dim)
        self.frequencies = make_tables(sinusoid_count, self.entity_count, temporal_dim)
        self.phases = make_tables(sinusoid_count, self.entity_count, temporal_dim)
        self.relations = make_tables(2, len(graph.relations), static_dim + temporal_dim)

    def embed_entities(self, entity: Tensor, dates: Tensor, role: int) -> Tensor:
        """Embed `entity` [...] at `dates` [..., units] as [..., dim]. `role`: 0 head, 1 tail."""
        sinusoids = []
        for unit, date_component in enumerate(dates.split(1, dim=-1)):
            amplitude, frequency, phase = (
                F.embedding(entity, tables[2 * unit + role])
                for tables in (self.amplitudes, self.frequencies, self.phases)
            )
            sinusoids.append(amplitude * torch.sin(frequency * date_component + phase))
        return torch.cat(
            [F.embedding(entity, self.static[role]), sum(sinusoids[1:], sinusoids[0])], -1
        )

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor, times: Tensor) -> Tensor:
        """Return the scores [...] of the facts given by four index tensors [...]."""
        dates = self.calendar.get_components(times).float()
        forward_relation, inverse_relation = (
            F.embedding(relation, table) for table in self.relations
        )
        embed = partial(self.embed_entities, dates=dates)
        terms = embed(head, role=0) * forward_relation * embed(tail, role=1)
        terms = terms + embed(tail, role=0) * inverse_relation * embed(head, role=1)
        return F.dropout(terms / 2, 0.4, self.training).sum(-1)

    def compute_loss(self, facts: Tensor, num_negatives: int) -> Tensor:
        """Return the cross-entropy of `facts` [n, 4], with `num_negatives` per head and tail."""
        head, relation, tail, times = facts.T[..., None].repeat(1, 2, 1 + num_negatives)
        head[: len(facts), 1:].random_(self.entity_count)
        tail[len(facts) :, 1:].random_(self.entity_count)
        return -self(head, relation, tail, times).log_softmax(-1)[:, 0].mean()


def estimate_epoch_seconds(graph: Graph, device: torch.device, step_count: int) -> float:
    """Return the epoch time, extrapolated from `step_count` steps after one warm-up step."""
    model = TextbookDESimplE(graph).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    facts = torch.tensor(graph.train, device=device)
    batch_size = min(BATCH_SIZE, len(facts))

    def time_steps(count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            batch = facts[torch.randint(len(facts), (batch_size,), device=device)]
            loss = model.compute_loss(batch, NUM_NEGATIVES)
            loss.backward()
            optimizer.step()
        loss.item()  # Synchronises with the device.
        return time.perf_counter() - start_time

    time_steps(1)
    return time_steps(step_count) / step_count * len(facts) / batch_size
