"""Progress on stderr: bars on a terminal, and periodic log lines elsewhere."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO

from rich.console import Console
from rich.file_proxy import FileProxy
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from tkgdist.utils.logs import log_to_console
from tkgdist.utils.redaction import escape_controls

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 15


class ProgressDisplay:
    def __init__(self, stream: IO[str]) -> None:
        console = Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._log_time = time.monotonic()

    @contextmanager
    def show(self) -> Iterator[None]:
        """Draw the bars inside the block, with log lines printed above them."""
        if self._bars.disable:
            yield
            return
        with log_to_console() as handler, self._bars:
            stream = handler.setStream(FileProxy(self._bars.console, handler.stream))
            try:
                yield
            finally:
                handler.setStream(stream)

    def update(self, name: str, completed: float, total: float, status: str) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(
                escape_controls(name), True, total, int(completed), status=status
            )
        self._bars.update(self._tasks[name], completed=completed, status=status)
        if self._bars.disable and time.monotonic() - self._log_time >= _LOG_INTERVAL_SECONDS:
            self._log_time = time.monotonic()
            seconds = next(t.time_remaining for t in self._bars.tasks if t.id == self._tasks[name])
            logger.info(
                f"{name}: {status}" + (f", {timedelta(seconds=seconds)} left" if seconds else "")
            )

    def remove(self, name: str) -> None:
        if name in self._tasks:
            self._bars.remove_task(self._tasks.pop(name))
