"""Labels are preserved from the input to `predict` and `export`."""

import csv
import gzip
import json
import unicodedata
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tkgdist.config.schema import ROLES

EDGE_CASE_LABELS = [
    "NA",
    "nan",
    "null",
    "007",
    "7",
    "Arrest, detain",
    'The "Red" Bloc',
    '"open',
    "-1",
    "=A1",
]
FRAGMENTS = st.sampled_from(
    [*EDGE_CASE_LABELS, '"', ";", "'", "\\", " ", "#", "[b]", "e\u0301", "\u2028"]
)
CHARACTERS = st.characters(blacklist_categories=["Cs", "Cc"], blacklist_characters="\ufeff")
LABEL = st.lists(FRAGMENTS | CHARACTERS, min_size=1, max_size=3).map("".join).filter(str.strip)
SOURCE_FORMATS = [",", ";", "\t", "gzip", "parquet", "pandas", "ids"]
MINIMAL_CONFIG = {"model.name": "distmult", "train.epochs": 1, "curriculum.buckets": 1}


def normalize_label(label):
    return unicodedata.normalize("NFC", label.strip())


def make_source(rows, source_format, name):
    if source_format == "pandas":
        return pd.DataFrame(rows, columns=list(ROLES))
    if source_format == "parquet":
        pl.DataFrame(rows, schema=list(ROLES), orient="row").write_parquet(name)
        return name
    with (gzip.open if source_format == "gzip" else open)(
        name, "wt", encoding="utf-8", newline=""
    ) as file:
        csv.writer(file, delimiter=source_format if len(source_format) == 1 else ",").writerows(
            [ROLES, *rows]
        )
    return name


def write_id_files(labels):
    Path("ids").mkdir(exist_ok=True)
    for name in ("entity2id.txt", "relation2id.txt"):
        text = "".join(f"{label}\t{label_id}\n" for label_id, label in enumerate(labels))
        Path("ids", name).write_text(text, encoding="utf-8")
    make_source(make_cycle_facts(range(len(labels))), "\t", "ids/train.txt")
    return "ids"


def make_cycle_facts(labels):
    """Return facts in which every label is a head, a relation and a tail."""
    return [(label, label, labels[index - 1], index) for index, label in enumerate(labels)]


@settings(
    derandomize=True,
    database=None,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    st.lists(LABEL, min_size=2, max_size=6, unique_by=normalize_label),
    st.sampled_from(SOURCE_FORMATS),
)
@example(EDGE_CASE_LABELS, ",")
@example(EDGE_CASE_LABELS, "\t")
@example(EDGE_CASE_LABELS, "ids")
@example(["two\nlines", "tab\there", "\x1b[31m"], ",")
def test_labels_round_trip_through_predict_and_export(cli, train_run, labels, source_format):
    source = (
        write_id_files(labels)
        if source_format == "ids"
        else make_source(make_cycle_facts(labels), source_format, "events")
    )
    run, expected = train_run(source, MINIMAL_CONFIG), sorted(map(normalize_label, labels))

    cli.run("export", run.path, "--out", "vectors")
    for name in ("entities", "relations"):
        assert pl.read_parquet(f"vectors/{name}.parquet")["label"].to_list() == expected

    query = [f"--tail={labels[0]}", f"--relation={labels[1]}", "--time=0", "--top=99"]
    predictions = cli.run_json("predict", run.path, *query)
    assert sorted(prediction["head"] for prediction in predictions) == expected
    assert {(row["tail"], row["relation"]) for row in predictions} == {
        tuple(map(normalize_label, labels[:2]))
    }

    queries = make_source([(label, label, "", 0) for label in labels], source_format, "queries")
    predictions = run.load().predict(queries=queries, top=1)
    assert (
        predictions["head"].to_list()
        == predictions["relation"].to_list()
        == list(map(normalize_label, labels))
    )


FORMULAS = ["=1+1", "+1", "-2", "@SUM(A1)", '=HYPERLINK("x","y")']


@pytest.mark.parametrize("name, separator", [("out.csv", ","), ("out.tsv", "\t")])
def test_delimited_output_escapes_formulas(cli, train_run, name, separator):
    run = train_run(
        make_source(make_cycle_facts([*FORMULAS, "a=b"]), "pandas", None), MINIMAL_CONFIG
    )
    command = ["predict", run.path, "--head==1+1", "--relation=-2", "--time=-1"]
    cli.run(*command, "--out", name)
    with open(name, newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    assert {row["tail"] for row in rows} == {"a=b", *(f"'{label}" for label in FORMULAS)}
    assert {(row["head"], row["relation"], row["time"]) for row in rows} == {("'=1+1", "'-2", "-1")}
    assert min(float(row["score"]) for row in rows) < 0

    cli.run(*command, "--out", "out.json")
    assert {row["tail"] for row in json.loads(Path("out.json").read_text())} == {"a=b", *FORMULAS}


def test_table_prints_markup_and_control_characters_literally(cli, train_run):
    source = make_source(make_cycle_facts(["[bold]a[/]", "\x1b[2Jb", ":smile:"]), ",", "events.csv")
    query = ["--head=:smile:", "--relation=:smile:", "--time=0"]
    for text in (
        cli.run("inspect", source),
        cli.run("predict", train_run(source, MINIMAL_CONFIG).path, *query),
    ):
        assert all(label in text for label in ("[bold]a[/]", "\\x1b[2Jb", ":smile:"))
        assert "\x1b" not in text


@pytest.mark.parametrize("character", ["\x9b", "\u202e", "\u2066", "\x7f"])
def test_control_characters_are_escaped_on_terminal(cli, train_run, character):
    label = f"a{character}b"
    source = make_source(
        make_cycle_facts([label, label.upper(), "c"]), ",", f"events{character}.csv"
    )
    predict = [
        "predict",
        train_run(source, MINIMAL_CONFIG).path,
        "--head=c",
        "--relation=c",
        "--time=0",
    ]
    outputs = [cli.run_rejected(*predict, f"--head={label}x"), cli.run_rejected("inspect", label)]
    for command in (["inspect", source], predict):
        outputs += [cli.run(*command), cli.run(*command, "--json"), cli.stderr]
    assert character not in "".join(outputs)
    assert label in [prediction["tail"] for prediction in cli.run_json(*predict)]


@pytest.mark.parametrize("label", ["https://social.example/@news", "https://example.org/?id=7"])
def test_url_labels_are_not_redacted_in_messages(cli, train_run, label):
    run = train_run(make_source(make_cycle_facts([label, "c"]), ",", "events.csv"), MINIMAL_CONFIG)
    message = cli.run_rejected("predict", run.path, f"--head={label}x", "--relation=c", "--time=0")
    assert f"'{label}x' is not among" in message and f"The nearest are '{label}'" in message
