"""Directories, globs, URIs, data set names and downloads."""

import gzip
import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tkgdist.data.named import BENCHMARKS, get_benchmark_directory
from tkgdist.data.sources import is_named, is_remote
from tkgdist.synthetic import generate_graph
from tkgdist.utils.redaction import redact

SPLIT_TEXTS = {"train": "a\tr\tb\t1\nb\tr\tc\t3\n", "valid": "a\tr\tc\t2\n", "test": "c\tr\ta\t1\n"}
SPLIT_SIZES = {"train": 2, "valid": 1, "test": 1}


def write_splits(workspace, *names):
    for name, text in zip(names, SPLIT_TEXTS.values(), strict=True):
        workspace.write_file(gzip.compress(text.encode()) if name.endswith(".gz") else text, name)


@pytest.mark.parametrize(
    "names",
    [
        ["train", "dev", "test"],
        ["train.txt.gz", "valid.data", "TEST.CSV"],
        ["set_2014_train.txt", "set_2014_valid.txt", "set_2014_test.txt"],
        ["train/part-0.csv", "valid/part-0.csv", "test/part-0.csv"],
    ],
)
def test_split_files_are_found_by_name(workspace, names):
    write_splits(workspace, *(f"set/{name}" for name in names))
    workspace.write_file("x\ty\tz\t1\n", "set/latest.txt")
    for source in ["set", "set/", "set/*", Path("set").absolute().as_uri()]:
        _, report = workspace.load_graph(source)
        assert (report.facts, report.notes) == (SPLIT_SIZES, ["Not read: latest.txt."])


def test_part_files_are_concatenated(workspace, events):
    for name in ["README.md", "_SUCCESS", ".hidden.csv"]:
        workspace.write_file("not facts", f"parts/{name}")
    workspace.write_file(events[:200].write_csv(), "parts/a.csv")
    workspace.write_file(events[200:400].write_csv(has_header=False), "parts/year=2021/b.csv")
    events[400:].write_parquet("parts/c.parquet")
    assert (
        workspace.load_graph("parts")[1].fingerprint == workspace.load_graph(events)[1].fingerprint
    )
    first_part_fingerprint = workspace.load_graph(events[:200])[1].fingerprint
    assert workspace.load_graph("parts/*.csv")[1].fingerprint == first_part_fingerprint
    assert (
        workspace.load_graph("parts/**/*.csv")[1].fingerprint
        == workspace.load_graph(events[:400])[1].fingerprint
    )


@pytest.mark.parametrize(
    "names, expected_message",
    [
        ([], "No files found at set"),
        (["photo.png"], "holds no CSV, TSV or Parquet files"),
        (["test.txt"], "has test.txt but no train file"),
        (["a_train.txt", "b_train.txt"], "several train files"),
    ],
)
def test_invalid_directories_are_rejected(workspace, names, expected_message):
    for name in names:
        workspace.write_file(SPLIT_TEXTS["train"], f"set/{name}")
    assert expected_message in workspace.get_load_error("set")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("at s3://key:se/cr@et@bucket/a.csv?token=x now", "at s3://bucket/a.csv now"),
        ("s3://key:se?cret@bucket/a.csv", "s3://***"),
        ("me@home/what?.csv", "me@home/what?.csv"),
        ("s3://bucket/team@example.com/a.csv", "s3://bucket/team@example.com/a.csv"),
        ("s3://key:secret@bucket/team@example.com/a.csv?x=1", "s3://bucket/team@example.com/a.csv"),
        ("s3://key:123/secret@bucket/a.csv", "s3://bucket/a.csv"),
        ("http://host:5000/@team", "http://host:5000/@team"),
        ("http://[::1]:5000/@team?token=a@b", "http://[::1]:5000/@team"),
        ("postgresql://me:12/secret@host:5432/runs", "postgresql://host:5432/runs"),
        ("postgresql://host:5432/runs?user=me@work", "postgresql://host:5432/runs"),
        ("exceeded with url: /?token=secret/api/2.0 (Caused", "exceeded with url: / (Caused"),
    ],
)
def test_redact_removes_credentials(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "uri", ["odd://user:hunter2@host/a.csv?key=hunter2", "odd://user:hunter2 hunter2@host/[a"]
)
def test_error_messages_omit_credentials(workspace, uri):
    message = workspace.get_load_error(uri)
    assert "Cannot open odd://host/" in message and "hunter2" not in message


def test_report_omits_credentials(workspace):
    uri = workspace.write_file(SPLIT_TEXTS["train"]).absolute().as_uri()
    _, report = workspace.load_graph(f"{uri}?key=hunter2")
    assert report.source == uri and "hunter2" not in str(report)


def test_existing_path_takes_precedence_over_dataset_name(workspace):
    assert is_named("demo") and is_named("demo:days=9") and not is_named("events.csv")
    assert is_remote("s3://bucket/a") and not is_remote("demo:days=9")
    workspace.write_file(SPLIT_TEXTS["train"], "demo")
    assert workspace.load_graph("demo")[1].entities == 3


def test_demo_matches_generated_graph_and_ignores_columns(workspace):
    _, report = workspace.load_graph(
        "demo:facts=2000,entities=30,days=50,seed=3", columns={"time": "Day"}
    )
    assert report.fingerprint == generate_graph(2000, 30, 50, 3).fingerprint
    assert "Did you mean 'facts'?" in workspace.get_load_error("demo:fact=9")
    assert "Give an integer from 2 to" in workspace.get_load_error("demo:entities=-1")


def test_benchmark_is_read_from_data_directory(workspace, monkeypatch):
    write_splits(workspace, *(f"store/icews14/{split}.txt.gz" for split in SPLIT_TEXTS))
    monkeypatch.setenv("TKGDIST_DATA", "store")
    assert workspace.load_graph("icews14")[1].facts == SPLIT_SIZES


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(workspace, monkeypatch):
    """A loopback server with synthetic rows under the file names of ICEWS14."""
    write_splits(workspace, *(f"mirror/icews14/icews_2014_{split}.txt" for split in SPLIT_TEXTS))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory="mirror"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("TKGDIST_MIRROR", f"http://me:hunter2@127.0.0.1:{server.server_port}")
    monkeypatch.setenv("TKGDIST_CACHE", "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TKGDIST_DATA", raising=False)
    yield
    server.shutdown()
    server.server_close()


def test_benchmark_is_downloaded_once_and_prints_terms(workspace, mirror, capsys):
    digests = {
        split: hashlib.sha256(text.encode()).hexdigest() for split, text in SPLIT_TEXTS.items()
    }
    benchmark = replace(BENCHMARKS["icews14"], sha256=digests)
    directory = get_benchmark_directory(benchmark)
    captured = capsys.readouterr()
    assert "research and education only" in captured.err and "doi:10.7910/DVN/28075" in captured.err
    assert captured.out == "" and "hunter2" not in captured.err

    workspace.write_file("damaged", "cache/icews14/test.txt")
    assert workspace.load_graph(get_benchmark_directory(benchmark))[1].facts == SPLIT_SIZES
    assert [path.read_text() for path in directory.glob("test.txt.*.bak")] == ["damaged"]
    assert "It is kept as test.txt." in capsys.readouterr().err
    shutil.rmtree("mirror")
    assert get_benchmark_directory(benchmark) == directory
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "name, expected_message", [("icews14", "checksum"), ("icews05-15", "HTTP 404")]
)
def test_corrupt_or_missing_download_is_rejected(workspace, mirror, name, expected_message):
    message = workspace.get_load_error(name)
    assert expected_message in message and "$TKGDIST_DATA" in message and "hunter2" not in message
    assert list(Path("cache", name).iterdir()) == []
