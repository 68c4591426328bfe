"""Five sorted indexes of the facts, for binary search by key and time."""

from typing import NamedTuple

import numpy as np

from tkgdist.graph import HEAD, RELATION, TAIL, TIME, both_directions
from tkgdist.utils.arrays import Array, hash_rows


class Timelines(NamedTuple):
    """Directed facts grouped by (major key, minor key). Each group is sorted by time."""

    group_offsets: Array  # [major keys + 1]: the first group of each major key
    minor_keys: Array  # [groups]
    row_offsets: Array  # [groups + 1]: the first row of each group
    times: Array  # [directed facts]
    rows: Array  # [directed facts, 3]: relation, answer, fact id


class FactIndex(NamedTuple):
    facts: Array  # [facts, 4]; a fact's id is its row index
    relation_count: int
    by_subject: Timelines
    by_relation: Timelines
    by_subject_relation: Timelines
    by_pair: Timelines  # keys: subject, answer
    by_triple: Timelines  # keys: subject, answer * 2 * relation_count + relation


def build_fact_index(facts: Array, entity_count: int, relation_count: int) -> FactIndex:
    """Index `facts` [facts, 4] in both directions. `relation_count` excludes inverse relations."""
    facts = np.array(facts, dtype=np.int64, order="C")
    # A limit can split the facts of one time. Ordering them by hash avoids a bias towards low ids.
    ids = np.argsort(hash_rows(facts, 0))
    ids = _sort_by_key(facts[:, TIME] - facts[:, TIME].min(), ids)
    directed = both_directions(facts, relation_count)
    subject, relation, answer, times = (directed[:, c].copy() for c in (HEAD, RELATION, TAIL, TIME))
    rows = np.empty((len(directed), 3), dtype=np.int32)
    rows[:, 0], rows[:, 1], rows[:, 2] = relation, answer, np.tile(np.arange(len(facts)), 2)

    def build_timelines(order: Array, major: Array, minor: Array, major_count: int) -> Timelines:
        major, minor = major[order], minor[order]
        starts = np.flatnonzero(np.diff(major, prepend=-1) | np.diff(minor, prepend=-1))
        return Timelines(
            group_offsets=np.searchsorted(major[starts], np.arange(major_count + 1)),
            minor_keys=minor[starts],
            row_offsets=np.append(starts, len(order)),
            times=times[order],
            rows=rows.take(order, axis=0),
        )

    def group_by_subject(order: Array, minor: Array) -> Timelines:
        return build_timelines(_sort_by_key(subject, order), subject, minor, entity_count)

    time_order = np.stack([ids, ids + len(facts)], axis=1).ravel()
    relation_order, zero_keys = _sort_by_key(relation, time_order), np.zeros_like(subject)
    return FactIndex(
        facts,
        relation_count,
        by_subject=group_by_subject(time_order, zero_keys),
        by_relation=build_timelines(relation_order, relation, zero_keys, 2 * relation_count),
        by_subject_relation=group_by_subject(relation_order, relation),
        by_pair=group_by_subject(_sort_by_key(answer, time_order), answer),
        by_triple=group_by_subject(
            _sort_by_key(answer, relation_order), answer * 2 * relation_count + relation
        ),
    )


def _sort_by_key(keys: Array, order: Array) -> Array:
    """Stably sort `order` by `keys[order]`, in 16-bit digits, which numpy radix-sorts."""
    for shift in range(0, int(keys.max()).bit_length(), 16):
        order = order[np.argsort((keys >> shift).astype(np.uint16)[order], kind="stable")]
    return order
