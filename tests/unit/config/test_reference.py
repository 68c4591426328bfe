import pytest

from tkgdist.config.loader import KEYS
from tkgdist.config.reference import (
    END_MARKER,
    PAGE_PATH,
    START_MARKER,
    format_tables,
    replace_tables,
    update_page,
)


def test_page_is_current():
    page = PAGE_PATH.read_text(encoding="utf-8")
    assert page == replace_tables(page), "Run `python -m tkgdist.config.reference`."


def test_tables_list_each_key_once():
    rows = [line for line in format_tables().splitlines() if line.startswith("| `")]
    assert sorted(row.split("`")[1] for row in rows) == sorted(KEYS)


def test_update_replaces_only_text_between_markers(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(f"prefix\n{START_MARKER}\nstale\n{END_MARKER}\nsuffix\n")
    update_page(path)
    expected = f"prefix\n{START_MARKER}\n\n{format_tables()}\n\n{END_MARKER}\nsuffix\n"
    assert path.read_text(encoding="utf-8") == expected


@pytest.mark.parametrize("page", ["", START_MARKER, END_MARKER, END_MARKER + START_MARKER])
def test_missing_markers_are_rejected(page):
    with pytest.raises(ValueError, match="must contain"):
        replace_tables(page)
