"""The public interface of a loaded model. Its inputs and outputs are labels, not ids."""

import os
from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from tkgdist.config.loader import build_settings, check_value, flatten_values, get_values
from tkgdist.config.schema import Config
from tkgdist.data.labels import clean_label
from tkgdist.data.loading import read_queries
from tkgdist.data.times import parse_time
from tkgdist.errors import UserError, make_unknown_name_error
from tkgdist.graph import TIME
from tkgdist.inference.evaluation import EvaluationResult, evaluate_model
from tkgdist.inference.export import ExportResult, compute_vectors, write_vectors
from tkgdist.inference.model_files import PARSING_KEYS, SavedModel
from tkgdist.inference.new_facts import copy_with_evidence, read_history
from tkgdist.inference.predictions import explain_predictions, predict_top_k
from tkgdist.inference.time_warnings import (
    format_training_period,
    warn_if_held_out_facts_unused,
    warn_if_outside_training_period,
)
from tkgdist.inference.vocabulary import Vocabulary
from tkgdist.models import Model
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.tables import make_table_writer
from tkgdist.utils.arrays import Array

Location: TypeAlias = str | os.PathLike[str]
Time: TypeAlias = str | int | date
Settings: TypeAlias = Mapping[str, Any] | None

DEFAULT_TOP = 10
_DEFAULT_EVIDENCE_COUNT = 3


class TrainedModel:
    """A saved model that predicts, evaluates and exports on the CPU. `tkgdist.load` returns it."""

    def __init__(self, network: Model, saved: SavedModel, directory: StoragePath) -> None:
        self.network, self.saved, self.directory = network, saved, directory
        self.graph = saved.graph
        self.vocabulary = Vocabulary(saved.graph)

    def predict(
        self,
        head: str | int | None = None,
        relation: str | int | None = None,
        tail: str | int | None = None,
        time: Time | None = None,
        *,
        queries: Any = None,
        top: int = DEFAULT_TOP,
        exclude_known: bool = False,
        explain: bool | int = False,
        history: Any = None,
        settings: Settings = None,
    ) -> pl.DataFrame:
        """Rank all entities as the missing head or tail of each query.

        Pass either `relation`, `time` and exactly one of `head` and `tail`, or `queries`.

        Args:
            head: Label of the head entity, to predict tails.
            relation: Label of the relation.
            tail: Label of the tail entity, to predict heads.
            time: A date, a date string, or an integer if the model has integer times.
            queries: A path, a URI, or a polars, pandas or Arrow table of facts, each with an
                empty head or an empty tail.
            top: Maximum number of predictions per query.
            exclude_known: Whether to omit the predictions whose `known` column would be true.
            explain: Maximum number of supporting facts per prediction; True means 3. Requires
                the `recurrence` model.
            history: A source of newer facts, or a list of sources, used as evidence in this call
                only. Requires the `recurrence` model.
            settings: Overrides of the config keys that control parsing: `data.columns.*`,
                `data.encoding`, `data.incomplete`, `data.quotes` and `data.time_format`.

        Returns:
            One row per prediction, sorted by query and rank, with the columns `query` (the index,
            from 0), `rank` (from 1), `head`, `relation`, `tail`, `time`, `score` (higher is more
            likely; comparable within a query only) and `known` (whether the fact is saved with
            the model or is in `history`). `explain` adds `evidence`: a list of facts, each with
            its fraction of the support in `share`.

        Raises:
            UserError: If a query is incomplete or has an unknown label, or an argument is invalid.
        """
        if top < 1:
            raise UserError(f"--top must be at least 1, not {top}.")
        if explain < 0:
            raise UserError(f"explain must be true, false or a number of facts, not {explain}.")
        config = self._resolve_config(settings, PARSING_KEYS)
        if queries is None:
            rows = self._build_single_query(head, relation, tail, time, config)
        elif any(value is not None for value in (head, relation, tail, time)):
            raise UserError("Pass either --queries, or --head, --relation, --tail and --time.")
        else:
            rows = read_queries(queries, config.data, self.graph.axis.unit)
        encoded_queries = self.vocabulary.encode_queries(rows)
        warn_if_outside_training_period(self.graph, encoded_queries[:, TIME])

        network, known_facts = self._prediction_network, self._known_facts
        sources = history if isinstance(history, list | tuple) else [history]
        if history is not None and sources:
            new_facts = read_history(sources, config.data, self.graph, self.vocabulary)
            network = copy_with_evidence(network, new_facts)
            known_facts = np.concatenate([known_facts, new_facts])
        else:
            warn_if_held_out_facts_unused(self.network, self.saved, encoded_queries[:, TIME])
        predictions = predict_top_k(network, encoded_queries, known_facts, top, exclude_known)
        frame = predictions.to_frame(self.vocabulary)
        if not explain:
            return frame
        evidence_count = _DEFAULT_EVIDENCE_COUNT if explain is True else explain
        return frame.with_columns(
            explain_predictions(network, predictions, evidence_count, self.vocabulary)
        )

    def evaluate(
        self,
        split: str = "test",
        *,
        data: Any = None,
        ranks: Location | None = None,
        settings: Settings = None,
    ) -> EvaluationResult:
        """Compute ranking metrics on a held-out split of the run, or on other facts.

        Args:
            split: `"valid"` or `"test"`. If `data` has splits, it selects one of those.
            data: Facts to evaluate instead of the run's split, in any form that `train` accepts.
                Training facts and facts with an unknown label are skipped and counted.
            ranks: Path or URI of a `.csv`, `.tsv`, `.json` or `.parquet` file to write, with two
                rows per fact: the fact, `asked` (`"tail"` or `"head"`) and `rank`.
            settings: Overrides of the `evaluation.*` config keys, and of the parsing keys that
                `predict` accepts.

        Returns:
            A dict with `mrr`, `hits_at_1`, `hits_at_3`, `hits_at_10` and the other keys of
            `EvaluationResult`.

        Raises:
            UserError: If there are no facts to evaluate, or an argument is invalid.
        """
        if split not in ("valid", "test"):
            raise make_unknown_name_error("split", split, ("valid", "test"))
        config = self._resolve_config(settings, (*PARSING_KEYS, "evaluation."))
        write_ranks = None if ranks is None else make_table_writer(ranks)
        return evaluate_model(
            self.network,
            self.saved,
            self.vocabulary,
            self.directory,
            config,
            split=split,
            data=data,
            write_ranks=write_ranks,
        )

    def vectors(self, time: Time | None = None) -> dict[str, pl.DataFrame]:
        """Return the entity and relation vectors at one time.

        Args:
            time: A date, a date string, or an integer if the model has integer times. Defaults
                to the last training time.

        Returns:
            A dict with the keys `entities` and `relations`. Each value has one row per label,
            and the columns `label` and `vector` (a list of floats).

        Raises:
            UserError: If `time` cannot be parsed.
        """
        return compute_vectors(self.network, self.vocabulary, self._resolve_time(time))

    def export(self, out: Location, time: Time | None = None) -> ExportResult:
        """Write the tables of `vectors` to `entities.parquet` and `relations.parquet`.

        Args:
            out: Path or URI of the output directory. An earlier export in it is replaced.
            time: A date, a date string, or an integer if the model has integer times. Defaults
                to the last training time.

        Returns:
            A dict with the resolved `time`, and the paths of the files in `entities` and
            `relations`.

        Raises:
            UserError: If `time` cannot be parsed, a file cannot be written, or a file of either
                name exists and is not an earlier export.
        """
        times = np.array([self._resolve_time(time)])
        warn_if_outside_training_period(self.graph, times)
        time_label = self.graph.axis.to_labels(times)[0]
        paths = write_vectors(self.vectors(time), StoragePath.from_location(out))
        return {"time": time_label, "entities": paths["entities"], "relations": paths["relations"]}

    @cached_property
    def _known_facts(self) -> Array:
        return self.graph.all_facts

    @cached_property
    def _prediction_network(self) -> Model:
        """The network with all saved facts as evidence. `evaluate` uses `evaluation.protocol`."""
        if self.network.reads_evidence and len(held_out_facts := self.graph.held_out_facts):
            return copy_with_evidence(self.network, held_out_facts)
        return self.network

    def _resolve_config(self, settings: Settings, allowed_prefixes: tuple[str, ...]) -> Config:
        overrides = {
            key: check_value(key, value) for key, value in flatten_values(settings or {}).items()
        }
        for key in overrides:
            if not key.startswith(allowed_prefixes):
                allowed_keys = ", ".join(
                    f"{prefix}*" if prefix.endswith(".") else prefix for prefix in allowed_prefixes
                )
                raise UserError(
                    f"{key} cannot be changed after training. You can set {allowed_keys}."
                )
        return build_settings(Config, get_values(self.saved.config) | overrides)

    def _resolve_time(self, time: Time | None) -> int:
        axis = self.graph.axis
        return axis.last if time is None else parse_time(time, self.saved.config.data, axis.unit)

    def _build_single_query(
        self, head: Any, relation: Any, tail: Any, time: Time | None, config: Config
    ) -> pl.DataFrame:
        """Return one row in the schema of `read_queries`."""
        values = {"head": head, "relation": relation, "tail": tail}
        labels = {role: _normalize_label(value) for role, value in values.items()}
        if bool(labels["head"]) == bool(labels["tail"]) or not labels["relation"] or time is None:
            raise UserError(
                "A query requires --relation, --time, and exactly one of --head and --tail; or "
                "pass a file with --queries. The training period is "
                f"{format_training_period(self.graph.axis)}."
            )
        columns = [pl.Series(role, [label or None], pl.Utf8) for role, label in labels.items()]
        times = pl.Series("time", [parse_time(time, config.data, self.graph.axis.unit)])
        return pl.DataFrame([*columns, times, pl.Series("location", ["The query"])])


def _normalize_label(value: Any) -> str:
    # An argument may contain bytes that are not UTF-8, which polars would convert to null.
    text = "" if value is None else str(value)
    return clean_label(text.encode(errors="backslashreplace").decode())
