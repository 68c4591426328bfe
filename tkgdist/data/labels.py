"""Normalisation of labels, and their formatting in messages."""

import unicodedata

_MAX_EXCERPT_LENGTH = 100


def clean_label(text: str) -> str:
    """Return `text` as labels are stored: stripped, and in Unicode NFC."""
    return unicodedata.normalize("NFC", text.strip())


def format_excerpt(text: str) -> str:
    """Return `text` quoted, and truncated for a one-line message."""
    return repr(text if len(text) <= _MAX_EXCERPT_LENGTH else text[:_MAX_EXCERPT_LENGTH] + "...")
