"""`evaluate` and `export` on a saved model."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import MODEL_NAMES

from tkgdist.config.schema import ROLES

METRICS = ["mrr", "hits_at_1", "hits_at_3", "hits_at_10"]


def select_metrics(result):
    return {name: result[name] for name in METRICS}


def test_evaluate_reproduces_run_metrics(cli, run):
    for split in ("valid", "test"):
        result = cli.run_json("evaluate", run.path, "--split", split)
        assert select_metrics(result) == run.result[split]
        assert (result["filter"], result["ties"]) == ("time-aware", "mean")
    assert f"{run.result['test']['mrr']:.4f}" in cli.run("evaluate", run.path)


def test_broader_filter_increases_mrr(cli, run):
    raw, time_aware, static = (
        cli.run_json("evaluate", run.path, "--set", f"evaluation.filter={name}")["mrr"]
        for name in ("raw", "time-aware", "static")
    )
    assert raw <= time_aware < static


def test_ranks_match_prediction_order(cli, run):
    options = ["--ranks", "ranks.csv", "--set", "evaluation.filter=raw"]
    result, ranks = cli.run_json("evaluate", run.path, *options), pl.read_csv("ranks.csv")
    assert (1 / ranks["rank"]).mean() == pytest.approx(result["mrr"])
    facts = run.get_facts("test").rows()
    assert ranks.select(ROLES).rows() == 2 * facts
    assert ranks["asked"].to_list() == ["tail"] * len(facts) + ["head"] * len(facts)
    predictions = run.load().predict(queries=run.get_queries(), top=1000)
    predicted_ranks = {
        row[:-1]: row[-1] for row in predictions.select("query", *ROLES, "rank").rows()
    }
    assert ranks["rank"].to_list() == [
        predicted_ranks[i, *fact] for i, fact in enumerate(2 * facts)
    ]


def test_evaluate_data_counts_skipped_facts(cli, run):
    test = run.get_facts("test")
    unknown_label_facts = test.head(2).with_columns(pl.lit("Atlantis").alias("tail"))
    pl.concat([unknown_label_facts, test, run.get_facts("train").head(3), test]).write_csv(
        "newer.csv"
    )
    result = cli.run_json("evaluate", run.path, "--data", "newer.csv")
    assert select_metrics(result) == run.result["test"]
    assert result["facts"] == len(test)
    assert result["left_out"] == {"unknown_labels": 2, "also_in_train": 3}
    assert "'Atlantis'" in cli.stderr


@pytest.mark.parametrize("split", ["valid", "test"])
def test_standalone_model_evaluates_selected_split(run, split):
    model = run._replace(path=f"{run.path}/model").load()
    tables = {name: run.get_facts(name) for name in ("train", "valid", "test")}
    assert select_metrics(model.evaluate(split, data=tables)) == run.result[split]


def export_vectors(cli, run, *options):
    paths = cli.run_json("export", run.path, "--out", "vectors", *options)
    frames = [pl.read_parquet(paths[name]) for name in ("entities", "relations")]
    labels = [frame["label"].to_list() for frame in frames]
    assert labels == [run.graph.entities, run.graph.relations]
    return [np.array(frame["vector"].to_list()) for frame in frames]


def test_exported_vectors_reproduce_scores(cli, get_cached_run):
    run = get_cached_run("de-distmult", "random")
    entities, relations = export_vectors(cli, run, "--time", "2021-02-03")
    query = run.graph.entities[3], run.graph.relations[2]
    predictions = run.load().predict(*query, time="2021-02-03", top=1000).sort("tail")
    expected = entities @ (entities[3] * relations[2])
    assert predictions["score"].to_list() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_export_depends_on_time_and_defaults_to_last(cli, get_cached_run, name):
    run = get_cached_run(name, "random")
    last = run.get_facts("train")["time"].sort()[-1]
    default, late, early = (
        np.concatenate(export_vectors(cli, run, *options), axis=None)
        for options in ([], ["--time", last], ["--time", "2021-01-05"])
    )
    assert np.array_equal(default, late)
    assert np.array_equal(early, late) == (name == "distmult")


@pytest.mark.parametrize("is_parquet", [False, True])
def test_export_does_not_overwrite_other_files(cli, run, is_parquet):
    (file := Path("vectors/relations.parquet")).parent.mkdir()
    if is_parquet:
        run.load().vectors()["relations"].write_parquet(file)
    else:
        file.write_text("user data")
    content = file.read_bytes()
    assert "is not an earlier export" in cli.run_rejected("export", run.path, "--out", "vectors")
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == content


def test_evaluate_warns_if_below_baseline(cli, train_run):
    run = train_run(values={"train.epochs": 0.01})
    result = cli.run_json("evaluate", run.path)
    assert result["baseline"] == run.result["baseline"]
    assert result["baseline"]["mrr"] > result["mrr"]
    assert "below the count baseline" in cli.stderr and "--model recurrence" in cli.stderr
    assert f"{result['baseline']['mrr']:.4f}" in cli.run("evaluate", run.path)
    standalone_model = run._replace(path=f"{run.path}/model").load()
    baseline = standalone_model.evaluate(data=run.get_facts("test"))["baseline"]
    assert baseline["mrr"] == pytest.approx(result["baseline"]["mrr"], abs=0.05)
