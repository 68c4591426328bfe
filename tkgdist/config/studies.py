"""A study: named arms, each a few config values, and the budgets that they run at."""

from collections.abc import Mapping
from typing import Any

from tkgdist.config.loader import Values, check_value, flatten_values
from tkgdist.config.options import check_count, check_target, check_variable_keys, read_definition
from tkgdist.errors import UserError, make_unknown_name_error
from tkgdist.utils.text import slugify

_SECTIONS = ("arms", "budgets", "common", "test_each_budget")
_DEFAULT_SEEDS, _MAX_SEEDS = 3, 1000


def parse_study_options(
    study: Any, arms: Any, budgets: Any, seeds: int | None, target: float | None
) -> Values:
    check_count("--seeds", seeds, _MAX_SEEDS)
    check_target(target)
    if study is None:
        study = "curriculum" if arms is None else "causes"
    definition = read_definition(study, "study", "studies")
    if unknown := [section for section in definition if section not in _SECTIONS]:
        raise make_unknown_name_error("study section", str(unknown[0]), _SECTIONS)
    defined_arms = _parse_arms(definition)
    selected = list(defined_arms) if arms is None else _parse_list(arms)
    if unknown := [name for name in selected if name not in defined_arms]:
        raise make_unknown_name_error("arm", unknown[0], defined_arms)
    if not selected:
        raise UserError(f"--arms names no arm. Choose from: {', '.join(defined_arms)}.")
    fractions = _parse_budgets(definition.get("budgets", [1]) if budgets is None else budgets)
    each_budget = definition.get("test_each_budget", False)
    if not isinstance(each_budget, bool):
        raise UserError(f"A study's test_each_budget is true or false, not {each_budget!r}.")
    return {
        "study": {
            "arms": {name: defined_arms[name] for name in selected},
            "test_each_budget": each_budget,
        },
        "arms": None,
        "budgets": fractions,
        "seeds": seeds or _DEFAULT_SEEDS,
        "target": target,
    }


def _parse_arms(definition: dict[str, Any]) -> dict[str, Values]:
    raw_values, common = definition.get("arms"), definition.get("common") or {}
    parts = (
        [common, *raw_values.values()] if isinstance(raw_values, Mapping) and raw_values else [0]
    )
    if not all(isinstance(part, Mapping | None) for part in parts):
        raise UserError(
            "A study needs `arms:`, and under it a name and its config values on each line, "
            "such as `plain: {curriculum.buckets: 1}`."
        )
    arms = {}
    for name, overrides in definition["arms"].items():
        values = flatten_values(common) | flatten_values(overrides or {})
        check_variable_keys(values, ("seed", "resources.", "data.", "evaluation."), "An arm")
        arms[str(name)] = {key: check_value(key, value) for key, value in values.items()}
    if len({slugify(name).lower() for name in arms} - {""}) < len(arms):
        raise UserError("The names of arms must differ in their ASCII letters or digits.")
    return arms


def _parse_list(raw_values: Any) -> list[str]:
    parts = raw_values if isinstance(raw_values, list | tuple) else str(raw_values).split(",")
    return list(dict.fromkeys(filter(None, (str(part).strip() for part in parts))))


def _parse_budgets(budgets: Any) -> list[float]:
    """Return the sorted budgets with 1, since the target and the test metrics come from it."""
    try:
        fractions = sorted({1.0, *map(float, _parse_list(budgets))})
    except ValueError:
        fractions = [0.0]
    if not all(0 < share <= 1 for share in fractions):
        raise UserError(
            f"Budgets are fractions of train.epochs, such as 0.3,0.6,1, not {budgets!r}."
        )
    return fractions
