"""Reads and writes the self-contained `model/` directory, and a run's held-out facts."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from tkgdist.config.loader import build_settings, check_value, get_values
from tkgdist.config.schema import SPLITS, Config
from tkgdist.data.files import report_read_errors
from tkgdist.errors import UserError
from tkgdist.graph import Graph, TimeAxis
from tkgdist.models.backoff import BackoffParameters
from tkgdist.storage.formats import (
    BACKOFF_KEYS,
    MODEL_FORMAT,
    TIME_AXIS_KEYS,
    decode_fields,
    decode_weights,
    encode_fields,
    encode_weights,
)
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import CONFIG_FILE, HELD_OUT_FILE, RESULT_FILE
from tkgdist.utils.arrays import Array
from tkgdist.version import __version__

MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
LABELS_FILE = "labels.json"
FACTS_FILE = "facts.safetensors"
DATA_FILES = (WEIGHTS_FILE, LABELS_FILE, FACTS_FILE)

# Prefixes of the saved config keys. Only the parsing keys can be overridden after training.
_FIXED_KEYS = ("seed", "model.", "data.time_unit")
PARSING_KEYS = (
    "data.columns.",
    "data.encoding",
    "data.incomplete",
    "data.quotes",
    "data.time_format",
)


@dataclass(frozen=True)
class SavedModel:
    """The contents of a model directory, except the weights.

    `fingerprint` covers all splits, whereas `graph` has the held-out splits only for forecasting.
    """

    graph: Graph
    config: Config
    fingerprint: str
    backoff: BackoffParameters | None

    @property
    def lacks_held_out_facts(self) -> bool:
        return not len(self.graph.valid) and self.graph.fingerprint != self.fingerprint


def save_model(
    directory: StoragePath,
    graph: Graph,
    config: Config,
    weights: dict[str, Array],
    backoff: dict[str, Any] | None,
) -> None:
    """Write a model directory.

    Args:
        directory: The `model/` directory to write.
        graph: The labels, the time axis and the facts.
        config: The run's config, of which only the keys that inference uses are saved.
        weights: The model's state dict, as arrays.
        backoff: The back-off parameters by their stored keys, or None.
    """
    labels = {"entities": graph.entities, "relations": graph.relations}
    # Forecasting uses the newest facts as evidence, and those are in the held-out splits.
    splits = SPLITS if graph.task == "forecasting" else ["train"]
    contents = {
        WEIGHTS_FILE: safetensors.numpy.save(encode_weights(weights)),
        LABELS_FILE: json.dumps(labels, ensure_ascii=False).encode(),
        FACTS_FILE: safetensors.numpy.save({split: getattr(graph, split) for split in splits}),
    }
    prefixes = (*_FIXED_KEYS, *PARSING_KEYS, "evaluation.")
    manifest = {
        "format": MODEL_FORMAT,
        "version": __version__,
        "task": graph.task,
        "axis": encode_fields(graph.axis, TIME_AXIS_KEYS),
        "backoff": backoff,
        "fingerprint": graph.fingerprint,
        "settings": {
            key: value for key, value in get_values(config).items() if key.startswith(prefixes)
        },
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
    }
    for name, data in contents.items():
        directory.write(name, data)
    directory.write_json(MANIFEST_FILE, manifest)  # Written last: it marks the model as complete.


def save_held_out_facts(run_directory: StoragePath, graph: Graph) -> None:
    """Write the valid and test splits of `graph` to `run_directory`."""
    run_directory.write(
        HELD_OUT_FILE, safetensors.numpy.save({"valid": graph.valid, "test": graph.test})
    )


def find_model_directory(directory: StoragePath) -> StoragePath:
    """Return `directory/model` or `directory`, whichever contains a manifest."""
    with report_read_errors(str(directory)):
        for candidate in (directory / "model", directory):
            if candidate.contains(MANIFEST_FILE):
                return candidate
        if directory.contains(CONFIG_FILE) and not directory.contains(RESULT_FILE):
            raise UserError(
                f"The run {directory} has not finished, so it has no model yet. Wait for it "
                f"or, if it was stopped, continue it with `tkgdist resume {directory}`."
            )
    raise UserError(
        f"There is no trained model at {directory}: {MANIFEST_FILE} is missing. "
        "Pass the directory of one `tkgdist train` run, or its model/ directory."
    )


def read_model(directory: StoragePath) -> tuple[SavedModel, dict[str, Array]]:
    """Return the verified metadata and weights in `directory`. Imports no model class."""
    with _report_corrupt_file(directory, MANIFEST_FILE):
        manifest = directory.read_json(MANIFEST_FILE)
        if manifest["format"] > MODEL_FORMAT:
            raise UserError(
                f"The model {directory} has format {manifest['format']}, and tkgdist "
                f"{__version__} reads up to format {MODEL_FORMAT}. Upgrade tkgdist."
            )
        axis, task = decode_fields(TimeAxis, manifest["axis"], TIME_AXIS_KEYS), manifest["task"]
        config = build_settings(
            Config, {key: check_value(key, value) for key, value in manifest["settings"].items()}
        )
        digests = {name: manifest["sha256"][name] for name in DATA_FILES}
        fingerprint = manifest["fingerprint"]
        backoff = None
        if manifest.get("backoff"):
            backoff = decode_fields(BackoffParameters, manifest["backoff"], BACKOFF_KEYS)

    def read_verified_file(name: str) -> bytes:
        with _report_corrupt_file(directory, name):
            data = directory.read(name)
            if hashlib.sha256(data).hexdigest() != digests[name]:
                raise ValueError("its SHA-256 checksum does not match the manifest")
        return data

    labels = json.loads(read_verified_file(LABELS_FILE))
    facts = safetensors.numpy.load(read_verified_file(FACTS_FILE))
    train, valid, test = (facts.get(split, facts["train"][:0]) for split in SPLITS)
    graph = Graph(labels["entities"], labels["relations"], axis, train, valid, test, task)
    saved = SavedModel(graph, config, fingerprint, backoff)
    if task == "forecasting" and saved.lacks_held_out_facts:
        # Format 1 stores them in the parent directory, which for a copy may be another run.
        with suppress(UserError):
            saved = replace(saved, graph=load_held_out_facts(directory.parent, saved))
    return saved, decode_weights(safetensors.numpy.load(read_verified_file(WEIGHTS_FILE)))


def load_held_out_facts(run_directory: StoragePath, saved: SavedModel) -> Graph:
    """Return `saved.graph` with the held-out splits in `run_directory`, if it has that file."""
    with _report_corrupt_file(run_directory, HELD_OUT_FILE):
        if not run_directory.contains(HELD_OUT_FILE):
            return saved.graph
        facts = safetensors.numpy.load(run_directory.read(HELD_OUT_FILE))
        graph = replace(saved.graph, valid=facts["valid"], test=facts["test"])
        if graph.fingerprint != saved.fingerprint:
            raise ValueError("its facts do not match the model's fingerprint")
    return graph


@contextmanager
def _report_corrupt_file(directory: StoragePath, name: str) -> Iterator[None]:
    with report_read_errors(str(directory / name)):
        try:
            yield
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(
                f"{directory / name} is corrupt: {cause}. Copy it again, or retrain the model."
            ) from None
