"""A user error exits with code 2 and one line that has its location and a hint."""

from dataclasses import replace
from pathlib import Path

import pytest

from tkgdist.inference import predictions

VALID_CSV = b"head,relation,tail,time\na,r,b,2014-01-30\n"
INVALID_ROWS = {
    "short row": (b"a,r,2014-01-31", ["'a,r,2014-01-31'", "expected 4 cells"]),
    "long row": (b"a,Arrest, detain,b,2014-01-31", ["Arrest, detain", "Put quotes"]),
    "empty cell": (b"a,,b,2014-01-31", ["'a, , b, 2014-01-31'", "data.incomplete=drop"]),
    "bad date": (b"a,r,b,2014-02-30", ["'2014-02-30'", "data.time_format"]),
    "ambiguous date": (b"a,r,b,01/02/2014", ["'01/02/2014'", "data.time_format"]),
    "partial date": (b"a,r,b,1952-##-##", ["'1952-##-##'", "Intervals are not supported"]),
    "marker": (b"a,r,b,occursSince,1952", ["'occursSince'", "Intervals are not supported"]),
    "encoding": (b"Cura\xe7ao,r,b,2014-01-31", ["0xe7", "data.encoding"]),
    "unclosed quote": (b'"a,r,b,2014-01-31\nc",r,b,2014-01-31', ["'a,r,b,", "data.quotes"]),
}


@pytest.fixture
def query(run):
    head, relation, _, time = run.get_facts("train").row(0)
    return ["--head", head, "--relation", relation, "--time", time]


@pytest.mark.parametrize("case", INVALID_ROWS)
def test_invalid_fact_error_has_line_number(cli, run, query, case):
    row, expected = INVALID_ROWS[case]
    Path("events.csv").write_bytes(VALID_CSV + row + b"\nb,r,c,2014-02-01\n")
    for command in (
        ["inspect"],
        ["evaluate", run.path, "--data"],
        ["predict", run.path, *query, "--history"],
    ):
        message = cli.run_rejected(*command, "events.csv")
        assert all(substring in message for substring in ["events.csv, line 3", *expected]), message


@pytest.mark.parametrize(
    "row, expected_message",
    [
        ("Atlantis,Visits,,2021-01-05", "the head 'Atlantis' is not among"),
        (",visits,{entity},2021-01-05", "'visits' is not among the model's labels. The nearest"),
        ("{entity},Visits,,yesterday", "'yesterday' is not a date"),
        (",Visits,,2021-01-05", "', Visits, , 2021-01-05' is not a query"),
        ("{entity},Visits", "expected 4 cells"),
    ],
)
def test_invalid_query_error_has_line_number(cli, run, row, expected_message):
    valid_row = "{entity},Visits,,2021-01-05\n"
    Path("queries.csv").write_text(
        f"{valid_row}\n{row}\n{valid_row}".format(entity=run.graph.entities[0])
    )
    message = cli.run_rejected("predict", run.path, "--queries", "queries.csv")
    assert "queries.csv, line 3" in message and expected_message in message


@pytest.mark.parametrize("misspell", [str.lower, lambda s: s.split()[0], lambda s: s[:2] + s[3:]])
def test_unknown_label_suggests_closest_match_first(cli, run, query, misspell):
    label = run.graph.entities[7]
    message = cli.run_rejected("predict", run.path, *query, "--head", misspell(label))
    assert f"The nearest are {label!r}" in message


@pytest.mark.parametrize(
    "options, expected_message",
    [
        (["--tail", "x"], "exactly one of --head and --tail"),
        (["--head", " "], "exactly one of --head and --tail"),
        (["--head", "Cura\udce7ao"], "is not among the model's labels"),
        (["--time", "7"], "'7' is not a date"),
        (["--top", "0", "--explain"], "at least 1, not 0"),
        (["--queries", "queries.csv"], "either --queries"),
        (["--out", "answers.xlsx"], ".csv, .tsv, .json, .parquet"),
        (["--out", "facts.csv/answers.csv"], "Cannot write"),
        (["--explain"], "'recurrence'"),
        (["--history", "facts.csv"], "'recurrence'"),
        (["--history", "absent.csv"], "No files found at absent.csv"),
        (["--set", "model.dim=3"], "model.dim cannot be changed"),
        (["--model", "atise"], "contains the model 'de-simple'"),
    ],
)
def test_invalid_predict_option_is_rejected(cli, run, query, options, expected_message):
    run.get_facts("test").write_csv("facts.csv")
    assert expected_message in cli.run_rejected("predict", run.path, *query, *options)


def test_prediction_limit_is_enforced(cli, run, monkeypatch):
    monkeypatch.setattr(
        predictions, "PREDICTIONS", replace(predictions.PREDICTIONS, max_count=1000)
    )
    row = f"{run.graph.entities[0]},Visits,,2021-01-05\n"
    Path("queries.csv").write_text(row * 40)
    message = cli.run_rejected("predict", run.path, "--queries", "queries.csv", "--top", 30)
    assert "1,200 answers, over the limit of 1,000" in message


def test_invalid_evaluate_and_export_inputs_are_rejected(cli, run):
    assert "contains no test facts" in cli.run_rejected("evaluate", f"{run.path}/model")
    run.get_facts("train").write_csv("old.csv")
    assert "only training facts" in cli.run_rejected("evaluate", run.path, "--data", "old.csv")
    Path("other.csv").write_bytes(VALID_CSV)
    assert "unknown to the model, such as 'a'" in cli.run_rejected(
        "evaluate", run.path, "--data", "other.csv"
    )
    assert "'soon'" in cli.run_rejected("export", run.path, "--out", "vectors", "--time", "soon")
    assert not Path("vectors").exists()
