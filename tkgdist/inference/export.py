"""Entity and relation vectors as labelled tables and Parquet files."""

from typing import TypedDict

import numpy as np
import polars as pl
import pyarrow as pa
import torch

from tkgdist.inference.vocabulary import Vocabulary
from tkgdist.models import Model
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.tables import check_export_target, write_export


class ExportResult(TypedDict):
    """The result of `TrainedModel.export`, and the output of `tkgdist export --json`.

    Attributes:
        time: The time of the vectors, as an ISO string or an integer.
        entities: Path or URI of `entities.parquet`.
        relations: Path or URI of `relations.parquet`.
    """

    time: str | int
    entities: str
    relations: str


def compute_vectors(network: Model, vocabulary: Vocabulary, time: int) -> dict[str, pl.DataFrame]:
    """Return the tables `entities` and `relations` at the axis time `time`."""
    with torch.no_grad():
        entities, relations = network.export_vectors(torch.tensor(time))
    return {
        "entities": _build_vector_table(vocabulary.labels["head"], entities),
        "relations": _build_vector_table(vocabulary.labels["relation"], relations),
    }


def write_vectors(tables: dict[str, pl.DataFrame], directory: StoragePath) -> dict[str, str]:
    """Write each of `tables` to `directory/NAME.parquet`, and return the paths by name."""
    files = {name: directory / f"{name}.parquet" for name in tables}
    for file in files.values():  # Check all targets first, to avoid a partial export.
        check_export_target(file)
    for name, file in files.items():
        write_export(file, tables[name])
    return {name: str(file) for name, file in files.items()}


def _build_vector_table(labels: pl.Series, vectors: torch.Tensor) -> pl.DataFrame:
    values = pl.Series(vectors.detach().flatten().numpy()).to_arrow()
    offsets = pl.Series(np.arange(len(labels) + 1) * vectors.shape[1]).to_arrow()
    return pl.DataFrame(
        {"label": labels, "vector": pl.Series(pa.LargeListArray.from_arrays(offsets, values))}
    )
