"""Top-k predictions for encoded queries, and their supporting facts."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torch import Tensor

from tkgdist.data.limits import PREDICTIONS
from tkgdist.evaluation.filter_index import FilterIndex
from tkgdist.evaluation.scoring import make_non_finite_error, score_chunks
from tkgdist.graph import HEAD, TAIL, both_directions
from tkgdist.inference.vocabulary import UNKNOWN, Vocabulary
from tkgdist.models import Model
from tkgdist.utils.arrays import Array


class Predictions(NamedTuple):
    """n predictions, sorted by query and then by rank."""

    query_indices: Array  # [n]
    ranks: Array  # [n], from 1
    facts: Array  # [n, 4]
    directed_facts: Array  # [n, 4]; inverted for head queries, so the prediction is the tail
    scores: Array  # [n]
    is_known: Array  # [n]

    def to_frame(self, vocabulary: Vocabulary) -> pl.DataFrame:
        """Return the table of `TrainedModel.predict`, without the `evidence` column."""
        return pl.DataFrame(
            {
                "query": self.query_indices,
                "rank": self.ranks,
                **vocabulary.decode(self.facts),
                "score": self.scores,
                "known": self.is_known,
            }
        )


def predict_top_k(
    model: Model, queries: Array, known_facts: Array, k: int, exclude_known: bool
) -> Predictions:
    """Return the highest-scoring entities for each query.

    Args:
        model: Scores the queries.
        queries: [queries, 4] facts whose head or tail is UNKNOWN.
        known_facts: [facts, 4]. A prediction equal to one of them is marked as known.
        k: Maximum number of predictions per query.
        exclude_known: Whether to omit known predictions.
    """
    query_count, k = len(queries), min(k, model.entity_count)
    PREDICTIONS.check(query_count * k, f"{query_count:,} queries with {k:,} answers each")
    is_head_query = queries[:, HEAD] == UNKNOWN
    directed_indices = np.arange(query_count) + np.where(is_head_query, query_count, 0)
    directed_queries = both_directions(queries, model.relation_count)[directed_indices]
    filter_index = FilterIndex(directed_queries, known_facts, model.relation_count, time_aware=True)

    top_ids = np.empty((query_count, k), np.int64)
    top_scores = np.empty((query_count, k), np.float64)
    top_is_known = np.empty((query_count, k), bool)
    for scores, positions, valid_mask in score_chunks(model, directed_queries):
        if not all(bound.isfinite() for bound in torch.aminmax(scores)):
            raise make_non_finite_error()
        is_known = np.zeros(scores.shape, bool)
        is_known[filter_index.get_answers(positions)] = True
        if exclude_known:
            scores = scores.masked_fill(torch.from_numpy(is_known), -torch.inf)
        columns = _select_top_columns(scores.float(), k)
        rows = positions[valid_mask]
        top_ids[rows] = columns.numpy()[valid_mask]
        top_scores[rows] = scores.gather(1, columns).numpy()[valid_mask]
        top_is_known[rows] = np.take_along_axis(is_known, columns.numpy(), axis=1)[valid_mask]

    query_indices, rank_indices = np.nonzero(~(top_is_known & exclude_known))
    facts, directed_facts = queries[query_indices], directed_queries[query_indices]
    directed_facts[:, TAIL] = top_ids[query_indices, rank_indices]
    target_columns = np.where(is_head_query[query_indices], HEAD, TAIL)
    facts[np.arange(len(facts)), target_columns] = directed_facts[:, TAIL]
    return Predictions(
        query_indices,
        rank_indices + 1,
        facts,
        directed_facts,
        top_scores[query_indices, rank_indices],
        top_is_known[query_indices, rank_indices],
    )


def _select_top_columns(scores: Tensor, k: int) -> Tensor:
    """Return the indices [rows, k] of the largest float32 `scores` [rows, entities].

    Ties are broken by column index, which is label order, so the order does not depend on `k`.
    """
    values, columns = scores.topk(min(k + 1, scores.shape[1]))
    has_ties = (values[:, 1:] == values[:, :-1]).any(1)
    # A float's magnitude sorts like its bit pattern, so score and column fit in one int64 key.
    bits = scores[has_ties].view(torch.int32)
    keys = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits).long().mul_(2**32)
    columns[has_ties] = keys.sub_(torch.arange(scores.shape[1])).topk(columns.shape[1]).indices
    return columns[:, :k]


def explain_predictions(
    model: Model, predictions: Predictions, max_facts: int, vocabulary: Vocabulary
) -> pl.Series:
    """Return the `evidence` column: up to `max_facts` supporting facts for each prediction.

    Each fact is a struct of its labels, its time, and `share`, its fraction of the support.
    """
    explanations = model.explain(predictions.directed_facts, max_facts)
    entries = [entry for explanation in explanations for entry in explanation]
    facts = np.array([fact for fact, _ in entries], np.int64).reshape(-1, 4)
    fractions = np.array([fraction for _, fraction in entries], np.float64)
    structs = pl.DataFrame({**vocabulary.decode(facts), "share": fractions}).to_struct("")
    offsets = pl.Series(np.cumsum([0, *map(len, explanations)])).to_arrow()
    return pl.Series("evidence", pa.LargeListArray.from_arrays(offsets, structs.to_arrow()))
