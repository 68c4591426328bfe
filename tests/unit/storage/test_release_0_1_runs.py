"""Unfinished runs that release 0.1.0 wrote resume with their original settings."""

import json

from support import FIXTURES

from tkgdist.experiments.graph_cache import GraphCache
from tkgdist.experiments.runner import build_experiment
from tkgdist.experiments.spec import ExperimentSpec
from tkgdist.storage.checkpoints import CheckpointManager
from tkgdist.storage.paths import StoragePath
from tkgdist.training.trainer import Trainer

FORMAT_1 = StoragePath.from_location(FIXTURES / "0.1.0/unfinished")


def test_run_resumes_with_its_original_stages():
    config = ExperimentSpec.load(FORMAT_1 / "train", {}).resolve_config()
    trainer = Trainer(GraphCache(config.dataset).get_graph(config), config)
    trainer.load_state_dict(CheckpointManager(FORMAT_1 / "train").load_latest())
    assert trainer.stages[trainer.state.stage_index].number == 2
    result = trainer.run().summary
    assert [(stage["facts"], stage["passes"]) for stage in result["stages"]] == [
        (80, 0.9),
        (160, 1.35),
        (240, 1.8),
    ]
    assert (result["steps"], config.train.restart_rare) == (17, 0)
    assert result["stages"][0]["radius"] == 1.323882818222046


def test_comparison_keeps_its_original_defaults():
    comparison = build_experiment(ExperimentSpec.load(FORMAT_1 / "compare", {}))
    curriculum = comparison.configs[1].curriculum
    assert (curriculum.buckets, curriculum.difficulty, curriculum.growth) == (3, "sphere", 0.5)
    assert {config.train.restart_rare for config in comparison.configs} == {0}
    assert {config.train.penalty_warmup for config in comparison.configs} == {0}
    assert not comparison.test_each_budget


def test_atise_comparison_keeps_its_learning_rates(tmp_path):
    stored = (FORMAT_1 / "compare").read_json("run.json")
    stored["values"]["model.name"] = "atise"
    (tmp_path / "run.json").write_text(json.dumps(stored))
    config = build_experiment(ExperimentSpec.load(StoragePath.from_location(tmp_path), {})).configs[
        0
    ]
    model, train = config.model, config.train
    assert {model.sharpness, model.frequency_rate, model.variance_rate, model.relation_rate} == {1}
    assert (train.learning_rate, train.answer_correction) == (0.02, 1)
