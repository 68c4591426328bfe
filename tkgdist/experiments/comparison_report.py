"""The tables, plots and result of a finished comparison."""

from statistics import fmean
from typing import Any, NamedTuple

from tkgdist.errors import RunError
from tkgdist.evaluation.baseline import get_baseline_warnings
from tkgdist.experiments.context import ExperimentContext
from tkgdist.experiments.results import RunOutcome
from tkgdist.experiments.run import Run
from tkgdist.experiments.summary import Summary, Table, format_number
from tkgdist.experiments.time_to_target import (
    ArmTimings,
    compute_mean_and_sd,
    find_time_to_target,
    format_conclusion,
)
from tkgdist.storage.run_log import RunLog
from tkgdist.utils.text import slugify

_TARGET_FRACTION = 0.995
_METRICS = {"hits_at_1": "Hits@1", "hits_at_3": "Hits@3", "hits_at_10": "Hits@10", "mrr": "MRR"}


class RunKey(NamedTuple):
    arm: str
    seed: int
    budget: float


class ComparisonReport:
    def __init__(self, runs: dict[RunKey, Run], options: dict[str, Any], seeds: list[int]) -> None:
        self.runs, self.options, self.seeds = runs, options, seeds
        self.arms, self.budgets = list(options["study"]["arms"]), options["budgets"]

    def publish(self, context: ExperimentContext, run_log: RunLog) -> None:
        from tkgdist.experiments import plots

        target = self.options["target"] or self._compute_target()
        arms = {arm: self._build_arm_result(arm, target) for arm in self.arms}
        rows = [_aggregate_seeds(arm, result) for arm, result in arms.items()]
        results = (outcome.result for arm in arms for outcome in self._get_outcomes(arm))
        baseline: Any = next(filter(None, (result.get("baseline") for result in results)), None)
        run_log.log_metrics({"target_mrr": target})
        run_log.log_metrics(baseline or {}, prefix="baseline_")
        series, warnings = [], list[str]()
        for row in rows:
            arm, config = row["arm"], self.runs[RunKey(row["arm"], self.seeds[0], 1.0)].spec.config
            run_log.log_metrics(
                {k: v for k, v in row.items() if k != "arm"}, prefix=f"{slugify(arm)}."
            )
            finished = {
                b: [o for o in self._get_outcomes(arm, b) if o.is_finished] for b in self.budgets
            }
            series.append(
                plots.Series(
                    arm, config.curriculum.buckets, {b: o for b, o in finished.items() if o}
                )
            )
            if baseline and row["test_mrr"] is not None:
                for warning in get_baseline_warnings(
                    config.model.name, {"mrr": row["test_mrr"]}, baseline
                ):
                    warnings.append(f"Arm {arm}: {warning}")
        budget_rows, tables = self._build_budget_rows(), [self._format_arm_table(rows, baseline)]
        if len(self.budgets) > 1:
            split = "test" if self.options["study"]["test_each_budget"] else "valid"
            tables.append([_format_budget_row(row, split) for row in budget_rows])
        timings = [
            ArmTimings(a, r["seconds_to_target"], [s or 0.0 for s in r["seconds"]])
            for a, r in arms.items()
        ]
        files = plots.draw_plots(series, target, context.name)
        result = {"target_mrr": target, "seeds": self.seeds, "arms": arms, "budgets": budget_rows}
        summary = Summary(rows, tables, format_conclusion(timings, target), files)
        summary.publish(context, run_log, result | {"baseline": baseline, "warnings": warnings})

    def _get_outcomes(self, arm: str, budget: float = 1.0) -> list[RunOutcome]:
        """Return the outcomes by seed."""
        outcomes = (self.runs[RunKey(arm, seed, budget)].outcome for seed in self.seeds)
        return [outcome for outcome in outcomes if outcome]

    def _compute_target(self) -> float:
        arm = "plain" if "plain" in self.arms else self.arms[0]
        outcomes = self._get_outcomes(arm)
        if scores := [mrr for outcome in outcomes if (mrr := outcome.get_metric("valid"))]:
            return _TARGET_FRACTION * fmean(scores)
        raise RunError(f"The arm {arm}, which sets the target, failed. {outcomes[0].cause}")

    def _build_arm_result(self, arm: str, target: float) -> dict[str, Any]:
        full = self._get_outcomes(arm)
        by_seed = zip(*(self._get_outcomes(arm, budget) for budget in self.budgets), strict=True)
        times = [
            find_time_to_target([o.curve for o in runs if o.is_finished], target)
            for runs in by_seed
        ]
        activities = ("scoring", "startup", "evaluate")
        return {
            **{f"test_{name}": [run.get_metric("test", name) for run in full] for name in _METRICS},
            "valid_mrr": [run.get_metric("valid") for run in full],
            "seconds": [run.seconds for run in full],
            "epochs_to_target": [time and time.epochs for time in times],
            "seconds_to_target": [time and time.seconds for time in times],
            **{f"{a}_seconds": [run.get_metric("seconds", a) for run in full] for a in activities},
            "runs": [str(self.runs[RunKey(arm, seed, 1.0)].directory) for seed in self.seeds],
        }

    def _build_budget_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "arm": arm,
                "budget": budget,
                "epochs": self.runs[RunKey(arm, self.seeds[0], budget)].spec.config.train.epochs,
                "valid": [run.result.get("valid") for run in self._get_outcomes(arm, budget)],
                "test": [run.result.get("test") for run in self._get_outcomes(arm, budget)],
                "seconds": [run.seconds for run in self._get_outcomes(arm, budget)],
            }
            for budget in self.budgets
            for arm in self.arms
        ]

    def _format_arm_table(self, rows: list[dict[str, Any]], baseline: Any) -> Table:
        """With one column per arm, the table fits a terminal."""
        columns = {row["arm"]: _format_arm_column(row, len(self.seeds)) for row in rows}
        if baseline:
            columns["count baseline"] = {
                f"test {v}": format_number(baseline[k], 4) for k, v in _METRICS.items()
            }
        titles = columns[self.arms[0]]
        return [
            {"": title} | {k: column.get(title, "") for k, column in columns.items()}
            for title in titles
        ]


def _aggregate_seeds(arm: str, result: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {"arm": arm, "misses": result["seconds_to_target"].count(None)}
    for name, values in result.items():
        if name != "runs":
            row[name], row[f"{name}_sd"] = compute_mean_and_sd(values)
    return row


def _format_arm_column(row: dict[str, Any], seed_count: int) -> dict[str, str]:
    def format_cell(name: str, digits: int) -> str:
        if row["misses"] and name.endswith("_to_target"):
            return f"missed {row['misses']} of {seed_count}"
        return format_number(row[name], digits, row[f"{name}_sd"], missing="failed")

    return {
        **{f"test {title}": format_cell(f"test_{name}", 4) for name, title in _METRICS.items()},
        "epochs to target": format_cell("epochs_to_target", 1),
        "seconds to target": format_cell("seconds_to_target", 1),
        "total seconds": format_cell("seconds", 1),
        "start-up seconds (not timed)": format_number(row["startup_seconds"], 1),
        "evaluation seconds (not timed)": format_number(row["evaluate_seconds"], 1),
    }


def _format_budget_row(row: dict[str, Any], split: str) -> dict[str, str]:
    def format_cell(values: list[float | None], digits: int) -> str:
        mean, sd = compute_mean_and_sd(values)
        return format_number(mean, digits, sd, missing="failed")

    cells = {"arm": row["arm"], "epochs": f"{row['epochs']:.4g}"}
    for name, title in _METRICS.items():
        cells[f"{split} {title}"] = format_cell(
            [metrics and metrics[name] for metrics in row[split]], 4
        )
    return cells | {"seconds": format_cell(row["seconds"], 1)}
