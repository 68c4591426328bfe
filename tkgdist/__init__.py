"""Distributed curriculum training of temporal knowledge graph models."""

from tkgdist.api import compare, difficulty, inspect, load, resume, train, tune
from tkgdist.errors import RunError, UserError
from tkgdist.version import __version__

__all__ = [
    "RunError",
    "UserError",
    "__version__",
    "compare",
    "difficulty",
    "inspect",
    "load",
    "resume",
    "train",
    "tune",
]
