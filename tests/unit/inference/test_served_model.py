"""A real `mlflow models serve`, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import mlflow.pyfunc
import polars as pl
import pytest
import requests

from tkgdist.storage.paths import StoragePath
from tkgdist.tracking.served import write_mlflow_model


@pytest.fixture(scope="module")
def edge_case_run(train_run, run):
    """A run with labels that pandas would parse as numbers or as missing values."""
    labels = dict(zip(run.graph.entities, ["NA", "007", "7", "None", "nan"], strict=False))
    relabelled = pl.col("head", "tail").apply(lambda label: labels.get(label, label))
    return train_run(run.get_facts("train").with_columns(relabelled))


@pytest.fixture(scope="module")
def post_queries(edge_case_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    write_mlflow_model(
        StoragePath.from_location(edge_case_run.path) / "model", str(directory / "model")
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"mlflow models serve -m model --env-manager local -h 127.0.0.1 -p {port}".split()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.Popen(
        command, cwd=directory, env=os.environ | {"PATH": path}, start_new_session=True
    )
    session, url = requests.Session(), f"http://127.0.0.1:{port}"
    session.trust_env = False
    try:
        while True:
            assert process.poll() is None, "The server stopped."
            with suppress(requests.ConnectionError):
                session.get(f"{url}/ping").raise_for_status()
                break
            time.sleep(0.2)
        yield lambda rows: session.post(f"{url}/invocations", json={"dataframe_records": rows})
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def assert_predictions_equal(response, expected):
    assert response.ok, response.text
    predictions = pl.DataFrame(response.json()["predictions"])
    assert predictions.drop("score").to_dicts() == expected.drop("score").to_dicts()
    assert predictions["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-5)


def test_response_matches_predict(post_queries, edge_case_run):
    queries = edge_case_run.get_queries()
    assert_predictions_equal(
        post_queries(queries.to_dicts()), edge_case_run.load().predict(queries=queries)
    )


@pytest.mark.parametrize("label", ["NA", "007", "7", "None", "nan"])
@pytest.mark.parametrize("target", [{}, {"head": None}, {"head": ""}])
def test_target_may_be_absent_null_or_empty(post_queries, edge_case_run, label, target):
    query = {"tail": label, "relation": "Visits", "time": "2021-02-03"}
    assert_predictions_equal(post_queries([query | target]), edge_case_run.load().predict(**query))


def test_options_are_passed_as_columns(post_queries, edge_case_run):
    query = edge_case_run.get_queries("train").row(0, named=True) | {
        "top": 1000,
        "exclude_known": True,
    }
    assert_predictions_equal(post_queries([query]), edge_case_run.load().predict(**query))
    response = post_queries([query, query | {"top": 2}])
    assert response.status_code == 400 and "the same 'top'" in response.text


def test_unknown_label_returns_status_400(post_queries):
    response = post_queries([{"head": "0007", "relation": "Visits", "time": "2021-02-03"}])
    assert response.status_code == 400
    assert "The nearest are '007'" in response.json()["message"]


def test_signature_matches_time_axis_without_pickle(train_run, run, tmp_path):
    days = pl.col("time").str.strptime(pl.Date).cast(pl.Int64)
    integer_time_run = train_run(run.get_facts("train").with_columns(days))
    write_mlflow_model(StoragePath.from_location(integer_time_run.path) / "model", str(tmp_path))
    assert not list(tmp_path.rglob("*.pkl"))
    pyfunc_model, queries = mlflow.pyfunc.load_model(str(tmp_path)), integer_time_run.get_queries()
    predictions, expected = pyfunc_model.predict(
        queries.to_pandas()
    ), integer_time_run.load().predict(queries=queries)
    assert predictions.to_dict("records") == expected.to_dicts()
    assert pyfunc_model.metadata.get_output_schema().input_names() == expected.columns
