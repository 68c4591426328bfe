"""The count baseline, after Gastinger et al. (arXiv 2404.16726).

    score(s, r, o, t) = Σ 2^(-|t - t′| / half_life) over the facts (s, r, o, t′)
                        + frequency_weight · count(r, o) / count(r)

It uses the same evidence, filter and tie policy as the model that it is compared with.
"""

from dataclasses import dataclass, replace

import numpy as np

from tkgdist.config.schema import EvaluationSettings
from tkgdist.evaluation.evaluator import (
    Metrics,
    RankingEvaluator,
    compute_metrics,
    select_evaluated_facts,
)
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, Graph, both_directions
from tkgdist.utils.arrays import Array, hash_rows

# At the lowest weight frequency only breaks ties; at the highest, recurrence only breaks ties.
_FREQUENCY_WEIGHTS = np.array([1e-9, 1e-3, 0.01, 0.1, 1, 10, 100, 1e9])
_HALF_LIFE_COUNT = 9
_MAX_TUNING_FACTS = 5000


@dataclass(frozen=True)
class CountBaseline:
    half_life: float  # in the unit of the facts' times
    frequency_weight: float

    @classmethod
    def fit(cls, graph: Graph, settings: EvaluationSettings) -> "CountBaseline":
        """Return the parameters with the best validation MRR. Test facts are never queried."""
        if not len(graph.valid):
            graph = hold_out_validation(graph)
        facts = select_evaluated_facts(
            graph, "valid", replace(settings, valid_facts=_MAX_TUNING_FACTS)
        )
        count_ranker = CountRanker(RankingEvaluator(facts, graph, settings, "valid"), graph)
        axis = graph.axis
        steps = np.geomspace(max(0.5, axis.length / 20_000), 4 * axis.length, _HALF_LIFE_COUNT)
        half_lives = axis.stride * steps
        ranks = (count_ranker.compute_ranks(value, _FREQUENCY_WEIGHTS) for value in half_lives)
        mrr = np.array([(1 / ranks_by_weight).mean(axis=1) for ranks_by_weight in ranks])
        row, column = np.unravel_index(mrr.argmax(), mrr.shape)
        return cls(float(half_lives[row]), float(_FREQUENCY_WEIGHTS[column]))

    def compute_ranks(self, evaluator: RankingEvaluator, graph: Graph) -> Array:
        """Return the filtered ranks [queries] of the queries of `evaluator`."""
        weights = np.array([self.frequency_weight])
        return CountRanker(evaluator, graph).compute_ranks(self.half_life, weights)[0]


def evaluate_baseline(
    evaluator: RankingEvaluator, graph: Graph, settings: EvaluationSettings
) -> Metrics:
    """Return the baseline's metrics on the queries, evidence and filter of `evaluator`."""
    return compute_metrics(CountBaseline.fit(graph, settings).compute_ranks(evaluator, graph))


def get_baseline_warnings(model_name: str, metrics: Metrics, baseline: Metrics) -> list[str]:
    """Return a warning if the MRR in `metrics` is below that in `baseline`."""
    if metrics["mrr"] >= baseline["mrr"]:
        return []
    if model_name == "recurrence":
        hint = "Counts are the better model here; a larger train.epochs may close the gap."
    else:
        hint = "Train with --model recurrence, which learns from the same counts."
    return [
        f"{model_name} (MRR {metrics['mrr']:.4f}) is below the count baseline "
        f"({baseline['mrr']:.4f}). {hint}"
    ]


def hold_out_validation(graph: Graph) -> Graph:
    """Return `graph` with 10% of `train` as `valid`: by time for forecasting, else by hash."""
    facts = graph.train
    order = np.argsort(facts[:, TIME] if graph.task == "forecasting" else hash_rows(facts, 0))
    train, valid = np.split(facts[order], [len(facts) * 9 // 10])
    return replace(graph, train=train, valid=valid)


class CountRanker:
    """Ranks the queries of `evaluator` by counts, in time linear in their recurring answers."""

    def __init__(self, evaluator: RankingEvaluator, graph: Graph) -> None:
        self.evaluator, self.entity_count = evaluator, len(graph.entities)
        self.causal = graph.task == "forecasting"
        queries, directed_relation_count = evaluator.queries, 2 * len(graph.relations)
        evidence = np.concatenate([graph.train, evaluator.observed_facts])
        evidence = both_directions(evidence[np.argsort(evidence[:, TIME])], len(graph.relations))

        # Each directed relation is in one half of `evidence`, so a stable sort keeps time order.
        by_relation = np.argsort(evidence[:, RELATION], kind="stable")
        relations, answers, times = (evidence[by_relation, c] for c in (RELATION, TAIL, TIME))
        self.by_relation = (
            np.searchsorted(relations, np.arange(directed_relation_count + 1)),
            answers,
            times,
        )
        self.query_order = np.lexsort((queries[:, TIME], queries[:, RELATION]))

        query_pairs = queries[:, HEAD] * directed_relation_count + queries[:, RELATION]
        pairs, query_pairs = np.unique(query_pairs, return_inverse=True)
        fact_pairs = evidence[:, HEAD] * directed_relation_count + evidence[:, RELATION]
        indices = np.searchsorted(pairs, fact_pairs).clip(max=len(pairs) - 1)
        queried_facts = np.flatnonzero(pairs[indices] == fact_pairs)
        keys = indices[queried_facts] * self.entity_count + evidence[queried_facts, TAIL]
        order = np.argsort(keys, kind="stable")
        triples, starts = np.unique(keys[order], return_index=True)
        bounds = np.searchsorted(triples // self.entity_count, np.arange(len(pairs) + 1))
        self.triples = (
            bounds[query_pairs],
            bounds[query_pairs + 1],
            triples % self.entity_count,
            np.append(starts, len(keys)),
            evidence[queried_facts[order], TIME],
        )

    def compute_ranks(self, half_life: float, frequency_weights: Array) -> Array:
        """Return the filtered ranks [frequency_weights, queries] for one `half_life`."""
        from tkgdist.ops.baseline_ranks import rank_by_counts

        evaluator, filter_index = self.evaluator, self.evaluator.filter_index
        return rank_by_counts(
            np.ascontiguousarray(evaluator.queries),
            self.query_order,
            self.by_relation,
            self.triples,
            (filter_index.starts, filter_index.counts, filter_index.answers),
            self.entity_count,
            self.causal,
            np.log(2) / half_life,
            frequency_weights,
            evaluator.tie_weight,
        )
