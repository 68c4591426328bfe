"""Text helpers."""

import re


def slugify(text: str) -> str:
    """Return text that is valid in a directory name and in an MLflow metric name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60]
