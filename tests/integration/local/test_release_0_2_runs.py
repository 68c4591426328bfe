"""Unfinished runs of release 0.2.0 resume to the result that release gave, on real Ray."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from commands import assert_complete_mlflow_run, list_child_runs, load_weights
from mlflow import MlflowClient
from support import FIXTURES

import tkgdist

RELEASE = FIXTURES / "0.2.0"
# Another CPU rounds differently, which can swap a few of the 60 validation ranks.
MRR_TOLERANCE = 0.02


pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def client(tmp_path):
    return MlflowClient(str(tmp_path / "mlruns"))


def resume_fixture(name, tmp_path, **options):
    """Return the result of resuming a copy of the fixture, and the recorded result."""
    run = shutil.copytree(RELEASE / "unfinished" / name, tmp_path / name)
    settings = {"tracking.uri": str(tmp_path / "mlruns"), "train.checkpoint_seconds": 60}
    expected = json.loads((RELEASE / "resumed" / name / "result.json").read_text())
    return tkgdist.resume(run, settings=settings, **options), expected


@pytest.mark.parametrize("name, data", [("adam", None), ("unix", RELEASE / "unix_seconds.csv")])
def test_run_resumes_to_recorded_weights(name, data, tmp_path, client):
    actual, expected = resume_fixture(name, tmp_path, data=data)

    assert (actual["steps"], actual["stages"]) == (expected["steps"], expected["stages"])
    recorded = safetensors.numpy.load_file(RELEASE / "resumed" / name / "weights.safetensors")
    assert load_weights(actual["run"]).keys() == recorded.keys()
    for table, array in load_weights(actual["run"]).items():
        np.testing.assert_allclose(array, recorded[table], atol=2e-3, err_msg=table)
    assert_complete_mlflow_run(client, actual, directory_tag=expected["run"])


def test_search_keeps_its_finished_and_failed_trials(tmp_path, client):
    actual, expected = resume_fixture("search", tmp_path)

    ended = ("params", "status", "cause", "valid", "seconds")
    for trial, recorded in zip(actual["trials"][:3], expected["trials"], strict=False):
        assert [trial[key] for key in ended] == [recorded[key] for key in ended]
    assert actual["trials"][2]["status"] == "failed"
    resumed, recorded = actual["trials"][3], expected["trials"][3]
    assert resumed["params"] == recorded["params"]
    assert resumed["valid"]["mrr"] == pytest.approx(recorded["valid"]["mrr"], abs=MRR_TOLERANCE)
    assert len(actual["trials"]) == len(list_child_runs(client, actual)) == 5


def test_repeated_command_continues_a_comparison(tmp_path, client, monkeypatch):
    run = shutil.copytree(RELEASE / "unfinished/comparison", tmp_path / "comparison")
    values = json.loads((run / "run.json").read_text())["values"]
    expected = json.loads((RELEASE / "resumed/comparison/result.json").read_text())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))

    actual = tkgdist.compare(settings=values, seeds=1, arms="plain,curriculum", out=run)

    assert actual["tables"][0][3]["count baseline"] == f"{actual['baseline']['mrr']:.4f}"
    assert actual["target_mrr"] == expected["target_mrr"]
    assert actual["arms"]["plain"]["seconds"] == expected["arms"]["plain"]["seconds"]
    resumed, recorded = (result["arms"]["curriculum"]["valid_mrr"] for result in (actual, expected))
    assert resumed == pytest.approx(recorded, abs=MRR_TOLERANCE)
    assert [run.info.status for run in list_child_runs(client, actual)] == ["FINISHED"] * 2
