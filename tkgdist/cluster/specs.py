"""What the driver hands to Ray Tune and Ray Train, and how it receives their events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from tkgdist.cluster.resources import WorkerResources
from tkgdist.config.schema import Config
from tkgdist.training.state import Checkpoint, Record, TrainingOutput, get_validation_curve


@dataclass(frozen=True)
class RunSpec:
    graph: Any  # a Graph on the driver, and its ObjectRef on a worker
    config: Config
    # `assign_stages` stops at the last scoring, and outputs each fact's difficulty and stage.
    mode: Literal["train", "train_and_test", "assign_stages"]
    timed: bool = False  # Its clock is compared with other runs', so it excludes all start-up.
    target_mrr: float | None = None


class WorkerReport(TypedDict):
    """The argument of `session.report`."""

    objective: float
    run_index: int
    hardware: str
    epoch: float
    stage_number: int
    records: list[Record]  # since the previous report
    has_upload: bool


class RunHandler:
    """Receives one run's events on the driver. This base class ignores them."""

    spec: RunSpec

    @property
    def is_done(self) -> bool:
        raise NotImplementedError

    def on_attempt_start(self) -> Checkpoint | None:
        """Return the checkpoint to resume from."""

    def on_report(self, report: WorkerReport) -> None:
        """Called for each `session.report`."""

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Called on a background thread."""

    def on_finish(self, output: TrainingOutput) -> None:
        """Called with the final weights."""

    def on_stop(self, status: Literal["failed", "pruned"], cause: str) -> None:
        """Called in place of `on_finish`."""


@dataclass(frozen=True)
class TrialSpec:
    """One Tune trial: a TorchTrainer that executes `runs` in order."""

    resources: WorkerResources
    runs: Sequence[RunHandler]
    should_prune: Callable[[Record], bool] | None = None  # called for each validation
    # If false, the runs of a trial that exhausts its restarts stay resumable.
    fails_when_lost: bool = False


def compute_objective(history: Sequence[Record], target_mrr: float | None) -> float:
    """Return the best validation MRR, or 1 + 1 / (1 + seconds) once `target_mrr` is reached."""
    curve = get_validation_curve(history)
    if target_mrr and (times := [r["seconds"] for r in curve if r["valid_mrr"] >= target_mrr]):
        return 1 + 1 / (1 + times[0])
    return max((record["valid_mrr"] for record in curve), default=0.0)
