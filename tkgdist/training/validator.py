"""Ranking held-out facts during training, with the queries divided among the ranks."""

from functools import cached_property, partial

import numpy as np
import torch

from tkgdist.config.schema import TrainerConfig
from tkgdist.evaluation.backoff import BackoffFitter
from tkgdist.evaluation.baseline import evaluate_baseline
from tkgdist.evaluation.evaluator import (
    Metrics,
    RankingEvaluator,
    compute_metrics,
    sample_facts,
    select_evaluated_facts,
)
from tkgdist.graph import Graph
from tkgdist.models import Model
from tkgdist.models.backoff import BackoffParameters
from tkgdist.training.distributed import DistributedContext
from tkgdist.utils.arrays import Array

_INITIAL_VALIDATION_FACTS = 200


class Validator:
    """Every rank must make the same calls, and gets the same metrics."""

    def __init__(
        self, model: Model, graph: Graph, config: TrainerConfig, context: DistributedContext
    ) -> None:
        self.model, self.graph, self.config, self.context = model, graph, config, context
        self.facts = select_evaluated_facts(graph, "valid", config.evaluation)

    @cached_property
    def evaluator(self) -> RankingEvaluator:
        return self._build_evaluator(self.facts, "valid")

    @cached_property
    def _backoff_fitter(self) -> BackoffFitter:
        return BackoffFitter(self.model, self.evaluator, self.graph, self.config.evaluation)

    def validate(self) -> tuple[Metrics, BackoffParameters | None]:
        """Return the validation metrics, and the back-off that was fitted to give them."""
        ranks, backoff, context = self._rank(self.evaluator), None, self.context
        if self.config.model.backoff and np.isfinite(ranks).all():
            fit = self._backoff_fitter.fit
            backoff, ranks = fit(ranks, context.rank, context.world_size, self._all_reduce)
        return compute_metrics(ranks), backoff

    def validate_sample(self) -> Metrics:
        """Return the metrics on a few validation facts, which suffices for an untrained model."""
        facts = sample_facts(self.facts, _INITIAL_VALIDATION_FACTS)
        return compute_metrics(self._rank(self._build_evaluator(facts, "valid")))

    def test(self) -> tuple[Metrics, Metrics]:
        """Return the test metrics of the model and of the count baseline."""
        settings = self.config.evaluation
        evaluator = self._build_evaluator(
            select_evaluated_facts(self.graph, "test", settings), "test"
        )
        metrics = compute_metrics(self._rank(evaluator))
        return metrics, self.context.run_on_rank_zero(
            partial(evaluate_baseline, evaluator, self.graph, settings)
        )

    def _build_evaluator(self, facts: Array, split: str) -> RankingEvaluator:
        return RankingEvaluator(facts, self.graph, self.config.evaluation, split)

    def _rank(self, evaluator: RankingEvaluator) -> Array:
        return self._all_reduce(
            evaluator.rank(self.model, self.context.rank, self.context.world_size)
        )

    def _all_reduce(self, ranks: Array) -> Array:
        tensor = torch.from_numpy(ranks).to(self.context.device)
        return self.context.all_reduce_sum(tensor).cpu().numpy()
