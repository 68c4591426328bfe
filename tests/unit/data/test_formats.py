"""The same facts in every format, including in-memory tables."""

import csv
import gzip
import unicodedata
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

ROLES = ["head", "relation", "tail", "time"]


def test_fingerprint_ignores_format_and_row_order(workspace, events):
    shuffled = events.sample(fraction=1.0, shuffle=True, seed=1)
    shuffled.select("time", "head", "tail", "relation").write_csv("a.csv", separator=";")
    shuffled.write_parquet("a.parquet")
    workspace.write_file(gzip.compress(Path("a.parquet").read_bytes()), "a.parquet.gz")
    ids = shuffled
    for name, roles in {"entity": ["head", "tail"], "relation": ["relation"]}.items():
        labels = dict.fromkeys(label for role in roles for label in shuffled[role])
        ids_by_label = {label: index for index, label in enumerate(labels)}
        workspace.write_file(
            "".join(f"{k}\t{v}\n" for k, v in ids_by_label.items()), f"ids/{name}2id.txt"
        )
        ids = ids.with_columns(pl.Series(r, [ids_by_label[x] for x in shuffled[r]]) for r in roles)
    ids.write_csv("ids/train.txt", separator="\t", has_header=False)

    categorical = shuffled.with_columns(pl.col(pl.Utf8).cast(pl.Categorical))
    sources = ["a.csv", "a.parquet", "a.parquet.gz", "ids", shuffled.lazy(), categorical]
    sources += [shuffled.to_arrow(), shuffled.to_pandas(), categorical.to_pandas()]
    expected = workspace.load_graph(events)[1].fingerprint
    assert [workspace.load_graph(source)[1].fingerprint for source in sources] == [expected] * len(
        sources
    )


LABEL_FRAGMENTS = [
    "NA",
    "null",
    "007",
    "7",
    '"',
    '""',
    ",",
    ";",
    "'",
    "\\",
    " ",
    "#",
    "=",
    "head",
    "e\u0301",
]
CHARACTERS = st.characters(blacklist_categories=["Cs", "Cc"], blacklist_characters="\ufeff")
LABELS = st.lists(st.sampled_from(LABEL_FRAGMENTS) | CHARACTERS, min_size=1, max_size=4).map(
    "".join
)
FACTS = st.lists(st.tuples(*[LABELS.filter(str.strip)] * 3), min_size=1, max_size=6)


@settings(
    derandomize=True,
    database=None,
    max_examples=150,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(FACTS, st.sampled_from([",", ";", "\t", "unquoted", "parquet", "pandas"]), st.booleans())
def test_arbitrary_labels_round_trip(workspace, triples, source_format, header):
    rows = [(*triple, time) for time, triple in enumerate(triples)]
    file_rows = [ROLES, *rows] if header else rows
    source, options = "events", {}
    if source_format == "pandas":
        source = pd.DataFrame(rows, columns=ROLES if header else None)
    elif source_format == "parquet":
        pl.DataFrame(rows, schema=ROLES, orient="row").write_parquet(source)
    elif source_format == "unquoted":
        workspace.write_file("".join("\t".join(map(str, row)) + "\n" for row in file_rows), source)
        # A label enclosed in quotes is ambiguous in an unquoted file.
        if any(x.strip()[0] == x.strip()[-1] == '"' for triple in triples for x in triple):
            options = {"quotes": False}
    else:
        with open(source, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=source_format).writerows(file_rows)
    expected = [(*(unicodedata.normalize("NFC", x.strip()) for x in r[:3]), r[3]) for r in rows]
    assert workspace.load_facts(source, **options) == sorted(expected)


def test_typed_columns_are_read_as_text(workspace):
    frame = pd.DataFrame(
        {
            "head": [7, "007", None],
            "relation": [1.0, 2.0, float("nan")],
            "tail": pd.Categorical(["b", "b", "c"], categories=["unused", "b", "c"]),
            "time": [pd.Timestamp("2014-02-01 01:00", tz="Asia/Tokyo")] * 3,
            "ignored": [[1], {}, None],
        }
    )
    assert "The table, row 3: the head is empty" in workspace.get_load_error(frame)
    facts = workspace.load_facts(frame, incomplete="drop")
    assert facts == [("007", "2", "b", "2014-01-31"), ("7", "1", "b", "2014-01-31")]
    assert workspace.load_graph(frame, incomplete="drop")[1].entities == 3


def test_time_format_does_not_affect_typed_time_column(workspace):
    table = pa.table([["a"], ["r"], ["b"], [datetime(2014, 2, 1, tzinfo=UTC)]], names=ROLES)
    assert workspace.load_facts(table, time_format="%m/%d/%Y") == [("a", "r", "b", "2014-02-01")]


def test_blank_row_with_nested_column_is_skipped(workspace):
    columns = [["a", None], ["r", None], ["b", None], [1, None], [["tag"], None]]
    assert workspace.load_facts(pa.table(columns, names=[*ROLES, "tags"])) == [("a", "r", "b", 1)]


@pytest.mark.parametrize(
    "source, expected_message",
    [
        ([("a", "r", "b", 1)], "Cannot read facts from a list"),
        ({"training": None}, "Did you mean 'train'?"),
        ({"test": None}, "no 'train' split"),
        (pa.table([[["a"]], ["r"], ["b"], [1]], names=ROLES), "list<item: string>"),
        (pl.DataFrame(schema=dict.fromkeys(ROLES, pl.Utf8)), "has no rows"),
    ],
)
def test_unsupported_sources_are_rejected(workspace, source, expected_message):
    assert expected_message in workspace.get_load_error(source)
