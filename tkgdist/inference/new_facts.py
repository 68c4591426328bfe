"""Facts supplied after training, as a test set or as additional evidence."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tkgdist.config.schema import DataSettings
from tkgdist.data.loading import read_facts
from tkgdist.data.series import to_array
from tkgdist.data.sources import format_source
from tkgdist.errors import UserError
from tkgdist.graph import TIME, Graph
from tkgdist.inference.vocabulary import UNKNOWN, Vocabulary
from tkgdist.models import Model
from tkgdist.utils.arrays import Array


def read_history(
    sources: Sequence[Any], settings: DataSettings, graph: Graph, vocabulary: Vocabulary
) -> Array:
    """Return the encoded facts [n, 4] of `sources` that are not in `graph`."""
    rows = pl.concat([read_facts(source, settings, graph.axis.unit)[0] for source in sources])
    facts, _ = vocabulary.encode_facts(rows, ", ".join(map(format_source, sources)))
    return _subtract_facts(facts, graph.all_facts)


def copy_with_evidence(network: Model, facts: Array) -> Model:
    """Return a copy of `network` that shares its weights and has observed `facts` [n, 4]."""
    shared = [*network.parameters(), *network.buffers(), network.training_counts]
    copy = deepcopy(network, {id(member): member for member in shared})
    copy.observe(facts)
    return copy


def replace_test_split(
    source: Any, split: str, settings: DataSettings, graph: Graph, vocabulary: Vocabulary
) -> tuple[Graph, dict[str, int]]:
    """Return `graph` with the facts of `source` as its test split, and skipped counts by reason.

    If `source` has splits, `split` selects one. Its other facts and the held-out facts of `graph`
    become the valid split, so that the evaluation filter still covers them.
    """
    source_name = format_source(source)
    rows, _ = read_facts(source, settings, graph.axis.unit, with_splits=True)
    is_selected = to_array(rows["split"] == split) | (rows["split"].n_unique() == 1)
    if not is_selected.any():
        raise UserError(
            f"{source_name} has no {split} facts. Choose another --split, or pass a single file."
        )
    selected_facts, is_encodable = vocabulary.encode_facts(rows.filter(is_selected), source_name)
    test = _subtract_facts(selected_facts, graph.train)
    if not len(test):
        raise UserError(f"{source_name} contains only training facts. Pass newer facts.")
    other_facts = vocabulary.encode(rows.filter(~is_selected))
    other_facts = other_facts[(other_facts[:, :TIME] != UNKNOWN).all(axis=1)]
    valid = _subtract_facts(
        np.concatenate([graph.valid, graph.test, other_facts]), np.concatenate([graph.train, test])
    )
    skipped_counts = {
        "unknown_labels": int((~is_encodable).sum()),
        "also_in_train": len(selected_facts) - len(test),
    }
    return replace(graph, valid=valid, test=test), skipped_counts


def _subtract_facts(facts: Array, excluded: Array) -> Array:
    """Return the distinct rows of `facts` that are not in `excluded`, sorted."""
    rows = np.concatenate([excluded, facts])
    order = np.lexsort(rows.T[::-1])
    is_first = np.r_[True, np.diff(rows[order], axis=0).any(axis=1)]
    return rows[order[is_first & (order >= len(excluded))]]
