"""Warnings about query times outside a model's training period."""

import logging

import numpy as np

from tkgdist.graph import Graph, TimeAxis
from tkgdist.inference.model_files import SavedModel
from tkgdist.models import Model
from tkgdist.utils.arrays import Array

logger = logging.getLogger(__name__)


def format_training_period(axis: TimeAxis) -> str:
    return " to ".join(map(str, axis.to_labels(np.array([axis.first, axis.last]))))


def warn_if_outside_training_period(graph: Graph, times: Array) -> None:
    """Warn if any of `times` [n] precedes the period or, for a completion model, follows it."""
    axis = graph.axis
    is_outside = times < axis.first
    if graph.task == "completion":
        is_outside |= times > axis.last
    if is_outside.any():
        logger.warning(
            f"The time {axis.to_labels(times[is_outside][:1])[0]} is outside the model's training "
            f"period, {format_training_period(axis)}."
        )


def warn_if_held_out_facts_unused(network: Model, saved: SavedModel, times: Array) -> None:
    """Warn if a forecast at `times` [n] cannot use the facts after the training period."""
    graph = saved.graph
    if graph.task != "forecasting" or times.max() <= graph.axis.last:
        return
    period = format_training_period(graph.axis)
    if network.reads_evidence and saved.lacks_held_out_facts:
        logger.warning(
            f"This model contains the facts of {period} only, because an earlier release saved "
            "the later facts outside model/. Load its run directory, or pass them with --history."
        )
    elif not network.reads_evidence and (len(graph.valid) or saved.lacks_held_out_facts):
        logger.warning(
            f"{saved.config.model.name} was trained on {period}, and cannot read the held-out "
            "facts after that period. Train with --refit, or with --model recurrence."
        )
