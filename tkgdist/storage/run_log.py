"""Everything that MLflow should hold of one run, buffered in the run directory."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias
from uuid import uuid4

from tkgdist.storage.formats import RUN_LOG_KEYS, decode_fields, encode_fields
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import RUN_LOG_FILE

Status: TypeAlias = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


@dataclass
class RunLog:
    name: str
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    # By "STEP NAME": the value, and its time in seconds since `start_time`.
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)  # paths in the run directory
    claimed_files: list[str] = field(default_factory=list)  # summary files that this run writes
    status: Status = "RUNNING"
    start_time: float = field(default_factory=time.time)
    end_time: float | None = None
    # A tag that identifies the MLflow run if the driver died before it had saved `run_id`.
    key: str = field(default_factory=lambda: uuid4().hex)
    may_exist: bool = False
    run_id: str | None = None
    experiment_id: str | None = None

    @classmethod
    def load_or_create(cls, directory: StoragePath, name: str) -> "RunLog":
        if not directory.contains(RUN_LOG_FILE):
            return cls(name)
        return decode_fields(cls, directory.read_json(RUN_LOG_FILE), RUN_LOG_KEYS)

    def save(self, directory: StoragePath) -> None:
        stored = encode_fields(self, RUN_LOG_KEYS) | {"may_exist": True}
        # Another thread may add entries while they are serialised.
        directory.write_json(
            RUN_LOG_FILE, stored | {"metrics": self.metrics.copy(), "tags": self.tags.copy()}
        )

    def log_metrics(
        self,
        values: Mapping[str, float | None],
        step: int = 0,
        seconds: float = 0,
        prefix: str = "",
    ) -> None:
        """Keep the first finite value of each name and step, so repeated steps count once."""
        for name, value in values.items():
            if value is not None and math.isfinite(value):
                self.metrics.setdefault(f"{step} {prefix}{name}", (float(value), seconds))

    def set_status(self, status: Status, cause: str = "") -> None:
        if cause or "cause" in self.tags:
            self.tags["cause"] = cause
        self.end_time = None if status == "RUNNING" else time.time()
        self.status = status
