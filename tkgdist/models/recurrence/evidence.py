"""Candidate generation and feature extraction for a query, without learned parameters.

`jit` compiles this code without numba's runtime, so it must not allocate arrays. All facts are
read through `_read_window`, which enforces causality and excludes the masked fact.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from tkgdist.models.recurrence.index import FactIndex, Timelines
from tkgdist.utils.arrays import Array, ceil_div

# Up to this many queries, uncompiled code takes less time than importing numba.
MAX_UNCOMPILED_QUERIES = 8

# The lower bound of each bucket of time gaps. Gaps are signed, so each bound but 0 has two buckets.
GAP_BOUNDS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 21, 32, 50, 80, 130, 200, 400, 800, 1600)
BUCKET_COUNT = 2 * len(GAP_BOUNDS) - 1
_BUCKET_BY_GAP = np.searchsorted(GAP_BOUNDS, np.arange(GAP_BOUNDS[-1] + 1), side="right") - 1
_ZERO_GAP_BUCKET = len(GAP_BOUNDS) - 1

# Columns of `Workspace.sums`. The prefix names the facts that are summed: the subject's, the
# subject's with the query's relation (QUERY), all with that relation, or those of the second hop.
# RECENCY sums normalised recency weights, FREQUENCY uniform weights, CONCURRENCY cubed recency.
SUBJECT_RECENCY, SUBJECT_FREQUENCY, QUERY_RECENCY, RELATION_RECENCY = range(4)
SUBJECT_CONCURRENCY, QUERY_CONCURRENCY = range(4, 6)
HOP_RECENCY, HOP_FREQUENCY, HOP_RELATION_RECENCY, HOP_QUERY_RECENCY, HOP_CONCURRENCY = range(6, 11)
PRIORITY, DEGREE_NORM, SUM_COUNT = range(11, 14)

# The features are 14 scalars, followed by the columns of `Workspace.sums` before PRIORITY.
_SCALAR_FEATURE_COUNT = 14
FEATURE_COUNT = _SCALAR_FEATURE_COUNT + PRIORITY
SCALE_COUNT = 8

# Columns of `Workspace.window`.
_RELATION, _ANSWER, _GAP, _BUCKET, _FACT_ID, WINDOW_COLUMN_COUNT = range(6)

_WILDCARD = -1


class EvidenceLimits(NamedTuple):
    """Upper bounds per query. Of a timeline's facts, the nearest in time are read."""

    candidates: int
    bridges: int  # the subject's neighbours from which the second hop starts
    candidate_facts: int
    subject_facts: int = 256
    relation_facts: int = 64
    bridge_facts: int = 64
    pair_facts: int = 24
    recency_facts: int = 4  # of a candidate with the query's relation


class FactFeatures(NamedTuple):
    """The facts to aggregate for each candidate, padded with zeros."""

    counts: Array  # [queries, candidates]
    indices: Array  # [queries, candidates, facts, 2]: relation, 2 * relation_count + gap bucket
    scales: Array  # [queries, candidates, facts, SCALE_COUNT]


class Evidence(NamedTuple):
    candidates: Array  # [queries, candidates]: entity ids, padded with -1
    known_mask: Array  # [queries, candidates]: whether (query, candidate) is an indexed fact
    features: Array  # [queries, candidates, FEATURE_COUNT], non-negative
    pair: FactFeatures  # the facts between the subject and the candidate
    activity: FactFeatures  # the candidate's facts


class Workspace(NamedTuple):
    """One thread's buffers. Each entity that a query reaches is assigned a slot, from 1."""

    slot_by_entity: Array  # [entities]: 0 if not reached
    entity_by_slot: Array  # [slots]: element 0 is the number of assigned slots
    sums: Array  # [slots, SUM_COUNT]
    top_slots: Array  # the output of `_select_top_slots`
    window: Array  # [facts, WINDOW_COLUMN_COUNT]: the output of `_read_window`


# (query time, time per unit of gap, whether only earlier facts are read, masked fact id or -1)
QueryContext: TypeAlias = tuple[int, int, bool, int]


def _bisect_left(values: Array, low: int, high: int, target: int) -> int:
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (values[low + half - 1] < target)  # Branchless: the result is unpredictable.
        size -= half
    return low + (size == 1 and values[low] < target)


def _read_window(
    timelines: Timelines, major: int, minor: int, context: QueryContext, limit: int, window: Array
) -> tuple[int, int]:
    """Write up to `limit` facts of the timeline (`major`, `minor`) to `window`, nearest first.

    Return the number written and the timeline's visible length, which includes the masked fact.
    """
    time, gap_unit, causal, masked_fact_id = context
    group_stop = timelines.group_offsets[major + 1]
    group = _bisect_left(timelines.minor_keys, timelines.group_offsets[major], group_stop, minor)
    if group == group_stop or timelines.minor_keys[group] != minor:
        return 0, 0
    times, rows = timelines.times, timelines.rows
    low, high = timelines.row_offsets[group], timelines.row_offsets[group + 1]
    right = _bisect_left(times, low, high, time)
    left, count = right - 1, 0
    if causal:
        high = right
    while count < limit and (left >= low or right < high):
        is_later = left < low or (right < high and times[right] - time <= time - times[left])
        row = right if is_later else left
        right, left = right + is_later, left - 1 + is_later
        if rows[row, 2] != masked_fact_id:
            gap = abs(times[row] - time)
            if gap_unit > 1:
                gap = ceil_div(gap, gap_unit)
            bucket = _BUCKET_BY_GAP[min(gap, len(_BUCKET_BY_GAP) - 1)]
            window[count, _RELATION], window[count, _ANSWER] = rows[row, 0], rows[row, 1]
            window[count, _GAP] = gap
            window[count, _BUCKET] = _ZERO_GAP_BUCKET + (bucket if is_later else -bucket)
            window[count, _FACT_ID] = rows[row, 2]
            count += 1
    return count, high - low


def _count_masked(
    index: FactIndex, context: QueryContext, subject: int, relation: int, answer: int
) -> int:
    """Count the visible directions of the masked fact that match (subject, relation, answer)."""
    time, _, causal, fact_id = context
    if fact_id < 0 or (causal and index.facts[fact_id, 3] >= time):
        return 0
    head, forward, tail = index.facts[fact_id, 0], index.facts[fact_id, 1], index.facts[fact_id, 2]
    inverse = forward + index.relation_count
    is_forward = (
        subject == head and relation in (_WILDCARD, forward) and answer in (_WILDCARD, tail)
    )
    is_inverse = (
        subject == tail and relation in (_WILDCARD, inverse) and answer in (_WILDCARD, head)
    )
    return int(is_forward) + int(is_inverse)


def _assign_slot(workspace: Workspace, entity: int) -> int:
    """Return the slot of `entity`. A new slot's sums are set to zero."""
    slot = workspace.slot_by_entity[entity]
    if slot == 0:
        slot = workspace.entity_by_slot[0] + 1
        workspace.entity_by_slot[0], workspace.entity_by_slot[slot] = slot, entity
        workspace.slot_by_entity[entity] = slot
        for column in range(SUM_COUNT):
            workspace.sums[slot, column] = 0.0
    return slot


def _compute_recency(gap: int) -> float:
    return 1 / (1 + gap)


def _compute_concurrency(gap: int) -> float:
    recency = _compute_recency(gap)
    return recency * recency * recency


def _sum_recency(window: Array, count: int) -> float:
    total = 0.0
    for row in range(count):
        total += _compute_recency(window[row, _GAP])
    return total


def _add_recency(workspace: Workspace, count: int, column: int, priority_weight: float) -> float:
    """Add the window's normalised recency weights to `column`, and return the normaliser."""
    window, total = workspace.window, _sum_recency(workspace.window, count)
    for row in range(count):
        slot = _assign_slot(workspace, window[row, _ANSWER])
        weight = _compute_recency(window[row, _GAP]) / total
        workspace.sums[slot, column] += weight
        workspace.sums[slot, PRIORITY] += priority_weight * weight
    return total


def _add_concurrency(workspace: Workspace, count: int, column: int) -> None:
    """Not normalised, so a fact at the query's time has weight 1 for a subject of any degree."""
    for row in range(count):
        slot = workspace.slot_by_entity[workspace.window[row, _ANSWER]]
        workspace.sums[slot, column] += _compute_concurrency(workspace.window[row, _GAP])


def _select_top_slots(workspace: Workspace, column: int, limit: int) -> int:
    """Write up to `limit` slots with the largest positive sums to `top_slots`; return their count.

    Ties are ordered by slot.
    """
    sums, top, count = workspace.sums, workspace.top_slots, 0
    for slot in range(1, workspace.entity_by_slot[0] + 1):
        value = sums[slot, column]
        if value > 0 and (count < limit or (count > 0 and value > sums[top[count - 1], column])):
            count = min(count + 1, limit)
            position = count - 1
            while position > 0 and sums[top[position - 1], column] < value:
                top[position] = top[position - 1]
                position -= 1
            top[position] = slot
    return count


def _expand_second_hop(
    index: FactIndex,
    limits: EvidenceLimits,
    subject: int,
    relation: int,
    context: QueryContext,
    workspace: Workspace,
) -> None:
    """Propagate the sums of the subject's highest-priority neighbours to their neighbours."""
    window, sums = workspace.window, workspace.sums
    for position in range(_select_top_slots(workspace, PRIORITY, limits.bridges)):
        bridge = workspace.top_slots[position]
        recency, frequency = sums[bridge, SUBJECT_RECENCY], sums[bridge, SUBJECT_FREQUENCY]
        query_recency = sums[bridge, QUERY_RECENCY]
        concurrency = min(sums[bridge, SUBJECT_CONCURRENCY], 1.0)
        entity = workspace.entity_by_slot[bridge]
        count, _ = _read_window(index.by_subject, entity, 0, context, limits.bridge_facts, window)
        total = _sum_recency(window, count)
        for row in range(count):
            if window[row, _ANSWER] != subject:
                slot = _assign_slot(workspace, window[row, _ANSWER])
                weight = _compute_recency(window[row, _GAP]) / total
                sums[slot, HOP_RECENCY] += recency * weight
                sums[slot, HOP_FREQUENCY] += frequency / count
                sums[slot, HOP_QUERY_RECENCY] += query_recency * weight
                sums[slot, HOP_CONCURRENCY] += concurrency * _compute_concurrency(window[row, _GAP])
                if window[row, _RELATION] == relation:
                    sums[slot, HOP_RELATION_RECENCY] += recency * weight
                sums[slot, PRIORITY] += 0.25 * (recency * weight + frequency / count)


def _get_degree_norm(
    index: FactIndex, context: QueryContext, workspace: Workspace, slot: int
) -> float:
    """Return 1 / sqrt(degree) of the slot's entity, cached. It down-weights paths through hubs."""
    if workspace.sums[slot, DEGREE_NORM] == 0:
        entity = workspace.entity_by_slot[slot]
        _, degree = _read_window(index.by_subject, entity, 0, context, 0, workspace.window)
        degree -= _count_masked(index, context, entity, _WILDCARD, _WILDCARD)
        workspace.sums[slot, DEGREE_NORM] = 1 / np.sqrt(degree)
    return workspace.sums[slot, DEGREE_NORM]


def _write_fact_indices(
    output: FactFeatures, query: int, position: int, window: Array, count: int, bucket_offset: int
) -> None:
    output.counts[query, position] = count
    for row in range(count):
        output.indices[query, position, row, 0] = window[row, _RELATION]
        output.indices[query, position, row, 1] = bucket_offset + window[row, _BUCKET]


def _write_candidate(
    index: FactIndex,
    limits: EvidenceLimits,
    subject: int,
    relation: int,
    context: QueryContext,
    workspace: Workspace,
    output: Evidence,
    query: int,
    position: int,
) -> None:
    """Write the evidence for the entity in `top_slots[position]` to `output[query, position]`."""
    window, sums, candidate_slot = workspace.window, workspace.sums, workspace.top_slots[position]
    candidate, features = workspace.entity_by_slot[candidate_slot], output.features[query, position]
    directed_relation_count = 2 * index.relation_count
    inverse = (relation + index.relation_count) % directed_relation_count
    output.candidates[query, position] = candidate
    for column in range(PRIORITY):
        features[_SCALAR_FEATURE_COUNT + column] = 1000 * sums[candidate_slot, column]
    features[0] = 10 if candidate == subject else 0

    limit = limits.pair_facts
    count, length = _read_window(index.by_pair, subject, candidate, context, limit, window)
    features[1] = length - _count_masked(index, context, subject, _WILDCARD, candidate)
    _write_fact_indices(output.pair, query, position, window, count, directed_relation_count)
    # Scales 0 to 4 select all facts, 5 the query's relation, 6 its inverse, 7 the nearest fact.
    scales = output.pair.scales[query, position]
    for row in range(count):
        scales[row, 0] = scales[row, 1] = scales[row, 2] = scales[row, 3] = scales[row, 4] = 1
        scales[row, 5] = window[row, _RELATION] == relation
        scales[row, 6] = window[row, _RELATION] == inverse
        scales[row, 7] = row == 0

    limit = limits.recency_facts
    if count:
        triple_key = candidate * directed_relation_count + relation
        count, length = _read_window(index.by_triple, subject, triple_key, context, limit, window)
        features[2] = length - _count_masked(index, context, subject, relation, candidate)
        features[3] = 100 * _sum_recency(window, count)
        output.known_mask[query, position] = count > 0 and window[0, _GAP] == 0

    timelines = index.by_subject_relation
    count, length = _read_window(timelines, candidate, inverse, context, limit, window)
    features[4] = length - _count_masked(index, context, candidate, inverse, _WILDCARD)
    features[5] = 100 * _sum_recency(window, count)

    limit = limits.candidate_facts
    count, length = _read_window(index.by_subject, candidate, 0, context, limit, window)
    features[6] = length - _count_masked(index, context, candidate, _WILDCARD, _WILDCARD)
    features[7] = window[count - 1, _GAP] if count else 0
    _write_fact_indices(output.activity, query, position, window, count, directed_relation_count)
    # Scale 0 selects all facts. The others measure the proximity of a fact's answer to the subject.
    scales = output.activity.scales[query, position]
    for row in range(count):
        scales[row, 0] = 1
        slot = workspace.slot_by_entity[window[row, _ANSWER]]
        if slot and window[row, _ANSWER] != subject:
            norm = 100 * _get_degree_norm(index, context, workspace, slot)
            one_hop = sums[slot, SUBJECT_FREQUENCY]
            two_hop = sums[slot, HOP_RECENCY] + sums[slot, HOP_FREQUENCY]
            is_inverse = window[row, _RELATION] == inverse
            scales[row, 1] = norm * sums[slot, SUBJECT_RECENCY]
            scales[row, 2] = norm * one_hop
            scales[row, 3] = norm * two_hop
            scales[row, 4] = min(sums[slot, SUBJECT_CONCURRENCY], 1.0)
            scales[row, 5] = sums[slot, QUERY_CONCURRENCY]
            scales[row, 6] = 0.1 * norm * min(sums[slot, HOP_CONCURRENCY], 1.0)
            scales[row, 7] = norm * (one_hop + two_hop) * is_inverse  # branchless


def extract_evidence(
    index: FactIndex,
    limits: EvidenceLimits,
    queries: Array,
    order: Array,
    gap_unit: int,
    causal: bool,
    output: Evidence,
    workspace: Workspace,
    thread_index: int,
    thread_count: int,
) -> None:
    """Write the evidence for the queries `order[thread_index::thread_count]` to `output`.

    Args:
        queries: [queries, 4]: subject, relation, time, and the id of a fact to mask or -1.
        order: [queries], the processing order.
        gap_unit: The time difference that is a gap of 1.
        causal: Whether to read only facts before the query's time.
        output: Initialised with padding.
        workspace: This thread's buffers, with no slot assigned.
    """
    window = workspace.window
    for query in order[thread_index::thread_count]:
        subject, relation = queries[query, 0], queries[query, 1]
        context = (queries[query, 2], gap_unit, causal, queries[query, 3])

        limit = limits.subject_facts
        count, degree = _read_window(index.by_subject, subject, 0, context, limit, window)
        degree -= _count_masked(index, context, subject, _WILDCARD, _WILDCARD)
        subject_recency = _add_recency(workspace, count, SUBJECT_RECENCY, 1.0)
        _add_concurrency(workspace, count, SUBJECT_CONCURRENCY)
        max_recency = _compute_recency(window[0, _GAP]) if count else 0.0
        for row in range(count):
            slot = _assign_slot(workspace, window[row, _ANSWER])
            workspace.sums[slot, SUBJECT_FREQUENCY] += 1 / count
            workspace.sums[slot, PRIORITY] += 0.25 / count

        timelines, limit = index.by_subject_relation, limits.relation_facts
        count, relation_degree = _read_window(timelines, subject, relation, context, limit, window)
        relation_degree -= _count_masked(index, context, subject, relation, _WILDCARD)
        query_recency = _add_recency(workspace, count, QUERY_RECENCY, 0.5)
        _add_concurrency(workspace, count, QUERY_CONCURRENCY)

        _expand_second_hop(index, limits, subject, relation, context, workspace)
        count, _ = _read_window(index.by_relation, relation, 0, context, limit, window)
        _add_recency(workspace, count, RELATION_RECENCY, 0.02)

        slot_count = workspace.entity_by_slot[0]
        for position in range(_select_top_slots(workspace, PRIORITY, limits.candidates)):
            _write_candidate(
                index, limits, subject, relation, context, workspace, output, query, position
            )
            features = output.features[query, position]
            features[8], features[9], features[10] = degree, relation_degree, slot_count
            features[11], features[12] = 10 * subject_recency, 10 * query_recency
            features[13] = 100 * max_recency
        for slot in range(1, slot_count + 1):
            workspace.slot_by_entity[workspace.entity_by_slot[slot]] = 0
        workspace.entity_by_slot[0] = 0


def find_nearest_fact_ids(
    timelines: Timelines, major: int, minor: int, context: QueryContext, limit: int
) -> Array:
    """Return up to `limit` fact ids of the timeline (`major`, `minor`). Never compiled."""
    window = np.empty((limit, WINDOW_COLUMN_COUNT), np.int64)
    count, _ = _read_window(timelines, major, minor, context, limit, window)
    return window[:count, _FACT_ID]


# Every function that `extract_evidence` calls, directly or indirectly.
INLINED_FUNCTIONS = (
    ceil_div,
    _bisect_left,
    _read_window,
    _count_masked,
    _assign_slot,
    _compute_recency,
    _compute_concurrency,
    _sum_recency,
    _add_recency,
    _add_concurrency,
    _select_top_slots,
    _expand_second_hop,
    _get_degree_norm,
    _write_fact_indices,
    _write_candidate,
)
