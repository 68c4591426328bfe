"""`tune` and `compare` from Python, through Ray Tune."""

import json
import shutil
from pathlib import Path

import pytest
import ray
from commands import TINY, list_child_runs, wait_until
from mlflow import MlflowClient

import tkgdist

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def settings(tmp_path):
    quick = {"model.dim": 16, "train.epochs": 3, "train.batch_size": 128, "model.backoff": False}
    return quick | {"tracking.uri": str(tmp_path / "mlruns")}


def test_grid_prunes_a_weak_trial_and_resumes_without_repeating_one(settings, tmp_path):
    space = {"train.learning_rate": [0.2, 0.21, 0.22, 0.23, 1e-5]}
    settings |= {"curriculum.buckets": 1}
    result = tkgdist.tune(TINY, space=space, prune=True, settings=settings, out=tmp_path / "run")

    assert [trial["params"]["train.learning_rate"] for trial in result["trials"]] == space[
        "train.learning_rate"
    ]
    weak = result["trials"][-1]
    assert weak["status"] == "pruned" and "below the median" in weak["cause"]
    last_epoch = json.loads(Path(weak["run"], "failure.json").read_text())["history"][-1]["epoch"]
    assert 0.9 <= last_epoch < 2
    runs = list_child_runs(MlflowClient(settings["tracking.uri"]), result)
    assert [run.info.status for run in runs if "1e-05" in run.info.run_name] == ["KILLED"]

    (tmp_path / "run/result.json").unlink()
    shutil.rmtree(result["trials"][1]["run"])
    resumed = tkgdist.resume(tmp_path / "run")

    repeated = [
        a["seconds"] != b["seconds"]
        for a, b in zip(resumed["trials"], result["trials"], strict=True)
    ]
    assert repeated == [False, True, False, False, False]


def test_target_selects_the_fastest_trial_that_reaches_it(settings, tmp_path):
    space = {"train.learning_rate": [1e-5, 0.2], "curriculum.buckets": [1]}
    result = tkgdist.tune(TINY, space=space, target=0.3, settings=settings, out=tmp_path / "run")

    missed, reached = result["trials"]
    history = json.loads(Path(reached["run"], "history.json").read_text())
    expected = next(record["seconds"] for record in history if record.get("valid_mrr", 0) >= 0.3)
    assert (missed["seconds_to_target"], reached["seconds_to_target"]) == (None, expected)
    assert (
        result["best"]["trial"] == 2
        and "reached validation MRR 0.3 soonest" in result["conclusion"]
    )


def test_compare_continues_after_a_failed_arm(settings, tmp_path):
    diverging = {"curriculum.buckets": 1, "train.optimizer": "sgd", "train.learning_rate": 1e30}
    arms = {
        "plain": {"curriculum.buckets": 1},
        "diverging": diverging,
        "sphere": {"curriculum.difficulty": "sphere"},
    }
    result = tkgdist.compare(
        TINY, study={"arms": arms}, seeds=1, settings=settings, out=tmp_path / "run"
    )

    test_mrr = {arm: values["test_mrr"][0] for arm, values in result["arms"].items()}
    assert test_mrr["diverging"] is None and min(test_mrr["plain"], test_mrr["sphere"]) > 0.3
    assert result["arms"]["sphere"]["scoring_seconds"][0] > 0
    assert result["baseline"]["mrr"] > test_mrr["plain"] and "Arm plain:" in result["warnings"][0]
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)
