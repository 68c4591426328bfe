"""Filtered ranks in both directions, and the metrics over them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from tkgdist.config.schema import EvaluationSettings
from tkgdist.evaluation.filter_index import FilterIndex
from tkgdist.evaluation.scoring import make_non_finite_error, score_chunks
from tkgdist.graph import TAIL, Graph, both_directions
from tkgdist.models import Model
from tkgdist.models.backoff import BackoffParameters
from tkgdist.ops.rank_counts import count_ranks
from tkgdist.utils.arrays import Array, hash_rows

Metrics: TypeAlias = dict[str, float]

_TIE_WEIGHTS = {"mean": 0.5, "optimistic": 0.0, "pessimistic": 1.0}
_MAX_VALIDATION_FACTS = 10_000
_VALIDATION_PAIR_BUDGET = 2 * 10**8


class RankingEvaluator:
    """Ranks a fixed set of facts. `queries` holds all tail queries, then all head queries.

    Args:
        facts: [facts, 4], the facts to rank.
        graph: The source of the filter and of the observed facts.
        settings: The filter, the tie policy and the protocol.
        split: "valid" or "test", which selects the facts that the model observes.
    """

    def __init__(
        self, facts: Array, graph: Graph, settings: EvaluationSettings, split: str = "test"
    ) -> None:
        relation_count = len(graph.relations)
        self.queries = both_directions(facts, relation_count)
        self.tie_weight = _TIE_WEIGHTS[settings.ties]
        known_facts = facts[:0] if settings.filter == "raw" else graph.all_facts
        self.filter_index = FilterIndex(
            self.queries, known_facts, relation_count, settings.filter != "static"
        )
        self.observed_facts = get_observed_facts(graph, split, settings)

    def rank(self, model: Model, shard_index: int = 0, shard_count: int = 1) -> Array:
        """Return the filtered ranks [queries]; NaN for a query with a non-finite score.

        Queries outside shard `shard_index` of `shard_count` get 0, so that shards can be summed.
        """
        ranks = np.zeros(len(self.queries))
        with model.observing(self.observed_facts):
            chunks = score_chunks(model, self.queries, shard_index, shard_count)
            for scores, indices, valid_mask in chunks:
                ranks[indices[valid_mask]] = self._rank_chunk(scores, indices)[valid_mask]
        return ranks

    def compute_backoff_ranks(
        self,
        model: Model,
        query_indices: Array,
        parameters: BackoffParameters,
        weights: Sequence[float],
        shard_index: int,
        shard_count: int,
    ) -> Array:
        """Return the ranks [weights, query_indices] under each of the back-off `weights`.

        Queries outside shard `shard_index` of `shard_count` get 0.
        """
        ranks, queries = np.zeros((len(weights), len(query_indices))), self.queries[query_indices]
        with model.observing(self.observed_facts):
            chunks = score_chunks(model, queries, shard_index, shard_count, backoff=False)
            for scores, indices, valid_mask in chunks:
                counts = model.training_counts.get_log_counts(model, queries[indices], parameters)
                log_counts = torch.from_numpy(counts).to(scores)
                for row, weight in enumerate(weights):
                    total_scores = scores + weight * log_counts
                    chunk_ranks = self._rank_chunk(total_scores, query_indices[indices])
                    ranks[row, indices[valid_mask]] = chunk_ranks[valid_mask]
        return ranks

    def _rank_chunk(self, scores: Tensor, query_indices: Array) -> Array:
        """Return the ranks [rows] for `scores` [rows, entities] of `query_indices` [rows]."""
        targets, row_count = self.queries[query_indices, TAIL], len(query_indices)
        rows, filtered_ids = self.filter_index.get_answers(query_indices)
        is_filtered = filtered_ids != targets[rows]
        rows, filtered_ids = rows[is_filtered], filtered_ids[is_filtered]

        target_scores = _gather_scores(scores, np.arange(row_count), targets)
        greater, equal, non_finite = count_ranks(scores, target_scores).cpu().numpy()
        filtered_scores = _gather_scores(scores, rows, filtered_ids).cpu().numpy()
        thresholds = target_scores.cpu().numpy()[rows]
        greater = greater - np.bincount(rows, filtered_scores > thresholds, row_count)
        tied = equal - 1 - np.bincount(rows, filtered_scores == thresholds, row_count)
        return np.where(non_finite, np.nan, 1 + greater + self.tie_weight * tied)


def get_observed_facts(graph: Graph, split: str, settings: EvaluationSettings) -> Array:
    """Return the held-out facts that are evidence for the later queries of `split`."""
    # Only forecasting is causal. In completion, held-out facts would leak the target.
    if graph.task == "forecasting" and settings.protocol == "single-step":
        return graph.held_out_facts
    if graph.task == "forecasting" and settings.protocol == "multi-step" and split == "test":
        return graph.valid
    return graph.valid[:0]


def _gather_scores(scores: Tensor, rows: Array, columns: Array) -> Tensor:
    return scores.take(torch.from_numpy(rows * scores.shape[1] + columns).to(scores.device))


def compute_metrics(ranks: Array) -> Metrics:
    """Return MRR and Hits@k of `ranks` [queries]. Raise `RunError` if a rank is NaN."""
    if np.isnan(ranks).any():
        raise make_non_finite_error()
    hits = {f"hits_at_{k}": float((ranks <= k).mean()) for k in (1, 3, 10)}
    return {"mrr": float((1 / ranks).mean()), **hits}


def select_evaluated_facts(graph: Graph, split: str, settings: EvaluationSettings) -> Array:
    """Return the facts [N, 4] of `split`, or a sample that is independent of seed and model."""
    facts = getattr(graph, split)
    size = settings.valid_facts if split == "valid" else settings.test_facts
    if size == "auto":
        size = int(
            np.clip(_VALIDATION_PAIR_BUDGET // len(graph.entities), 200, _MAX_VALIDATION_FACTS)
        )
    return facts if size == "all" else sample_facts(facts, size)


def sample_facts(facts: Array, size: int) -> Array:
    """Return at most `size` of `facts`, selected by hash, in their original order."""
    if size >= len(facts):
        return facts
    return facts[np.sort(np.argsort(hash_rows(facts, 0))[:size])]
