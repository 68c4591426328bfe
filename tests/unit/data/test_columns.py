"""Header detection, column mapping, intervals and name maps."""

import pytest

EXPECTED_FACTS = [("a", "r", "b", "2014-01-31")]
CUSTOM_HEADER_CSV = "Day,SOURCE,Actor 1,Target,Relation\n2014-01-31,The Daily Bugle,a,b,r\n"


@pytest.mark.parametrize(
    "text",
    [
        "date,head,tail,relation\n2014-01-31,a,b,r",
        "ID,Subject,PREDICATE,Object,Timestamp,Note\n1,a,r,b,2014-01-31,x",
        " source ;Relation Type;target;ts\na;r;b;2014-01-31",
        ",source,head,relation,tail,time\n0,The Daily Bugle,a,r,b,2014-01-31",
    ],
)
def test_header_matching_ignores_order_and_case(workspace, text):
    assert workspace.load_facts(workspace.write_file(text)) == EXPECTED_FACTS


def test_fact_with_header_names_as_labels_is_not_header(workspace):
    facts = workspace.load_facts(workspace.write_file("source,relation,target,2014-01-31\n"))
    assert facts == [("source", "relation", "target", "2014-01-31")]


@pytest.mark.parametrize(
    "columns",
    [
        {"head": "actor 1", "tail": "Target", "time": "Day"},
        {"head": 2, "relation": 4, "tail": "3", "time": 0},
    ],
)
def test_columns_map_by_name_or_index(workspace, columns):
    path = workspace.write_file(CUSTOM_HEADER_CSV)
    assert workspace.load_facts(path, columns=columns) == EXPECTED_FACTS
    expected = {"head": "Actor 1", "relation": "Relation", "tail": "Target", "time": "Day"}
    assert workspace.load_graph(path, columns=columns)[1].columns == expected


@pytest.mark.parametrize("header", ["", "when,who,whom,what\n"])
def test_column_indices_work_without_known_header(workspace, header):
    path = workspace.write_file(header + "2014-01-31,a,b,r\n")
    assert (
        workspace.load_facts(path, columns={"time": 0, "head": 1, "tail": 2, "relation": 3})
        == EXPECTED_FACTS
    )


def test_header_setting_accepts_numeric_header(workspace):
    path = workspace.write_file("0,1,2,3\n4,5,6,7\n")
    columns = {"head": 0, "relation": 1, "tail": 2, "time": 3}
    assert workspace.load_facts(path, header=True, columns=columns) == [("4", "5", "6", 7)]


def test_tail_mapping_requires_head_mapping(workspace):
    message = workspace.get_load_error(
        workspace.write_file(CUSTOM_HEADER_CSV), columns={"tail": "Target", "time": "Day"}
    )
    assert "set data.columns.head too" in message


@pytest.mark.parametrize(
    "text, columns, expected_message",
    [
        ("who,what,whom,when\na,r,b,2014-01-31", {}, "Set data.columns.head"),
        ("head,relation,tail,date,time\na,r,b,2014-01-31,9:00", {}, "'date', 'time' could be"),
        (
            CUSTOM_HEADER_CSV,
            {"time": "Dya"},
            "no column 'Dya'. Set data.columns.time to one of 'Day'",
        ),
        ("a,r,b,2014-01-31", {"time": 4}, "a position from 0 to 3"),
        ("a,r,b,2014-01-31", {"time": 0}, "two roles"),
        ("a,r,b\nb,r,c", {}, "Facts with no time are not supported"),
        ("head,relation,tail\na,r,b", {}, "Facts with no time are not supported"),
        ("a,r,b,2014-01-31\nb,r,c,", {}, "Facts with no time are not supported"),
    ],
)
def test_ambiguous_or_missing_columns_are_rejected(workspace, text, columns, expected_message):
    assert expected_message in workspace.get_load_error(workspace.write_file(text), columns=columns)


@pytest.mark.parametrize(
    "text, expected_message",
    [
        ("head,relation,tail,start,end\na,r,b,1950,1960", "line 1: the column 'end'"),
        ("head,relation,tail,date,End Date\na,r,b,1950,1960", "the column 'End Date'"),
        ("a\tr\tb\t1950\t1960\nb\tr\tc\t1951\t1970", "line 2: column 5 is not constant"),
        ("a\tr\tb\t1952-01-01\nb\tr\tc\t1952-##-##", "line 2: '1952-##-##' is a partial date"),
        ("a\tr\tb\t1952-##-##\t####-##-##", "'1952-##-##' is a partial date"),
        ("a\tr\tb\t1952-01-01/1953-01-01", "marks an interval"),
        ('a\tr\tb\na\tr\tc\t<occursSince>\t"1952-##-##"', "line 2: '<occursSince>' marks"),
    ],
)
def test_interval_error_names_cause(workspace, text, expected_message):
    message = workspace.get_load_error(workspace.write_file(text))
    assert expected_message in message and "one complete date or one integer time" in message


def test_end_column_is_ignored_with_warning_if_time_is_mapped(workspace, caplog):
    path = workspace.write_file("head,relation,tail,start,end\na,r,b,1950,1960")
    _, report = workspace.load_graph(path, columns={"time": "start"})
    assert report.first_time == 1950
    assert report.notes == caplog.messages == ["events.csv: the end column 'end' is ignored."]


@pytest.fixture
def name_maps(workspace):
    workspace.write_file(
        "3\nArden\t0\t[1900]\nNew Brill\t 1 \t[1950]\n007\t2\t[1960]\n", "set/entity2id.txt"
    )
    workspace.write_file("Sends aid to 0\n", "set/relation2id.txt")
    workspace.write_file("3\t1\t0\n", "set/stat.txt")


def test_name_maps_apply_to_padded_ids_with_extra_column(workspace, name_maps):
    workspace.write_file("0 \t 0\t1  \t0\t-1\n2\t0\t0\t24\t-1\n", "set/train.txt")
    facts = [("007", "Sends aid to", "Arden", 24), ("Arden", "Sends aid to", "New Brill", 0)]
    assert workspace.load_facts("set") == workspace.load_facts("set/train.txt") == facts


def test_name_maps_are_skipped_for_named_facts(workspace, name_maps):
    workspace.write_file("Arden\tVisits\t1\t5\nDunn\tVisits\tArden\t6\n", "set/train.txt")
    assert workspace.load_facts("set") == [
        ("Arden", "Visits", "1", 5),
        ("Dunn", "Visits", "Arden", 6),
    ]


def test_id_missing_from_name_map_is_rejected(workspace, name_maps):
    workspace.write_file("0\t0\t1\t0\n", "set/train.txt")
    workspace.write_file("0\t0\t2\t1\n1\t0\t9\t1\n", "set/test.txt")
    message = workspace.get_load_error("set")
    assert "set/test.txt, line 2: the tail '9' is not an id in set/entity2id.txt" in message


@pytest.mark.parametrize(
    "line, expected_message", [("Brill\t0", "is both"), ("Brill", "is not a name")]
)
def test_malformed_name_map_is_rejected(workspace, line, expected_message):
    workspace.write_file(f"Arden\t0\n{line}\n", "set/entity2id.txt")
    workspace.write_file("0\t0\t0\t0\n", "set/train.txt")
    message = workspace.get_load_error("set")
    assert "set/entity2id.txt, line 2" in message and expected_message in message
