"""The file names in a run directory, and the location of a new one."""

import os
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path
from uuid import uuid4

from tkgdist.errors import UserError
from tkgdist.storage.paths import StoragePath
from tkgdist.utils.text import slugify

# `run.json` is written first, and `result.json` last.
SPEC_FILE, RESULT_FILE, FAILURE_FILE = "run.json", "result.json", "failure.json"
CONFIG_FILE, HISTORY_FILE, RUN_LOG_FILE = "config.yaml", "history.json", "journal.json"
HELD_OUT_FILE = "held_out.safetensors"
TRIALS_FILE, BEST_CONFIG_FILE = "trials.json", "best.yaml"
SUMMARY_CSV_FILE, SUMMARY_MARKDOWN_FILE = "summary.csv", "summary.md"
CHILDREN_DIRECTORY = "children"  # the runs of a search or a comparison

# A directory that contains any of these holds a run.
RUN_FILES = (
    SPEC_FILE,
    CONFIG_FILE,
    RESULT_FILE,
    HISTORY_FILE,
    RUN_LOG_FILE,
    CHILDREN_DIRECTORY,
    "model",
    "checkpoints",
)
_PLOTS = ("mrr_by_seconds", "mrr_by_epochs", "buckets", "budgets", "difficulty")
_SUMMARY_FILES = (SUMMARY_CSV_FILE, SUMMARY_MARKDOWN_FILE, *(f"{name}.png" for name in _PLOTS))
# What each command writes besides RUN_FILES and its log.
OUTPUT_FILES = {
    "train": (HELD_OUT_FILE,),
    "tune": (TRIALS_FILE, BEST_CONFIG_FILE, *_SUMMARY_FILES),
    "compare": _SUMMARY_FILES,
}


def check_absent(directory: StoragePath, names: Iterable[str], hint: str) -> None:
    """Raise UserError with `hint` if one of the files `names` exists in `directory`."""
    if existing := [name for name in names if directory.contains(name)]:
        raise UserError(f"{directory / existing[0]} exists, and would be overwritten. {hint}")


def is_in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def enter_durable_directory() -> AbstractContextManager[None]:
    """In a Ray job, whose working directory is temporary, change to $TKGDIST_HOME."""
    if not is_in_ray_job():
        return nullcontext()
    home = Path(os.environ.get("TKGDIST_HOME") or "~/tkgdist").expanduser()
    home.mkdir(parents=True, exist_ok=True)
    return chdir(home)


def make_run_name(label: str) -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{slugify(label)}-{uuid4().hex[:4]}"
