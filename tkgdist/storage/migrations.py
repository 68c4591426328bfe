"""Reading a `run.json` of an earlier format, so that its run ends as it began."""

from typing import Any

from tkgdist.errors import UserError
from tkgdist.storage.formats import RUN_FORMAT
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import SPEC_FILE

# From format 3 on, a run stores its defaults, so only a new key needs an entry here.
_FORMAT_2_VALUES = {"data.time_axis": "range", "model.backoff": False}
_FORMAT_1_DEFAULTS = {
    "curriculum.buckets": 3,
    "curriculum.difficulty": "sphere",
    "curriculum.growth": 0.5,
    "model.frequency_rate": 1.0,
    "model.relation_rate": 1.0,
    "model.sharpness": 1.0,
    "model.variance_rate": 1.0,
    "train.answer_correction": 1.0,
    "train.penalty_warmup": 0.0,
    "train.restart_rare": 0.0,
}
_FORMAT_1_MODEL_DEFAULTS = {"atise": {"train.learning_rate": 0.02}}


def read_spec_file(directory: StoragePath) -> dict[str, Any]:
    """Return the `run.json` of `directory` in the current format."""
    stored = directory.read_json(SPEC_FILE)
    if stored["format"] > RUN_FORMAT:
        raise UserError(f"The run {directory} was made by a later release. Upgrade tkgdist.")
    values, migrated = stored["values"], stored.setdefault("migrated_values", {})
    if stored["format"] <= 2:
        migrated |= _FORMAT_2_VALUES
        # Its finished arms were tested without the validation facts, so the others must be too.
        if stored["kind"] == "compare" and values.get("evaluation.protocol") != "single-step":
            migrated["evaluation.protocol"] = "train-only"
    if stored["format"] == 1:
        defaults = _FORMAT_1_DEFAULTS | _FORMAT_1_MODEL_DEFAULTS.get(values.get("model.name"), {})
        migrated |= {key: value for key, value in defaults.items() if key not in values}
        if stored["kind"] == "compare":
            stored["options"]["study"]["test_each_budget"] = False
    return stored
