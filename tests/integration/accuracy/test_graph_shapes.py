"""Default settings on graphs of unusual shapes."""

from functools import cache

import numpy as np
import pytest
from graph_shapes import SHAPES, add_outliers, make_daily
from support import MODEL_NAMES

from tkgdist.data.loading import load_graph
from tkgdist.evaluation.baseline import CountBaseline
from tkgdist.evaluation.evaluator import RankingEvaluator, compute_metrics
from tkgdist.models import build_model
from tkgdist.training.config import resolve_config
from tkgdist.training.trainer import Trainer

DEFAULT_CONFIG = resolve_config({})


@cache
def load_shape(shape):
    return load_graph(SHAPES[shape](np.random.default_rng(1)), DEFAULT_CONFIG.data)[0]


def train_with_defaults(name, graph):
    return Trainer(graph, resolve_config({"model.name": name})).run().summary


@pytest.mark.parametrize("shape", SHAPES)
def test_recurrence_mrr_matches_count_baseline(shape):
    result = train_with_defaults("recurrence", load_shape(shape))
    assert result["test"]["mrr"] >= result["baseline"]["mrr"] - 0.01


@pytest.mark.parametrize("name", ["de-simple", "tcomplex", "tntcomplex"])
@pytest.mark.parametrize("shape", SHAPES)
def test_embedding_mrr_matches_frequency_baseline(shape, name):
    graph = load_shape(shape)
    evaluator = RankingEvaluator(graph.test, graph, DEFAULT_CONFIG.evaluation)
    frequency_mrr = compute_metrics(CountBaseline(1.0, 1e15).compute_ranks(evaluator, graph))["mrr"]
    result = train_with_defaults(name, graph)
    assert result["test"]["mrr"] >= 0.8 * frequency_mrr
    if shape in ("unix-seconds", "outlying-date"):  # These graphs have learnable structure.
        assert (
            result["backoff"] is None and result["test"]["mrr"] > 0.85 * result["baseline"]["mrr"]
        )


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("time", ["9999-12-31", "1900-01-01"])
def test_outlier_date_does_not_change_initial_weights(name, time):
    table = make_daily(np.random.default_rng(1))
    settings = resolve_config({"model.name": name}).model
    state_dicts = []
    for train in (table[1000:], add_outliers(table[1000:], time, 1)):
        graph, report = load_graph(
            {"train": train, "valid": table[:500], "test": table[500:1000]}, DEFAULT_CONFIG.data
        )
        state_dicts.append(build_model(graph, settings, 0).state_dict())
    assert any(f"such as one at {time}" in warning for warning in report.notes)
    for table_name, expected in state_dicts[0].items():
        assert state_dicts[1][table_name].equal(expected)
