"""Checkpoint files: the tensors first, then a manifest with their checksum."""

import hashlib
import logging

import safetensors.numpy

from tkgdist.errors import RunError
from tkgdist.storage.formats import CHECKPOINT_FORMAT, decode_checkpoint, encode_checkpoint
from tkgdist.storage.paths import StoragePath
from tkgdist.training.state import Checkpoint

logger = logging.getLogger(__name__)

_RETAINED_COUNT = 2


class CheckpointManager:
    def __init__(self, run_directory: StoragePath) -> None:
        self.directory = run_directory / "checkpoints"

    def save(self, checkpoint: Checkpoint, mlflow_run_id: str | None) -> None:
        content, stems = safetensors.numpy.save(encode_checkpoint(checkpoint)), self._list_stems()
        stem = f"{int(stems[-1]) + 1 if stems else 1:06}"
        self.directory.write(f"{stem}.safetensors", content)
        manifest = {"format": CHECKPOINT_FORMAT, "sha256": hashlib.sha256(content).hexdigest()}
        self.directory.write_json(f"{stem}.json", manifest | {"mlflow_run_id": mlflow_run_id})
        self._retain([*stems, stem][-_RETAINED_COUNT:])

    def load_latest(self) -> Checkpoint | None:
        """Return the newest valid checkpoint, and delete newer ones, which would displace it."""
        stems = self._list_stems()
        while stems:
            if checkpoint := self._load(stems[-1]):
                self._retain(stems)
                return checkpoint
            corrupt = self.directory / stems.pop()
            fallback = "the one before" if stems else "the start, as no other is left"
            logger.warning(f"The checkpoint {corrupt} is corrupt. Falling back to {fallback}.")
        return None

    def clear(self) -> None:
        self._retain([])

    def _load(self, stem: str) -> Checkpoint | None:
        try:
            manifest = self.directory.read_json(f"{stem}.json")
            content = self.directory.read(f"{stem}.safetensors")
            version, digest = manifest["format"], manifest["sha256"]
        except (FileNotFoundError, ValueError, KeyError):
            return None
        if version > CHECKPOINT_FORMAT:
            raise RunError(f"{self.directory} was written by a later release. Upgrade tkgdist.")
        if digest != hashlib.sha256(content).hexdigest():
            return None
        return decode_checkpoint(safetensors.numpy.load(content))

    def _list_stems(self) -> list[str]:
        stems = (name.removesuffix(".json") for name in self.directory.list_names())
        return sorted(filter(str.isdecimal, stems), key=int)

    def _retain(self, stems: list[str]) -> None:
        # In name order a manifest is deleted before its tensors. Partial writes are deleted too.
        for name in self.directory.list_names():
            stem = name.partition(".")[0]
            if stem.isdecimal() and (stem not in stems or name.endswith(".partial")):
                self.directory.delete(name)
