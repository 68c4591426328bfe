"""The plots of a search or a comparison, as PNG files."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tkgdist.experiments.results import RunOutcome

_TIME_LABEL = "training and difficulty scoring (seconds)"
_MRR_LABEL = "best validation MRR"
_MAX_CURVES = 10
_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Series:
    """An arm or a trial. `budgets` has its finished runs by epochs, and then by seed."""

    name: str
    buckets: int
    budgets: dict[float, list[RunOutcome]]

    @property
    def runs(self) -> list[RunOutcome]:
        return self.budgets[max(self.budgets)]


def draw_plots(series: Sequence[Series], target: float | None, title: str) -> dict[str, bytes]:
    """Return PNG files by name, with the first ten series, and the stages of the first with any."""
    series = [line for line in series if line.budgets]
    if not series:
        return {}
    curves = series[:_MAX_CURVES]
    curriculum = next((line for line in curves if line.buckets > 1), None)
    with matplotlib.rc_context(_STYLE):
        figures = {
            "mrr_by_seconds.png": _plot_convergence(
                curves, curriculum, target, "seconds", _TIME_LABEL
            ),
            "mrr_by_epochs.png": _plot_convergence(curves, curriculum, target, "epoch", "epochs"),
            "buckets.png": _plot_buckets(series),
        }
        if any(len(line.budgets) > 1 for line in curves):
            figures["budgets.png"] = _plot_budgets(curves, target)
        if curriculum and curriculum.runs[0].result["stages"][0]["difficulty"]:
            figures["difficulty.png"] = _plot_difficulty(curriculum)
        return {name: _encode_png(figure, title) for name, figure in figures.items()}


def _make_figure(columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    return figure, figure.subplots(ncols=columns)


def _encode_png(figure: Figure, title: str) -> bytes:
    figure.suptitle(title)
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return file.getvalue()


def _add_legend(axes: Any, target: float | None) -> None:
    if target is not None:
        axes.axhline(target, color="black", linestyle="--", lw=1, label=f"target, {target:.4f}")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _plot_convergence(
    series: Sequence[Series], curriculum: Series | None, target: float | None, key: str, label: str
) -> Figure:
    figure, axes = _make_figure()
    for index, line in enumerate(series):
        for seed, run in enumerate(line.runs):
            points = [(record[key], record["valid_mrr"]) for record in run.curve]
            name = None if seed else line.name
            axes.plot(*np.transpose(points), ".-", color=f"C{index}", lw=1.2, label=name)
    if curriculum:
        ends = list(
            {record["stage"]: record[key] for record in curriculum.runs[0].history}.values()
        )
        style = {"color": f"C{series.index(curriculum)}", "linestyle": ":", "lw": 1}
        for index, end in enumerate(ends[:-1]):
            axes.axvline(end, **style, label=None if index else f"stage ends, {curriculum.name}")
    axes.set(xlabel=label, ylabel="validation MRR (one line per run)", xlim=(0, None))
    _add_legend(axes, target)
    return figure


def _plot_budgets(series: Sequence[Series], target: float | None) -> Figure:
    figure, axes = _make_figure()
    for line in series:
        by_budget = [runs for _, runs in sorted(line.budgets.items())]
        seconds = [np.array([run.seconds for run in runs]).mean() for runs in by_budget]
        scores = [np.array([run.get_metric("valid") for run in runs]) for runs in by_budget]
        means = np.array([np.mean(by_seed) for by_seed in scores])
        errors = [means - [min(s) for s in scores], [max(s) for s in scores] - means]
        axes.errorbar(seconds, means, np.abs(errors), marker="o", capsize=3, label=line.name)
    axes.set(xlabel=f"{_TIME_LABEL}, one point per budget", ylabel=f"{_MRR_LABEL} (mean and range)")
    _add_legend(axes, target)
    return figure


def _plot_buckets(series: Sequence[Series]) -> Figure:
    figure, (accuracy, time) = _make_figure(columns=2)
    for index, line in enumerate(series):
        has_label = index < _MAX_CURVES
        style = {"color": f"C{index}" if has_label else "silver", "zorder": 2 + has_label}
        label = line.name if has_label else "other trials" if index == _MAX_CURVES else None
        buckets = [line.buckets] * len(line.runs)
        accuracy.scatter(buckets, [run.get_metric("valid") for run in line.runs], **style)
        time.scatter(buckets, [run.seconds for run in line.runs], **style, label=label)
    for axes, label in [(accuracy, _MRR_LABEL), (time, _TIME_LABEL)]:
        axes.set(xlabel="buckets (1 is plain training)", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    time.set_ylim(0, time.get_ylim()[1] * 1.05)
    _add_legend(time, None)
    return figure


def _plot_difficulty(series: Series) -> Figure:
    figure, axes = _make_figure()
    quantiles = ("whislo", "q1", "med", "q3", "whishi")
    stages = series.runs[0].result["stages"]
    boxes = [dict(zip(quantiles, stage["difficulty"], strict=True)) for stage in stages]
    artists = axes.bxp(boxes, showfliers=False, patch_artist=True, boxprops={"facecolor": "C9"})
    for part, label in [("boxes", "middle half"), ("medians", "median"), ("whiskers", "range")]:
        artists[part][0].set_label(label)
    axes.set(xlabel=f"stage, {series.name}", ylabel="difficulty of the facts it admits (no unit)")
    _add_legend(axes, None)
    return figure
