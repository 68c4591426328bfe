"""The option checks that searches and comparisons share."""

from collections.abc import Iterable, Mapping
from typing import Any

from tkgdist.config.loader import PRESETS, Values, read_yaml
from tkgdist.config.schema import Config
from tkgdist.errors import UserError

_TIMED_VALIDATION_COUNT = 10


def read_definition(source: Any, description: str, directory: str) -> dict[str, Any]:
    """Return a mapping, the YAML file at a path, or the file of that name in `directory`."""
    if isinstance(source, Mapping):
        return dict(source)
    return read_yaml(source, description, PRESETS.parent / directory)


def check_variable_keys(keys: Iterable[str], fixed_prefixes: tuple[str, ...], owner: str) -> None:
    for key in keys:
        if key.startswith(("dataset", "refit", "tracking.", *fixed_prefixes)):
            raise UserError(f"{owner} cannot vary {key}: all runs share it. Give it with --set.")


def check_count(option: str, count: int | None, max_count: int) -> None:
    if count is not None and not 1 <= count <= max_count:
        raise UserError(f"{option} must be from 1 to {max_count:,}, not {count}.")


def check_target(target: float | None) -> None:
    if target is not None and not 0 < target <= 1:
        raise UserError(f"--target is a validation MRR, above 0 and at most 1, not {target}.")


def get_validation_schedule(config: Config) -> Values:
    """Return the value with which timed runs validate at the same epochs, at any budget."""
    every, epochs = config.evaluation.every, config.train.epochs
    return {"evaluation.every": epochs / _TIMED_VALIDATION_COUNT if every == "auto" else every}
