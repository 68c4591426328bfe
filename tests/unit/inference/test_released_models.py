"""Models saved by earlier releases reproduce their recorded predictions."""

import json
import shutil

import mlflow.pyfunc
import polars as pl
import pytest
from support import FIXTURES, MODEL_NAMES

import tkgdist
from tkgdist.storage.paths import StoragePath
from tkgdist.tracking.served import write_mlflow_model

RELEASE = FIXTURES / "0.2.0"
RUNS = [FIXTURES / "0.1.0/models/de-simple"]
RUNS += [RELEASE / "models" / name for name in [*MODEL_NAMES, "de-simple-unix"]]


def assert_recorded_predictions(actual, path):
    expected = pl.read_csv(path)
    assert actual.drop("score").rows() == expected.drop("score").rows()
    assert actual["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-4)


@pytest.mark.parametrize("run", RUNS, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_model_reproduces_recorded_predictions(run, tmp_path):
    model = tkgdist.load(shutil.copytree(run / "model", tmp_path / "copy"))
    top = pl.read_csv(run / "predictions.csv")["rank"].max()
    actual = model.predict(queries=run / "queries.csv", top=top)
    assert_recorded_predictions(actual, run / "predictions.csv")


@pytest.mark.parametrize("run", RUNS[1:], ids=lambda path: path.name)
def test_run_reproduces_recorded_validation_metrics(run):
    expected = json.loads((run / "expected.json").read_text())["valid"]
    actual = tkgdist.load(run).evaluate("valid")
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_logged_mlflow_model_reproduces_recorded_predictions():
    run = RELEASE / "models/distmult"
    request = pl.read_csv(run / "queries.csv").to_pandas().assign(top=3)
    response = mlflow.pyfunc.load_model(str(RELEASE / "mlflow_model")).predict(request)
    assert_recorded_predictions(pl.from_pandas(response), run / "predictions.csv")


@pytest.mark.parametrize("path", ["", "model"])
def test_forecasting_run_reads_its_held_out_file(path):
    run = RELEASE / "models/recurrence"
    actual = tkgdist.load(run / path).predict(queries=run / "queries.csv", top=3)
    assert_recorded_predictions(actual, run / "predictions_with_history.csv")


def test_forecasting_run_is_logged_with_its_held_out_facts(tmp_path):
    run = RELEASE / "models/recurrence"
    write_mlflow_model(StoragePath.from_location(run / "model"), str(tmp_path))
    actual = tkgdist.load(tmp_path / "data").predict(queries=run / "queries.csv", top=3)
    assert_recorded_predictions(actual, run / "predictions_with_history.csv")


def test_forecasting_model_without_its_run_warns(tmp_path, caplog):
    run = RELEASE / "models/recurrence"
    model = tkgdist.load(shutil.copytree(run / "model", tmp_path / "copy"))
    model.predict(queries=run / "queries.csv")
    assert "Load its run directory, or pass them with --history" in caplog.text
