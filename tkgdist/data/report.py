"""The statistics and warnings about a source that `tkgdist inspect` prints."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow.compute as pc

from tkgdist.config.schema import DataSettings
from tkgdist.data.encoding import EncodedFacts
from tkgdist.data.labels import format_excerpt
from tkgdist.data.reader import ReadResult
from tkgdist.data.splits import TRAIN, VALID
from tkgdist.graph import HEAD, RELATION, TAIL, TIME, Graph
from tkgdist.utils.arrays import Array

_TOP_LABEL_COUNT = 5
# The values that represent about 1990 to 2050 in each numeric time format.
_NUMERIC_DATE_RANGES = {
    "spreadsheet": range(32_874, 54_789),
    "unix": range(631 * 10**6, 2_525 * 10**6),
    "unix_ms": range(631 * 10**9, 2_525 * 10**9),
}


@dataclass(frozen=True)
class Report:
    """The field names are the keys of `inspect --json`, so they must not change."""

    source: str
    files: list[str]
    columns: dict[str, str | int]
    time_format: str
    time_unit: str
    time_step: int
    first_time: str | int
    last_time: str | int
    entities: int
    relations: int
    timestamps: int
    facts: dict[str, int]
    periods: dict[str, list[Any] | None]
    task: str
    split: str
    duplicates: int
    removed: dict[str, int]
    # For valid and for test: the facts with an entity, a relation or a time that train lacks.
    unseen: dict[str, dict[str, int]]
    top_entities: list[dict[str, Any]]
    top_relations: list[dict[str, Any]]
    notes: list[str]
    fingerprint: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def build_report(
    graph: Graph, result: ReadResult, encoded: EncodedFacts, split_description: str
) -> Report:
    """Summarise a loaded graph.

    Args:
        graph: The graph after splitting.
        result: The rows and metadata that it was read from.
        encoded: Its facts before splitting.
        split_description: How the splits were made.
    """
    first_time, last_time = graph.axis.to_labels(encoded.timestamps[[0, -1]])
    has_integer_times = graph.axis.unit == "integer"
    warnings = [
        *result.warnings,
        *_generate_warnings(encoded, result.settings),
        *_describe_outliers(graph),
    ]
    return Report(
        source=result.source_name,
        files=result.origins,
        columns=result.column_names,
        time_format=encoded.time_format,
        time_unit="integer" if has_integer_times else result.settings.time_unit,
        time_step=graph.axis.stride,
        first_time=first_time,
        last_time=last_time,
        entities=len(graph.entities),
        relations=len(graph.relations),
        timestamps=len(encoded.timestamps),
        facts={"train": len(graph.train), "valid": len(graph.valid), "test": len(graph.test)},
        periods=graph.get_periods(),
        task=graph.task,
        split=split_description,
        duplicates=encoded.duplicate_count,
        removed={
            "duplicates": encoded.duplicate_count,
            "also_in_train": int(encoded.leaked_counts[TRAIN]),
            "also_in_valid": int(encoded.leaked_counts[VALID]),
            "incomplete": result.incomplete_count,
        },
        unseen=_count_unseen(graph),
        top_entities=_find_most_frequent(graph.entities, encoded.facts, [HEAD, TAIL]),
        top_relations=_find_most_frequent(graph.relations, encoded.facts, [RELATION]),
        notes=warnings,
        fingerprint=graph.fingerprint,
    )


def _describe_outliers(graph: Graph) -> list[str]:
    axis, times = graph.axis, graph.train[:, TIME]
    outliers = times[(times < axis.first) | (times > axis.last)]
    if not len(outliers):
        return []
    first, last, example = axis.to_labels(np.array([axis.first, axis.last, outliers[0]]))
    return [
        f"Training facts far outside {first} to {last}: {len(outliers):,}, such as one at "
        f"{example}. Embeddings treat their time as the nearest end of that period."
    ]


def _count_occurrences(labels: list[str], facts: Array, columns: list[int]) -> Array:
    return np.sum([np.bincount(facts[:, c], minlength=len(labels)) for c in columns], axis=0)


def _find_most_frequent(
    labels: list[str], facts: Array, columns: list[int]
) -> list[dict[str, Any]]:
    counts = _count_occurrences(labels, facts, columns)
    top_indices = np.argsort(-counts, kind="stable")[:_TOP_LABEL_COUNT]
    return [{"label": labels[index], "count": int(counts[index])} for index in top_indices]


def _count_unseen(graph: Graph) -> dict[str, dict[str, int]]:
    is_unseen_entity = _count_occurrences(graph.entities, graph.train, [HEAD, TAIL]) == 0
    is_unseen_relation = _count_occurrences(graph.relations, graph.train, [RELATION]) == 0
    return {
        name: {
            "entity": int(is_unseen_entity[facts[:, [HEAD, TAIL]]].any(axis=1).sum()),
            "relation": int(is_unseen_relation[facts[:, RELATION]].sum()),
            "time": int(np.isin(facts[:, TIME], graph.train[:, TIME], invert=True).sum()),
        }
        for name, facts in {"valid": graph.valid, "test": graph.test}.items()
    }


def _generate_warnings(encoded: EncodedFacts, settings: DataSettings) -> Iterator[str]:
    """Yield warnings about input that is valid but probably unintended."""
    if encoded.unit == "integer":
        yield from _generate_integer_time_warnings(encoded, settings)
    for label_type, labels in [("entities", encoded.entities), ("relations", encoded.relations)]:
        if len(similar := _find_similar_labels(labels)):
            yield (
                f"{len(similar):,} {label_type} differ from another only in case, spacing or "
                f"punctuation, and are kept apart: {format_excerpt(similar[0])} and "
                f"{format_excerpt(similar[1])}."
            )


def _generate_integer_time_warnings(encoded: EncodedFacts, settings: DataSettings) -> Iterator[str]:
    if settings.time_unit != "day":
        yield (
            "data.time_unit does not apply to integer times. For Unix seconds, "
            "set data.time_format=unix."
        )
    first, last = encoded.timestamps[[0, -1]].tolist()
    for name, value_range in _NUMERIC_DATE_RANGES.items():
        if settings.time_format is None and first in value_range and last in value_range:
            yield f"Times are read as integers. If they are dates, set data.time_format={name}."


def _find_similar_labels(labels: pl.Series) -> pl.Series:
    """Return the `labels` that equal another after normalisation, sorted by normalised form."""
    normalized = pl.Series(pc.utf8_normalize(labels.to_arrow(), "NFKC")).str.to_lowercase()
    keys = normalized.str.replace_all(r"[\p{P}\s]+", "")
    table = pl.DataFrame({"key": keys, "label": labels})
    return table.filter(keys.is_duplicated()).sort("key", "label")["label"]
