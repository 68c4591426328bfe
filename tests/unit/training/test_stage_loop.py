from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODEL_NAMES, CheckpointRecorder, make_small_graph, make_trainer

from tkgdist.errors import RunError
from tkgdist.evaluation.evaluator import RankingEvaluator, compute_metrics
from tkgdist.storage.formats import decode_checkpoint, encode_checkpoint

GRAPH = make_small_graph()


@settings(max_examples=20, deadline=None)
@given(
    epochs=st.floats(0.01, 4),
    buckets=st.integers(1, 5),
    batch_size=st.integers(20, 700),
    difficulty=st.sampled_from(["core", "sphere", "degree", "random"]),
    pacing=st.sampled_from(["growing", "uniform"]),
)
def test_samples_seen_equal_budget(epochs, buckets, batch_size, difficulty, pacing):
    values = {"train.epochs": epochs, "train.batch_size": batch_size, "evaluation.every": 10}
    values["curriculum"] = {"buckets": buckets, "difficulty": difficulty, "pacing": pacing}
    trainer, batch_sizes = make_trainer("distmult", GRAPH, values), []

    def record_step(batch):
        facts = batch.fact[batch.weight > 0].numpy()
        stage = trainer.stages[trainer.state.stage_index]
        assert np.isin(facts, trainer.assignment.get_admitted_ids(stage)).all()
        batch_sizes.append(len(facts) // 2)
        return torch.zeros(())

    trainer.train_step._run_step = record_step
    summary = trainer.run(test=False).summary
    assert sum(batch_sizes) == round(epochs * len(GRAPH.train)) == summary["facts_per_worker"][0]
    assert len(batch_sizes) == summary["steps"]


@pytest.mark.parametrize(
    "name, optimizer", [(name, "adam") for name in MODEL_NAMES] + [("de-simple", "adagrad")]
)
def test_resume_reproduces_weights(name, optimizer):
    values = {"train.checkpoint_seconds": 0, "train.optimizer": optimizer, "model.dropout": 0.2}
    values |= {"train.batch_size": 128, "train.learning_rate": 0.02, "train.restart_rare": 0.3}
    recorder = CheckpointRecorder()
    expected = make_trainer(name, GRAPH, values, callback=recorder).run()
    checkpoint_count = len(recorder.checkpoints)
    for index in range(checkpoint_count) if optimizer == "adagrad" else [checkpoint_count // 2]:
        trainer = make_trainer(name, GRAPH, values)
        trainer.load_state_dict(decode_checkpoint(encode_checkpoint(recorder.checkpoints[index])))
        resumed = trainer.run()
        for table, array in resumed.weights.items():
            np.testing.assert_array_equal(array, expected.weights[table])
        for key in ("steps", "valid", "test", "stages", "best_epoch"):
            assert resumed.summary[key] == expected.summary[key]


@pytest.mark.parametrize("negatives", [12, "all"])
def test_nan_loss_error_reports_step(negatives):
    trainer = make_trainer(graph=GRAPH, values={"train.negatives": negatives, "train.epochs": 50})
    original_step, steps = trainer.train_step._run_step, []

    def inject_nan_at_step_6(batch):
        steps.append(batch)
        if len(steps) == 6:
            trainer.model.relations.data.fill_(torch.nan)
        return original_step(batch)

    trainer.train_step._run_step = inject_nan_at_step_6
    with pytest.raises(RunError, match="NaN or infinite at step 6\\."):
        trainer.run()


def test_best_weights_are_restored_before_testing():
    # At this learning rate the validation MRR oscillates, so the last weights are not the best.
    values = {"train.learning_rate": 5, "train.optimizer": "adam", "train.schedule": "constant"}
    trainer = make_trainer("distmult", GRAPH, {**values, "evaluation.every": 0.1})
    _, summary, history = trainer.run()
    valid_mrrs = [record["valid_mrr"] for record in history if "valid_mrr" in record]
    assert summary["valid"]["mrr"] == max(valid_mrrs) > valid_mrrs[-1]
    for split in ("valid", "test"):
        evaluator = RankingEvaluator(getattr(GRAPH, split), GRAPH, trainer.config.evaluation)
        assert compute_metrics(evaluator.rank(trainer.model)) == summary[split]


def test_held_out_facts_do_not_affect_weights():
    values = {"evaluation.every": 100}
    expected = make_trainer(graph=GRAPH, values=values).run()
    train_only = make_trainer(
        graph=replace(GRAPH, valid=GRAPH.valid[:0], test=GRAPH.test[:0])
    ).run()
    assert train_only.summary["valid"] is None and train_only.summary["test"] is None
    for table, array in train_only.weights.items():
        np.testing.assert_array_equal(array, expected.weights[table])


def test_history_starts_with_untrained_model():
    trainer = make_trainer(graph=GRAPH)
    expected = compute_metrics(trainer.validator.evaluator.rank(trainer.model))["mrr"]
    first, second, *_ = trainer.run().history
    assert (first["epoch"], first["seconds"], first["valid_mrr"]) == (0, 0, expected)
    assert first["loss"] == pytest.approx(second["loss"])  # That record covers one step.
