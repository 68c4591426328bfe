"""The training loop over the curriculum's stages. It imports no Ray."""

import time
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tkgdist.config.schema import TrainerConfig
from tkgdist.curriculum.assignment import DifficultyScorer, StageAssignment, get_scored_stages
from tkgdist.curriculum.measures import find_measure
from tkgdist.curriculum.neighbourhoods import Sphere, TrainingGraph
from tkgdist.curriculum.schedule import Stage, plan_stages
from tkgdist.errors import RunError
from tkgdist.evaluation.evaluator import Metrics
from tkgdist.graph import TIME, Graph
from tkgdist.models import Model, build_model
from tkgdist.models.backoff import BackoffParameters
from tkgdist.models.core_initializer import CoreNeighbourInitializer
from tkgdist.training.batches import BatchBuilder
from tkgdist.training.distributed import DistributedContext
from tkgdist.training.sampler import Pass, StageSampler
from tkgdist.training.state import (
    Checkpoint,
    Record,
    TrainerCallback,
    TrainingOutput,
    TrainingSummary,
    TrainState,
)
from tkgdist.training.train_step import TrainStep
from tkgdist.training.validator import Validator
from tkgdist.utils.arrays import Array

_LOSS_RECORD_COUNT = 50
_AUTO_VALIDATION_COUNT = 5
# Batches are built, and losses are copied to the host, for this many steps at a time.
_STEP_CHUNK_SIZE = {"cpu": 32, "cuda": 256}


def build_training_graph(graph: Graph, config: TrainerConfig) -> TrainingGraph:
    counts = len(graph.entities), len(graph.relations)
    return TrainingGraph(graph.train, *counts, config.curriculum, config.seed)


def build_sphere(graph: TrainingGraph, model: Model, radius_fraction: float) -> Sphere | None:
    """Return the sphere of the current embeddings, or None if the measure does not read it."""
    if not find_measure(graph.settings.difficulty).reads_embeddings:
        return None
    return graph.build_sphere(model.static_vectors().detach().cpu().numpy(), radius_fraction)


class Trainer:
    """Trains one model on `graph`. Every rank of `context` runs one, with the same arguments."""

    def __init__(
        self,
        graph: Graph,
        config: TrainerConfig,
        context: DistributedContext | None = None,
        scorer: DifficultyScorer | None = None,
        callback: TrainerCallback | None = None,
    ) -> None:
        self.graph, self.config = graph, config
        self.context = context = context or DistributedContext()
        self.scorer = scorer or DifficultyScorer(build_training_graph(graph, config))
        self.callback = callback or TrainerCallback()
        self.stages = plan_stages(len(graph.train), config.train.epochs, config.curriculum)
        self.budget = sum(stage.sample_count for stage in self.stages)
        self.model = build_model(graph, config.model, config.seed).to(context.device)
        self.train_step = TrainStep(self.model, config.train, context)
        self.batch_builder = BatchBuilder(graph, config, context)
        self.validator = Validator(self.model, graph, config, context)
        self.ticks = self.model.ticks(self.batch_builder.facts[:, TIME]).cpu().numpy()
        self.assignment = StageAssignment.from_single_stage(len(graph.train))
        self.state = TrainState(samples_by_worker=[0] * context.world_size)
        self.best_weights: dict[str, Tensor] = {}
        every = config.evaluation.every
        interval = (
            self.budget / _AUTO_VALIDATION_COUNT if every == "auto" else every * len(graph.train)
        )
        self.validation_interval = max(interval, 1.0)
        self._checkpoint_time = time.monotonic()

    @property
    def epoch(self) -> float:
        return self.state.samples_seen / len(self.graph.train)

    def run(self, test: bool = True) -> TrainingOutput:
        """Train to the end of the budget, and return the best weights with their metrics."""
        state = self.state
        self._checkpoint_time = time.monotonic()
        while state.stage_index < len(self.stages):
            self._score_current_stage()
            self._train_current_stage()
        if self.best_weights:
            self.model.load_state_dict(self.best_weights)
        if state.best_backoff:
            self.model.backoff_parameters = BackoffParameters(**state.best_backoff)
        with state.measure_time("evaluate"):
            metrics = self.validator.test() if test and len(self.graph.test) else (None, None)
        weights = _to_arrays(self.model.state_dict())
        return TrainingOutput(weights, self.summarise(*metrics), state.history)

    def assign_stages(self) -> StageAssignment:
        """Train only until every fact has its final stage, and return the assignment."""
        self._score_current_stage()
        while self.get_unscored_stages():
            self._train_current_stage()
            self._score_current_stage()
        return self.assignment

    def get_unscored_stages(self) -> list[Stage]:
        stages = get_scored_stages(self.stages, self.config.curriculum.difficulty)
        return [stage for stage in stages if stage.number > self.state.last_scored_stage]

    def state_dict(self) -> Checkpoint:
        return Checkpoint(
            deepcopy(self.state),
            _to_arrays(self.model.state_dict()),
            _to_arrays(self.best_weights),
            _to_arrays(self.train_step.get_optimizer_state()),
            self.assignment.fact_stages.copy(),
            deepcopy(self.assignment.stage_statistics),
        )

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        self.state = state = deepcopy(checkpoint.state)
        state.samples_by_worker += [0] * (self.context.world_size - len(state.samples_by_worker))
        statistics = deepcopy(checkpoint.stage_statistics)
        self.assignment = StageAssignment(checkpoint.fact_stages.copy(), statistics)
        self.best_weights = self._copy_weights() if checkpoint.best_weights else {}
        for tensors, arrays in [
            (self.model.state_dict(), checkpoint.weights),
            (self.best_weights, checkpoint.best_weights),
            (self.train_step.get_optimizer_state(), checkpoint.optimizer_state),
        ]:
            for name, tensor in tensors.items():
                tensor.copy_(torch.tensor(arrays[name]))

    def _score_current_stage(self) -> None:
        stages = self.stages[self.state.stage_index :]
        if stages[0] not in self.get_unscored_stages():
            return

        def assign() -> tuple[StageAssignment, float]:
            sphere = build_sphere(self.scorer.graph, self.model, stages[0].radius_fraction)
            difficulty = self.scorer.score(self.assignment.get_pending_ids(stages[0]), sphere)
            self.assignment.assign(stages, difficulty, self.scorer.graph)
            if sphere:
                self.assignment.stage_statistics[str(stages[0].number)]["radius"] = sphere.radius
            return self.assignment, self.scorer.pop_excluded_seconds()

        with self.state.measure_time("scoring"):
            self.assignment, excluded_seconds = self.context.run_on_rank_zero(assign)
        self.state.seconds["scoring"] -= excluded_seconds
        self.state.last_scored_stage = stages[0].number

    def _train_current_stage(self) -> None:
        state, stage = self.state, self.stages[self.state.stage_index]
        with state.measure_time("train"):
            admitted_ids = self.assignment.get_admitted_ids(stage)
            sampler = StageSampler(stage, admitted_ids, self.ticks, self.config)
            self.batch_builder.admit(admitted_ids)
            self.train_step.start_stage(stage.temperature, sampler.batch_size)
        while state.pass_index < len(sampler):
            with state.measure_time("train"):
                current_pass = sampler[state.pass_index]
            if not state.history and not state.step:
                with state.measure_time("evaluate"):
                    self._log_initial_state(stage, current_pass)
            is_last_pass, step_count = state.pass_index == len(sampler) - 1, len(
                current_pass.groups
            )
            while state.pass_step < step_count:
                start = state.samples_seen
                with state.measure_time("train"):
                    self._train_step_chunk(current_pass)
                validate = self._should_validate(start, state.samples_seen)
                is_stage_end = is_last_pass and state.pass_step == step_count
                if validate or is_stage_end or self._should_log(start, state.samples_seen):
                    self._log_interval(stage, validate or state.samples_seen == self.budget)
                if self._should_reinitialise(start, state.samples_seen):
                    with state.measure_time("train"):
                        self._reinitialise_rare_entities()
                self._checkpoint_and_notify(stage, force=False)
            state.pass_index, state.pass_step = state.pass_index + 1, 0
        state.stage_index, state.pass_index = state.stage_index + 1, 0
        self._checkpoint_and_notify(stage, force=self.callback.saves_at_stage_end)

    def _train_step_chunk(self, current_pass: Pass) -> None:
        """Take steps up to the next record, validation or reinitialisation, or a full chunk."""
        state, settings, first = self.state, self.config.train, self.state.pass_step
        sizes = current_pass.groups.sizes[
            first : first + _STEP_CHUNK_SIZE[self.context.device.type]
        ]
        samples_seen = state.samples_seen + np.concatenate([[0], np.cumsum(sizes.sum(axis=1))])
        predicates = self._should_log, self._should_validate, self._should_reinitialise
        is_boundary = np.any(
            [test(state.samples_seen, samples_seen) for test in predicates], axis=0
        )
        step_count = int(is_boundary.argmax()) if is_boundary.any() else len(sizes)

        self.model.train()
        losses = torch.empty(step_count, device=self.context.device)
        batches = self.batch_builder.build(
            *current_pass.get_steps(first, first + step_count), state.step
        )
        for index, batch in enumerate(batches):
            step, progress_fraction = state.step + index, float(samples_seen[index] / self.budget)
            self._seed_dropout(step)
            learning_rate = settings.get_learning_rate(progress_fraction)
            penalty_fraction = settings.get_penalty_fraction(progress_fraction)
            losses[index] = self.train_step(batch, learning_rate, step, penalty_fraction)
        totals = self.context.all_reduce_sum(losses).cpu().numpy()
        if not np.isfinite(totals).all():
            step = state.step + int(np.isfinite(totals).argmin()) + 1
            raise RunError(
                f"The loss became NaN or infinite at step {step}. Lower train.learning_rate."
            )
        state.unreported_loss += float(totals.sum(dtype=np.float64))
        state.pass_step, state.step = first + step_count, state.step + step_count
        state.samples_seen = int(samples_seen[step_count])
        for rank in range(self.context.world_size):
            local_slice = self.context.get_local_slice(sizes.shape[1], rank)
            state.samples_by_worker[rank] += int(sizes[:step_count, local_slice].sum())

    def _seed_dropout(self, step: int) -> None:
        # The CPU generator keeps only 32 bits of its seed, so the parts are hashed, not packed.
        seed = hash((self.config.seed, step, self.context.rank)) % 2**63
        if self.context.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    # These take the samples seen before some steps, and after them as a number or an array.

    def _should_log(self, start: int, end: Any) -> Any:
        return _crosses_interval(start, end, self.budget / _LOSS_RECORD_COUNT)

    def _should_validate(self, start: int, end: Any) -> Any:
        return _crosses_interval(start, end, self.validation_interval)

    def _should_reinitialise(self, start: int, end: Any) -> Any:
        """False after the last step, when no step could train the reinitialised rows."""
        threshold = self.config.train.restart_rare * self.budget
        return (start < threshold) & (threshold <= end) & (end < self.budget)

    def _reinitialise_rare_entities(self) -> None:
        """Every rank computes the same rows, so nothing is exchanged."""
        if initializer := CoreNeighbourInitializer.from_facts(
            self.graph.train, len(self.graph.entities)
        ):
            self.model.restart_rare(initializer)
            self.model.constrain(self.model.entities)

    def _log_initial_state(self, stage: Stage, first_pass: Pass) -> None:
        """Record the untrained model at time 0, from which MLflow's relative time axis counts."""
        fact_ids, valid_mask = first_pass.get_steps(0, 1)
        self.model.train()
        self._seed_dropout(0)
        self.train_step.penalty_fraction.fill_(self.config.train.get_penalty_fraction(0))
        batch = next(self.batch_builder.build(fact_ids, valid_mask, 0))
        loss = self.context.all_reduce_sum(self.train_step.compute_gradients(batch)[0])
        if loss.isfinite():  # Otherwise the first step raises.
            metrics = self.validator.validate_sample() if len(self.graph.valid) else {}
            self._append_record(stage, 0.0, float(loss) / (2 * int(valid_mask.sum())), 0.0, metrics)

    def _log_interval(self, stage: Stage, validate: bool) -> None:
        state, train_seconds = self.state, self.state.seconds["train"]
        sample_count = state.samples_seen - state.reported_samples
        loss = state.unreported_loss / (2 * sample_count)
        throughput = sample_count / (train_seconds - state.reported_seconds)
        state.unreported_loss, state.reported_samples = 0.0, state.samples_seen
        state.reported_seconds = train_seconds
        with state.measure_time("evaluate"):
            metrics = self._validate() if validate and len(self.graph.valid) else {}
        self._append_record(
            stage, train_seconds + state.seconds["scoring"], loss, throughput, metrics
        )

    def _append_record(
        self, stage: Stage, seconds: float, loss: float, throughput: float, metrics: Metrics
    ) -> None:
        record: Record = {
            "epoch": self.epoch,
            "seconds": seconds,
            "stage": stage.number,
            "loss": loss,
            "temperature": stage.temperature,
            "admitted_facts": stage.fact_count,
            "facts_per_second": throughput,
        }
        if (radius := self.assignment.get_statistic(stage, "radius")) is not None:
            record["radius"] = radius
        record |= {f"valid_{name}": value for name, value in metrics.items()}
        self.state.history.append(record)
        self.callback.on_record(record)

    def _validate(self) -> Metrics:
        """Return the validation metrics, and keep the weights if they are the best so far."""
        state, (metrics, backoff) = self.state, self.validator.validate()
        if state.best_metrics is None or metrics["mrr"] > state.best_metrics["mrr"]:
            state.best_metrics, state.best_epoch = metrics, self.epoch
            state.best_backoff = asdict(backoff) if backoff else None
            self.best_weights = {}  # At the end of the budget the live weights are the best.
            if state.samples_seen < self.budget:
                self.best_weights = self._copy_weights()
        return metrics

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def _checkpoint_and_notify(self, stage: Stage, force: bool) -> None:
        is_due = time.monotonic() - self._checkpoint_time >= self.config.train.checkpoint_seconds
        if self.context.rank == 0 and self.callback.saves_checkpoints and (force or is_due):
            with self.state.measure_time("checkpoint"):
                self.callback.on_checkpoint(self.state_dict())
            self._checkpoint_time = time.monotonic()
        self.callback.on_progress(self.epoch, stage.number)

    def summarise(self, test: Metrics | None, baseline: Metrics | None) -> TrainingSummary:
        state = self.state
        stages = [
            {"facts": stage.fact_count, "passes": stage.passes, "temperature": stage.temperature}
            | {
                name: self.assignment.get_statistic(stage, name)
                for name in ("radius", "difficulty")
            }
            for stage in self.stages
            if stage.number > 0
        ]
        return TrainingSummary(
            epochs=self.config.train.epochs,
            steps=state.step,
            best_epoch=state.best_epoch,
            backoff=state.best_backoff,
            valid=state.best_metrics,
            test=test,
            baseline=baseline,
            stages=stages,
            facts_per_worker=state.samples_by_worker,
            seconds=dict(state.seconds),
        )


def _crosses_interval(start: int, end: Any, interval: float) -> Any:
    return (end + 0.5) // interval > (start + 0.5) // interval


def _to_arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
