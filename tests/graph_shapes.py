"""Seeded graphs of unusual shapes, as input tables."""

import numpy as np
import polars as pl

from tkgdist.synthetic import generate_graph

FIRST_DAY = int(np.datetime64("2021-01-01").astype(int))


def make_table(heads, relations, tails, times):
    return pl.DataFrame(
        {
            "head": [f"e{index}" for index in heads],
            "relation": [f"r{index}" for index in relations],
            "tail": [f"e{index}" for index in tails],
            "time": times,
        }
    )


def format_dates(days):
    return np.datetime_as_string(np.asarray(days).astype("datetime64[D]")).tolist()


def sample_dates(rng, count):
    return format_dates(FIRST_DAY + rng.integers(365, size=count))


def sample_zipf(rng, size, count):
    weights = 1 / np.arange(1, size + 1)
    return rng.choice(size, count, p=weights / weights.sum())


def make_sparse(rng, count=8000):
    """Heads are uniform over 6,000 entities, and each relation has 200 Zipf-distributed tails."""
    relations = rng.integers(5, size=count)
    answers = np.stack([rng.choice(6000, 200, replace=False) for _ in range(5)])
    tails = answers[relations, sample_zipf(rng, 200, count)]
    return make_table(rng.integers(6000, size=count), relations, tails, sample_dates(rng, count))


def make_dense(rng, count=8000):
    """40 entities, where only the relation predicts the tail."""
    relations = rng.integers(4, size=count)
    tails = (sample_zipf(rng, 40, count) + 10 * relations) % 40
    return make_table(rng.integers(40, size=count), relations, tails, sample_dates(rng, count))


def make_bipartite(rng, count=8000):
    """1,500 users choose among 300 items, by popularity or within one of 10 genres."""
    users = rng.integers(1500, size=count)
    in_genre = users % 10 * 30 + sample_zipf(rng, 30, count)
    items = np.where(rng.random(count) < 0.3, in_genre, sample_zipf(rng, 300, count))
    relations = rng.integers(3, size=count)
    return make_table(users, relations, 1500 + items, sample_dates(rng, count))


def make_hub(rng, count=6000):
    """One entity is the tail of 70% of the facts, and all other heads and tails are uniform."""
    tails = np.where(rng.random(count) < 0.7, 0, rng.integers(1, 2000, size=count))
    heads, relations = rng.integers(1, 2000, size=count), rng.integers(3, size=count)
    return make_table(heads, relations, tails, sample_dates(rng, count))


def make_single_relation(rng, count=6000):
    """Heads and tails are Zipf-distributed and independent."""
    heads, tails = (rng.permutation(1000)[sample_zipf(rng, 1000, count)] for _ in range(2))
    return make_table(heads, np.zeros(count, int), tails, sample_dates(rng, count))


def generate_events(rng, count):
    return generate_graph(facts=count, seed=int(rng.integers(1000))).all_facts.T


def make_daily(rng, count=8000):
    *labels, days = generate_events(rng, count)
    return make_table(*labels, format_dates(days))


def make_unix_seconds(rng, count=8000):
    *labels, days = generate_events(rng, count)
    return make_table(*labels, days * 86_400 + rng.integers(86_400, size=len(days)))


def add_outliers(table, time, count):
    return pl.concat([table, table.head(count).with_columns(pl.lit(time).alias("time"))])


SHAPES = {
    "sparse": make_sparse,
    "dense": make_dense,
    "bipartite": make_bipartite,
    "hub": make_hub,
    "single-relation": make_single_relation,
    "unix-seconds": make_unix_seconds,
    "outlying-date": lambda rng: add_outliers(make_daily(rng), "9999-12-31", 3),
}
