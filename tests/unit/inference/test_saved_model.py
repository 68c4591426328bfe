"""The `model/` directory is self-contained, and is rejected if corrupt."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from tkgdist.inference import load
from tkgdist.models.distmult import DistMult

FILES = ["model.json", "weights.safetensors", "labels.json", "facts.safetensors"]
QUERY = ["--head=Alal Council", "--relation=Visits", "--time=2021-01-05"]


@pytest.fixture
def model_copy(cli, run):
    return Path(shutil.copytree(f"{run.path}/model", "copy"))


def test_model_directory_is_self_contained(cli, run, model_copy):
    assert sorted(file.name for file in model_copy.iterdir()) == sorted(FILES)
    expected = cli.run_json("predict", run.path, *QUERY)
    for location in (model_copy, model_copy.absolute().as_uri()):
        assert cli.run_json("predict", location, *QUERY) == expected


@pytest.mark.parametrize("name", FILES)
def test_truncated_or_missing_file_is_reported(cli, model_copy, name):
    (model_copy / name).write_bytes((model_copy / name).read_bytes()[:-20])
    assert f"{name} is corrupt" in cli.run_rejected("predict", model_copy, *QUERY)
    (model_copy / name).unlink()
    assert name in cli.run_rejected("predict", model_copy, *QUERY)


@pytest.mark.parametrize(
    "old, new, expected_message",
    [
        ('"format": 2', '"format": 99', "Upgrade tkgdist"),
        ('"axis"', '"axes"', "'axis' is missing"),
        ('"model.dim": 8', '"model.dim": 10', "do not match"),
    ],
)
def test_modified_manifest_is_rejected(cli, model_copy, old, new, expected_message):
    manifest = model_copy / "model.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    assert expected_message in cli.run_rejected("predict", model_copy, *QUERY)


def test_unfinished_run_suggests_resume(cli):
    Path("config.yaml").touch()
    assert "tkgdist resume" in cli.run_rejected("evaluate", ".")


def test_held_out_facts_of_another_run_are_rejected(cli, run, get_cached_run):
    shutil.copytree(run.path, "mixed")
    shutil.copy(
        f"{get_cached_run('de-simple', 'chronological').path}/held_out.safetensors", "mixed"
    )
    assert "held_out.safetensors is corrupt" in cli.run_rejected("evaluate", "mixed")


class CustomModel(DistMult):
    pass


def test_custom_class_is_imported_only_on_request(cli, train_run):
    name = f"{__name__}:CustomModel"
    run = train_run(values={"model.name": name})
    assert f"add --model {name}" in cli.run_rejected("evaluate", run.path)
    assert cli.run_json("evaluate", run.path, "--model", name)["mrr"] == run.result["test"]["mrr"]
    assert load(run.path, CustomModel).evaluate()["mrr"] == run.result["test"]["mrr"]


def test_run_without_held_out_facts_predicts_but_cannot_evaluate(cli, train_run, run):
    train_only_run = train_run({"train": run.get_facts("train").head(9)})
    assert len(train_only_run.graph.train) == 9
    assert "--refit" in cli.run_rejected("evaluate", train_only_run.path)
    head, relation, tail, time = train_only_run.get_facts("train").row(0)
    predictions = train_only_run.load().predict(head, relation, time=time, top=1000)
    assert tail in predictions.filter(pl.col("known"))["tail"]
