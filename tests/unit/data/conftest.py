from pathlib import Path

import polars as pl
import pytest

from tkgdist.config.schema import Columns, DataSettings
from tkgdist.data.loading import load_graph, read_facts
from tkgdist.errors import UserError


class Workspace:
    """Writes files in the test's temporary directory, and loads them with keyword settings."""

    def write_file(self, content, name="events.csv"):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def make_settings(self, columns=None, **overrides):
        return DataSettings(columns=Columns(**columns or {}), **overrides)

    def load_graph(self, source, **settings):
        return load_graph(source, self.make_settings(**settings))

    def load_facts(self, source, **settings):
        """Return all facts by label, sorted, with formatted times."""
        graph, _ = self.load_graph(source, **settings)
        heads, relations, tails, times = graph.all_facts.T
        return sorted(
            (graph.entities[h], graph.relations[r], graph.entities[t], time)
            for h, r, t, time in zip(
                heads, relations, tails, graph.axis.to_labels(times), strict=True
            )
        )

    def get_load_error(self, source, **settings):
        """Return the message of the UserError that loading raises, which must be one line."""
        with pytest.raises(UserError) as error:
            self.load_graph(source, **settings)
        assert "\n" not in str(error.value)
        return str(error.value)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace()


@pytest.fixture(scope="session")
def events():
    """600 distinct demo facts with a date column."""
    facts, _ = read_facts("demo:facts=600,entities=40,days=90", DataSettings())
    return facts.with_columns(pl.col("time").cast(pl.Int32).cast(pl.Date))
