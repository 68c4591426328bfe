"""Valid but probably unintended input is loaded unchanged, with a warning."""

import pytest


@pytest.mark.parametrize(
    "similar_label", ["make a visit", "Make a visit.", "Make\xa0a visit", "Ｍake a visit"]
)
def test_similar_labels_stay_distinct_with_warning(workspace, similar_label):
    _, report = workspace.load_graph(
        workspace.write_file(f"007,Make a visit,7,1\n7,{similar_label},007,2\n7,Visit,007,3\n")
    )
    assert (report.entities, report.relations) == (2, 3)
    (warning,) = report.notes
    assert (
        warning.startswith("2 relations")
        and repr(similar_label) in warning
        and "'Make a visit'" in warning
    )


@pytest.mark.parametrize(
    "time_format, time", [("spreadsheet", 41670), ("unix", 1391126400), ("unix_ms", 1391126400000)]
)
def test_date_like_integers_warn_with_time_format(workspace, time_format, time):
    source = workspace.write_file(f"a,r,b,{time}\n")
    assert workspace.load_facts(source) == [("a", "r", "b", time)]
    assert f"data.time_format={time_format}." in workspace.load_graph(source)[1].notes[0]
    assert workspace.load_facts(source, time_format=time_format) == [("a", "r", "b", "2014-01-31")]
    assert workspace.load_graph(source, time_format="integer")[1].notes == []


def test_spreadsheet_fraction_is_time_of_day(workspace):
    settings = {"time_format": "spreadsheet", "time_unit": "second"}
    facts = workspace.load_facts(workspace.write_file("a,r,b,41670.5451388888\n"), **settings)
    assert facts == [("a", "r", "b", "2014-01-31T13:05:00")]
    for invalid_time in ("inf", "NaN", "1e30", "soon"):
        assert f"line 1: {invalid_time!r} is not" in workspace.get_load_error(
            workspace.write_file(f"a,r,b,{invalid_time}\n"), **settings
        )


def test_thousands_separator_is_not_parsed_as_decimal_point(workspace):
    assert "line 3: '1.000' is not" in workspace.get_load_error(
        workspace.write_file("a,r,b,8\na,r,b,9\na,r,b,1.000\n")
    )
