"""The function that each Ray Train worker runs."""

import time
import traceback
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

import ray
import torch
from ray.air import session
from ray.exceptions import RayError
from ray.train.torch import get_device

from tkgdist.cluster.checkpoint_store import Upload
from tkgdist.cluster.connection import prestart_workers
from tkgdist.cluster.resources import WorkerResources
from tkgdist.cluster.scoring import RayDataScorer
from tkgdist.cluster.specs import RunSpec, WorkerReport, compute_objective
from tkgdist.curriculum.assignment import get_scored_stages
from tkgdist.curriculum.measures import find_measure
from tkgdist.curriculum.schedule import plan_stages
from tkgdist.errors import RunError, UserError, describe_error
from tkgdist.graph import Graph
from tkgdist.models import MODELS
from tkgdist.synthetic import generate_graph
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.gpu_support import get_gpu_error
from tkgdist.training.refit import fit_refit_backoff
from tkgdist.training.state import Checkpoint, Record, TrainerCallback, TrainingOutput
from tkgdist.training.trainer import Trainer, build_training_graph
from tkgdist.utils.host import configure_process, get_processor_name

_REPORT_INTERVAL_SECONDS = 1.0


def train_loop_per_worker(loop_config: dict[str, Any]) -> None:
    """Execute the trial's remaining runs. `loop_config["trial"]` is set by `TrialScheduler`."""
    store, resources, specs, is_local = ray.get(loop_config["trial"])
    first_index, checkpoint = ray.get(store.get_resume_state.remote(session.get_trial_id()))
    context = DistributedContext(get_device(), session.get_world_rank(), session.get_world_size())
    configure_process(resources.cpus_per_worker)
    worker = _Worker(context, resources, is_local)
    for index in range(first_index, len(specs)):
        callback = _ReportingCallback(store, context, index, specs[index])
        try:
            worker.execute_run(specs[index], checkpoint if index == first_index else None, callback)
        except Exception as error:
            if isinstance(error, RayError) or context.is_communication_error(error):
                raise  # Tune restarts the trial, which resumes from its last checkpoint.
            traceback.print_exc()
            callback.upload(describe_error(error))
            if not (context.is_single_process or isinstance(error, RunError)):
                raise  # The other ranks may be blocked in a collective.
            callback.history.clear()
        # Without `done`, Train and Tune each wait 1 s for an error. A cluster needs that exit.
        callback.report(done=is_local and index == len(specs) - 1)
    if first_index == len(specs):
        session.report({"objective": 0.0})


class _ReportingCallback(TrainerCallback):
    def __init__(
        self, store: Any, context: DistributedContext, run_index: int, spec: RunSpec
    ) -> None:
        self.store, self.context, self.run_index, self.spec = store, context, run_index, spec
        self.saves_checkpoints = spec.mode != "assign_stages"
        # Saving slows the following steps, which would penalise a timed run with more stages.
        self.saves_at_stage_end = not spec.timed
        self.history: list[Record] = []
        self.hardware, self._position, self._report_time = "", (0.0, 0), 0.0
        self._unreported: list[Record] = []
        self._has_upload = False

    def on_record(self, record: Record) -> None:
        self.history.append(record)
        self._unreported.append(record)

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.upload(checkpoint)

    def on_progress(self, epoch: float, stage_number: int) -> None:
        self._position = epoch, stage_number
        # `session.report` is a barrier and a round trip to the driver, so reports are batched.
        if self.context.run_on_rank_zero(self._should_report):
            self.report()

    def _should_report(self) -> bool:
        has_validation = any("valid_mrr" in record for record in self._unreported)
        is_due = time.monotonic() - self._report_time >= _REPORT_INTERVAL_SECONDS
        return self._has_upload or has_validation or is_due

    def upload(self, content: Checkpoint | TrainingOutput | str) -> None:
        ray.get(
            self.store.put_upload.remote(session.get_trial_id(), Upload(self.run_index, content))
        )
        self._has_upload = True

    def report(self, done: bool = False) -> None:
        report = WorkerReport(
            objective=compute_objective(self.history, self.spec.target_mrr),
            run_index=self.run_index,
            hardware=self.hardware,
            epoch=self._position[0],
            stage_number=self._position[1],
            records=self._unreported,
            has_upload=self._has_upload,
        )
        session.report({**report, "done": done})
        self._unreported, self._has_upload, self._report_time = [], False, time.monotonic()


class _Worker:
    def __init__(
        self, context: DistributedContext, resources: WorkerResources, is_local: bool
    ) -> None:
        self.context, self.resources, self.is_local = context, resources, is_local
        self._warm_models: set[Any] = set()

    def execute_run(
        self, spec: RunSpec, checkpoint: Checkpoint | None, callback: _ReportingCallback
    ) -> None:
        config, graph, context = spec.config, ray.get(spec.graph), self.context
        callback.hardware = self._select_device()
        actor_count = self.resources.get_scorer_count(config, len(graph.train))
        scorer = RayDataScorer(build_training_graph(graph, config), actor_count, spec.timed)
        scoring = self._start_scoring(scorer, spec, checkpoint) if context.rank == 0 else []
        self._run_warmup_steps(spec, graph)
        trainer = Trainer(graph, config, context, scorer, callback)
        if checkpoint:
            trainer.load_state_dict(checkpoint)
            callback.history += checkpoint.state.history
        context.run_on_rank_zero(lambda: bool(wait(scoring)))
        callback.report()
        if spec.mode == "assign_stages":
            columns = {
                "stage": trainer.assign_stages().fact_stages,
                "difficulty": scorer.difficulty,
            }
            output = TrainingOutput(columns, trainer.summarise(None, None), [])
        else:
            output = trainer.run(test=spec.mode == "train_and_test")
        if config.refit and spec.mode != "assign_stages":
            del trainer  # The pilot run needs its memory.
            start_time = time.perf_counter()
            output.summary["backoff"] = fit_refit_backoff(graph, config, context)
            output.summary["seconds"]["evaluate"] += time.perf_counter() - start_time
        if context.rank == 0:
            callback.upload(output)

    def _select_device(self) -> str:
        """Return the name of the processor that trains."""
        if not self.resources.use_gpu:
            return get_processor_name()
        if gpu_error := get_gpu_error():
            raise UserError(gpu_error)
        torch.cuda.set_device(self.context.device)
        return torch.cuda.get_device_name()

    def _start_scoring(
        self, scorer: RayDataScorer, spec: RunSpec, checkpoint: Checkpoint | None
    ) -> list[Any]:
        """Begin what can overlap the trainer's start-up, and return the futures to wait for."""
        settings, last_scored = (
            spec.config.curriculum,
            checkpoint.state.last_scored_stage if checkpoint else 0,
        )
        stages = plan_stages(len(scorer.graph.facts), spec.config.train.epochs, settings)
        if not any(
            stage.number > last_scored for stage in get_scored_stages(stages, settings.difficulty)
        ):
            return []
        if not find_measure(settings.difficulty).reads_embeddings:
            return [scorer.prefetch()]
        # A cluster kills idle processes within a second, and a timed run must have its CPUs.
        if self.is_local and not spec.timed:
            prestart_workers(scorer.actor_count, RayDataScorer.__module__)
        return []

    def _run_warmup_steps(self, spec: RunSpec, graph: Graph) -> None:
        """Take a few discarded steps, so that no run's clock includes compilation."""
        config = spec.config
        # A custom model may need the real graph, whose cost is justified only for a timed run.
        if config.model in self._warm_models or not (spec.timed or config.model.name in MODELS):
            return
        graph = graph if spec.timed else generate_graph(facts=300, entities=20, days=20)
        epochs = min(1.0, 4 * config.train.batch_size / len(graph.train))
        short_config = replace(
            config,
            train=replace(config.train, epochs=epochs, learning_rate=1e-6),
            curriculum=replace(config.curriculum, buckets=1),
            evaluation=replace(config.evaluation, every=epochs, valid_facts=8),
        )
        Trainer(graph, short_config, self.context).run(test=False)
        self._warm_models.add(config.model)
