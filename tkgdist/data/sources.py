"""Classifying a source as a data set name, a URI or a local path, and formatting it."""

import os
import re

from tkgdist.utils.redaction import URI_SCHEME, redact_uri

DATASET_NAMES = ("demo", "icews14", "icews05-15")


def is_remote(source: object) -> bool:
    """Return whether `source` is a URI, such as s3://bucket/events."""
    return isinstance(source, str) and re.match(URI_SCHEME, source) is not None


def is_named(source: object) -> bool:
    """Return whether `source` names a built-in data set. An existing path takes precedence."""
    if not isinstance(source, str) or os.path.exists(source):
        return False
    return source in DATASET_NAMES or source.startswith("demo:")


def format_source(source: object) -> str:
    """Return the name of `source` in messages, without credentials."""
    return redact_uri(os.fspath(source)) if isinstance(source, str | os.PathLike) else "The table"
