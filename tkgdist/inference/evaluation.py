"""Ranking metrics of a saved model."""

import importlib
import logging
import time
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import polars as pl

from tkgdist.config.schema import Config
from tkgdist.errors import UserError
from tkgdist.evaluation.baseline import evaluate_baseline, get_baseline_warnings
from tkgdist.evaluation.evaluator import RankingEvaluator, compute_metrics, select_evaluated_facts
from tkgdist.inference.model_files import SavedModel, load_held_out_facts
from tkgdist.inference.new_facts import replace_test_split
from tkgdist.inference.vocabulary import Vocabulary
from tkgdist.models import Model
from tkgdist.storage.paths import StoragePath
from tkgdist.utils.arrays import Array

logger = logging.getLogger(__name__)


class EvaluationResult(TypedDict):
    """The result of `TrainedModel.evaluate`, and the output of `tkgdist evaluate --json`.

    Attributes:
        mrr: Mean reciprocal rank over the head and tail queries.
        hits_at_1: Fraction of queries with rank 1.
        hits_at_3: Fraction of queries with rank at most 3.
        hits_at_10: Fraction of queries with rank at most 10.
        baseline: The same four metrics for the count baseline.
        filter: The value of `evaluation.filter`.
        ties: The value of `evaluation.ties`.
        protocol: The value of `evaluation.protocol`, or None unless the task is forecasting.
        task: `"completion"` or `"forecasting"`.
        split: `"valid"` or `"test"`; `"data"` if `data` was passed.
        facts: Number of evaluated facts.
        left_out: Number of skipped facts of `data`, by reason: `unknown_labels` and
            `also_in_train`. Empty without `data`.
        seconds: Duration of the ranking, excluding the baseline.
        warnings: A message if the model's MRR is below the baseline's.
    """

    mrr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    baseline: dict[str, float]
    filter: str
    ties: str
    protocol: str | None
    task: str
    split: str
    facts: int
    left_out: dict[str, int]
    seconds: float
    warnings: list[str]


def evaluate_model(
    network: Model,
    saved: SavedModel,
    vocabulary: Vocabulary,
    directory: StoragePath,
    config: Config,
    *,
    split: str,
    data: Any,
    write_ranks: Callable[[pl.DataFrame], None] | None,
) -> EvaluationResult:
    """Rank the head and the tail of each evaluated fact, and return the metrics.

    Args:
        network: The model to evaluate.
        saved: Its graph and fingerprint.
        vocabulary: Its labels.
        directory: The directory that it was loaded from, which may contain the held-out facts.
        config: The saved config with the caller's overrides.
        split: `"valid"` or `"test"`.
        data: A source of facts that replaces the run's split, or None.
        write_ranks: Called with a table of each query's rank, unless None.
    """
    graph = load_held_out_facts(directory, saved)
    skipped_counts: dict[str, int] = {}
    if data is not None:
        graph, skipped_counts = replace_test_split(data, split, config.data, graph, vocabulary)
    ranked_split = split if data is None else "test"
    facts = select_evaluated_facts(graph, ranked_split, config.evaluation)
    if not len(facts):
        raise UserError(
            f"{directory} contains no {split} facts: it is a model directory without its run, or "
            "was trained with --refit. Pass the run directory, or facts to evaluate with --data."
        )
    importlib.import_module("numba")  # Excludes the import time from `seconds`.
    start_time = time.perf_counter()
    evaluator = RankingEvaluator(facts, graph, config.evaluation, ranked_split)
    ranks = evaluator.rank(network)
    seconds = time.perf_counter() - start_time

    metrics = compute_metrics(ranks)
    baseline = evaluate_baseline(evaluator, graph, config.evaluation)
    warnings = get_baseline_warnings(config.model.name, metrics, baseline)
    for warning in warnings:
        logger.warning(warning)
    if write_ranks:
        write_ranks(_build_rank_table(facts, ranks, vocabulary))
    return {
        "mrr": metrics["mrr"],
        "hits_at_1": metrics["hits_at_1"],
        "hits_at_3": metrics["hits_at_3"],
        "hits_at_10": metrics["hits_at_10"],
        "baseline": baseline,
        "filter": config.evaluation.filter,
        "ties": config.evaluation.ties,
        "protocol": config.evaluation.protocol if graph.task == "forecasting" else None,
        "task": graph.task,
        "split": split if data is None else "data",
        "facts": len(facts),
        "left_out": skipped_counts,
        "seconds": seconds,
        "warnings": warnings,
    }


def _build_rank_table(facts: Array, ranks: Array, vocabulary: Vocabulary) -> pl.DataFrame:
    """`facts` is [n, 4]; `ranks` is [2n], with the tail queries first."""
    columns = vocabulary.decode(np.concatenate([facts, facts]))
    target_roles = pl.Series(["tail", "head"]).take(np.arange(len(ranks)) // len(facts))
    return pl.DataFrame({**columns, "asked": target_roles, "rank": ranks})
