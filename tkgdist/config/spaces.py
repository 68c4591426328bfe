"""Parsing and validating search spaces."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any, TypeAlias

from tkgdist.config.loader import Values, check_value
from tkgdist.config.options import check_count, check_target, check_variable_keys, read_definition
from tkgdist.errors import UserError

# By dotted key: {form: values}, which is also how a file may write it.
Space: TypeAlias = dict[str, dict[str, list[Any]]]

_RANGES = ("uniform", "loguniform")
_FORMS = ("grid", "choice", *_RANGES)
_DEFAULT_TRIALS, _MAX_TRIALS = 20, 10_000


def parse_search_options(
    space: Any, trials: int | None, target: float | None, prune: bool
) -> Values:
    check_count("--trials", trials, _MAX_TRIALS)
    check_target(target)
    definition = read_definition("buckets" if space is None else space, "space", "spaces")
    axes = {key: _check_axis(key, axis) for key, axis in _iter_axes(definition)}
    if not axes:
        raise UserError("The space is empty. Give lines such as `curriculum.buckets: [1, 2, 3]`.")
    check_variable_keys(axes, (), "A search")
    # These keys define the validation metric, so the trial with the easiest one would win.
    varied = [key for key, axis in axes.items() if any(len(v) > 1 for v in axis.values())]
    check_variable_keys(varied, ("data.", "evaluation."), "A search")
    if is_grid(axes):
        size = math.prod(len(axis["grid"]) for axis in axes.values())
        trials = min(trials or size, size)
        check_count("The grid's size", trials, _MAX_TRIALS)
    return {"space": axes, "trials": trials or _DEFAULT_TRIALS, "target": target, "prune": prune}


def _iter_axes(
    definition: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in definition.items():
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", {"grid": value if isinstance(value, list | tuple) else [value]}
        elif "." in f"{prefix}{key}".removeprefix("data.columns") or value.keys() & set(_FORMS):
            yield f"{prefix}{key}", dict(value)
        else:
            yield from _iter_axes(value, f"{prefix}{key}.")


def _check_axis(key: str, axis: dict[str, Any]) -> dict[str, list[Any]]:
    form, raw_values = next(iter(axis.items()), (None, None))
    if (
        len(axis) != 1
        or form not in _FORMS
        or not (isinstance(raw_values, list | tuple) and raw_values)
    ):
        raise UserError(
            f"In the space, {key} is {axis}. Give a list for a grid, {{choice: [A, B]}}, "
            "{uniform: [LOW, HIGH]} or {loguniform: [LOW, HIGH]}."
        )
    values = list(dict.fromkeys(check_value(key, value) for value in raw_values))
    if form in _RANGES:
        are_numbers = len(values) == 2 and all(type(value) in (int, float) for value in values)
        if not are_numbers or values[0] > values[1] or (form == "loguniform" and values[0] <= 0):
            positive = ", both above 0" if form == "loguniform" else ""
            raise UserError(f"The range of {key} must be [LOW, HIGH]{positive}, not {raw_values}.")
    return {str(form): values}


def is_grid(space: Space) -> bool:
    return all("grid" in axis for axis in space.values())


def list_grid_points(space: Space, count: int) -> list[Values]:
    points = islice(product(*(axis["grid"] for axis in space.values())), count)
    return [dict(zip(space, point, strict=True)) for point in points]


def list_boundary_points(space: Space) -> list[Values]:
    """Return one point for each choice and each end of a range, for validation."""
    return [{k: v} for k, axis in space.items() for values in axis.values() for v in values]
