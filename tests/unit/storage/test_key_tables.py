"""The key tables reproduce the names in files that release 0.2.0 wrote."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import FIXTURES, CheckpointRecorder, make_trainer

from tkgdist.storage.formats import (
    decode_checkpoint,
    decode_weights,
    encode_checkpoint,
    encode_weights,
)

RELEASE = FIXTURES / "0.2.0"


def test_adam_checkpoint_round_trips_with_its_stored_names():
    stored = safetensors.numpy.load_file(RELEASE / "unfinished/adam/checkpoints/000023.safetensors")
    actual = encode_checkpoint(decode_checkpoint(stored))
    expected_document, actual_document = (
        json.loads(t.pop("document").tobytes()) for t in (stored, actual)
    )
    expected_document["progress"]["best_backoff"] = None
    assert actual_document == expected_document
    assert actual.keys() == stored.keys() and all(actual[name] is stored[name] for name in stored)


def test_recurrence_checkpoint_has_the_stored_names_of_its_weights():
    stored = safetensors.numpy.load_file(RELEASE / "models/recurrence/model/weights.safetensors")
    make_trainer(
        "recurrence", values={"train.epochs": 0.2}, callback=(recorder := CheckpointRecorder())
    ).run(test=False)
    expected = {f"model/{name}" for name in stored}
    expected |= {f"optimizer/{name}.{part}" for name in stored for part in ("squares", "means")}
    actual = encode_checkpoint(recorder.checkpoints[-1])
    assert {name for name in actual if name.startswith(("model/", "optimizer/"))} == expected


@pytest.mark.parametrize("name", ["judge.weight", "reranker.weight"])
def test_custom_model_names_are_not_translated(name):
    weights = {name: np.zeros(1)}
    assert encode_weights(weights).keys() == decode_weights(weights).keys() == {name}
