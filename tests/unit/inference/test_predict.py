"""`predict`, from the command line and from Python."""

import csv
import json
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import MODEL_NAMES

from tkgdist.config.schema import ROLES


def format_options(fact, *roles):
    return [f"--{role}={fact[role]}" for role in roles]


@pytest.fixture
def fact(run):
    return run.get_facts("train").row(0, named=True)


@pytest.mark.parametrize("query_role, target_role", [("head", "tail"), ("tail", "head")])
def test_single_query_ranks_all_entities_and_marks_known_facts(
    cli, run, fact, query_role, target_role
):
    query = format_options(fact, query_role, "relation", "time")
    predictions = cli.run_json("predict", run.path, *query, "--top", 1000)
    assert sorted(prediction[target_role] for prediction in predictions) == run.graph.entities
    assert [prediction["rank"] for prediction in predictions] == list(
        range(1, len(predictions) + 1)
    )
    scores = [prediction["score"] for prediction in predictions]
    assert scores == sorted(scores, reverse=True)
    assert all(
        row[role] == fact[role] for row in predictions for role in (query_role, "relation", "time")
    )

    train_facts = set(run.get_facts("train").rows())
    assert [row["known"] for row in predictions] == [
        tuple(map(row.get, ROLES)) in train_facts for row in predictions
    ]
    filtered = cli.run_json("predict", run.path, *query, "--top", 1000, "--exclude-known")
    assert [row[target_role] for row in filtered] == [
        row[target_role] for row in predictions if not row["known"]
    ]
    assert len(filtered) < len(predictions)


@pytest.mark.parametrize("split", ["random", "chronological"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_hits_at_1_from_predictions_matches_evaluate(cli, get_cached_run, name, split):
    run = get_cached_run(name, split)
    run.get_queries().write_csv("queries.csv")
    model = shutil.copytree(f"{run.path}/model", "copy")
    predictions = cli.run_json("predict", model, "--queries", "queries.csv", "--top", 1000)
    true_facts = {
        row for split_name in ("train", "valid", "test") for row in run.get_facts(split_name).rows()
    }
    target_facts = 2 * run.get_facts("test").rows()
    positive_scores, max_negative_scores = np.zeros(len(target_facts)), np.full(
        len(target_facts), -np.inf
    )
    for prediction in predictions:
        query, row = prediction["query"], tuple(map(prediction.get, ROLES))
        if row == target_facts[query]:
            positive_scores[query] = prediction["score"]
        elif row not in true_facts:
            max_negative_scores[query] = max(max_negative_scores[query], prediction["score"])
    single_step = cli.run_json("evaluate", run.path, "--set=evaluation.protocol=single-step")
    assert (positive_scores > max_negative_scores).mean() == single_step["hits_at_1"] > 0
    reported = cli.run_json("evaluate", run.path)
    assert {key: reported[key] for key in run.result["test"]} == run.result["test"]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_predictions_are_independent_of_other_queries_and_top(get_cached_run, name):
    run = get_cached_run(name, "random")
    model, queries = run.load(), run.get_queries()
    batched = model.predict(queries=queries, top=30)
    for index in (0, 17, len(queries) - 1):
        actual = model.predict(**queries.row(index, named=True), top=4)
        expected = batched.filter(pl.col("query") == index).head(4)
        assert actual.select(ROLES).rows() == expected.select(ROLES).rows()
        assert actual["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-4)


def test_ties_are_ordered_by_label(run, fact):
    model = run.load()
    model.network.entities.zero_()
    predictions = model.predict(fact["head"], fact["relation"], time=fact["time"], top=5)
    assert predictions["tail"].to_list() == run.graph.entities[:5]


def test_output_formats_contain_same_predictions(cli, run):
    run.get_queries().head(3).write_csv("queries.csv")
    command = ["predict", run.path, "--queries", "queries.csv"]
    expected = cli.run_json(*command)
    for name in ("out.json", "out.parquet", "out.csv", "out.tsv"):
        assert cli.run(*command, "--out", name) == ""
    assert json.loads(Path("out.json").read_text()) == expected
    assert pl.read_parquet("out.parquet").to_dicts() == expected
    assert pl.read_csv("out.csv").to_dicts() == expected
    assert pl.read_csv("out.tsv", separator="\t").to_dicts() == expected
    assert run.load().predict(queries="queries.csv").to_dicts() == expected

    lines = cli.run(*command).splitlines()[2:]
    assert all(row["tail"] in line for row, line in zip(expected, lines, strict=True))


def test_long_table_is_tab_separated(cli, run):
    run.get_queries().write_csv("queries.csv")
    command = ["predict", run.path, "--queries", "queries.csv"]
    rows = csv.DictReader(cli.run(*command).splitlines(), delimiter="\t")
    assert [row["tail"] for row in rows] == [
        prediction["tail"] for prediction in cli.run_json(*command)
    ]


def test_predict_accepts_dates_and_table_types(run, fact):
    model = run.load()
    expected = model.predict(fact["head"], fact["relation"], time=fact["time"])
    typed = {**fact, "tail": None, "time": date.fromisoformat(fact["time"])}
    assert model.predict(**typed).frame_equal(expected)
    table = pl.DataFrame([typed], schema_overrides={"tail": pl.Utf8})
    for queries in (table, table.to_pandas(), table.to_arrow()):
        assert model.predict(queries=queries).frame_equal(expected)


def test_queries_use_training_data_settings(cli, train_run, run):
    columns = {"head": "from", "relation": "act", "tail": "to", "time": "when"}
    values = {f"data.columns.{role}": name for role, name in columns.items()}
    formatted_times = pl.col("time").str.strptime(pl.Date).dt.strftime("%m/%d/%Y")
    run.get_facts("train").with_columns(formatted_times).rename(columns).write_csv("events.csv")
    custom_run = train_run(
        "events.csv", {**values, "data.time_format": "%m/%d/%Y", "data.time_unit": "month"}
    )
    head, relation = run.get_facts("train").row(0)[:2]
    Path("queries.csv").write_text(f"when,to,act,from\n02/03/2021,,{relation},{head}\n")
    from_file = cli.run_json("predict", custom_run.path, "--queries", "queries.csv")
    assert {prediction["time"] for prediction in from_file} == {"2021-02-01"}
    query = ["--head", head, "--relation", relation, "--time", "2021-02-27"]
    assert cli.run_json("predict", custom_run.path, *query) == from_file


def test_integer_times_are_returned_as_integers(cli, train_run, run, fact):
    hours = pl.col("time").str.strptime(pl.Date).cast(pl.Int64) * 24
    custom_run = train_run(run.get_facts("train").with_columns(hours))
    time = custom_run.graph.axis.first + 48
    predictions = cli.run_json(
        "predict", custom_run.path, *format_options(fact, "head", "relation"), "--time", time
    )
    assert {prediction["time"] for prediction in predictions} == {time}


def test_predict_does_not_import_heavy_modules(run, fact):
    argv = ["predict", run.path, *format_options(fact, "head", "relation", "time")]
    script = (
        "import sys, tkgdist, tkgdist.cli.main\n"
        f"assert tkgdist.cli.main.main({argv!r}) == 0\n"
        f"tkgdist.load({run.path!r}).predict(**{fact | {'tail': None}!r})\n"
        "print('heavy:', sorted({'ray', 'mlflow', 'pandas', 'numba'} & set(sys.modules)))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.endswith("heavy: []\n"), process.stderr
