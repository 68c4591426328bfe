"""The facts that the model reads as evidence, and the lookups on them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tkgdist.graph import HEAD, RELATION, TIME
from tkgdist.models.recurrence.evidence import (
    FEATURE_COUNT,
    MAX_UNCOMPILED_QUERIES,
    SCALE_COUNT,
    SUM_COUNT,
    WINDOW_COLUMN_COUNT,
    Evidence,
    EvidenceLimits,
    FactFeatures,
    Workspace,
    extract_evidence,
    find_nearest_fact_ids,
)
from tkgdist.models.recurrence.index import FactIndex, build_fact_index
from tkgdist.utils.arrays import Array

_MAX_RELATED_FACTS_PER_ENTITY = 16
_MAX_COUNTED_FACTS = 2048  # on each side of a query's time


@dataclass(frozen=True)
class History:
    """An immutable set of facts, indexed on first use."""

    facts: Array  # [facts, 4]; a fact's id is its row index
    entity_count: int
    relation_count: int
    gap_unit: int  # the time difference that is a gap of 1
    causal: bool  # whether a query reads only facts before its time
    limits: EvidenceLimits

    @cached_property
    def index(self) -> FactIndex:
        return build_fact_index(self.facts, self.entity_count, self.relation_count)

    @cached_property
    def unique_times(self) -> Array:
        return np.unique(self.facts[:, TIME])

    def merge_facts(self, facts: Array) -> "History":
        """Return a copy with `facts` [N, 4] appended, without duplicates. Fact ids are stable."""
        merged = np.concatenate([self.facts, facts])
        order = np.lexsort(merged.T)
        duplicates = order[1:][~np.diff(merged[order], axis=0).any(axis=1)]
        return replace(self, facts=np.delete(merged, duplicates, axis=0))

    def gather_evidence(
        self, subjects: Array, relations: Array, times: Array, masked_fact_ids: Array
    ) -> Evidence:
        """Return the candidates and features of each query. All arguments are [queries].

        Each query is evaluated as if the fact in `masked_fact_ids` (-1 for none) did not exist.
        """
        columns = [subjects, relations, self._get_reference_times(times), masked_fact_ids]
        queries = np.stack(columns, 1, dtype=np.int64)
        evidence = self._allocate_evidence(len(queries))
        order = np.argsort(times)  # Time order improves cache locality.
        arguments = self.index, self.limits, queries, order, self.gap_unit, self.causal, evidence
        if len(queries) <= MAX_UNCOMPILED_QUERIES:
            extract_evidence(*arguments, self._allocate_workspace(), 0, 1)
        else:
            from tkgdist.models.recurrence import jit

            kernel = partial(jit.extract_evidence, *arguments)
            jit.run_in_threads(
                lambda index, count: kernel(self._allocate_workspace(), index, count)
            )
        return evidence

    def find_related_fact_ids(self, query: Array) -> Array:
        """Return the ids of the facts nearest in time to `query` [4] that share an entity."""
        subject, relation, answer, _ = query.tolist()
        index, limits = self.index, self.limits
        context = int(self._get_reference_times(query[TIME:])[0]), self.gap_unit, self.causal, -1
        triple_key = answer * 2 * self.relation_count + relation
        lookups = [
            (index.by_pair, subject, answer, limits.pair_facts),
            (index.by_triple, subject, triple_key, limits.recency_facts),
            (index.by_subject, subject, 0, _MAX_RELATED_FACTS_PER_ENTITY),
            (index.by_subject, answer, 0, _MAX_RELATED_FACTS_PER_ENTITY),
        ]
        fact_ids = [
            find_nearest_fact_ids(timelines, major, minor, context, limit)
            for timelines, major, minor, limit in lookups
        ]
        return np.unique(np.concatenate(fact_ids))

    def get_decayed_counts(self, queries: Array, half_life: float) -> Array:
        """Sum 2^(-gap / half_life) over the facts with each query's subject and relation.

        `queries` is [queries, 4]. The sums are by answer: [queries, entities].
        """
        timelines = self.index.by_subject_relation
        counts = np.zeros((len(queries), self.entity_count), np.float32)
        times = self._get_reference_times(queries[:, TIME])
        for row, (subject, relation) in enumerate(queries[:, [HEAD, RELATION]].tolist()):
            first, last = timelines.group_offsets[subject : subject + 2]
            for group in first + np.flatnonzero(timelines.minor_keys[first:last] == relation):
                start, stop = timelines.row_offsets[group : group + 2]
                middle = start + timelines.times[start:stop].searchsorted(times[row])
                stop = middle if self.causal else min(stop, middle + _MAX_COUNTED_FACTS)
                window = slice(max(start, middle - _MAX_COUNTED_FACTS), stop)
                decays = np.exp2(-np.abs(timelines.times[window] - times[row]) / half_life)
                counts[row] = np.bincount(timelines.rows[window, 1], decays, self.entity_count)
        return counts

    def _get_reference_times(self, times: Array) -> Array:
        """Return the times from which gaps are measured.

        A forecast is clamped to `gap_unit` after the latest earlier fact, as gaps are in training.
        """
        if not self.causal:
            return times
        latest = self.unique_times[(np.searchsorted(self.unique_times, times) - 1).clip(min=0)]
        return np.minimum(times, latest + self.gap_unit)

    def _allocate_evidence(self, query_count: int) -> Evidence:
        shape = query_count, self.limits.candidates

        def allocate_fact_features(limit: int) -> FactFeatures:
            return FactFeatures(
                counts=np.zeros(shape, np.int32),
                indices=np.zeros((*shape, limit, 2), np.int32),
                scales=np.zeros((*shape, limit, SCALE_COUNT), np.float32),
            )

        return Evidence(
            candidates=np.full(shape, -1),
            known_mask=np.zeros(shape, bool),
            features=np.zeros((*shape, FEATURE_COUNT), np.float32),
            pair=allocate_fact_features(self.limits.pair_facts),
            activity=allocate_fact_features(self.limits.candidate_facts),
        )

    def _allocate_workspace(self) -> Workspace:
        limits = self.limits
        second_hop_facts = limits.bridges * limits.bridge_facts
        slot_count = 1 + limits.subject_facts + 2 * limits.relation_facts + second_hop_facts
        return Workspace(
            slot_by_entity=np.zeros(self.entity_count, np.int32),
            entity_by_slot=np.zeros(slot_count, np.int64),
            sums=np.empty((slot_count, SUM_COUNT)),
            top_slots=np.empty(max(limits), np.int64),
            window=np.empty((max(limits), WINDOW_COLUMN_COUNT), np.int64),
        )
