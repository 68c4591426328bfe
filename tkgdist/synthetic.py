"""A seeded event graph with hubs, recurring events and drift, for `demo` and benchmarks."""

import numpy as np

from tkgdist.graph import TIME, Graph, TimeAxis
from tkgdist.utils.arrays import Array, hash_rows

RELATIONS = sorted(
    ["Accuses", "Consults", "Hosts", "Lends to", "Negotiates with", "Praises"]
    + ["Sanctions", "Sends aid to", "Signs pact with", "Trades with", "Visits", "Warns"]
)
_SYLLABLES = "al bra cor dun el fen gal hol ist jor kel lum mar nor os pel quin ros tav ul".split()
_NAME_SUFFIXES = ["Council", "Guild", "League", "Republic", "Union"]
_FIRST_DAY = int(np.datetime64("2021-01-01").astype(int))
_SEASON_DAYS = 60


def generate_names(count: int) -> list[str]:
    """Return `count` distinct readable names, such as "Galmar Guild"."""
    base = len(_SYLLABLES)
    digit_count = max(2, int(np.ceil(np.log(count) / np.log(base))))
    # 7919 is coprime to the base, so the codes are distinct.
    codes = np.arange(count) * 7919 % base**digit_count
    syllables = np.array(_SYLLABLES)[codes[:, None] // base ** np.arange(digit_count) % base]
    return [
        f"{''.join(word).capitalize()} {_NAME_SUFFIXES[index % len(_NAME_SUFFIXES)]}"
        for index, word in enumerate(syllables.tolist())
    ]


def generate_graph(
    facts: int = 12_000, entities: int = 200, days: int = 365, seed: int = 0
) -> Graph:
    """Return a graph with a random 80/10/10 split.

    Args:
        facts: The maximum number of distinct facts. Duplicates and self-loops are dropped.
        entities: The number of entities, whose popularity follows a power law.
        days: The number of days from 2021-01-01.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    popularity = rng.permutation(np.arange(1, entities + 1) ** -0.8)
    cdf = np.cumsum(popularity / popularity.sum())

    def sample_entities(uniform: Array) -> Array:
        return np.searchsorted(cdf, uniform).clip(max=entities - 1)

    def hash_to_uniform(salt: int, *keys: Array) -> Array:
        """Return values [n] in [0, 1) that depend only on `seed`, `salt` and `keys` [n]."""
        return hash_rows(np.stack(keys, axis=1), seed * 8 + salt) / 2.0**64

    count = int(facts * 1.25) + 16
    head, day = sample_entities(rng.random(count)), rng.integers(days, size=count)
    # Drift: a head's most frequent tail changes every season, at an offset per head.
    season = (day + (hash_to_uniform(0, head) * _SEASON_DAYS).astype(int)) // _SEASON_DAYS
    component = rng.choice(3, size=count, p=[0.7, 0.25, 0.05])
    seasonal, persistent = hash_to_uniform(1, head, season), hash_to_uniform(2, head)
    noise = rng.random(count)
    tail = sample_entities(np.choose(component, [seasonal, persistent, noise]))
    # Recurrence: each pair uses three consecutive relations.
    base_relation = (hash_to_uniform(3, head, tail) * len(RELATIONS)).astype(int)
    relation = (base_relation + rng.integers(3, size=count)) % len(RELATIONS)

    rows = np.stack([head, relation, tail, day + _FIRST_DAY], axis=1)[head != tail]
    _, unique_indices = np.unique(hash_rows(rows, seed), return_index=True)
    rows = rows[unique_indices[:facts]]
    held_out_count = len(rows) // 10
    splits = np.split(rows, [held_out_count, 2 * held_out_count])
    test, valid, train = (split[np.lexsort(split.T[::-1])] for split in splits)
    axis = TimeAxis.from_density("day", train[:, TIME])
    return Graph(sorted(generate_names(entities)), RELATIONS, axis, train, valid, test)
