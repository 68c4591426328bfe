"""Recurrence: an embedding score for all entities, plus a reranker score for the candidates.

The two are trained in the same steps, each with a separate softmax. The embedding memorises the
training facts, so under a joint softmax the reranker would overestimate it on unseen facts.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tkgdist.config.schema import ModelSettings
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, Graph
from tkgdist.models.base import Entities, Queries, Question
from tkgdist.models.recurrence.evidence import EvidenceLimits
from tkgdist.models.recurrence.history import History
from tkgdist.models.recurrence.reranker import Reranker
from tkgdist.models.tcomplex import TNTComplEx
from tkgdist.utils.arrays import Array, ceil_div

_ABLATION_CHUNK_SIZE = 1024
_MAX_GAP_TICKS = 5000
_MIN_SCORE_DROP = 1e-4  # smaller differences are rounding error


class RerankedCandidates(NamedTuple):
    """The reranker's candidates. Each field is [..., model.shortlist]."""

    ids: Tensor  # padded with -1
    known_mask: Tensor
    log_odds: Tensor


class Recurrence(TNTComplEx):
    defaults = {
        "model.dim": 64,
        "model.init_scale": 0.1,
        "model.penalty": 0.005,
        "model.time_penalty": 0.01,
        "train.epochs": 3,
        "train.batch_size": 256,
        "train.optimizer": "adam",
        "train.learning_rate": 0.01,
    }
    fixed_shapes = False

    def __init__(self, graph: Graph, settings: ModelSettings) -> None:
        super().__init__(graph, settings)
        # Gap buckets are logarithmic, so sparse data needs no coarser time step.
        min_step = ceil_div(self.axis.length, _MAX_GAP_TICKS)
        self.history = History(
            graph.train,
            self.entity_count,
            self.relation_count,
            gap_unit=self.axis.stride * (min_step if settings.time_step == "auto" else self.step),
            causal=graph.task == "forecasting",
            limits=EvidenceLimits(settings.shortlist, settings.bridges, settings.activity),
        )
        self.reranker = Reranker(2 * self.relation_count, settings.hidden_dim)

    def ask(self, subjects: Tensor, queries: Queries) -> Question:
        """Return the embedding's question, with the reranker's loss (training) or candidates."""
        vectors, penalty = super().ask(subjects, queries)
        reranked = self._rerank_candidates(queries)
        if self.training:
            return Question(vectors, penalty + self._compute_reranker_loss(reranked, queries))
        return Question((self.settings.blend * vectors, reranked))

    def score(self, question: Question, queries: Queries, candidates: Entities) -> Tensor:
        if self.training:
            return super().score(question, queries, candidates)
        vectors, reranked = question.vectors
        sorted_ids, order = candidates.ids.sort()
        indices = torch.searchsorted(sorted_ids, reranked.ids).clamp_(max=len(sorted_ids) - 1)
        rerank_scores = self._compute_rerank_scores(reranked, sorted_ids[indices])
        scores = super().score(Question(vectors), queries, candidates)
        return scores.scatter_add_(-1, order[indices], rerank_scores)

    def _rerank_candidates(self, queries: Queries) -> RerankedCandidates:
        columns = (column.flatten().cpu().numpy() for column in queries)
        evidence = self.history.gather_evidence(*columns)
        use_bfloat16 = self.training and self.training_dtype == torch.bfloat16
        log_odds = self.reranker(queries.relation.flatten(), evidence, use_bfloat16)
        ids, known_mask = map(torch.from_numpy, (evidence.candidates, evidence.known_mask))
        shape = *queries.time.shape, -1
        return RerankedCandidates(
            *(tensor.to(log_odds.device).view(shape) for tensor in (ids, known_mask, log_odds))
        )

    def _compute_rerank_scores(self, reranked: RerankedCandidates, entity_ids: Tensor) -> Tensor:
        """Return [..., candidates] scores, which are 0 where `reranked.ids != entity_ids`.

        The non-candidates have total odds of 1, hence the offset of log(entity_count).
        """
        return (reranked.log_odds + math.log(self.entity_count)) * (reranked.ids == entity_ids)

    def _compute_reranker_loss(self, reranked: RerankedCandidates, queries: Queries) -> Tensor:
        """Return each query's cross-entropy over its candidates and a "none" class of logit 0."""
        facts = torch.from_numpy(self.history.facts[queries.fact.cpu().numpy()]).to(queries.fact)
        is_forward = queries.relation < self.relation_count
        is_target = reranked.ids == facts[..., TAIL].where(is_forward, facts[..., HEAD])[..., None]
        # As in filtered ranking, the query's other true answers are not negatives.
        is_ignored = (reranked.ids < 0) | (reranked.known_mask & ~is_target)
        logits = F.pad(reranked.log_odds.masked_fill(is_ignored, -torch.inf), (0, 1))
        return logits.logsumexp(-1) - (reranked.log_odds * is_target).sum(-1)

    def get_decayed_counts(self, queries: Array, half_life: float) -> Array:
        return self.history.get_decayed_counts(queries, half_life)

    def observe(self, facts: Array) -> None:
        if len(facts):
            self.history = self.history.merge_facts(facts)

    @contextmanager
    def observing(self, facts: Array) -> Iterator[None]:
        previous_history = self.history
        self.observe(facts)
        try:
            yield
        finally:
            self.history = previous_history

    def explain(self, queries: Array, top: int) -> list[list[tuple[Array, float]]]:
        """Attribute each answer's score to facts, by masking one fact at a time.

        Args:
            queries: [queries, 4], directed facts.
            top: The maximum number of facts per query.

        Returns:
            Per query, pairs of a fact [4] and its fraction of the total score drop, descending.
        """
        if not len(queries):
            return []
        self.eval()
        # The leading -1 masks no fact, and gives the reference score.
        ablated_fact_ids = [np.append(-1, self.history.find_related_fact_ids(q)) for q in queries]
        sizes = [len(fact_ids) for fact_ids in ablated_fact_ids]
        rows = np.column_stack([queries.repeat(sizes, axis=0), np.concatenate(ablated_fact_ids)])
        chunks = torch.from_numpy(rows).to(self.entities.device).split(_ABLATION_CHUNK_SIZE)
        all_scores = torch.cat([self._score_ablations(chunk) for chunk in chunks]).double().cpu()
        explanations = []
        for fact_ids, scores in zip(ablated_fact_ids, all_scores.split(sizes), strict=True):
            score_drops = (scores[0] - scores).numpy()
            score_drops[score_drops < _MIN_SCORE_DROP] = 0
            count = min(top, np.count_nonzero(score_drops))
            top_indices = np.argsort(-score_drops, kind="stable")[:count]
            facts = self.history.facts[fact_ids[top_indices]]
            fractions = (score_drops[top_indices] / score_drops.sum()).tolist()
            explanations.append(list(zip(facts, fractions, strict=True)))
        return explanations

    @torch.no_grad()
    def _score_ablations(self, ablations: Tensor) -> Tensor:
        """Return rerank scores [N] for `ablations` [N, 5]: a directed fact and a masked fact id."""
        queries = Queries(*(ablations[:, column] for column in (HEAD, RELATION, TIME, -1)))
        reranked = self._rerank_candidates(queries)
        return self._compute_rerank_scores(reranked, ablations[:, TAIL, None]).sum(-1)
