"""Entry points: load a graph for training, or read facts and queries for a trained model."""

from typing import Any

import numpy as np
import polars as pl

from tkgdist.config.schema import ROLES, SPLITS, DataSettings
from tkgdist.data.encoding import encode_facts
from tkgdist.data.reader import read_complete_rows, read_rows
from tkgdist.data.report import Report, build_report
from tkgdist.data.splits import TEST, TRAIN, VALID, assign_splits
from tkgdist.errors import UserError
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, Graph, TimeAxis
from tkgdist.utils.arrays import Array


def load_graph(source: Any, settings: DataSettings) -> tuple[Graph, Report]:
    """Return the graph in `source`, and the report that `tkgdist inspect` prints.

    Args:
        source: A path, a glob, a URI, a data set name, a table, or a dict of tables by split.
        settings: How to parse and split the facts.
    """
    result = read_complete_rows(source, settings, for_model=False)
    if TRAIN not in result.splits:
        raise UserError(
            f"{result.source_name} has no train facts. Add some, or give a single file."
        )
    encoded = encode_facts(result, unit=None)
    splits, task, split_description = assign_splits(
        encoded.facts, encoded.splits, result.supplied_splits, settings
    )
    train, valid, test = (encoded.facts.compress(splits == s, axis=0) for s in (TRAIN, VALID, TEST))
    axis = build_time_axis(encoded.unit, train[:, TIME], settings)
    entities, relations = encoded.entities.to_list(), encoded.relations.to_list()
    graph = Graph(entities, relations, axis, train, valid, test, task)
    return graph, build_report(graph, result, encoded, split_description)


def build_time_axis(unit: str, times: Array, settings: DataSettings) -> TimeAxis:
    """Return the axis of the training `times`, which are in `unit`, per `settings.time_axis`."""
    build = TimeAxis.from_density if settings.time_axis == "density" else TimeAxis.from_range
    return build(unit, times)


def read_facts(
    source: Any, settings: DataSettings, unit: str | None = None, with_splits: bool = False
) -> tuple[pl.DataFrame, str]:
    """Return the distinct facts (head, relation, tail, time) by label, and the unit of the times.

    Args:
        source: As for `load_graph`.
        settings: How to parse the facts.
        unit: The time unit of the model that the facts are for, or None to detect it.
        with_splits: Whether to add a `split` column with each fact's supplied split.
    """
    result = read_complete_rows(source, settings, for_model=unit is not None)
    encoded = encode_facts(result, unit)
    columns = {
        "head": encoded.entities.take(encoded.facts[:, HEAD]),
        "relation": encoded.relations.take(encoded.facts[:, RELATION]),
        "tail": encoded.entities.take(encoded.facts[:, TAIL]),
        "time": encoded.facts[:, TIME].copy(),
    }
    if with_splits:
        columns["split"] = pl.Series(SPLITS).take(encoded.splits.astype(np.uint32))
    return pl.DataFrame(columns), encoded.unit


def read_queries(source: Any, settings: DataSettings, unit: str) -> pl.DataFrame:
    """Return the queries in input order, each with a null head or a null tail.

    The columns are head, relation, tail, time and `location`, the row's location for messages.

    Args:
        source: As for `load_graph`.
        settings: The model's data settings.
        unit: The model's time unit.
    """
    result = read_rows(source, settings, for_model=True)
    rows = result.rows
    is_empty = {role: column.is_empty() for role, column in rows.columns.items()}
    is_invalid = (is_empty["head"] == is_empty["tail"]) | is_empty["relation"] | is_empty["time"]
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise UserError(
            f"{rows.format_location(row)}: {rows.format_row(row)} is not a query. Give the "
            "relation and the time, and leave exactly one of the head and the tail empty."
        )
    labels = {role: rows.columns[role].values.take(rows.columns[role].codes) for role in ROLES[:3]}
    times = rows.parse_times(result.settings, unit).values
    queries = pl.DataFrame({**labels, "time": times, "location": rows.format_locations()})
    return queries.with_columns(
        pl.when(pl.col(role) != "").then(pl.col(role)).otherwise(None).alias(role)
        for role in ("head", "tail")
    )
