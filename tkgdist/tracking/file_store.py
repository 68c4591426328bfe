"""Keeping a run in MLflow's file store readable, since that store does not write atomically.

One empty or truncated file in one run makes `search_runs` fail for its whole experiment.
"""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tkgdist.storage.run_log import RunLog

KEY_TAG = "tkgdist.key"
MAX_PARAM_LENGTH = 500
_MIN_FREE_BYTES = 2**20


def get_store_directory(uri: str) -> Path | None:
    """Return the directory of a file store, or None for any other store."""
    if uri.startswith("file:"):
        return Path(url2pathname(urlsplit(uri).path))
    return Path(uri) if os.path.isabs(uri) else None


def check_free_space(store: Path) -> None:
    existing = next(path for path in (store, *store.parents) if path.exists())
    if shutil.disk_usage(existing).free < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(store))


def find_run_directory(store: Path, run_log: RunLog) -> Path | None:
    """Find the run without MLflow, which cannot read it if it is corrupt."""
    if run_log.run_id:
        return next(store.glob(f"*/{run_log.run_id}"), None)
    tags = store.glob(f"*/*/tags/{KEY_TAG}") if run_log.may_exist else ()
    return next((tag.parents[1] for tag in tags if tag.read_text() == run_log.key), None)


def repair_run(store: Path, run_log: RunLog) -> None:
    """Remove what a failed write left in the log's run. The next flush logs it again."""
    if (run := find_run_directory(store, run_log)) is None:
        return
    if not (run / "meta.yaml").read_bytes():
        shutil.rmtree(run)
        run_log.run_id = None
        return
    run_log.experiment_id, run_log.run_id = run.parent.name, run.name
    for metric in filter(Path.is_file, (run / "metrics").rglob("*")):
        content = metric.read_bytes()
        if not (valid_length := content.rfind(b"\n") + 1):
            metric.unlink()
        elif valid_length < len(content):
            os.truncate(metric, valid_length)
    for name, value in run_log.params.copy().items():
        with suppress(FileNotFoundError):
            stored, expected = (run / "params" / name).read_bytes(), value[:MAX_PARAM_LENGTH]
            if len(stored) < len(expected.encode()) and expected.encode().startswith(stored):
                (run / "params" / name).unlink()
