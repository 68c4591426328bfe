"""Facts and queries read for a trained model."""

import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

from tkgdist.data.loading import read_facts, read_queries
from tkgdist.errors import UserError

JANUARY_31 = 16101


def test_read_facts_deduplicates_across_splits_in_model_unit(workspace):
    workspace.write_file("b,r,a,20140131\n a ,r,b,20140131\n", "set/train.csv")
    workspace.write_file("a,r,b,20140131\n", "set/test.csv")
    for unit, time in [(None, JANUARY_31), ("integer", 20140131), ("year", 44)]:
        facts, actual_unit = read_facts("set", workspace.make_settings(), unit=unit)
        assert facts.rows() == [("a", "r", "b", time), ("b", "r", "a", time)]
        assert (actual_unit, facts.columns) == (unit or "day", ["head", "relation", "tail", "time"])


def test_read_queries_preserves_order_duplicates_and_lines(workspace):
    text = "Date,head,tail,relation\n2014-01-31,NA,,r\n\n2014-02-01, ,007,r\n2014-01-31,NA,,r\n"
    assert read_queries(workspace.write_file(text), workspace.make_settings(), "day").rows() == [
        ("NA", "r", None, JANUARY_31, "events.csv, line 2"),
        (None, "r", "007", JANUARY_31 + 1, "events.csv, line 4"),
        ("NA", "r", None, JANUARY_31, "events.csv, line 5"),
    ]


def test_read_queries_accepts_table_with_null_column(workspace):
    table = pd.DataFrame({"head": ["a"], "relation": "r", "tail": float("nan"), "time": 3})
    assert read_queries(table, workspace.make_settings(), "integer").rows() == [
        ("a", "r", None, 3, "The table, row 1")
    ]


@pytest.mark.parametrize(
    "columns, text",
    [
        ({"head": "Who", "tail": "Whom"}, "Whom,Who,relation,time\n,a,r,3"),
        ({"head": "Who", "tail": "Whom"}, "head,relation,tail,time\na,r,,3"),
        ({"head": "Who", "tail": "Whom"}, "a,r,,3"),
        ({"head": 2, "tail": 0}, ",r,a,3"),
        ({"head": 2, "tail": 0}, "head,relation,tail,time\na,r,,3"),
    ],
)
def test_read_queries_accepts_training_or_default_columns(workspace, columns, text):
    queries = read_queries(workspace.write_file(text), workspace.make_settings(columns), "integer")
    assert queries.row(0)[:4] == ("a", "r", None, 3)


@pytest.mark.parametrize("row", ["a,r,b,3", ",r,,3", "a,,,3", "a,r,,"])
def test_query_requires_exactly_one_unknown(workspace, row):
    with pytest.raises(UserError, match="events.csv, line 2: .* is not a query"):
        read_queries(
            workspace.write_file(f"a,r,,3\n{row}\n"),
            workspace.make_settings(incomplete="drop"),
            "integer",
        )


def test_reading_queries_imports_nothing_heavy(workspace):
    workspace.write_file("a,r,,2014-01-31\n")
    script = """
import sys
from tkgdist.config.schema import DataSettings
from tkgdist.data import labels, sources
print(sorted({"numpy", "polars", "pyarrow"} & set(sys.modules)))
from tkgdist.data.loading import read_queries
read_queries("events.csv", DataSettings(), "day")
print(sorted({"pandas", "pooch", "torch", "ray", "mlflow"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n[]\n"


@pytest.mark.parametrize("known_role, target_role", [("head", "tail"), ("tail", "head")])
def test_queries_may_omit_target_column(workspace, known_role, target_role):
    file = workspace.write_file(f"Date;{known_role};relation\n3;a;r\n\n4;b;r\n")
    table = pl.DataFrame({"time": [3, 4], known_role: ["a", "b"], "relation": ["r", "r"]})
    for source in (file, table):
        queries = read_queries(source, workspace.make_settings(), "integer")
        assert queries.select(known_role, target_role, "time").rows() == [
            ("a", None, 3),
            ("b", None, 4),
        ]
        assert f"has no {target_role} column" in workspace.get_load_error(source)
