"""The `ray.log` of a run, which is written as it grows so that a killed run has one."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tkgdist.storage.paths import StoragePath

LOG_FILE = "ray.log"
_HEADER = b"# The log of tkgdist, Ray and the workers.\n"
_UPLOAD_INTERVAL_SECONDS = 2


def is_foreign_log(directory: StoragePath) -> bool:
    """Return whether `directory` has a log file that tkgdist did not write."""
    return directory.contains(LOG_FILE) and not directory.read(LOG_FILE).startswith(_HEADER)


@contextmanager
def open_log_file(directory: StoragePath) -> Iterator[logging.Handler]:
    """Yield a handler that appends to a local file at once, or to an object store periodically."""
    handler, stopped = _LogFileHandler(directory), threading.Event()

    def upload_periodically() -> None:
        while not stopped.wait(_UPLOAD_INTERVAL_SECONDS):
            handler.write_pending()

    # Not `Handler.close`, which any library triggers when it calls `logging.config`.
    uploader = threading.Thread(target=upload_periodically, daemon=True)
    if directory.scheme:
        uploader.start()
    try:
        yield handler
    finally:
        stopped.set()
        if uploader.is_alive():
            uploader.join()
        handler.write_pending()


class _LogFileHandler(logging.Handler):
    def __init__(self, directory: StoragePath) -> None:
        super().__init__()
        self.directory = directory
        self._pending = [] if directory.contains(LOG_FILE) else [_HEADER]

    def emit(self, record: logging.LogRecord) -> None:
        self._pending.append(f"{self.format(record)}\n".encode(errors="replace"))
        if not self.directory.scheme:
            self.write_pending()

    def write_pending(self) -> None:
        with suppress(OSError):  # A full disk is reported where the run's results are written.
            if lines := self._pending.copy():
                self.directory.append(LOG_FILE, b"".join(lines))
                del self._pending[: len(lines)]
