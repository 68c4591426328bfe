"""The key tables between names in memory and names in files.

Attributes may be renamed freely, but a stored key changes only with a new format number.
Each table maps the name in memory to the stored one.
"""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from tkgdist.training.state import Checkpoint, TrainState
from tkgdist.utils.arrays import Array

T = TypeVar("T")

RUN_FORMAT, MODEL_FORMAT, CHECKPOINT_FORMAT = 3, 2, 1


def _keep_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


TIME_AXIS_KEYS = _keep_names("unit first last stride min_time_step")
BACKOFF_KEYS = _keep_names("weights half_life frequency_weight")
RUN_LOG_KEYS = _keep_names(
    "name params tags metrics artifacts claimed_files status key may_exist run_id experiment_id"
) | {"start_time": "started", "end_time": "ended"}
RUN_OUTCOME_KEYS = _keep_names("status cause result history")
EXPERIMENT_KEYS = _keep_names("values options migrated_values defaults") | {"command": "kind"}
TRAIN_STATE_KEYS = _keep_names(
    "stage_index pass_step step unreported_loss reported_seconds best_epoch best_backoff history "
    "seconds"
) | {
    "pass_index": "pass_number",
    "samples_seen": "visits",
    "last_scored_stage": "scored_through",
    "samples_by_worker": "visits_by_worker",
    "reported_samples": "reported_visits",
    "best_metrics": "best",
}
_CHECKPOINT_SECTIONS = {
    "weights": "model/",
    "best_weights": "best/",
    "optimizer_state": "optimizer/",
}
_OPTIMIZER_SUFFIXES = {".exp_avg_sq": ".squares", ".exp_avg": ".means"}
_RECURRENCE_PREFIXES = {"reranker.competitors.": "judge.rivals.", "reranker.": "judge."}
# Only `recurrence` has this table, so the names of a user's model are never translated.
_RECURRENCE_MARKER = "pair.factors"


def encode_fields(value: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    """Return a dataclass as a JSON object. A field that `keys` lacks raises KeyError."""
    return {keys[field.name]: getattr(value, field.name) for field in fields(value)}


def decode_fields(cls: type[T], stored: Mapping[str, Any], keys: Mapping[str, str]) -> T:
    """Return the dataclass of a JSON object. A key that it lacks gets the field's default."""
    return cls(**{name: stored[key] for name, key in keys.items() if key in stored})


def encode_weights(weights: Mapping[str, Array]) -> dict[str, Array]:
    return _replace_prefixes(weights, _RECURRENCE_PREFIXES)


def decode_weights(stored: Mapping[str, Array]) -> dict[str, Array]:
    return _replace_prefixes(stored, _invert(_RECURRENCE_PREFIXES))


def encode_checkpoint(checkpoint: Checkpoint) -> dict[str, Array]:
    """Return the tensors of a checkpoint file. `document` holds JSON."""
    document = {
        "progress": encode_fields(checkpoint.state, TRAIN_STATE_KEYS),
        "notes": checkpoint.stage_statistics,
    }
    tensors = {
        "admission": checkpoint.fact_stages,
        "document": np.frombuffer(json.dumps(document).encode(), dtype=np.uint8),
    }
    for field, prefix in _CHECKPOINT_SECTIONS.items():
        section = encode_weights(getattr(checkpoint, field))
        if field == "optimizer_state":
            section = _replace_suffixes(section, _OPTIMIZER_SUFFIXES)
        tensors |= {prefix + name: array for name, array in section.items()}
    return tensors


def decode_checkpoint(tensors: Mapping[str, Array]) -> Checkpoint:
    document = json.loads(tensors["document"].tobytes())
    weights, best_weights, optimizer_state = (
        decode_weights({k.removeprefix(p): v for k, v in tensors.items() if k.startswith(p)})
        for p in _CHECKPOINT_SECTIONS.values()
    )
    return Checkpoint(
        decode_fields(TrainState, document["progress"], TRAIN_STATE_KEYS),
        weights,
        best_weights,
        _replace_suffixes(optimizer_state, _invert(_OPTIMIZER_SUFFIXES)),
        tensors["admission"],
        document["notes"],
    )


def _invert(table: Mapping[str, str]) -> dict[str, str]:
    return {stored: name for name, stored in table.items()}


def _replace_prefixes(arrays: Mapping[str, Array], table: Mapping[str, str]) -> dict[str, Array]:
    def translate(name: str) -> str:
        matches = (
            new + name.removeprefix(old) for old, new in table.items() if name.startswith(old)
        )
        return next(matches, name)

    markers = tuple(prefix + _RECURRENCE_MARKER for prefix in table)
    is_recurrence = any(name.startswith(markers) for name in arrays)
    return {translate(name) if is_recurrence else name: array for name, array in arrays.items()}


def _replace_suffixes(arrays: Mapping[str, Array], table: Mapping[str, str]) -> dict[str, Array]:
    split_names = ((*name.rpartition("."), array) for name, array in arrays.items())
    return {stem + table[dot + suffix]: array for stem, dot, suffix, array in split_names}
