"""The MLflow tags that identify the code of a run."""

import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tkgdist.version import __version__


@cache
def get_code_tags() -> dict[str, str]:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "ray", "numpy"))
    tags = {"tkgdist.version": __version__, "libraries": libraries}
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        process = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
        tags["mlflow.source.git.commit"] = process.stdout.strip()
    return tags
