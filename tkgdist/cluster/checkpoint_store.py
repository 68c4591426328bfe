"""The actor that carries checkpoints between workers and the driver, which alone writes files."""

from collections import defaultdict
from typing import NamedTuple

from tkgdist.training.state import Checkpoint, TrainingOutput


class ResumeState(NamedTuple):
    """Where an attempt of a trial begins."""

    run_index: int
    checkpoint: Checkpoint | None


class Upload(NamedTuple):
    """A run's checkpoint, its final weights, or the message of the error that ended it."""

    run_index: int
    content: Checkpoint | TrainingOutput | str


class CheckpointStore:
    """Runs on the driver's node, and holds each value only until it has been read."""

    def __init__(self) -> None:
        self._resume_states: dict[str, ResumeState] = {}
        self._uploads: defaultdict[str, list[Upload]] = defaultdict(list)

    def put_resume_state(self, trial_id: str, state: ResumeState) -> None:
        self._resume_states[trial_id] = state

    def get_resume_state(self, trial_id: str) -> ResumeState:
        return self._resume_states[trial_id]

    def put_upload(self, trial_id: str, upload: Upload) -> None:
        self._uploads[trial_id].append(upload)

    def pop_uploads(self, trial_id: str) -> list[Upload]:
        """Return the uploads in order. By now every rank has read the resume state."""
        self._resume_states.pop(trial_id, None)
        return self._uploads.pop(trial_id, [])
