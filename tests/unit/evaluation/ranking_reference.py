"""A brute-force ranking, and a Hypothesis strategy for the facts to test it on."""

from hypothesis import strategies as st

from tkgdist.graph import both_directions


def compute_reference_ranks(graph, scores, settings):
    known_facts = both_directions(graph.all_facts, len(graph.relations)).tolist()
    queries, ranks = both_directions(graph.test, len(graph.relations)).tolist(), []
    for (subject, relation, answer, time), row in zip(queries, scores, strict=True):
        filtered_ids = {answer} | {
            o
            for s, r, o, t in known_facts
            if (s, r) == (subject, relation)
            and (settings.filter == "static" or settings.filter == "time-aware" and t == time)
        }
        negative_scores = [score for entity, score in enumerate(row) if entity not in filtered_ids]
        min_rank = 1 + sum(score > row[answer] for score in negative_scores)
        max_rank = 1 + sum(score >= row[answer] for score in negative_scores)
        rank_by_policy = {
            "optimistic": min_rank,
            "pessimistic": max_rank,
            "mean": (min_rank + max_rank) / 2,
        }
        ranks.append(rank_by_policy[settings.ties])
    return ranks


FACT_LISTS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 1), st.integers(0, 5), st.integers(0, 2)),
    min_size=1,
    max_size=30,
)
