"""Input over a limit is rejected with a message that gives the count and the limit."""

import gzip
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tkgdist.data import limits

ROLES = ["head", "relation", "tail", "time"]


def test_line_length_limit(workspace):
    longest_label = "x" * (limits.LINE_LENGTH.max_count - len(",r,b,2"))
    assert (
        workspace.load_graph(workspace.write_file(f"a,r,b,1\n{longest_label},r,b,2\n"))[1].entities
        == 3
    )
    message = workspace.get_load_error(workspace.write_file(f"a,r,b,1\n{longest_label}x,r,b,2\n"))
    assert (
        "line 2: at least 1,048,577 characters in one line, over the limit of 1,048,576" in message
    )


def test_file_size_limit(workspace):
    with open("sparse.csv", "wb") as file:
        file.truncate(limits.FILE_BYTES.max_count + 1)
    assert "8,589,934,593 bytes when decompressed, over the limit of" in workspace.get_load_error(
        "sparse.csv"
    )


def test_gzip_bomb_is_rejected(workspace):
    member = gzip.compress((b"x" * 1023 + b"\n") * 4096)
    assert "over the limit of 268,435,456" in workspace.get_load_error(
        workspace.write_file(member * 100)
    )


def test_row_count_limit(workspace):
    table = pa.table([pa.nulls(limits.ROWS.max_count + 1)] * 4, names=ROLES)
    assert "100,000,001 rows, over the limit of 100,000,000" in workspace.get_load_error(table)
    lines = gzip.compress(b"\n" * 2**20) * 100
    assert "rows, over the limit of 100,000,000" in workspace.get_load_error(
        workspace.write_file(lines)
    )


@pytest.mark.parametrize("limit_name", ["TIMESTAMPS", "ENTITIES"])
def test_distinct_value_limits(workspace, monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, replace(getattr(limits, limit_name), max_count=1000))
    values = np.arange(1001)
    table = pa.table([values] * 4, names=ROLES)
    assert workspace.load_graph(table.slice(1))[1].entities == 1000
    assert f"1,001 {limit_name.lower()}, over the limit of 1,000" in workspace.get_load_error(table)
