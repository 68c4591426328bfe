"""Difficulty scoring on Ray Data actors, and `tkgdist difficulty`."""

import os
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from commands import TINY
from support import make_small_graph

import tkgdist
from tkgdist.cli.main import main
from tkgdist.cluster.scoring import COLUMNS, RayDataScorer, build_fact_dataset
from tkgdist.curriculum.assignment import DifficultyScorer
from tkgdist.curriculum.measures import Measure
from tkgdist.data.named import resolve_dataset_name
from tkgdist.errors import RunError
from tkgdist.graph import both_directions
from tkgdist.synthetic import generate_graph
from tkgdist.training.config import resolve_config
from tkgdist.training.trainer import Trainer, build_training_graph

pytestmark = pytest.mark.usefixtures("local_ray")


class ProcessId(Measure):
    """Reveals which actor scored each row."""

    def difficulty(self, facts, sphere):
        return np.full(len(facts), os.getpid())


def test_dataset_holds_every_fact_partitioned_by_subject():
    graph = build_training_graph(generate_graph(), resolve_config({}))
    blocks = list(build_fact_dataset(graph, 4).iter_batches(batch_size=None))

    row_ids = np.concatenate([block["row_id"] for block in blocks])
    rows = np.concatenate([np.stack([block[name] for name in COLUMNS], axis=1) for block in blocks])
    expected = both_directions(graph.facts, graph.relation_count)
    np.testing.assert_array_equal(rows[np.argsort(row_ids)], expected)
    subjects = np.concatenate([np.unique(block["subject"]) for block in blocks])
    assert len(blocks) == 4 and len(subjects) == len(set(subjects))


def test_each_actor_scores_an_equal_part():
    config = resolve_config({"curriculum.difficulty": f"{__name__}:ProcessId"})
    graph = build_training_graph(generate_graph(entities=2000), config)
    process_ids = RayDataScorer(graph, 3).score_directed(np.arange(len(graph.facts)), None)
    _, row_counts = np.unique(process_ids, return_counts=True)
    assert (row_counts / len(process_ids)).tolist() == pytest.approx([1 / 3] * 3, abs=0.04)


@pytest.mark.parametrize("actor_count", [1, 3])
def test_scores_do_not_depend_on_the_actor_count(actor_count):
    values = {"curriculum": {"difficulty": "sphere", "hops": 2, "neighbour_cap": 9}}
    graph = build_training_graph(make_small_graph(), resolve_config(values))
    scorer, random = RayDataScorer(graph, actor_count), np.random.default_rng(0)
    for fact_count in (len(graph.facts), 1):
        fact_ids = np.sort(random.permutation(len(graph.facts))[:fact_count])
        sphere = graph.build_sphere(random.normal(size=(graph.entity_count, 4)), 0.75)
        expected = DifficultyScorer(graph).score(fact_ids, sphere)
        np.testing.assert_array_equal(scorer.score(fact_ids, sphere), expected)


def test_error_in_a_measure_is_a_run_error():
    graph = build_training_graph(make_small_graph(), resolve_config({}))
    graph.settings = replace(graph.settings, difficulty="tkgdist.curriculum.measures:Measure")
    with pytest.raises(RunError, match="Difficulty scoring failed. TypeError: Can't instantiate"):
        RayDataScorer(graph, 1).score(np.arange(5), None)


def test_difficulty_command_writes_every_training_fact_by_label(tmp_path, capsys):
    assert main(["difficulty", TINY, "--out", str(tmp_path / "facts.csv")]) == 0

    actual, train = pl.read_csv(tmp_path / "facts.csv"), resolve_dataset_name(TINY)["train"]
    assert sorted(actual[:, :4].rows()) == sorted(
        train.with_columns(pl.col("time").cast(pl.Utf8)).rows()
    )
    degrees = dict(pl.concat([train["head"], train["tail"]]).value_counts().rows())
    expected = [-np.log1p(min(degrees[head], degrees[tail])) for head, _, tail, *_ in actual.rows()]
    assert actual["difficulty"].to_list() == pytest.approx(expected) and expected == sorted(
        expected
    )
    assert actual["stage"].to_list() == [1] * 800 + [2] * 800
    assert "under core: 800, 800" in capsys.readouterr().out


def test_difficulty_never_overwrites_its_input(tmp_path):
    (source := tmp_path / "facts.csv").write_text("head,relation,tail,time\n")
    with pytest.raises(tkgdist.UserError, match="would be overwritten"):
        tkgdist.difficulty(source, out=source)


def test_difficulty_of_an_embedding_measure_gives_the_stages_of_training(tmp_path):
    values = {
        "curriculum": {"difficulty": "sphere", "buckets": 3},
        "model.dim": 8,
        "train.epochs": 3,
    }
    result = tkgdist.difficulty(TINY, out=tmp_path / "facts.parquet", settings=values)

    graph = generate_graph(facts=2000, entities=60)
    (trainer := Trainer(graph, resolve_config(values))).run(test=False)
    actual = pl.read_parquet(result["file"]).sort("head", "relation", "tail", "time")
    assert actual["stage"].to_list() == trainer.assignment.fact_stages.tolist()
    assert actual["difficulty"].to_list() == pytest.approx(trainer.scorer.difficulty)
    assert result["facts_per_stage"] == [533, 533, 534]
