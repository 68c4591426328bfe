import json
from functools import cache
from typing import NamedTuple

import polars as pl
import pytest
from support import SMALL

from tkgdist.cli.main import main
from tkgdist.data.loading import load_graph
from tkgdist.graph import Graph
from tkgdist.inference import load
from tkgdist.inference.model_files import save_held_out_facts, save_model
from tkgdist.storage.paths import StoragePath
from tkgdist.training.config import resolve_config
from tkgdist.training.trainer import Trainer

DEMO = "demo:facts=900,entities=30,days=70"


class SavedRun(NamedTuple):
    path: str
    graph: Graph
    result: dict

    def load(self):
        return load(self.path)

    def get_facts(self, split):
        """Return a split as labels, decoded independently of the code under test."""
        graph = self.graph
        heads, relations, tails, times = getattr(graph, split).T
        columns = {
            "head": [graph.entities[head] for head in heads],
            "relation": [graph.relations[relation] for relation in relations],
            "tail": [graph.entities[tail] for tail in tails],
            "time": graph.axis.to_labels(times),
        }
        return pl.DataFrame(columns)

    def get_queries(self, split="test"):
        """Return the tail query of every fact, followed by the head query of every fact."""
        facts = self.get_facts(split)
        return pl.concat(
            [facts.with_columns(pl.lit(None, pl.Utf8).alias(role)) for role in ("tail", "head")]
        )


@pytest.fixture(scope="session")
def train_run(tmp_path_factory):
    """A function that trains in this process and writes the run files that inference reads."""

    def train(source=DEMO, values=None):
        config = resolve_config({**SMALL, **(values or {})})
        graph, _ = load_graph(source, config.data)
        result = Trainer(graph, config).run()
        directory = StoragePath.from_location(tmp_path_factory.mktemp("run"))
        save_model(directory / "model", graph, config, result.weights, result.summary["backoff"])
        save_held_out_facts(directory, graph)
        return SavedRun(str(directory), graph, result.summary)

    return train


@pytest.fixture(scope="session")
def get_cached_run(train_run):
    """A function of (model name, split method). Tests share its runs and must not modify them."""
    return cache(lambda name, split: train_run(DEMO, {"model.name": name, "data.split": split}))


@pytest.fixture(scope="session")
def run(get_cached_run):
    return get_cached_run("de-simple", "random")


class CliRunner:
    """Runs commands in this process, in the test's temporary directory."""

    def __init__(self, capsys):
        self.capsys = capsys

    def _invoke(self, argv, expected_exit_code):
        self.capsys.readouterr()
        code = main(list(map(str, argv)))
        stdout, self.stderr = self.capsys.readouterr()
        assert code == expected_exit_code, self.stderr
        return stdout

    def run(self, *argv):
        return self._invoke(argv, 0)

    def run_json(self, *argv):
        return json.loads(self.run(*argv, "--json"))

    def run_rejected(self, *argv):
        """Assert exit code 2, empty stdout and one line on stderr, and return that line."""
        assert self._invoke(argv, 2) == ""
        assert self.stderr.count("\n") == 1, self.stderr
        return self.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return CliRunner(capsys)
