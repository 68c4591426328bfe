"""Config resolution. It is outside `config` because model defaults require importing torch."""

from collections.abc import Mapping
from typing import Any

from tkgdist.config.loader import build_settings, check_values
from tkgdist.config.schema import Config
from tkgdist.curriculum.measures import find_measure
from tkgdist.errors import UserError
from tkgdist.models import find_model


def resolve_config(values: Mapping[str, Any]) -> Config:
    """Return the config of `values`, with the model's and then the schema's defaults filled in."""
    overrides = check_values(values)
    defaults = find_model(overrides.get("model.name", Config().model.name)).defaults
    config = build_settings(Config, check_values(defaults) | overrides)
    find_measure(config.curriculum.difficulty)
    low, high = config.curriculum.temperature_min, config.curriculum.temperature_max
    if low > high:
        raise UserError(
            f"curriculum.temperature_min ({low:g}) must not be above "
            f"curriculum.temperature_max ({high:g})."
        )
    return config
