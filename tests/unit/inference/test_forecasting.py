"""Unseen times, leakage of future facts, and additional evidence."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import polars as pl
import pytest
from support import MODEL_NAMES

from tkgdist.config.schema import ROLES
from tkgdist.inference import load
from tkgdist.storage.paths import StoragePath
from tkgdist.tracking.served import write_mlflow_model

EMBEDDING_MODEL_NAMES = [name for name in MODEL_NAMES if name != "recurrence"]


@pytest.mark.parametrize("name", EMBEDDING_MODEL_NAMES)
def test_time_is_clamped_to_training_period(get_cached_run, name):
    run = get_cached_run(name, "chronological")
    model, (head, relation, _, _) = run.load(), run.get_facts("train").row(0)
    times = run.get_facts("train")["time"].sort()
    for outside_time, boundary_time in [("1999-01-01", times[0]), ("2050-06-07", times[-1])]:
        actual, expected = (
            model.predict(head, relation, time=time) for time in (outside_time, boundary_time)
        )
        assert actual.select("tail", "score").frame_equal(expected.select("tail", "score"))
        assert set(actual["time"]) == {outside_time}


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_time_in_training_gap_has_finite_scores(train_run, run, name):
    facts = run.get_facts("train").filter(~pl.col("time").str.starts_with("2021-02"))
    model = train_run(facts, {"model.name": name, "train.epochs": 1}).load()
    scores = model.predict(*facts.row(0)[:2], time="2021-02-14")["score"]
    assert scores.is_finite().all() and scores[0] > scores[-1]


@pytest.mark.parametrize("split, expects_warning", [("random", True), ("chronological", False)])
def test_only_completion_model_warns_about_later_time(cli, get_cached_run, split, expects_warning):
    run = get_cached_run("de-simple", split)
    head, relation, _, _ = run.get_facts("train").row(0)
    cli.run("predict", run.path, "--head", head, "--relation", relation, "--time", "2022-01-01")
    assert ("2022-01-01 is outside" in cli.stderr) == expects_warning


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_held_out_facts_do_not_affect_weights_or_curriculum(train_run, get_cached_run, name):
    run = get_cached_run(name, "chronological")
    assert run.get_facts("train")["time"].sort()[-1] < run.get_facts("valid")["time"].sort()[0]
    tables = {split: run.get_facts(split) for split in ("train", "valid", "test")}
    changes = [pl.col("tail").reverse(), pl.col("time").str.replace("2021", "2030")]
    modified_tables = tables | {
        split: tables[split].with_columns(changes) for split in ("valid", "test")
    }
    # With a single, final validation, the held-out facts cannot affect checkpoint selection.
    values = {"model.name": name, "evaluation.every": 1000, "curriculum.buckets": 3}
    first, second = (train_run(source, values) for source in (tables, modified_tables))
    assert first.graph.task == second.graph.task == "forecasting"
    assert first.result["test"] != second.result["test"]
    assert first.result["stages"] == second.result["stages"]
    weights = [
        Path(saved.path, "model/weights.safetensors").read_bytes() for saved in (first, second)
    ]
    assert weights[0] == weights[1]


@pytest.fixture
def recurrence_run(get_cached_run):
    return get_cached_run("recurrence", "chronological")


def test_recurrence_predicts_far_outside_training_period(recurrence_run):
    model, (head, relation, _, _) = recurrence_run.load(), recurrence_run.get_facts("train").row(0)
    next_day = date.fromisoformat(recurrence_run.get_facts("test")["time"].sort()[-1]) + timedelta(
        1
    )
    near_future, far_future, far_past = (
        model.predict(head, relation, time=time) for time in (next_day, "9999-01-01", "1000-01-01")
    )
    assert far_future.select("tail", "score").frame_equal(near_future.select("tail", "score"))
    assert far_past["score"].is_finite().all()


def run_predict(cli, run, *options):
    head, relation, _, _ = run.get_facts("train").row(0)
    query = ["--head", head, "--relation", relation, "--time", "2021-04-01"]
    return cli.run("predict", run.path, *query, *options)


def test_evidence_consists_of_input_facts(cli, recurrence_run):
    predictions = json.loads(run_predict(cli, recurrence_run, "--explain", "--json"))
    without_evidence = json.loads(run_predict(cli, recurrence_run, "--json"))
    assert [
        {key: value for key, value in row.items() if key != "evidence"} for row in predictions
    ] == without_evidence
    input_facts = {
        row
        for split in ("train", "valid", "test")
        for row in recurrence_run.get_facts(split).rows()
    }
    assert predictions[0]["evidence"]
    for prediction in predictions:
        fractions = [fact["share"] for fact in prediction["evidence"]]
        assert fractions == sorted(fractions, reverse=True) and sum(fractions) <= 1 + 1e-6
        assert {tuple(map(fact.get, ROLES)) for fact in prediction["evidence"]} <= input_facts

    evidence_count = sum(len(prediction["evidence"]) for prediction in predictions)
    assert run_predict(cli, recurrence_run, "--explain").count("because") == evidence_count
    for name in ("out.csv", "out.parquet"):
        run_predict(cli, recurrence_run, "--explain", "--out", name)
    assert pl.read_parquet("out.parquet").to_dicts() == predictions
    cells = pl.read_csv("out.csv")["evidence"]
    assert list(map(json.loads, cells)) == [prediction["evidence"] for prediction in predictions]


def test_history_applies_before_query_time_and_to_one_call(cli, recurrence_run):
    without_history = json.loads(run_predict(cli, recurrence_run, "--top", 1000, "--json"))
    head, relation, lowest_ranked_tail = map(without_history[-1].get, ROLES[:3])
    for name, month in [("past.csv", "03"), ("future.csv", "04")]:
        rows = [
            f"{head},{relation},{lowest_ranked_tail},2021-{month}-{day}\n" for day in range(20, 31)
        ]
        Path(name).write_text("".join(rows))

    top_prediction = json.loads(
        run_predict(cli, recurrence_run, "--history", "past.csv", "--explain", "--json")
    )[0]
    assert top_prediction["tail"] == lowest_ranked_tail
    assert top_prediction["evidence"][0]["time"] == "2021-03-30"
    options = ["--history", "future.csv", "--top", 1000, "--json"]
    assert json.loads(run_predict(cli, recurrence_run, *options)) == without_history

    model, query = recurrence_run.load(), {"head": head, "relation": relation, "time": "2021-04-01"}
    model.predict(**query, history="past.csv")
    assert model.predict(**query, top=1000).to_dicts() == without_history


def test_repeated_history_option_reads_all_files(cli, recurrence_run):
    head, relation, _, _ = recurrence_run.get_facts("train").row(0)
    rows = [f"{head},{relation},{tail},2021-03-30\n" for tail in recurrence_run.graph.entities[:3]]
    for name, text in {"a.csv": rows[:2], "b.csv": rows[1:], "both.csv": rows}.items():
        Path(name).write_text("".join(text))
    repeated, joined, last = (
        run_predict(cli, recurrence_run, "--json", *(f"--history={name}" for name in names))
        for names in (["a.csv", "b.csv"], ["both.csv"], ["b.csv"])
    )
    assert repeated == joined != last


def test_saved_and_logged_models_read_held_out_facts(train_run, tmp_path):
    """Every seller changes its buyer during the held-out period."""
    rows = [
        (f"seller {seller}", "sells", f"buyer {(seller + (day + 5) // 30) % 20}", day)
        for seller in range(20)
        for day in range(100)
    ]
    values = {"model.name": "recurrence", "data.split": "chronological"}
    run = train_run(pl.DataFrame(rows, ROLES, orient="row"), values)
    queries = pl.DataFrame({"head": [f"seller {seller}" for seller in range(20)]})
    queries = queries.with_columns(relation=pl.lit("sells"), time=pl.lit(100, pl.Int64))
    write_mlflow_model(StoragePath.from_location(run.path) / "model", str(tmp_path / "logged"))
    logged = mlflow.pyfunc.load_model(str(tmp_path / "logged"))
    copied = load(shutil.copytree(f"{run.path}/model", tmp_path / "copy"))

    expected = [f"buyer {(seller + 3) % 20}" for seller in range(20)]
    assert copied.predict(queries=queries, top=1)["tail"].to_list() == expected
    assert logged.predict(queries.to_pandas().assign(top=1))["tail"].tolist() == expected


@pytest.mark.parametrize("backoff", [False, True])
def test_facts_at_or_after_query_time_do_not_affect_scores(train_run, recurrence_run, backoff):
    tables = {split: recurrence_run.get_facts(split) for split in ("train", "valid", "test")}
    cutoff = tables["test"]["time"].sort()[len(tables["test"]) // 2]
    values = {"model.name": "recurrence", "model.backoff": backoff, "train.epochs": 0.2}
    truncated_tables = tables | {"test": tables["test"].filter(pl.col("time") < cutoff)}
    runs = [train_run(source, values) for source in (tables, truncated_tables)]
    assert bool(runs[0].result["backoff"]) == backoff

    def get_scores(run, time):
        queries = recurrence_run.get_queries().with_columns(pl.lit(time).alias("time"))
        return run.load().predict(queries=queries, top=30)["score"].to_numpy()

    np.testing.assert_array_equal(*(get_scores(run, cutoff) for run in runs))
    assert not np.array_equal(*(get_scores(run, "2021-04-01") for run in runs))


@pytest.mark.parametrize("name, expected", [("de-simple", True), ("recurrence", False)])
def test_forecast_warns_if_held_out_facts_are_unused(cli, get_cached_run, name, expected):
    run_predict(cli, get_cached_run(name, "chronological"))
    assert ("cannot read the held-out facts" in cli.stderr) == expected
