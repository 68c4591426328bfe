import json
import os

import numpy as np
import pytest

from tkgdist.errors import RunError
from tkgdist.storage.checkpoints import CheckpointManager
from tkgdist.storage.paths import StoragePath
from tkgdist.training.state import Checkpoint, TrainState


def make_checkpoint(step):
    return Checkpoint(
        TrainState(step=step), {"table": np.full((3, 2), step)}, {}, {}, np.ones(2), {}
    )


@pytest.fixture
def saved(tmp_path):
    checkpoints = CheckpointManager(StoragePath.from_location(tmp_path))
    for step in range(1, 5):
        checkpoints.save(make_checkpoint(step), "run-id")
    return checkpoints


def test_newest_two_are_retained(saved):
    assert saved.directory.list_names() == [
        f"00000{n}.{e}" for n in (3, 4) for e in ("json", "safetensors")
    ]
    newest = saved.load_latest()
    assert newest.state.step == 4 and newest.weights["table"].tolist() == [[4, 4]] * 3


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize("name", ["000004.safetensors", "000004.json"])
@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 20), flip_last_byte])
def test_corrupt_checkpoint_falls_back_to_the_previous(saved, tmp_path, name, damage, caplog):
    damage(tmp_path / "checkpoints" / name)
    assert saved.load_latest().state.step == 3
    assert len(caplog.messages) == 1 and "000004 is corrupt" in caplog.text
    saved.save(make_checkpoint(5), None)
    assert "000003.json" in saved.directory.list_names()


def test_partial_files_are_ignored_and_removed(saved, tmp_path):
    for name in ("000005.safetensors", "000005.json.0a1b2c3d.partial"):
        (tmp_path / "checkpoints" / name).write_text("half")
    assert saved.load_latest().state.step == 4
    assert len(saved.directory.list_names()) == 4


def test_later_format_is_rejected_and_retained(saved, tmp_path):
    manifest = tmp_path / "checkpoints/000004.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(RunError, match="Upgrade"):
        saved.load_latest()
    assert manifest.exists()
