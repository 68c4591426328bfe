"""Copying the modules of custom models and measures, for upload to a cluster."""

import os
import shutil
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from tkgdist.errors import UserError


def copy_modules(names: Iterable[str], target: Path) -> bool:
    """Copy the top-level module of each `module` or `module:Name`; return whether there was any.

    An installed package is skipped: it belongs on every node, with its dependencies.
    """
    target.mkdir(parents=True, exist_ok=True)
    for package in {name.partition(":")[0].partition(".")[0] for name in names} - {"tkgdist"}:
        imported = getattr(sys.modules.get(package), "__spec__", None)
        if not (spec := imported or PathFinder.find_spec(package, [*sys.path, os.getcwd()])):
            raise UserError(f"There is no module {package!r} here to upload to the cluster.")
        source = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
        if "site-packages" in source.parts:
            continue
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__", ".*")
            shutil.copytree(source, target / package, ignore=ignored)
        else:
            shutil.copy(source, target)
    return any(target.iterdir())
