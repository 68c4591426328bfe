"""Filtered ranks under the count baseline, without a [queries, entities] score matrix."""

from typing import Any

import numpy as np

from tkgdist.graph import RELATION, TAIL, TIME
from tkgdist.ops.compile import compile_lazily, inline
from tkgdist.utils.arrays import Array


@inline
def _accumulate_decayed_counts(starts: Array, times: Array, decay: float) -> tuple[Array, Array]:
    """Return each fact's decayed count of its triple's facts up to it, and from it onwards."""
    past, future = np.ones(len(times)), np.ones(len(times))
    for triple in range(len(starts) - 1):
        for index in range(starts[triple] + 1, starts[triple + 1]):
            past[index] += past[index - 1] * np.exp(decay * (times[index - 1] - times[index]))
        for index in range(starts[triple + 1] - 2, starts[triple] - 1, -1):
            future[index] += future[index + 1] * np.exp(decay * (times[index] - times[index + 1]))
    return past, future


@inline
def _find_min_count(scale: float, score: float, inclusive: bool, limit: int) -> int:
    """Return the minimum count in [0, limit] with scale·count > score (>= if `inclusive`)."""
    low, high = 0, limit
    while low < high:
        middle = (low + high) // 2
        if scale * middle > score or (inclusive and scale * middle == score):
            high = middle
        else:
            low = middle + 1
    return low


@compile_lazily(nogil=True, error_model="numpy")
def rank_by_counts(
    queries: Array,
    query_order: Array,
    by_relation: Any,
    triples: Any,
    filter_index: Any,
    entity_count: int,
    causal: bool,
    decay: float,
    frequency_weights: Array,
    tie_weight: float,
) -> Array:
    """Return the filtered ranks [frequency_weights, queries].

    All entities are first ranked by their relation counts, through a cumulative histogram. The
    rank is then corrected for the entities that recur with the subject, or are filtered.

    Args:
        queries: [queries, 4], directed facts.
        query_order: [queries], the query indices sorted by relation and time.
        by_relation: The offsets by relation, targets and times of the evidence facts.
        triples: Each query's range of (subject, relation, target) triples (two arrays), each
            triple's target, the offsets by triple, and the times of the triples' facts.
        filter_index: The starts and counts by query, and the entities to filter.
        entity_count: The number of candidates.
        causal: Whether only facts before the query's time are counted.
        decay: The exponential decay rate per unit of time.
        frequency_weights: The weights of the relation frequency to evaluate.
        tie_weight: The contribution of each tied entity to the rank.
    """
    relation_starts, relation_targets, relation_times = by_relation
    first_triple, last_triple, triple_targets, triple_starts, triple_times = triples
    filter_starts, filter_counts, filter_entities = filter_index
    past, future = _accumulate_decayed_counts(triple_starts, triple_times, decay)
    ranks = np.empty((len(frequency_weights), len(queries)))
    counts, recurrence = np.zeros(entity_count, np.int64), np.zeros(entity_count)
    # cumulative_counts[c] is the number of entities with counts[entity] >= c.
    cumulative_counts = np.zeros(len(relation_targets) + 2, np.int64)
    cumulative_counts[0] = entity_count
    relation, start, stop, max_count = -1, 0, 0, 0

    for query in query_order:
        target, time = queries[query, TAIL], queries[query, TIME]
        if queries[query, RELATION] != relation:
            for entity in relation_targets[start:stop]:
                cumulative_counts[counts[entity]] = 0
                counts[entity] -= 1
            relation, max_count = queries[query, RELATION], 0
            start = stop = relation_starts[relation]
        end = relation_starts[relation + 1]
        if causal:
            end = stop + np.searchsorted(relation_times[stop:end], time)
        for entity in relation_targets[stop:end]:
            counts[entity] += 1
            cumulative_counts[counts[entity]] += 1
            max_count = max(max_count, counts[entity])
        stop = end

        for triple in range(first_triple[query], last_triple[query]):
            low, high, total = triple_starts[triple], triple_starts[triple + 1], 0.0
            index = low + np.searchsorted(triple_times[low:high], time)
            if index > low:
                total += past[index - 1] * np.exp(decay * (triple_times[index - 1] - time))
            if index < high and not causal:
                total += future[index] * np.exp(decay * (time - triple_times[index]))
            recurrence[triple_targets[triple]] = total

        for row in range(len(frequency_weights)):
            scale = frequency_weights[row] / max(stop - start, 1)
            score = recurrence[target] + scale * counts[target]
            above = cumulative_counts[_find_min_count(scale, score, False, max_count + 1)]
            not_below = cumulative_counts[_find_min_count(scale, score, True, max_count + 1)]
            for triple in range(first_triple[query], last_triple[query]):
                frequency = scale * counts[triple_targets[triple]]
                entity_score = recurrence[triple_targets[triple]] + frequency
                above += int(entity_score > score) - int(frequency > score)
                not_below += int(entity_score >= score) - int(frequency >= score)
            for index in range(filter_starts[query], filter_starts[query] + filter_counts[query]):
                entity = filter_entities[index]
                if entity != target:
                    entity_score = recurrence[entity] + scale * counts[entity]
                    above -= int(entity_score > score)
                    not_below -= int(entity_score >= score)
            ranks[row, query] = 1 + above + tie_weight * (not_below - above - 1)

        for triple in range(first_triple[query], last_triple[query]):
            recurrence[triple_targets[triple]] = 0
    return ranks
