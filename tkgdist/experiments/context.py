"""What the runs of one command share."""

import json
from dataclasses import dataclass

from tkgdist.cluster.connection import Cluster
from tkgdist.experiments.graph_cache import GraphCache
from tkgdist.experiments.progress import ProgressDisplay
from tkgdist.experiments.spec import ExperimentSpec
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_log import RunLog
from tkgdist.tracking.tracker import Tracker


@dataclass(frozen=True)
class ExperimentContext:
    spec: ExperimentSpec
    name: str
    directory: StoragePath
    graphs: GraphCache
    cluster: Cluster
    tracker: Tracker
    progress: ProgressDisplay
    start_time: float  # of the command, by time.monotonic()

    def start_parent_run(self) -> RunLog:
        config = self.spec.resolve_config()
        run_log = self.tracker.start_run(
            self.directory, self.name, config, self.graphs.get_graph(config)
        )
        run_log.params |= {k: json.dumps(v) for k, v in self.spec.options.items() if v is not None}
        self.tracker.track_ended_children(self.directory, run_log)
        return run_log
