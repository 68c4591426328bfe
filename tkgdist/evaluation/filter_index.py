"""The index of each query's known answers, for filtered ranking."""

import numpy as np

from tkgdist.graph import HEAD, RELATION, TAIL, TIME, both_directions
from tkgdist.utils.arrays import Array, expand_ranges


class FilterIndex:
    """The distinct answers in `facts` of each query.

    Args:
        queries: [queries, 4], directed facts.
        facts: [facts, 4], which are read in both directions.
        relation_count: The number of relations, excluding inverses.
        time_aware: Whether a fact must also match the query's time.
    """

    def __init__(self, queries: Array, facts: Array, relation_count: int, time_aware: bool) -> None:
        directed = both_directions(facts, relation_count)

        def encode_pairs(rows: Array) -> Array:
            return rows[:, HEAD] * (2 * relation_count) + rows[:, RELATION]

        # Keys are renumbered at each join, to prevent int64 overflow.
        query_keys, keys, match_mask = _join_keys(encode_pairs(queries), encode_pairs(directed))
        directed = directed[match_mask]
        if time_aware:
            query_times, times, match_mask = _join_keys(queries[:, TIME], directed[:, TIME])
            query_keys, keys, key_mask = _join_keys(
                query_keys * len(queries) + query_times, keys[match_mask] * len(queries) + times
            )
            directed = directed[match_mask][key_mask]
        entity_count = int(facts[:, [HEAD, TAIL]].max(initial=0)) + 1
        keys, self.answers = np.divmod(
            np.unique(keys * entity_count + directed[:, TAIL]), entity_count
        )
        self.starts = np.searchsorted(keys, query_keys)
        self.counts = np.searchsorted(keys, query_keys, side="right") - self.starts

    def get_answers(self, query_indices: Array) -> tuple[Array, Array]:
        """Return (index into `query_indices`, entity id) of all known answers, as two arrays."""
        segment_ids, indices = expand_ranges(self.starts[query_indices], self.counts[query_indices])
        return segment_ids, self.answers[indices]


def _join_keys(query_keys: Array, fact_keys: Array) -> tuple[Array, Array, Array]:
    """Return dense ids of `query_keys`, those of the matching `fact_keys`, and the match mask."""
    unique_keys, query_ids = np.unique(query_keys, return_inverse=True)
    fact_ids = np.searchsorted(unique_keys, fact_keys).clip(max=len(unique_keys) - 1)
    match_mask = unique_keys[fact_ids] == fact_keys
    return query_ids, fact_ids[match_mask], match_mask
