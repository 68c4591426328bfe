"""Conversion between entity and relation labels and a model's ids."""

import logging
from difflib import get_close_matches

import numpy as np
import polars as pl

from tkgdist.data.labels import format_excerpt
from tkgdist.data.series import to_array
from tkgdist.errors import UserError
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, Graph
from tkgdist.utils.arrays import Array

logger = logging.getLogger(__name__)

UNKNOWN = -1
_ROLE_COLUMNS = {"head": HEAD, "relation": RELATION, "tail": TAIL}
_MAX_SUGGESTIONS = 3
_MAX_CANDIDATES = 200


class Vocabulary:
    """The labels of a graph. `labels[role][id]` is the label of a head, relation or tail id."""

    def __init__(self, graph: Graph) -> None:
        self.axis = graph.axis
        entities = pl.Series(graph.entities, dtype=pl.Utf8)
        relations = pl.Series(graph.relations, dtype=pl.Utf8)
        self.labels = {"head": entities, "relation": relations, "tail": entities}

    def encode(self, rows: pl.DataFrame) -> Array:
        """Return `rows` of labels and axis times as [n, 4]. Null and unseen labels are UNKNOWN."""
        columns = []
        for role, labels in self.labels.items():
            id_table = pl.DataFrame({role: labels, "id": np.arange(len(labels))})
            ids = rows.select(role).join(id_table, on=role, how="left")["id"]
            columns.append(to_array(ids.fill_null(UNKNOWN)))
        return np.stack([*columns, to_array(rows["time"])], axis=1)

    def encode_queries(self, queries: pl.DataFrame) -> Array:
        """Return `queries` as [n, 4], with UNKNOWN for each missing head or tail.

        An unseen label raises UserError, with the source location from the column `location`.
        """
        facts = self.encode(queries)
        has_label = np.stack([to_array(queries[role].is_not_null()) for role in _ROLE_COLUMNS], 1)
        is_unseen = has_label & (facts[:, :TIME] == UNKNOWN)
        if is_unseen.any():
            row, column = np.argwhere(is_unseen)[0].tolist()
            role = list(_ROLE_COLUMNS)[column]
            label = queries[role][row]
            suggestions = ", ".join(map(format_excerpt, _suggest_labels(label, self.labels[role])))
            raise UserError(
                f"{queries['location'][row]}: the {role} {format_excerpt(label)} is not among the "
                f"model's labels. The nearest are {suggestions}."
            )
        return facts

    def encode_facts(self, rows: pl.DataFrame, source_name: str) -> tuple[Array, Array]:
        """Return the facts [m, 4] of `rows` without unseen labels, and their mask [n].

        Warns if some rows are skipped and raises UserError if all are, naming `source_name`.
        """
        facts = self.encode(rows)
        is_encodable = (facts[:, :TIME] != UNKNOWN).all(axis=1)
        if not is_encodable.all():
            row = int(is_encodable.argmin())
            label = format_excerpt(
                rows.select(list(_ROLE_COLUMNS)).row(row)[facts[row, :TIME].argmin()]
            )
            if not is_encodable.any():
                raise UserError(
                    f"{source_name}: every fact has a label unknown to the model, such as "
                    f"{label}. Check data.columns, or train on these facts."
                )
            logger.warning(
                f"{source_name}: skipped {(~is_encodable).sum():,} of {len(facts):,} facts with "
                f"labels unknown to the model, such as {label}."
            )
        return facts[is_encodable], is_encodable

    def decode(self, facts: Array) -> dict[str, pl.Series]:
        """Return `facts` [n, 4] as label columns and a `time` column of ISO strings or integers."""
        columns = {
            role: self.labels[role].take(facts[:, column].copy())
            for role, column in _ROLE_COLUMNS.items()
        }
        times, inverse_indices = np.unique(facts[:, TIME], return_inverse=True)
        dtype = pl.Int64 if self.axis.unit == "integer" else pl.Utf8
        time_labels = pl.Series(self.axis.to_labels(times), dtype=dtype)
        return {**columns, "time": time_labels.take(inverse_indices)}


def _suggest_labels(label: str, labels: pl.Series) -> list[str]:
    """Return the `labels` most similar to `label`, ignoring case."""
    pattern, lowercase_labels = label.lower()[:100], labels.str.to_lowercase()
    # difflib is too slow for millions of labels, so select candidates by common trigrams first.
    trigrams = {pattern[start : start + 3] for start in range(max(len(pattern) - 2, 1))}
    match_counts = np.zeros(len(labels), np.int8)
    for trigram in trigrams:
        match_counts += to_array(lowercase_labels.str.contains(trigram, literal=True))
    indices = np.lexsort([to_array(labels.str.lengths()), -match_counts])[:_MAX_CANDIDATES]
    candidates: dict[str, list[str]] = {}
    for candidate in labels.take(indices):
        candidates.setdefault(candidate.lower(), []).append(candidate)
    close_matches = get_close_matches(pattern, candidates, _MAX_SUGGESTIONS, cutoff=0)
    # Substring matches come first, so that "Obama" suggests "Barack Obama" before "Oman".
    substring_matches = [key for key in candidates if pattern in key][: _MAX_SUGGESTIONS - 1]
    keys = dict.fromkeys(substring_matches + close_matches)
    return [candidate for key in keys for candidate in candidates[key]][:_MAX_SUGGESTIONS]
