"""Fitting the back-off for `refit`, which trains on all facts and has no validation split."""

from dataclasses import replace
from typing import Any

from tkgdist.config.schema import TrainerConfig
from tkgdist.evaluation.baseline import hold_out_validation
from tkgdist.graph import Graph
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.trainer import Trainer

_BUDGET_FRACTIONS = (0.25, 1.0)
_MIN_FACT_COUNT = 10


def fit_refit_backoff(
    graph: Graph, config: TrainerConfig, context: DistributedContext
) -> dict[str, Any] | None:
    """Return the back-off of a pilot run that holds out a tenth of the facts.

    The pilot uses a quarter of the budget. It is repeated at the full budget if any subject with
    training facts gets a non-zero back-off weight.
    """
    if not config.model.backoff or len(graph.train) < _MIN_FACT_COUNT:
        return None
    pilot_graph = hold_out_validation(graph)
    for fraction in _BUDGET_FRACTIONS:
        epochs = fraction * config.train.epochs
        pilot_config = replace(
            config,
            train=replace(config.train, epochs=epochs),
            curriculum=replace(config.curriculum, buckets=1),
            evaluation=replace(config.evaluation, every=2 * epochs),
        )
        backoff = Trainer(pilot_graph, pilot_config, context).run(test=False).summary["backoff"]
        if backoff is None or not any(backoff["weights"][1:]):
            break
    return backoff
