"""The handlers of the `tkgdist` logger, and the one filter that every record passes."""

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from tkgdist.utils.redaction import escape_controls, redact

_LOGGER = logging.getLogger("tkgdist")
# What Ray, its workers and other libraries print.
_OUTPUT_LOGGER = logging.getLogger("tkgdist.output")
# Their messages quote labels, which may be URLs, and redact their own URIs.
_LABEL_LOGGERS = ("tkgdist.data", "tkgdist.inference")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def _sanitise_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if not record.name.startswith(_LABEL_LOGGERS):
        message = redact(_COLOUR_CODE.sub("", message))
    record.msg, record.args = escape_controls(message, multiline=True), None
    return True


class _ConsoleHandler(logging.StreamHandler):
    pass


@contextmanager
def _attach_handler(logger: logging.Logger, handler: logging.Handler) -> Iterator[None]:
    level, propagate = logger.level, logger.propagate
    handler.addFilter(_sanitise_record)
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def log_to_console() -> Iterator[logging.StreamHandler]:
    """Send records to stderr inside the block. A nested block reuses the outer handler."""
    with ExitStack() as stack:
        handler = next((h for h in _LOGGER.handlers if isinstance(h, _ConsoleHandler)), None)
        if handler is None:
            stack.enter_context(_attach_handler(_LOGGER, handler := _ConsoleHandler(sys.stderr)))
        yield handler


@contextmanager
def log_to_file(file_handler: logging.Handler, verbose: bool) -> Iterator[None]:
    """Send records, stdout and stderr to `file_handler`; with `verbose`, to the console too."""
    with ExitStack() as stack:
        console_handler = stack.enter_context(log_to_console())
        stack.enter_context(_attach_handler(_LOGGER, file_handler))
        for handler in [file_handler, console_handler] if verbose else [file_handler]:
            stack.enter_context(_attach_handler(_OUTPUT_LOGGER, handler))
        stream: Any = _LoggingStream()
        stack.enter_context(redirect_stdout(stream))
        stack.enter_context(redirect_stderr(stream))
        yield


class _LoggingStream(io.TextIOBase):
    def write(self, text: str) -> int:
        if text.strip():
            _OUTPUT_LOGGER.info(text.rstrip("\n"))
        return len(text)
