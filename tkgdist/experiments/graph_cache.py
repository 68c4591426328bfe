"""The graphs that the runs of one command train on."""

import logging
import os
import socket
from dataclasses import replace
from glob import glob
from typing import Any

import numpy as np

from tkgdist.config.schema import Config, DataSettings
from tkgdist.curriculum.schedule import plan_stages
from tkgdist.data.loading import build_time_axis, load_graph
from tkgdist.data.sources import is_named, is_remote
from tkgdist.data.splits import check_trainable
from tkgdist.errors import UserError
from tkgdist.graph import TIME, Graph
from tkgdist.storage.run_directory import is_in_ray_job


class GraphCache:
    """Reads one source once for each combination of data settings."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.warnings: list[str] = []
        self._graphs: dict[tuple[DataSettings, bool], Graph] = {}

    def get_graph(self, config: Config) -> Graph:
        """Return the graph of `config`, or raise UserError if `config` cannot train on it."""
        if (key := (config.data, config.refit)) not in self._graphs:
            self._graphs[key] = self._load(*key)
        plan_stages(len(self._graphs[key].train), config.train.epochs, config.curriculum)
        return self._graphs[key]

    def log_warnings(self) -> None:
        for warning in self.warnings:
            logging.getLogger("tkgdist.data").warning(warning)  # They may quote labels.

    def _load(self, settings: DataSettings, refit: bool) -> Graph:
        try:
            graph, report = load_graph(self.source, settings)
        except UserError as error:
            if is_in_ray_job() and isinstance(self.source, str) and _is_missing_path(self.source):
                raise UserError(
                    f"The cluster cannot reach {self.source}: the job runs on "
                    f"{socket.gethostname()}, which has no such path. Put the data on storage "
                    "that the cluster reads, and give its URI (s3://...) or its path there."
                ) from error
            raise
        self.warnings += report.notes
        if removed := [
            f"{n:,} ({why.replace('_', ' ')})" for why, n in report.removed.items() if n
        ]:
            self.warnings.append(f"Rows left out: {', '.join(removed)}.")
        if not refit:
            check_trainable(graph)
            return graph
        facts = graph.all_facts
        facts = facts[np.lexsort(facts.T[::-1])]
        axis = build_time_axis(graph.axis.unit, facts[:, TIME], settings)
        return replace(graph, axis=axis, train=facts, valid=facts[:0], test=facts[:0])


def _is_missing_path(source: str) -> bool:
    return not (is_named(source) or is_remote(source) or glob(os.path.expanduser(source)))
