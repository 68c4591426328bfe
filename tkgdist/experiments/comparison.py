"""`tkgdist compare`: every arm, seed and budget in turn, on the same workers."""

import logging

from tkgdist.cluster.specs import RunSpec, TrialSpec
from tkgdist.cluster.tuner import run_single_trial
from tkgdist.config.loader import update_config
from tkgdist.config.options import get_validation_schedule
from tkgdist.config.schema import Config
from tkgdist.errors import UserError
from tkgdist.experiments.comparison_report import ComparisonReport, RunKey
from tkgdist.experiments.context import ExperimentContext
from tkgdist.experiments.run import Run
from tkgdist.experiments.spec import ExperimentSpec
from tkgdist.storage.run_directory import CHILDREN_DIRECTORY
from tkgdist.utils.text import slugify

logger = logging.getLogger(__name__)


class Comparison:
    def __init__(self, spec: ExperimentSpec) -> None:
        self.spec, options, config = spec, spec.options, spec.resolve_config()
        self.arms, self.budgets = options["study"]["arms"], options["budgets"]
        self.test_each_budget = options["study"]["test_each_budget"]
        self.seeds, names = [config.seed + i for i in range(options["seeds"])], list(self.arms)
        # The arms alternate, and rotate by seed, so that a drift in speed affects all alike.
        keys = [
            RunKey(arm, seed, budget)
            for seed in self.seeds
            for budget in self.budgets
            for arm in names[seed % len(names) :] + names[: seed % len(names)]
        ]
        self.run_configs = {key: self._resolve_config(key, config) for key in keys}
        self.configs = list(self.run_configs.values())
        if self.arms.get("curriculum") == {} and config.curriculum.buckets == 1:
            raise UserError(
                "This config has one bucket, so its curriculum is plain training. "
                "Add --set curriculum.buckets=2."
            )

    def _resolve_config(self, key: RunKey, base: Config) -> Config:
        config = self.spec.resolve_config(self.arms[key.arm] | get_validation_schedule(base))
        return update_config(
            config, {"seed": key.seed, "train.epochs": config.train.epochs * key.budget}
        )

    def execute(self, context: ExperimentContext) -> None:
        run_log, base, runs = context.start_parent_run(), context.spec.resolve_config(), {}
        resources = context.cluster.resources.allocate_workers(base)
        for (arm, seed, budget), config in self.run_configs.items():
            config = update_config(config, {"resources.workers": resources.worker_count})
            test, graph = budget == 1 or self.test_each_budget, context.graphs.get_graph(config)
            runs[RunKey(arm, seed, budget)] = Run(
                context,
                context.directory / CHILDREN_DIRECTORY / f"{slugify(arm)}-seed{seed}-x{budget}",
                f"{arm}, seed {seed}, {config.train.epochs:.4g} epochs",
                RunSpec(graph, config, "train_and_test" if test else "train", timed=True),
                resources,
                run_log,
                tags={"arm": arm, "budget": f"{budget:g}"},
            )
        if pending := [run for run in runs.values() if not run.is_done]:
            logger.info(f"{len(pending)} of {len(runs)} runs to do, one at a time.")
            run_single_trial(context.cluster, base.resources, TrialSpec(resources, pending))
        ComparisonReport(runs, self.spec.options, self.seeds).publish(context, run_log)
