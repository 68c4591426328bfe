"""Scoring queries against all entities, in chunks of bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tkgdist.errors import RunError
from tkgdist.graph import HEAD, RELATION, TIME
from tkgdist.models import Entities, Model, Queries
from tkgdist.models.backoff import BackoffParameters
from tkgdist.utils.arrays import Array, ceil_div
from tkgdist.utils.grouping import Groups

_MAX_GROUP_SIZE = 256
_MAX_SCORES_PER_GROUP = 2**26
_MAX_GROUPS_PER_CHUNK = {"cpu": 16, "cuda": 128}
_SCORE_CHUNK_SIZE = {"cpu": 2**22, "cuda": 2**26}
_ENCODING_CHUNK_SIZE = {"cpu": 2**24, "cuda": 2**30}


class ScoredChunk(NamedTuple):
    scores: Tensor  # [rows, entities]
    query_indices: Array  # [rows]; a padding row repeats a query
    valid_mask: Array  # [rows]; False for padding


def make_non_finite_error() -> RunError:
    return RunError(
        "The model returned a NaN or infinite score, so ranks are undefined. "
        "Training diverged: lower train.learning_rate."
    )


def _get_max_group_size(entity_count: int) -> int:
    return int(np.clip(_MAX_SCORES_PER_GROUP // entity_count, 1, _MAX_GROUP_SIZE))


def estimate_ranking_bytes(entity_count: int) -> int:
    """Return the peak CPU memory of `score_chunks` for `entity_count` candidates, in bytes."""
    # Three score buffers: the blocks, their concatenation and the previous chunk.
    score_count = max(_SCORE_CHUNK_SIZE["cpu"], _get_max_group_size(entity_count) * entity_count)
    return 4 * (3 * score_count + _ENCODING_CHUNK_SIZE["cpu"])


def score_chunks(
    model: Model, queries: Array, shard_index: int = 0, shard_count: int = 1, backoff: bool = True
) -> Iterator[ScoredChunk]:
    """Yield the scores of `queries` against all entities, with `model` in evaluation mode.

    Args:
        queries: [queries, 4], directed facts whose tails are ignored.
        shard_index: Which of `shard_count` disjoint sets of chunks to score.
        backoff: Whether to add the model's back-off term, if it has one.
    """
    model.eval()
    device = model.entities.device
    ticks = model.ticks(torch.from_numpy(queries[:, TIME]).to(device)).cpu().numpy()
    order = np.argsort(ticks, kind="stable")
    groups = Groups.from_tick_counts(
        np.unique(ticks, return_counts=True)[1], _get_max_group_size(model.entity_count)
    )
    groups_in_budget = _SCORE_CHUNK_SIZE[device.type] // (groups.width * model.entity_count)
    groups_per_chunk = int(np.clip(groups_in_budget, 1, _MAX_GROUPS_PER_CHUNK[device.type]))
    # Time-dependent candidate vectors are encoded once per group.
    encoding_count = groups_per_chunk if ticks.any() else 1
    values_per_entity = encoding_count * max(model.entities.shape[1], 1)
    block_size = max(1, _ENCODING_CHUNK_SIZE[device.type] // values_per_entity)
    for start in range(shard_index * groups_per_chunk, len(groups), shard_count * groups_per_chunk):
        members, valid_mask = groups.take(slice(start, start + groups_per_chunk)).get_indices()
        query_indices = order[members]
        facts = torch.from_numpy(queries[query_indices]).to(device)
        scores = _score_all_entities(model, facts, block_size)
        chunk = ScoredChunk(scores.flatten(0, 1), query_indices.ravel(), valid_mask.ravel())
        if backoff and model.backoff_parameters:
            _add_backoff(
                chunk.scores, model, queries[chunk.query_indices], model.backoff_parameters
            )
        yield chunk


def _add_backoff(
    scores: Tensor, model: Model, queries: Array, parameters: BackoffParameters
) -> None:
    weights = model.training_counts.get_weights(queries, parameters)
    if len(rows := np.flatnonzero(weights)):
        log_counts = model.training_counts.get_log_counts(model, queries[rows], parameters)
        backoff_scores = torch.from_numpy(weights[rows, None] * log_counts).to(scores)
        scores[torch.from_numpy(rows)] += backoff_scores


@torch.no_grad()
def _score_all_entities(model: Model, facts: Tensor, block_size: int) -> Tensor:
    """Return scores [groups, queries, entities] for `facts` [groups, queries, 4]."""
    subject, time = facts[..., HEAD], facts[..., TIME]
    queries = Queries(subject, facts[..., RELATION], time, torch.full_like(subject, -1))
    question = model.ask(model.encode(model.entities[subject], time), queries)
    ids = torch.arange(model.entity_count, device=facts.device)
    block_count = ceil_div(len(ids), block_size)
    blocks = zip(
        ids.tensor_split(block_count), model.entities.tensor_split(block_count), strict=True
    )
    scores = [model.score(question, queries, Entities(*candidates)) for candidates in blocks]
    return scores[0] if len(scores) == 1 else torch.cat(scores, dim=-1)
