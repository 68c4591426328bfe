"""The built-in ICEWS presets."""

import pytest

from tkgdist.config.loader import read_config
from tkgdist.curriculum.schedule import plan_stages
from tkgdist.training.config import resolve_config

DATASETS = ["icews14", "icews05-15"]
PUBLISHED_DIMENSIONS = {"de-simple": 100, "de-distmult": 100, "atise": 500}


def load_preset(dataset, name):
    return resolve_config(read_config(f"{dataset}/{name}"))


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("model", [*PUBLISHED_DIMENSIONS, "distmult", "tcomplex", "tntcomplex"])
def test_preset_matches_its_name(dataset, model):
    config = load_preset(dataset, model)
    assert (config.dataset, config.model.name) == (dataset, model)


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(("model", "dim"), PUBLISHED_DIMENSIONS.items())
def test_presets_use_published_dimensions(dataset, model, dim):
    assert load_preset(dataset, model).model.dim == dim


@pytest.mark.parametrize("dataset", DATASETS)
def test_paper_preset_differs_only_in_curriculum(dataset):
    paper, default = load_preset(dataset, "paper"), load_preset(dataset, "de-simple")
    assert (paper.dataset, paper.model, paper.train) == (
        default.dataset,
        default.model,
        default.train,
    )
    assert paper.curriculum.difficulty == "sphere"
    stages = plan_stages(60, paper.train.epochs, paper.curriculum)
    assert [stage.fact_count for stage in stages] == [60, 20, 40, 60]
