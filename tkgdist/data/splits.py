"""Assignment of facts to the train, valid and test splits."""

import numpy as np

from tkgdist.config.schema import DataSettings
from tkgdist.errors import UserError
from tkgdist.graph import TIME, Graph, Task
from tkgdist.utils.arrays import Array, hash_rows

TRAIN, VALID, TEST = range(3)


def assign_splits(
    facts: Array, splits: Array, supplied_splits: list[str], settings: DataSettings
) -> tuple[Array, Task, str]:
    """Return each fact's split, the resulting task, and a description of the split method.

    Args:
        facts: Encoded facts of shape (n, 4).
        splits: The split that each fact was read from, of shape (n,).
        supplied_splits: The names of the splits in the source. Missing ones are derived.
        settings: The split method, seed and held-out fractions.
    """
    times = facts[:, TIME]
    is_ordered = _are_chronological(times, splits)
    by_time = is_ordered or settings.split == "chronological"
    method = "chronological" if by_time else "random"

    def partition_rows(rows: Array | slice, fractions: list[float]) -> Array:
        if by_time:
            return _partition_by_time(times[rows], fractions)
        return _partition_randomly(facts[rows], fractions, settings.split_seed)

    splits = splits.copy()
    if supplied_splits == ["train"] or by_time != is_ordered:
        splits[:] = partition_rows(slice(None), [settings.valid_share, settings.test_share])
        description = (
            method if supplied_splits == ["train"] else f"{method}, in place of the supplied splits"
        )
    elif "valid" not in supplied_splits:
        rows = splits == TRAIN
        splits[rows] = TRAIN + partition_rows(rows, [settings.valid_share])
        description = f"supplied, with a {method} part of train as valid"
    elif "test" not in supplied_splits:
        rows = splits == VALID
        splits[rows] = VALID + partition_rows(rows, [0.5])
        description = f"supplied, with a {method} half of valid as test"
    else:
        description = "supplied"
    return splits, "forecasting" if by_time else "completion", description


def check_trainable(graph: Graph) -> None:
    """Raise UserError if the valid or test split of `graph` is empty."""
    if len(graph.valid) and len(graph.test):
        return
    counts = f"{len(graph.train):,} train, {len(graph.valid):,} valid, {len(graph.test):,} test"
    if graph.task == "forecasting":
        hint = "Forecasting needs a timestamp for each split: add later facts, set a finer "
        hint += "data.time_unit, or set data.split=random."
    else:
        hint = "Add facts that are not in train, or raise data.valid_share and data.test_share."
    raise UserError(f"Too few facts to hold some out ({counts}). {hint}")


def _are_chronological(times: Array, splits: Array) -> bool:
    """Return whether the splits are in time order. Adjacent splits may share a timestamp."""
    periods = [period for split in (TRAIN, VALID, TEST) if len(period := times[splits == split])]
    is_ordered = all(a.max() <= b.min() for a, b in zip(periods, periods[1:], strict=False))
    return is_ordered and bool(periods[0].max() < periods[-1].max())


def _partition_randomly(facts: Array, fractions: list[float], seed: int) -> Array:
    """Return each fact's partition: 1, 2, ... for the `fractions`, and 0 for the remainder."""
    sizes = [int(len(facts) * fraction + 1e-9) for fraction in fractions]
    cuts = len(facts) - np.cumsum(sizes[::-1])[::-1]
    cuts = cuts[cuts < len(facts)]
    hashes = hash_rows(facts, seed)
    return _assign_partitions(hashes, np.partition(hashes, cuts)[cuts])


def _partition_by_time(times: Array, fractions: list[float]) -> Array:
    """Partition like `_partition_randomly`, but cut at the nearest timestamp boundaries."""
    timestamps, counts = np.unique(times, return_counts=True)
    remaining_fractions = 1 - (np.cumsum(counts) - counts) / len(times)
    cuts = [0]
    for index in range(len(fractions)):
        nearest_cut = int(np.abs(remaining_fractions - sum(fractions[index:])).argmin())
        max_cut = len(timestamps) - len(fractions) + index
        cuts.append(max(min(nearest_cut, max_cut), cuts[-1] + 1))
    return _assign_partitions(times, timestamps[[cut for cut in cuts[1:] if cut < len(timestamps)]])


def _assign_partitions(values: Array, starts: Array) -> Array:
    return np.searchsorted(starts, values, side="right").astype(np.int8)
