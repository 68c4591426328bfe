"""The encoded graph: integer facts, their labels and the time axis."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from tkgdist.utils.arrays import Array, ceil_div

Task: TypeAlias = Literal["completion", "forecasting"]

# Facts are int64 arrays with these four columns.
HEAD, RELATION, TAIL, TIME = range(4)

NUMPY_UNITS = {"second": "s", "minute": "m", "hour": "h", "day": "D", "month": "M", "year": "Y"}

_BULK_QUANTILE = 0.05
_MAX_OUTLIER_FRACTION = 0.25
# Every model resolves each step of an axis this short, so outliers do not affect it.
_SHORT_AXIS_LENGTH = 135
_MIN_FACTS_PER_TICK = 16
_MIN_TICK_COUNT = 16


@dataclass(frozen=True)
class TimeAxis:
    """The unit of a fact's time, and the period and resolution at which models represent it.

    A time is a count of `unit` since 1970 in UTC, or, under the unit "integer", the input's
    integer. The axis depends only on training facts, so held-out facts cannot affect a model.
    `min_time_step` is the lower bound of `model.time_step=auto`, in steps of `stride`.
    """

    unit: str
    first: int
    last: int
    stride: int = 1
    min_time_step: int = 1

    @classmethod
    def from_range(cls, unit: str, times: Array) -> "TimeAxis":
        """Return the axis from the first to the last of `times`, at full resolution."""
        first = int(times.min())
        stride = int(np.gcd.reduce(times - first)) if unit == "integer" else 1
        return cls(unit, first, int(times.max()), max(stride, 1))

    @classmethod
    def from_density(cls, unit: str, times: Array) -> "TimeAxis":
        """Return the axis without outlying `times`, coarse enough for each tick to be trained."""
        timestamps, counts = np.unique(times, return_counts=True)
        if cls.from_range(unit, timestamps).length > _SHORT_AXIS_LENGTH:
            inliers = _find_inliers(timestamps, counts)
            timestamps, counts = timestamps[inliers], counts[inliers]
        axis = cls.from_range(unit, timestamps)
        max_tick_count = max(int(counts.sum()) // _MIN_FACTS_PER_TICK, _MIN_TICK_COUNT)
        return replace(
            axis, min_time_step=_find_time_step(axis.to_steps(timestamps), max_tick_count)
        )

    @property
    def length(self) -> int:
        return (self.last - self.first) // self.stride + 1

    def to_steps(self, times: Any) -> Any:
        """Return the steps from `first` to each of `times`, an array or a tensor."""
        return (times - self.first) // self.stride

    def get_time_step(self, max_tick_count: int) -> int:
        """Return the steps per tick for a model that represents at most `max_tick_count` ticks."""
        return max(self.min_time_step, ceil_div(self.length, max_tick_count))

    def to_dates(self, times: Array) -> Array:
        return times.astype(f"datetime64[{NUMPY_UNITS[self.unit]}]")

    def to_labels(self, times: Array) -> list[str] | list[int]:
        """Return `times` [n] as ISO 8601 strings, or as integers if `unit` is "integer"."""
        if self.unit == "integer":
            return times.tolist()
        precision: Literal["s", "D"] = "s" if self.unit in ("second", "minute", "hour") else "D"
        return np.datetime_as_string(self.to_dates(times), unit=precision).tolist()


def _find_inliers(timestamps: Array, counts: Array) -> Array:
    """Return a mask of the sorted `timestamps` within half the bulk's span of the bulk.

    The bulk is taken over distinct timestamps, so a sentinel date in many rows is still outlying.
    """
    index = min(math.ceil(_BULK_QUANTILE * (len(timestamps) - 1)), (len(timestamps) - 1) // 2)
    low, high = int(timestamps[index]), int(timestamps[-1 - index])
    margin = max((high - low) // 2, 2 * int(np.quantile(np.diff(timestamps), 0.5, method="lower")))
    sides = [timestamps < low - margin, timestamps > high + margin]
    max_count = _MAX_OUTLIER_FRACTION * counts.sum()
    return ~np.any([side & (counts[side].sum() <= max_count) for side in sides], axis=0)


def _find_time_step(steps: Array, max_tick_count: int) -> int:
    """Return a small step at which the sorted `steps` fill at most `max_tick_count` ticks."""
    time_step = 1
    while (tick_count := 1 + np.count_nonzero(np.diff(steps // time_step))) > max_tick_count:
        time_step = math.ceil(time_step * max(tick_count / max_tick_count, 1.05))
    return time_step


@dataclass(frozen=True)
class Graph:
    """Sorted labels, and splits [n, 4] whose facts are distinct and sorted lexicographically.

    The graph is therefore independent of the order and format of the input.
    """

    entities: list[str]
    relations: list[str]
    axis: TimeAxis
    train: Array
    valid: Array
    test: Array
    task: Task = "completion"

    @property
    def all_facts(self) -> Array:
        return np.concatenate([self.train, self.valid, self.test])

    @property
    def held_out_facts(self) -> Array:
        return np.concatenate([self.valid, self.test])

    def get_periods(self) -> dict[str, list[Any] | None]:
        """Return each split's first and last time as labels, or None for an empty split."""
        times = {split: getattr(self, split)[:, TIME] for split in ("train", "valid", "test")}
        return {
            split: self.axis.to_labels(np.array([column.min(), column.max()]))
            if len(column)
            else None
            for split, column in times.items()
        }

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the labels, the time unit and the facts of each split."""
        splits = [self.train, self.valid, self.test]
        header = [self.entities, self.relations, self.axis.unit, [len(s) for s in splits]]
        digest = hashlib.sha256(json.dumps(header).encode())
        for facts in splits:
            digest.update(np.ascontiguousarray(facts, dtype="<i8").data)
        return digest.hexdigest()


def count_degrees(facts: Array, entity_count: int) -> Array:
    """Return each entity's occurrences [entity_count] as a head or tail in `facts` [n, 4]."""
    return np.bincount(facts[:, [HEAD, TAIL]].ravel(), minlength=entity_count)


def get_min_degrees(facts: Array, degrees: Array) -> Array:
    """Return the lower of the head's and the tail's `degrees` [n] for `facts` [n, 4]."""
    return degrees[facts[:, [HEAD, TAIL]]].min(axis=1)


def both_directions(facts: Array, relation_count: int) -> Array:
    """Return `facts` [n, 4] followed by their reciprocals, as [2 * n, 4].

    The reciprocal of a fact is (tail, relation + relation_count, head, time).
    """
    reciprocals = facts[:, [TAIL, RELATION, HEAD, TIME]]
    reciprocals[:, RELATION] += relation_count
    return np.concatenate([facts, reciprocals])
