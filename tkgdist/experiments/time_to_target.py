"""The time to a target MRR, and whether the seeds show a difference between arms."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from tkgdist.training.state import Record

_SIGNIFICANCE_LEVEL = 0.05


class TimeToTarget(NamedTuple):
    seconds: float
    epochs: float


def find_time_to_target(
    curves: Iterable[Iterable[Record]], target_mrr: float
) -> TimeToTarget | None:
    """Return the earliest record with valid_mrr >= target_mrr in any of `curves`, or None."""
    records = (record for curve in curves for record in curve if record["valid_mrr"] >= target_mrr)
    return min(
        (TimeToTarget(record["seconds"], record["epoch"]) for record in records), default=None
    )


def compute_mean_and_sd(values: list[float | None]) -> tuple[float | None, float | None]:
    """Return the mean and the sample standard deviation, or no mean if any value is None."""
    numbers = [value for value in values if value is not None]
    if len(numbers) < len(values):
        return None, None
    return fmean(numbers), stdev(numbers) if len(numbers) > 1 else None


@dataclass(frozen=True)
class ArmTimings:
    name: str
    seconds_to_target: list[float | None]  # by seed
    total_seconds: list[float]

    @property
    def miss_count(self) -> int:
        return self.seconds_to_target.count(None)

    @property
    def lower_bounds(self) -> list[float]:
        """The seconds to target, with a miss counted as its run's whole time."""
        return [
            s or total for s, total in zip(self.seconds_to_target, self.total_seconds, strict=True)
        ]

    def __str__(self) -> str:
        if self.miss_count:
            seed_count = len(self.total_seconds)
            return f"{self.name}, which missed it on {self.miss_count} of {seed_count} seeds"
        return f"{self.name}, at {fmean(self.lower_bounds):.1f} s"


def format_conclusion(arms: list[ArmTimings], target_mrr: float) -> str:
    """Return one sentence, which names a winner only if it is ahead of every other arm."""
    best, *others = sorted(arms, key=lambda arm: (arm.miss_count, fmean(arm.lower_bounds)))
    target, seconds = f"validation MRR {target_mrr:.4f}", fmean(best.lower_bounds)
    if best.miss_count:
        return f"No arm reached {target} on every seed, so none has won."
    if not others:
        return f"{best.name} reached {target} in {seconds:.1f} s."
    if len(best.total_seconds) == 1:
        return (
            f"One seed cannot tell the arms apart: {best.name} reached {target} first, in "
            f"{seconds:.1f} s, before {str(others[0]).replace(' on 1 of 1 seeds', '')}."
        )
    if tied := [other for other in others if not _is_significantly_faster(best, other)]:
        return (
            f"The seeds cannot tell the arms apart: {best.name} reached {target} in "
            f"{seconds:.1f} s, not clearly before {tied[0]}."
        )
    saving = 1 - seconds / (fmean(others[0].lower_bounds) or seconds)
    margin = "ahead of" if others[0].miss_count else f"{saving:.0%} less time than"
    return f"{best.name} won: it reached {target} in {seconds:.1f} s, {margin} {others[0]}."


def _is_significantly_faster(arm: ArmTimings, other: ArmTimings) -> bool:
    from scipy.stats import ttest_ind

    if other.miss_count == len(other.total_seconds):
        return True
    statistic, p_value = ttest_ind(arm.lower_bounds, other.lower_bounds, equal_var=False)
    return statistic < 0 and p_value < _SIGNIFICANCE_LEVEL
