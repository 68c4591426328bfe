"""Parsing of CSV and TSV files: separators, quoting, encodings and malformed rows."""

import csv
import gzip
import io

import pytest

FACTS = [
    ("Arden", "Arrest, detain", "Brill", "2014-01-31"),
    ("Brill", "Visits", 'The "Red" Bloc', "2014-02-01"),
    ("Córin", "Visits", "Arden", "2014-03-15"),
]
HEADER = ("head", "relation", "tail", "time")


def format_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


CSV = format_csv([HEADER, *FACTS])
TSV = "".join("\t".join(fact) + "\n" for fact in FACTS)
FILE_VARIANTS = {
    "csv": CSV,
    "no header": format_csv(FACTS),
    "unquoted tsv": TSV,
    "quoted tsv": format_csv(FACTS, delimiter="\t"),
    "all quoted": format_csv([HEADER, *FACTS], quoting=csv.QUOTE_ALL),
    "semicolons": format_csv([HEADER, *FACTS], delimiter=";"),
    "byte-order mark before a header": "\ufeff" + CSV,
    "byte-order mark before a label": "\ufeff" + TSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": TSV.replace("\n", "\r"),
    "no final line end": CSV.rstrip(),
    "empty rows": "\n" + CSV.replace("\n", "\n\n  \n,,,\n,\n"),
    "padded cells": TSV.replace("\t", " \t\u00a0"),
    "padding outside quotes": CSV.replace(',"', ', "').replace('",', '" ,'),
    "trailing separators": TSV.replace("\n", "\t\n"),
    "title": "Events of 2014, by day\n\n" + CSV,
    "title in a spreadsheet": "Events,,,\nExported,2015-01-01,,\n" + CSV,
    "decomposed accents": CSV.replace("ó", "o\u0301"),
    "gzip": gzip.compress(CSV.encode(), mtime=0),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_same_facts(workspace, variant):
    assert workspace.load_facts(workspace.write_file(FILE_VARIANTS[variant])) == FACTS


@pytest.mark.parametrize("separator", ",;\t")
def test_null_like_and_numeric_labels_stay_distinct(workspace, separator):
    labels = ["NA", "nan", "null", "None", "007", "7", "7.0", "#N/A", "true", "#1", "a", "A"]
    text = "".join(separator.join([label, "NA", "0", "2014-01-01\n"]) for label in labels)
    graph, _ = workspace.load_graph(workspace.write_file(text))
    assert (graph.entities, graph.relations) == (sorted([*labels, "0"]), ["NA"])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("label", ['"Open', '"Red" Bloc', 'Six "', '"A" and "B"', '"'])
def test_unmatched_quote_is_part_of_label(workspace, separator, label):
    facts = sorted([(label, "r", "b", 1), ("c", "r", "d", 2), ("e", "r", "f", 3)])
    text = "".join(separator.join(map(str, fact)) + "\n" for fact in facts)
    assert workspace.load_facts(workspace.write_file(text)) == facts


def test_unmatched_quote_does_not_pair_with_later_quoted_cell(workspace):
    facts = workspace.load_facts(workspace.write_file('"Open,r,b,1\nc,"Arrest, detain",d,2\n'))
    assert facts == [('"Open', "r", "b", 1), ("c", "Arrest, detain", "d", 2)]


def test_unmatched_quotes_spanning_rows_are_rejected(workspace):
    path = workspace.write_file('x,r,y,0\n"Open,r,b,1\nc,r,d,2\nClose",r,f,3\n')
    message = workspace.get_load_error(path)
    assert "events.csv, line 2" in message and "data.quotes=false" in message
    assert len(workspace.load_facts(path, quotes=False)) == 4


def test_tsv_quotes_are_literal_by_default(workspace):
    path = workspace.write_file('"Red"\tr\tRed\t1\n')
    assert workspace.load_facts(path) == [('"Red"', "r", "Red", 1)]
    assert workspace.load_facts(path, quotes=True) == [("Red", "r", "Red", 1)]


@pytest.mark.parametrize("row, cell_count", [("c,r,2014-01-02", 3), ("c,r,d,2014-01-02,more", 5)])
def test_ragged_row_error_gives_line_number(workspace, row, cell_count):
    message = workspace.get_load_error(
        workspace.write_file(f"{CSV}\n\n{row}\n{format_csv(FACTS)}"), incomplete="drop"
    )
    assert f"events.csv, line 7: expected 4 cells but found {cell_count} in {row!r}" in message


@pytest.mark.parametrize("last_row", ["c,r,d,never,", "c,r"])
def test_line_numbers_count_blank_lines_and_quoted_newlines(workspace, last_row):
    text = f'head,relation,tail,time,note\n\n \na,r,b,2014-01-01,"one,\ntwo"\n{last_row}\n'
    assert "events.csv, line 6: " in workspace.get_load_error(workspace.write_file(text))


def test_title_without_header_is_reported(workspace):
    message = workspace.get_load_error(workspace.write_file("Events of 2014\n" + TSV))
    assert "line 1" in message and "title" in message


def test_empty_cells_are_rejected_or_dropped_and_counted(workspace):
    path = workspace.write_file(CSV + "Dunn,Visits, ,2014-04-01\n,Warns,Elm,someday\n")
    message = workspace.get_load_error(path)
    assert "events.csv, line 5: the tail is empty in 'Dunn, Visits, , 2014-04-01'" in message
    assert "2 of 5" in message and "data.incomplete=drop" in message
    _, report = workspace.load_graph(path, incomplete="drop")
    assert (report.removed["incomplete"], report.entities, report.relations) == (2, 4, 2)
    assert workspace.load_facts(path, incomplete="drop") == FACTS


def test_row_with_only_unmapped_cell_is_incomplete(workspace):
    text = "head,relation,tail,time,note\na,r,b,1,\n,,,,total\n"
    assert "line 3: the head is empty" in workspace.get_load_error(workspace.write_file(text))


@pytest.mark.parametrize("encoding, line_number", [("cp1252", 4), ("utf-16", 1)])
def test_non_utf8_file_requires_encoding_setting(workspace, encoding, line_number):
    path = workspace.write_file(CSV.encode(encoding))
    message = workspace.get_load_error(path)
    assert f"events.csv, line {line_number}: the byte" in message and "data.encoding" in message
    assert workspace.load_facts(path, encoding=encoding) == FACTS


@pytest.mark.parametrize(
    "content, expected_message",
    [
        ("", "has no rows"),
        ("head,relation,tail,time", "has no rows"),
        ("a b c 2014-01-01\n", "commas, semicolons or tabs"),
        (TSV.encode("utf-16-le").replace(b"\xf3", b"o"), "data.encoding"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and no more", "Cannot read events.csv"),
        (gzip.compress(CSV.encode(), mtime=0)[:-12], "Cannot read events.csv"),
    ],
)
def test_files_without_readable_facts_are_rejected(workspace, content, expected_message):
    assert expected_message in workspace.get_load_error(workspace.write_file(content))


def test_unknown_encoding_is_rejected(workspace):
    assert "Unknown encoding 'klingon'" in workspace.get_load_error(
        workspace.write_file(CSV), encoding="klingon"
    )


def test_padded_title_without_header_is_reported(workspace):
    assert "If it is a title" in workspace.get_load_error(
        workspace.write_file("Report,,,\na,r,b,1\nb,r,c,2\n")
    )


def test_quoted_tab_error_suggests_quotes_setting(workspace):
    source = workspace.write_file('a\tr\t"b\tc"\t1\na\tr\tb\t2\n')
    assert "data.quotes=true" in workspace.get_load_error(source)
    assert workspace.load_facts(source, quotes=True) == [("a", "r", "b", 2), ("a", "r", "b\tc", 1)]
