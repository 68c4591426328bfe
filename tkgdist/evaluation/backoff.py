"""Fitting the weights of `models.backoff` on the validation split."""

from collections.abc import Callable

import numpy as np

from tkgdist.config.schema import EvaluationSettings
from tkgdist.evaluation.baseline import CountBaseline
from tkgdist.evaluation.evaluator import RankingEvaluator
from tkgdist.graph import HEAD, Graph
from tkgdist.models import Model
from tkgdist.models.backoff import MIN_DEGREES, BackoffParameters
from tkgdist.utils.arrays import Array

# At the last weight, the model's score only breaks ties between equal counts.
_WEIGHTS: tuple[float, ...] = (0.0, 0.25, 1.0, 4.0, 16.0, 256.0)
_MIN_GROUP_QUERIES = 30
_FREQUENCY_ONLY = CountBaseline(half_life=1.0, frequency_weight=1e12)


class BackoffFitter:
    """Selects one back-off weight per subject degree group, on the queries of `evaluator`."""

    def __init__(
        self, model: Model, evaluator: RankingEvaluator, graph: Graph, settings: EvaluationSettings
    ) -> None:
        self.model, self.evaluator = model, evaluator
        reads_evidence = model.reads_evidence
        self.baseline = CountBaseline.fit(graph, settings) if reads_evidence else _FREQUENCY_ONLY
        self.count_ranks = self.baseline.compute_ranks(evaluator, graph)
        groups = model.training_counts.degree_groups[evaluator.queries[:, HEAD]]
        self.groups = [np.flatnonzero(groups == group) for group in range(len(MIN_DEGREES))]

    def fit(
        self,
        ranks: Array,
        shard_index: int,
        shard_count: int,
        all_reduce_sum: Callable[[Array], Array],
    ) -> tuple[BackoffParameters | None, Array]:
        """Return the parameters (None if every subject's weight is 0) and the resulting ranks.

        Args:
            ranks: [queries], the model's ranks without back-off.
            shard_index: Which of `shard_count` shards of the queries this worker ranks.
            all_reduce_sum: Sums an array over all workers.
        """
        model, ranks = self.model, ranks.copy()
        weights = [0.0] * len(self.groups)
        parameters = BackoffParameters(weights, **vars(self.baseline))
        for group, indices in reversed(list(enumerate(self.groups))):
            has_enough_queries = len(indices) >= _MIN_GROUP_QUERIES
            if MIN_DEGREES[group] == 0 and not model.reads_evidence:
                search_values = _WEIGHTS[-1:]  # These subjects have no training facts.
            elif not has_enough_queries:
                search_values = tuple(weights[group + 1 : group + 2] or [0.0])
            elif _compute_z_score(ranks[indices], self.count_ranks[indices]) > 2:
                continue
            else:
                search_values = _WEIGHTS
            weights[group] = search_values[-1]
            if len(indices) and any(search_values):
                ranks_by_weight = all_reduce_sum(
                    self.evaluator.compute_backoff_ranks(
                        model, indices, parameters, search_values, shard_index, shard_count
                    )
                )
                best_row = _select_weight(ranks_by_weight)
                weights[group], ranks[indices] = search_values[best_row], ranks_by_weight[best_row]
        is_used = np.array(weights)[model.training_counts.degree_groups].any()
        return (parameters if is_used else None), ranks


def _compute_z_score(ranks: Array, other_ranks: Array) -> float:
    """Return the paired gain in MRR over `other_ranks`, in standard errors."""
    gains = 1 / ranks - 1 / other_ranks
    return float(gains.mean() / max(gains.std() / np.sqrt(len(gains)), 1e-12))


def _select_weight(ranks_by_weight: Array) -> int:
    """Return the last row within one standard error of the best, since counts overfit less."""
    best_ranks = ranks_by_weight[(1 / ranks_by_weight).mean(axis=1).argmax()]
    eligible_rows = [
        row
        for row, ranks in enumerate(ranks_by_weight)
        if not _compute_z_score(best_ranks, ranks) > 1
    ]
    return eligible_rows[-1]
