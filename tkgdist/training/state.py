"""The trainer's state, its output and its callback. Imports no torch."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypedDict

from tkgdist.utils.arrays import Array

# Metrics by name. Every record has `epoch`, `stage` and `seconds` (training and scoring alone).
Record: TypeAlias = dict[str, float]


@dataclass
class TrainState:
    """The counters of a run. Every random draw follows from them and the seed."""

    stage_index: int = 0
    pass_index: int = 0
    pass_step: int = 0
    step: int = 0
    samples_seen: int = 0
    last_scored_stage: int = 0
    samples_by_worker: list[int] = field(default_factory=list)
    unreported_loss: float = 0.0
    reported_samples: int = 0
    reported_seconds: float = 0.0
    best_metrics: dict[str, float] | None = None
    best_epoch: float | None = None
    best_backoff: dict[str, Any] | None = None
    history: list[Record] = field(default_factory=list)
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(["scoring", "train", "evaluate", "checkpoint"], 0.0)
    )

    @contextmanager
    def measure_time(self, activity: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start_time


@dataclass
class Checkpoint:
    """All that a run resumes from. `storage.formats` maps these names to the stored ones."""

    state: TrainState
    weights: dict[str, Array]
    best_weights: dict[str, Array]  # empty before the first validation, and if `weights` are best
    optimizer_state: dict[str, Array]  # by "TABLE.exp_avg" and "TABLE.exp_avg_sq"
    fact_stages: Array
    stage_statistics: dict[str, dict[str, Any]]


class TrainingSummary(TypedDict):
    epochs: float
    steps: int
    best_epoch: float | None
    backoff: dict[str, Any] | None
    valid: dict[str, float] | None
    test: dict[str, float] | None
    baseline: dict[str, float] | None
    stages: list[dict[str, Any]]
    facts_per_worker: list[int]
    seconds: dict[str, float]


class TrainingOutput(NamedTuple):
    weights: dict[str, Array]
    summary: TrainingSummary
    history: list[Record]


class TrainerCallback:
    """Receives the trainer's events. This base class ignores them."""

    saves_checkpoints = False
    saves_at_stage_end = True

    def on_record(self, record: Record) -> None:
        """Called on every rank with each new entry of the history."""

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Called on rank 0. The arrays are live, so copy or send them before returning."""

    def on_progress(self, epoch: float, stage_number: int) -> None:
        """Called on every rank after each chunk of steps, and after its record and checkpoint."""


def get_validation_curve(history: Sequence[Record]) -> list[Record]:
    """Return the validations after training began. The one at epoch 0 is of a small sample."""
    return [record for record in history if "valid_mrr" in record and record["epoch"]]
