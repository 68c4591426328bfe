"""Generates the key tables of docs/configuration.md from the schema.

Run `python -m tkgdist.config.reference` in a checkout after changing the schema.
"""

from dataclasses import Field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from tkgdist.config.loader import KEYS

PAGE_PATH = Path(__file__).parents[2] / "docs" / "configuration.md"
START_MARKER = "<!-- BEGIN GENERATED: python -m tkgdist.config.reference -->"
END_MARKER = "<!-- END GENERATED -->"

_TABLE_HEADER = "| Key | Default | Meaning |\n|---|---|---|"


def format_tables() -> str:
    """Return a Markdown table of the top-level keys, then a heading and a table per section."""
    keys = sorted(KEYS, key=lambda key: "." in key)
    blocks = []
    for section, section_keys in groupby(keys, key=_get_section):
        if section:
            blocks.append(f"### {section}")
        rows = [_format_row(key, KEYS[key]) for key in section_keys]
        blocks.append("\n".join([_TABLE_HEADER, *rows]))
    return "\n\n".join(blocks)


def replace_tables(page: str) -> str:
    """Return `page` with the current tables between START_MARKER and END_MARKER."""
    prefix, _, remainder = page.partition(START_MARKER)
    _, end_marker, suffix = remainder.partition(END_MARKER)
    if not end_marker:
        raise ValueError(f"The page must contain {START_MARKER!r}, followed by {END_MARKER!r}.")
    return f"{prefix}{START_MARKER}\n\n{format_tables()}\n\n{END_MARKER}{suffix}"


def update_page(path: Path) -> None:
    """Rewrite the generated part of the Markdown file at `path`."""
    path.write_text(replace_tables(path.read_text(encoding="utf-8")), encoding="utf-8")


def _get_section(key: str) -> str:
    return key.partition(".")[0] if "." in key else ""


def _format_row(key: str, field: Field[Any]) -> str:
    description = field.metadata["help"]
    if get_origin(field.type) is Literal:
        description += f" One of {', '.join(map(_format_value, get_args(field.type)))}."
    return f"| `{key}` | {_format_value(field.default)} | {description} |"


def _format_value(value: Any) -> str:
    """Return `value` in YAML syntax, as inline code."""
    if value is None:
        return "`null`"
    if isinstance(value, bool):
        return "`true`" if value else "`false`"
    return f"`{value:g}`" if isinstance(value, float) else f"`{value}`"


if __name__ == "__main__":
    update_page(PAGE_PATH)
