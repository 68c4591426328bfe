"""The errors that are reported to users without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from tkgdist.utils.redaction import redact

_MAX_LISTED_NAMES = 16


class UserError(ValueError):
    """Invalid input. The message states the cause and how to fix it."""


class RunError(RuntimeError):
    """A failure of a started run that a retry with the same config would repeat."""


def describe_error(error: BaseException) -> str:
    """Return the redacted message of `error`, prefixed with its type if it is unexpected."""
    if isinstance(error, UserError):
        return str(error)  # URIs are redacted at the raise site; labels must not be altered.
    prefix = "" if isinstance(error, RunError) else f"{type(error).__name__}: "
    return redact(f"{prefix}{error}")


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> UserError:
    """Return an error that suggests the closest valid name, and lists a short set of them.

    Args:
        category: What `name` identifies, such as "model".
        name: The unknown name.
        valid_names: The names that exist.
    """
    names = sorted(valid_names)
    message = f"Unknown {category} {redact(name)!r}."
    if matches := get_close_matches(name, names, n=1):
        message += f" Did you mean {matches[0]!r}?"
    if len(names) <= _MAX_LISTED_NAMES:
        message += f" Choose from: {', '.join(names)}."
    return UserError(message)
