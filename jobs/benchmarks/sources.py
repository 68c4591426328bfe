"""Generated graphs as benchmark data."""

import re
from pathlib import Path

import polars as pl

from tkgdist.config.schema import SPLITS
from tkgdist.errors import UserError
from tkgdist.graph import Graph
from tkgdist.inference.vocabulary import Vocabulary
from tkgdist.synthetic import generate_graph


def generate_source_graph(source: str) -> Graph | None:
    """Return the graph for `generated:FACTS:ENTITIES`, or None if `source` has another form."""
    if not source.startswith("generated:"):
        return None
    sizes = re.fullmatch(r"generated:([1-9]\d{2,}):([1-9]\d+)", source)
    if not sizes:
        raise UserError(
            f"{source!r} must be generated:FACTS:ENTITIES, with at least 100 facts and 10 entities."
        )
    return generate_graph(facts=int(sizes[1]), entities=int(sizes[2]))


def write_split_files(graph: Graph, directory: Path) -> str:
    """Create `directory`, write each split to it as TSV of labels and dates, and return it."""
    vocabulary = Vocabulary(graph)
    directory.mkdir()
    for split in SPLITS:
        table = pl.DataFrame(vocabulary.decode(getattr(graph, split)))
        table.write_csv(directory / f"{split}.tsv", separator="\t")
    return str(directory)
