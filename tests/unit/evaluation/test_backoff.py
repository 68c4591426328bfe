from dataclasses import replace

import numpy as np
import pytest
from graph_shapes import make_sparse
from support import CheckpointRecorder, compute_all_scores, make_small_graph, make_trainer

from tkgdist.data.loading import load_graph
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, both_directions
from tkgdist.inference import load
from tkgdist.inference.model_files import save_held_out_facts, save_model
from tkgdist.models.backoff import BackoffParameters
from tkgdist.storage.paths import StoragePath
from tkgdist.training.config import resolve_config


@pytest.mark.parametrize("name", ["distmult", "recurrence"])
@pytest.mark.parametrize("task", ["completion", "forecasting"])
def test_backoff_scores_match_float64_reference(name, task):
    graph = replace(make_small_graph(), train=make_small_graph().train[::5], task=task)
    model, facts = make_trainer(name, graph).model, both_directions(graph.train, 12)
    queries = both_directions(graph.test, 12)
    expected = compute_all_scores(model, queries).astype(np.float64)
    model.backoff_parameters = BackoffParameters([3.0, 0.0, 0.5], 7.0, 2.0)
    for row, (subject, relation, _, time) in enumerate(queries):
        relation_facts = facts[facts[:, RELATION] == relation]
        counts = np.bincount(relation_facts[:, TAIL], minlength=model.entity_count).astype(float)
        if name == "recurrence":
            subject_facts = relation_facts[relation_facts[:, HEAD] == subject]
            if task == "forecasting":
                subject_facts = subject_facts[subject_facts[:, TIME] < time]
                time = min(
                    time, facts[facts[:, TIME] < time, TIME].max(initial=0) + model.history.gap_unit
                )
            np.add.at(
                counts,
                subject_facts[:, TAIL],
                len(relation_facts) / 2 * 2 ** (-abs(subject_facts[:, TIME] - time) / 7),
            )
        degree = (facts[:, HEAD] == subject).sum()
        expected[row] += (3 if degree == 0 else 0 if degree < 4 else 0.5) * np.log1p(counts / 0.1)
    np.testing.assert_allclose(compute_all_scores(model, queries), expected, atol=1e-4)


def test_save_and_resume_preserve_backoff_weights(tmp_path):
    graph, _ = load_graph(make_sparse(np.random.default_rng(0), 1500), resolve_config({}).data)
    overrides = {"model.backoff": True, "train.checkpoint_seconds": 0}
    recorder = CheckpointRecorder()
    trainer = make_trainer("distmult", graph, overrides, callback=recorder)
    weights, result, _ = trainer.run()
    assert all(result["backoff"]["weights"][:2])

    save_model(
        StoragePath.from_location(tmp_path / "model"),
        graph,
        trainer.config,
        weights,
        result["backoff"],
    )
    save_held_out_facts(StoragePath.from_location(tmp_path), graph)
    for split in ("valid", "test"):
        assert load(tmp_path).evaluate(split)["mrr"] == result[split]["mrr"]
    resumed = make_trainer("distmult", graph, overrides)
    resumed.load_state_dict(recorder.checkpoints[-1])
    assert resumed.run().summary["test"] == result["test"]
