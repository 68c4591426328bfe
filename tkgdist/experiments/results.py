"""The result of a run, and how a run ended."""

from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired

from tkgdist.storage.formats import RUN_OUTCOME_KEYS, decode_fields
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import FAILURE_FILE, HISTORY_FILE, RESULT_FILE
from tkgdist.training.state import Record, TrainingSummary, get_validation_curve


class RunResult(TrainingSummary):
    """The `result.json` of one run, which `train --json` prints."""

    run: str
    model: str
    task: str
    periods: dict[str, list[Any] | None]
    protocol: str | None
    filter: str
    ties: str
    ranked_facts: dict[str, dict[str, int]]
    workers: int
    hardware: str
    warnings: list[str]
    mlflow_run_id: NotRequired[str | None]
    mlflow: NotRequired[str | None]


@dataclass(frozen=True)
class RunOutcome:
    status: Literal["finished", "failed", "pruned"]
    cause: str | None = None
    result: Any = field(default_factory=dict)  # a RunResult if finished
    history: list[Record] = field(default_factory=list)

    @classmethod
    def load(cls, directory: StoragePath) -> "RunOutcome | None":
        if directory.contains(RESULT_FILE):
            return cls(
                "finished",
                None,
                directory.read_json(RESULT_FILE),
                directory.read_json(HISTORY_FILE),
            )
        if directory.contains(FAILURE_FILE):
            return decode_fields(cls, directory.read_json(FAILURE_FILE), RUN_OUTCOME_KEYS)
        return None

    @property
    def is_finished(self) -> bool:
        return self.status == "finished"

    @property
    def curve(self) -> list[Record]:
        return get_validation_curve(self.history)

    @property
    def seconds(self) -> float | None:
        """The time of training and difficulty scoring, by which runs are compared."""
        return self.history[-1]["seconds"] if self.is_finished else None

    def get_metric(self, section: str, name: str = "mrr") -> float | None:
        """Return a value of the result's `valid`, `test` or `seconds`, if it has one."""
        return (self.result.get(section) or {}).get(name)
