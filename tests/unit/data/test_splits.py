"""Held-out facts, duplicates and the report."""

import json

import numpy as np
import polars as pl
import pytest

from tkgdist.data.splits import check_trainable
from tkgdist.errors import UserError
from tkgdist.graph import TIME


def make_table(*facts):
    return pl.DataFrame(list(facts), schema=["head", "relation", "tail", "time"], orient="row")


def get_periods(graph):
    splits = (graph.train, graph.valid, graph.test)
    return [(facts[:, TIME].min(), facts[:, TIME].max()) for facts in splits]


def test_random_split_depends_on_seed_not_row_order(workspace, events):
    graph, report = workspace.load_graph(events)
    assert (report.facts, report.task) == ({"train": 480, "valid": 60, "test": 60}, "completion")
    assert workspace.load_graph(events.reverse())[1].fingerprint == graph.fingerprint
    assert workspace.load_graph(events, split_seed=1)[1].fingerprint != graph.fingerprint
    check_trainable(graph)


def test_held_out_fractions_set_split_sizes(workspace, events):
    _, report = workspace.load_graph(events, valid_share=0.05, test_share=0.2)
    assert report.facts == {"train": 450, "valid": 30, "test": 120}


@pytest.mark.parametrize("time_scale", [1, 2**55])
def test_labels_and_facts_are_sorted_and_distinct(workspace, events, time_scale):
    scaled_events = events.with_columns((pl.col("time").cast(pl.Int64) - 18_670) * time_scale)
    graph, _ = workspace.load_graph(pl.concat([scaled_events.reverse(), scaled_events[:9]]))
    assert graph.entities == sorted(set(events["head"]) | set(events["tail"]))
    assert len(graph.all_facts) == 600
    for facts in (graph.train, graph.valid, graph.test):
        assert np.array_equal(facts, np.unique(facts, axis=0))


def test_chronological_split_keeps_timestamps_intact(workspace, events):
    graph, report = workspace.load_graph(events, split="chronological")
    train, valid, test = get_periods(graph)
    assert train[1] < valid[0] and valid[1] < test[0]
    assert (graph.axis.first, graph.axis.last) == train
    assert report.task == "forecasting"
    assert abs(len(graph.valid) - 60) < 15 and abs(len(graph.test) - 60) < 15
    assert report.unseen["test"]["time"] == len(graph.test)


@pytest.mark.parametrize("sizes", [(98, 1, 1), (1, 98, 1), (1, 1, 98)])
def test_three_uneven_timestamps_give_three_splits(workspace, sizes):
    facts = [(f"e{i}", "r", "b", time) for time, size in enumerate(sizes) for i in range(size)]
    _, report = workspace.load_graph(make_table(*facts), split="chronological")
    assert tuple(report.facts.values()) == sizes


def test_time_ordered_supplied_splits_imply_forecasting(workspace, events):
    ordered = events.sort("time")
    splits = {"train": ordered[:400], "dev": ordered[400:500], "test": ordered[500:]}
    _, report = workspace.load_graph(splits)
    assert (report.task, report.split) == ("forecasting", "supplied")
    assert report.facts == {"train": 400, "valid": 100, "test": 100}


def test_missing_valid_split_is_derived_from_train(workspace, events):
    _, report = workspace.load_graph({"train": events[:500], "test": events[500:]})
    assert (report.task, report.facts) == ("completion", {"train": 450, "valid": 50, "test": 100})
    ordered = events.sort("time")
    graph, _ = workspace.load_graph({"train": ordered[:500], "test": ordered[500:]})
    train, valid, _ = get_periods(graph)
    assert graph.task == "forecasting" and train[1] < valid[0] and len(graph.test) == 100


def test_missing_test_split_is_half_of_valid(workspace, events):
    _, report = workspace.load_graph({"train": events[:500], "valid": events[500:]})
    assert report.facts == {"train": 500, "valid": 50, "test": 50}


def test_chronological_setting_replaces_supplied_random_splits(workspace, events):
    splits = {"train": events[:400], "valid": events[400:500], "test": events[500:]}
    _, report = workspace.load_graph(splits, split="chronological")
    assert report.split == "chronological, in place of the supplied splits"
    assert report.fingerprint == workspace.load_graph(events, split="chronological")[1].fingerprint


def test_deduplication_runs_after_bucketing_and_before_splitting(workspace, events):
    shifted_events = events.with_columns(pl.col("time").cast(pl.Datetime).dt.offset_by("5h"))
    _, report = workspace.load_graph(
        pl.concat([shifted_events, shifted_events.with_columns(events["time"].cast(pl.Datetime))])
    )
    assert (report.duplicates, report.fingerprint) == (
        600,
        workspace.load_graph(events)[1].fingerprint,
    )


def test_report_fields_match_small_graph(workspace):
    train_fact, held_out_fact = ("a", "r", "b", 10), ("b", "r", "a", 10)
    splits = {
        "train": make_table(train_fact, train_fact, ("a", "r", "c", 30)),
        "valid": make_table(held_out_fact, train_fact),
        "test": make_table(train_fact, held_out_fact, ("new", "s", "a", 20), ("a", "r", "b", 30)),
    }
    report = json.loads(json.dumps(workspace.load_graph(splits)[1].to_json()))
    expected = {
        "entities": 4,
        "relations": 2,
        "timestamps": 3,
        "facts": {"train": 2, "valid": 1, "test": 2},
        "duplicates": 1,
        "first_time": 10,
        "last_time": 30,
        "time_step": 20,
        "task": "completion",
        "removed": {"duplicates": 1, "also_in_train": 2, "also_in_valid": 1, "incomplete": 0},
        "top_relations": [{"label": "r", "count": 4}, {"label": "s", "count": 1}],
    }
    assert {key: report[key] for key in expected} == expected
    assert report["unseen"]["test"] == {"entity": 1, "relation": 1, "time": 1}
    assert report["top_entities"][0] == {"label": "a", "count": 5}


@pytest.mark.parametrize("split, hint", [("random", "Add facts"), ("chronological", "timestamp")])
def test_tiny_graph_loads_but_is_not_trainable(workspace, split, hint):
    graph, report = workspace.load_graph(
        make_table(("a", "r", "b", 1), ("b", "r", "c", 1)), split=split
    )
    assert report.facts == {"train": 2, "valid": 0, "test": 0}
    with pytest.raises(UserError, match=f"2 train, 0 valid, 0 test.*{hint}"):
        check_trainable(graph)
