"""A lock on a run directory, held through a heartbeat file that its driver keeps rewriting."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tkgdist.errors import UserError
from tkgdist.storage.paths import StoragePath

HEARTBEAT_FILE = "heartbeat.json"
_HEARTBEAT_SECONDS, _EXPIRY_SECONDS = 5, 25


@contextmanager
def acquire_run_lock(directory: StoragePath) -> Iterator[None]:
    """Hold the lock inside the block, or raise UserError if a live driver holds it."""
    host, pid, released = socket.gethostname(), os.getpid(), threading.Event()

    def write_heartbeat() -> None:
        directory.write_json(HEARTBEAT_FILE, {"host": host, "pid": pid, "time": time.time()})

    def write_heartbeats() -> None:
        while not released.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # A full disk is reported where the results are written.
                write_heartbeat()

    try:
        _check_unlocked(directory)
        write_heartbeat()
        # If two drivers start together, the later write wins and the other driver raises.
        time.sleep(0.1)
        _check_unlocked(directory, ignored_owner=(host, pid))
    except OSError as error:
        raise UserError(f"Cannot write to {directory}: {error}. Choose another --out.") from None
    thread = threading.Thread(target=write_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        with suppress(OSError):
            directory.delete(HEARTBEAT_FILE)


def _check_unlocked(directory: StoragePath, ignored_owner: tuple[str, int] | None = None) -> None:
    if not directory.contains(HEARTBEAT_FILE):
        return
    try:
        heartbeat = directory.read_json(HEARTBEAT_FILE)
        host, pid = heartbeat["host"], heartbeat["pid"]
        remaining_seconds = heartbeat["time"] + _EXPIRY_SECONDS - time.time()
    except (ValueError, KeyError, TypeError):
        file = directory / HEARTBEAT_FILE
        raise UserError(f"{file} is not a tkgdist file. Choose another --out.") from None
    if (host, pid) == ignored_owner or remaining_seconds <= 0:
        return
    if host == socket.gethostname() and not _is_running(pid):
        return
    raise UserError(
        f"The run {directory} is still alive, in process {pid} on {host}. "
        f"Stop that first. If it is dead, its heartbeat expires in {remaining_seconds:.0f} s."
    )


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
