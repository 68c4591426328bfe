"""What searches and comparisons will run, checked without running it."""

from types import SimpleNamespace

import pytest
from commands import ROOT
from support import make_small_graph

from tkgdist.cluster.specs import RunSpec
from tkgdist.cluster.tuner import SearchSpec, build_optuna_search, build_param_space
from tkgdist.config.loader import PRESETS, get_public_values, get_values, read_config
from tkgdist.errors import UserError
from tkgdist.experiments.runner import build_experiment
from tkgdist.experiments.search import Trial
from tkgdist.experiments.spec import ExperimentSpec
from tkgdist.experiments.summary import Summary
from tkgdist.models import MODELS
from tkgdist.storage.formats import RUN_FORMAT
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_log import RunLog
from tkgdist.training.config import resolve_config

SHIPPED = ROOT / "tkgdist/config/shipped"


def build_search(values=None, **options):
    unset = {"space": None, "trials": None, "target": None, "prune": False}
    return build_experiment(ExperimentSpec.from_options("tune", values or {}, unset | options))


def build_comparison(values=None, **options):
    unset = dict.fromkeys(["study", "arms", "budgets", "seeds", "target"])
    return build_experiment(ExperimentSpec.from_options("compare", values or {}, unset | options))


def test_default_search_has_six_bucket_counts():
    configs = build_search({"train.epochs": 7}).configs
    assert [(c.curriculum.buckets, c.train.epochs) for c in configs] == [
        (b, 7) for b in range(1, 7)
    ]


def test_trial_gets_its_models_defaults():
    configs = build_search(space={"model": {"name": ["distmult", "tcomplex"]}}).configs
    assert configs == [resolve_config({"model.name": name}) for name in ("distmult", "tcomplex")]


def test_optuna_search_stays_in_the_space_and_learns_from_scored_points():
    ranges = {"train.learning_rate": {"loguniform": [1e-4, 1]}, "model.dim": {"uniform": [4, 9]}}
    space, scored = build_search(space=ranges | {"curriculum.temperature": [True, False]}).space, []
    for seed in range(30):
        searcher = build_optuna_search(SearchSpec(space, scored_points=scored.copy(), seed=seed))
        searcher.set_search_properties("objective", "max", build_param_space(space))
        point = searcher.suggest("trial")["train_loop_config"]["params"]
        scored.append((point, -abs(point["train.learning_rate"] - 0.1)))
    dims = {point["model.dim"] for point, _ in scored}
    assert {4, 9} <= dims <= set(range(4, 10))
    assert sum(0.02 < point["train.learning_rate"] < 0.3 for point, _ in scored[15:]) >= 8


def test_pruning_compares_only_trials_with_the_same_stages():
    search, graph = build_search(prune=True), make_small_graph()

    def add_trial(buckets, mrr):
        config = resolve_config({"curriculum.buckets": buckets, "train.epochs": 10})
        run = SimpleNamespace(spec=RunSpec(graph, config, "train"), get_valid_mrr=lambda _: mrr)
        search.trials.append(Trial(len(search.trials) + 1, {}, run))
        return run

    def should_prune(run, mrr, epoch=4):
        return search.should_prune(run, {"epoch": epoch, "valid_mrr": mrr})

    for mrr in (0.4, 0.5, 0.6):
        add_trial(1, mrr)
    assert not should_prune(add_trial(6, None), 0.01)
    plain = add_trial(1, None)
    assert not should_prune(plain, 0.5)
    assert not should_prune(plain, 0.1, epoch=2) and not should_prune(plain, 0.1, epoch=10)
    assert should_prune(plain, 0.45)


def test_stored_search_keeps_its_defaults_after_they_change(tmp_path, monkeypatch):
    search = build_search(space={"model.name": ["distmult", "atise"]})
    stored = {
        "format": RUN_FORMAT,
        "store": "",
        **search.spec.with_defaults(search.configs).to_json(),
    }
    (directory := StoragePath.from_location(tmp_path)).write_json("run.json", stored)
    monkeypatch.setattr(MODELS["atise"], "defaults", {"model.dim": 3, "train.epochs": 1})
    resumed = build_experiment(ExperimentSpec.load(directory, {}))
    assert [(c.model, c.train) for c in resumed.configs] == [
        (c.model, c.train) for c in search.configs
    ]


def test_arms_rotate_and_share_a_validation_schedule():
    experiment = build_comparison({"train.epochs": 20, "seed": 3}, seeds=2, budgets="0.5")
    assert [key.arm[0] for key in experiment.run_configs] == list("pcrpcrcrpcrp")
    assert {config.evaluation.every for config in experiment.configs} == {2}
    assert {(c.seed, c.train.epochs) for c in experiment.configs} == {
        (3, 10),
        (3, 20),
        (4, 10),
        (4, 20),
    }
    plain, curriculum, random = (config.curriculum for config in experiment.configs[:3])
    assert plain.buckets == 1 < curriculum.buckets == random.buckets
    assert random.difficulty == "random" != curriculum.difficulty


@pytest.mark.parametrize("study", sorted(p.stem for p in SHIPPED.glob("studies/*")))
def test_every_shipped_study_has_distinct_arms(study):
    experiment = build_comparison({"curriculum.difficulty": "degree"}, study=study, seeds=1)
    assert len(set(experiment.configs)) == len(experiment.arms) * len(experiment.budgets) > 1


def test_study_controls_test_each_budget():
    assert (
        build_comparison(study="budgets").test_each_budget
        and not build_comparison().test_each_budget
    )
    with pytest.raises(UserError, match="true or false, not 'often'"):
        build_comparison(study={"arms": {"a": {}}, "test_each_budget": "often"})


@pytest.mark.parametrize(
    "path", [*SHIPPED.glob("spaces/*"), *ROOT.glob("jobs/spaces/*")], ids=lambda path: path.stem
)
def test_shipped_space_gives_distinct_configs(path):
    assert len(set(build_search(space=path).configs)) > 1


@pytest.mark.parametrize(
    "path", sorted(PRESETS.rglob("*.yaml")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_preset_names_its_data_and_model(path):
    config = resolve_config(read_config(f"{path.parent.name}/{path.stem}"))
    expected_model = {"best": "recurrence", "paper": "de-simple"}.get(path.stem, path.stem)
    assert (config.dataset, config.model.name) == (path.parent.name, expected_model)


@pytest.mark.parametrize(
    "name, key, expected", [("quick", "train.epochs", 3), ("multi-gpu", "resources.workers", 4)]
)
def test_job_config_sets_its_values(name, key, expected):
    assert (
        get_values(resolve_config(read_config(ROOT / f"jobs/configs/{name}.yaml")))[key] == expected
    )


def test_markdown_escapes_user_text():
    summary = Summary([], [[{"arm": "a|b <img src=x> [c](d)"}]], "*won*", {})
    assert summary.format_markdown().splitlines()[2:] == [
        r"| a\|b \<img src=x\> \[c\](d) |",
        "",
        r"\*won\*",
    ]


def test_at_sign_in_a_path_is_stored_and_resumed_unchanged(tmp_path):
    source = "s3://bucket/team@example.com/my events.csv"
    spec = ExperimentSpec.from_options(
        "train", {"dataset": f"{source}?secret_key=x"}, {"refit": False}
    )
    StoragePath.from_location(tmp_path).write_json(
        "run.json", {"format": RUN_FORMAT, "store": "", **spec.to_json()}
    )
    assert (
        ExperimentSpec.load(StoragePath.from_location(tmp_path), {}).get_resumed_source(
            str(tmp_path)
        )
        == source
    )
    assert get_public_values(spec.resolve_config())["dataset"] == source


def test_summary_does_not_overwrite_a_file_added_during_the_search(tmp_path):
    (tmp_path / "summary.md").write_text("my notes")
    context = SimpleNamespace(directory=StoragePath.from_location(tmp_path))
    with pytest.raises(UserError, match="summary.md exists"):
        Summary([], [], "", {}).publish(context, RunLog("search"), {})
    assert (tmp_path / "summary.md").read_text() == "my notes"
