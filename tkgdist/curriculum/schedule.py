"""Temperature and pacing: the division of the epoch budget into stages."""

import math
from dataclasses import dataclass

from tkgdist.config.schema import CurriculumSettings
from tkgdist.curriculum.measures import find_measure
from tkgdist.errors import UserError


@dataclass(frozen=True)
class Stage:
    number: int  # 0 is the warm-up
    fact_count: int  # the number of admitted facts, those of earlier stages included
    sample_count: int  # facts seen during the stage, repeats included
    temperature: float
    radius_fraction: float

    @property
    def passes(self) -> float:
        return self.sample_count / self.fact_count


def compute_temperature(stage_number: int, settings: CurriculumSettings) -> float:
    """Eq. 5: a half cosine from `temperature_min` at stage 0 to `temperature_max` at the last."""
    low, high, buckets = settings.temperature_min, settings.temperature_max, settings.buckets
    angle = math.pi * (1 + min(stage_number, buckets) / buckets)
    return low + (high - low) * (1 + math.cos(angle)) / 2


def compute_passes(epochs: float, settings: CurriculumSettings) -> list[float]:
    """Eq. 8: return each stage's passes, with p_min and x solved from `epochs` by Eq. 13."""
    buckets = settings.buckets
    growth = settings.growth if settings.pacing == "growing" else 0.0
    min_passes = epochs / ((buckets + 1) / 2 * (1 + (2 * buckets - 2) * growth / 3))
    return [min_passes * (1 + index * growth) for index in range(buckets)]


def get_warmup_epochs(epochs: float, settings: CurriculumSettings) -> float:
    """Return the warm-up's part of the budget `epochs`: 0 unless the measure reads embeddings."""
    if settings.buckets == 1 or not find_measure(settings.difficulty).reads_embeddings:
        return 0.0
    if settings.warmup == "auto":
        return min(1.0, epochs / 2)
    if settings.warmup >= epochs:
        raise UserError(
            f"curriculum.warmup ({settings.warmup:g}) must be less than train.epochs ({epochs:g})."
        )
    return settings.warmup


def plan_stages(fact_count: int, epochs: float, settings: CurriculumSettings) -> list[Stage]:
    """Return the warm-up, if any, followed by one stage per bucket.

    Args:
        fact_count: The number of training facts.
        epochs: The budget. The stages' `sample_count` values sum to `epochs * fact_count`, rounded.
        settings: The `curriculum` section of the config.
    """
    buckets = settings.buckets
    if buckets > fact_count:
        raise UserError(
            f"curriculum.buckets is {buckets}, but there are only {fact_count} training facts. "
            "Use fewer buckets."
        )
    withholds_facts = find_measure(settings.difficulty).withholds_facts
    uses_temperature = settings.temperature and buckets > 1

    def get_temperature(number: int) -> float:
        return compute_temperature(number, settings) if uses_temperature else 1.0

    warmup_epochs = get_warmup_epochs(epochs, settings)
    warmup_samples = round(warmup_epochs * fact_count)
    warmup_stage = Stage(0, fact_count, warmup_samples, get_temperature(1), 1.0)
    stages = [warmup_stage] if warmup_samples else []
    remaining_samples = max(1, round(epochs * fact_count)) - warmup_samples
    for number, passes in enumerate(compute_passes(epochs - warmup_epochs, settings), start=1):
        cumulative_count = fact_count * number // buckets
        if number == buckets:
            sample_count = remaining_samples
        else:
            sample_count = min(remaining_samples, round(passes * cumulative_count))
        remaining_samples -= sample_count
        admitted_count = cumulative_count if withholds_facts else fact_count
        radius_fraction = 1 - get_temperature(number - 1) if uses_temperature else 1.0  # Eq. 4
        stages.append(
            Stage(number, admitted_count, sample_count, get_temperature(number), radius_fraction)
        )
    return stages
